//! Faults that are aimed at a file system's server and at its clients.

use std::time::Duration;

use futures_util::future::join;
use shoal_io::Host;
use shoal_mds::Catalog;
use shoal_mds::limits::LEASE;

use super::Nemesis;
use crate::workload::FILE_SYSTEM;

const LOOK_TIME_MAX: Duration = Duration::from_secs(1);

impl Nemesis<'_> {
    /// Stops a host, or cuts it off from some others or all, while it goes on.
    async fn silence(&self, name: &str, host: &Host, span: Duration) {
        let (world, mut rng, mut others) = (&self.cluster.world, self.rng(), self.hosts());
        if rng.bool() {
            tracing::info!("{name} is paused for {span:?}");
            world.pause(host);
            self.endure(span).await;
            return world.resume(host);
        }
        let spared_percent = if rng.bool() { 0 } else { 40 };
        others.retain(|(other, _)| other != name && rng.u8(..100) >= spared_percent);
        let names = Vec::from_iter(others.iter().map(|(other, _)| other));
        tracing::info!("{name} is cut off from {names:?} for {span:?}");
        others.iter().for_each(|(_, other)| world.partition(host, other));
        self.endure(span).await;
        others.iter().for_each(|(_, other)| world.heal(host, other));
    }

    /// The active server's node dies or falls silent, mostly until a standby has taken over.
    pub(super) async fn depose(&self) {
        let (host, client) = (&self.operator.host, self.operator.client.clone());
        let look = async { Catalog::open(host.clone(), client).await?.find(FILE_SYSTEM).await };
        let Ok(Ok(entry)) = host.timeout(LOOK_TIME_MAX, look).await else { return };
        let Some(address) = entry.file_system.seat.and_then(|seat| seat.address()) else { return };
        let node = self.cluster.nodes().into_iter().find(|node| node.socket == address.socket);
        let (node, mut rng) = (node.expect("only nodes serve"), self.rng());
        if !node.is_running() {
            return;
        }
        self.pace.rush();
        host.sleep(Duration::from_millis(rng.u64(..40))).await;
        tracing::trace!(target: "rare", "the active metadata server is struck");
        match rng.u8(..4) {
            0 => self.kill(&node).await,
            1 => self.cut_power(&node).await,
            _ => {
                let span = Duration::from_millis(rng.u64(2000..7000)).min(self.time_left());
                self.silence(&node.name, &node.host(), span).await;
            }
        }
    }

    /// A client falls silent until about when it is evicted, or well after.
    pub(super) async fn freeze(&self) {
        let mut rng = self.rng();
        let application = &self.applications[rng.usize(..self.applications.len())];
        let (host, span) = (application.host(), LEASE + Duration::from_millis(rng.u64(..6000)));
        // The others must come to wait for it, and use its files again before it returns.
        let urge = async {
            for rest in [Duration::from_millis(200), span - Duration::from_millis(700)] {
                self.endure(rest).await;
            }
        };
        join(self.silence(application.name(), &host, span), urge).await;
        // The storm is over by now, and it must find out what it has lost.
        self.cluster.world.sleep(Duration::from_millis(500)).await;
    }
}
