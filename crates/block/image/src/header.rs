//! The stored state of an image.

use bytes::Bytes;
use prost::Message;
use shoal_client::{ClientId, PoolId, SnapshotId};

use crate::grid::Grid;
use crate::{Error, SIZE_MAX, Spec};

const FORMAT: u8 = 1;
/// Nothing is ever counted so far, so a counter that is read can be raised without a check.
const COUNTERS_END: u64 = 1 << 62;

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Header {
    /// Random, and never used again.
    #[prost(fixed64, tag = "1")]
    pub id: u64,
    /// Rises with every change, so that a late write never finds the header that it expects.
    #[prost(uint64, tag = "2")]
    pub revision: u64,
    #[prost(uint32, tag = "3")]
    pub pool: u32,
    #[prost(string, tag = "4")]
    pub pool_name: String,
    #[prost(string, tag = "5")]
    pub name: String,
    #[prost(uint64, tag = "6")]
    pub created_s: u64,
    #[prost(uint64, tag = "7")]
    pub object_bytes: u64,
    #[prost(uint64, tag = "8")]
    pub size: u64,
    /// Up to here, an absent object reads as the parent.
    #[prost(uint64, tag = "9")]
    pub overlap: u64,
    /// The parent, then its parent, and so on. It never changes.
    #[prost(message, repeated, tag = "10")]
    pub ancestors: Vec<Ancestor>,
    /// Oldest first.
    #[prost(message, repeated, tag = "11")]
    pub snapshots: Vec<Snapshot>,
    /// The highest id that a snapshot has had.
    #[prost(uint64, tag = "12")]
    pub last_snapshot: u64,
    #[prost(oneof = "Chore", tags = "13, 14")]
    pub chore: Option<Chore>,
    #[prost(message, required, tag = "15")]
    pub lock: Lock,
    #[prost(message, repeated, tag = "16")]
    pub advisory_locks: Vec<AdvisoryLock>,
    /// Only the collector still knows of it.
    #[prost(bool, tag = "17")]
    pub is_removed: bool,
    /// The highest removed snapshot that may still have readers. Writes go on preserving it, or
    /// those would read them, until the collector resets this.
    #[prost(uint64, tag = "18")]
    pub retired: u64,
    /// How many have begun. Nothing else deletes an object of a clone, or raises its overlap.
    #[prost(uint64, tag = "19")]
    pub rollbacks: u64,
}

/// A snapshot of another image.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Ancestor {
    #[prost(uint32, tag = "1")]
    pub pool: u32,
    #[prost(fixed64, tag = "2")]
    pub image: u64,
    #[prost(uint64, tag = "3")]
    pub snapshot: u64,
    /// With the next ancestor.
    #[prost(uint64, tag = "4")]
    pub overlap: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Snapshot {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(uint64, tag = "3")]
    pub size: u64,
    #[prost(uint64, tag = "4")]
    pub overlap: u64,
    #[prost(uint64, tag = "5")]
    pub created_s: u64,
    #[prost(bool, tag = "6")]
    pub is_protected: bool,
}

/// Work on the objects that has been decided. Whoever holds the lock finishes it before all else.
#[derive(Clone, Copy, PartialEq, prost::Oneof)]
pub(crate) enum Chore {
    /// Clear what lies between the size and this former size.
    #[prost(uint64, tag = "13")]
    Trim(u64),
    /// Return to this snapshot. Until then, reads go to it.
    #[prost(uint64, tag = "14")]
    RollBack(u64),
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Lock {
    #[prost(message, optional, tag = "1")]
    pub holder: Option<Claimant>,
    /// Who is next.
    #[prost(message, optional, tag = "2")]
    pub request: Option<Claimant>,
    /// The last request that a holder turned down.
    #[prost(message, optional, tag = "3")]
    pub refused: Option<Claimant>,
    /// Raised by a holder that has seen the request.
    #[prost(uint64, tag = "4")]
    pub pulse: u64,
    /// The last handle that took the lock to change data. Only it may go on after a fence.
    #[prost(fixed64, tag = "5")]
    pub writer: u64,
    /// The epoch of the cluster map that fenced the last holder to be fenced.
    #[prost(uint64, tag = "6")]
    pub fence_epoch: u64,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Claimant {
    #[prost(fixed64, tag = "1")]
    high: u64,
    #[prost(fixed64, tag = "2")]
    low: u64,
    /// It would remove the image, which a live holder does not allow.
    #[prost(bool, tag = "3")]
    pub removes: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct AdvisoryLock {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(fixed64, tag = "2")]
    pub locker: u64,
    /// Locks with the same tag may stand together.
    #[prost(string, optional, tag = "3")]
    pub shared: Option<String>,
}

impl Claimant {
    pub fn new(client: ClientId, removes: bool) -> Self {
        Self { high: (client.0 >> 64) as u64, low: client.0 as u64, removes }
    }

    pub fn client(self) -> ClientId {
        ClientId(u128::from(self.high) << 64 | u128::from(self.low))
    }
}

impl Lock {
    pub fn holder(&self) -> Option<ClientId> {
        self.holder.map(Claimant::client)
    }

    /// Gives the lock to whoever has asked for it.
    pub fn pass_on(&mut self) {
        self.holder = self.request.take();
    }
}

/// The namespace of an image's objects.
pub(crate) fn namespace(id: u64) -> String {
    format!("image.{id:016x}")
}

impl Header {
    pub fn to_bytes(&self) -> Bytes {
        [vec![FORMAT], self.encode_to_vec()].concat().into()
    }

    pub fn parse(stored: &[u8]) -> Result<Self, Error> {
        let damaged =
            |why: &dyn std::fmt::Display| Error::Damaged(format!("an image's header {why}"));
        let header = match stored {
            [FORMAT, rest @ ..] => {
                Self::decode(rest).map_err(|error| damaged(&format!("is malformed: {error}")))?
            }
            [] | [0, ..] => return Err(damaged(&"is empty")),
            [format, ..] => return Err(Error::NewerFormat(*format)),
        };
        Grid::new(header.object_bytes).map_err(|error| damaged(&format!("is wrong: {error}")))?;
        match header.flaw() {
            Some(flaw) => Err(damaged(&flaw)),
            None => Ok(header),
        }
    }

    /// What no change could have written.
    fn flaw(&self) -> Option<&'static str> {
        let former_size = if let Some(Chore::Trim(size)) = self.chore { size } else { 0 };
        let of_snapshots = self.snapshots.iter().flat_map(|it| [it.size, it.overlap]);
        let mut sizes = of_snapshots.chain([self.size, self.overlap, former_size]);
        let counters = [self.revision, self.last_snapshot, self.rollbacks, self.lock.pulse];
        let ids = [0].into_iter().chain(self.snapshots.iter().map(|it| it.id));
        if sizes.any(|size| size > SIZE_MAX) {
            Some("has a size above that of the largest image")
        } else if counters.iter().any(|counter| *counter >= COUNTERS_END) {
            Some("has a counter out of range")
        } else if !ids.is_sorted_by(|a, b| a < b) || self.newest_snapshot().0 > self.last_snapshot {
            Some("has snapshots out of order")
        } else if matches!(self.chore, Some(Chore::RollBack(id)) if self.snapshot(id).is_none()) {
            Some("rolls back to a snapshot that it lacks")
        } else {
            None
        }
    }

    pub fn pool(&self) -> PoolId {
        PoolId(self.pool)
    }

    pub fn spec(&self) -> Spec {
        Spec::new(&self.pool_name, &self.name)
    }

    pub fn grid(&self) -> Grid {
        Grid { object_bytes: self.object_bytes }
    }

    pub fn snapshot(&self, id: u64) -> Option<&Snapshot> {
        self.snapshots.iter().find(|snapshot| snapshot.id == id)
    }

    /// Its place in `snapshots`.
    pub fn find_snapshot(&self, name: &str) -> Result<usize, Error> {
        self.snapshots.iter().position(|snapshot| snapshot.name == name).ok_or_else(|| {
            let image = self.spec();
            Error::NotFound(format!(
                "there is no snapshot {image}@{name}; `shoal image snap ls {image}` lists them"
            ))
        })
    }

    pub fn snapshot_named(&self, name: &str) -> Result<&Snapshot, Error> {
        Ok(&self.snapshots[self.find_snapshot(name)?])
    }

    /// What writes must preserve.
    pub fn newest_snapshot(&self) -> SnapshotId {
        SnapshotId(self.snapshots.last().map_or(0, |snapshot| snapshot.id).max(self.retired))
    }

    /// Whether writes preserve states that only a removed snapshot sees.
    pub fn preserves_garbage(&self) -> bool {
        !self.is_removed && self.retired > self.snapshots.last().map_or(0, |snapshot| snapshot.id)
    }

    /// The parent, while the image or one of its snapshots still needs it.
    pub fn parent(&self) -> Option<&Ancestor> {
        let is_needed = self.overlap > 0 || self.snapshots.iter().any(|it| it.overlap > 0);
        self.ancestors.first().filter(|_| is_needed && !self.is_removed)
    }

    /// Whether an object is emptied instead of deleted. An empty one hides the parent, and lets a
    /// listing find the states that snapshots keep of it.
    pub fn keeps_objects(&self) -> bool {
        self.last_snapshot > 0 || !self.ancestors.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_of_format_one_opens_forever_and_a_later_one_is_named() {
        let stored = b"\x01\x09\x07\0\0\0\0\0\0\0\x10\x03\x18\x02\x2a\x04disk\
                       \x38\x80\x20\x40\x80\x40\x7a\0";
        let expected = Header {
            id: 7,
            revision: 3,
            pool: 2,
            name: "disk".into(),
            object_bytes: 4096,
            size: 8192,
            ..Header::default()
        };
        assert_eq!(Header::parse(stored), Ok(expected));
        assert_eq!(Header::parse(&[&[2][..], &stored[1..]].concat()), Err(Error::NewerFormat(2)));
        assert!(matches!(Header::parse(&stored[..5]), Err(Error::Damaged(_))));
    }
}
