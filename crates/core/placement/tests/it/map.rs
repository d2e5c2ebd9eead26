use shoal_placement::*;

use crate::fleet::{apply, boot, fleet, pool, record, set_min_size, with_pool};

#[test]
fn every_hash_is_found_in_its_group_whatever_the_depths() {
    let lopsided: Vec<u8> = (1..=32).chain([32]).collect();
    for depths in [vec![0], vec![7; 128], vec![2, 3, 3, 1], lopsided] {
        let groups = Groups::new(depths.iter().map(|&depth| (depth, record([0, 1, 2])))).unwrap();
        let map = apply(&fleet(3, &[1]), [Change::CreatePool(pool(groups))]);
        assert_eq!(map.pgs().map(|(pg, _)| pg.depth).collect::<Vec<_>>(), depths);
        for (pg, record) in map.pgs() {
            for hash in [*pg.hashes().start(), *pg.hashes().end()] {
                assert_eq!(map.locate(PoolId(1), hash).unwrap().0, pg);
            }
            assert_eq!(map.record(pg), Some(record));
            assert_eq!(map.record(PgId { depth: pg.depth + 1, ..pg }), None);
            assert_eq!(map.record(PgId { generation: Generation(1), ..pg }), None);
        }
        assert_eq!(map.locate(PoolId(2), NameHash(0)), None);
    }
}

#[test]
fn groups_must_tile_the_hashes() {
    for depths in [&[][..], &[1], &[1, 1, 1], &[2, 1, 2], &[33]] {
        assert_eq!(Groups::new(depths.iter().map(|&depth| (depth, record([0, 1, 2])))), None);
    }
}

#[test]
fn a_boot_in_a_large_cluster_is_a_few_bytes_and_shares_most_records() {
    let records = (0..1u32 << 18).map(|index| {
        let first = index.wrapping_mul(2_654_435_761) >> 8;
        (18, record([0, 210, 420].map(|offset| (first + offset) % 630)))
    });
    let before =
        apply(&fleet(63, &[1000; 10]), [Change::CreatePool(pool(Groups::new(records).unwrap()))]);
    let delta = Delta { epoch: before.next_epoch(), changes: vec![boot(7)] };
    assert!(delta.encode().len() < 40);
    let after = before.apply(&delta).unwrap();

    let mut shared = 0;
    for ((_, old), (_, new)) in before.pgs().zip(after.pgs()) {
        let term = if old.position_of(OsdId(7)).is_some() { Term(3) } else { old.term };
        assert_eq!(new.term, term);
        shared += usize::from(std::ptr::eq(old, new));
    }
    assert!(shared > (1 << 18) * 3 / 4, "{shared}");
    let osd = after.osd(OsdId(7)).unwrap();
    assert_eq!((osd.is_up, osd.booted, osd.address.unwrap().lane), (true, Epoch(3), 3));
}

#[test]
fn a_delta_that_would_break_the_map_is_refused() {
    let map = with_pool(&fleet(3, &[1]));
    let second = |record| {
        let groups = Groups::new([(0, record)]).unwrap();
        Change::CreatePool(Pool { id: PoolId(2), name: "second".into(), ..pool(groups) })
    };
    let sound = || record([0, 1, 2]);
    apply(&map, [second(sound())]);
    let cases = [
        (boot(3), "no osd.3"),
        (Change::SetMonitors([NodeId(5)].into()), "no node 5"),
        (Change::RemovePool(PoolId(2)), "no pool 2"),
        (Change::CreatePool(map.pools().next().unwrap().clone()), "id or name of another"),
        (set_min_size(4), "min_size"),
        (second(record([0, 1, 1])), "twice"),
        (second(record([0, 1, 9])), "no osd.9"),
        (second(PgRecord { primary: Position(3), ..sound() }), "no primary"),
        (second(PgRecord { term: Term(9), ..sound() }), "beyond"),
        (second(PgRecord { members: sound().members[..2].into(), ..sound() }), "as wide"),
    ];
    for (change, words) in cases {
        let error =
            map.apply(&Delta { epoch: map.next_epoch(), changes: vec![change] }).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
    let repeat = map.apply(&Delta { epoch: map.epoch(), changes: vec![] });
    assert!(matches!(repeat, Err(DeltaError::OutOfOrder { .. })));
}

#[test]
fn only_the_epochs_that_a_rebuild_skipped_may_have_been_lost() {
    let old = fleet(3, &[1]);
    let map = old.leap(Epoch(Epoch::ERA), old.nodes().next().unwrap().id);
    let map = ClusterMap::decode(&map.encode()).unwrap();
    let epochs = [Epoch(0), old.epoch(), old.next_epoch(), map.epoch()];
    assert_eq!(epochs.map(|epoch| map.may_have_lost(epoch)), [false, false, true, false]);
    assert!(!old.may_have_lost(old.epoch()));
}
