//! Names of objects, and ranges of keys.

use std::fmt;

use bytes::Bytes;
use shoal_placement::NameHash;

use crate::SnapshotId;

/// An object within a pool. Both parts are arbitrary bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectName {
    /// The unit of access: the buckets, and each image and file system, have their own.
    pub namespace: Bytes,
    pub name: Bytes,
    /// Set only within OSDs, for a preserved state: the newest snapshot that it serves.
    pub snapshot: SnapshotId,
}

impl ObjectName {
    pub fn new(namespace: impl Into<Bytes>, name: impl Into<Bytes>) -> Self {
        Self { namespace: namespace.into(), name: name.into(), snapshot: SnapshotId::NONE }
    }

    /// Another state of the same object. Without a snapshot it is the current one.
    pub fn sibling(&self, snapshot: SnapshotId) -> Self {
        Self { snapshot, ..self.clone() }
    }

    /// The same for all siblings.
    pub fn name_hash(&self) -> NameHash {
        NameHash::of(&self.namespace, &self.name)
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace.escape_ascii(), self.name.escape_ascii())?;
        match self.snapshot {
            SnapshotId::NONE => Ok(()),
            SnapshotId(id) => write!(f, " as of snapshot {id}"),
        }
    }
}

/// The keys from `start` up to, but not including, `end`. The default is every key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeyRange {
    pub start: Bytes,
    /// `None` is past every key.
    pub end: Option<Bytes>,
}

impl KeyRange {
    /// Every key that starts with `prefix`.
    pub fn prefix(prefix: &[u8]) -> Self {
        let end = prefix.iter().rposition(|byte| *byte != u8::MAX).map(|last| {
            let mut end = prefix[..=last].to_vec();
            end[last] += 1;
            end.into()
        });
        Self { start: Bytes::copy_from_slice(prefix), end }
    }

    /// The part of this range that follows `key`: where the next page starts.
    pub fn after(&self, key: &[u8]) -> Self {
        let next = Bytes::from([key, &[0]].concat());
        Self { start: next.max(self.start.clone()), end: self.end.clone() }
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        *self.start <= *key && self.end.as_deref().is_none_or(|end| key < end)
    }

    pub fn is_empty(&self) -> bool {
        self.end.as_ref().is_some_and(|end| *end <= self.start)
    }
}
