//! Snapshots, and the states of an object that are kept for them.
//!
//! The first write after a snapshot preserves the object as a *sibling*: an object that never
//! changes, and whose name bears the newest snapshot that it serves.

use crate::{Stat, Version};

/// A snapshot of a namespace. The caller chooses the ids, which only rise. Zero means none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SnapshotId(pub u64);

impl SnapshotId {
    pub const NONE: Self = Self(0);
}

/// Where a stored state stands among its object's snapshots. Clients only ever see the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Era {
    /// The newest snapshot that any writer of the object had known. Only later ones see this state.
    pub after: SnapshotId,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Current,
    /// The object is deleted. This empty one keeps its era for as long as it has siblings.
    Tombstone,
    /// A sibling, with the version that it had as the current state.
    Preserved(Version),
}

/// A preserved state, which serves the snapshots later than `after`, up to and including `through`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Preserved {
    pub after: SnapshotId,
    pub through: SnapshotId,
}

impl Preserved {
    pub fn serves(self, snapshot: SnapshotId) -> bool {
        self.after < snapshot && snapshot <= self.through
    }
}

impl Stat {
    /// Whether a reader at `snapshot` finds this state, whose name bears `name`. A reader of the
    /// present has no snapshot. At most one of an object's states is found.
    pub fn is_seen_at(&self, name: SnapshotId, snapshot: SnapshotId) -> bool {
        let Era { after, role } = self.era;
        match name {
            _ if role == Role::Tombstone => false,
            SnapshotId::NONE => snapshot == SnapshotId::NONE || after < snapshot,
            through => Preserved { after, through }.serves(snapshot),
        }
    }

    /// As a client is told it: the same before and after the state is preserved.
    pub fn for_client(self) -> Self {
        let version = if let Role::Preserved(own) = self.era.role { own } else { self.version };
        Self { version, era: Era::default(), ..self }
    }
}
