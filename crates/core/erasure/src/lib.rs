//! How an object is cut into shards and coded. It does no I/O: callers fetch what a plan asks for.
//!
//! A [`Striping`] says where each byte of one object lies. A [`Reading`] puts a range together from
//! shards, and a [`Rewrite`] turns edits of the object into edits of each shard. Equal offsets of
//! all shards form a *row*, and any k shards of a row give the others. `docs/formats/erasure.md`
//! has the format.

mod coding;
mod reading;
mod rewrite;
mod striping;

pub use coding::fold;
pub use reading::Reading;
pub use rewrite::{Rewrite, common_edits, recoded_rows};
pub use striping::{Extent, Striping};

/// [`shoal_io::BLOCK_BYTES`], for arithmetic on offsets.
const BLOCK: u64 = shoal_io::BLOCK_BYTES as u64;
