//! The OpenStack Swift API, over the buckets that S3 serves too.
//!
//! An account is a user, and a container is a bucket. A [`Gateway`] holds no state, so any number may
//! serve one cluster. `docs/swift.md` says what it does.

mod acl;
mod address;
mod caller;
mod conditions;
mod cors;
mod error;
mod etag;
mod gateway;
mod info;
mod limits;
mod listing;
mod media;
mod metadata;
mod operations;
mod range;
mod request;
mod response;
mod settings;
mod temporary;
mod token;

pub use gateway::{Gateway, claims};
