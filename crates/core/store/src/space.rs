//! The allocator. It knows the free runs of a few *open* regions, and only a count for the rest,
//! so its memory does not grow with the disk's size or its fragmentation.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use crate::BLOCK;
use crate::bitmap::{Bitmap, REGION_BLOCKS, by_region};
use crate::chunk::{Run, Runs};
use crate::codec::damaged;

/// With more than this at hand, regions are closed. It is well above what one entry can need.
const POOLED_BLOCKS_MAX: u64 = (256 << 20) / BLOCK;

pub(crate) struct Space {
    blocks: u64,
    /// The free blocks of each closed region; zero for an open one.
    closed: Vec<u32>,
    closed_blocks: u64,
    /// For each open region, the blocks taken that its bitmap does not show.
    open: BTreeMap<u64, u64>,
    /// The pool: the free runs of open regions. None crosses into another region.
    by_start: BTreeMap<u64, u64>,
    by_len: BTreeSet<(u64, u64)>,
    pooled_blocks: u64,
}

impl Space {
    /// `used` gives the count of each region that has a bitmap.
    pub fn new(blocks: u64, used: &[(u64, u32)]) -> io::Result<Self> {
        let whole = by_region(Run { start: 0, len: blocks });
        let mut closed: Vec<u32> = whole.map(|(_, run)| run.len as u32).collect();
        for &(region, used) in used {
            let free = closed.get_mut(region as usize).filter(|free| **free >= used);
            *free.ok_or_else(|| damaged("blocks are in use past the end of the data"))? -= used;
        }
        Ok(Self {
            blocks,
            closed_blocks: closed.iter().copied().map(u64::from).sum(),
            closed,
            open: BTreeMap::new(),
            by_start: BTreeMap::new(),
            by_len: BTreeSet::new(),
            pooled_blocks: 0,
        })
    }

    /// The present length of the disk.
    pub fn blocks(&self) -> u64 {
        self.blocks
    }

    pub fn pooled_blocks(&self) -> u64 {
        self.pooled_blocks
    }

    pub fn closed_blocks(&self) -> u64 {
        self.closed_blocks
    }

    /// Takes the smallest run that is enough, or else the largest ones.
    pub fn take(&mut self, blocks: u64) -> Option<Runs> {
        if blocks > self.pooled_blocks {
            return None;
        }
        let mut taken = Runs::default();
        while taken.blocks() < blocks {
            let needed = blocks - taken.blocks();
            let best = self.by_len.range((needed, 0)..).next().or(self.by_len.last());
            let &(len, start) = best.expect("the pool holds what it counts");
            let run = Run { start, len: len.min(needed) };
            self.carve(Run { start, len }, run);
            taken.push(run);
        }
        Some(taken)
    }

    /// Takes a run, within one open region, that a replayed entry had taken.
    pub fn claim(&mut self, run: Run) -> io::Result<()> {
        let around = self.by_start.range(..=run.start).next_back();
        match around.map(|(&start, &len)| Run { start, len }) {
            Some(free) if free.end() >= run.end() => {
                self.carve(free, run);
                Ok(())
            }
            _ => Err(damaged(format!("the log takes block {}, which is not free", run.start))),
        }
    }

    fn carve(&mut self, free: Run, run: Run) {
        self.remove(free);
        self.insert(Run { start: free.start, len: run.start - free.start });
        self.insert(Run { start: run.end(), len: free.end() - run.end() });
        *self.unsettled(run.start / REGION_BLOCKS) += run.len;
    }

    /// Notes that the bitmaps now tell the truth about runs that were taken.
    pub fn settle(&mut self, taken: &Runs) {
        for (region, run) in taken.iter().flat_map(by_region) {
            *self.unsettled(region) -= run.len;
        }
    }

    /// Makes runs usable again. The bitmaps must show them as free.
    pub fn release(&mut self, freed: impl IntoIterator<Item = Run>) {
        for (region, run) in freed.into_iter().flat_map(by_region) {
            if self.is_open(region) {
                self.join(run);
            } else {
                self.closed[region as usize] += run.len as u32;
                self.closed_blocks += run.len;
            }
        }
    }

    pub fn grow(&mut self, blocks: u64) {
        let added = Run { start: self.blocks, len: blocks - self.blocks };
        self.blocks = blocks;
        self.closed.resize(blocks.div_ceil(REGION_BLOCKS) as usize, 0);
        self.release([added]);
    }

    pub fn is_open(&self, region: u64) -> bool {
        self.open.contains_key(&region)
    }

    /// The first of the closed regions with the most room, if any has some.
    pub fn roomiest(&self) -> Option<u64> {
        let (region, free) = self.closed.iter().enumerate().rev().max_by_key(|(_, free)| **free)?;
        (*free > 0).then_some(region as u64)
    }

    pub fn is_unused(&self, region: u64) -> bool {
        self.closed
            .get(region as usize)
            .is_some_and(|free| u64::from(*free) == self.span(region).len)
    }

    pub fn open(&mut self, region: u64, bitmap: &Bitmap) -> io::Result<()> {
        let free = bitmap.free_runs(self.span(region));
        if self.closed.get(region as usize).is_none_or(|count| u64::from(*count) != free.blocks()) {
            return Err(damaged(format!("the bitmap of region {region} belies its count")));
        }
        self.closed[region as usize] = 0;
        self.closed_blocks -= free.blocks();
        self.open.insert(region, 0);
        free.iter().for_each(|run| self.insert(run));
        Ok(())
    }

    /// Closes the regions that are used up or not needed, if their bitmaps are current.
    pub fn close_spare(&mut self) {
        let settled = self.open.iter().filter(|(_, unsettled)| **unsettled == 0);
        for region in settled.rev().map(|(region, _)| *region).collect::<Vec<_>>() {
            let span = self.span(region);
            let mut runs = self.by_start.range(span.start..span.end()).peekable();
            if runs.peek().is_none() || self.pooled_blocks > POOLED_BLOCKS_MAX {
                let runs: Vec<Run> = runs.map(|(&start, &len)| Run { start, len }).collect();
                runs.iter().for_each(|run| self.remove(*run));
                self.open.remove(&region);
                self.release(runs);
            }
        }
    }

    fn span(&self, region: u64) -> Run {
        let start = region * REGION_BLOCKS;
        Run { start, len: REGION_BLOCKS.min(self.blocks.saturating_sub(start)) }
    }

    fn unsettled(&mut self, region: u64) -> &mut u64 {
        self.open.get_mut(&region).expect("a region stays open until it is settled")
    }

    fn join(&mut self, mut run: Run) {
        let span = self.span(run.start / REGION_BLOCKS);
        if let Some((&start, &len)) = self.by_start.range(span.start..run.end()).next_back() {
            assert!(start + len <= run.start, "block {} is freed twice", run.start);
            if start + len == run.start {
                self.remove(Run { start, len });
                run = Run { start, len: len + run.len };
            }
        }
        if let Some(&len) = self.by_start.get(&run.end()).filter(|_| run.end() < span.end()) {
            self.remove(Run { start: run.end(), len });
            run.len += len;
        }
        self.insert(run);
    }

    fn insert(&mut self, run: Run) {
        if run.len > 0 {
            self.by_start.insert(run.start, run.len);
            self.by_len.insert((run.len, run.start));
            self.pooled_blocks += run.len;
        }
    }

    fn remove(&mut self, run: Run) {
        self.by_start.remove(&run.start);
        self.by_len.remove(&(run.len, run.start));
        self.pooled_blocks -= run.len;
    }
}
