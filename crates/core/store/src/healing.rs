//! What learners, splits and scrubs need of a store.
//!
//! A shard's submissions of every kind become durable in the order in which they were made.

use std::ops::RangeInclusive;

use bytes::Bytes;
use shoal_ops::{ObjectName, Refusal, Stat};
use shoal_pg::{EntryId, Receipts};
use shoal_placement::NameHash;

use crate::{Shard, Store, Ticket};

/// Committed objects, in the order of their hashes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scan {
    pub objects: Vec<(ObjectName, Stat)>,
    /// Every object up to this hash is listed, and none beyond it.
    pub through: NameHash,
}

impl Store {
    /// Replaces the shard's note, which is opaque, at most 64 KiB, and comes back in
    /// `ShardState::note`.
    pub fn annotate(&self, shard: Shard, note: Bytes) -> Ticket {
        todo!()
    }

    /// Replaces, in one step, the commit id, the receipts and the note of a shard that has no
    /// prepared entries. The objects stay. The index may move either way.
    pub fn reset(&self, shard: Shard, committed: EntryId, receipts: Receipts, note: Bytes) -> Ticket {
        todo!()
    }

    /// The receipts of all entries committed so far.
    pub fn receipts(&self, shard: Shard) -> Receipts {
        todo!()
    }

    /// Lists all namespaces from the start of `hashes`. It stops after about `limit` objects, and
    /// never among those of one hash. It shows at least every commit made before the call.
    pub async fn scan(
        &self,
        shard: Shard,
        hashes: RangeInclusive<NameHash>,
        limit: usize,
    ) -> Result<Scan, Refusal> {
        todo!()
    }

    /// Replaces a shard by those of `PgId::halves`, at once and without moving data. Each inherits
    /// the promise, the commit id, the receipts, the note, and the prepared entries as
    /// `Entry::inherited_by` gives them, durable or not. A half's next ticket covers all that was
    /// submitted to the parent. The halves' usage may take a while to become exact.
    pub fn split(&self, shard: Shard) {
        todo!()
    }

    /// Whether objects of a removed shard are still being freed anywhere in this one's range of
    /// hashes, at its position. Nothing may be submitted to it meanwhile.
    pub fn is_removing(&self, shard: Shard) -> bool {
        todo!()
    }

    /// Whether half of the margin beyond `Usage::full` is used too, so that even recovery must
    /// bring no more data.
    pub fn is_exhausted(&self) -> bool {
        todo!()
    }
}
