//! The operational keys, and what the gateway answers to each.

use crate::pdu::{Digests, LOGIN_SEGMENT_BYTES, SEGMENT_BYTES_MAX};
use crate::text::{self, Answer};

/// The most that a length's 24 bits hold.
const LENGTH_MAX: u32 = 0xff_ffff;
const NOT_UNDERSTOOD: &str = "NotUnderstood";

#[derive(Clone, Copy)]
pub(crate) struct Terms {
    pub digests: Digests,
    /// Of the data in one PDU to the initiator.
    pub segment_bytes: usize,
    /// Of one sequence of data PDUs, either way.
    pub burst_bytes: usize,
    pub first_burst_bytes: usize,
    pub has_immediate_data: bool,
}

impl Default for Terms {
    fn default() -> Self {
        Self {
            digests: Digests::default(),
            segment_bytes: LOGIN_SEGMENT_BYTES,
            burst_bytes: 256 << 10,
            first_burst_bytes: 64 << 10,
            has_immediate_data: true,
        }
    }
}

impl Terms {
    pub(super) fn negotiate(&mut self, key: &str, value: &str, answer: &mut Answer) {
        if let Some(response) = self.respond(key, value) {
            answer.put(key, response);
        }
    }

    /// After the login, an initiator may only declare these two again.
    pub fn revise(&mut self, key: &str, value: &str, answer: &mut Answer) {
        let mut scratch = *self;
        if matches!(key, "InitiatorAlias" | "MaxRecvDataSegmentLength") {
            self.negotiate(key, value, answer);
        } else if scratch.respond(key, value).as_deref() == Some(NOT_UNDERSTOOD) {
            answer.put(key, NOT_UNDERSTOOD);
        } else {
            answer.put(key, "Reject");
        }
    }

    /// A sound declaration gets no response.
    fn respond(&mut self, key: &str, value: &str) -> Option<String> {
        let number = |range: std::ops::RangeInclusive<u32>| {
            text::number(value).filter(|number| range.contains(number))
        };
        let length = number(512..=LENGTH_MAX).map(|bytes| bytes as usize);
        let yes_or_no = ["Yes", "No"].contains(&value).then_some(value);
        let choice = |known: &[&str]| value.split(',').find(|it| known.contains(it));
        let digest = |is_used: &mut bool| {
            choice(&["CRC32C", "None"]).inspect(|it| *is_used = *it == "CRC32C").map(Into::into)
        };
        let lower = |term: &mut usize, limit: usize| {
            *term = length?.min(limit);
            Some(term.to_string())
        };
        let result: Option<String> = match key {
            "InitiatorAlias" | "InitiatorName" | "SessionType" | "TargetName"
            | "X#NodeArchitecture" => return None,
            "MaxRecvDataSegmentLength" => match length {
                Some(bytes) => {
                    self.segment_bytes = bytes;
                    return None;
                }
                None => None,
            },
            "HeaderDigest" => digest(&mut self.digests.header),
            "DataDigest" => digest(&mut self.digests.data),
            "MaxBurstLength" => lower(&mut self.burst_bytes, LENGTH_MAX as usize),
            "FirstBurstLength" => {
                lower(&mut self.first_burst_bytes, SEGMENT_BYTES_MAX.min(self.burst_bytes))
            }
            "ImmediateData" => {
                yes_or_no.inspect(|it| self.has_immediate_data = *it == "Yes").map(Into::into)
            }
            // A whole first burst fits into its command's PDU, so all other data can be asked for.
            "InitialR2T" | "DataPDUInOrder" | "DataSequenceInOrder" => {
                yes_or_no.map(|_| "Yes".into())
            }
            "IFMarker" | "OFMarker" | "RDMAExtensions" => yes_or_no.map(|_| "No".into()),
            "IFMarkInt" | "OFMarkInt" => None,
            "MaxConnections" | "MaxOutstandingR2T" => number(1..=65535).map(|_| "1".into()),
            "ErrorRecoveryLevel" => number(0..=2).map(|_| "0".into()),
            "DefaultTime2Wait" => number(0..=3600).map(|seconds| seconds.to_string()),
            "DefaultTime2Retain" => number(0..=3600).map(|_| "0".into()),
            "TaskReporting" => choice(&["RFC3720"]).map(Into::into),
            "iSCSIProtocolLevel" => number(0..=31).map(|level| level.min(1).to_string()),
            _ => Some(NOT_UNDERSTOOD.into()),
        };
        Some(result.unwrap_or_else(|| "Reject".into()))
    }
}
