//! A primary's work on objects whose members hold different shards.
//!
//! `gather` reads rows from the members, and decodes what some cannot give. On it rest `read`, for
//! clients that cannot read the shards themselves; `spread`, which makes each member's share of a
//! write; and `rebuild`, which makes a share again from those of k others. `ranges` joins
//! what the shards have allocated or changed.

mod gather;
mod ranges;
mod read;
mod rebuild;
mod spread;

pub(crate) use gather::{Found, Gather, Stretch};
pub(crate) use read::{read, read_at, steadily};
pub(crate) use rebuild::{Rebuilds, rebuild, run};
pub(crate) use spread::{Shares, Workspace, spread};
