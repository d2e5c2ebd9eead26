//! Which groups have become too coarse to balance or to recover as one piece.

use std::num::NonZeroU8;

use super::chart::{Chart, Device, Group, WHOLE};
use crate::PgId;
use crate::spread::groups_wanted;

/// In all pools. It keeps the whole map, and so a snapshot, within one message.
pub const PGS_MAX: usize = 1 << 19;

/// A shard should be no more than this part of what a small OSD holds of the pool.
const GRAIN: u128 = 16;
const SHARD_BYTES_MIN: u64 = 64 << 20;
const SHARD_BYTES_MAX: u64 = 16 << 30;
/// With fewer, one half might get everything, again and again.
const OBJECTS_MIN: u64 = 16;
const DEPTH_MAX: u8 = 24;
/// Size alone splits no further than this.
const SHARDS_PER_OSD_MAX: usize = 2048;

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
