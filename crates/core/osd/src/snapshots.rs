//! What snapshots add to a write: preserving the object first, rolling back, and forgetting.
//!
//! An object's era says whether a write must preserve it. So its siblings are listed only by the
//! first write after a snapshot, and by deleting, rolling back and forgetting.

use shoal_ops::{Change, Edit, Era, ObjectName, Refusal, Role, SnapshotId, Stat, Transaction};
use shoal_ops::{Version, limits};
use shoal_pg::{Base, Sibling, Update};

use crate::clients::Target;
use crate::evaluate::Evaluated;

/// What a transaction asks of the object's siblings.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Intent {
    Write,
    RollBack(SnapshotId),
    Forget(SnapshotId),
}

impl Intent {
    pub fn of(transaction: &Transaction) -> Self {
        match transaction.changes[..] {
            [Change::RollBack(snapshot)] => Self::RollBack(snapshot),
            [Change::Forget(snapshot)] => Self::Forget(snapshot),
            _ => Self::Write,
        }
    }
}

impl Evaluated {
    /// The caller still has the object's turn.
    pub async fn heed_snapshots(
        &mut self,
        target: &Target<'_>,
        object: &ObjectName,
        intent: Intent,
    ) -> Result<(), Refusal> {
        let (before, newest) = (self.era.after, target.snapshot);
        let preserved = self.old.filter(|_| before < newest);
        let needs_siblings = preserved.is_some() || self.stat.is_none() || intent != Intent::Write;
        let mut siblings = Vec::new();
        if needs_siblings && before != SnapshotId::NONE {
            siblings = Box::pin(target.osd.store.siblings(target.shard, object)).await?;
        }
        match intent {
            Intent::Write => {}
            Intent::RollBack(snapshot) => self.roll_back(snapshot, &siblings),
            Intent::Forget(snapshot) => {
                self.forget(snapshot, &siblings);
                return Ok(());
            }
        }
        if let Some(old) = preserved {
            tracing::trace!(target: "rare", "a write preserves its object");
            limits::check_preserving(&old, siblings.len())?;
            let era = Era { after: before, role: Role::Preserved(old.version) };
            self.sibling = Some(Sibling { snapshot: newest, stat: Some(Stat { era, ..old }) });
        }
        let after = before.max(newest);
        match &mut self.stat {
            Some(stat) => stat.era = Era { after, role: Role::Current },
            None if preserved.is_none() && siblings.is_empty() => {}
            None => {
                let era = Era { after, role: Role::Tombstone };
                (self.stat, self.edits) =
                    (Some(Stat { era, ..Stat::default() }), vec![Edit::Delete]);
            }
        }
        Ok(())
    }

    fn roll_back(&mut self, to: SnapshotId, siblings: &[(SnapshotId, Stat)]) {
        let is_unchanged = self.old.is_some_and(|old| old.is_seen_at(SnapshotId::NONE, to));
        (self.stat, self.edits) = match siblings.iter().find(|(name, it)| it.is_seen_at(*name, to))
        {
            _ if is_unchanged => (self.old, Vec::new()),
            Some((name, stat)) => (Some(*stat), vec![Edit::Share(*name)]),
            None => (None, vec![Edit::Delete]),
        };
    }

    /// A tombstone goes with the last sibling.
    fn forget(&mut self, snapshot: SnapshotId, siblings: &[(SnapshotId, Stat)]) {
        (self.stat, self.edits) = (None, vec![Edit::Delete]);
        match self.era.role == Role::Tombstone && siblings.iter().all(|(name, _)| *name == snapshot)
        {
            true => self.sibling = Some(Sibling { snapshot, stat: None }),
            false => (self.state, self.base) = (snapshot, Base::Any),
        }
    }

    /// A sibling takes the entry's version too, because recovery and gathers go by versions.
    pub fn into_update(mut self, object: ObjectName, version: Version, modified_ns: u64) -> Update {
        if let Some(stat) = &mut self.stat {
            (stat.version, stat.modified_ns) = (version, modified_ns);
        }
        if let Some(Sibling { stat: Some(stat), .. }) = &mut self.sibling {
            stat.version = version;
        }
        let object = ObjectName { snapshot: self.state, ..object };
        Update {
            object,
            sibling: self.sibling,
            base: self.base,
            stat: self.stat,
            edits: self.edits,
        }
    }
}
