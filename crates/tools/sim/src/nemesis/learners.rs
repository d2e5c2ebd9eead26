//! A learner dies while the proposal that would make it a member is on its way to the monitors.

use std::rc::Rc;
use std::time::Duration;

use shoal_placement::{OsdId, PgId, PgRecord};

use super::Nemesis;
use crate::node::Node;

/// For a killed node to be marked down, or a started one up.
const NEWS_TIME_MAX: Duration = Duration::from_secs(1);
/// For a small group to be filled. The proposal is held for less than a failure timeout in all.
const FILL_TIME: Duration = Duration::from_millis(800);

impl Nemesis<'_> {
    /// Restarts a node, so that its OSDs are learners, and holds back what a primary proposes.
    pub(super) async fn lose_learner(&self) {
        let (world, Some(leader)) = (&self.cluster.world, self.leader().await) else { return };
        let Some((primary, node, osd)) = self.group_apart(&leader) else { return };
        let until_up_is = |wanted: bool| {
            self.await_map(NEWS_TIME_MAX, move |map| (map.is_up(osd) == wanted).then_some(()))
        };
        tracing::info!("{} is killed, to return as a learner", node.name);
        node.kill();
        until_up_is(false).await;
        node.start();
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

    /// A group that can fill a learner without a word to the node `leader`: the node of its
    /// primary, and a member on another node.
    fn group_apart(&self, leader: &Node) -> Option<(Rc<Node>, Rc<Node>, OsdId)> {
        let (map, node_of) =
            (self.cluster.watch.current(), |osd| Some(self.cluster.drive_of(osd)?.0));
        let cast = |(pg, record): (PgId, &PgRecord)| {
            let members = record.osds().map(|(_, osd)| Some((node_of(osd)?, osd)));
            let members: Vec<_> = members.collect::<Option<_>>()?;
            // A record that may not shrink keeps its member, which then never is a learner.
            let may_shrink = members.len() > map.pool(pg.pool)?.shape.min_size.into();
            let is_apart = members.iter().all(|(node, _)| node.name != leader.name);
            let is_alone = |(node, osd): &&(Rc<Node>, OsdId)| {
                *osd != record.primary_osd()
                    && members.iter().filter(|it| it.0.name == node.name).count() == 1
            };
            let (node, osd) = members.iter().find(is_alone).filter(|_| may_shrink && is_apart)?;
            Some((node_of(record.primary_osd())?, node.clone(), *osd))
        };
        self.rng().choice(Vec::from_iter(map.pgs().filter_map(cast)))
    }
}
