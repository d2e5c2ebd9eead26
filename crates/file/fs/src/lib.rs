//! The client of a shared file system.
//!
//! An [`Fs`] works on inode numbers and checks no permissions: those are its caller's. It caches what
//! its leases allow, and moves data straight to and from the OSDs. A change of names or attributes is
//! durable when it returns, and a write when its file has been synced. While no server answers, calls wait.

mod attributes;
mod cache;
mod connection;
mod extents;
mod file;
mod flush;
mod leases;
mod locks;
mod mount;
mod names;
mod read;
mod requests;
mod snapshots;
mod write;

pub use attributes::Attributes;
pub use file::File;
pub use flush::Durability;
pub use mount::{Fs, Options};
pub use names::Found;
pub use shoal_mds::protocol::{Change, Listed, Name, Patience, Replacing, SessionStatus};
pub use shoal_mds::{
    Error, Fault, Ino, Inode, Kind, Lock, LockFamily, LockMode, Quota, ROOT, Realm, Snapshot, Time,
    limits,
};

type Result<T> = std::result::Result<T, Fault>;
