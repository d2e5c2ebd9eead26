//! The encoded forms of operations, shared by the wire and the log.
//!
//! Object data is never copied into a header. It goes into a list of pieces that travels beside
//! the header, in the order of the operations that use it.

use bytes::Bytes;
use shoal_placement::{PgId, PgIdV1};

use crate::{Answer, Change, Check, Edit, KeyRange, Page, Query, Refusal, Stat, Version};
use crate::{Era, Preserved, Role, SnapshotId};

/// Bytes that no encoder of this version wrote.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed message: {0}")]
pub struct Malformed(pub String);

impl Malformed {
    pub fn missing(what: &str) -> Self {
        Self(format!("{what} is missing"))
    }

    pub fn unknown(what: &str, kind: u32) -> Self {
        Self(format!("{what} of kind {kind} is unknown to this version"))
    }
}

impl From<prost::DecodeError> for Malformed {
    fn from(error: prost::DecodeError) -> Self {
        Self(error.to_string())
    }
}

/// Any query, check, change or answer. `kind` says which of the other fields count.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Operation {
    #[prost(uint32, tag = "1")]
    kind: u32,
    #[prost(uint64, tag = "2")]
    offset: u64,
    #[prost(uint64, tag = "3")]
    amount: u64,
    #[prost(bytes = "bytes", tag = "4")]
    key: Bytes,
    #[prost(bytes = "bytes", optional, tag = "5")]
    value: Option<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = "6")]
    list: Vec<Bytes>,
    #[prost(uint64, repeated, tag = "7")]
    numbers: Vec<u64>,
}

impl Operation {
    fn new(kind: u32) -> Self {
        Self { kind, ..Self::default() }
    }

    fn extent(kind: u32, offset: u64, amount: u64) -> Self {
        Self { offset, amount, ..Self::new(kind) }
    }

    fn keyed(kind: u32, key: &Bytes, value: Option<&Bytes>) -> Self {
        Self { key: key.clone(), value: value.cloned(), ..Self::new(kind) }
    }

    fn ranged(kind: u32, range: &KeyRange) -> Self {
        Self::keyed(kind, &range.start, range.end.as_ref())
    }

    fn data(kind: u32, offset: u64, data: &Bytes, pieces: &mut impl Extend<Bytes>) -> Self {
        pieces.extend([data.clone()]);
        Self::extent(kind, offset, 0)
    }

    fn numbers(kind: u32, pairs: impl Iterator<Item = [u64; 2]>) -> Self {
        Self { numbers: pairs.flatten().collect(), ..Self::new(kind) }
    }

    fn number_pairs<T>(&self, make: impl Fn(u64, u64) -> T) -> Result<Vec<T>, Malformed> {
        match self.numbers.as_chunks() {
            (pairs, []) => Ok(pairs.iter().map(|[start, end]| make(*start, *end)).collect()),
            _ => Err(Malformed::missing("the end of a range")),
        }
    }

    fn into_range(self) -> KeyRange {
        KeyRange { start: self.key, end: self.value }
    }
}

/// A type that is encoded as one [`Operation`], and perhaps one piece of data.
pub trait Encoded: Sized {
    fn encode(&self, pieces: &mut impl Extend<Bytes>) -> Operation;
    fn decode(op: Operation, pieces: &mut impl Iterator<Item = Bytes>) -> Result<Self, Malformed>;
}

pub fn encode_all<T: Encoded>(items: &[T], pieces: &mut impl Extend<Bytes>) -> Vec<Operation> {
    items.iter().map(|item| item.encode(pieces)).collect()
}

pub fn decode_all<T: Encoded>(
    operations: Vec<Operation>,
    pieces: &mut impl Iterator<Item = Bytes>,
) -> Result<Vec<T>, Malformed> {
    operations.into_iter().map(|operation| T::decode(operation, pieces)).collect()
}

fn piece(pieces: &mut impl Iterator<Item = Bytes>) -> Result<Bytes, Malformed> {
    pieces.next().ok_or_else(|| Malformed::missing("an operation's data"))
}

impl Encoded for Edit {
    fn encode(&self, pieces: &mut impl Extend<Bytes>) -> Operation {
        match self {
            Self::Write { offset, data } => Operation::data(1, *offset, data, pieces),
            Self::Zero { offset, length } => Operation::extent(2, *offset, *length),
            Self::Truncate(size) => Operation::extent(3, 0, *size),
            Self::SetAttribute { name, value } => Operation::keyed(4, name, Some(value)),
            Self::RemoveAttribute(name) => Operation::keyed(5, name, None),
            Self::SetPair { key, value } => Operation::keyed(6, key, Some(value)),
            Self::RemovePair(key) => Operation::keyed(7, key, None),
            Self::Delete => Operation::new(8),
            Self::Lose { offset, length } => Operation::extent(9, *offset, *length),
            Self::Share(sibling) => Operation::extent(10, 0, sibling.0),
        }
    }

    fn decode(op: Operation, pieces: &mut impl Iterator<Item = Bytes>) -> Result<Self, Malformed> {
        Ok(match op.kind {
            1 => Self::Write { offset: op.offset, data: piece(pieces)? },
            2 => Self::Zero { offset: op.offset, length: op.amount },
            3 => Self::Truncate(op.amount),
            4 => Self::SetAttribute { name: op.key, value: op.value.unwrap_or_default() },
            5 => Self::RemoveAttribute(op.key),
            6 => Self::SetPair { key: op.key, value: op.value.unwrap_or_default() },
            7 => Self::RemovePair(op.key),
            8 => Self::Delete,
            9 => Self::Lose { offset: op.offset, length: op.amount },
            10 => Self::Share(SnapshotId(op.amount)),
            kind => return Err(Malformed::unknown("a change", kind)),
        })
    }
}

impl Encoded for Change {
    fn encode(&self, pieces: &mut impl Extend<Bytes>) -> Operation {
        match self {
            Self::Edit(edit) => edit.encode(pieces),
            Self::Append(data) => Operation::data(32, 0, data, pieces),
            Self::RemovePairs(range) => Operation::ranged(33, range),
            Self::RollBack(snapshot) => Operation::extent(34, 0, snapshot.0),
            Self::Forget(snapshot) => Operation::extent(35, 0, snapshot.0),
        }
    }

    fn decode(op: Operation, pieces: &mut impl Iterator<Item = Bytes>) -> Result<Self, Malformed> {
        Ok(match op.kind {
            32 => Self::Append(piece(pieces)?),
            33 => Self::RemovePairs(op.into_range()),
            34 => Self::RollBack(SnapshotId(op.amount)),
            35 => Self::Forget(SnapshotId(op.amount)),
            _ => Self::Edit(Edit::decode(op, pieces)?),
        })
    }
}

impl Encoded for Check {
    fn encode(&self, pieces: &mut impl Extend<Bytes>) -> Operation {
        match self {
            Self::Exists => Operation::new(1),
            Self::Absent => Operation::new(2),
            Self::Version(version) => Operation::extent(3, 0, version.0),
            Self::Attribute { name, value } => Operation::keyed(4, name, value.as_ref()),
            Self::Pair { key, value } => Operation::keyed(5, key, value.as_ref()),
            Self::NoPairs(range) => Operation::ranged(6, range),
            Self::Data { offset, data } => Operation::data(7, *offset, data, pieces),
        }
    }

    fn decode(op: Operation, pieces: &mut impl Iterator<Item = Bytes>) -> Result<Self, Malformed> {
        Ok(match op.kind {
            1 => Self::Exists,
            2 => Self::Absent,
            3 => Self::Version(Version(op.amount)),
            4 => Self::Attribute { name: op.key, value: op.value },
            5 => Self::Pair { key: op.key, value: op.value },
            6 => Self::NoPairs(op.into_range()),
            7 => Self::Data { offset: op.offset, data: piece(pieces)? },
            kind => return Err(Malformed::unknown("a check", kind)),
        })
    }
}

impl Encoded for Query {
    fn encode(&self, _: &mut impl Extend<Bytes>) -> Operation {
        match self {
            Self::Stat => Operation::new(1),
            Self::Data { offset, length } => Operation::extent(2, *offset, *length),
            Self::Attribute(name) => Operation::keyed(3, name, None),
            Self::Attributes => Operation::new(4),
            Self::Pair(key) => Operation::keyed(5, key, None),
            Self::Pairs { range, limit } => {
                Operation { amount: (*limit).into(), ..Operation::ranged(6, range) }
            }
            Self::Extents { offset, length } => Operation::extent(7, *offset, *length),
            Self::Changes { since, offset, length } => {
                Operation { numbers: vec![since.0], ..Operation::extent(8, *offset, *length) }
            }
            Self::Preserved => Operation::new(9),
        }
    }

    fn decode(op: Operation, _: &mut impl Iterator<Item = Bytes>) -> Result<Self, Malformed> {
        Ok(match op.kind {
            1 => Self::Stat,
            2 => Self::Data { offset: op.offset, length: op.amount },
            3 => Self::Attribute(op.key),
            4 => Self::Attributes,
            5 => Self::Pair(op.key),
            6 => {
                Self::Pairs { limit: op.amount.min(u32::MAX.into()) as u32, range: op.into_range() }
            }
            7 => Self::Extents { offset: op.offset, length: op.amount },
            8 => {
                let since = op.numbers.first().ok_or_else(|| Malformed::missing("a snapshot"))?;
                Self::Changes { since: SnapshotId(*since), offset: op.offset, length: op.amount }
            }
            9 => Self::Preserved,
            kind => return Err(Malformed::unknown("a query", kind)),
        })
    }
}

impl Encoded for Answer {
    fn encode(&self, pieces: &mut impl Extend<Bytes>) -> Operation {
        match self {
            Self::Stat(stat) => {
                let stat = prost::Message::encode_to_vec(&EncodedStat::from(*stat));
                Operation { key: stat.into(), ..Operation::new(1) }
            }
            Self::Data(data) => Operation::data(2, 0, data, pieces),
            Self::Value(value) => Operation { value: value.clone(), ..Operation::new(3) },
            Self::Page(page) => Operation {
                list: page.pairs.iter().cloned().flat_map(<[Bytes; 2]>::from).collect(),
                ..Operation::extent(4, 0, page.more.into())
            },
            Self::Ranges(ranges) => {
                Operation::numbers(5, ranges.iter().map(|it| [it.start, it.end]))
            }
            Self::Preserved(states) => {
                Operation::numbers(6, states.iter().map(|it| [it.after.0, it.through.0]))
            }
        }
    }

    fn decode(op: Operation, pieces: &mut impl Iterator<Item = Bytes>) -> Result<Self, Malformed> {
        Ok(match op.kind {
            1 => Self::Stat(<EncodedStat as prost::Message>::decode(op.key)?.into()),
            2 => Self::Data(piece(pieces)?),
            3 => Self::Value(op.value),
            4 if op.list.len() % 2 == 1 => return Err(Malformed::missing("a page's last value")),
            4 => {
                let mut list = op.list.into_iter();
                let pairs = std::iter::from_fn(|| list.next().zip(list.next())).collect();
                Self::Page(Page { pairs, more: op.amount != 0 })
            }
            5 => Self::Ranges(op.number_pairs(|start, end| start..end)?),
            6 => Self::Preserved(op.number_pairs(|after, through| Preserved {
                after: SnapshotId(after),
                through: SnapshotId(through),
            })?),
            kind => return Err(Malformed::unknown("an answer", kind)),
        })
    }
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct EncodedStat {
    #[prost(uint64, tag = "1")]
    version: u64,
    #[prost(uint64, tag = "2")]
    size: u64,
    #[prost(fixed64, tag = "3")]
    modified_ns: u64,
    #[prost(uint64, tag = "4")]
    pair_count: u64,
    #[prost(uint64, tag = "5")]
    pair_bytes: u64,
    #[prost(uint64, tag = "6")]
    after: u64,
    #[prost(uint64, optional, tag = "7")]
    preserved: Option<u64>,
    #[prost(bool, tag = "8")]
    is_tombstone: bool,
}

impl From<Stat> for EncodedStat {
    fn from(Stat { version, size, modified_ns, pair_count, pair_bytes, era }: Stat) -> Self {
        Self {
            version: version.0,
            size,
            modified_ns,
            pair_count,
            pair_bytes,
            after: era.after.0,
            preserved: if let Role::Preserved(version) = era.role { Some(version.0) } else { None },
            is_tombstone: era.role == Role::Tombstone,
        }
    }
}

impl From<EncodedStat> for Stat {
    fn from(stat: EncodedStat) -> Self {
        let EncodedStat { version, size, modified_ns, pair_count, pair_bytes, .. } = stat;
        let role = match stat.preserved {
            Some(version) => Role::Preserved(Version(version)),
            None if stat.is_tombstone => Role::Tombstone,
            None => Role::Current,
        };
        let era = Era { after: SnapshotId(stat.after), role };
        Self { version: Version(version), size, modified_ns, pair_count, pair_bytes, era }
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct EncodedRefusal {
    #[prost(uint32, tag = "1")]
    kind: u32,
    #[prost(uint32, tag = "2")]
    place: u32,
    #[prost(string, tag = "3")]
    text: String,
}

impl From<Refusal> for EncodedRefusal {
    fn from(refusal: Refusal) -> Self {
        let (kind, place, text) = match refusal {
            Refusal::NotFound => (1, 0, String::new()),
            Refusal::CheckFailed(place) => (2, place, String::new()),
            Refusal::Invalid(text) => (3, 0, text),
            Refusal::Full(text) => (4, 0, text),
            Refusal::Damaged(text) => (5, 0, text),
            Refusal::Unsupported(text) => (6, 0, text),
            Refusal::Fenced => (7, 0, String::new()),
            Refusal::Denied(text) => (8, 0, text),
        };
        Self { kind, place, text }
    }
}

impl From<EncodedRefusal> for Refusal {
    fn from(EncodedRefusal { kind, place, text }: EncodedRefusal) -> Self {
        match kind {
            1 => Self::NotFound,
            2 => Self::CheckFailed(place),
            3 => Self::Invalid(text),
            4 => Self::Full(text),
            5 => Self::Damaged(text),
            7 => Self::Fenced,
            8 => Self::Denied(text),
            // A later version's reason is still a refusal, and its text explains it.
            _ => Self::Unsupported(text),
        }
    }
}

pub fn decode_pg(pg: PgIdV1) -> Result<PgId, Malformed> {
    PgId::try_from(pg).map_err(|_| Malformed(format!("{pg:?} is not a placement group")))
}
