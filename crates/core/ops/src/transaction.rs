//! Writing an object.

use bytes::Bytes;

use crate::limits::{HANDOVER_BYTES_MAX, RESERVE_BYTES_MAX};
use crate::{KeyRange, SnapshotId, Stat, Version};

/// Checks and changes to one object, applied all or not at all.
///
/// Every check sees the object as it was before the transaction. Changes apply in order. The
/// object exists afterwards unless the last change is [`Edit::Delete`], so a transaction creates
/// what is absent unless it checks [`Check::Exists`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Transaction {
    pub checks: Vec<Check>,
    pub changes: Vec<Change>,
    /// See [`freeing`](Self::freeing).
    pub frees_space: bool,
}

/// A condition. An absent object has no attributes, pairs or data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Check {
    Exists,
    Absent,
    Version(Version),
    /// The attribute has this value; `None` means that it is not set.
    Attribute {
        name: Bytes,
        value: Option<Bytes>,
    },
    /// The key has this value; `None` means that it is not set.
    Pair {
        key: Bytes,
        value: Option<Bytes>,
    },
    NoPairs(KeyRange),
    /// These bytes stand at this offset. Bytes past the end compare as zeros.
    Data {
        offset: u64,
        data: Bytes,
    },
}

/// A change. Those whose effect depends on the object are turned into [`Edit`]s by the primary.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Edit(Edit),
    Append(Bytes),
    RemovePairs(KeyRange),
    /// Makes the object what it was at a snapshot, or deletes it. It is its transaction's only change.
    RollBack(SnapshotId),
    /// Frees the preserved state that ends with this snapshot, if there is one, and leaves the
    /// current state alone. It is all of its transaction, whose outcome has no summary.
    Forget(SnapshotId),
}

/// A change in absolute terms: the only kind that logs hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Edit {
    /// Extends the object as needed. An empty write changes no byte and no size.
    Write {
        offset: u64,
        data: Bytes,
    },
    /// Makes a hole. It never changes the size.
    Zero {
        offset: u64,
        length: u64,
    },
    /// Sets the size, cutting bytes off or adding a hole.
    Truncate(u64),
    SetAttribute {
        name: Bytes,
        value: Bytes,
    },
    RemoveAttribute(Bytes),
    SetPair {
        key: Bytes,
        value: Bytes,
    },
    RemovePair(Bytes),
    /// Like [`Zero`](Self::Zero), but reading the range fails as damaged until it is written again.
    /// Only OSDs make it, when they copy whole blocks of which no good copy is left.
    Lose {
        offset: u64,
        length: u64,
    },
    /// Removes data, attributes and pairs. Later edits start from an empty object.
    Delete,
    /// Replaces all of the object by its sibling of this name, whose blocks it then shares. Only
    /// OSDs make it, and it is its update's only edit.
    Share(SnapshotId),
}

impl Edit {
    /// The sibling from which these edits take all of their object.
    pub fn source(edits: &[Self]) -> Option<SnapshotId> {
        if let [Self::Share(sibling)] = edits { Some(*sibling) } else { None }
    }

    /// Whether it changes bytes or the size, and nothing else.
    pub fn is_of_data(&self) -> bool {
        matches!(
            self,
            Self::Write { .. } | Self::Zero { .. } | Self::Lose { .. } | Self::Truncate(_)
        )
    }
}

impl Transaction {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn check(mut self, check: Check) -> Self {
        self.checks.push(check);
        self
    }

    pub fn change(mut self, change: Change) -> Self {
        self.changes.push(change);
        self
    }

    pub fn write(self, offset: u64, data: impl Into<Bytes>) -> Self {
        self.edit(Edit::Write { offset, data: data.into() })
    }

    pub fn append(self, data: impl Into<Bytes>) -> Self {
        self.change(Change::Append(data.into()))
    }

    pub fn zero(self, offset: u64, length: u64) -> Self {
        self.edit(Edit::Zero { offset, length })
    }

    pub fn truncate(self, size: u64) -> Self {
        self.edit(Edit::Truncate(size))
    }

    pub fn set_attribute(self, name: impl Into<Bytes>, value: impl Into<Bytes>) -> Self {
        self.edit(Edit::SetAttribute { name: name.into(), value: value.into() })
    }

    pub fn remove_attribute(self, name: impl Into<Bytes>) -> Self {
        self.edit(Edit::RemoveAttribute(name.into()))
    }

    pub fn set_pair(self, key: impl Into<Bytes>, value: impl Into<Bytes>) -> Self {
        self.edit(Edit::SetPair { key: key.into(), value: value.into() })
    }

    pub fn remove_pair(self, key: impl Into<Bytes>) -> Self {
        self.edit(Edit::RemovePair(key.into()))
    }

    pub fn remove_pairs(self, range: KeyRange) -> Self {
        self.change(Change::RemovePairs(range))
    }

    pub fn delete(self) -> Self {
        self.edit(Edit::Delete)
    }

    /// Marks a step on the way to freeing space, which a full OSD then takes although it removes
    /// nothing. It counts only without data, and up to [`RESERVE_BYTES_MAX`] of pairs and attributes;
    /// or up to [`HANDOVER_BYTES_MAX`] if it does remove something.
    pub fn freeing(mut self) -> Self {
        self.frees_space = true;
        self
    }

    fn edit(self, edit: Edit) -> Self {
        self.change(Change::Edit(edit))
    }

    /// Whether a full OSD refuses this. Deleting through an index rewrites a few pairs, so a
    /// transaction that removes something may also set a little. Object data is always refused.
    /// So is cutting bytes out under a `snapshot`: that may free nothing, and rewrites the edges.
    pub fn needs_space(&self, snapshot: SnapshotId) -> bool {
        let (mut removes, mut set_bytes) = (false, 0);
        for change in &self.changes {
            match change {
                Change::Append(_) | Change::Edit(Edit::Write { .. }) => return true,
                Change::Edit(Edit::Zero { .. } | Edit::Truncate(1..))
                    if snapshot != SnapshotId::NONE =>
                {
                    return true;
                }
                Change::Edit(
                    Edit::SetAttribute { name: key, value } | Edit::SetPair { key, value },
                ) => set_bytes += key.len() + value.len(),
                _ => removes = true,
            }
        }
        match (removes, self.frees_space) {
            (false, false) => true,
            (true, false) | (false, true) => set_bytes > RESERVE_BYTES_MAX,
            (true, true) => set_bytes > HANDOVER_BYTES_MAX,
        }
    }

    /// Whether this can come to an outcome with a summary, or to one without.
    pub fn may_yield(&self, stat: Option<&Stat>) -> bool {
        match self.changes[..] {
            [Change::RollBack(_)] => true,
            [Change::Forget(_)] => stat.is_none(),
            _ => stat.is_none() == self.deletes(),
        }
    }

    /// Whether the object is gone once this is applied.
    pub fn deletes(&self) -> bool {
        matches!(self.changes.last(), Some(Change::Edit(Edit::Delete)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NONE: SnapshotId = SnapshotId::NONE;

    #[test]
    fn under_a_snapshot_a_full_osd_deletes_objects_but_cuts_nothing_out_of_them() {
        for cut in [Transaction::new().zero(1, 2), Transaction::new().truncate(1)] {
            assert!(!cut.needs_space(NONE) && cut.needs_space(SnapshotId(1)));
        }
        assert!(!Transaction::new().delete().needs_space(SnapshotId(1)));
        assert!(!Transaction::new().truncate(0).needs_space(SnapshotId(1)));
    }

    #[test]
    fn only_removals_and_small_freeing_steps_pass_a_full_osd() {
        let set = |length| Transaction::new().set_pair("k", vec![0; length]);
        assert!(set(1).needs_space(NONE));
        assert!(!set(RESERVE_BYTES_MAX - 1).remove_pair("other").needs_space(NONE));
        assert!(set(RESERVE_BYTES_MAX).remove_pair("other").needs_space(NONE));
        assert!(!set(HANDOVER_BYTES_MAX - 1).remove_pair("other").freeing().needs_space(NONE));
        assert!(set(HANDOVER_BYTES_MAX).remove_pair("other").freeing().needs_space(NONE));
        assert!(!Transaction::new().delete().needs_space(NONE));
        assert!(!set(RESERVE_BYTES_MAX - 1).freeing().needs_space(NONE));
        assert!(set(RESERVE_BYTES_MAX).freeing().needs_space(NONE));
        assert!(Transaction::new().remove_pair("k").write(0, "data").freeing().needs_space(NONE));
    }
}
