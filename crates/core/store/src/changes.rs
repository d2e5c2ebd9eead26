//! What has changed since the tree was last written: for one object, one entry, and one checkpoint.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use bytes::Bytes;
use shoal_io::{BLOCK_BYTES, Batch};
use shoal_ops::{Edit, SnapshotId};

use crate::chunk::{Freed, Runs};
use crate::head::Head;
use crate::keys::{self, Lineage, ObjectId, ObjectKey};
use crate::{Shard, ShardUsage};

/// What a changed object, and each item of it, costs beyond its bytes: map nodes and allocations.
const OBJECT_OVERHEAD_BYTES: usize = 1024;
const ITEM_OVERHEAD_BYTES: usize = 160;
/// What a checkpoint adds for a pair, beyond a copy of its key: its place in the batch, and in the
/// list that the tree sorts. The value is shared.
const BATCHED_PAIR_BYTES: usize = 224;

/// A block that rode in the log, and is not yet in place.
#[derive(Clone, Debug)]
pub(crate) struct Block {
    pub address: u64,
    /// Of `bytes`, even if the object's own checksum marks the block as damaged.
    pub checksum: u32,
    pub bytes: Bytes,
    /// An earlier checkpoint puts it in place. No record would mend a second write that tore.
    pub is_placed: bool,
}

impl Block {
    pub fn new(address: u64, checksum: u32, bytes: Bytes) -> Self {
        Self { address, checksum, bytes, is_placed: false }
    }
}

/// The new state of parts of one object. Empty attributes or an empty chunk remove the key.
#[derive(Clone, Debug, Default)]
pub(crate) struct Changes {
    /// `None` if the object is deleted.
    pub head: Option<Head>,
    pub attributes: Option<Bytes>,
    pub chunks: BTreeMap<u32, Bytes>,
    pub pairs: BTreeMap<Bytes, Option<Bytes>>,
    /// A block counts only while its chunk still names its address.
    pub blocks: BTreeMap<u32, Block>,
}

impl Changes {
    pub fn id(&self) -> Option<ObjectId> {
        self.head.as_ref().map(|head| head.id)
    }

    /// Takes the pairs from an entry's edits. They are copied, or each would keep a whole network
    /// buffer alive.
    pub fn set_pairs(&mut self, edits: &[Edit]) {
        let copy = |bytes: &Bytes| Bytes::copy_from_slice(bytes);
        for edit in edits {
            match edit {
                Edit::SetPair { key, value } => {
                    drop(self.pairs.insert(copy(key), Some(copy(value))))
                }
                Edit::RemovePair(key) => drop(self.pairs.insert(copy(key), None)),
                Edit::Delete => self.pairs.clear(),
                _ => {}
            }
        }
    }

    fn merge(&mut self, newer: Self) {
        if self.id() != newer.id() {
            *self = newer;
            return;
        }
        self.head = newer.head;
        self.attributes = newer.attributes.or(self.attributes.take());
        self.chunks.extend(newer.chunks);
        self.pairs.extend(newer.pairs);
        self.blocks.extend(newer.blocks);
    }

    pub fn chunk_bytes(&self) -> usize {
        let first = self.head.as_ref().map(|head| &head.first_chunk);
        first.into_iter().chain(self.chunks.values()).map(Bytes::len).sum()
    }

    /// Includes what a checkpoint will take for the pairs, so that there is room when it begins.
    fn memory_bytes(&self) -> usize {
        let pair = |(key, value): (&Bytes, &Option<Bytes>)| {
            2 * key.len() + BATCHED_PAIR_BYTES + value.as_ref().map_or(0, Bytes::len)
        };
        let items = self.chunks.len() + self.pairs.len() + self.blocks.len();
        OBJECT_OVERHEAD_BYTES
            + items * ITEM_OVERHEAD_BYTES
            + self.attributes.as_ref().map_or(0, Bytes::len)
            + self.chunk_bytes()
            + self.pairs.iter().map(pair).sum::<usize>()
            + self.blocks.len() * BLOCK_BYTES
    }

    fn write_to(&self, key: &ObjectKey, batch: &mut Batch) {
        let Some(head) = &self.head else { return batch.delete(key.bytes.clone()) };
        batch.put(key.bytes.clone(), head.encode());
        let mut set = |key: Vec<u8>, value: Option<&Bytes>| match value {
            Some(value) => batch.put(key, value.clone()),
            None => batch.delete(key),
        };
        if let Some(attributes) = &self.attributes {
            set(head.id.attributes(), Some(attributes).filter(|bytes| !bytes.is_empty()));
        }
        for (number, chunk) in &self.chunks {
            set(head.id.chunk(*number), Some(chunk).filter(|bytes| !bytes.is_empty()));
        }
        for (key, value) in &self.pairs {
            set(head.id.pair(key), value.as_ref());
        }
    }
}

/// All that committing one entry does. It is absolute, so neither a commit nor a replay reads.
#[derive(Debug)]
pub(crate) struct Effect {
    pub key: ObjectKey,
    pub changes: Box<Changes>,
    pub taken: Runs,
    pub freed: Freed,
    /// Blocks of siblings, which each gain a reference.
    pub shared: Runs,
    /// A life that ends here, and has left keys in the tree.
    pub dead: Option<ObjectId>,
    /// What the object added to its shard's usage before.
    pub old_usage: ShardUsage,
    /// The sibling of which the object becomes a copy. Its `blocks` are then lent, and not logged.
    pub source: Option<SnapshotId>,
    /// What the entry does first to a sibling. It takes and logs no blocks.
    pub sibling: Option<Box<Effect>>,
}

impl Effect {
    /// One for each object.
    pub fn parts(&self) -> impl DoubleEndedIterator<Item = &Self> {
        self.sibling.as_deref().into_iter().chain([self])
    }

    pub fn logged_blocks(&self) -> impl Iterator<Item = (&u32, &Block)> {
        self.changes.blocks.iter().filter(|_| self.source.is_none())
    }

    pub fn memory_bytes(&self) -> usize {
        self.key.bytes.len()
            + self.changes.memory_bytes()
            + self.taken.memory_bytes()
            + self.freed.own.memory_bytes()
            + self.freed.shared.memory_bytes()
            + self.shared.memory_bytes()
    }
}

/// The committed changes that one checkpoint will record.
#[derive(Default)]
pub(crate) struct Layer {
    pub objects: BTreeMap<ObjectKey, Box<Changes>>,
    pub taken: Runs,
    pub freed: Freed,
    pub shared: Runs,
    /// Taken by entries that were dropped. No bitmap ever showed these as used.
    pub abandoned: Runs,
    pub dead_objects: Vec<ObjectId>,
    pub dead_shards: Vec<(Shard, Lineage)>,
    /// Shards that have been replaced by their halves.
    pub split_shards: Vec<Shard>,
    /// An upper bound: what is overwritten is not subtracted.
    pub memory_bytes: usize,
}

impl Layer {
    pub fn apply(&mut self, effect: Effect) {
        self.memory_bytes += effect.memory_bytes();
        self.taken.append(&effect.taken);
        self.freed.append(&effect.freed);
        self.shared.append(&effect.shared);
        self.dead_objects.extend(effect.dead);
        match self.objects.entry(effect.key) {
            Entry::Vacant(vacant) => drop(vacant.insert(effect.changes)),
            Entry::Occupied(mut older) => older.get_mut().merge(*effect.changes),
        }
    }

    /// The blocks that are sure to be usable again after this layer's checkpoint.
    pub fn releasing_blocks(&self) -> u64 {
        self.freed.own.blocks() + self.abandoned.blocks()
    }

    /// Those to put in place. Siblings may each have the same one.
    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        let blocks = self.objects.values().flat_map(|changes| changes.blocks.values());
        blocks.filter(|block| !block.is_placed)
    }

    pub fn write_to(&self, batch: &mut Batch) {
        self.objects.iter().for_each(|(key, changes)| changes.write_to(key, batch));
        for id in &self.dead_objects {
            batch.put(keys::numbered(keys::DEAD_OBJECT, id.0), Bytes::new());
        }
        for (shard, lineage) in &self.dead_shards {
            batch.put(keys::dead_range(*shard, *lineage), Bytes::new());
        }
    }
}
