use std::time::Duration;

use shoal_placement::*;

use crate::fleet::{apply, boot, fleet, pool, record};

/// Uses every field of the format.
fn sample() -> (ClusterMap, Delta) {
    let short = PgRecord {
        primary: Position(2),
        members: [Some(OsdId(3)), None, Some(OsdId(0))].into(),
        target: [Some(OsdId(3)), Some(OsdId(1)), None].into(),
        term: Term(2),
    };
    let groups = Groups::new([(1, record([0, 1, 2])), (2, short), (2, record([3, 2, 1]))]).unwrap();
    let rule = Rule { failure_domain: FailureDomain::Rack, class: Some(DeviceClass::Ssd) };
    let pool = Change::CreatePool(Pool { rule, generation: Generation(4), ..pool(groups) });
    let policy = Change::SetPolicy(Policy {
        noout: true,
        maintenance: ["h1".into()].into(),
        ..Policy::default()
    });
    let fence =
        Change::SetFence(1 << 100, Fence { since: Epoch(2), lifetime: Duration::from_secs(5) });
    let map = apply(
        &fleet(4, &[1]),
        [
            pool.clone(),
            Change::SetMonitors([NodeId(1)].into()),
            boot(1),
            policy.clone(),
            fence.clone(),
            Change::SetScrubRequested(Epoch(2)),
        ],
    );
    let (pg, first) = map.pgs().next().unwrap();
    let target = [Some(OsdId(0)), Some(OsdId(1)), None].into();
    let moved = Assignment { target, primary: Some(Position(1)), ..Assignment::of(pg, first) };
    let spare = Osd { id: OsdId(9), node: NodeId(9), ..map.osd(OsdId(1)).unwrap().clone() };
    let changes = vec![
        Change::SetNode(map.nodes().next().unwrap().clone()),
        Change::SetOsd(map.osd(OsdId(1)).unwrap().clone()),
        Change::SetMonitors([NodeId(0), NodeId(2)].into()),
        Change::RemovePool(PoolId(1)),
        pool,
        Change::SetPool { pool: PoolId(1), name: "new".into(), min_size: 3 },
        boot(0),
        Change::MarkDown(vec![OsdId(1)]),
        Change::Assign(vec![Assignment::of(pg, first), moved]),
        Change::Split(vec![pg]),
        Change::SetNode(Node { id: NodeId(9), ..map.nodes().next().unwrap().clone() }),
        Change::SetOsd(Osd { standing: Standing::Replaced, ..spare }),
        Change::RemoveOsds(vec![OsdId(9)]),
        Change::RemoveNode(NodeId(9)),
        policy,
        Change::SetScrubRequested(Epoch(3)),
        fence,
        Change::SetDisplaced(vec![(pg, Position(1), Some(OsdId(0))), (pg, Position(2), None)]),
        Change::LiftFence(1 << 100),
    ];
    let delta = Delta { epoch: map.next_epoch(), changes };
    (map, delta)
}

#[test]
fn maps_and_deltas_come_back_as_they_were() {
    let (map, delta) = sample();
    map.apply(&delta).unwrap();
    assert_eq!(ClusterMap::decode(&map.encode()).unwrap(), map);
    assert_eq!(Delta::decode(&delta.encode()).unwrap(), delta);
}

#[test]
fn version_one_opens_forever() {
    let (map, delta) = sample();
    assert_eq!(ClusterMap::decode(include_bytes!("map.v1")).unwrap(), map);
    assert_eq!(Delta::decode(include_bytes!("delta.v1")).unwrap(), delta);
}

#[test]
fn a_newer_version_is_refused_by_name() {
    assert_eq!(ClusterMap::decode(&[2]), Err(DecodeError::Version(2)));
    assert_eq!(Delta::decode(&[9, 0]), Err(DecodeError::Version(9)));
}

#[test]
fn damaged_bytes_give_an_error_or_a_map_that_is_safe_to_use() {
    let (map, delta) = sample();
    let (mut refused, mut accepted) = (0, 0);
    let mut check = |result: Option<ClusterMap>| match result {
        None => refused += 1,
        Some(map) => {
            accepted += 1;
            assert_eq!(
                map.monitors().count(),
                map.nodes().filter(|it| map.is_monitor(it.id)).count()
            );
            assert!(map.pgs().all(|(_, record)| map.osd(record.primary_osd()).is_some()));
        }
    };
    for original in [map.encode(), delta.encode()] {
        for (at, bit) in (0..original.len()).flat_map(|at| [0, 1, 3, 7].map(|bit| (at, bit))) {
            let mut bytes = original.clone();
            bytes[at] ^= 1 << bit;
            for bytes in [&bytes[..], &bytes[..at]] {
                check(ClusterMap::decode(bytes).ok());
                check(Delta::decode(bytes).ok().and_then(|delta| map.apply(&delta).ok()));
            }
        }
    }
    assert!(refused > accepted && accepted > 0);
}
