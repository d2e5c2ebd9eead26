//! Which groups have become too coarse to balance or to recover as one piece.

use std::collections::BTreeSet;
use std::num::NonZeroU8;

use super::BATCH_MAX;
use super::chart::{Chart, Device, Group, WHOLE};
use crate::spread::groups_wanted;
use crate::{ClusterMap, PgId, Pool};

/// In all pools.
pub const PGS_MAX: usize = 1 << 19;
/// Every reactor holds them all, and a change of all of them must fit in one message of 32 MiB.
const RECORDS_BYTES_MAX: usize = 23 << 20;

/// A shard should be no more than this part of what a small OSD holds of the pool.
const GRAIN: u128 = 16;
const SHARD_BYTES_MIN: u64 = 64 << 20;
const SHARD_BYTES_MAX: u64 = 16 << 30;
/// With fewer, one half might get everything, again and again.
const OBJECTS_MIN: u64 = 16;
const DEPTH_MAX: u8 = 24;
/// Size alone splits no further than this.
const SHARDS_PER_OSD_MAX: usize = 2048;

/// How many more groups the map has room for. Wide layouts run out of bytes before [`PGS_MAX`].
pub struct Spare {
    groups: usize,
    bytes: usize,
}

impl Spare {
    pub fn new(map: &ClusterMap) -> Self {
        Self::beside(map.pools())
    }

    fn beside<'a>(pools: impl Iterator<Item = &'a Pool>) -> Self {
        let mut spare = Self { groups: PGS_MAX, bytes: RECORDS_BYTES_MAX };
        pools.for_each(|pool| spare.take(pool, pool.groups.count()));
        spare
    }

    pub fn groups_of(&self, pool: &Pool) -> usize {
        self.groups.min(self.bytes / record_bytes_max(pool))
    }

    pub fn take(&mut self, pool: &Pool, groups: usize) {
        self.groups = self.groups.saturating_sub(groups);
        self.bytes = self.bytes.saturating_sub(groups * record_bytes_max(pool));
    }
}

/// How many groups `pool` may have, as a new pool of `map` or in the place of the one with its id.
pub fn groups_max(map: &ClusterMap, pool: &Pool) -> usize {
    Spare::beside(map.pools().filter(|other| other.id != pool.id)).groups_of(pool)
}

/// Encoded, while it moves: its terms and marks, and a member and a target at each position.
fn record_bytes_max(pool: &Pool) -> usize {
    20 + 6 * pool.shapes().map(|shape| shape.layout.width()).max().unwrap_or(0)
}

/// Those of `lost` that the map still has in one piece. Halves cannot be joined, so such a group
/// cannot serve until it is split again. That moves nothing, and both halves keep its members.
pub fn redo(map: &ClusterMap, lost: BTreeSet<PgId>) -> Vec<PgId> {
    let (mut spare, mut parents) = (Spare::new(map), Vec::new());
    for pg in lost {
        let Some((pool, record)) = map.pool(pg.pool).zip(map.record(pg)) else { continue };
        let has_room = parents.len() < BATCH_MAX && spare.groups_of(pool) > 0;
        if has_room && pg.depth < DEPTH_MAX && record.heirs.is_empty() {
            spare.take(pool, 1);
            parents.push(pg);
        }
    }
    parents
}

/// Only groups that serve, and that are where they should be.
pub fn choose(chart: &Chart, per_osd: Option<NonZeroU8>, budget: usize) -> Vec<PgId> {
    // Hard disks that only stand by for flash have the least weight there is.
    let counts = |it: &&Device| it.is_open() && (it.weight > 1 || !chart.shape.rule.prefers_flash);
    let shares = || chart.devices.iter().filter(counts).map(|it| it.share);
    let Some(least) = shares().min() else { return Vec::new() };
    let (osds, layout) = (shares().count(), chart.shape.layout);
    let depth_wanted = groups_wanted(osds, layout, per_osd).trailing_zeros();

    let small_share = least.max(shares().sum::<u64>() / osds as u64 / 4);
    let bytes: u128 = chart.groups.iter().map(|group| u128::from(group.bytes)).sum();
    let grain_bytes = bytes * u128::from(small_share) / u128::from(WHOLE) / GRAIN;
    let bytes_max = grain_bytes.clamp(SHARD_BYTES_MIN.into(), SHARD_BYTES_MAX.into()) as u64;
    let has_room = chart.groups.len() * layout.width() < osds * SHARDS_PER_OSD_MAX;

    let should_split = |group: &&Group| {
        let Some(sounding) = group.sounding else { return false };
        let is_large = group.bytes > bytes_max && sounding.objects >= OBJECTS_MIN && has_room;
        (u32::from(group.pg.depth) < depth_wanted || is_large && group.pg.depth < DEPTH_MAX)
            && sounding.is_active
            && group.record.heirs.is_empty()
            && group.record.members == group.record.target
    };
    let parents = chart.groups.iter().filter(should_split).take(budget);
    parents
        .map(|group| group.pg)
        .inspect(|_| tracing::trace!(target: "rare", "split chosen"))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Compression, FailureDomain, Generation, Groups, Layout, OsdId, PgRecord, PoolId, Position,
        Rule, Shape, Term, Uuid,
    };

    /// With the longest ids and terms that are allowed for, and every group moving.
    fn map_of(layout: Layout, depth: u8) -> ClusterMap {
        let osds = |first: u32| (first..).take(layout.width()).map(|id| Some(OsdId(id))).collect();
        let term = Term(100 * crate::Epoch::ERA);
        let settled = PgRecord::settled(Generation(0), term, Position(0), osds(1 << 20));
        let record = PgRecord { target: osds(1 << 19), emptied: term, ..settled };
        let pool = Pool {
            id: PoolId(1),
            name: "data".into(),
            shape: Shape::new(layout, Rule::new(FailureDomain::Host)),
            former: None,
            compression: Compression::None,
            groups: Groups::new(std::iter::repeat_n((depth, record), 1 << depth)).unwrap(),
        };
        ClusterMap { pools: [(pool.id, pool.into())].into(), ..ClusterMap::new(Uuid([0; 16])) }
    }

    #[test]
    fn a_pool_may_be_widened_or_added_only_while_the_map_fits_in_a_message() {
        let map = map_of("3x".parse().unwrap(), 18);
        let pool = map.pool(PoolId(1)).unwrap();
        let wide = Shape { layout: "16+4".parse().unwrap(), ..pool.shape.clone() };
        assert_eq!(groups_max(&map, pool), PGS_MAX);
        let widened = Pool { shape: wide, ..pool.clone() };
        assert_eq!(groups_max(&map, &widened), RECORDS_BYTES_MAX / 140);
        let added = Pool { id: PoolId(2), ..widened };
        assert_eq!(groups_max(&map, &added), (RECORDS_BYTES_MAX - (38 << 18)) / 140);
    }

    #[test]
    fn splits_end_before_the_map_outgrows_a_message() {
        for (layout, reaches_max) in [("3x", true), ("8+3", false), ("16+4", false)] {
            let map = map_of(layout.parse().unwrap(), 10);
            let groups = 1024 + Spare::new(&map).groups_of(map.pool(PoolId(1)).unwrap());
            assert_eq!(groups == PGS_MAX, reaches_max, "{layout}");
            assert!(map.encode().len() * groups / 1024 <= RECORDS_BYTES_MAX, "{layout}");
        }
    }
}
