//! The one object whose pairs describe all images, so that any change to them is atomic.

use bytes::Bytes;
use shoal_client::access::images::{CATALOG, name_key};
use shoal_client::{Answer, Check, KeyRange, Namespace, PoolId, Query, Transaction, limits};

use crate::Error;
use crate::error::found;
use crate::header::Header;

/// The first byte of a key. That of a [`name_key`] is `n`.
const HEADER: u8 = b'h';
const REVISION: u8 = b'r';
const CHILD: u8 = b'c';
const GARBAGE: u8 = b'g';

#[derive(Clone)]
pub(crate) struct Catalog(pub Namespace);

/// Why a commit changed nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Conflict {
    /// A header is no longer the one that was read.
    Stale,
    NameTaken,
    /// Of the snapshot with this id.
    Children(u64),
}

/// A transaction, and what the failure of each check means.
#[derive(Default)]
pub(crate) struct Commit {
    transaction: Transaction,
    conflicts: Vec<Conflict>,
}

fn key(kind: u8, numbers: &[u64]) -> Bytes {
    [kind].into_iter().chain(numbers.iter().flat_map(|number| number.to_be_bytes())).collect()
}

fn child_key(header: &Header) -> Option<Bytes> {
    header.parent().map(|parent| key(CHILD, &[parent.image, parent.snapshot, header.id]))
}

fn encode(number: u64) -> Bytes {
    number.to_be_bytes().to_vec().into()
}

/// The number in the last eight bytes.
fn decode(stored: &[u8]) -> Result<u64, Error> {
    let number = stored.last_chunk().map(|bytes| u64::from_be_bytes(*bytes));
    number.ok_or_else(|| Error::Damaged("the catalog of images has a malformed entry".into()))
}

/// With another id it would stand for another's objects, and with another revision no commit would hold.
fn parse_header(id: u64, stored: &[u8], revision: Option<&[u8]>) -> Result<Header, Error> {
    let header = Header::parse(stored)?;
    if header.id != id || revision != Some(&header.revision.to_be_bytes()[..]) {
        return Err(Error::Damaged(format!("the header of image {id:016x} belies the catalog")));
    }
    Ok(header)
}

impl Commit {
    fn check(mut self, check: Check, conflict: Conflict) -> Self {
        self.transaction.checks.push(check);
        self.conflicts.push(conflict);
        self
    }

    fn edit(self, edit: impl FnOnce(Transaction) -> Transaction) -> Self {
        Self { transaction: edit(self.transaction), ..self }
    }

    pub fn unchanged(self, header: &Header) -> Self {
        let (key, value) = (key(REVISION, &[header.id]), Some(encode(header.revision)));
        self.check(Check::Pair { key, value }, Conflict::Stale)
    }

    pub fn create(self, new: &Header) -> Self {
        let unused = Check::Pair { key: key(REVISION, &[new.id]), value: None };
        self.check(unused, Conflict::Stale).enter(None, new)
    }

    /// Keeps the names, the links to parents and the collector's queue in step with the header.
    pub fn replace(mut self, old: &Header, new: &Header) -> Self {
        self = self.unchanged(old).withdraw(old);
        let mut leaves_garbage = new.is_removed || new.retired != old.retired;
        for snapshot in old.snapshots.iter().filter(|it| new.snapshot(it.id).is_none()) {
            let children = KeyRange::prefix(&key(CHILD, &[old.id, snapshot.id]));
            self = self.check(Check::NoPairs(children), Conflict::Children(snapshot.id));
            leaves_garbage = true;
        }
        if leaves_garbage {
            self = self.edit(|it| it.set_pair(key(GARBAGE, &[new.id]), encode(new.revision)));
        }
        self.enter(Some(old), new)
    }

    /// Leaves no trace of the image.
    pub fn erase(self, old: &Header) -> Self {
        let keys = [REVISION, GARBAGE].map(|kind| key(kind, &[old.id]));
        let remove = |it| keys.into_iter().fold(it, Transaction::remove_pair);
        self.unchanged(old).withdraw(old).edit(remove)
    }

    /// Checks that no garbage has been queued since that revision.
    pub fn queued_at(self, image: u64, revision: u64) -> Self {
        let (key, value) = (key(GARBAGE, &[image]), Some(encode(revision)));
        self.check(Check::Pair { key, value }, Conflict::Stale)
    }

    pub fn collected(self, image: u64, revision: u64) -> Self {
        self.queued_at(image, revision).edit(|it| it.remove_pair(key(GARBAGE, &[image])))
    }

    /// Removing the header also gets a change past a full OSD, where it may be needed to free space.
    fn withdraw(self, old: &Header) -> Self {
        let name = (!old.is_removed).then(|| name_key(old.pool(), &old.name));
        let keys = [Some(key(HEADER, &[old.id])), name, child_key(old)].into_iter().flatten();
        self.edit(|it| keys.fold(it.freeing(), Transaction::remove_pair))
    }

    fn enter(mut self, old: Option<&Header>, new: &Header) -> Self {
        let name = name_key(new.pool(), &new.name);
        if old.is_none_or(|old| old.name != new.name) {
            self = self.check(Check::Pair { key: name.clone(), value: None }, Conflict::NameTaken);
        }
        let pairs = [
            Some((key(HEADER, &[new.id]), new.to_bytes())),
            Some((key(REVISION, &[new.id]), encode(new.revision))),
            (!new.is_removed).then(|| (name, encode(new.id))),
            child_key(new).map(|key| (key, Bytes::new())),
        ];
        self.edit(|it| pairs.into_iter().flatten().fold(it, |it, pair| it.set_pair(pair.0, pair.1)))
    }
}

impl Catalog {
    pub async fn commit(&self, commit: Commit) -> Result<Result<(), Conflict>, Error> {
        let Err(error) = self.0.transact(CATALOG, commit.transaction).await else {
            return Ok(Ok(()));
        };
        let conflict = error.failed_check().and_then(|place| commit.conflicts.get(place));
        conflict.map(|conflict| Err(*conflict)).ok_or(error.into())
    }

    pub async fn header(&self, id: u64) -> Result<Option<Header>, Error> {
        let queries = [HEADER, REVISION].map(|kind| Query::Pair(key(kind, &[id])));
        match found(self.0.query(CATALOG, queries.into()).await)?.as_deref() {
            Some([Answer::Value(Some(stored)), Answer::Value(revision)]) => {
                parse_header(id, stored, revision.as_deref()).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// Far smaller than the header, and so what open images poll.
    pub async fn revision(&self, id: u64) -> Result<Option<u64>, Error> {
        self.get(key(REVISION, &[id])).await?.map(|stored| decode(&stored)).transpose()
    }

    pub async fn find(&self, pool: PoolId, name: &str) -> Result<Option<Header>, Error> {
        let name_key = name_key(pool, name);
        while let Some(id) = self.get(name_key.clone()).await? {
            // Read together with the name, which may have passed to another image meanwhile.
            let number = decode(&id)?;
            let keys = [name_key.clone(), key(HEADER, &[number]), key(REVISION, &[number])];
            let queries = keys.map(Query::Pair);
            match &self.0.query(CATALOG, queries.into()).await?[..] {
                [Answer::Value(now), ..] if now.as_ref() != Some(&id) => {}
                [_, Answer::Value(Some(stored)), Answer::Value(revision)] => {
                    let header = parse_header(number, stored, revision.as_deref())?;
                    if header.pool() != pool || header.name != name {
                        return Err(Error::Damaged(format!(
                            "the name {name} leads to another image"
                        )));
                    }
                    return Ok(Some(header));
                }
                _ => return Err(Error::Damaged(format!("the image {name} has no header"))),
            }
        }
        Ok(None)
    }

    /// In order.
    pub async fn names(&self, pool: PoolId) -> Result<Vec<String>, Error> {
        let prefix = name_key(pool, "");
        let name = |(key, _): (Bytes, _)| String::from_utf8_lossy(&key[prefix.len()..]).into();
        Ok(self.scan(&prefix).await?.into_iter().map(name).collect())
    }

    /// The ids of a snapshot's clones.
    pub async fn children(&self, image: u64, snapshot: u64) -> Result<Vec<u64>, Error> {
        let links = self.scan(&key(CHILD, &[image, snapshot])).await?;
        links.iter().map(|(key, _)| decode(key)).collect()
    }

    /// Each image that has space to give back, and the revision that last added to it.
    pub async fn garbage(&self) -> Result<Vec<(u64, u64)>, Error> {
        let queue = self.scan(&[GARBAGE]).await?;
        queue.iter().map(|(key, value)| Ok((decode(key)?, decode(value)?))).collect()
    }

    /// `None` once a collector has been through the image.
    pub async fn queued(&self, id: u64) -> Result<Option<u64>, Error> {
        self.get(key(GARBAGE, &[id])).await?.map(|stored| decode(&stored)).transpose()
    }

    async fn get(&self, key: Bytes) -> Result<Option<Bytes>, Error> {
        Ok(found(self.0.pair(CATALOG, key).await)?.flatten())
    }

    async fn scan(&self, prefix: &[u8]) -> Result<Vec<(Bytes, Bytes)>, Error> {
        let (mut range, mut pairs) = (KeyRange::prefix(prefix), Vec::new());
        loop {
            let page = self.0.pairs(CATALOG, range.clone(), limits::PAGE_ITEMS_MAX).await;
            let page = found(page)?.unwrap_or_default();
            pairs.extend(page.pairs);
            match pairs.last() {
                Some((last, _)) if page.more => range = range.after(last),
                _ => return Ok(pairs),
            }
        }
    }
}
