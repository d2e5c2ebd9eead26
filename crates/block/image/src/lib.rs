//! Thin block devices, with snapshots and clones.
//!
//! An image is a row of objects in a namespace of its own. All else about it is in one catalog in
//! the pool `meta`, where each change is one conditional transaction. [`Images`] creates, lists and
//! removes images, and opens them as [`Image`]s.
//!
//! Any number of handles may be open. One at a time holds the image's lock: a handle takes it at its
//! first write, and passes it on when another asks. One that does not answer is fenced.
//!
//! Any future here may be dropped, and any process may die. `docs/formats/images.md` has the formats
//! and the steps.

mod advisory;
mod catalog;
mod collector;
pub mod diff;
mod error;
mod extents;
mod gate;
mod grid;
mod header;
mod image;
mod images;
mod info;
mod keeper;
mod lock;
mod read;
mod reshape;
mod snapshots;
mod spec;
mod timing;
mod view;
mod write;

pub use error::Error;
pub use extents::{Basis, Difference, Scope};
pub use grid::{OBJECT_BYTES_DEFAULT, REQUEST_BYTES_MAX, SIZE_MAX, data_runs};
pub use image::{Access, Image};
pub use images::Images;
pub use info::{AdvisoryLock, Holder, Info, Parent, Snapshot};
pub use snapshots::Protection;
pub use spec::Spec;
pub use write::Writer;
