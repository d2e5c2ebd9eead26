//! An ordered map that splits as it grows, and merges as it shrinks.
//!
//! A [`Table`] is cut by key range into shards, each the pairs of one object. Every shard points to
//! the next, and that chain is the truth: the directory and the cache only shorten the walk. A row
//! is a [`Column`], a key and a value. All columns are cut at the same keys, so a [`Batch`] is atomic
//! across them, while a [`Scan`] pays only for the column that it reads.
//!
//! Any future here may be dropped, and any write may land late. Every write is conditional on the
//! header of its shard, which never repeats. `docs/formats/table.md` has the formats and the steps.

mod batch;
mod cache;
mod cut;
mod destroy;
mod directory;
mod error;
#[cfg(test)]
mod fuzz;
mod generation;
mod header;
mod marks;
mod merge;
mod names;
mod neighbours;
mod route;
mod row;
mod scan;
mod snapshots;
mod sparse;
mod split;
mod table;
mod witness;

pub use batch::Batch;
pub use error::Error;
pub use header::Generation;
pub use marks::Mark;
pub use row::{Column, KEY_BYTES_MAX};
pub use scan::Scan;
pub use shoal_client::KeyRange;
pub use table::{Shape, Table, Tables};
