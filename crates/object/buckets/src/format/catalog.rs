//! The records of the catalog, apart from users and configurations, which callers see as they are.

use bytes::Bytes;
use prost::Message;

use super::Id;
use crate::Error;

/// Its configuration is apart, so that this stays small enough for a full OSD to take.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct BucketRecord {
    #[prost(message, required, tag = "1")]
    pub id: Id,
    #[prost(string, tag = "2")]
    pub owner: String,
    #[prost(uint64, tag = "3")]
    pub created_ms: u64,
    #[prost(uint64, tag = "4")]
    pub generation: u64,
    /// The table is being sealed at this generation.
    #[prost(bool, tag = "5")]
    pub deleting: bool,
}

impl BucketRecord {
    pub fn next_generation(&self) -> Result<u64, Error> {
        let next = self.generation.checked_add(1);
        next.ok_or_else(|| Error::Damaged("a bucket's generation is out of range".into()))
    }
}

/// A name: of the user that has an access key, or of the bucket that has an id.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Reference {
    #[prost(string, tag = "1")]
    pub name: String,
}

/// Work on a bucket that has been begun, for a collector to finish if nobody else does.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Chore {
    #[prost(enumeration = "Stage", tag = "1")]
    pub stage: i32,
    #[prost(uint64, tag = "2")]
    pub generation: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub(crate) enum Stage {
    Creating = 0,
    Deleting = 1,
    Deleted = 2,
    /// Some shards may still admit gateways that have the configuration before this generation.
    Advancing = 3,
}

/// Where a storage class keeps its blobs.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct ClassRecord {
    #[prost(uint32, tag = "1")]
    pub pool: u32,
}

/// The key that wraps the keys of objects, unless their clients bring one.
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub(crate) struct MasterKey {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
}

/// When a bucket's lifecycle is next carried out, and from which key.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Appointment {
    #[prost(uint64, tag = "1")]
    pub due_ms: u64,
    #[prost(bytes = "bytes", tag = "2")]
    pub after: Bytes,
    /// The bucket's. It makes each change of rules a change here.
    #[prost(uint64, tag = "3")]
    pub generation: u64,
}
