//! The hashes that a group's latest entries touched: what a member that was away must compare.

use std::collections::VecDeque;

use shoal_pg::{EntryId, Index};
use shoal_placement::NameHash;

/// Enough to cover the time between a member's failure and the map that says so.
const ENTRIES_WHILE_WHOLE: usize = 2048;
/// Beyond this, a member that returns is scanned.
const ENTRIES_WHILE_SHORT: usize = 32_768;

#[derive(Clone)]
pub(crate) struct History {
    /// The last committed entry when this began.
    origin: EntryId,
    /// The entry before the first of `hashes`.
    floor: Index,
    hashes: VecDeque<NameHash>,
    capacity: usize,
}

impl History {
    pub fn new(origin: EntryId) -> Self {
        Self { origin, floor: origin.index, hashes: VecDeque::new(), capacity: ENTRIES_WHILE_WHOLE }
    }

    pub fn origin(&self) -> EntryId {
        self.origin
    }

    /// Takes the next committed entry.
    pub fn push(&mut self, hash: NameHash) {
        self.keep(self.capacity - 1);
        self.hashes.push_back(hash);
    }

    pub fn lengthen(&mut self) {
        self.capacity = ENTRIES_WHILE_SHORT;
    }

    pub fn shorten(&mut self) {
        self.capacity = ENTRIES_WHILE_WHOLE;
        self.keep(self.capacity);
        self.hashes.shrink_to(self.capacity);
    }

    /// `None` if it does not reach back so far.
    pub fn after(&self, index: Index) -> Option<impl Iterator<Item = NameHash>> {
        Some(self.hashes.iter().copied().skip(index.0.checked_sub(self.floor.0)? as usize))
    }

    fn keep(&mut self, count: usize) {
        let excess = self.hashes.len().saturating_sub(count);
        self.hashes.drain(..excess);
        self.floor.0 += excess as u64;
    }
}
