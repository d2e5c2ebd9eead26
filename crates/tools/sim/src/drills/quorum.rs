//! Steps for the drills that rebuild the quorum from a monitor which has missed some epochs.

use std::rc::Rc;

use shoal_monitor::{Monitor, MonitorRole, Rebuilt};
use shoal_placement::{OsdId, PgId};

use super::MONITORS;
use crate::cluster::Cluster;
use crate::node::{MONITOR_PATH, Node};

/// From the monitors.
pub(super) fn cut_off(cluster: &Cluster, osds: &[OsdId]) {
    for (osd, monitor) in osds.iter().flat_map(|osd| (0..MONITORS).map(move |it| (osd, it))) {
        cluster.world.partition(&cluster.node_with(*osd).host(), &cluster.nodes()[monitor].host());
    }
}

/// How many objects of the group each has, if it has the group.
pub(super) fn holdings(cluster: &Cluster, osds: &[OsdId], pg: PgId) -> Vec<Option<u64>> {
    let of = |osd: &OsdId| {
        let store = cluster.store_of(*osd);
        let shard = store.shards().into_iter().find(|shard| shard.pg == pg)?;
        Some(store.shard_usage(shard).objects)
    };
    osds.iter().map(of).collect()
}

pub(super) async fn following_monitor(cluster: &Cluster) -> Rc<Node> {
    let monitors = cluster.status().await.monitors;
    let follower = monitors.iter().find(|it| it.role == MonitorRole::Follower);
    let name = &follower.expect("there are three monitors").name;
    cluster.nodes().into_iter().find(|it| it.name == *name).expect("it is a node")
}

/// Stops every node, once `osds` have all on their disks, and starts them under the new quorum.
pub(super) async fn rebuild_from(
    cluster: &Cluster,
    survivor: &Rc<Node>,
    osds: &[OsdId],
) -> Rebuilt {
    for osd in osds {
        cluster.store_of(*osd).checkpoint().await.expect("the disks are sound");
    }
    let (world, nodes) = (&cluster.world, cluster.nodes());
    for node in &nodes {
        node.kill();
        if node.name != survivor.name {
            world.erase(&node.host(), MONITOR_PATH);
        }
    }
    world.heal_all();
    let host = world.host(&survivor.name);
    let volume = host.volume(MONITOR_PATH).await.expect("its disk is sound");
    let rebuilt = Monitor::rebuild(&host, &volume).await.expect("it has a store");
    world.kill(&host);
    survivor.start();
    cluster.watch.at_least(rebuilt.epoch).await;
    nodes.iter().for_each(Node::start);
    rebuilt
}
