//! Monitors that move, or are lost for good.

use std::rc::Rc;
use std::time::Duration;

use shoal_monitor::{Error, Monitor, MonitorRole, MonitorStatus};
use shoal_placement::ClusterMap;

use super::Nemesis;
use crate::node::{Drive, MONITOR_PATH, Node};

/// A monitor is replaced after 30 s of silence, at the soonest.
const OUTAGE: Duration = Duration::from_secs(38);
/// Enough to move a monitor, unless other faults are in the way.
const MOVE_TIME_MAX: Duration = Duration::from_secs(3);
/// By then no node's service manager has a restart pending.
const SETTLING: Duration = Duration::from_millis(1100);

impl Nemesis<'_> {
    async fn monitors(&self) -> Vec<MonitorStatus> {
        self.cluster.admin.status().await.expect("the operator may ask").monitors
    }

    fn node_of(&self, monitor: &MonitorStatus) -> Rc<Node> {
        let mut nodes = self.cluster.nodes().into_iter();
        nodes.find(|node| node.name == monitor.name).expect("a monitor is on a node")
    }

    pub(super) async fn leader(&self) -> Option<Rc<Node>> {
        let monitors = self.monitors().await;
        monitors.iter().find(|it| it.role == MonitorRole::Leader).map(|it| self.node_of(it))
    }

    /// Its monitor is replaced while it runs, and must then retire. Its OSDs come in again.
    pub(super) async fn drain_node(&self) {
        let Ok(_turn) = self.operator_turn.try_lock() else { return };
        let (admin, monitors) = (&self.cluster.admin, self.monitors().await);
        let Some(node) = self.rng().choice(&monitors).map(|it| self.node_of(it)) else { return };
        // Only marking an OSD in ends a node's drain, so each must be known, and must stay.
        let map = self.cluster.watch.current();
        let settled = |drive: &Rc<Drive>| {
            drive
                .osd
                .get()
                .filter(|_| drive.replaces.get().is_none_or(|old| map.osd(old).is_none()))
        };
        let osds: Option<Vec<_>> = node.drives.borrow().iter().map(settled).collect();
        let Some(osds) = osds.filter(|it| !it.is_empty()) else { return };
        match admin.drain_node(&node.name).await {
            Err(Error::Conflict(why)) => return tracing::info!("{why}"),
            drained => drained.expect("the node exists"),
        };
        tracing::info!("{} is being drained", node.name);
        let has_moved =
            |map: &ClusterMap| map.monitors().all(|it| it.name != node.name).then_some(());
        self.await_map(MOVE_TIME_MAX, has_moved).await;
        self.endure(self.span() / 4).await;
        tracing::info!("the OSDs of {} are marked in", node.name);
        admin.mark_in(&osds).await.expect("the OSDs exist");
    }

    /// Only where the others are a quorum.
    pub(super) async fn wipe_monitor(&self) {
        let mut voters = self.monitors().await;
        voters.retain(|it| matches!(it.role, MonitorRole::Leader | MonitorRole::Follower));
        let Some(victim) = self.rng().choice(&voters).filter(|_| voters.len() >= 3) else { return };
        let node = self.node_of(victim);
        tracing::info!("the monitor of {} is wiped", node.name);
        node.kill();
        self.cluster.world.erase(&node.host(), MONITOR_PATH);
        self.endure(self.span() / 2).await;
        node.start();
    }

    pub(super) async fn take_away(&self, node: &Rc<Node>) {
        tracing::info!("{} is away for {OUTAGE:?}", node.name);
        node.kill();
        self.endure(OUTAGE).await;
        node.start();
    }

    /// The survivor is the leader. Any other may lack changes of the map, which are then lost by
    /// design. The old monitors come back, some with their stores and some without.
    pub(super) async fn rebuild_quorum(&self) {
        let (cluster, world) = (self.cluster, &self.cluster.world);
        self.endure(SETTLING).await;
        let Some(survivor) = self.leader().await else { return };
        let nodes = cluster.nodes();
        tracing::info!("every node stops, and the quorum is rebuilt from {}", survivor.name);
        for node in &nodes {
            node.kill();
            if node.name != survivor.name && self.rng().bool() {
                world.erase(&node.host(), MONITOR_PATH);
            }
        }
        let host = world.host(&survivor.name);
        let volume = host.volume(MONITOR_PATH).await.expect("its disk is sound");
        let rebuilt = Monitor::rebuild(&host, &volume).await.expect("the leader has a store");
        world.kill(&host);
        survivor.start();
        cluster.watch.at_least(rebuilt.epoch).await;
        nodes.iter().for_each(Node::start);
    }
}
