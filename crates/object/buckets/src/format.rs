//! The stored records. Each is a format byte and then a protocol buffer.

use std::fmt;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use prost::Message;
use shoal_io::Host;

use crate::{Checksum, ChecksumAlgorithm, ChecksumKind, Digests, Error, Metadata};
use crate::{ObjectInfo, Part, Upload};

const FORMAT: u8 = 1;

pub(crate) fn encode(record: &impl Message) -> Bytes {
    let mut stored = Vec::with_capacity(1 + record.encoded_len());
    stored.push(FORMAT);
    record.encode(&mut stored).expect("a vector grows");
    stored.into()
}

pub(crate) fn decode<T: Message + Default>(stored: &Bytes) -> Result<T, Error> {
    match stored.first() {
        Some(&FORMAT) => T::decode(stored.slice(1..))
            .map_err(|error| Error::Damaged(format!("a bucket record is malformed: {error}"))),
        None | Some(0) => Err(Error::Damaged("a bucket record is missing".into())),
        Some(format) => Err(newer(format_args!("format {format}"))),
    }
}

fn newer(what: fmt::Arguments<'_>) -> Error {
    Error::Unsupported(format!("a bucket record has {what}, which is newer than this Shoal reads"))
}

pub(crate) fn time(ms: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(ms)
}

/// Names a bucket, a write, an upload or a run of blobs. It is random, and never used again.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Message)]
pub(crate) struct Id {
    #[prost(fixed64, tag = "1")]
    high: u64,
    #[prost(fixed64, tag = "2")]
    low: u64,
}

impl Id {
    pub fn random(host: &Host) -> Self {
        Self { high: host.random_u64(), low: host.random_u64() }
    }

    /// Sorts by the time, and keeps 80 random bits.
    pub fn timed(host: &Host, wall_ms: u64) -> Self {
        Self { high: wall_ms << 16 | host.random_u64() >> 48, low: host.random_u64() }
    }

    pub fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.high) << 64 | u128::from(self.low)).to_be_bytes()
    }

    /// The id with which a key ends.
    pub fn ending(key: &[u8]) -> Result<Self, Error> {
        let bytes = key.last_chunk().ok_or_else(|| Error::Damaged("a key lacks its id".into()))?;
        Ok(Self::from_number(u128::from_be_bytes(*bytes)))
    }

    pub fn parse(text: &str) -> Option<Self> {
        let id = Self::from_number(u128::from_str_radix(text, 16).ok()?);
        (id.to_string() == text).then_some(id)
    }

    fn from_number(number: u128) -> Self {
        Self { high: (number >> 64) as u64, low: number as u64 }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}{:016x}", self.high, self.low)
    }
}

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
}

/// The current version of a key: all that a listing needs.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Entry {
    #[prost(message, required, tag = "1")]
    pub id: Id,
    #[prost(uint64, tag = "2")]
    pub size: u64,
    #[prost(uint64, tag = "3")]
    pub modified_ms: u64,
    #[prost(message, required, tag = "4")]
    pub digests: StoredDigests,
    #[prost(uint32, tag = "5")]
    pub part_count: u32,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Body {
    #[prost(message, required, tag = "1")]
    pub metadata: StoredMetadata,
    /// The bytes of an object that has no layout.
    #[prost(bytes = "bytes", tag = "2")]
    pub data: Bytes,
}

/// The blobs that one writer filled, in order.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Run {
    #[prost(message, required, tag = "1")]
    pub id: Id,
    #[prost(uint64, tag = "2")]
    pub size: u64,
}

/// The blobs of an object, or blobs that wait to be freed.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Runs {
    #[prost(message, repeated, tag = "1")]
    pub runs: Vec<Run>,
    /// Their writer fell silent, so some of them may be yet to land.
    #[prost(bool, tag = "2")]
    pub abandoned: bool,
    /// An upload that has ended, and whose part rows were too many to remove at once.
    #[prost(message, optional, tag = "3")]
    pub upload: Option<Id>,
}

impl From<Vec<Run>> for Runs {
    fn from(runs: Vec<Run>) -> Self {
        Self { runs, ..Self::default() }
    }
}

/// A run that is being written, and the size up to which it may grow.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct IntentRecord {
    #[prost(uint64, tag = "1")]
    pub reserved_bytes: u64,
    /// Rises with every renewal.
    #[prost(uint64, tag = "2")]
    pub pulse: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct UploadRecord {
    #[prost(uint64, tag = "1")]
    pub created_ms: u64,
    #[prost(uint32, tag = "2")]
    pub algorithm: u32,
    #[prost(uint32, tag = "3")]
    pub kind: u32,
    #[prost(message, required, tag = "4")]
    pub metadata: StoredMetadata,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct PartRecord {
    #[prost(uint32, tag = "1")]
    pub number: u32,
    #[prost(uint64, tag = "2")]
    pub size: u64,
    #[prost(message, required, tag = "3")]
    pub digests: StoredDigests,
    /// This and the time are left out in a finished object, which has them elsewhere.
    #[prost(message, optional, tag = "4")]
    pub run: Option<Id>,
    #[prost(uint64, tag = "5")]
    pub modified_ms: u64,
}

/// The upload that an object came from, without its metadata, and the parts that were used.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Origin {
    #[prost(message, required, tag = "1")]
    pub upload: UploadRecord,
    #[prost(message, repeated, tag = "2")]
    pub parts: Vec<PartRecord>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct StoredDigests {
    #[prost(string, tag = "1")]
    etag: String,
    #[prost(uint32, tag = "2")]
    algorithm: u32,
    #[prost(uint32, tag = "3")]
    kind: u32,
    #[prost(bytes = "bytes", tag = "4")]
    checksum: Bytes,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct StoredMetadata {
    #[prost(message, repeated, tag = "1")]
    headers: Vec<Field>,
    #[prost(message, repeated, tag = "2")]
    user: Vec<Field>,
}

#[derive(Clone, PartialEq, Message)]
struct Field {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
}

type Method = Option<(ChecksumAlgorithm, ChecksumKind)>;

pub(crate) fn method_codes(method: Method) -> (u32, u32) {
    method.map_or((0, 0), |(algorithm, kind)| (algorithm as u32, kind as u32))
}

fn method(algorithm: u32, kind: u32) -> Result<Method, Error> {
    use ChecksumAlgorithm::{Crc32, Crc32c, Crc64Nvme, Sha1, Sha256};
    if algorithm == 0 {
        return Ok(None);
    }
    let mut algorithms = [Crc32, Crc32c, Crc64Nvme, Sha1, Sha256].into_iter();
    let mut kinds = [ChecksumKind::FullObject, ChecksumKind::Composite].into_iter();
    let known = algorithms.find(|a| *a as u32 == algorithm).zip(kinds.find(|k| *k as u32 == kind));
    known.map(Some).ok_or_else(|| newer(format_args!("checksum method {algorithm}.{kind}")))
}

impl From<Digests> for StoredDigests {
    fn from(Digests { etag, checksum }: Digests) -> Self {
        let (algorithm, kind) =
            method_codes(checksum.as_ref().map(|sum| (sum.algorithm, sum.kind)));
        Self { etag, algorithm, kind, checksum: checksum.map(|sum| sum.value).unwrap_or_default() }
    }
}

impl StoredDigests {
    fn digests(&self) -> Result<Digests, Error> {
        let checksum =
            |(algorithm, kind)| Checksum { algorithm, kind, value: self.checksum.clone() };
        let checksum = method(self.algorithm, self.kind)?.map(checksum);
        Ok(Digests { etag: self.etag.clone(), checksum })
    }
}

impl From<Metadata> for StoredMetadata {
    fn from(Metadata { headers, user }: Metadata) -> Self {
        let fields =
            |all: Vec<_>| all.into_iter().map(|(name, value)| Field { name, value }).collect();
        Self { headers: fields(headers), user: fields(user) }
    }
}

impl From<StoredMetadata> for Metadata {
    fn from(StoredMetadata { headers, user }: StoredMetadata) -> Self {
        let pairs =
            |all: Vec<Field>| all.into_iter().map(|field| (field.name, field.value)).collect();
        Self { headers: pairs(headers), user: pairs(user) }
    }
}

impl Entry {
    pub fn info(&self) -> Result<ObjectInfo, Error> {
        let (size, modified, digests) =
            (self.size, time(self.modified_ms), self.digests.digests()?);
        Ok(ObjectInfo { size, modified, digests, part_count: self.part_count })
    }
}

impl UploadRecord {
    pub fn upload(&self, id: Id) -> Result<Upload, Error> {
        let checksum = method(self.algorithm, self.kind)?;
        Ok(Upload { id: id.to_string(), created: time(self.created_ms), checksum })
    }
}

impl PartRecord {
    pub fn part(&self) -> Result<Part, Error> {
        let (modified, digests) = (time(self.modified_ms), self.digests.digests()?);
        Ok(Part { number: self.number, size: self.size, modified, digests })
    }

    pub fn blobs(&self) -> Result<Run, Error> {
        let id = self.run.ok_or_else(|| Error::Damaged("a part names no blobs".into()))?;
        Ok(Run { id, size: self.size })
    }
}

impl Origin {
    pub fn parts(&self, object: &ObjectInfo) -> Result<Vec<Part>, Error> {
        let part = |record: &PartRecord| Ok(Part { modified: object.modified, ..record.part()? });
        self.parts.iter().map(part).collect()
    }
}
