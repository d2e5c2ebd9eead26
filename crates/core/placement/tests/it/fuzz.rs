//! Any bytes as a map or a delta, and then all that is done with a map.

use shoal_fuzz::Inputs;
use shoal_placement::*;

use crate::encoding::{converting, sample};
use crate::rig::Data;

/// An input's first byte. Any other is a delta, for the map that it picks.
const MAP: u8 = 0;
/// Of each pool. A delta may make many more.
const PLACED_MAX: usize = 8;

fn check_map(map: &ClusterMap) {
    assert_eq!(ClusterMap::decode(&map.encode()).as_ref(), Ok(map));
    assert!(map.monitors().all(|node| map.is_monitor(node.id)));
    for (pg, record) in map.pgs() {
        assert_eq!(map.locate(pg.pool, *pg.hashes().end()), Some((pg, record)));
        assert_eq!(map.shape(pg).unwrap().layout.width(), record.members.len());
        assert!(record.names(record.primary_osd()));
        assert!(record.named().all(|osd| map.osd(osd).is_some()));
    }
    map.pools().for_each(|pool| check_placing(map, pool));
    map.crown(&map.pgs().map(|(pg, _)| pg).collect::<Vec<_>>());

    let changes = Helm::default().improve(map, &Data::default());
    if let Ok(steered) = map.apply(&Delta { epoch: map.next_epoch(), changes }) {
        assert!(steered.pgs().count() >= map.pgs().count());
    }
}

fn check_placing(map: &ClusterMap, pool: &Pool) {
    let Shape { layout, rule, .. } = &pool.shape;
    let crush = match Crush::partial(map, *layout, rule) {
        Ok(crush) => crush,
        Err(error) => return assert!(error.to_string().contains("needs")),
    };
    let usable = rule.weights(map, *layout);
    for (pg, record) in pool.pgs().take(PLACED_MAX) {
        let members = crush.place(pg, &record.members);
        assert_eq!(members.len(), layout.width());
        for (position, osd) in members.iter().enumerate().filter(|(_, osd)| osd.is_some()) {
            assert!(usable.contains_key(&osd.unwrap()) && !members[..position].contains(osd));
        }
    }
}

#[test]
fn any_map_or_delta_is_refused_or_can_be_placed_with() {
    let ((plain, busy), (converted, _)) = (sample(), converting());
    let mut handed_over = converted.crown(&converted.pgs().map(|(pg, _)| pg).collect::<Vec<_>>());
    handed_over.truncate(1);
    let changes = vec![Change::HandOver(handed_over), Change::MarkDown(vec![OsdId(2)])];
    let onward = Delta { epoch: converted.next_epoch(), changes };
    let samples = [
        (MAP, plain.encode()),
        (MAP, plain.apply(&busy).unwrap().encode()),
        (MAP, converted.encode()),
        (1, busy.encode()),
        (2, onward.encode()),
    ];
    let samples = samples.map(|(format, bytes)| [vec![format], bytes].concat());

    for input in Inputs::new(samples.clone(), 4000) {
        let Some((format, bytes)) = input.split_first() else { continue };
        let map = match format % 3 {
            MAP => ClusterMap::decode_as(bytes, Reader::Client).ok(),
            base => Delta::decode(bytes).ok().and_then(|delta| {
                assert_eq!(Delta::decode(&delta.encode()).as_ref(), Ok(&delta));
                [&plain, &converted][usize::from(base) - 1].apply(&delta).ok()
            }),
        };
        assert!(map.is_some() || !samples.contains(&input));
        map.iter().for_each(check_map);
    }
}
