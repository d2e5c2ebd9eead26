//! Whether a pool would fit in another shape.

use std::collections::BTreeMap;

use super::Soundings;
use super::chart::{Rooms, WHOLE};
use crate::{ClusterMap, OsdId, Pool, Shape};

/// In raw bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortfall {
    /// Under half of its groups have been reported on.
    Unknown,
    /// With all that its present shape would free.
    AtTheEnd { needed_bytes: u64, room_bytes: u64 },
    /// For one group, which has both shapes until it hands over.
    OnTheWay { needed_bytes: u64, room_bytes: u64 },
}

pub fn check_room(
    map: &ClusterMap,
    pool: &Pool,
    shape: &Shape,
    soundings: &dyn Soundings,
) -> Result<(), Shortfall> {
    let (mut hashes, mut stored, mut largest) = (0, 0u128, None);
    let mut held: BTreeMap<OsdId, u128> = BTreeMap::new();
    for (pg, record) in pool.pgs() {
        let Some(sounding) = soundings.group(pg, record) else { continue };
        let bytes = u128::from(sounding.stored_bytes);
        (hashes, stored) = (hashes + (WHOLE >> pg.depth), stored + bytes);
        largest = largest.max((pg.generation != shape.generation).then_some(bytes));
        for (_, osd) in record.targets() {
            *held.entry(osd).or_default() += bytes / u128::from(pool.shape_of(record).layout.k);
        }
    }
    if hashes < WHOLE / 2 {
        return Err(Shortfall::Unknown);
    }
    let scaled = |bytes: u128| bytes * u128::from(WHOLE) / u128::from(hashes);

    // For each failure domain: its room now, and once the present shape has left it.
    let (rooms, mut domains) = (Rooms::new(map, soundings), BTreeMap::new());
    for osd in shape.rule.weights(map, shape.layout).into_keys() {
        let domain = shape.rule.failure_domain.of(map, &map.osds[&osd]);
        let (now, later): &mut (u128, u128) = domains.entry(domain).or_default();
        let room = u128::from(rooms.space(osd).heir_room_bytes());
        *now = room.max(*now);
        *later += room + held.get(&osd).copied().map_or(0, scaled);
    }
    // A failure domain takes at most one shard of each group.
    let (k, width) = (shape.layout.k.into(), shape.layout.width());
    let lack = |shard: u128, rooms: &[u128]| {
        let needed = shard * width as u128;
        let room: u128 = rooms.iter().map(|&room| room.min(shard)).sum();
        let narrow = |bytes: u128| bytes.try_into().unwrap_or(u64::MAX);
        (room < needed).then(|| (narrow(needed), narrow(room)))
    };
    let (mut now, later): (Vec<u128>, Vec<u128>) = domains.into_values().unzip();
    if let Some((needed_bytes, room_bytes)) = lack(scaled(stored).div_ceil(k), &later) {
        return Err(Shortfall::AtTheEnd { needed_bytes, room_bytes });
    }
    now.sort_unstable_by(|a, b| b.cmp(a));
    now.truncate(width);
    // Even an empty group needs some room.
    match largest.and_then(|bytes| lack(bytes / k + 1, &now)) {
        Some((needed_bytes, room_bytes)) => Err(Shortfall::OnTheWay { needed_bytes, room_bytes }),
        None => Ok(()),
    }
}
