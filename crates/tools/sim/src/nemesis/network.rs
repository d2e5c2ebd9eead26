//! Faults of the network. Clients are cut off together with nodes, and so meet stale OSDs.

use std::time::Duration;

use shoal_io::Host;
use shoal_io::sim::Latency;
use shoal_placement::ClusterMap;

use super::Nemesis;
use crate::node::Node;
use crate::plan::pick;

/// Longer than the monitors take to mark a silent OSD down.
const FLAP_TIME_MAX: Duration = Duration::from_secs(8);
/// Longer than they take if no second witness comes forward.
const FEUD_TIME_MAX: Duration = Duration::from_secs(12);

impl Nemesis<'_> {
    /// The links between two sides, the first of which has `node`. Some hosts may be on neither.
    fn divide(&self, node: &Node, verb: &str) -> Vec<(Host, Host)> {
        let mut rng = self.rng();
        let (near_percent, bridge_percent) = pick(&mut rng, &[(0, 0), (0, 0), (30, 0), (0, 50)]);
        let (mut near, mut far) = (Vec::new(), Vec::new());
        for (name, host) in self.hosts() {
            let is_client = self.applications.iter().any(|it| it.name() == name);
            let (near_percent, bridge_percent) =
                if is_client { (40, 40) } else { (near_percent, bridge_percent) };
            if name == node.name || rng.u8(..100) < near_percent {
                near.push((name, host));
            } else if rng.u8(..100) >= bridge_percent {
                far.push((name, host));
            }
        }
        let names = |side: &[(String, Host)]| Vec::from_iter(side.iter().map(|it| it.0.clone()));
        tracing::info!("{:?} {verb} {:?}", names(&near), names(&far));
        let links = near.iter().flat_map(|a| far.iter().map(|b| (a.1.clone(), b.1.clone())));
        links.collect()
    }

    async fn heal_later(&self, links: &[(Host, Host)]) {
        self.endure(self.span()).await;
        tracing::info!("a partition of {} links heals", links.len());
        let (world, resets) = (&self.cluster.world, self.rng().u8(..4) == 0);
        for (a, b) in links {
            if resets {
                world.break_connections(a, b);
            }
            world.heal(a, b);
        }
    }

    pub(super) async fn partition(&self, node: &Node) {
        let links = self.divide(node, "are cut off from");
        links.iter().for_each(|(a, b)| self.cluster.world.partition(a, b));
        self.heal_later(&links).await;
    }

    pub(super) async fn partition_one_way(&self, node: &Node) {
        let links = match self.rng().bool() {
            true => self.divide(node, "cannot send to"),
            false => self.divide(node, "cannot hear").into_iter().map(|(a, b)| (b, a)).collect(),
        };
        links.iter().for_each(|(from, to)| self.cluster.world.partition_one_way(from, to));
        self.heal_later(&links).await;
    }

    /// The node is cut off until it is marked down, and again as soon as it is back up.
    pub(super) async fn flap(&self, node: &Node) {
        let Some(osd) = self.any_osd(node) else { return };
        let world = &self.cluster.world;
        let until_up_is = |wanted: bool| {
            self.await_map(FLAP_TIME_MAX, move |map| (map.is_up(osd) == wanted).then_some(()))
        };
        for _ in 0..2 {
            tracing::info!("{} flaps", node.name);
            let (host, mut others) = (node.host(), self.hosts());
            others.retain(|(name, _)| *name != node.name);
            others.iter().for_each(|(_, other)| world.partition(&host, other));
            until_up_is(false).await;
            others.iter().for_each(|(_, other)| world.heal(&host, other));
            until_up_is(true).await;
        }
    }

    /// One link is cut, until the monitors have marked one of its ends down.
    pub(super) async fn feud(&self, node: &Node) {
        let (world, mut others) = (&self.cluster.world, self.cluster.nodes());
        others.retain(|other| other.name != node.name);
        let other = self.rng().choice(others).expect("there are several nodes");
        let Some(ends) = self.any_osd(node).zip(self.any_osd(&other)) else { return };
        let ends = <[_; 2]>::from(ends);
        tracing::info!("{} and {} cannot reach each other", node.name, other.name);
        world.partition(&node.host(), &other.host());
        // An end that merely restarts is not the verdict.
        world.sleep(FEUD_TIME_MAX / 2).await;
        let verdict = |map: &ClusterMap| ends.into_iter().find(|osd| !map.is_up(*osd));
        self.await_map(FEUD_TIME_MAX / 2, verdict).await;
        world.heal(&node.host(), &other.host());
    }

    pub(super) fn reset(&self, node: &Node) {
        let links = self.divide(node, "lose their connections to");
        links.iter().for_each(|(a, b)| self.cluster.world.break_connections(a, b));
    }

    pub(super) async fn delay(&self) {
        let (mut rng, usual) = (self.rng(), self.cluster.plan.latency);
        let latency = Latency {
            network_ms_max: pick(&mut rng, &[30, 150, 600]),
            disk_ms_max: pick(&mut rng, &[usual.disk_ms_max, 60]),
        };
        tracing::info!("everything slows to {latency:?}");
        self.cluster.world.set_latency(latency);
        self.endure(self.span()).await;
        self.cluster.world.set_latency(usual);
    }
}
