//! Finding an object, and streaming its bytes.

use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;
use shoal_table::Column;

use crate::cipher::{Opener, sealed_size};
use crate::composite::{Chain, ChainReader};
use crate::format::{Body, Origin, Runs, Seal, decode};
use crate::gateway::Gateway;
use crate::rows::{self, BODIES, LAYOUTS, ORIGINS};
use crate::stored::{Stored, StoredReader};
use crate::view::{Found, View};
use crate::{Bucket, Encryption, Error, Metadata, ObjectInfo, Part, SecretKey, VersionId};

/// One version of an object. It stays readable while this or a reader of it is held.
pub struct Object {
    pub info: ObjectInfo,
    pub metadata: Metadata,
    pub encryption: Option<Encryption>,
    /// In order. There are none unless they were asked for, and it came from a multipart upload.
    pub parts: Vec<Part>,
    pub(crate) gateway: Rc<Gateway>,
    pub(crate) stored: Stored,
    pub(crate) chain: Option<Rc<Chain>>,
    seal: Option<Seal>,
    key: Option<SecretKey>,
}

impl Bucket {
    /// Finds the latest version of an object. Without versioning that is one read.
    pub async fn object(&self, key: &[u8]) -> Result<Object, Error> {
        self.version(key, None).await
    }

    /// Finds that version, or with `None` the latest.
    pub async fn version(&self, key: &[u8], version: Option<VersionId>) -> Result<Object, Error> {
        self.find(key, version, &[BODIES, LAYOUTS]).await
    }

    pub async fn version_with_parts(
        &self,
        key: &[u8],
        version: Option<VersionId>,
    ) -> Result<Object, Error> {
        self.find(key, version, &[BODIES, LAYOUTS, ORIGINS]).await
    }

    async fn find(
        &self,
        key: &[u8],
        version: Option<VersionId>,
        columns: &[Column],
    ) -> Result<Object, Error> {
        let group = rows::group(key)?;
        let read = self.with_table(async |table| {
            let versioning = self.versioning(table)?;
            View::read(table, versioning, &group, version.into(), columns).await
        });
        let gateway = self.gateway().clone();
        let Found { entry, body, layout, origin, .. } =
            read.await?.object(version, gateway.wall_ms())?;
        let Body { metadata, data, seal } = decode(&body.unwrap_or_default())?;
        let stored = match layout {
            None => Stored::Inline(data),
            Some(layout) => Stored::pinned(&gateway, entry.id, decode::<Runs>(&layout)?.runs),
        };
        let sizes = seal.iter().flat_map(|seal| &seal.stretches).map(|stretch| stretch.size);
        let sum = |sizes: &mut dyn Iterator<Item = u64>| sizes.fold(0, u64::saturating_add);
        let is_whole = match seal {
            None => stored.size() == entry.own_size(),
            Some(_) => {
                sum(&mut sizes.clone()) == entry.own_size()
                    && sum(&mut sizes.map(sealed_size)) == stored.size()
            }
        };
        if !is_whole {
            let why = format!("an object of {} bytes has {} stored", entry.size, stored.size());
            return Err(Error::Damaged(why));
        }
        let (info, encryption) = (entry.info()?, seal.as_ref().map(Seal::encryption).transpose()?);
        let parts = origin.map(|origin| decode::<Origin>(&origin)?.parts(&info)).transpose()?;
        let (metadata, parts) = (entry.metadata(metadata)?, parts.unwrap_or_default());
        let listed_size = metadata.manifest.as_ref().and_then(|it| it.listed_size().ok()?);
        let lists_segments = metadata.manifest.as_ref().is_some_and(|it| it.prefix.is_none());
        if (entry.is_composite || lists_segments) && listed_size != Some(entry.size) {
            let why = format!("the segments of an object do not come to its {} bytes", entry.size);
            return Err(Error::Damaged(why));
        }
        Ok(Object {
            info,
            metadata,
            encryption,
            parts,
            gateway,
            stored,
            chain: None,
            seal,
            key: None,
        })
    }
}

impl Object {
    /// Must come before reading an object that may be encrypted. The key is a client's own.
    pub async fn unlock(&mut self, key: Option<&SecretKey>) -> Result<(), Error> {
        if self.seal.is_some() || key.is_some() {
            let key = Box::pin(self.gateway.unseal(self.seal.as_ref(), key)).await?;
            if let Some((key, seal)) = key.as_ref().zip(self.seal.as_ref()) {
                key.check_stretches(seal)?;
            }
            self.key = key;
        }
        Ok(())
    }

    /// Reads the part of `range` that lies within the object.
    pub fn reader(&self, range: Range<u64>) -> Reader {
        let range = range.start..range.end.min(self.info.size);
        Reader(match (&self.chain, &self.seal, &self.key) {
            (Some(chain), ..) => Source::Chain(Box::new(ChainReader::new(chain.clone(), range))),
            _ if self.stored.size() == 0 && self.info.size > 0 => {
                Source::Failed(Error::Invalid("the object's segments have not been joined".into()))
            }
            (_, None, _) => Source::Plain(self.stored.reader(range)),
            (_, Some(_), None) => Source::Failed(Error::KeyMissing),
            (_, Some(seal), Some(key)) => {
                let (opener, stored) = Opener::new(key, seal, range);
                Source::Sealed(self.stored.reader(stored), opener, Bytes::new())
            }
        })
    }
}

/// A range of an object's bytes, in order.
pub struct Reader(Source);

enum Source {
    Plain(StoredReader),
    /// With the bytes that have yet to be opened.
    Sealed(StoredReader, Box<Opener>, Bytes),
    Chain(Box<ChainReader>),
    Failed(Error),
}

impl Reader {
    /// The next bytes, or `None` once the whole range has been returned. Cancel-safe.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        self.0.next().await.inspect_err(|error| self.0 = Source::Failed(error.clone()))
    }
}

impl Source {
    async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        match self {
            Self::Plain(stored) => stored.next().await,
            Self::Sealed(stored, opener, input) => loop {
                if input.is_empty() {
                    let Some(more) = stored.next().await? else { return Ok(None) };
                    *input = more;
                }
                if let Some(data) = opener.take(input)? {
                    return Ok(Some(data));
                }
            },
            Self::Chain(chain) => Box::pin(chain.next()).await,
            Self::Failed(error) => Err(error.clone()),
        }
    }
}
