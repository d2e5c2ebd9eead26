//! The metadata server of a file system, with the formats and the protocol that its clients share.
//!
//! A file system's metadata is an ordered map of `rows`, which `store` keeps in memory, in a journal
//! and in a table. `rules` says what each request does to them, and `server` holds the sessions and
//! their `leases`. `steward` takes over any file system that has no live server.
//! `docs/formats/files.md` has the formats and the protocol.

mod catalog;
mod check;
mod contents;
mod error;
#[cfg(test)]
mod fuzz;
mod inode;
mod leases;
pub mod limits;
mod locks;
pub mod protocol;
mod rows;
mod rules;
mod server;
mod snapshots;
mod steward;
mod store;

pub use catalog::{Catalog, Entry, FileSystem, NAME_RULE, Seat};
pub use check::Findings;
pub use contents::{Contents, OBJECT_BYTES};
pub use error::{Error, Fault};
pub use inode::{Ino, Inode, Kind, Quota, ROOT, Realm, Span, Time};
pub use locks::{Lock, LockFamily, LockMode, Locks};
pub use snapshots::Snapshot;
pub use steward::{Settings, serve};
