//! A learner dies while the proposal that would make it a member is on its way to the monitors.

use std::rc::Rc;
use std::time::Duration;

use shoal_placement::{ClusterMap, OsdId, PgRecord};

use super::Nemesis;
use crate::node::Node;

/// For a killed node to be marked down, or a started one up.
const NEWS_TIME_MAX: Duration = Duration::from_secs(1);
/// For a small group to be filled. The proposal is held for less than a failure timeout in all.
const FILL_TIME: Duration = Duration::from_millis(800);

impl Nemesis<'_> {
    /// Restarts a node, so that its OSDs are learners, and holds back what a primary proposes.
    pub(super) async fn lose_learner(&self, node: &Rc<Node>) {
        let (world, Some(leader)) = (&self.cluster.world, self.leader().await) else { return };
        let Some(osd) = self.any_osd(node).filter(|_| node.name != leader.name) else { return };
        let until_up_is = |wanted: bool| {
            self.await_map(NEWS_TIME_MAX, move |map| (map.is_up(osd) == wanted).then_some(()))
        };
        tracing::info!("{} is killed, to return as a learner", node.name);
        node.kill();
        until_up_is(false).await;
        let primary = self.primary_apart(&self.cluster.watch.current(), osd, &leader);
        node.start();
        let Some(primary) = primary else { return };
        if until_up_is(true).await.is_none() {
            return;
        }
        // It may follow the map at the leader, so only what it sends is held.
        world.partition_one_way(&primary.host(), &leader.host());
        world.sleep(FILL_TIME).await;
        tracing::info!("{} is killed again, before {} hears of it", node.name, leader.name);
        node.kill();
        until_up_is(false).await;
        world.heal(&primary.host(), &leader.host());
        self.endure(self.span() / 4).await;
        node.start();
    }

    /// The node of a primary that can fill `learner` without a word to the node `leader`.
    fn primary_apart(&self, map: &ClusterMap, learner: OsdId, leader: &Node) -> Option<Rc<Node>> {
        let node_of = |osd| self.cluster.drive_of(osd).map(|(node, _)| node);
        let is_apart = |record: &&PgRecord| {
            record.learners().any(|(_, osd)| osd == learner)
                && record
                    .osds()
                    .all(|(_, osd)| node_of(osd).is_some_and(|it| it.name != leader.name))
        };
        node_of(map.pgs().map(|(_, record)| record).find(is_apart)?.primary_osd())
    }
}
