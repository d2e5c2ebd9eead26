//! The catalog: users, access keys and the names of buckets.
//!
//! They are the pairs of one object, so that a change to several is one transaction. It is small
//! beside the buckets, and requests find what they need of it in caches.

use bytes::Bytes;
use shoal_client::limits::PAGE_ITEMS_MAX;
use shoal_client::{Check, KeyRange, Namespace, Transaction};

use crate::format::Id;
use crate::limits::NAME_BYTES_MAX;
use crate::{Error, rows};

const CATALOG: &str = "catalog";

pub(crate) const USERS: &[u8] = b"u";
pub(crate) const CHORES: &[u8] = b"c";

fn key(kind: &[u8], name: impl AsRef<[u8]>) -> Bytes {
    [kind, name.as_ref()].concat().into()
}

pub(crate) fn user(id: &str) -> Bytes {
    key(USERS, id)
}

pub(crate) fn access_key(id: &str) -> Bytes {
    key(b"k", id)
}

pub(crate) fn bucket(name: &str) -> Bytes {
    key(b"b", name)
}

/// With an empty name, the prefix of all that a user owns.
pub(crate) fn owned(owner: &str, name: &str) -> Bytes {
    key(&key(b"o", rows::terminated(owner.as_bytes())), name)
}

/// There from before a bucket's table is created until after it is destroyed.
pub(crate) fn table(id: Id) -> Bytes {
    key(b"t", id.to_bytes())
}

pub(crate) fn chore(id: Id) -> Bytes {
    key(CHORES, id.to_bytes())
}

pub(crate) fn is(key: Bytes, value: impl Into<Option<Bytes>>) -> Check {
    Check::Pair { key, value: value.into() }
}

pub(crate) struct Catalog(pub Namespace);

impl Catalog {
    pub async fn get(&self, key: Bytes) -> Result<Option<Bytes>, Error> {
        // Such a name was never stored.
        if key.len() > 1 + NAME_BYTES_MAX {
            return Ok(None);
        }
        match self.0.pair(CATALOG, key).await {
            Err(error) if error.is_not_found() => Ok(None),
            value => Ok(value?),
        }
    }

    pub async fn list(&self, range: KeyRange, limit: usize) -> Result<Vec<(Bytes, Bytes)>, Error> {
        list(&self.0, CATALOG, range, limit).await
    }

    /// Returns the place of the check that failed, if one did.
    pub async fn change(&self, transaction: Transaction) -> Result<Option<usize>, Error> {
        match self.0.transact(CATALOG, transaction).await {
            Ok(_) => Ok(None),
            Err(error) => error.failed_check().map(Some).ok_or(error.into()),
        }
    }
}

/// The first pairs of a range of an object, which need not exist.
pub(crate) async fn list(
    objects: &Namespace,
    name: &str,
    mut range: KeyRange,
    limit: usize,
) -> Result<Vec<(Bytes, Bytes)>, Error> {
    let mut pairs = Vec::new();
    while pairs.len() < limit && !range.is_empty() {
        let wanted = (limit - pairs.len()).min(PAGE_ITEMS_MAX as usize) as u32;
        let page = match objects.pairs(name, range.clone(), wanted).await {
            Err(error) if error.is_not_found() => break,
            page => page?,
        };
        pairs.extend(page.pairs);
        let Some((last, _)) = pairs.last().filter(|_| page.more) else { break };
        range = range.after(last);
    }
    Ok(pairs)
}
