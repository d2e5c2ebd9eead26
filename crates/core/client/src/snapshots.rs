//! Snapshots of a namespace, and maps of what an object holds.
//!
//! A snapshot is only a number, so taking one costs the OSDs nothing: the caller picks a higher id
//! than any before, and from then on writes through [`Namespace::after`]. The first such write to
//! an object preserves its state, which shares its blocks with the object.

use std::ops::Range;

use shoal_ops::{Answer, Change, Preserved, Query, SnapshotId, Transaction};

use crate::{Error, Namespace};

/// How a handle stands to its namespace's snapshots.
#[derive(Clone, Copy)]
pub(crate) enum Vantage {
    After(SnapshotId),
    At(SnapshotId),
}

impl Namespace {
    /// A handle on the present, whose writes first preserve the object for the snapshots up to
    /// `newest`.
    ///
    /// A write that knows an older snapshot than its object has seen changes only the present.
    /// Otherwise it shows in the snapshots that it does not know, so writes must have ended before
    /// one is taken. An absent object with no preserved state has seen none.
    pub fn after(&self, newest: SnapshotId) -> Self {
        Self { vantage: Vantage::After(newest), ..self.clone() }
    }

    /// A handle that reads and lists objects as they were at a snapshot, and refuses writes.
    pub fn at(&self, snapshot: SnapshotId) -> Self {
        Self { vantage: Vantage::At(snapshot), ..self.clone() }
    }

    /// Ascending ranges that cover all that is allocated in a range. The rest reads as zeros.
    pub async fn extents(
        &self,
        name: impl AsRef<[u8]>,
        offset: u64,
        length: u64,
    ) -> Result<Vec<Range<u64>>, Error> {
        ask!(self, name, Query::Extents { offset, length }, Answer::Ranges)
    }

    /// Ascending ranges that cover all bytes of a range that differ from those at `since`. Bytes
    /// past the end count as zeros, and so do those of an absent object: this never finds none.
    pub async fn changes(
        &self,
        name: impl AsRef<[u8]>,
        since: SnapshotId,
        offset: u64,
        length: u64,
    ) -> Result<Vec<Range<u64>>, Error> {
        let (name, query) = (name.as_ref(), Query::Changes { since, offset, length });
        let found: Result<_, Error> = async { ask!(self, name, query, Answer::Ranges) }.await;
        match found {
            Err(error) if error.is_not_found() && since != SnapshotId::NONE => {
                none_if_absent(self.at(since).extents(name, offset, length).await)
            }
            changes => none_if_absent(changes),
        }
    }

    /// Makes the object what it was at `to`, and deletes it if it did not exist then. It is a
    /// write like any other, so it belongs on a handle from [`after`](Self::after).
    pub async fn roll_back(&self, name: impl AsRef<[u8]>, to: SnapshotId) -> Result<(), Error> {
        self.transact(name, Transaction::new().change(Change::RollBack(to))).await.map(drop)
    }

    /// The states that are preserved of an object, oldest first. It need not exist any more.
    pub async fn preserved(&self, name: impl AsRef<[u8]>) -> Result<Vec<Preserved>, Error> {
        none_if_absent(async { ask!(self, name, Query::Preserved, Answer::Preserved) }.await)
    }

    /// Frees the preserved states that serve only snapshots up to `through`, and none in `keep`.
    /// It passes on a full OSD, costs one read if there are none, and may be called again after
    /// an error.
    pub async fn forget(
        &self,
        name: impl AsRef<[u8]>,
        keep: &[SnapshotId],
        through: SnapshotId,
    ) -> Result<(), Error> {
        for state in self.preserved(&name).await? {
            if state.through <= through && !keep.iter().any(|kept| state.serves(*kept)) {
                let forget = Transaction::new().change(Change::Forget(state.through));
                self.transact(&name, forget).await?;
            }
        }
        Ok(())
    }
}

fn none_if_absent<T>(found: Result<Vec<T>, Error>) -> Result<Vec<T>, Error> {
    found.or_else(|error| if error.is_not_found() { Ok(Vec::new()) } else { Err(error) })
}
