use shoal_io::sim;
use shoal_monitor::{Error, MonitorCount, NodeSpec, OsdBoot, OsdSpec, PoolChange, PoolSpec};
use shoal_placement::{Candidacy, DeviceClass, FailureDomain, Layout, OsdId, PoolId, Uuid};

use crate::cluster::{Cluster, GIB, pool, spec};

#[track_caller]
pub fn refused<T: std::fmt::Debug>(
    result: Result<T, Error>,
    kind: fn(String) -> Error,
    words: &str,
) {
    let error = result.unwrap_err();
    assert_eq!(error, kind(error.to_string()));
    assert!(error.to_string().contains(words), "{error}");
}

#[test]
fn joining_and_registering_again_find_the_same_ids() {
    sim::run(0, async |world| {
        let cluster = Cluster::found(world.clone(), MonitorCount::One).await;
        let first = cluster.admin.join(&spec(&world, 2)).await.unwrap();
        let boots = cluster.add_osds(2).await;
        let epoch = cluster.admin.latest_epoch().await.unwrap();
        assert_eq!(cluster.admin.join(&spec(&world, 2)).await.unwrap().node, first.node);
        let osd = OsdSpec {
            uuid: boots[1].uuid,
            class: DeviceClass::Ssd,
            device: None,
            capacity_bytes: GIB,
        };
        assert_eq!(cluster.as_node(1).register_osd(&osd).await.unwrap(), boots[1].osd);
        assert_eq!(cluster.admin.latest_epoch().await.unwrap(), epoch);
        assert_eq!(first.monitors, [cluster.address(1)]);
    });
}

#[test]
fn a_node_that_clashes_or_cannot_be_reached_is_refused() {
    sim::run(0, async |world| {
        let cluster = Cluster::found(world.clone(), MonitorCount::One).await;
        let (one, two) = (spec(&world, 1), || spec(&world, 2));
        let join = async |node| cluster.admin.join(&node).await;
        refused(join(NodeSpec { name: one.name.clone(), ..two() }).await, Error::Conflict, "named");
        refused(
            join(NodeSpec { address: one.address, ..two() }).await,
            Error::Conflict,
            "another port",
        );
        refused(join(NodeSpec { uuid: one.uuid, ..two() }).await, Error::Conflict, "in use");
        refused(
            join(NodeSpec { host: one.host, rack: "b".into(), ..two() }).await,
            Error::Conflict,
            "in rack",
        );
        refused(join(NodeSpec { host: "a\nb".into(), ..two() }).await, Error::Invalid, r#""a\nb""#);
        let nowhere = NodeSpec { address: "0.0.0.0:0".parse().unwrap(), ..two() };
        refused(join(nowhere.clone()).await, Error::Invalid, "cannot connect");
        assert_eq!(
            join(NodeSpec { candidacy: Candidacy::Never, ..nowhere }).await.unwrap().node.0,
            2
        );
    });
}

#[test]
fn a_boot_raises_the_terms_of_its_groups_and_only_the_right_disk_boots() {
    sim::run(0, async |world| {
        let mut cluster = Cluster::found(world, MonitorCount::One).await;
        let (boots, node) = (cluster.add_osds(6).await, cluster.as_node(1));
        let (_, created) = cluster.admin.create_pool(&pool("data", "3x")).await.unwrap();
        let boot = boots[2];
        let booted = node.boot_osds(&[boot]).await.unwrap();
        for (_, record) in node.latest_map().await.unwrap().pgs() {
            let epoch = if record.position_of(boot.osd).is_some() { booted } else { created };
            assert_eq!(record.term.0, epoch.0);
        }

        let other = cluster.join(Candidacy::Never).await;
        let epoch = node.latest_epoch().await.unwrap();
        refused(
            cluster.as_node(other).boot_osds(&[boot]).await,
            Error::Denied,
            "belongs to node 1",
        );
        refused(
            node.boot_osds(&[boots[0], OsdBoot { uuid: Uuid([0; 16]), ..boot }]).await,
            Error::Conflict,
            "not osd.3",
        );
        refused(
            node.boot_osds(&[OsdBoot { osd: OsdId(9), ..boot }]).await,
            Error::NotFound,
            "osd.9",
        );
        refused(node.boot_osds(&[boot, boot]).await, Error::Invalid, "twice");
        assert_eq!(node.latest_epoch().await.unwrap(), epoch);
    });
}

#[test]
fn pools_are_created_changed_and_removed_and_their_ids_never_return() {
    sim::run(0, async |world| {
        let cluster = Cluster::found(world, MonitorCount::One).await;
        cluster.add_osds(6).await;
        let admin = &cluster.admin;
        let (data, epoch) = admin.create_pool(&pool("data", "3x")).await.unwrap();
        assert_eq!(admin.create_pool(&pool("data", "3x")).await.unwrap(), (data, epoch));
        refused(admin.create_pool(&pool("data", "2x")).await, Error::Conflict, "layout 3x");

        let (other, _) = admin.create_pool(&pool("other", "1x")).await.unwrap();
        let rename = |name: &str| PoolChange {
            name: Some(name.into()),
            min_size: Some(1),
            ..PoolChange::default()
        };
        refused(admin.set_pool(other, &rename("data")).await, Error::Conflict, "already exists");
        refused(
            admin.set_pool(data, &PoolChange { min_size: Some(4), ..PoolChange::default() }).await,
            Error::Invalid,
            "1 to 3",
        );
        admin.set_pool(data, &rename("old")).await.unwrap();
        assert_eq!(
            admin.latest_map().await.unwrap().pool_by_name("old").unwrap().shape.min_size,
            1
        );

        let removed = admin.remove_pool(other).await.unwrap();
        assert_eq!(admin.remove_pool(other).await.unwrap(), removed);
        refused(admin.remove_pool(PoolId(3)).await, Error::NotFound, "no pool 3");
        assert_eq!(admin.create_pool(&pool("other", "1x")).await.unwrap().0, PoolId(3));
    });
}

#[test]
fn a_pool_that_cannot_be_made_is_refused_with_the_reason() {
    sim::run(0, async |world| {
        let cluster = Cluster::found(world, MonitorCount::One).await;
        cluster.add_osds(6).await;
        let create = async |pool| cluster.admin.create_pool(&pool).await;
        for name in ["", "a/b", "a@b", "-a", "a b", "é", &"a".repeat(65)] {
            refused(create(pool(name, "3x")).await, Error::Invalid, "cannot name a pool");
        }
        refused(create(pool("a", "6+2")).await, Error::Conflict, "has 6: add 2 more");
        refused(create(pool("meta", "4+2")).await, Error::Invalid, "need copies");
        let striped =
            |layout, bytes| PoolSpec { stripe_unit_bytes: Some(bytes), ..pool("a", layout) };
        refused(create(striped("3x", 4096)).await, Error::Invalid, "has no stripe unit");
        for bytes in [0, 2048, 12 << 10, 512 << 10] {
            refused(create(striped("4+2", bytes)).await, Error::Invalid, "power of two");
        }
        let under = |text: &str, failure_domain| PoolSpec {
            under: Some(text.parse().unwrap()),
            failure_domain,
            ..pool("a", "3x")
        };
        refused(create(under("rack=none", None)).await, Error::NotFound, "no node is under");
        let by_host = Some(FailureDomain::Host);
        refused(create(under("host=node-1", by_host)).await, Error::Invalid, "is one host");
        refused(
            create(under("rack=default", by_host)).await,
            Error::Conflict,
            "rack=default has 1",
        );
        let narrow = PoolSpec { failure_domain: by_host, ..pool("a", "2+1") };
        refused(create(narrow).await, Error::Conflict, "needs 3 hosts");
        refused(
            create(PoolSpec::new("a", Layout { k: 0, m: 255 })).await,
            Error::Invalid,
            "not a layout",
        );
        refused(
            create(pool("a", "8x")).await,
            Error::Conflict,
            "needs 8 OSDs, and the cluster has 6",
        );
        let by_host = PoolSpec { failure_domain: Some(FailureDomain::Host), ..pool("a", "4x") };
        refused(create(by_host).await, Error::Conflict, "needs 4 hosts");
        let on_disks = PoolSpec { class: Some(DeviceClass::Hdd), ..pool("a", "3x") };
        refused(create(on_disks).await, Error::Conflict, "needs 3 hdd OSDs");
    });
}
