//! Serves images as SCSI disks over iSCSI: RFC 7143, SPC-4 and SBC-3.
//!
//! The [`Catalog`] keeps each [`Target`] in the cluster. A connection passes its `login`, and
//! becomes a `session`, which moves data and leaves the meaning of each command to `scsi`. A `unit`
//! is one disk at one gateway, and keeps its reservations in step with the other gateways.
//!
//! The gateway caches no data, and answers a write only when it is durable. `docs/iscsi.md` is the
//! manual, and `docs/formats/iscsi.md` has the formats and the steps.

mod catalog;
mod error;
mod input;
mod login;
mod output;
mod pdu;
mod scsi;
mod server;
mod session;
mod target;
mod tasks;
mod text;
mod unit;
mod window;

pub use catalog::Catalog;
pub use error::Error;
pub use server::{Ends, Reach, Server};
pub use target::{Admission, Credential, Disk, Target, name as target_name};

pub const PORT: u16 = 3260;
