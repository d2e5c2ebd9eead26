//! Users, buckets and their objects, for any gateway.
//!
//! A [`Buckets`] holds only caches, so any number may serve one cluster, and any of its futures may
//! be dropped at any point. Nothing here knows a protocol: ETags, checksums and headers are
//! computed by the caller and kept as given. `docs/formats/buckets.md` has the stored formats.

mod api;
mod error;
pub mod limits;
mod object;

pub use api::*;
pub use error::Error;
pub use object::{Checksum, ChecksumAlgorithm, ChecksumKind, Condition, Digests};
pub use object::{Metadata, ObjectInfo, Part};
