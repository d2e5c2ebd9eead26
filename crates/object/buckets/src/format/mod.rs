//! The stored records. Each is a format byte and then a protocol buffer.

mod catalog;
mod table;

use std::fmt;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use prost::Message;
use shoal_access::{Acl, Permission};
use shoal_io::Host;

use crate::Error;
pub(crate) use catalog::*;
pub(crate) use table::*;

const FORMAT: u8 = 1;

pub(crate) fn encode(record: &impl Message) -> Bytes {
    let mut stored = Vec::with_capacity(1 + record.encoded_len());
    stored.push(FORMAT);
    record.encode(&mut stored).expect("a vector grows");
    stored.into()
}

pub(crate) fn decode<T: Message + Default>(stored: &Bytes) -> Result<T, Error> {
    match stored.first() {
        Some(&FORMAT) => T::decode(stored.slice(1..))
            .map_err(|error| Error::Damaged(format!("a bucket record is malformed: {error}"))),
        None | Some(0) => Err(Error::Damaged("a bucket record is missing".into())),
        Some(format) => Err(newer(format_args!("format {format}"))),
    }
}

/// For a record of which no field may be passed over, or lost when it is written back.
pub(crate) fn decode_whole<T: Message + Default>(stored: &Bytes) -> Result<T, Error> {
    let record: T = decode(stored)?;
    let is_whole = 1 + record.encoded_len() == stored.len();
    if is_whole { Ok(record) } else { Err(newer(format_args!("a field"))) }
}

/// The accessor of a stored enumeration reads an unknown value as the first.
pub(crate) fn check_known<T: TryFrom<i32>>(what: &str, code: i32) -> Result<(), Error> {
    T::try_from(code).map(drop).map_err(|_| newer(format_args!("{what} {code}")))
}

pub(crate) fn check_acl(acl: Option<&Acl>) -> Result<(), Error> {
    acl.iter().flat_map(|acl| &acl.grants).try_for_each(|grant| {
        grant.grantee.as_ref().ok_or_else(|| newer(format_args!("a kind of grantee")))?;
        check_known::<Permission>("permission", grant.permission)
    })
}

fn newer(what: fmt::Arguments<'_>) -> Error {
    Error::Unsupported(format!("a bucket record has {what}, which is newer than this Shoal reads"))
}

pub(crate) fn time(ms: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(ms)
}

pub(crate) fn milliseconds(time: SystemTime) -> u64 {
    let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    since.as_millis().try_into().unwrap_or(u64::MAX)
}

/// Names a bucket, a write, an upload or a run of blobs. It is random, and never used again.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Message)]
pub(crate) struct Id {
    #[prost(fixed64, tag = "1")]
    high: u64,
    #[prost(fixed64, tag = "2")]
    low: u64,
}

impl Id {
    pub fn random(host: &Host) -> Self {
        Self { high: host.random_u64(), low: host.random_u64() }
    }

    /// Sorts by the time, and keeps 80 random bits.
    pub fn timed(host: &Host, wall_ms: u64) -> Self {
        Self { high: wall_ms << 16 | host.random_u64() >> 48, low: host.random_u64() }
    }

    /// The same, but above `earlier` whatever the clock says.
    pub fn after(earlier: Self, host: &Host, wall_ms: u64) -> Self {
        Self { high: (wall_ms << 16).max(earlier.high.saturating_add(1)), low: host.random_u64() }
    }

    /// Sorts the other way.
    pub fn inverse(self) -> Self {
        Self { high: !self.high, low: !self.low }
    }

    pub fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.high) << 64 | u128::from(self.low)).to_be_bytes()
    }

    /// The id with which a key ends.
    pub fn ending(key: &[u8]) -> Result<Self, Error> {
        let bytes = key.last_chunk().ok_or_else(|| Error::Damaged("a key lacks its id".into()))?;
        Ok(Self::from_number(u128::from_be_bytes(*bytes)))
    }

    pub fn parse(text: &str) -> Option<Self> {
        let id = Self::from_number(u128::from_str_radix(text, 16).ok()?);
        (id.to_string() == text).then_some(id)
    }

    fn from_number(number: u128) -> Self {
        Self { high: (number >> 64) as u64, low: number as u64 }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}{:016x}", self.high, self.low)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Configuration;

    #[test]
    fn a_configuration_with_a_later_field_or_format_is_refused() {
        let known = encode(&Configuration { encrypts: true, ..Configuration::default() });
        assert!(decode_whole::<Configuration>(&known).unwrap().encrypts);
        let field_15 = [15 << 3, 1];
        for later in [[&known[..], &field_15].concat(), [&[FORMAT + 1], &known[1..]].concat()] {
            let refusal = decode_whole::<Configuration>(&later.into());
            assert!(matches!(refusal, Err(Error::Unsupported(_))));
        }
    }
}
