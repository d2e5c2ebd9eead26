//! The replication protocol of one placement group, without I/O.
//!
//! It is primary-backup under a configuration master, for any layout k+m. A [`Group`] is one
//! member's part in it: inputs are `handle_*`, and [`Group::poll`] yields what to send and store.
//! [`Leases`] decide when a member may read alone, and [`Receipts`] make retries harmless.
//! `docs/protocol.md` gives the rules and the reason for each.

mod entry;
mod follower;
mod gap;
mod group;
mod leader;
mod lease;
mod log;
mod message;
mod plan;
mod receipts;
mod roster;

pub use entry::{Base, EncodedEntry, Entry, EntryId, Index, Remark, Sibling, Update};
pub use gap::Pieces;
pub use group::{Group, Output, State};
pub use lease::{LEASE, Leases, Standing};
pub use message::{Envelope, Message, Report};
pub use plan::Halt;
pub use receipts::{Receipt, Receipts, Seen};
pub use roster::{Config, Proposal, Seat};
