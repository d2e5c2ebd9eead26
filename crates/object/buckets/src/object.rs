//! What is known of an object, apart from its bytes.

use std::time::SystemTime;

use bytes::Bytes;

use crate::Error;
use crate::limits::{CHECKSUM_BYTES_MAX, ETAG_BYTES_MAX, METADATA_BYTES_MAX};

/// What a listing shows of an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectInfo {
    pub size: u64,
    /// To the millisecond, by the clock of the gateway that wrote it.
    pub modified: SystemTime,
    pub digests: Digests,
    /// Zero unless it came from a multipart upload.
    pub part_count: u32,
}

/// One part of an upload, or of the object that an upload became.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    pub number: u32,
    pub size: u64,
    /// In a finished object, the object's own time.
    pub modified: SystemTime,
    pub digests: Digests,
}

/// What the caller computed from the bytes of an object or part.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Digests {
    /// Without quotes.
    pub etag: String,
    pub checksum: Option<Checksum>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checksum {
    pub algorithm: ChecksumAlgorithm,
    pub kind: ChecksumKind,
    /// The raw digest, with no count of parts.
    pub value: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChecksumAlgorithm {
    Crc32 = 1,
    Crc32c = 2,
    Crc64Nvme = 3,
    Sha1 = 4,
    Sha256 = 5,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChecksumKind {
    /// Of the bytes.
    FullObject = 0,
    /// Of the checksums of the parts.
    Composite = 1,
}

/// Names and values that are kept with an object, in the order given.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Metadata {
    /// `content-type`, `cache-control` and the like, named in lower case.
    pub headers: Vec<(String, Bytes)>,
    /// Named in lower case, without a protocol's prefix such as `x-amz-meta-`.
    pub user: Vec<(String, Bytes)>,
}

/// What must be true of a key at the instant that it is written or deleted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Condition {
    #[default]
    Always,
    /// Otherwise [`Error::PreconditionFailed`].
    Absent,
    /// Otherwise [`Error::NoSuchKey`].
    Exists,
    /// The object has this ETag. Otherwise [`Error::PreconditionFailed`] or [`Error::NoSuchKey`].
    Matches(String),
}

impl Condition {
    pub(crate) fn check(&self, current: Option<&ObjectInfo>) -> Result<(), Error> {
        match (self, current) {
            (Self::Absent, Some(_)) => Err(Error::PreconditionFailed),
            (Self::Exists | Self::Matches(_), None) => Err(Error::NoSuchKey),
            (Self::Matches(etag), Some(info)) if *etag != info.digests.etag => {
                Err(Error::PreconditionFailed)
            }
            _ => Ok(()),
        }
    }
}

impl Digests {
    pub(crate) fn check(&self) -> Result<(), Error> {
        let checksum_bytes = self.checksum.as_ref().map_or(0, |checksum| checksum.value.len());
        if self.etag.len() > ETAG_BYTES_MAX || checksum_bytes > CHECKSUM_BYTES_MAX {
            return Err(Error::Invalid(format!(
                "an ETag has at most {ETAG_BYTES_MAX} bytes, and a checksum {CHECKSUM_BYTES_MAX}"
            )));
        }
        Ok(())
    }
}

impl Metadata {
    pub(crate) fn check(&self) -> Result<(), Error> {
        let fields = self.headers.iter().chain(&self.user);
        let bytes: usize = fields.map(|(name, value)| name.len().max(1) + value.len()).sum();
        if bytes > METADATA_BYTES_MAX { Err(Error::MetadataTooLarge) } else { Ok(()) }
    }
}
