//! Requests for snapshots. They only change the list; the server's keeper does the work.

use super::{Attempt, Result};
use crate::Fault;
use crate::catalog::is_good_name;
use crate::limits::SNAPSHOTS_MAX;
use crate::rows::SNAPSHOTS;
use crate::snapshots::{Snapshot, Snapshots};

impl Attempt<'_> {
    fn change_snapshots(&mut self, change: impl FnOnce(&mut Snapshots)) {
        let mut snapshots = self.snapshots.clone();
        change(&mut snapshots);
        self.put(SNAPSHOTS, &snapshots);
        self.plan.snapshots = Some(snapshots);
    }

    pub(super) fn take_snapshot(&mut self, name: &str) -> Result<()> {
        let Snapshots { all, unswept, .. } = self.snapshots;
        let refusal = match self.snapshots.find(name) {
            _ if !is_good_name(name) => Fault::Invalid,
            Some(_) => Fault::Exists,
            None if all.len() >= SNAPSHOTS_MAX
                || all.len() + unswept.len() >= 2 * SNAPSHOTS_MAX =>
            {
                Fault::TooManySnapshots
            }
            None => {
                self.check_room()?;
                let new = Snapshot { name: name.into(), taken: self.now, ..Snapshot::default() };
                self.change_snapshots(|snapshots| snapshots.all.push(new));
                return Ok(());
            }
        };
        Err(refusal.into())
    }

    pub(super) fn remove_snapshot(&mut self, name: &str) -> Result<()> {
        self.snapshots.find(name).ok_or(Fault::NotFound)?;
        self.change_snapshots(|snapshots| snapshots.remove(name));
        Ok(())
    }
}
