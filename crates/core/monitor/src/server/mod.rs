//! A monitor's life: founding a cluster, being called up, serving, and stopping.

mod census;
mod health;
mod plan;
mod recruit;
mod service;
mod survey;

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use openraft_rt::WatchReceiver;
use shoal_io::{Address, Host, Task, Volume};
use shoal_placement::{Candidacy, NodeId, Uuid};
use shoal_wire::{Authority, Endpoint, Identity};

use self::service::Server;
use crate::raft::{self, Settings, State, Store, within};
use crate::{Founding, MonitorError, Monitors};

/// The first node of every cluster.
pub const FOUNDER: NodeId = NodeId(1);
/// The client, `Identity::Client(ADMIN)`, that may change pools and admit nodes.
pub const ADMIN: &str = "admin";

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
        let mut cluster = Uuid([0; 16]);
        host.fill_random(&mut cluster.0);
        let settings = Settings {
            monitors_wanted: founding.monitors as u32,
            failure_domain: founding.failure_domain as u32,
            wire_mode: founding.mode.to_string(),
        };
        let mut state = State::new(cluster, authority.to_pem(), settings);
        plan::found(&mut state, &founding.node)?;

        let store = Store::open(volume).await?;
        if store.owner().await?.is_none() {
            return Ok(store
                .found(FOUNDER.0, Address::new(founding.node.address, 0), &state)
                .await?);
        }
        match store.state().await? {
            Some(existing) if existing.authority_pem == state.authority_pem => Ok(()),
            _ => Err(MonitorError::Foreign(volume.path().into())),
        }
    }

    /// What every node runs, for as long as it lives. If `volume` holds a monitor, this is it.
    /// Otherwise the node offers itself, and becomes a monitor if the cluster wants another.
    ///
    /// `endpoint` has the node's credential, and listens on lane 0 of the node's address.
    pub async fn run(
        host: &Host,
        endpoint: &Endpoint,
        volume: &Volume,
        monitors: &Monitors,
    ) -> Result<Infallible, MonitorError> {
        let node = node_of(endpoint)?;
        let store = match Store::exists(volume).await? {
            true => Some(Store::open(volume).await?),
            false => None,
        };
        let store = match store {
            Some(store) if store.state().await?.is_some() => store,
            store => enlist(node, volume, store, &monitors.with_patience(Duration::MAX)).await?,
        };
        Err(Self::launch(host, endpoint, volume, store).await?.stopped().await)
    }

    /// Starts the monitor that `volume` holds. [`run`](Self::run) does so when it should.
    pub async fn start(
        host: &Host,
        endpoint: &Endpoint,
        volume: &Volume,
    ) -> Result<Self, MonitorError> {
        Self::launch(host, endpoint, volume, Store::open(volume).await?).await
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
    ) -> Result<Self, MonitorError> {
        let node = node_of(endpoint)?;
        match store.owner().await? {
            Some(owner) if owner == node.0 => {}
            Some(_) => return Err(MonitorError::Foreign(volume.path().into())),
            None => return Err(MonitorError::StoreLost(volume.path().into())),
        }
        let (raft, machine) = within(host, raft::start(node.0, endpoint, store)).await?;
        let server = Rc::new(Server::new(host, raft, machine));
        let serving = server.clone().serve(endpoint);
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
                cause = failure => MonitorError::Stopped(cause),
                never = serving => match never {},
                never = recruit::run(&server) => match never {},
            }
        }))))
    }
}

fn node_of(endpoint: &Endpoint) -> Result<NodeId, MonitorError> {
    match endpoint.identity() {
        Identity::Node(node) => Ok(NodeId(*node)),
        other => Err(MonitorError::NotANode(other.clone())),
    }
}

/// Returns once this node is one of the map's monitors, which may be never.
///
/// The store is claimed before the offer is made. So a monitor without a claimed store has lost
/// it, together with votes that it must not cast again.
async fn enlist(
    node: NodeId,
    volume: &Volume,
    store: Option<Store>,
    monitors: &Monitors,
) -> Result<Store, MonitorError> {
    let map = monitors.latest_map().await?;
    if map.node(node).is_none_or(|node| node.candidacy == Candidacy::Never) {
        return std::future::pending().await;
    }
    let store = match store {
        Some(store) => store,
        None => Store::open(volume).await?,
    };
    if store.owner().await?.is_none() {
        if map.is_monitor(node) {
            return Err(MonitorError::StoreLost(volume.path().into()));
        }
        store.claim(node.0).await?;
    }
    drop(map);
    if !monitors.volunteer().await? {
        drop(store);
        return std::future::pending().await;
    }
    tracing::info!(%node, "this node becomes a monitor");
    Ok(store)
}
