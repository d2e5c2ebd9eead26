//! The async client library.
//!
//! A cluster holds pools, a pool holds namespaces, and a namespace holds objects. An object has
//! sparse bytes, attributes and ordered key-value pairs, and any mix of checks and changes to one
//! object is atomic. [`Namespace`] has the operations, and [`limits`] their bounds.
//!
//! The client works out where each object lives, and talks straight to that OSD. It retries across
//! broken connections, restarts and map changes, and a retried write is applied only once. Each
//! [`Error`] says whether the write can have happened.
//!
//! A [`Client`] and its futures stay on one thread. For more cores, make one on each
//! [`Reactor`](shoal_io::Reactor).
//!
//! A later release may add to the types that are `#[non_exhaustive]`. The others, such as [`Query`]
//! and [`Refusal`], gain no variant and no public field: a new operation comes as new methods and
//! types, and a new failure as a variant of [`Error`].
//!
//! ```no_run
//! use shoal_client::{Check, Client, Config, Options, Transaction};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let config = Config::from_env()?;
//! shoal_io::block_on(|host| async move {
//!     let client = Client::connect(&host, &config, Options::default()).await?;
//!     let objects = client.namespace(client.pool_id("data").await?, "example");
//!
//!     let stat = objects.write_whole("greeting", "hello").await?;
//!     let change = Transaction::new()
//!         .check(Check::Version(stat.version))
//!         .append(", world")
//!         .set_pair("language", "en");
//!     objects.transact("greeting", change).await?;
//!
//!     assert_eq!(objects.read("greeting", 0, 100).await?, "hello, world");
//!     Ok::<_, shoal_client::Error>(())
//! })?;
//! # Ok(())
//! # }
//! ```

mod backend;
mod client;
mod cluster;
mod config;
mod direct;
mod error;
pub mod model;
#[macro_use]
mod namespace;
mod queues;
mod snapshots;
mod watch;

pub use client::{Client, Options, ReadFrom};
pub use config::{Config, ConfigError};
pub use error::Error;
pub use namespace::{Listing, Namespace};
pub use shoal_ops::request::ClientId;
pub use shoal_ops::{Answer, Change, Check, Edit, KeyRange, Page, Query, Refusal, Stat};
pub use shoal_ops::{Preserved, SnapshotId, Transaction, Version, access, limits};
pub use shoal_placement::{Epoch, Grant, PoolId, Right, Rights, Scope};
pub use watch::{Event, Notice, Watch};
