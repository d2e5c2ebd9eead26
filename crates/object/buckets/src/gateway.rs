//! One gateway's handle, and its settings.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use shoal_client::Client;
use shoal_client::access::{DATA_POOL, META_POOL};
use shoal_io::Host;
use shoal_table::{Shape, Tables};

use crate::blob::Blobs;
use crate::catalog::Catalog;
use crate::pins::Pins;
use crate::profile::Profiles;
use crate::recent::Recent;
use crate::usage::Tallies;
use crate::{Error, SecretKey, User, format, rows};

pub(crate) const DAY: Duration = Duration::from_secs(24 * 3600);
pub(crate) const NAMESPACE: &str = "buckets";

/// All gateways of a cluster should have the same.
#[derive(Clone, Debug)]
pub struct Settings {
    /// How long a silent upload outlives its gateway. Replaced bytes outlive their last reader by half
    /// of it.
    pub grace: Duration,
    /// The rows at which a shard of a bucket's table splits. Tests lower it.
    pub shard_rows_max: u64,
    /// What lifecycle rules count in. Tests shorten it.
    pub day: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            grace: Duration::from_secs(90),
            shard_rows_max: Shape::default().shard_rows_max,
            day: DAY,
        }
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
    pub profiles: RefCell<Profiles>,
    pub users_by_key: Recent<Rc<User>>,
    pub users_by_id: Recent<Rc<User>>,
    pub classes: Recent<u32>,
    pub master_keys: RefCell<BTreeMap<u32, SecretKey>>,
    pub tallies: Tallies,
    /// A time of day that both this clock and an OSD's have passed.
    pub agreed_ms: Cell<u64>,
}

impl Buckets {
    /// Uses the pools `meta` and `data`. A new cluster needs no other preparation.
    pub async fn open(host: Host, client: Client, settings: Settings) -> Result<Self, Error> {
        let meta = client.namespace(client.pool_id(META_POOL).await?, NAMESPACE);
        let data_pool = client.pool_id(DATA_POOL).await?;
        let shape = Shape {
            group_length: rows::group_length,
            shard_rows_max: settings.shard_rows_max,
            ..Shape::default()
        };
        Ok(Self(Rc::new(Gateway {
            catalog: Catalog(meta.clone()),
            tables: Tables::new(host.clone(), meta.clone(), shape),
            blobs: Blobs { client, data_pool },
            pins: Pins(meta),
            profiles: RefCell::default(),
            users_by_key: Recent::default(),
            users_by_id: Recent::default(),
            classes: Recent::default(),
            master_keys: RefCell::default(),
            tallies: Tallies::default(),
            agreed_ms: Cell::new(0),
            host,
            settings,
        })))
    }
}

impl Gateway {
    /// The time of day in milliseconds since 1970. Only what users set by the calendar rests on it.
    pub fn wall_ms(&self) -> u64 {
        format::milliseconds(self.host.wall())
    }
}
