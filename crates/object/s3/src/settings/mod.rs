//! Getting, setting and removing the parts of a bucket's configuration.

mod lifecycle;
mod read;
mod write;

use shoal_access::{Action, Ownership};
use shoal_buckets::Versioning;

use crate::request::Setting;
pub use write::check_ownership;

pub const OWNERSHIPS: [(&str, Ownership); 3] = [
    ("BucketOwnerEnforced", Ownership::BucketOwnerEnforced),
    ("BucketOwnerPreferred", Ownership::BucketOwnerPreferred),
    ("ObjectWriter", Ownership::ObjectWriter),
];
const VERSIONINGS: [(&str, Versioning); 2] =
    [("Enabled", Versioning::Enabled), ("Suspended", Versioning::Suspended)];
const BLOCKS: [&str; 4] =
    ["BlockPublicAcls", "IgnorePublicAcls", "BlockPublicPolicy", "RestrictPublicBuckets"];

fn name_of<T: PartialEq>(words: &[(&'static str, T)], meaning: T) -> Option<&'static str> {
    words.iter().find(|(_, it)| *it == meaning).map(|(word, _)| *word)
}

impl Setting {
    /// The actions that get it and that set it.
    fn actions(self) -> (Action, Option<Action>) {
        use Action::*;
        match self {
            Self::Acl => (GetBucketAcl, Some(PutBucketAcl)),
            Self::Cors => (GetBucketCORS, Some(PutBucketCORS)),
            Self::Encryption => (GetEncryptionConfiguration, Some(PutEncryptionConfiguration)),
            Self::Lifecycle => (GetLifecycleConfiguration, Some(PutLifecycleConfiguration)),
            Self::ObjectLock => {
                (GetBucketObjectLockConfiguration, Some(PutBucketObjectLockConfiguration))
            }
            Self::Ownership => (GetBucketOwnershipControls, Some(PutBucketOwnershipControls)),
            Self::Policy => (GetBucketPolicy, Some(PutBucketPolicy)),
            Self::PublicBlock => (GetBucketPublicAccessBlock, Some(PutBucketPublicAccessBlock)),
            Self::Tagging => (GetBucketTagging, Some(PutBucketTagging)),
            Self::Versioning => (GetBucketVersioning, Some(PutBucketVersioning)),
            Self::Website => (GetBucketWebsite, Some(PutBucketWebsite)),
            Self::Accelerate => (GetAccelerateConfiguration, None),
            Self::Logging => (GetBucketLogging, None),
            Self::Notification => (GetBucketNotification, None),
            Self::Replication => (GetReplicationConfiguration, None),
            Self::RequestPayment => (GetBucketRequestPayment, None),
        }
    }
}
