//! The allocator's durable form: a bitmap for each 64 MiB region, as of the last checkpoint.

use std::collections::BTreeMap;
use std::io;

use shoal_io::{Batch, Tree};

use crate::chunk::{Run, Runs};
use crate::codec::{Put, damaged};
use crate::keys;

pub(crate) const REGION_BLOCKS: u64 = 16_384;
const BITMAP_BYTES: usize = REGION_BLOCKS as usize / 8;

/// Cuts a run where regions meet, and gives each part's region.
pub(crate) fn by_region(run: Run) -> impl Iterator<Item = (u64, Run)> {
    (run.start / REGION_BLOCKS..run.end().div_ceil(REGION_BLOCKS)).map(move |region| {
        let start = run.start.max(region * REGION_BLOCKS);
        (region, Run { start, len: run.end().min((region + 1) * REGION_BLOCKS) - start })
    })
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Bit {
    Free,
    Used,
}

/// Its methods take addresses on the disk.
#[derive(Clone, PartialEq)]
pub(crate) struct Bitmap(Vec<u8>);

impl Bitmap {
    pub fn empty() -> Self {
        Self(vec![0; BITMAP_BYTES])
    }

    /// The read begins at once.
    pub fn load(tree: &Tree, region: u64) -> impl Future<Output = io::Result<Self>> + use<> {
        let get = tree.get(&keys::numbered(keys::BITMAP, region));
        async move {
            match get.await? {
                None => Ok(Self::empty()),
                Some(bits) if bits.len() == BITMAP_BYTES => Ok(Self(bits.into())),
                Some(_) => Err(damaged(format!("the bitmap of region {region} is cut short"))),
            }
        }
    }

    fn get(&self, address: u64) -> Bit {
        let slot = (address % REGION_BLOCKS) as usize;
        if self.0[slot / 8] >> (slot % 8) & 1 == 0 { Bit::Free } else { Bit::Used }
    }

    /// Fails if a block is so already: the store would hand one block to two objects.
    pub fn set(&mut self, run: Run, bit: Bit) -> io::Result<()> {
        for address in run.start..run.end() {
            if self.get(address) == bit {
                return Err(damaged(format!("block {address} is taken or freed twice")));
            }
            let slot = (address % REGION_BLOCKS) as usize;
            self.0[slot / 8] ^= 1 << (slot % 8);
        }
        Ok(())
    }

    pub fn free_runs(&self, within: Run) -> Runs {
        let mut runs = Runs::default();
        let free = (within.start..within.end()).filter(|address| self.get(*address) == Bit::Free);
        free.for_each(|start| runs.push(Run { start, len: 1 }));
        runs
    }

    pub fn used_blocks(&self) -> u32 {
        self.0.iter().map(|byte| byte.count_ones()).sum()
    }

    /// The count has a key of its own, so that opening a store reads no bitmap.
    pub fn write_to(self, region: u64, batch: &mut Batch) {
        let (bits, count) =
            (keys::numbered(keys::BITMAP, region), keys::numbered(keys::USED, region));
        match self.used_blocks() {
            0 => [bits, count].into_iter().for_each(|key| batch.delete(key)),
            used => {
                let mut value = Vec::new();
                value.number(used);
                batch.put(count, value);
                batch.put(bits, self.0);
            }
        }
    }
}

/// Adds to `batch` the bitmaps that these runs change.
pub(crate) async fn update(
    tree: &Tree,
    taken: &Runs,
    freed: &Runs,
    batch: &mut Batch,
) -> io::Result<()> {
    let mut regions = BTreeMap::new();
    for (runs, bit) in [(taken, Bit::Used), (freed, Bit::Free)] {
        for (region, run) in runs.iter().flat_map(by_region) {
            let (_, changes) =
                regions.entry(region).or_insert_with(|| (Bitmap::load(tree, region), Vec::new()));
            changes.push((run, bit));
        }
    }
    for (region, (bitmap, changes)) in regions {
        let mut bitmap = bitmap.await?;
        changes.into_iter().try_for_each(|(run, bit)| bitmap.set(run, bit))?;
        bitmap.write_to(region, batch);
    }
    Ok(())
}
