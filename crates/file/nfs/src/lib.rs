//! The NFS gateway: version 3 and its MOUNT protocol (RFC 1813), on one TCP port.
//!
//! A `connection` cuts its bytes into `record`s, and `request` decodes each. `dispatch` finds the
//! export that a `handle` names, and `procedures` do the work on a `volume`, as the `caller`. All
//! that must outlive a gateway is in the handles and in the [`Exports`].

mod attributes;
mod caller;
mod connection;
mod dispatch;
mod exports;
mod handle;
mod mount;
mod open_files;
mod presence;
mod procedures;
mod record;
mod replies;
mod request;
mod roster;
mod rpc;
pub mod rpcbind;
mod server;
mod share;
mod status;
mod volume;
mod watch;
mod xdr;

pub use exports::{Error, Export, Exports, Listed, Network, Origin};
pub use server::{Options, Server, Space};

pub const PORT: u16 = 2049;
/// The most that one READ or WRITE moves.
const TRANSFER_BYTES_MAX: usize = 1 << 20;
