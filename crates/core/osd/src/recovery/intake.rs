//! Which groups may begin to fill an OSD. No I/O.
//!
//! A call holds its memory until the store has taken it, even if its caller has given up or its
//! term has ended. So its group keeps its place until then, and may not begin again.

use std::cell::RefCell;
use std::collections::BTreeSet;

use shoal_placement::PgId;

/// The group of each call to a learner that is in progress.
#[derive(Default)]
pub(crate) struct Intake(RefCell<Vec<PgId>>);

/// Keeps a group's place while it lives.
pub(super) struct Visit<'a>(&'a Intake, PgId);

impl Intake {
    pub(super) fn enter(&self, pg: PgId) -> Visit<'_> {
        self.0.borrow_mut().push(pg);
        Visit(self, pg)
    }

    pub(super) fn callers(&self) -> BTreeSet<PgId> {
        self.0.borrow().iter().copied().collect()
    }
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        let mut calls = self.0.0.borrow_mut();
        if let Some(at) = calls.iter().position(|pg| *pg == self.1) {
            calls.swap_remove(at);
        }
    }
}

/// `callers` have a call in progress. `heard` are the other groups that had one lately.
pub(super) fn admits(
    pg: PgId,
    mut callers: BTreeSet<PgId>,
    heard: impl IntoIterator<Item = PgId>,
    groups_max: usize,
) -> bool {
    let is_calling = callers.contains(&pg);
    callers.extend(heard);
    !is_calling && callers.len() < groups_max
}

#[cfg(test)]
mod tests {
    use shoal_placement::{Generation, NameHash, PoolId};

    use super::*;

    fn pg(pool: u8) -> PgId {
        PgId { pool: PoolId(pool.into()), generation: Generation(0), start: NameHash(0), depth: 0 }
    }

    #[test]
    fn a_call_that_waits_keeps_its_place_however_long_its_group_is_silent() {
        let intake = Intake::default();
        let _first = intake.enter(pg(1));
        assert!(admits(pg(3), intake.callers(), [pg(1)], 2));
        assert!(!admits(pg(3), intake.callers(), [pg(2)], 2));
        let second = intake.enter(pg(2));
        assert!(!admits(pg(3), intake.callers(), [], 2));
        drop(second);
        assert!(admits(pg(3), intake.callers(), [], 2));
    }

    #[test]
    fn a_group_begins_again_only_when_all_its_calls_have_ended() {
        let intake = Intake::default();
        let (first, second) = (intake.enter(pg(1)), intake.enter(pg(1)));
        drop(first);
        assert!(!admits(pg(1), intake.callers(), [], usize::MAX));
        drop(second);
        assert!(admits(pg(1), intake.callers(), [], 1));
    }
}
