//! Counts what is asked of a disk or a tree.

use std::cell::Cell;
use std::ops::Sub;
use std::rc::Rc;

/// Calls, and the bytes that they move.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flow {
    pub calls: u64,
    pub bytes: u64,
}

/// What has been asked of a disk or a tree since it was opened. Subtract two to get an interval.
///
/// For a disk, a call is one contiguous range. For a tree, it is a get, a scan or a commit, and
/// the bytes are those of the keys and values; its cache may answer without the device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub reads: Flow,
    pub writes: Flow,
}

impl Sub for Flow {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self { calls: self.calls - earlier.calls, bytes: self.bytes - earlier.bytes }
    }
}

impl Sub for Traffic {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self { reads: self.reads - earlier.reads, writes: self.writes - earlier.writes }
    }
}

/// Clones count together.
#[derive(Clone, Default)]
pub(crate) struct Meter(Rc<Cell<Traffic>>);

impl Meter {
    pub fn get(&self) -> Traffic {
        self.0.get()
    }

    pub fn read(&self, bytes: u64) {
        self.0.update(|old| Traffic { reads: old.reads.and(bytes), ..old });
    }

    pub fn write(&self, bytes: u64) {
        self.0.update(|old| Traffic { writes: old.writes.and(bytes), ..old });
    }
}

impl Flow {
    fn and(self, bytes: u64) -> Self {
        Self { calls: self.calls + 1, bytes: self.bytes + bytes }
    }
}
