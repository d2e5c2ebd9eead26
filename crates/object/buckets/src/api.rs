//! The operations.
#![allow(unused)]

use std::ops::Range;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use shoal_io::Host;

use crate::*;

#[derive(Clone, Debug)]
pub struct Settings {
    /// How long replaced bytes outlive their last reader, and a silent upload its gateway.
    pub grace: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self { grace: Duration::from_secs(90) }
    }
}

/// One gateway's handle on all users and buckets. Clones share its caches.
#[derive(Clone)]
pub struct Buckets(std::rc::Rc<()>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    pub id: String,
    pub display_name: String,
    pub email: String,
    pub keys: Vec<AccessKey>,
}

/// Its `Debug` form leaves the secret out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AccessKey {
    pub id: String,
    pub secret: String,
}

#[derive(Clone, Debug, Default)]
pub struct NewUser {
    pub id: String,
    /// The id, if empty.
    pub display_name: String,
    pub email: String,
    /// Generated, if `None`.
    pub key: Option<AccessKey>,
}

impl User {
    pub fn secret(&self, access_key: &str) -> Option<&str> {
        todo!()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BucketInfo {
    pub name: String,
    pub owner: String,
    pub created: SystemTime,
}

impl Buckets {
    /// `client` is a `shoal_client::Client`. Uses the pools `meta` and `data`. A new cluster needs no other preparation.
    pub async fn open(host: Host, client: impl Sized, settings: Settings) -> Result<Self, Error> {
        todo!()
    }
    /// Frees garbage, and never returns. Each gateway runs one.
    pub async fn run_collector(self) {
        todo!()
    }

    pub async fn create_user(&self, new: NewUser) -> Result<User, Error> {
        todo!()
    }
    pub async fn user(&self, id: &str) -> Result<User, Error> {
        todo!()
    }
    pub async fn users(&self) -> Result<Vec<User>, Error> {
        todo!()
    }
    pub async fn remove_user(&self, id: &str) -> Result<(), Error> {
        todo!()
    }
    /// The answer may be a few seconds old.
    pub async fn user_by_access_key(
        &self,
        access_key: &str,
    ) -> Result<Option<std::rc::Rc<User>>, Error> {
        todo!()
    }

    /// The protocol decides which names are good.
    pub async fn create_bucket(&self, name: &str, owner: &str) -> Result<BucketInfo, Error> {
        todo!()
    }
    /// The bucket as it is now, whoever owns it. Not cached: this is what HeadBucket needs.
    pub async fn bucket_info(&self, name: &str) -> Result<BucketInfo, Error> {
        todo!()
    }
    /// The first `limit` of a user's buckets whose names start with `prefix` and follow `after`.
    pub async fn buckets_of(
        &self,
        owner: &str,
        prefix: &str,
        after: &str,
        limit: usize,
    ) -> Result<Vec<BucketInfo>, Error> {
        todo!()
    }
    /// Deletes an empty bucket of this user, with its unfinished uploads.
    pub async fn delete_bucket(&self, name: &str, user: &str) -> Result<(), Error> {
        todo!()
    }
    /// A user's own bucket, usually from a cache; [`Error::NotOwner`] if it is another's. Every
    /// operation on the result confirms that it still exists and is the user's.
    pub async fn bucket(&self, name: &str, user: &str) -> Result<Bucket, Error> {
        todo!()
    }
}

/// A bucket, opened for its owner.
#[derive(Clone)]
pub struct Bucket(Buckets);

impl Bucket {
    /// Finds an object, for HEAD or GET, in one read.
    pub async fn object(&self, key: &[u8]) -> Result<Object, Error> {
        todo!()
    }
    /// The same, with its parts in order. There are none unless it came from a multipart upload.
    pub async fn object_with_parts(&self, key: &[u8]) -> Result<(Object, Vec<Part>), Error> {
        todo!()
    }
    /// Starts an object. `size_hint` only sizes buffers.
    pub fn writer(&self, key: &[u8], size_hint: Option<u64>) -> Result<Writer, Error> {
        todo!()
    }
    /// With [`Condition::Always`], deleting an absent key succeeds.
    pub async fn delete(&self, key: &[u8], condition: &Condition) -> Result<(), Error> {
        todo!()
    }
    /// Keys in byte order.
    pub async fn list(&self, query: &ListQuery) -> Result<Listing<ObjectInfo>, Error> {
        todo!()
    }

    pub async fn create_upload(
        &self,
        key: &[u8],
        metadata: Metadata,
        checksum: Option<(ChecksumAlgorithm, ChecksumKind)>,
    ) -> Result<Upload, Error> {
        todo!()
    }
    pub async fn upload(&self, key: &[u8], upload_id: &str) -> Result<Upload, Error> {
        todo!()
    }
    /// Starts a part. Also returns the upload.
    pub async fn part_writer(
        &self,
        key: &[u8],
        upload_id: &str,
        number: u32,
        size_hint: Option<u64>,
    ) -> Result<(Upload, PartWriter), Error> {
        todo!()
    }
    /// The first `limit` parts numbered above `after`.
    pub async fn list_parts(
        &self,
        key: &[u8],
        upload_id: &str,
        after: u32,
        limit: usize,
    ) -> Result<PartListing, Error> {
        todo!()
    }
    /// Uploads by key, then by age. With `after_upload`, the later uploads of `query.after` come first.
    pub async fn list_uploads(
        &self,
        query: &ListQuery,
        after_upload: Option<&str>,
    ) -> Result<Listing<Upload>, Error> {
        todo!()
    }
    pub async fn abort_upload(&self, key: &[u8], upload_id: &str) -> Result<(), Error> {
        todo!()
    }
    /// Turns an upload into an object. `assemble` sees all stored parts in order, and chooses among
    /// them; it runs again if one is replaced meanwhile. Repeating a completion succeeds while its
    /// object stands and `assemble` gives the same ETag.
    pub async fn complete_upload<E: From<Error>>(
        &self,
        key: &[u8],
        upload_id: &str,
        condition: &Condition,
        assemble: impl FnMut(&Upload, &[Part]) -> Result<Assembly, E>,
    ) -> Result<ObjectInfo, E> {
        todo!()
    }
}

/// One version of an object. It stays readable while this or a reader of it is held.
pub struct Object {
    pub info: ObjectInfo,
    pub metadata: Metadata,
    content: (),
}

impl Object {
    /// Reads the part of `range` that lies within the object.
    pub fn reader(&self, range: Range<u64>) -> Reader {
        todo!()
    }
}

pub struct Reader(());

impl Reader {
    /// The next bytes, or `None` once the whole range has been returned. Cancel-safe.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        todo!()
    }
}

/// An object being written. Dropping it stores nothing, and frees what it wrote.
pub struct Writer(());

impl Writer {
    pub async fn write(&mut self, data: Bytes) -> Result<(), Error> {
        todo!()
    }
    pub async fn commit(
        self,
        digests: Digests,
        metadata: Metadata,
        condition: &Condition,
    ) -> Result<ObjectInfo, Error> {
        todo!()
    }
}

/// A part being written. Dropping it stores nothing, and frees what it wrote.
pub struct PartWriter(());

impl PartWriter {
    pub async fn write(&mut self, data: Bytes) -> Result<(), Error> {
        todo!()
    }
    /// Replaces any part of the same number.
    pub async fn commit(self, digests: Digests) -> Result<Part, Error> {
        todo!()
    }
}

#[derive(Clone, Debug, Default)]
pub struct ListQuery {
    pub prefix: Bytes,
    /// Empty for none.
    pub delimiter: Bytes,
    /// Only keys and common prefixes above this are listed.
    pub after: Bytes,
    /// Items and common prefixes together.
    pub limit: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing<T> {
    pub items: Vec<(Bytes, T)>,
    pub common_prefixes: Vec<Bytes>,
    /// If more follows: the last key or common prefix here, which is the next page's `after`.
    pub next: Option<Bytes>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Upload {
    /// Hexadecimal digits.
    pub id: String,
    pub created: SystemTime,
    pub checksum: Option<(ChecksumAlgorithm, ChecksumKind)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartListing {
    pub upload: Upload,
    pub parts: Vec<Part>,
    pub more: bool,
}

/// The caller's choice of parts, and what it computed from them.
#[derive(Clone, Debug)]
pub struct Assembly {
    /// At least one, ascending.
    pub numbers: Vec<u32>,
    pub digests: Digests,
}
