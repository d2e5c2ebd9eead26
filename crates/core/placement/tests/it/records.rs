use std::collections::BTreeMap;

use shoal_placement::*;

use crate::fleet::{apply, boot, fleet, set_min_size, with_pool};
use crate::rig::Rig;

#[test]
fn a_down_osd_leaves_its_groups_and_its_primaries_are_shared_out() {
    let mut rig = Rig::new(6, &[100]);
    let before = rig.map.clone();
    rig.down(&[0]);
    let mut heirs: BTreeMap<OsdId, u32> = BTreeMap::new();
    for ((_, old), (_, new)) in before.pgs().zip(rig.map.pgs()) {
        let Some(position) = old.position_of(OsdId(0)) else {
            assert_eq!(old, new);
            continue;
        };
        assert_eq!((new.term.0, &new.target), (rig.map.epoch().0, &old.target));
        assert_eq!((new.member(position), new.osds().count()), (None, 2));
        if old.primary == position {
            *heirs.entry(new.primary_osd()).or_default() += 1;
        } else {
            assert_eq!(new.primary, old.primary);
        }
    }
    assert!(heirs.len() >= 4 && heirs.values().all(|&count| count <= 3), "{heirs:?}");
}

#[test]
fn down_members_stay_until_min_size_are_up() {
    let mut rig = Rig::new(3, &[100]);
    let all = |rig: &Rig, members: &[u32], primaries: &[u32]| {
        for (_, record) in rig.map.pgs() {
            let mut found: Vec<u32> = record.osds().map(|it| it.1.0).collect();
            found.sort_unstable();
            assert_eq!((&found[..], record.term.0), (members, rig.map.epoch().0));
            assert!(primaries.contains(&record.primary_osd().0));
        }
    };
    rig.down(&[0, 1]);
    all(&rig, &[0, 1, 2], &[2]);
    rig.down(&[2]);
    all(&rig, &[0, 1, 2], &[2]);
    rig.change(boot(1));
    all(&rig, &[0, 1, 2], &[1]);
    rig.change(boot(0));
    all(&rig, &[0, 1], &[1]);
    rig.down(&[1]);
    all(&rig, &[0, 1], &[0]);
    rig.change(set_min_size(1));
    all(&rig, &[0], &[0]);
}

#[test]
fn a_new_pool_has_only_up_members_if_min_size_allows() {
    let map = apply(&fleet(4, &[100]), [boot(0), boot(1)]);
    let pool = map.newborn(with_pool(&map).pools().next().unwrap().clone());
    for (_, record) in pool.pgs() {
        let up = record.targets().filter(|it| map.is_up(it.1)).count();
        assert_eq!(record.osds().count(), if up == 2 { 2 } else { 3 });
        assert!(map.is_up(record.primary_osd()));
    }
}

#[test]
fn a_split_gives_both_halves_the_record_and_a_new_term() {
    let map = Rig::new(4, &[100]).map;
    let (pg, record) = map.pgs().nth(5).unwrap();
    let after = apply(&map, [Change::Split(vec![pg])]);
    let expected = PgRecord { term: Term(after.epoch().0), ..record.clone() };
    assert_eq!(pg.halves().map(|half| after.record(half)), [Some(&expected); 2]);
    assert_eq!((after.record(pg), after.pgs().count()), (None, 33));
    assert!(map.pgs().all(|(other, record)| other == pg || after.record(other) == Some(record)));
}

#[test]
fn a_change_that_would_break_a_record_is_refused() {
    let map = Rig::new(3, &[100]).map;
    let (pg, record) = map.pgs().next().unwrap();
    let assign = |edit: fn(&mut Assignment)| {
        let mut assignment = Assignment::of(pg, record);
        edit(&mut assignment);
        Change::Assign(vec![assignment])
    };
    let cases = [
        (assign(|it| it.target.swap(0, 1)), "twice"),
        (assign(|it| it.members.fill(None)), "no primary"),
        (assign(|it| it.target.push(None)), "as wide"),
        (assign(|it| it.pg.depth += 1), "no placement group"),
        (Change::Split(pg.halves().into()), "no placement group"),
        (Change::RemoveOsds(vec![OsdId(1)]), "still names osd.1"),
        (Change::RemoveNode(NodeId(1)), "still has an OSD"),
    ];
    for (change, words) in cases {
        let delta = Delta { epoch: map.next_epoch(), changes: vec![change] };
        let error = map.apply(&delta).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}
