//! An object with the states that its snapshots see, each a whole copy.

use super::Object;
use crate::{Answer, Change, Preserved, Query, Refusal, SnapshotId, Stat, Transaction, limits};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Timeline {
    pub current: Option<Object>,
    /// The newest snapshot that a writer has known. It is forgotten with the last state.
    after: SnapshotId,
    /// Oldest first.
    preserved: Vec<(Preserved, Object)>,
}

impl Timeline {
    pub fn is_empty(&self) -> bool {
        self.current.is_none() && self.preserved.is_empty()
    }

    pub fn preserved(&self) -> Vec<Preserved> {
        self.preserved.iter().map(|(state, _)| *state).collect()
    }

    /// Without a snapshot, the current state.
    pub fn at(&self, snapshot: SnapshotId) -> Option<&Object> {
        if snapshot == SnapshotId::NONE || self.after < snapshot {
            return self.current.as_ref();
        }
        self.preserved.iter().find(|(state, _)| state.serves(snapshot)).map(|(_, object)| object)
    }

    pub fn read(&self, snapshot: SnapshotId, queries: &[Query]) -> Result<Vec<Answer>, Refusal> {
        if matches!(queries, [Query::Preserved]) && !self.is_empty() {
            return Ok(vec![Answer::Preserved(self.preserved())]);
        }
        let (object, absent) = (self.at(snapshot).ok_or(Refusal::NotFound)?, Object::default());
        let answer = |query: &Query| match *query {
            Query::Changes { since, offset, length } => {
                let old = self.at(since).filter(|_| since != SnapshotId::NONE);
                Answer::Ranges(object.differences(old.unwrap_or(&absent), offset, length))
            }
            _ => object.answer(query),
        };
        Ok(queries.iter().map(answer).collect())
    }

    /// Runs the transaction of a writer that knows the snapshots up to `newest`. `stamp` sets the
    /// version and the time of what it leaves.
    pub fn transact(
        &mut self,
        newest: SnapshotId,
        transaction: &Transaction,
        stamp: impl FnOnce(&mut Object),
    ) -> Result<Option<Stat>, Refusal> {
        let mut stat = None;
        if let [Change::Forget(through)] = transaction.changes[..] {
            self.preserved.retain(|(state, _)| state.through != through);
        } else {
            self.change(newest, transaction)?;
            self.current.as_mut().map(stamp);
            stat = self.current.as_ref().map(Object::stat);
        }
        if self.is_empty() {
            self.after = SnapshotId::NONE;
        }
        Ok(stat)
    }

    fn change(&mut self, newest: SnapshotId, transaction: &Transaction) -> Result<(), Refusal> {
        let old = self.current.as_ref().filter(|_| self.after < newest).cloned();
        if let Some(old) = &old {
            limits::check_preserving(&old.stat(), self.preserved.len())?;
        }
        if let [Change::RollBack(to)] = transaction.changes[..] {
            let checks = Transaction { checks: transaction.checks.clone(), ..Transaction::new() };
            Object::transact(&mut self.current.clone(), &checks)?;
            self.current = self.at(to).cloned();
        } else {
            Object::transact(&mut self.current, transaction)?;
        }
        self.preserved
            .extend(old.map(|old| (Preserved { after: self.after, through: newest }, old)));
        self.after = self.after.max(newest);
        Ok(())
    }
}
