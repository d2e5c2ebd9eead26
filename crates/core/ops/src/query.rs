//! Reading an object.

use std::ops::Range;

use bytes::Bytes;

use crate::{Era, KeyRange, Preserved, SnapshotId};

/// Rises with every write to a name, also across deletion. It is not consecutive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version(pub u64);

/// The summary of an object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stat {
    pub version: Version,
    pub size: u64,
    /// Nanoseconds since 1970, by the clock of the OSD that took the write.
    pub modified_ns: u64,
    pub pair_count: u64,
    /// The lengths of all keys and values.
    pub pair_bytes: u64,
    pub era: Era,
}

/// One question about an object. The queries of one read all see the same version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Query {
    Stat,
    /// The answer is short only at the object's end. Holes read as zeros.
    Data {
        offset: u64,
        length: u64,
    },
    Attribute(Bytes),
    Attributes,
    Pair(Bytes),
    /// The first `limit` pairs of a range, within the limits on a page.
    Pairs {
        range: KeyRange,
        limit: u32,
    },
    /// Covers the allocated bytes of a range. All others read as zeros.
    Extents {
        offset: u64,
        length: u64,
    },
    /// Covers the bytes of a range that may differ from those at a snapshot. Bytes past the end
    /// count as zeros, as do those of an object that did not exist.
    Changes {
        since: SnapshotId,
        offset: u64,
        length: u64,
    },
    /// The object's preserved states, oldest first, also if it is deleted. It is asked alone.
    Preserved,
}

impl Query {
    /// Whether, under an erasure code, it takes more than one shard to answer.
    pub fn is_of_data(&self) -> bool {
        matches!(self, Self::Data { .. } | Self::Extents { .. } | Self::Changes { .. })
    }
}

/// The answer to the [`Query`] at the same place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Stat(Stat),
    Data(Bytes),
    /// Answers [`Query::Attribute`] and [`Query::Pair`].
    Value(Option<Bytes>),
    /// Answers [`Query::Attributes`] and [`Query::Pairs`].
    Page(Page),
    /// Answers [`Query::Extents`] and [`Query::Changes`]: ascending, apart, and within the range.
    Ranges(Vec<Range<u64>>),
    Preserved(Vec<Preserved>),
}

impl Answer {
    /// Whether there is one answer for each query, and it [`fits`](Self::fits).
    pub fn all_fit(answers: &[Self], queries: &[Query]) -> bool {
        answers.len() == queries.len() && answers.iter().zip(queries).all(|(it, to)| it.fits(to))
    }

    /// Whether this is the kind of answer that `query` gets.
    pub fn fits(&self, query: &Query) -> bool {
        match (self, query) {
            (Self::Data(data), Query::Data { length, .. }) => data.len() as u64 <= *length,
            (
                Self::Ranges(ranges),
                Query::Extents { offset, length } | Query::Changes { offset, length, .. },
            ) => {
                let edges = ranges.iter().flat_map(|range| [range.start, range.end]);
                [*offset]
                    .into_iter()
                    .chain(edges)
                    .chain([offset.saturating_add(*length)])
                    .is_sorted()
            }
            (Self::Stat(_), Query::Stat)
            | (Self::Preserved(_), Query::Preserved)
            | (Self::Value(_), Query::Attribute(_) | Query::Pair(_))
            | (Self::Page(_), Query::Attributes | Query::Pairs { .. }) => true,
            _ => false,
        }
    }
}

/// Keys and values in key order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Page {
    pub pairs: Vec<(Bytes, Bytes)>,
    /// Whether the range holds a pair after these.
    pub more: bool,
}
