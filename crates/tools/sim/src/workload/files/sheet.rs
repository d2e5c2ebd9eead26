//! The model of one file's contents, as equal cells that each hold the mark of one write.
//!
//! A write that no sync confirmed may have been lost. So the state is every version that the file may
//! have, and a read keeps those that agree with it. The loss is settled at the write's own moment: one
//! that lands after a later client has used the file has no explanation.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use crate::history::Model;

/// Places and sizes count cells.
#[derive(Clone, Debug)]
pub(super) enum Call {
    Write(Range<u64>, u64),
    /// With where it went.
    Append(Range<u64>, u64),
    Unconfirmed(Range<u64>, u64),
    Truncate(u64),
    Punch(Range<u64>),
    Read(Range<u64>),
    Size,
    /// The size, and the marks within these.
    Snapshot(Vec<Range<u64>>),
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Reply {
    Done,
    /// A hole has the mark 0.
    Marks(Vec<u64>),
    Size(u64),
    Whole(u64, Vec<Vec<u64>>),
}

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Version {
    size: u64,
    marks: BTreeMap<u64, u64>,
}

impl Version {
    fn written(&self, cells: Range<u64>, mark: u64) -> Self {
        let mut after = Self { size: self.size.max(cells.end), marks: self.marks.clone() };
        after.marks.extend(cells.map(|cell| (cell, mark)));
        after
    }

    fn cleared(mut self, cells: Range<u64>) -> Self {
        self.marks.retain(|cell, _| !cells.contains(cell));
        self
    }

    fn resized(self, size: u64) -> Self {
        Self { size, ..self.cleared(size..u64::MAX) }
    }

    fn read(&self, cells: Range<u64>) -> Vec<u64> {
        let mark = |cell| self.marks.get(&cell).copied().unwrap_or(0);
        (cells.start..cells.end.min(self.size)).map(mark).collect()
    }

    fn successors(&self, call: &Call, reply: Option<&Reply>) -> Vec<Self> {
        let if_seen = |due| Vec::from_iter((reply == Some(&due)).then(|| self.clone()));
        match call.clone() {
            Call::Append(cells, _) if cells.start != self.size => Vec::new(),
            Call::Write(cells, mark) | Call::Append(cells, mark) => vec![self.written(cells, mark)],
            // Its bytes may have landed, and its size not.
            Call::Unconfirmed(cells, mark) => {
                let whole = self.written(cells, mark);
                vec![self.clone(), whole.clone().resized(self.size), whole]
            }
            Call::Truncate(size) => vec![self.clone().resized(size)],
            Call::Punch(cells) => vec![self.clone().cleared(cells)],
            Call::Read(cells) => if_seen(Reply::Marks(self.read(cells))),
            Call::Snapshot(parts) => if_seen(Reply::Whole(
                self.size,
                parts.into_iter().map(|it| self.read(it)).collect(),
            )),
            Call::Size => if_seen(Reply::Size(self.size)),
        }
    }
}

#[derive(Clone)]
pub(super) struct Sheet(BTreeSet<Version>);

impl Default for Sheet {
    fn default() -> Self {
        Self([Version::default()].into())
    }
}

impl Model for Sheet {
    type Call = Call;
    type Reply = Reply;

    fn step(&self, call: &Call, reply: Option<&Reply>) -> Option<Self> {
        let versions = BTreeSet::from_iter(self.0.iter().flat_map(|it| it.successors(call, reply)));
        (!versions.is_empty()).then_some(Self(versions))
    }

    fn fingerprint(&self) -> u64 {
        let numbers = self.0.iter().flat_map(|it| {
            let marks = it.marks.iter().flat_map(|(cell, mark)| [*cell, *mark]);
            [it.size, it.marks.len() as u64].into_iter().chain(marks)
        });
        xxh3_64(&Vec::from_iter(numbers.flat_map(u64::to_le_bytes)))
    }
}
