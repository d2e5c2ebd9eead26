//! Large objects that are made of others, end to end. The manifests are also the stored records.

use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;
use md5::{Digest, Md5};
use prost::Message;

use crate::limits::{LISTED_MAX, NESTING_MAX, SEGMENTS_MAX};
use crate::{Bucket, Buckets, Digests, Error, ListQuery, Object, Profile, Reader};

/// It lists its segments, or has a prefix.
#[derive(Clone, PartialEq, Eq, Message)]
pub struct Manifest {
    #[prost(message, repeated, tag = "1")]
    pub segments: Vec<Segment>,
    /// The segments are whatever objects have it at the time of a read.
    #[prost(message, optional, tag = "2")]
    pub prefix: Option<Prefix>,
}

#[derive(Clone, PartialEq, Eq, Message)]
pub struct Prefix {
    #[prost(string, tag = "1")]
    pub bucket: String,
    #[prost(bytes = "bytes", tag = "2")]
    pub prefix: Bytes,
}

/// A range of an object, which must still have this ETag and size when it is read.
#[derive(Clone, PartialEq, Eq, Message)]
pub struct Segment {
    #[prost(string, tag = "1")]
    pub bucket: String,
    #[prost(bytes = "bytes", tag = "2")]
    pub key: Bytes,
    #[prost(string, tag = "3")]
    pub etag: String,
    #[prost(uint64, tag = "4")]
    pub size: u64,
    #[prost(uint64, tag = "5")]
    pub start: u64,
    #[prost(uint64, tag = "6")]
    pub length: u64,
}

/// What a reader needs of a bucket that holds segments.
pub enum Need<'a> {
    List { prefix: &'a [u8] },
    Read { key: &'a [u8], object: &'a Object },
}

/// Whether the reader of a large object has the right.
pub type Warden = Rc<dyn Fn(&Profile, Need<'_>) -> bool>;

pub(crate) struct Chain {
    buckets: Buckets,
    segments: Vec<Segment>,
    warden: Warden,
    depth: usize,
}

impl Manifest {
    /// `None` for one with a prefix.
    pub(crate) fn listed_size(&self) -> Result<Option<u64>, Error> {
        let fits = |it: &Segment| it.start.checked_add(it.length).is_some_and(|end| end <= it.size);
        let add = |sum: u64, it: &Segment| sum.checked_add(it.length).filter(|_| fits(it));
        match (self.segments.iter().try_fold(0, add), &self.prefix) {
            (Some(size), None) => Ok(Some(size)),
            (_, Some(_)) if self.segments.is_empty() => Ok(None),
            _ => Err(Error::Invalid("a segment's range must lie within it".into())),
        }
    }
}

impl Object {
    /// If it has a manifest, makes it read as its segments. With a prefix, its size and its ETag then
    /// become theirs. Each segment is checked only when it is reached.
    pub async fn join(&mut self, warden: impl FnOnce() -> Warden) -> Result<(), Error> {
        if self.metadata.manifest.is_none() {
            return Ok(());
        }
        Box::pin(self.join_at(warden(), 1)).await
    }

    async fn join_at(&mut self, warden: Warden, depth: usize) -> Result<(), Error> {
        let Some(manifest) = &self.metadata.manifest else { return Ok(()) };
        if depth > NESTING_MAX {
            return Err(Error::BrokenSegment(format!(
                "segments nest more than {NESTING_MAX} deep"
            )));
        }
        let buckets = Buckets(self.gateway.clone());
        let segments = match &manifest.prefix {
            None => manifest.segments.clone(),
            // As a segment it is just its own bytes, since that is what listings say of it.
            Some(_) if depth > 1 => return Ok(()),
            Some(prefix) => {
                let segments = prefix.segments(&buckets, &warden).await?;
                let md5 = segments.iter().fold(Md5::new(), |md5, it| md5.chain_update(&it.etag));
                // The count tells S3's clients that it is no MD5 of the bytes.
                let etag = format!("{}-{}", hex::encode(md5.finalize()), segments.len());
                self.info.digests = Digests { etag, checksum: None };
                self.info.size = segments.iter().fold(0, |sum, it| it.length.saturating_add(sum));
                (self.info.part_count, self.parts) = (0, Vec::new());
                segments
            }
        };
        self.chain = Some(Rc::new(Chain { buckets, segments, warden, depth }));
        Ok(())
    }
}

async fn allows(warden: &Warden, bucket: &Bucket, need: Need<'_>) -> Result<bool, Error> {
    let profile = bucket.profile();
    let owner = bucket.buckets().recent_user(&profile.rules.owner).await?;
    Ok(!owner.is_some_and(|owner| owner.is_suspended) && warden(&profile, need))
}

impl Prefix {
    async fn segments(&self, buckets: &Buckets, warden: &Warden) -> Result<Vec<Segment>, Error> {
        let broken = |why| Error::BrokenSegment(format!("the segments in {:?} {why}", self.bucket));
        let bucket = match buckets.bucket(&self.bucket).await {
            Ok(it) if allows(warden, &it, Need::List { prefix: &self.prefix }).await? => it,
            Ok(_) | Err(Error::NoSuchBucket) => {
                return Err(broken("are missing, or may not be listed"));
            }
            Err(error) => return Err(error),
        };
        let mut query =
            ListQuery { prefix: self.prefix.clone(), limit: LISTED_MAX, ..Default::default() };
        let mut segments = Vec::new();
        loop {
            let listing = bucket.list(&query).await?;
            let now = buckets.0.host.wall();
            let live =
                listing.items.into_iter().filter(|(_, it)| it.expires.is_none_or(|at| now < at));
            segments.extend(live.map(|(key, info)| {
                let (bucket, etag, size) = (self.bucket.clone(), info.digests.etag, info.size);
                Segment { bucket, key, etag, size, start: 0, length: size }
            }));
            if segments.len() > SEGMENTS_MAX {
                return Err(broken("are too many"));
            }
            let Some(next) = listing.next else { return Ok(segments) };
            query.after = next;
        }
    }
}

impl Chain {
    async fn open(&self, segment: &Segment) -> Result<Object, Error> {
        let Segment { bucket, key, .. } = segment;
        let broken = |why| {
            Error::BrokenSegment(format!(
                "the segment {bucket}/{} {why}",
                String::from_utf8_lossy(key)
            ))
        };
        let find = self.buckets.visit(bucket, async |bucket| {
            let object = bucket.object(key).await?;
            let may_read =
                allows(&self.warden, bucket, Need::Read { key, object: &object }).await?;
            if may_read { Ok(object) } else { Err(Error::NoSuchKey) }
        });
        let mut object = match find.await {
            Err(Error::NoSuchBucket | Error::NoSuchKey | Error::DeleteMarker(..)) => {
                return Err(broken("is missing, or may not be read"));
            }
            object => object?,
        };
        if (&object.info.digests.etag, object.info.size) != (&segment.etag, segment.size) {
            return Err(broken("has changed"));
        }
        object.unlock(None).await?;
        object.join_at(self.warden.clone(), self.depth + 1).await?;
        Ok(object)
    }
}

pub(crate) struct ChainReader {
    chain: Rc<Chain>,
    /// The next segment to open, and what is wanted from its start on.
    next: usize,
    rest: Range<u64>,
    reader: Option<Reader>,
}

impl ChainReader {
    pub fn new(chain: Rc<Chain>, rest: Range<u64>) -> Self {
        Self { chain, next: 0, rest, reader: None }
    }

    pub async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        loop {
            if let Some(reader) = &mut self.reader
                && let Some(data) = reader.next().await?
            {
                return Ok(Some(data));
            }
            let segment = self.chain.segments.get(self.next).filter(|_| !self.rest.is_empty());
            let Some(segment @ &Segment { start, length, .. }) = segment else { return Ok(None) };
            if self.rest.start < length {
                let range = start + self.rest.start..start + self.rest.end.min(length);
                self.reader = Some(self.chain.open(segment).await?.reader(range));
            }
            self.rest =
                self.rest.start.saturating_sub(length)..self.rest.end.saturating_sub(length);
            self.next += 1;
        }
    }
}
