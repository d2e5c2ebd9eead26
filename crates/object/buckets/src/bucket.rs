//! The handle on a bucket, and the cache behind it.
//!
//! The cache never expires. Instead, the table refuses a handle whose bucket has been deleted or has
//! changed, and the operation then starts over with the name looked up again.

use std::cell::RefCell;
use std::rc::Rc;

use shoal_table::Table;

use crate::format::BucketRecord;
use crate::gateway::Gateway;
use crate::limits::ATTEMPTS_MAX;
use crate::{Buckets, Error};

const CACHED_BUCKETS_MAX: usize = 50_000;

/// What a name stood for when it was last looked up.
pub(crate) struct Opened {
    name: String,
    record: BucketRecord,
    table: Table,
}

/// A bucket, opened for its owner.
#[derive(Clone)]
pub struct Bucket {
    buckets: Buckets,
    opened: RefCell<Rc<Opened>>,
}

impl Buckets {
    /// A user's own bucket, usually from a cache; [`Error::NotOwner`] if it is another's. Every
    /// operation on the result confirms that it still exists and is the user's.
    pub async fn bucket(&self, name: &str, user: &str) -> Result<Bucket, Error> {
        let cached = self.0.opened.borrow().get(name).cloned();
        let opened = match cached {
            Some(opened) if opened.record.owner == user => opened,
            _ => self.look_up(name, user).await?,
        };
        Ok(Bucket { buckets: self.clone(), opened: RefCell::new(opened) })
    }

    async fn look_up(&self, name: &str, user: &str) -> Result<Rc<Opened>, Error> {
        let (record, _) = self.resolve(name).await?.ok_or(Error::NoSuchBucket)?;
        let table = self.table(record.id, record.generation);
        let opened = Rc::new(Opened { name: name.into(), record, table });
        let mut cache = self.0.opened.borrow_mut();
        if cache.len() >= CACHED_BUCKETS_MAX {
            cache.clear();
        }
        cache.insert(name.into(), opened.clone());
        if opened.record.owner == user { Ok(opened) } else { Err(Error::NotOwner) }
    }
}

impl Bucket {
    pub(crate) fn gateway(&self) -> &Rc<Gateway> {
        &self.buckets.0
    }

    /// Runs an operation on the table, and again if the table turns out not to be the bucket's.
    pub(crate) async fn with_table<T>(
        &self,
        mut operation: impl AsyncFnMut(&Table) -> Result<T, Error>,
    ) -> Result<T, Error> {
        for _ in 0..ATTEMPTS_MAX {
            let old = self.opened.borrow().clone();
            match operation(&old.table).await {
                Err(Error::NoSuchBucket) => {}
                outcome => return outcome,
            }
            let new = self.buckets.look_up(&old.name, &old.record.owner).await?;
            if new.record == old.record {
                return Err(Error::missing_table(&old.name));
            }
            self.opened.replace(new);
        }
        Err(Error::contended())
    }
}
