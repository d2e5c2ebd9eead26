//! What a store has asked of its disks.

use std::ops::Sub;

use crate::Store;

/// Reads and writes since the store was opened. Subtract two to get those of an interval.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub data: shoal_io::Traffic,
    pub log: shoal_io::Traffic,
    pub tree: shoal_io::Traffic,
}

impl Sub for Traffic {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            data: self.data - earlier.data,
            log: self.log - earlier.log,
            tree: self.tree - earlier.tree,
        }
    }
}

impl Store {
    pub fn traffic(&self) -> Traffic {
        let engine = self.engine();
        Traffic {
            data: engine.data.traffic(),
            log: engine.log.traffic(),
            tree: engine.tree.traffic(),
        }
    }
}
