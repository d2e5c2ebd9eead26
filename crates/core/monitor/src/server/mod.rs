//! A monitor's life: founding a cluster, being called up, serving, and stopping.

mod answers;
mod assessment;
mod census;
mod chronicle;
mod connections;
mod conversion;
mod convoy;
mod deadlines;
mod health;
mod judge;
mod laggards;
mod meter;
mod permission;
mod plan;
mod rebuild;
mod recruit;
mod roster;
mod service;
mod standby;
mod steer;
mod survey;
mod upgrade;
mod wording;

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use openraft_rt::WatchReceiver;
use shoal_io::{Address, Host, Task, Volume};
use shoal_placement::{NodeId, Policy, Uuid};
use shoal_wire::{Authority, Endpoint, Identity};

pub use self::rebuild::Rebuilt;
use self::service::Server;
use crate::raft::{self, Seat, Settings, State, Store, within};
use crate::{Founding, MonitorError, Monitors, this_release};

/// The first node of every cluster.
pub const FOUNDER: NodeId = NodeId(1);
/// The client, `Identity::Client(ADMIN)`, that is a new cluster's only admin.
pub const ADMIN: &str = "admin";

/// How often a monitor that hears no leader asks whether it is still one.
const SEAT_CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// A running monitor. Dropping it stops it.
#[derive(Debug)]
pub struct Monitor(Task<MonitorError>);

impl Monitor {
    /// Writes a new cluster into `volume`, in one step. Doing it again with the same authority
    /// changes nothing. The caller issues the credentials of [`FOUNDER`] and [`ADMIN`].
    pub async fn found(
        host: &Host,
        volume: &Volume,
        authority: &Authority,
        founding: &Founding,
    ) -> Result<(), MonitorError> {
        Self::found_with(host, volume, authority, founding, Policy::default()).await
    }

    /// As [`found`](Self::found), for tests that need a policy which no command sets.
    pub async fn found_with(
        host: &Host,
        volume: &Volume,
        authority: &Authority,
        founding: &Founding,
        policy: Policy,
    ) -> Result<(), MonitorError> {
        let mut cluster = Uuid([0; 16]);
        host.fill_random(&mut cluster.0);
        let settings = Settings {
            monitors_wanted: founding.monitors as u32,
            failure_domain: founding.failure_domain as u32,
            wire_mode: founding.mode.to_string(),
            cluster_network: founding.cluster_network.clone(),
        };
        let mut state = State::new(cluster, authority.to_pem(), settings);
        plan::found(&mut state, &founding.node, policy)?;

        let store = Store::open(volume).await?;
        if store.owner().await?.is_none() {
            return Ok(store
                .found(Seat(FOUNDER.0.into()), Address::new(founding.node.address, 0), &state)
                .await?);
        }
        match store.state().await? {
            Some(existing) if existing.authority_pem == state.authority_pem => Ok(()),
            _ => Err(MonitorError::Foreign(volume.path().into())),
        }
    }

    /// What every node runs, for as long as it lives. If `volume` holds a monitor, this is it.
    /// Otherwise the node offers itself, and becomes a monitor if the cluster wants another. A
    /// monitor that has been replaced erases its store, and the node offers itself again.
    ///
    /// `endpoint` has the node's credential, and listens on lane 0 of the node's address.
    pub async fn run(
        host: &Host,
        endpoint: &Endpoint,
        volume: &Volume,
        monitors: &Monitors,
    ) -> Result<Infallible, MonitorError> {
        let node = node_of(endpoint)?;
        let mut kept = match Store::exists(volume).await? {
            true => Some(Store::open(volume).await?),
            false => None,
        };
        loop {
            let store = match kept {
                Some(store) if store.owner().await?.is_some() => store,
                store => {
                    let seat = standby::await_seat(endpoint, node, monitors).await?;
                    let store = match store {
                        Some(store) => store,
                        None => Store::open(volume).await?,
                    };
                    store.claim(seat).await?;
                    tracing::info!(%node, "this node becomes a monitor");
                    store
                }
            };
            let monitor = Self::launch(host, endpoint, volume, store.clone(), Some(monitors));
            match monitor.await?.stopped().await {
                MonitorError::Replaced => tracing::warn!(%node, "{}", MonitorError::Replaced),
                error => return Err(error),
            }
            kept = Some(store.erase().await?);
        }
    }

    /// Starts the monitor that `volume` holds. [`run`](Self::run) does so when it should.
    pub async fn start(
        host: &Host,
        endpoint: &Endpoint,
        volume: &Volume,
    ) -> Result<Self, MonitorError> {
        Self::launch(host, endpoint, volume, Store::open(volume).await?, None).await
    }

    /// Waits until the monitor fails, as it does when its disk does.
    pub async fn stopped(self) -> MonitorError {
        self.0.await
    }

    async fn launch(
        host: &Host,
        endpoint: &Endpoint,
        volume: &Volume,
        store: Store,
        monitors: Option<&Monitors>,
    ) -> Result<Self, MonitorError> {
        let node = node_of(endpoint)?;
        let seat = match store.owner().await? {
            Some(seat) if seat.node() == node => seat,
            Some(_) => return Err(MonitorError::Foreign(volume.path().into())),
            None => return Err(MonitorError::NoMonitor(volume.path().into())),
        };
        let release = monitors.map_or_else(this_release, |it| it.release().clone());
        let (raft, machine, contact) =
            within(host, raft::start(seat, endpoint, store, &release)).await?;
        let server = Rc::new(Server::new(host, raft, machine, contact, release));
        let serving = server.clone().serve(endpoint);
        let (endpoint, monitors) = (endpoint.clone(), monitors.cloned());
        Ok(Self(host.spawn(within(host, async move {
            let mut metrics = server.raft.server_metrics();
            let failure = async {
                // The sender goes when Raft does, and any request then gives the cause.
                while metrics.changed().await.is_ok() {}
                let cause = server.raft.with_raft_state(|_| ()).await.err();
                cause.map_or_else(|| "Raft has ended".into(), |fatal| fatal.to_string())
            };
            tokio::select! {
                biased;
                cause = failure => return MonitorError::Stopped(cause),
                () = server.contact.superseded() => {
                    tracing::trace!(target: "rare", "monitor of an earlier era retires");
                }
                () = unseated(&server, monitors) => {
                    tracing::trace!(target: "rare", "replaced monitor retires");
                }
                never = serving => match never {},
                never = raft::succession::run(&endpoint, &server.raft, &server.contact) => match never {},
                never = convoy::run(&server) => match never {},
                never = judge::run(&server) => match never {},
                never = steer::run(&server) => match never {},
                never = chronicle::count_days(&server) => match never {},
                never = recruit::run(&server) => match never {},
            }
            let _ = server.raft.shutdown().await;
            MonitorError::Replaced
        }))))
    }
}

/// Returns once the leader says that this monitor has left the group. Raft tells it nothing.
async fn unseated(server: &Server, monitors: Option<Monitors>) {
    let Some(monitors) = monitors else { return std::future::pending().await };
    loop {
        server.host.sleep(SEAT_CHECK_INTERVAL).await;
        // For the others' addresses, and so that monitors left over from before a rebuild cannot
        // talk this one into erasing its store.
        monitors.learn_from(&server.machine.state().map);
        if server.check_in_touch().is_err()
            && monitors.is_seated(server.contact.seat).await == Ok(false)
        {
            return;
        }
    }
}

fn node_of(endpoint: &Endpoint) -> Result<NodeId, MonitorError> {
    match endpoint.identity() {
        Identity::Node(node) => Ok(NodeId(*node)),
        other => Err(MonitorError::NotANode(other.clone())),
    }
}
