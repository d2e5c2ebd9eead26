//! One gateway's handle, and its settings.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use shoal_client::Client;
use shoal_io::Host;
use shoal_table::{Shape, Tables};

use crate::blob::Blobs;
use crate::bucket::Opened;
use crate::catalog::Catalog;
use crate::pins::Pins;
use crate::user::KeyCache;
use crate::{Error, rows};

const META_POOL: &str = "meta";
const DATA_POOL: &str = "data";
const NAMESPACE: &str = "buckets";

/// All gateways of a cluster should have the same.
#[derive(Clone, Debug)]
pub struct Settings {
    /// How long a silent upload outlives its gateway. Replaced bytes outlive their last reader by half
    /// of it.
    pub grace: Duration,
    /// The rows at which a shard of a bucket's table splits. Tests lower it.
    pub shard_rows_max: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { grace: Duration::from_secs(90), shard_rows_max: Shape::default().shard_rows_max }
    }
}

impl Settings {
    /// How often uploads and readers show that they are alive, and collectors look for work.
    pub(crate) fn pulse(&self) -> Duration {
        self.grace / 6
    }

    /// How long garbage waits for a reader to pin it, and a pin for its renewal. A reader is due
    /// within one pulse, and has two more to be late in.
    pub(crate) fn linger(&self) -> Duration {
        self.pulse() * 3
    }

    /// How late a write of unknown outcome may land and still be cleaned up after.
    pub(crate) fn straggler_wait(&self) -> Duration {
        self.grace * 40
    }
}

/// One gateway's handle on all users and buckets. Clones share its caches.
#[derive(Clone)]
pub struct Buckets(pub(crate) Rc<Gateway>);

pub(crate) struct Gateway {
    pub host: Host,
    pub settings: Settings,
    pub catalog: Catalog,
    pub tables: Tables,
    pub blobs: Blobs,
    pub pins: Pins,
    pub opened: RefCell<BTreeMap<String, Rc<Opened>>>,
    pub keys: RefCell<KeyCache>,
}

impl Buckets {
    /// Uses the pools `meta` and `data`. A new cluster needs no other preparation.
    pub async fn open(host: Host, client: Client, settings: Settings) -> Result<Self, Error> {
        let meta = client.namespace(client.pool_id(META_POOL).await?, NAMESPACE);
        let data = client.namespace(client.pool_id(DATA_POOL).await?, NAMESPACE);
        let shape = Shape {
            group_length: rows::group_length,
            shard_rows_max: settings.shard_rows_max,
            ..Shape::default()
        };
        Ok(Self(Rc::new(Gateway {
            catalog: Catalog(meta.clone()),
            tables: Tables::new(host.clone(), meta.clone(), shape),
            blobs: Blobs(data),
            pins: Pins(meta),
            opened: RefCell::default(),
            keys: RefCell::default(),
            host,
            settings,
        })))
    }
}

impl Gateway {
    /// The time of day in milliseconds since 1970. It is only ever shown to people.
    pub fn wall_ms(&self) -> u64 {
        let since = self.host.wall().duration_since(SystemTime::UNIX_EPOCH);
        since.unwrap_or_default().as_millis() as u64
    }
}
