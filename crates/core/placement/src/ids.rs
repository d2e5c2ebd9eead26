//! The numbers that name things in a cluster.

use std::fmt;
use std::ops::RangeInclusive;

macro_rules! id {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

id!(
    /// One `shoal` process on one host.
    NodeId(u32)
);
id!(
    /// One disk. Never reused: a wiped disk returns under a new id.
    OsdId(u32)
);
id!(
    /// A pool. Never reused.
    PoolId(u32)
);
id!(
    /// The version of the cluster map.
    Epoch(u64)
);
id!(
    /// The epoch at which a placement group's record last changed.
    Term(u64)
);
id!(
    /// Counts the layouts that a pool has had, so that one OSD can hold two.
    Generation(u32)
);
id!(
    /// Which of the k+m shards of a placement group a member holds.
    Position(u8)
);
id!(
    /// The hash of an object's namespace and name. Placement groups are ranges of it.
    NameHash(u32)
);

impl Epoch {
    /// Rebuilding the monitors' quorum takes the epoch to the next multiple of this.
    pub const ERA: u64 = 1_000_000_000_000;
}

impl NameHash {
    /// Part of the stored format: disk keys hold this value.
    pub fn of(namespace: &[u8], name: &[u8]) -> Self {
        use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};
        Self((xxh3_64_with_seed(name, xxh3_64(namespace)) >> 32) as u32)
    }
}

/// A placement group: the hashes of one pool that share their first `depth` bits with `start`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PgId {
    pub pool: PoolId,
    pub generation: Generation,
    /// The lowest hash of the range.
    pub start: NameHash,
    /// At most 32. A split makes two groups one level deeper.
    pub depth: u8,
}

impl PgId {
    pub fn hashes(self) -> RangeInclusive<NameHash> {
        let free_bits = u32::MAX.checked_shr(self.depth.into()).unwrap_or(0);
        self.start..=NameHash(self.start.0 | free_bits)
    }

    /// The same hashes in the next generation.
    pub fn heir(self) -> Self {
        Self { generation: Generation(self.generation.0.wrapping_add(1)), ..self }
    }

    /// The two groups that a split makes of this one, whose depth must be below 32.
    pub fn halves(self) -> [Self; 2] {
        let low = Self { depth: self.depth + 1, ..self };
        [low, Self { start: NameHash(self.start.0 | 1 << (31 - self.depth)), ..low }]
    }
}

impl fmt::Display for PgId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{:08x}/{}", self.pool, self.generation, self.start.0, self.depth)
    }
}

/// Any `k` of a pool's `k + m` shards give the data back. Three copies are k = 1, m = 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub k: u8,
    pub m: u8,
}

impl Layout {
    pub fn width(self) -> usize {
        usize::from(self.k) + usize::from(self.m)
    }
}

/// A random identity, chosen by its owner: of a cluster, a node's directory or a disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Uuid(pub [u8; 16]);

impl fmt::Display for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}
