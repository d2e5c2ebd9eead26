//! The operations on objects.

use std::rc::Rc;

use bytes::Bytes;
use shoal_ops::{Answer, KeyRange, ObjectName, Page, Query, Refusal, Stat};
use shoal_ops::{Check, SnapshotId, Transaction, limits};
use shoal_placement::PoolId;

use crate::Error;
use crate::backend::Backend;
use crate::snapshots::Vantage;

/// The objects of one namespace of one pool.
///
/// Every call is linearizable, and a write is durable on every member of its placement group
/// when it returns. Calls that are in flight together have no order. [`query`](Self::query) and
/// [`transact`](Self::transact) can do everything; the rest are shorthand. Reading an absent
/// object gives [`Refusal::NotFound`], and writing one creates it.
#[derive(Clone)]
pub struct Namespace {
    pub(crate) backend: Rc<dyn Backend>,
    pub(crate) pool: PoolId,
    pub(crate) namespace: Bytes,
    pub(crate) vantage: Vantage,
}

/// Runs one query, whose answer must be of the given variant.
macro_rules! ask {
    ($self:ident, $name:ident, $query:expr, $variant:path) => {
        match $self.query($name, vec![$query]).await?.pop() {
            Some($variant(answer)) => Ok(answer),
            _ => unreachable!("`query` checks the kind of each answer"),
        }
    };
}

impl Namespace {
    pub fn pool(&self) -> PoolId {
        self.pool
    }

    /// Answers all the queries from one version of the object: one answer of the matching kind
    /// for each.
    pub async fn query(
        &self,
        name: impl AsRef<[u8]>,
        queries: Vec<Query>,
    ) -> Result<Vec<Answer>, Error> {
        let at = self.snapshot_read()?;
        limits::check_queries_at(&queries, at)?;
        self.backend.read(self.pool, self.object(name.as_ref())?, at, queries).await
    }

    /// Applies a transaction, at most once. Returns the object after it, or `None` if it is deleted.
    pub async fn transact(
        &self,
        name: impl AsRef<[u8]>,
        transaction: Transaction,
    ) -> Result<Option<Stat>, Error> {
        let Vantage::After(newest) = self.vantage else {
            return Err(Refusal::Invalid("a snapshot cannot be written".into()).into());
        };
        limits::check_transaction(&transaction)?;
        self.backend.write(self.pool, self.object(name.as_ref())?, newest, transaction).await
    }

    pub async fn stat(&self, name: impl AsRef<[u8]>) -> Result<Stat, Error> {
        ask!(self, name, Query::Stat, Answer::Stat)
    }

    /// Reads up to `length` bytes; fewer only at the object's end.
    pub async fn read(
        &self,
        name: impl AsRef<[u8]>,
        offset: u64,
        length: u64,
    ) -> Result<Bytes, Error> {
        ask!(self, name, Query::Data { offset, length }, Answer::Data)
    }

    pub async fn attribute(
        &self,
        name: impl AsRef<[u8]>,
        attribute: impl Into<Bytes>,
    ) -> Result<Option<Bytes>, Error> {
        ask!(self, name, Query::Attribute(attribute.into()), Answer::Value)
    }

    /// All attributes, in the order of their names.
    pub async fn attributes(&self, name: impl AsRef<[u8]>) -> Result<Vec<(Bytes, Bytes)>, Error> {
        ask!(self, name, Query::Attributes, Answer::Page).map(|page| page.pairs)
    }

    pub async fn pair(
        &self,
        name: impl AsRef<[u8]>,
        key: impl Into<Bytes>,
    ) -> Result<Option<Bytes>, Error> {
        ask!(self, name, Query::Pair(key.into()), Answer::Value)
    }

    /// The first pairs of a range. [`KeyRange::after`] gives the range of the next page.
    pub async fn pairs(
        &self,
        name: impl AsRef<[u8]>,
        range: KeyRange,
        limit: u32,
    ) -> Result<Page, Error> {
        ask!(self, name, Query::Pairs { range, limit }, Answer::Page)
    }

    pub async fn write(
        &self,
        name: impl AsRef<[u8]>,
        offset: u64,
        data: impl Into<Bytes>,
    ) -> Result<Stat, Error> {
        self.update(name, Transaction::new().write(offset, data)).await
    }

    /// Replaces the object's data. Its attributes and pairs stay.
    pub async fn write_whole(
        &self,
        name: impl AsRef<[u8]>,
        data: impl Into<Bytes>,
    ) -> Result<Stat, Error> {
        self.update(name, Transaction::new().truncate(0).write(0, data)).await
    }

    /// Adds bytes at the end. They stand just before the returned size.
    pub async fn append(
        &self,
        name: impl AsRef<[u8]>,
        data: impl Into<Bytes>,
    ) -> Result<Stat, Error> {
        self.update(name, Transaction::new().append(data)).await
    }

    pub async fn truncate(&self, name: impl AsRef<[u8]>, size: u64) -> Result<Stat, Error> {
        self.update(name, Transaction::new().truncate(size)).await
    }

    /// Makes a hole, which reads as zeros and takes no space. The size stays.
    pub async fn zero(
        &self,
        name: impl AsRef<[u8]>,
        offset: u64,
        length: u64,
    ) -> Result<Stat, Error> {
        self.update(name, Transaction::new().zero(offset, length)).await
    }

    /// Deletes the object, or gives [`Refusal::NotFound`].
    pub async fn delete(&self, name: impl AsRef<[u8]>) -> Result<(), Error> {
        match self.transact(name, Transaction::new().check(Check::Exists).delete()).await {
            Err(Error::Refused(Refusal::CheckFailed(_))) => Err(Refusal::NotFound.into()),
            other => other.map(drop),
        }
    }

    /// The names of all objects, in no useful order. One that exists throughout appears once.
    pub fn list(&self) -> Listing {
        Listing { namespace: self.clone(), last: Bytes::new() }
    }

    async fn update(
        &self,
        name: impl AsRef<[u8]>,
        transaction: Transaction,
    ) -> Result<Stat, Error> {
        let stat = self.transact(name, transaction).await?;
        Ok(stat.expect("`transact` checks that only a deletion leaves no object"))
    }

    pub(crate) fn object(&self, name: &[u8]) -> Result<ObjectName, Refusal> {
        let object = ObjectName::new(self.namespace.clone(), Bytes::copy_from_slice(name));
        limits::check_name(&object)?;
        Ok(object)
    }

    fn snapshot_read(&self) -> Result<SnapshotId, Refusal> {
        match self.vantage {
            Vantage::After(_) => Ok(SnapshotId::NONE),
            Vantage::At(SnapshotId::NONE) => {
                Err(Refusal::Invalid("snapshot ids begin at 1".into()))
            }
            Vantage::At(snapshot) => Ok(snapshot),
        }
    }
}

/// A list of names in progress.
pub struct Listing {
    namespace: Namespace,
    last: Bytes,
}

impl Listing {
    /// The next names, or `None` at the end. After an error it may be called again.
    pub async fn next_page(&mut self) -> Result<Option<Vec<Bytes>>, Error> {
        let Namespace { backend, pool, namespace, .. } = &self.namespace;
        let after = ObjectName::new(namespace.clone(), self.last.clone());
        let names = backend.list(*pool, after, self.namespace.snapshot_read()?).await?;
        let Some(last) = names.last() else { return Ok(None) };
        self.last = last.clone();
        Ok(Some(names))
    }
}
