//! Point lookups that use only blocks already in `lsm-tree`'s cache, and so may run on the reactor.
//!
//! The library cannot be asked that, so this follows its read path through parts of it that are
//! public but undocumented. That is why its version is pinned.

use std::fs::File;
use std::sync::Arc;

use bytes::Bytes;
use lsm_tree::table::block::decoder::ParsedItem;
use lsm_tree::table::filter::block::FilterBlock;
use lsm_tree::table::filter::standard_bloom::Builder as Bloom;
use lsm_tree::table::{Block, BlockHandle, BlockOffset, DataBlock, IndexBlock};
use lsm_tree::{AbstractTree, CompressionType, GlobalTableId, InternalValue, SeqNo, Table};

use crate::HashMap;

pub(super) enum Lookup {
    Present(Bytes),
    Absent,
}

/// The tables of one version of the tree.
#[derive(Default)]
pub(super) struct Resident {
    /// Newest first. The tables of a run are in key order and do not overlap.
    runs: Vec<Vec<Arc<Probe>>>,
}

impl Resident {
    /// Reads the top-level indexes of the tables that `previous` does not have.
    pub(super) fn load(tree: &lsm_tree::Tree, previous: &Self) -> Self {
        let known: HashMap<_, _> =
            previous.runs.iter().flatten().map(|probe| (probe.table.id(), probe)).collect();
        let probe = |table: &Table| {
            known
                .get(&table.id())
                .map_or_else(|| Arc::new(Probe::new(tree, table)), |&probe| probe.clone())
        };
        let version = tree.current_version();
        let runs = version.iter_levels().flat_map(|level| level.iter());
        Self { runs: runs.map(|run| run.iter().map(probe).collect()).collect() }
    }

    /// `None` if the answer needs the disk.
    pub(super) fn get(&self, key: &[u8]) -> Option<Lookup> {
        let hash = Bloom::get_hash(key);
        for run in &self.runs {
            let index = run.partition_point(|probe| **probe.table.metadata.key_range.max() < *key);
            let Some(probe) =
                run.get(index).filter(|probe| **probe.table.metadata.key_range.min() <= *key)
            else {
                continue;
            };
            match probe.get(key, hash)? {
                Some(entry) if entry.key.is_tombstone() => break,
                Some(entry) => return Some(Lookup::Present(Bytes::copy_from_slice(&entry.value))),
                None => {}
            }
        }
        Some(Lookup::Absent)
    }
}

struct Probe {
    table: Table,
    id: GlobalTableId,
    /// The top-level indexes of the filter and of the index. Without them the library is asked.
    tops: Option<(IndexBlock, IndexBlock)>,
}

impl Probe {
    fn new(tree: &lsm_tree::Tree, table: &Table) -> Self {
        let tops = || {
            let file = File::open(&*table.path).ok()?;
            let load = |handle: BlockHandle| {
                Block::from_file(&file, handle, CompressionType::None).ok().map(IndexBlock::new)
            };
            // Only a partitioned index has this region.
            table.regions.index?;
            load(table.regions.filter_tli?).zip(load(table.regions.tli))
        };
        Self { table: table.clone(), id: (tree.id(), table.id()).into(), tops: tops() }
    }

    /// The table's newest entry for a key within its range; the outer `None` is a cache miss.
    fn get(&self, key: &[u8], hash: u64) -> Option<Option<InternalValue>> {
        let (filters, indexes) = self.tops.as_ref()?;
        if !FilterBlock::new(self.cached(filters, key)?).maybe_contains_hash(hash).ok()? {
            return Some(None);
        }
        let index = IndexBlock::new(self.cached(indexes, key)?);
        Some(DataBlock::new(self.cached(&index, key)?).point_read(key, SeqNo::MAX))
    }

    fn cached(&self, index: &IndexBlock, key: &[u8]) -> Option<Block> {
        self.table.cache.get_block(self.id, first_block_reaching(index, key)?)
    }
}

fn first_block_reaching(index: &IndexBlock, key: &[u8]) -> Option<BlockOffset> {
    let mut handles = index.iter();
    handles.seek(key, SeqNo::MAX).then_some(())?;
    Some(handles.next()?.materialize(index.as_slice()).offset())
}
