//! What can go wrong, in terms that a protocol can map to its own.

use shoal_client::Refusal;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("there is no such user; `shoal user ls` lists the users")]
    NoSuchUser,
    #[error("a user with this id exists already")]
    UserExists,
    #[error("another user has this access key")]
    AccessKeyInUse,
    #[error("the user still owns buckets; delete them first")]
    UserOwnsBuckets,
    #[error("the bucket does not exist")]
    NoSuchBucket,
    #[error("another user has a bucket of this name")]
    BucketExists,
    #[error("you have a bucket of this name already")]
    BucketAlreadyYours,
    #[error("the bucket is not empty")]
    BucketNotEmpty,
    #[error("the key does not exist")]
    NoSuchKey,
    #[error("the version does not exist")]
    NoSuchVersion,
    /// The version that was asked for, or the latest, is this delete marker, made at this time.
    #[error("the key has been deleted")]
    DeleteMarker(crate::VersionId, std::time::SystemTime),
    #[error("the object is locked: {0}")]
    Locked(&'static str),
    #[error("the bucket does not have object lock")]
    NoObjectLock,
    #[error("{0}")]
    BucketState(&'static str),
    #[error("the object is encrypted with its client's key, which must be given")]
    KeyMissing,
    #[error("the object is encrypted with another key")]
    WrongKey,
    #[error("the object is not encrypted with a client's key")]
    KeyNotNeeded,
    #[error("there is no such storage class; `shoal bucket class ls` lists them")]
    NoSuchClass,
    #[error("the quota is used up: {0}")]
    QuotaExceeded(String),
    /// An object that a large one is made of is missing, has changed, or may not be read.
    #[error("{0}")]
    BrokenSegment(String),
    #[error("the upload does not exist; it may have been completed or aborted")]
    NoSuchUpload,
    #[error("the condition does not hold")]
    PreconditionFailed,
    #[error("the key is longer than {} bytes", crate::limits::KEY_BYTES_MAX)]
    KeyTooLong,
    #[error("the metadata is larger than {} bytes", crate::limits::METADATA_BYTES_MAX)]
    MetadataTooLarge,
    #[error("the object is larger than {} bytes", crate::limits::OBJECT_BYTES_MAX)]
    ObjectTooLarge,
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Full(String),
    /// Worth trying again. A write that ends so may or may not take effect, but never in part.
    #[error("{0}")]
    Unavailable(String),
    #[error("damaged data: {0}")]
    Damaged(String),
    /// A later version of Shoal wrote what was asked for.
    #[error("{0}")]
    Unsupported(String),
}

impl From<shoal_client::Error> for Error {
    fn from(error: shoal_client::Error) -> Self {
        match error {
            shoal_client::Error::Refused(Refusal::Full(why)) => Self::Full(why),
            shoal_client::Error::Refused(Refusal::Damaged(why)) => Self::Damaged(why),
            shoal_client::Error::Refused(Refusal::Invalid(why)) => Self::Invalid(why),
            shoal_client::Error::Refused(Refusal::Unsupported(why)) => Self::Unsupported(why),
            other => Self::Unavailable(other.to_string()),
        }
    }
}

impl From<shoal_table::Error> for Error {
    fn from(error: shoal_table::Error) -> Self {
        use shoal_table::Error as Table;
        match error {
            // A bucket's handle answers this by looking the bucket up again.
            Table::Gone | Table::Stale => Self::NoSuchBucket,
            Table::NotEmpty => Self::BucketNotEmpty,
            Table::CheckFailed(_) | Table::Stalled => Self::Unavailable(error.to_string()),
            Table::Invalid(why) => Self::Invalid(why),
            Table::Damaged(why) => Self::Damaged(why),
            Table::NewerFormat(_) => Self::Unsupported(error.to_string()),
            Table::Cluster(error) => error.into(),
        }
    }
}

impl Error {
    pub(crate) fn missing_table(bucket: &str) -> Self {
        Self::Damaged(format!("a shard of the table of bucket {bucket:?} is missing"))
    }

    /// [`Buckets::visit`](crate::Buckets::visit) answers this by starting over.
    pub(crate) fn outdated() -> Self {
        Self::Unavailable("the bucket's configuration has just changed".into())
    }

    /// Whether only the rows of a table can have led to it, so that the table admitted the request.
    pub(crate) fn rests_on_rows(&self) -> bool {
        use Error::*;
        matches!(
            self,
            NoSuchKey
                | NoSuchVersion
                | DeleteMarker(..)
                | NoSuchUpload
                | Locked(_)
                | PreconditionFailed
        )
    }

    pub(crate) fn torn() -> Self {
        Self::Invalid("an earlier write did not finish".into())
    }

    /// For an operation that has lost [`ATTEMPTS_MAX`](crate::limits::ATTEMPTS_MAX) races in a row.
    pub(crate) fn contended() -> Self {
        Self::Unavailable("too many requests are changing the same thing at once".into())
    }
}
