//! Users, buckets and their objects, for any gateway.
//!
//! A [`Buckets`] holds only caches, so any number may serve one cluster, and any of its futures may
//! be dropped at any point. Nothing here knows a protocol: ETags, checksums and headers are
//! computed by the caller and kept as given. `docs/formats/buckets.md` has the stored formats.

mod blob;
mod bucket;
mod catalog;
mod collector;
mod complete;
mod error;
mod format;
mod gateway;
mod intent;
pub mod limits;
mod list;
mod object;
mod pins;
mod reader;
mod registry;
mod replace;
mod rows;
mod sightings;
mod spool;
mod upload;
mod user;
mod writer;

pub use bucket::Bucket;
pub use complete::Assembly;
pub use error::Error;
pub use gateway::{Buckets, Settings};
pub use list::{ListQuery, Listing};
pub use object::{Checksum, ChecksumAlgorithm, ChecksumKind, Condition, Digests};
pub use object::{Metadata, ObjectInfo, Part};
pub use reader::{Object, Reader};
pub use registry::BucketInfo;
pub use upload::{PartListing, PartWriter, Upload};
pub use user::{AccessKey, NewUser, User};
pub use writer::Writer;
