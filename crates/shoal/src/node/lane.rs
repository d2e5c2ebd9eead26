//! One lane of a node's port: some OSDs, and on lane 0 the monitor.
//!
//! Each of them fails alone, with one line in the log.

use std::cell::RefCell;
use std::path::PathBuf;

use anyhow::{Context, Result};
use futures_util::future::{join_all, join3};
use shoal_client::Config;
use shoal_io::{Address, Host};
use shoal_monitor::{Monitor, Monitors};
use shoal_placement::{Epoch, OsdId};
use shoal_store::Store;
use shoal_wire::Endpoint;
use tokio::sync::watch;

use super::disk::Disk;
use super::part::Stop;
use crate::failure::one_line;
use crate::session::reach;

pub struct Lane {
    pub directory: PathBuf,
    pub member: Config,
    pub address: Address,
    pub disks: Vec<Disk>,
    /// Where the monitor's store is, if this lane may run one.
    pub monitor: Option<PathBuf>,
    /// Told where the monitors are.
    pub lookout: Option<watch::Sender<Vec<Address>>>,
}

type Stores = RefCell<Vec<(OsdId, Store)>>;

impl Lane {
    /// Listens at once. The future serves until `stop`, and then closes the stores.
    pub fn start(self, host: Host, stop: Stop) -> Result<impl Future<Output = Result<()>>> {
        let (endpoint, monitors) = reach(&host, &self.member);
        endpoint.listen(self.address)?;
        Ok(async move {
            let stores = Stores::default();
            let work = async {
                let osds = self.serve_osds(&endpoint, &monitors, &stores);
                join3(osds, self.serve_monitor(&endpoint, &monitors), self.look_out(&monitors))
                    .await;
                std::future::pending().await
            };
            tokio::select! {
                _ = stop => {}
                () = work => {}
            }
            let osds: Vec<_> = stores.borrow().iter().map(|(id, _)| *id).collect();
            if let Err(error) = monitors.stop_osds(&osds).await {
                tracing::debug!("cannot tell the monitors that the OSDs have stopped: {error}");
            }
            drop((endpoint, monitors));
            let closes = stores.take().into_iter().map(async |(id, store)| {
                store.close().await.with_context(|| format!("cannot close osd.{id}"))
            });
            join_all(closes).await.into_iter().collect()
        })
    }

    async fn serve_osds(&self, endpoint: &Endpoint, monitors: &Monitors, stores: &Stores) {
        let opens = self.disks.iter().map(async |disk| {
            let opened = disk.open(endpoint.host(), &self.directory).await;
            let disk = opened.inspect_err(|error| tracing::error!("{}", one_line(error))).ok()?;
            tracing::info!("osd.{} starts at {}", disk.id, self.address);
            stores.borrow_mut().push((disk.id, disk.store.clone()));
            Some(disk)
        });
        let disks: Vec<_> = join_all(opens).await.into_iter().flatten().collect();
        if disks.is_empty() {
            return;
        }
        match shoal_osd::serve(endpoint.clone(), self.address, monitors.clone(), disks).await {
            // Each has said why. Letting go of the stores lets their disks be unmounted.
            shoal_osd::Error::Stopped(..) => stores.borrow_mut().clear(),
            error => tracing::error!("{error}"),
        }
    }

    async fn serve_monitor(&self, endpoint: &Endpoint, monitors: &Monitors) {
        let Some(path) = &self.monitor else { return };
        let host = endpoint.host();
        let run = async { Monitor::run(host, endpoint, &host.volume(path).await?, monitors).await };
        let Err(error) = run.await;
        tracing::error!("the monitor at {} is down: {error}", self.address);
    }

    async fn look_out(&self, monitors: &Monitors) {
        let Some(lookout) = &self.lookout else { return };
        let (watch, mut epoch) = (monitors.subscribe(), Epoch(0));
        loop {
            let map = watch.changed(epoch).await;
            let addresses: Vec<_> =
                map.monitors().map(|node| Address::new(node.address, 0)).collect();
            if *lookout.borrow() != addresses {
                lookout.send_replace(addresses);
            }
            epoch = map.epoch();
        }
    }
}
