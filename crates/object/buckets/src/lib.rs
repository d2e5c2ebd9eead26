//! Users, buckets and their objects, for any gateway.
//!
//! A [`Buckets`] holds only caches, so any number may serve one cluster, and any of its futures may
//! be dropped at any point. Nothing here knows a protocol: ETags, checksums and headers are
//! computed by the caller and kept as given, and the caller decides who may do what.
//! `docs/formats/buckets.md` has the stored formats.

mod amend;
mod blob;
mod bucket;
mod bulk;
mod catalog;
mod cipher;
mod collector;
mod complete;
mod composite;
mod condition;
mod configuration;
mod delete;
mod error;
mod format;
mod gateway;
mod intent;
mod lifecycle;
pub mod limits;
mod list;
mod lock;
mod master;
mod object;
mod pins;
mod profile;
mod quota;
mod reader;
mod recent;
mod registry;
mod replace;
mod rows;
mod sightings;
mod spool;
mod storage;
mod stored;
mod upload;
mod usage;
mod user;
mod versions;
mod view;
mod writer;

pub use bucket::Bucket;
pub use cipher::{Encryption, SecretKey};
pub use complete::Assembly;
pub use composite::{Manifest, Need, Prefix, Segment, Warden};
pub use condition::Condition;
pub use configuration::{Configuration, Versioning};
pub use error::Error;
pub use gateway::{Buckets, Settings};
pub use lifecycle::{Deadline, Filter, Rule, Step};
pub use list::{ListQuery, Listing};
pub use lock::{DefaultRetention, Governance, Lock, LockSettings, Mode, Retention};
pub use object::{Checksum, ChecksumAlgorithm, ChecksumKind, Digests};
pub use object::{Metadata, ObjectInfo, Part, Stamp, Tag, VersionId};
pub use profile::Profile;
pub use quota::Quota;
pub use reader::{Object, Reader};
pub use registry::BucketInfo;
pub use storage::{STANDARD_CLASS, Secrecy, Storage};
pub use upload::{NewUpload, OpenUpload, PartListing, PartWriter, Upload};
pub use usage::Usage;
pub use user::{AccessKey, NewUser, User};
pub use versions::Version;
pub use writer::Writer;
