use shoal_placement::*;

use crate::fleet::{THREE_COPIES, apply, boot, fleet, rule};
use crate::rig::{MIB, Rig};

fn targets(rig: &Rig) -> Vec<Members> {
    rig.map.pgs().map(|(_, record)| record.target.clone()).collect()
}

fn is_whole(rig: &Rig) -> bool {
    rig.map.pgs().all(|(_, it)| it.members == it.target && it.osds().count() == 3)
}

#[test]
fn a_down_osd_stays_in_targets_until_it_is_out_and_then_only_its_shards_move() {
    let mut rig = Rig::new(6, &[100]);
    let before = targets(&rig);
    rig.down(&[1]);
    rig.settle();
    assert_eq!(targets(&rig), before);
    rig.edit(1, |osd| osd.standing = Standing::TimedOut);
    rig.settle();
    assert!(is_whole(&rig));
    assert_eq!((rig.shards()[&OsdId(1)], rig.moved_shards), (0, 32));
}

#[test]
fn a_target_is_not_narrowed_for_want_of_a_replacement() {
    let mut rig = Rig::new(3, &[100]);
    rig.edit(0, |osd| osd.standing = Standing::Out);
    assert_eq!(rig.steer(), 0);
    rig.add(0, 100);
    rig.settle();
    assert!(is_whole(&rig) && rig.shards()[&OsdId(0)] == 0);
}

#[test]
fn a_drain_that_is_called_off_moves_nothing() {
    let mut rig = Rig::new(6, &[100]);
    rig.edit(0, |osd| osd.standing = Standing::Out);
    rig.steer();
    rig.edit(0, |osd| osd.standing = Standing::In);
    rig.settle();
    assert_eq!(rig.moved_shards, 0);
}

#[test]
fn a_pool_made_on_one_host_widens_as_others_join() {
    let mut rig = Rig::new(1, &[100, 100]);
    assert!(rig.map.pgs().all(|(_, it)| it.osds().count() == 1));
    for host in 1..3 {
        rig.add(host, 100);
        rig.settle();
        assert!(rig.map.pgs().all(|(_, it)| it.osds().count() == host as usize + 1));
    }
}

#[test]
fn a_group_below_min_size_gets_a_substitute_at_once_which_a_return_calls_off() {
    for returning in [&[0][..], &[1], &[0, 1]] {
        let mut rig = Rig::new(6, &[100]);
        rig.data.is_silent = true;
        let before = targets(&rig);
        rig.down(&[0, 1]);
        let repairs = rig.helm.repair(&rig.map, &rig.data);
        rig.map = apply(&rig.map, repairs);
        for ((_, record), old) in rig.map.pgs().zip(&before) {
            let up = |target: &Members| target.iter().filter(|it| it.unwrap().0 > 1).count();
            assert_eq!(up(&record.target), up(old).max(2));
        }
        returning.iter().for_each(|&osd| rig.change(boot(osd)));
        rig.steer();
        assert_eq!(targets(&rig), before);
    }
}

#[test]
fn a_cluster_that_is_stopped_and_started_host_by_host_returns_to_its_targets() {
    let mut rig = Rig::new(8, &[100]);
    let before = targets(&rig);
    for osd in 0..8 {
        rig.down(&[osd]);
        rig.steer();
    }
    assert_ne!(targets(&rig), before);
    rig = Rig::of(ClusterMap::decode(&rig.map.encode()).unwrap());
    for osd in [3, 0, 7, 5, 1, 2, 6, 4] {
        rig.change(boot(osd));
        rig.steer();
    }
    assert_eq!(targets(&rig), before);
}

#[test]
fn the_only_osd_left_is_taken_as_a_substitute_even_from_a_drain() {
    let mut rig = Rig::new(3, &[100]);
    rig.add(3, 100);
    rig.edit(0, |osd| osd.standing = Standing::Out);
    rig.steer();
    rig.down(&[1, 2]);
    rig.settle();
    assert!(rig.map.pgs().all(|(_, it)| it.osds().map(|it| it.1.0).sum::<u32>() == 3));
    assert!(rig.map.pgs().all(|(_, it)| it.osds().all(|it| rig.map.is_up(it.1))));
}

#[test]
fn a_full_osd_gets_a_missing_copy_only_as_the_last_resort_and_never_a_drained_one() {
    let mut rig = Rig::new(4, &[100]);
    rig.data.full.insert(OsdId(3));
    rig.edit(0, |osd| osd.standing = Standing::Out);
    rig.steer();
    assert_eq!(rig.shards()[&OsdId(3)], 24);
    rig.down(&[0]);
    rig.steer();
    assert_eq!(rig.shards()[&OsdId(3)], 32);

    rig.data.is_blocked = true;
    rig.add(4, 100);
    rig.steer();
    assert!(rig.map.pgs().all(|(_, it)| it.learners().all(|it| it.1 != OsdId(3))));
}

#[test]
fn whatever_happens_steering_ends_and_the_cluster_becomes_whole() {
    for seed in 0..40u64 {
        let mut draws = (0u64..).map(|n| NameHash::of(&seed.to_le_bytes(), &n.to_le_bytes()).0);
        let mut below = move |bound: u32| draws.next().unwrap() % bound;
        let domain = [FailureDomain::Osd, FailureDomain::Host][below(2) as usize];
        let sizes = &[100, 200][..1 + below(2) as usize];
        let mut rig = Rig::with(fleet(3 + below(3), sizes), THREE_COPIES, rule(domain));
        rig.fill(seed, below(2000).into(), |n| n % 7 * MIB);
        for _ in 0..40 {
            let osd = below(rig.map.osds().len() as u32);
            match below(16) {
                0..=2 => rig.down(&[osd]),
                3..=5 => rig.change(boot(osd)),
                6 | 7 => rig.edit(osd, |osd| osd.standing = Standing::Out),
                8 | 9 => rig.edit(osd, |osd| osd.standing = Standing::In),
                10 => rig.edit(osd, |osd| osd.weight = (50 + below(200)) << 10),
                11 => _ = rig.add(below(6), 100),
                12 => rig.helm = Helm::default(),
                13 => (rig.data.full, rig.data.is_blocked) = ([OsdId(osd)].into(), below(2) == 0),
                _ => _ = rig.recover(),
            }
            rig.steer();
        }
        rig.data.full.clear();
        let osds = rig.map.osds().len() as u32;
        for osd in 0..osds {
            rig.change(boot(osd));
            rig.edit(osd, |osd| osd.standing = Standing::In);
        }
        rig.settle();
        assert!(is_whole(&rig), "seed {seed}");
    }
}
