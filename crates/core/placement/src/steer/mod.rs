//! Decides where placement groups should live, who leads them, and when they split.
//!
//! The monitors' leader calls a [`Helm`] until it has nothing more to say. Each call reads every
//! record a bounded number of times, and changes at most [`BATCH_MAX`] of them. Pools are steered
//! one by one: when each is even, so is the cluster.

mod balance;
mod chart;
mod primaries;
mod repair;
mod shares;
mod split;

use std::collections::BTreeMap;

use self::balance::Balancer;
use self::chart::{Chart, Rooms};
pub use self::split::PGS_MAX;
use crate::{Change, ClusterMap, OsdId, PgId, PgRecord, PoolId};

pub const BATCH_MAX: usize = 4096;

/// What OSDs have reported.
pub trait Soundings {
    fn group(&self, pg: PgId, record: &PgRecord) -> Option<GroupSounding>;
    fn space(&self, osd: OsdId) -> Option<Space>;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GroupSounding {
    pub objects: u64,
    /// Counted once, whatever the layout.
    pub stored_bytes: u64,
    /// It serves in its current term.
    pub is_active: bool,
    /// Its recovery cannot go on.
    pub is_blocked: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Space {
    pub total_bytes: u64,
    pub used_bytes: u64,
    pub full: bool,
}

impl Space {
    /// How much more may be moved here by choice: up to nine tenths of the whole.
    pub fn room_bytes(self) -> u64 {
        if self.full { 0 } else { (self.total_bytes / 10 * 9).saturating_sub(self.used_bytes) }
    }
}

/// It remembers only whether to balance. A new leader begins with a new one.
#[derive(Debug, Default)]
pub struct Helm {
    balancers: BTreeMap<PoolId, Balancer>,
}

impl Helm {
    /// The next batch of what cannot wait: targets that lack an OSD, name one that is out, or have
    /// too few that are up.
    pub fn repair(&mut self, map: &ClusterMap, soundings: &dyn Soundings) -> Vec<Change> {
        self.balancers.retain(|&pool, _| map.pool(pool).is_some());
        let (mut rooms, mut assignments, mut notes) = (None, Vec::new(), Vec::new());
        for pool in map.pools() {
            self.balancers.entry(pool.id).or_default().notice(map, pool);
            let budget = BATCH_MAX.saturating_sub(assignments.len().max(notes.len()));
            if budget == 0 || !has_substitutes(map, pool.id) && repair::is_needless(map, pool) {
                continue;
            }
            let rooms = rooms.get_or_insert_with(|| Rooms::new(map, soundings));
            let mut chart = Chart::new(map, pool, soundings, rooms);
            notes.extend(repair::run(map, &mut chart, budget));
            assignments.extend(chart.into_assignments());
        }
        let notes = (!notes.is_empty()).then_some(Change::SetDisplaced(notes));
        let assignments = (!assignments.is_empty()).then_some(Change::Assign(assignments));
        assignments.into_iter().chain(notes).collect()
    }

    /// The next batch of anything. In each pool: repairs, else splits, else moves, else primaries.
    pub fn improve(&mut self, map: &ClusterMap, soundings: &dyn Soundings) -> Vec<Change> {
        let repairs = self.repair(map, soundings);
        if !repairs.is_empty() {
            return repairs;
        }
        let mut rooms = Rooms::new(map, soundings);
        let (mut splits, mut assignments) = (Vec::new(), Vec::new());
        let pgs: usize = map.pools().map(|pool| pool.groups.count()).sum();
        for pool in map.pools() {
            let budget = BATCH_MAX - splits.len() - assignments.len();
            // Substitutes tilt the loads, and are likely to be called off.
            if budget == 0 || has_substitutes(map, pool.id) {
                continue;
            }
            let mut chart = Chart::new(map, pool, soundings, &mut rooms);
            let spare = PGS_MAX.saturating_sub(pgs + splits.len());
            let parents = split::choose(&chart, map.policy().groups_per_osd, budget.min(spare));
            if !parents.is_empty() {
                splits.extend(parents);
                continue;
            }
            self.balancers.entry(pool.id).or_default().run(&mut chart, budget);
            match chart.changed() {
                0 => assignments.extend(primaries::even(&chart, budget)),
                _ => assignments.extend(chart.into_assignments()),
            }
        }
        let splits = (!splits.is_empty()).then_some(Change::Split(splits));
        let assignments = (!assignments.is_empty()).then_some(Change::Assign(assignments));
        splits.into_iter().chain(assignments).collect()
    }
}

fn has_substitutes(map: &ClusterMap, pool: PoolId) -> bool {
    repair::displaced_in(map, pool).next().is_some()
}
