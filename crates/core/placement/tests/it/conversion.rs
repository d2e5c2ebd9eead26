//! Pools that go from one shape to the next.

use std::collections::{BTreeMap, BTreeSet};

use shoal_placement::*;

use crate::fleet::{boot, fleet, rule};
use crate::rig::{MIB, Rig};

/// A repeatable stream of numbers below `bound`.
fn dice(seed: u64) -> impl FnMut(u32) -> u32 {
    let mut count = 0u64;
    move |bound| {
        count += 1;
        NameHash::of(&seed.to_le_bytes(), &count.to_le_bytes()).0 % bound
    }
}

fn by_host() -> Rule {
    rule(FailureDomain::Host)
}

/// Three copies that have come to rest, in the first moments of becoming `layout`.
fn converting(hosts: u32, sizes: &[u64], layout: &str) -> Rig {
    let mut rig = Rig::new(hosts, sizes);
    rig.fill(1, 20_000, |_| MIB / 8);
    rig.settle();
    rig.convert(layout, by_host());
    rig.steer();
    rig
}

fn bequests(rig: &Rig) -> Vec<(PgId, PgRecord)> {
    rig.map.pgs().filter(|it| !it.1.heirs.is_empty()).map(|(pg, it)| (pg, it.clone())).collect()
}

/// Steers, and checks all that is promised of heirs. Gives how many groups have them.
fn steer(rig: &mut Rig) -> usize {
    rig.steer();
    let (mut heirships, mut leaderships) = (BTreeMap::new(), BTreeMap::new());
    for (pg, record) in bequests(rig) {
        assert!(record.osds().chain(record.heir_osds()).all(|it| rig.map.is_up(it.1)), "{pg}");
        assert!(record.learners().all(|it| !rig.map.is_up(it.1)), "{pg}");
        *leaderships.entry(record.primary_osd()).or_insert(0) += 1;
        for (_, osd) in record.heir_osds() {
            assert!(rig.map.osd(osd).unwrap().is_in() && !rig.data.full.contains(&osd));
            *heirships.entry(osd).or_insert(0) += 1;
        }
    }
    assert!(heirships.values().chain(leaderships.values()).all(|&count| count <= HEIRSHIPS_MAX));
    bequests(rig).len()
}

/// Groups finish in any order. Gives the mean number that were underway.
fn finish(rig: &mut Rig) -> usize {
    let (mut roll, mut underway) = (dice(0), Vec::new());
    while rig.pool().former.is_some() {
        underway.push(steer(rig));
        assert!(rig.recover() | rig.hand_over(|| roll(2) == 0), "the conversion is stuck");
    }
    underway.iter().sum::<usize>() / underway.len().max(1)
}

#[test]
fn a_conversion_ends_so_even_that_little_moves_afterwards() {
    for (hosts, sizes, layout, underway_min) in [
        (6, &[100][..], "4+2", 1),
        (7, &[100], "4+2", 1),
        (8, &[100, 300], "6+2", 1),
        (10, &[100, 200, 400], "4+2", 3),
        (24, &[100, 100], "4+2", 8),
        (21, &[100], "16+4", 1),
        (5, &[100, 100], "2x", 5),
    ] {
        let mut rig = converting(hosts, sizes, layout);
        rig.moved_shards = 0;
        let underway = finish(&mut rig);
        assert_eq!(rig.moved_shards, 0);
        let shards: u64 = rig.shards().values().sum();
        assert_eq!(shards as usize, rig.pool().groups.count() * rig.pool().shape.layout.width());
        rig.settle();
        println!("{layout}: {underway} at once; then {} of {shards} moved", rig.moved_shards);
        assert!(rig.moved_shards * 50 <= shards && underway >= underway_min, "{layout}");
    }
}

#[test]
fn every_osd_gets_data_shards_many_partners_and_its_share_of_the_lead() {
    let mut rig = converting(12, &[100], "4+2");
    finish(&mut rig);
    for osd in rig.map.osds().map(|osd| osd.id) {
        let own = || rig.map.pgs_of(osd).map(|(_, record)| record);
        let positions: BTreeSet<_> = own().map(|record| record.position_of(osd)).collect();
        let partners: BTreeSet<_> = own().flat_map(PgRecord::named).collect();
        assert_eq!((positions.len(), partners.len()), (6, 12));
        let led = own().filter(|record| record.primary_osd() == osd).count();
        assert!(led.abs_diff(rig.pool().groups.count() / 12) <= 2, "osd.{osd} leads {led}");
    }
}

#[test]
fn a_hand_over_makes_the_heirs_the_members_in_the_next_generation() {
    let mut rig = converting(7, &[100], "4+2");
    let (pg, old) = bequests(&rig).remove(0);
    let refusal = |change| {
        let delta = Delta { epoch: rig.map.next_epoch(), changes: vec![change] };
        rig.map.apply(&delta).unwrap_err().to_string()
    };
    let with = |heirs| Change::Assign(vec![Assignment { heirs, ..Assignment::of(pg, &old) }]);
    let idle = rig.map.pgs().find(|it| it.1.heirs.is_empty()).unwrap().0;
    let next = Shape { generation: Generation(2), ..rig.pool().shape.clone() };
    for (change, words) in [
        (Change::Split(vec![pg]), "cannot be split"),
        (Change::HandOver(vec![(idle, Position(0))]), "has no heirs"),
        (Change::HandOver(vec![(pg, Position(6))]), "no primary"),
        (Change::Reshape(PoolId(1), next), "cannot go from"),
        (with(old.heirs[..5].into()), "lacks an heir"),
        (with([old.heirs[0]; 6][..].into()), "an heir twice"),
    ] {
        assert!(refusal(change).contains(words), "{words}");
    }

    rig.change(Change::HandOver(vec![(pg, Position(4))]));
    let new = PgRecord::settled(Generation(1), Term(rig.map.epoch().0), Position(4), old.heirs);
    let new = PgRecord { emptied: old.emptied, ..new };
    assert_eq!((rig.map.record(pg), rig.map.record(pg.heir())), (None, Some(&new)));
    assert_eq!([pg, pg.heir()].map(|it| rig.map.shape(it).unwrap().layout.k), [1, 4]);
    let mut pages = Vec::new();
    while let Some((pg, _)) = rig.pool().pgs_after(pages.last().copied()).next() {
        pages.push(pg);
    }
    assert!(pages.into_iter().eq(rig.map.pgs().map(|(pg, _)| pg)));
    finish(&mut rig);
    assert_eq!(rig.map.shape(pg), None);
}

#[test]
fn an_heir_that_boots_begins_a_term_and_one_that_is_down_out_or_full_is_called_off() {
    let harms: [fn(&mut Rig, OsdId); 3] = [
        |rig, osd| rig.down(&[osd.0]),
        |rig, osd| rig.edit(osd.0, |it| it.standing = Standing::Out),
        |rig, osd| _ = rig.data.full.insert(osd),
    ];
    for harm in harms {
        let mut rig = converting(8, &[100], "4+2");
        let (pg, old) = bequests(&rig).remove(0);
        let heir = old.heir_osds().find(|it| old.position_of(it.1).is_none()).unwrap().1;
        rig.change(boot(heir.0));
        assert_eq!(rig.map.record(pg), Some(&PgRecord { term: Term(rig.map.epoch().0), ..old }));
        harm(&mut rig, heir);
        steer(&mut rig);
        assert!(!rig.map.record(pg).unwrap().heirs.contains(&Some(heir)));
        finish(&mut rig);
        assert_eq!(rig.shards()[&heir], 0);
    }
}

#[test]
fn each_group_keeps_the_min_size_of_its_own_shape() {
    let mut rig = converting(7, &[100], "4+2");
    for _ in 0..12 {
        rig.hand_over(|| true);
        steer(&mut rig);
    }
    let before = rig.map.clone();
    rig.down(&[0, 1]);
    let mut seen = BTreeSet::new();
    for ((pg, old), (_, new)) in before.pgs().zip(rig.map.pgs()) {
        let down = old.osds().filter(|it| it.1.0 < 2).count();
        let left = old.osds().count() - if down == 1 { 1 } else { 0 };
        assert_eq!(new.osds().count(), left, "{pg}");
        seen.insert((pg.generation.0, down));
    }
    assert!([(0, 1), (0, 2), (1, 1), (1, 2)].iter().all(|case| seen.contains(case)));
    // Substitutes bring both shapes back to their min_size, with exactly k shards to copy from.
    rig.settle();
    for (pg, record) in rig.map.pgs() {
        let up = record.osds().filter(|it| rig.map.is_up(it.1)).count();
        assert!(up >= rig.map.shape(pg).unwrap().min_size.into(), "{pg}");
    }
}

#[test]
fn a_pool_that_has_lost_a_host_for_good_converts_to_a_narrower_layout() {
    let mut rig = Rig::with(fleet(6, &[100]), "4+2".parse().unwrap(), by_host());
    rig.down(&[5]);
    rig.edit(5, |osd| osd.standing = Standing::Out);
    rig.convert("3+2", by_host());
    finish(&mut rig);
    assert!(rig.map.pgs().all(|(_, it)| it.osds().count() == 5 && !it.names(OsdId(5))));
}

#[test]
fn a_conversion_ends_through_any_faults_and_changes_of_leader() {
    for seed in 0..12 {
        let (mut rig, mut roll) = (converting(8, &[100], "4+2"), dice(seed));
        for _ in 0..60 {
            let osd = roll(rig.map.osds().len() as u32);
            match roll(12) {
                0 => rig.down(&[osd]),
                1..=4 => rig.change(boot(osd)),
                5 => rig.edit(osd, |it| it.standing = Standing::Out),
                6..=8 => rig.edit(osd, |it| it.standing = Standing::In),
                9 => rig.helm = Helm::default(),
                10 => rig.map = ClusterMap::decode(&rig.map.encode()).unwrap(),
                _ => _ = rig.add(roll(9), 100),
            }
            steer(&mut rig);
            rig.hand_over(|| roll(3) > 0);
            if roll(2) == 0 {
                rig.recover();
            }
        }
        let osds = rig.map.osds().len() as u32;
        for osd in 0..osds {
            rig.change(boot(osd));
            rig.edit(osd, |it| it.standing = Standing::In);
        }
        finish(&mut rig);
        rig.settle();
        assert!(rig.map.pgs().all(|(_, it)| it.osds().count() == 6 && it.members == it.target));
    }
}

#[test]
fn a_conversion_fits_if_its_end_does_and_one_group_on_the_way() {
    let mut rig = Rig::with(fleet(6, &[10]), "4+2".parse().unwrap(), by_host());
    let check = |rig: &mut Rig, stored_gib: u64, others_mib: u64, layout: &str| {
        rig.fill(1, stored_gib * 1024, |_| MIB);
        let used_bytes = (stored_gib << 30) / 4 + others_mib * MIB;
        let space = Space { total_bytes: 10 << 30, used_bytes, full: false };
        rig.data.spaces = rig.map.osds().map(|osd| (osd.id, space)).collect();
        let shape = Shape::new(layout.parse().unwrap(), by_host());
        check_room(&rig.map, rig.pool(), &Shape { generation: Generation(1), ..shape }, &rig.data)
    };
    assert_eq!(check(&mut rig, 17, 0, "3x"), Ok(()));
    let (needed_bytes, room_bytes) = (57 << 30, 54 << 30);
    assert_eq!(check(&mut rig, 19, 0, "3x"), Err(Shortfall::AtTheEnd { needed_bytes, room_bytes }));
    assert_eq!(check(&mut rig, 32, 0, "5+1"), Ok(()));
    assert!(matches!(check(&mut rig, 32, 1000, "5+1"), Err(Shortfall::OnTheWay { .. })));
    rig.data.is_silent = true;
    assert_eq!(check(&mut rig, 1, 0, "3x"), Err(Shortfall::Unknown));
}

#[test]
fn a_conversion_that_lacks_room_moves_the_former_shape_onto_a_new_disk() {
    let mut rig = Rig::new(6, &[100]);
    rig.fill(1, 20_000, |_| MIB / 8);
    let crowded = Space { total_bytes: 100 << 30, used_bytes: 90 << 30, full: false };
    rig.data.spaces = rig.map.osds().map(|osd| (osd.id, crowded)).collect();
    rig.convert("4+2", by_host());
    assert_eq!(steer(&mut rig), 0);
    let new = rig.add(6, 100);
    rig.settle();
    assert!(rig.shards()[&new] > 20);
    rig.data.spaces.clear();
    finish(&mut rig);
}
