//! Decides where placement groups should live, who leads them, and when they split.
//!
//! The monitors' leader calls a [`Helm`] until it has nothing more to say. Each call reads every
//! record a bounded number of times, and changes at most [`BATCH_MAX`] of them. Pools are steered
//! one by one: when each is even, so is the cluster.

mod balance;
mod chart;
mod heirs;
mod primaries;
mod repair;
mod roll;
mod room;
mod shares;
mod split;

use std::collections::{BTreeMap, BTreeSet};

use self::balance::Balancer;
use self::chart::{Chart, Rooms};
use self::heirs::Bequests;
pub use self::heirs::HEIRSHIPS_MAX;
pub use self::room::{Shortfall, check_room};
pub use self::split::{PGS_MAX, groups_max};
use crate::{Change, ClusterMap, Generation, OsdId, PgId, PgRecord, Pool, PoolId, Shape};

pub const BATCH_MAX: usize = 4096;

/// What OSDs have reported.
pub trait Soundings {
    fn group(&self, pg: PgId, record: &PgRecord) -> Option<GroupSounding>;
    fn space(&self, osd: OsdId) -> Option<Space>;

    /// Whether `osd` has said what it holds, since it booted and since the quorum was rebuilt.
    fn has_spoken(&self, _map: &ClusterMap, _osd: OsdId) -> bool {
        true
    }

    /// The groups that some OSD has split, in an epoch that a rebuilt quorum has lost.
    fn lost_splits(&self) -> BTreeSet<PgId> {
        BTreeSet::new()
    }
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

    /// How much a conversion may put here. A small OSD is full before nine tenths, at the margin
    /// that its store keeps, and heirs that fill it would be called off and chosen for ever.
    pub(crate) fn heir_room_bytes(self) -> u64 {
        let margin = (256 << 20).min(self.total_bytes / 4) + self.total_bytes / 50;
        self.room_bytes().min((self.total_bytes - margin).saturating_sub(self.used_bytes))
    }
}

/// It remembers only whether to balance. A new leader begins with a new one.
#[derive(Debug, Default)]
pub struct Helm {
    balancers: BTreeMap<(PoolId, Generation), Balancer>,
    /// The pools whose conversion, at the last repair, could not go on for lack of room.
    cramped: Vec<PoolId>,
}

impl Helm {
    /// The next batch of what cannot wait: targets that lack an OSD, name one that is out, or have
    /// too few that are up; or else heirs that must go, and the next groups to be converted.
    pub fn repair(&mut self, map: &ClusterMap, soundings: &dyn Soundings) -> Vec<Change> {
        let key = |(pool, shape): (&Pool, &Shape)| (pool.id, shape.generation);
        self.balancers.retain(|&(pool, generation), _| {
            map.pool(pool).is_some_and(|it| it.shapes().any(|it| it.generation == generation))
        });
        let (mut rooms, mut assignments, mut notes) = (None, Vec::new(), Vec::new());
        for part in shapes(map) {
            self.balancers.entry(key(part)).or_default().notice(map, part);
            let budget = BATCH_MAX.saturating_sub(assignments.len().max(notes.len()));
            if budget == 0
                || !has_substitutes(map, part) && repair::is_needless(map, part, soundings)
            {
                continue;
            }
            let rooms = rooms.get_or_insert_with(|| Rooms::new(map, soundings));
            let mut chart = Chart::new(map, part, soundings, rooms);
            notes.extend(repair::run(map, &mut chart, budget));
            assignments.extend(chart.into_assignments());
        }
        self.cramped.clear();
        if assignments.is_empty() && map.pools().any(|pool| pool.former.is_some()) {
            let rooms = rooms.get_or_insert_with(|| Rooms::new(map, soundings));
            Bequests { assignments, cramped: self.cramped } = heirs::run(map, soundings, rooms);
        }
        let notes = (!notes.is_empty()).then_some(Change::SetDisplaced(notes));
        let assignments = (!assignments.is_empty()).then_some(Change::Assign(assignments));
        assignments.into_iter().chain(notes).collect()
    }

    /// The next batch of anything: splits that were lost, or else in each pool repairs, else
    /// splits, else moves, else primaries.
    pub fn improve(&mut self, map: &ClusterMap, soundings: &dyn Soundings) -> Vec<Change> {
        let lost = split::redo(map, soundings.lost_splits());
        if !lost.is_empty() {
            return vec![Change::Split(lost)];
        }
        let repairs = self.repair(map, soundings);
        if !repairs.is_empty() {
            return repairs;
        }
        let mut rooms = Rooms::new(map, soundings);
        let (mut splits, mut assignments) = (Vec::new(), Vec::new());
        let mut spare = split::Spare::new(map);
        for part @ (pool, shape) in shapes(map) {
            let budget = BATCH_MAX - splits.len() - assignments.len();
            // A conversion moves everything, and evens the pool as it goes.
            let can_wait = pool.former.is_some() && !self.cramped.contains(&pool.id);
            // Substitutes tilt the loads, and are likely to be called off.
            if budget == 0 || can_wait || has_substitutes(map, part) {
                continue;
            }
            let mut chart = Chart::new(map, part, soundings, &mut rooms);
            if chart.groups.is_empty() {
                continue;
            }
            let splits_max = budget.min(spare.groups_of(pool));
            let parents = split::choose(&chart, map.policy().groups_per_osd, splits_max);
            if !parents.is_empty() {
                spare.take(pool, parents.len());
                splits.extend(parents);
                continue;
            }
            self.balancers.entry((pool.id, shape.generation)).or_default().run(&mut chart, budget);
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

/// Each is steered by itself.
fn shapes(map: &ClusterMap) -> impl Iterator<Item = (&Pool, &Shape)> {
    map.pools().flat_map(|pool| pool.shapes().map(move |shape| (pool, shape)))
}

fn has_substitutes(map: &ClusterMap, part: (&Pool, &Shape)) -> bool {
    repair::displaced_in(map, part).next().is_some()
}
