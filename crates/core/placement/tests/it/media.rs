//! Pools on a subtree, on flash where there is some, and on slices of devices.

use std::collections::BTreeSet;

use shoal_placement::*;

use crate::fleet::{THREE_COPIES, apply, boot, fleet, rule};
use crate::rig::Rig;

fn edited(map: &ClusterMap, edit: impl Fn(&mut Osd)) -> ClusterMap {
    let osds = map.osds().cloned().map(|mut osd| {
        edit(&mut osd);
        Change::SetOsd(osd)
    });
    apply(map, osds)
}

/// The numbers of members on flash that the groups have.
fn on_flash(rig: &Rig) -> Vec<usize> {
    assert!(rig.map.pgs().all(|(_, record)| record.osds().count() == 3));
    let is_flash = |&(_, osd): &(_, OsdId)| rig.map.osd(osd).unwrap().class.is_flash();
    let counts = rig.map.pgs().map(|(_, record)| record.osds().filter(is_flash).count());
    counts.collect::<BTreeSet<_>>().into_iter().collect()
}

/// Five hosts of two large hard disks, to three of which a small flash device comes.
fn preferring_flash() -> (Rig, Vec<OsdId>) {
    let map = edited(&fleet(5, &[4000, 4000]), |osd| osd.class = DeviceClass::Hdd);
    let mut rig =
        Rig::with(map, THREE_COPIES, Rule { prefers_flash: true, ..rule(FailureDomain::Host) });
    assert_eq!(on_flash(&rig), [0]);
    let flash = (0..3).map(|host| rig.add(host, 100)).collect();
    rig.settle();
    assert_eq!(on_flash(&rig), [3]);
    (rig, flash)
}

#[test]
fn a_pool_that_prefers_flash_moves_there_and_keeps_what_is_left_when_some_goes() {
    let (mut rig, flash) = preferring_flash();
    let groups = rig.pool().groups.count() as u64;
    rig.moved_shards = 0;
    rig.down(&[flash[0].0]);
    rig.settle();
    assert_eq!(rig.moved_shards, 0, "a restart moves nothing");
    rig.edit(flash[0].0, |osd| osd.standing = Standing::TimedOut);
    rig.settle();
    assert_eq!((on_flash(&rig), rig.moved_shards), (vec![2], groups));

    rig.edit(flash[0].0, |osd| osd.standing = Standing::In);
    rig.change(boot(flash[0].0));
    rig.settle();
    assert_eq!(on_flash(&rig), [3]);
}

#[test]
fn hard_disks_substitute_at_once_for_flash_that_is_down() {
    let (mut rig, flash) = preferring_flash();
    rig.down(&[flash[0].0, flash[1].0]);
    rig.settle();
    assert!(rig.map.pgs().all(|(_, it)| it.osds().filter(|it| rig.map.is_up(it.1)).count() == 2));
}

#[test]
fn a_change_of_subtree_moves_the_shards_in_the_same_generation() {
    let under =
        |rack: &str| Rule { under: Some(Subtree::Rack(rack.into())), ..rule(FailureDomain::Osd) };
    let mut rig = Rig::with(fleet(4, &[100, 100, 100]), "4+2".parse().unwrap(), under("r0"));
    let used = |rig: &Rig| rig.map.pgs().flat_map(|it| it.1.named()).map(|osd| osd.0).collect();
    assert_eq!(BTreeSet::from_iter(0..6), used(&rig));
    rig.change(Change::Reshape(PoolId(1), Shape { rule: under("r1"), ..rig.pool().shape.clone() }));
    rig.settle();
    assert_eq!((BTreeSet::from_iter(6..12), &rig.pool().former), (used(&rig), &None));
    assert_eq!(
        Crush::new(&rig.map, "6+2".parse().unwrap(), &under("r1")).unwrap_err().to_string(),
        "layout 6+2 needs 8 OSDs, and rack=r1 has 6: add 2 more, or choose a smaller layout"
    );
}

#[test]
fn slices_of_one_device_never_hold_two_shards_of_a_group() {
    let slice = |osd: &mut Osd| osd.device = Some(Uuid([osd.id.0 as u8 / 3; 16]));
    let (map, by_osd) = (edited(&fleet(1, &[100; 15]), slice), rule(FailureDomain::Osd));
    assert_eq!(
        Crush::new(&map, "4+2".parse().unwrap(), &by_osd).unwrap_err().to_string(),
        "layout 4+2 needs 6 OSDs on separate devices, and the cluster has 5: add 1 more, or \
         choose a smaller layout"
    );
    let mut rig = Rig::with(map, THREE_COPIES, by_osd.clone());
    let check = |rig: &Rig| {
        for (pg, record) in rig.map.pgs() {
            rig.check_apart(rig.map.shape(pg).unwrap(), &record.members);
        }
    };
    check(&rig);
    assert!(rig.shards().values().all(|&count| (24..=27).contains(&count)));
    for osd in [0, 4, 5] {
        rig.edit(osd, |osd| osd.standing = Standing::Out);
    }
    rig.steer();
    // Learners arrive in any order, so none may share a device with a member that is leaving.
    for (_, record) in rig.map.pgs() {
        for (position, osd) in record.learners() {
            let mut members = record.members.clone();
            members[usize::from(position.0)] = Some(osd);
            rig.check_apart(&rig.pool().shape, &members);
        }
    }
    rig.settle();
    rig.convert("2+2", by_osd);
    while rig.steer() + usize::from(rig.hand_over(|| true) | rig.recover()) > 0 {
        check(&rig);
    }
    assert_eq!(rig.pool().former, None);
}
