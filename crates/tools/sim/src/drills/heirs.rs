//! A quorum that is rebuilt from a monitor which missed the end of a conversion.

use std::rc::Rc;

use shoal_monitor::{Health, PoolConversion};
use shoal_placement::{DeviceClass, Layout, OsdId, PgId};

use super::quorum::{cut_off, following_monitor, holdings, rebuild_from};
use super::{NAMESPACE, SECOND, stage};
use crate::audit::{await_health, eventually};
use crate::cluster::Cluster;
use crate::node::Node;
use crate::session::Session;
use crate::workload::pattern;

const OBJECTS: u64 = 32;

/// A conversion whose heirs know their places, but are cut off from the monitors.
struct Scene {
    members: Vec<OsdId>,
    heirs: Vec<OsdId>,
    /// One that is being converted.
    pg: PgId,
    /// Of a monitor that has stopped.
    survivor: Rc<Node>,
}

async fn begin(session: &Session) -> Scene {
    let (cluster, admin) = (&session.cluster, &session.cluster.admin);
    let mut members: Vec<_> = cluster.watch.current().osds().map(|osd| osd.id).collect();
    let heirs = members.split_off(2);
    let (pool, to) = (cluster.pool("data"), |m| PoolConversion::to(Layout { k: 1, m }));
    admin.set_class(&heirs, DeviceClass::Hdd).await.expect("the OSDs exist");
    let on_flash = PoolConversion { class: Some(Some(DeviceClass::Ssd)), ..to(1) };
    let epoch = admin.convert_pool(pool, &on_flash).await.expect("two OSDs are enough");
    cluster.watch.at_least(epoch).await;
    await_health(cluster, "with the pool on flash, the cluster").await;
    for number in 0..OBJECTS {
        let written =
            session.data(NAMESPACE).write(number.to_string(), 0, pattern(number, 100)).await;
        written.expect("no fault has begun");
    }
    let survivor = following_monitor(cluster).await;

    // This holds the filling back until the map has got round.
    for osd in &heirs {
        cluster.world.stall_disks(&cluster.node_with(*osd).host(), SECOND);
    }
    let on_disks = PoolConversion { class: Some(Some(DeviceClass::Hdd)), ..to(2) };
    admin.convert_pool(pool, &on_disks).await.expect("three OSDs are enough");
    let mut map = cluster.watch.current();
    let pg = loop {
        if let Some((pg, _)) = map.pgs().find(|(_, record)| !record.heirs.is_empty()) {
            break pg;
        }
        map = cluster.watch.changed(map.epoch()).await;
    };
    for osd in &heirs {
        cluster.world.stall_disks(&cluster.node_with(*osd).host(), SECOND / 2);
    }
    cluster.world.sleep(SECOND / 4).await;
    survivor.kill();
    cut_off(cluster, &heirs);
    Scene { members, heirs, pg, survivor }
}

async fn rebuild(cluster: &Cluster, Scene { members, heirs, survivor, .. }: &Scene) {
    let rebuilt = rebuild_from(cluster, survivor, &[&members[..], &heirs[..]].concat()).await;
    assert_eq!(rebuilt.converting, ["data"]);
}

pub fn lost_hand_over() {
    stage(2, 5, async |session| {
        let (cluster, scene) = (&session.cluster, begin(session).await);
        let are_gone = async || match &holdings(cluster, &scene.members, scene.pg)[..] {
            [None, None] => Ok(()),
            held => Err(format!("they hold {held:?}")),
        };
        eventually(cluster, "the old members do not hand over", are_gone).await;
        let held = holdings(cluster, &scene.heirs, scene.pg.heir());
        assert!(held.iter().all(|objects| *objects > Some(0)), "{held:?}");

        rebuild(cluster, &scene).await;
        cluster.world.sleep(30 * SECOND).await;
        assert_eq!(holdings(cluster, &scene.heirs, scene.pg.heir()), held);
        let status = cluster.status().await;
        assert_eq!(status.health, Health::Error);
        let halt = status.messages.iter().find(|it| it.code == "pg_halted").expect("it has halted");
        assert!(halt.summary.contains("may have been handed over"), "{halt:?}");
        assert!(scene.heirs.iter().all(|osd| halt.remedy.contains(&format!("osd.{osd}"))));
        let verdict = cluster.admin.safe_to_destroy(&scene.heirs).await.expect("the OSDs exist");
        assert!(verdict.reasons.iter().any(|it| it.contains("the only copy")), "{verdict:?}");
    });
}

pub fn hand_over_never_made() {
    stage(2, 5, async |session| {
        let (cluster, scene) = (&session.cluster, begin(session).await);
        cut_off(cluster, &scene.members);
        cluster.world.sleep(2 * SECOND).await;
        let old = holdings(cluster, &scene.members, scene.pg)[0];
        assert_eq!(holdings(cluster, &scene.heirs, scene.pg.heir()), [old; 3]);

        rebuild(cluster, &scene).await;
        await_health(cluster, "after the rebuild, the cluster").await;
        for number in 0..OBJECTS {
            let found = session.data(NAMESPACE).read(number.to_string(), 0, 100).await;
            assert!(found.expect("the cluster is healthy") == pattern(number, 100));
        }
    });
}
