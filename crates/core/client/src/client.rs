//! The handle on a cluster.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use shoal_io::Host;
use shoal_monitor::Monitors;
use shoal_ops::SnapshotId;
use shoal_ops::request::ClientId;
use shoal_placement::{Epoch, PoolId, Rights};
use shoal_wire::{Endpoint, Identity};

use crate::backend::Backend;
use crate::cluster::Cluster;
use crate::snapshots::Vantage;
use crate::{Config, Error, Namespace};

/// A connection to a cluster. Clones share it. It belongs to the reactor that made it.
#[derive(Clone)]
pub struct Client {
    pub(crate) backend: Rc<dyn Backend>,
}

/// Start from [`Options::default`], since a later release may add fields.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Options {
    /// How long a call keeps trying, not counting its wait behind this client's earlier calls at an
    /// OSD that is serving them. A group remembers a write for ten minutes, so a longer time does
    /// not always spare a write from [`Error::OutcomeUnknown`].
    pub timeout: Duration,
    pub read_from: ReadFrom,
}

/// Where reads go. They are linearizable either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReadFrom {
    /// Each object is then cached once, and a read never meets a write in flight.
    Primary,
    /// Spreads the reads of a hot object over its copies.
    AnyMember,
}

impl Default for Options {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(60), read_from: ReadFrom::Primary }
    }
}

impl Options {
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    #[must_use]
    pub fn with_read_from(self, read_from: ReadFrom) -> Self {
        Self { read_from, ..self }
    }
}

impl Client {
    /// Fetches the map from the monitors. Connections to OSDs are made as they are needed.
    pub async fn connect(host: &Host, config: &Config, options: Options) -> Result<Self, Error> {
        let endpoint = Endpoint::new(host, config.credential.clone(), config.wire);
        let monitors = Monitors::new(host, &endpoint, config.monitors.iter().copied());
        let cluster = Cluster::new(endpoint, monitors, options);
        cluster.latest_map().await?;
        Ok(Self { backend: Rc::new(cluster) })
    }

    /// For a program that already talks to the monitors. It waits for nothing.
    pub fn attach(endpoint: Endpoint, monitors: Monitors, options: Options) -> Self {
        Self { backend: Rc::new(Cluster::new(endpoint, monitors, options)) }
    }

    /// Finds a pool by its name, asking the monitors.
    pub async fn pool_id(&self, name: &str) -> Result<PoolId, Error> {
        self.backend.pool_id(name).await
    }

    /// What `identity` may do, by a map that is no older than its credential. One that has been
    /// revoked is [`Refusal::Denied`](crate::Refusal::Denied).
    pub async fn rights(&self, identity: &Identity) -> Result<Rights, Error> {
        self.backend.rights(identity).await
    }

    /// Names this connection, and its clones, to whoever may have to [fence](Self::fence) it.
    pub fn id(&self) -> ClientId {
        self.backend.id()
    }

    /// Takes over from `predecessor`, whose writes are refused for `lifetime`, at most a week.
    /// Any write of it that still takes effect does so before every later call of this client.
    pub async fn fence(&self, predecessor: ClientId, lifetime: Duration) -> Result<(), Error> {
        self.backend.fence(predecessor, lifetime).await
    }

    /// A client with an id of its own, so that a fence on either spares the other. It shares this
    /// one's connections, and costs no message.
    pub fn another(&self) -> Self {
        Self { backend: self.backend.another() }
    }

    /// Stands for every fence that this client has raised or heeded.
    pub fn fence_epoch(&self) -> Epoch {
        self.backend.fence_epoch()
    }

    /// Puts this client's later calls behind the fences of another's
    /// [`fence_epoch`](Self::fence_epoch), as if it had raised them itself.
    pub fn heed_fence(&self, epoch: Epoch) {
        self.backend.heed_fence(epoch);
    }

    /// The objects of one namespace of a pool. A namespace needs no creating.
    pub fn namespace(&self, pool: PoolId, namespace: impl Into<Bytes>) -> Namespace {
        let vantage = Vantage::After(SnapshotId::NONE);
        Namespace { backend: self.backend.clone(), pool, namespace: namespace.into(), vantage }
    }
}
