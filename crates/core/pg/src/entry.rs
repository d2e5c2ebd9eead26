//! One entry of a group's log, as one member holds it.

use std::fmt;

use bytes::Bytes;
use shoal_ops::codec::{EncodedStat, Malformed, Operation, decode_all, encode_all};
use shoal_ops::{Edit, ObjectName, SnapshotId, Stat};
use shoal_placement::Term;

use crate::receipts::{EncodedReceipt, Receipt};

/// A place in a group's log. The first entry is at 1; 0 stands before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Index(pub u64);

impl Index {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl fmt::Display for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Names one write for good: a term has one primary, which gives out each index once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EntryId {
    pub term: Term,
    pub index: Index,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    pub id: EntryId,
    /// The client's request and its outcome.
    pub receipt: Option<Receipt>,
    /// `None` when the entry only records a refusal.
    pub update: Option<Update>,
}

/// What an entry does to one member's shard of one object.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Update {
    pub object: ObjectName,
    /// The newest snapshot that the writer knew.
    pub snapshot: SnapshotId,
    /// The whole object afterwards, as the primary worked it out. `None` when it is deleted, and
    /// then the last edit is [`Edit::Delete`].
    pub stat: Option<Stat>,
    /// Offsets are within the shard. For copies, the shard is the object.
    pub edits: Vec<Edit>,
}

/// An [`Entry`] without its data, which goes beside it.
#[derive(Clone, PartialEq, prost::Message)]
pub struct EncodedEntry {
    #[prost(uint64, tag = "1")]
    term: u64,
    #[prost(uint64, tag = "2")]
    index: u64,
    #[prost(message, optional, tag = "3")]
    receipt: Option<EncodedReceipt>,
    #[prost(message, optional, tag = "4")]
    update: Option<EncodedUpdate>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct EncodedUpdate {
    #[prost(bytes = "bytes", tag = "1")]
    namespace: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    name: Bytes,
    #[prost(uint64, tag = "3")]
    snapshot: u64,
    #[prost(message, optional, tag = "4")]
    stat: Option<EncodedStat>,
    #[prost(message, repeated, tag = "5")]
    edits: Vec<Operation>,
}

impl Entry {
    /// Adds the data of each [`Edit::Write`] to `pieces`, in order.
    pub fn encode(&self, pieces: &mut impl Extend<Bytes>) -> EncodedEntry {
        EncodedEntry {
            term: self.id.term.0,
            index: self.id.index.0,
            receipt: self.receipt.as_ref().map(Into::into),
            update: self.update.as_ref().map(|update| EncodedUpdate {
                namespace: update.object.namespace.clone(),
                name: update.object.name.clone(),
                snapshot: update.snapshot.0,
                stat: update.stat.map(Into::into),
                edits: encode_all(&update.edits, pieces),
            }),
        }
    }

    pub fn decode(
        entry: EncodedEntry,
        pieces: &mut impl Iterator<Item = Bytes>,
    ) -> Result<Self, Malformed> {
        let update = match entry.update {
            None => None,
            Some(update) => Some(Update {
                object: ObjectName { namespace: update.namespace, name: update.name },
                snapshot: SnapshotId(update.snapshot),
                stat: update.stat.map(Into::into),
                edits: decode_all(update.edits, pieces)?,
            }),
        };
        let id = EntryId { term: Term(entry.term), index: Index(entry.index) };
        Ok(Self { id, receipt: entry.receipt.map(Into::into), update })
    }
}
