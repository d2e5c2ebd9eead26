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
    let (mut hashes, mut stored, mut largest) = (0, 0u128, 0);
    let mut held: BTreeMap<OsdId, u128> = BTreeMap::new();
    for (pg, record) in pool.pgs() {
        let Some(sounding) = soundings.group(pg, record) else { continue };
        let bytes = u128::from(sounding.stored_bytes);
        (hashes, stored) = (hashes + (WHOLE >> pg.depth), stored + bytes);
        largest = largest.max(if pg.generation == shape.generation { 0 } else { bytes });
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
        let room = u128::from(rooms.space(osd).room_bytes());
        *now = room.max(*now);
        *later += room + held.get(&osd).copied().map_or(0, scaled);
    }
    // A failure domain takes at most one shard of each group.
    let lack = |bytes: u128, room_of: fn(&(u128, u128)) -> u128| {
        let shard = bytes.div_ceil(shape.layout.k.into());
        let needed = shard * shape.layout.width() as u128;
        let room: u128 = domains.values().map(|it| room_of(it).min(shard)).sum();
        let narrow = |bytes: u128| bytes.try_into().unwrap_or(u64::MAX);
        (room < needed).then(|| (narrow(needed), narrow(room)))
    };
    if let Some((needed_bytes, room_bytes)) = lack(scaled(stored), |it| it.1) {
        return Err(Shortfall::AtTheEnd { needed_bytes, room_bytes });
    }
    match lack(largest, |it| it.0) {
        Some((needed_bytes, room_bytes)) => Err(Shortfall::OnTheWay { needed_bytes, room_bytes }),
        None => Ok(()),
    }
}
