//! Faults of processes and clocks.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;

use super::Nemesis;
use crate::node::Node;
use crate::plan::pick;

/// Two clocks then differ by under 4%, which leases allow for.
const DRIFT_PPM_MAX: i32 = 19_000;
/// A group keeps a receipt for ten minutes, by its primaries' clocks.
const SKEW: Duration = Duration::from_secs(11 * 60);
const SKEW_TIME_MIN: Duration = Duration::from_millis(700);
/// An OSD that has reached no monitor for 10 s is marked down without witnesses.
const DISKS_LATE: Duration = Duration::from_secs(13);

impl Nemesis<'_> {
    pub(super) async fn kill(&self, node: &Rc<Node>) {
        tracing::info!("{} is killed", node.name);
        node.kill();
        self.endure(self.span()).await;
        node.start();
    }

    /// A host without power refuses nothing: to its peers it is silent.
    pub(super) async fn cut_power(&self, node: &Rc<Node>) {
        tracing::info!("{} loses power", node.name);
        let (world, host) = (&self.cluster.world, node.host());
        let mut others = self.hosts();
        others.retain(|(name, _)| *name != node.name);
        others.iter().for_each(|(_, other)| world.partition(&host, other));
        node.cut_power();
        self.endure(self.span()).await;
        others.iter().for_each(|(_, other)| world.heal(&host, other));
        node.start();
    }

    pub(super) async fn black_out(&self) {
        tracing::info!("every node loses power");
        let nodes = self.cluster.nodes();
        nodes.iter().for_each(|node| node.cut_power());
        let come_back = async |node: &Rc<Node>| {
            self.endure(self.span() / 2).await;
            node.start();
        };
        join_all(nodes.iter().map(come_back)).await;
    }

    /// Every node restarts with its monitor alone, so no OSD is left to witness that others are down.
    pub(super) async fn delay_disks(&self) {
        tracing::info!("every node restarts, and finds its OSDs' disks after {DISKS_LATE:?}");
        let cluster = self.cluster;
        cluster.site.disks_appear.set(cluster.world.elapsed() + DISKS_LATE);
        cluster.nodes().iter().for_each(|node| node.kill());
        cluster.nodes().iter().for_each(Node::start);
        self.endure(DISKS_LATE).await;
    }

    pub(super) async fn pause(&self, node: &Node) {
        let ((name, host), span) = (self.around(node), self.span());
        tracing::info!("{name} is paused for {span:?}");
        self.cluster.world.pause(&host);
        self.endure(span).await;
        self.cluster.world.resume(&host);
    }

    pub(super) fn crash_client(&self) {
        let application = &self.applications[self.rng().usize(..self.applications.len())];
        tracing::info!("{} crashes, and starts again", application.name());
        application.restart();
    }

    pub(super) fn drift(&self, node: &Node) {
        let ((name, host), ppm) =
            (self.around(node), pick(&mut self.rng(), &[-1, 1]) * DRIFT_PPM_MAX);
        tracing::info!("the clock of {name} drifts by {ppm} ppm");
        self.cluster.world.set_drift(&host, ppm);
    }

    /// Groups drop their receipts at once, and clients stamp new writes like those that were dropped.
    pub(super) async fn skew(&self) {
        tracing::info!("every node's time of day jumps ahead by {SKEW:?}, and every client's back");
        let (world, operator, hosts) = (&self.cluster.world, self.cluster.operator(), self.hosts());
        for (name, host) in &hosts {
            let is_client = self.applications.iter().any(|it| it.name() == name);
            world.set_wall(
                host,
                if is_client { operator.wall() - SKEW } else { operator.wall() + SKEW },
            );
        }
        self.endure(self.span().max(SKEW_TIME_MIN)).await;
        hosts.iter().for_each(|(_, host)| world.set_wall(host, operator.wall()));
    }

    /// It is set right in the end: health rightly takes a month-old scrub for overdue.
    pub(super) async fn jump_wall(&self, node: &Node) {
        let ((name, host), mut rng) = (self.around(node), self.rng());
        let jump = Duration::from_secs(pick(&mut rng, &[2, 90, 3600, 30 * 86_400]));
        let (way, wall) =
            pick(&mut rng, &[("ahead", host.wall() + jump), ("back", host.wall() - jump)]);
        tracing::info!("the time of day of {name} jumps {way} by {jump:?}");
        self.cluster.world.set_wall(&host, wall);
        self.endure(self.span()).await;
        self.cluster.world.set_wall(&host, self.cluster.operator().wall());
    }
}
