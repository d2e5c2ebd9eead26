//! A running node: its lanes and gateways, spread over the reactors.

use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::future::join_all;
use shoal_io::{Address, Task};
use tokio::sync::watch;

use super::gateway::{Gateway, Role};
use super::lane::Lane;
use super::part::Part;
use super::{NodeDirectory, Reactors, port};
use crate::failure::one_line;

/// How long the stores get to close.
pub const STOP_PATIENCE: Duration = Duration::from_secs(60);

pub struct Node {
    directory: NodeDirectory,
    parts: Vec<Part>,
    scribe: Task<()>,
}

impl Node {
    /// Returns once every port is open. Disks and monitors come up in their own time.
    pub async fn start(directory: NodeDirectory, reactors: &mut Reactors) -> Result<Self> {
        let (settings, mut member) = (directory.settings().await?, directory.member().await?);
        for address in [Some(settings.address), settings.s3].into_iter().flatten() {
            port::check(directory.host(), address).await?;
        }
        let mut disks = Vec::new();
        for disk in directory.disks().await? {
            match disk {
                Ok(disk) => disks.push(disk),
                Err(error) => tracing::error!("an OSD stays down: {}", one_line(&error)),
            }
        }
        disks.sort_by_key(|disk| disk.id);
        directory.write_pid().await?;

        let (lookout, sightings) = watch::channel(Vec::new());
        let scribe = directory.host().spawn(remember_monitors(directory.clone(), sightings));
        if settings.monitor {
            // It may have become one without living to note it.
            member.monitors.push(Address::new(settings.address, 0));
        }
        let mut parts = Vec::new();
        let lanes = disks.len().clamp(1, reactors.count_max());
        for index in 0..lanes {
            let lane = Lane {
                directory: directory.path().into(),
                member: member.clone(),
                address: Address::new(settings.address, index as u16),
                disks: disks.iter().skip(index).step_by(lanes).cloned().collect(),
                monitor: (index == 0 && settings.monitor).then(|| directory.monitor_path()),
                lookout: (index == 0).then(|| lookout.clone()),
            };
            parts.push(reactors.start(|host, stop| lane.start(host, stop)).await?);
        }
        if let Some(address) = settings.s3 {
            for index in 0..reactors.count_max() {
                let role = if index == 0 { Role::First } else { Role::Further };
                let gateway = Gateway { member: member.clone(), address, role };
                parts.push(reactors.start(|host, stop| gateway.start(host, stop)).await?);
            }
        }
        Ok(Self { directory, parts, scribe })
    }

    /// Stops serving, and closes the stores.
    pub async fn stop(self) -> Result<()> {
        drop(self.scribe);
        let ends = join_all(self.parts.into_iter().map(Part::stop));
        let ends = self.directory.host().timeout(STOP_PATIENCE, ends).await.map_err(|_| {
            anyhow!("the stores did not close within {STOP_PATIENCE:?}; check the disks")
        })?;
        self.directory.remove_pid().await?;
        ends.into_iter().collect()
    }
}

async fn remember_monitors(directory: NodeDirectory, mut sightings: watch::Receiver<Vec<Address>>) {
    while sightings.changed().await.is_ok() {
        let monitors = sightings.borrow_and_update().clone();
        if let Err(error) = directory.remember_monitors(&monitors).await {
            tracing::warn!("cannot note where the monitors are: {}", one_line(&error));
        }
    }
}
