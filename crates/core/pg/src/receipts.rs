//! The outcomes of recent writes, which make a retried write happen exactly once.
//!
//! Every member builds this from the entries that it commits, and the store saves it with each
//! checkpoint. A receipt goes when its client has settled it, when it is older than the horizon,
//! or when the group holds too many. In the last two cases the group remembers the highest stamp
//! that it has dropped, and will not run any request stamped at or below it.

use std::collections::BTreeMap;

use prost::Message as _;
use shoal_ops::codec::{EncodedRefusal, EncodedStat, Malformed};
use shoal_ops::request::{ClientId, EncodedRequestId, Outcome, RequestId};

/// How long a group keeps a silent client's receipts, by the primaries' clocks.
const HORIZON_MS: u64 = 10 * 60 * 1000;
/// How many receipts a group keeps, over all clients.
const RECEIPTS_MAX: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub request: RequestId,
    pub outcome: Outcome,
    /// The primary's clock, in milliseconds since 1970.
    pub written_ms: u64,
}

/// What a group knows of a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Seen {
    /// It has certainly not been applied.
    Never,
    Done(Outcome),
    /// It may have been applied: receipts stamped up to here are gone.
    Forgotten {
        stamp: u64,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Receipts {
    /// Each client's receipts in the order of the log. No list is empty.
    clients: BTreeMap<ClientId, Vec<Receipt>>,
    count: usize,
    forgotten_stamp: u64,
    swept_ms: u64,
}

impl Receipts {
    pub fn look_up(&self, request: &RequestId) -> Seen {
        let receipts = self.clients.get(&request.client).map_or(&[][..], Vec::as_slice);
        if let Some(found) = receipts.iter().find(|held| held.request.sequence == request.sequence)
        {
            return Seen::Done(found.outcome.clone());
        }
        let settled =
            receipts.last().is_some_and(|last| request.sequence < last.request.settled_below);
        if settled || request.stamp <= self.forgotten_stamp {
            return Seen::Forgotten { stamp: self.forgotten_stamp };
        }
        Seen::Never
    }

    /// Takes the receipt of a committed entry.
    pub fn record(&mut self, mut receipt: Receipt) {
        let now_ms = receipt.written_ms;
        let receipts = self.clients.entry(receipt.request.client).or_default();
        // The newest receipt speaks for all that went before it, so it carries the highest marks.
        if let Some(last) = receipts.last() {
            receipt.request.settled_below =
                receipt.request.settled_below.max(last.request.settled_below);
            receipt.request.stamp = receipt.request.stamp.max(last.request.stamp);
        }
        self.count -= receipts.len();
        receipts.retain(|held| held.request.sequence >= receipt.request.settled_below);
        receipts.push(receipt);
        self.count += receipts.len();
        if self.count > RECEIPTS_MAX {
            self.forget_oldest_quarter();
        }
        if now_ms.abs_diff(self.swept_ms) > HORIZON_MS / 4 {
            self.swept_ms = now_ms;
            self.forget(|held| held.written_ms.saturating_add(HORIZON_MS) < now_ms);
        }
    }

    fn forget_oldest_quarter(&mut self) {
        let mut times: Vec<u64> =
            self.clients.values().flatten().map(|held| held.written_ms).collect();
        let cut_ms = *times.select_nth_unstable(RECEIPTS_MAX / 4).1;
        self.forget(|held| held.written_ms <= cut_ms);
    }

    /// Drops each client's receipts up to the last one that is `old`.
    fn forget(&mut self, old: impl Fn(&Receipt) -> bool) {
        self.clients.retain(|_, receipts| {
            if let Some(last) = receipts.iter().rposition(&old) {
                self.forgotten_stamp = self.forgotten_stamp.max(receipts[last].request.stamp);
                self.count -= receipts.drain(..=last).len();
            }
            !receipts.is_empty()
        });
    }

    pub fn encode(&self) -> Vec<u8> {
        let receipts = self.clients.values().flatten().map(Into::into).collect();
        EncodedReceipts { receipts, forgotten_stamp: self.forgotten_stamp, swept_ms: self.swept_ms }
            .encode_to_vec()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let EncodedReceipts { receipts, forgotten_stamp, swept_ms } =
            EncodedReceipts::decode(bytes)?;
        let mut all = Self { count: receipts.len(), forgotten_stamp, swept_ms, ..Self::default() };
        for receipt in receipts.into_iter().map(Receipt::from) {
            all.clients.entry(receipt.request.client).or_default().push(receipt);
        }
        Ok(all)
    }
}

#[derive(prost::Message)]
struct EncodedReceipts {
    #[prost(message, repeated, tag = "1")]
    receipts: Vec<EncodedReceipt>,
    #[prost(uint64, tag = "2")]
    forgotten_stamp: u64,
    #[prost(uint64, tag = "3")]
    swept_ms: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct EncodedReceipt {
    #[prost(message, required, tag = "1")]
    request: EncodedRequestId,
    #[prost(message, optional, tag = "2")]
    stat: Option<EncodedStat>,
    #[prost(message, optional, tag = "3")]
    refusal: Option<EncodedRefusal>,
    #[prost(uint64, tag = "4")]
    written_ms: u64,
}

impl From<&Receipt> for EncodedReceipt {
    fn from(receipt: &Receipt) -> Self {
        let (stat, refusal) = match &receipt.outcome {
            Ok(stat) => (stat.map(Into::into), None),
            Err(refusal) => (None, Some(refusal.clone().into())),
        };
        Self { request: receipt.request.into(), stat, refusal, written_ms: receipt.written_ms }
    }
}

impl From<EncodedReceipt> for Receipt {
    fn from(EncodedReceipt { request, stat, refusal, written_ms }: EncodedReceipt) -> Self {
        let outcome = refusal.map_or(Ok(stat.map(Into::into)), |refusal| Err(refusal.into()));
        Self { request: request.into(), outcome, written_ms }
    }
}
