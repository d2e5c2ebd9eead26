//! Creating, finding and deleting buckets.
//!
//! A bucket gets its name only once its table exists, and loses it only once the table is sealed.

use std::time::SystemTime;

use bytes::Bytes;
use shoal_client::{KeyRange, Transaction};
use shoal_table::{Column, Generation, Table};

use crate::catalog::{self, is};
use crate::format::{BucketRecord, Chore, Id, Reference, Stage, decode, encode, time};
use crate::limits::{ATTEMPTS_MAX, NAME_BYTES_MAX};
use crate::rows::{ENTRIES, VERSIONS};
use crate::user::check_name;
use crate::{Bucket, Buckets, Configuration, Error, User};

/// A bucket with no rows in these is empty.
const CONTENTS: [Column; 2] = [ENTRIES, VERSIONS];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BucketInfo {
    pub name: String,
    pub owner: String,
    pub created: SystemTime,
}

impl BucketRecord {
    fn info(self, name: &str) -> BucketInfo {
        BucketInfo { name: name.into(), owner: self.owner, created: time(self.created_ms) }
    }
}

pub(crate) fn chore(stage: Stage, generation: u64) -> Bytes {
    encode(&Chore { stage: stage.into(), generation })
}

impl Buckets {
    /// The protocol decides which names are good.
    pub async fn create_bucket(
        &self,
        name: &str,
        owner: &str,
        configuration: Configuration,
    ) -> Result<BucketInfo, Error> {
        configuration.check_after(&Configuration::default())?;
        check_name("the bucket's name", name)?;
        for _ in 0..ATTEMPTS_MAX {
            match self.resolve(name).await? {
                Some((other, _)) if other.owner == owner => return Err(Error::BucketAlreadyYours),
                Some(_) => return Err(Error::BucketExists),
                None => {}
            }
            if let Some(record) = self.try_create(name, owner, configuration.clone()).await? {
                return Ok(record.info(name));
            }
        }
        Err(Error::contended())
    }

    /// A collector removes what an attempt leaves if it fails or loses.
    async fn try_create(
        &self,
        name: &str,
        owner: &str,
        configuration: Configuration,
    ) -> Result<Option<BucketRecord>, Error> {
        let catalog = &self.0.catalog;
        let user = catalog.get(catalog::user(owner)).await?.ok_or(Error::NoSuchUser)?;
        if let Some(most) = decode::<User>(&user)?.buckets_max
            && self.buckets_of(owner, "", "", most as usize).await?.len() >= most as usize
        {
            return Err(Error::QuotaExceeded(format!("the user may have {most} buckets")));
        }
        let (id, created_ms) = (Id::random(&self.0.host), self.0.wall_ms());
        let record = BucketRecord { id, owner: owner.into(), created_ms, ..Default::default() };
        let begin = Transaction::new()
            .set_pair(catalog::table(id), encode(&Reference { name: name.into() }))
            .set_pair(catalog::chore(id), chore(Stage::Creating, 0));
        catalog.change(begin).await?;
        self.table(id, 0).create().await?;
        let publish = Transaction::new()
            .check(is(catalog::chore(id), chore(Stage::Creating, 0)))
            .check(is(catalog::bucket(name), None))
            .check(is(catalog::user(owner), user))
            .remove_pair(catalog::chore(id))
            .set_pair(catalog::bucket(name), encode(&record))
            .set_pair(catalog::owned(owner, name), encode(&record))
            .set_pair(catalog::configuration(name), encode(&configuration));
        let publish = configuration.schedule(&record, publish);
        Ok(catalog.change(publish).await?.is_none().then_some(record))
    }

    /// The first `limit` of all users' buckets whose names follow `after`.
    pub async fn all_buckets(&self, after: &str, limit: usize) -> Result<Vec<BucketInfo>, Error> {
        let range = KeyRange::prefix(catalog::BUCKETS).after(&catalog::bucket(after));
        let info = |(key, stored): &(Bytes, Bytes)| {
            Ok(decode::<BucketRecord>(stored)?.info(&String::from_utf8_lossy(&key[1..])))
        };
        self.0.catalog.list(range, limit).await?.iter().map(info).collect()
    }

    /// The first `limit` of a user's buckets whose names start with `prefix` and follow `after`.
    pub async fn buckets_of(
        &self,
        owner: &str,
        prefix: &str,
        after: &str,
        limit: usize,
    ) -> Result<Vec<BucketInfo>, Error> {
        if owner.len().max(prefix.len()) > NAME_BYTES_MAX {
            return Ok(Vec::new());
        }
        let skipped = catalog::owned(owner, "").len();
        let after = catalog::owned(owner, after);
        let after = &after[..after.len().min(skipped + NAME_BYTES_MAX)];
        let range = KeyRange::prefix(&catalog::owned(owner, prefix)).after(after);
        let info = |(key, stored): &(Bytes, Bytes)| {
            Ok(decode::<BucketRecord>(stored)?.info(&String::from_utf8_lossy(&key[skipped..])))
        };
        self.0.catalog.list(range, limit).await?.iter().map(info).collect()
    }

    /// The record of a name, and its stored form, once any deletion under way has been decided.
    pub(crate) async fn resolve(&self, name: &str) -> Result<Option<(BucketRecord, Bytes)>, Error> {
        for _ in 0..ATTEMPTS_MAX {
            let Some(stored) = self.0.catalog.get(catalog::bucket(name)).await? else {
                self.0.profiles.borrow_mut().remove(name);
                return Ok(None);
            };
            let record: BucketRecord = decode(&stored)?;
            if !record.deleting {
                return Ok(Some((record, stored)));
            }
            self.decide_deletion(name, record, stored).await?;
        }
        Err(Error::contended())
    }

    /// The record of the bucket with this id, if it has a name.
    pub(crate) async fn resolve_id(&self, id: Id) -> Result<Option<BucketRecord>, Error> {
        let Some(stored) = self.0.catalog.get(catalog::table(id)).await? else { return Ok(None) };
        let found = self.resolve(&decode::<Reference>(&stored)?.name).await?;
        Ok(found.map(|(record, _)| record).filter(|record| record.id == id))
    }

    async fn decide_deletion(
        &self,
        name: &str,
        record: BucketRecord,
        stored: Bytes,
    ) -> Result<(), Error> {
        let decision = Transaction::new().check(is(catalog::bucket(name), stored.clone()));
        let decision = match self.table(record.id, record.generation).seal(&CONTENTS).await {
            Ok(()) => decision
                .remove_pair(catalog::bucket(name))
                .remove_pair(catalog::configuration(name))
                .remove_pair(catalog::owned(&record.owner, name))
                .remove_pair(catalog::appointment(record.id))
                .set_pair(catalog::chore(record.id), chore(Stage::Deleted, record.generation)),
            Err(shoal_table::Error::Gone | shoal_table::Error::Stale) => {
                let decided = self.0.catalog.get(catalog::bucket(name)).await? != Some(stored);
                return if decided { Ok(()) } else { Err(Error::missing_table(name)) };
            }
            Err(shoal_table::Error::NotEmpty) => {
                let generation = record.next_generation()?;
                let kept = BucketRecord { generation, deleting: false, ..record };
                // The deletion's chore may have displaced one of these.
                decision
                    .freeing()
                    .set_pair(catalog::chore(kept.id), chore(Stage::Advancing, generation))
                    .set_pair(catalog::bucket(name), encode(&kept))
            }
            Err(error) => return Err(error.into()),
        };
        self.0.catalog.change(decision).await.map(drop)
    }

    pub(crate) fn table(&self, id: Id, generation: u64) -> Table {
        self.0.tables.table(&id.to_string(), Generation(generation))
    }
}

impl Bucket {
    /// Deletes the bucket with its unfinished uploads, if it holds no version of any object.
    pub async fn remove(&self) -> Result<(), Error> {
        let buckets = self.buckets();
        for _ in 0..ATTEMPTS_MAX {
            // Looking first spares the writers of a bucket that is plainly in use.
            let is_used = async |table: &Table| {
                let first = async |column| table.scan(column, KeyRange::default(), 1).next().await;
                Ok(first(ENTRIES).await?.is_some() || first(VERSIONS).await?.is_some())
            };
            if self.with_table(is_used).await? {
                return Err(Error::BucketNotEmpty);
            }
            let profile = self.profile();
            let (name, record) = (&profile.rules.bucket, &profile.record);
            let generation = record.next_generation()?;
            let deleting = BucketRecord { generation, deleting: true, ..record.clone() };
            let begin = Transaction::new()
                .check(is(catalog::bucket(name), profile.stored.clone()))
                .set_pair(catalog::bucket(name), encode(&deleting))
                .set_pair(catalog::chore(record.id), chore(Stage::Deleting, generation))
                .freeing();
            buckets.0.catalog.change(begin).await?;
            match self.follow().await {
                Err(Error::NoSuchBucket) => return Ok(()),
                followed => followed?,
            }
        }
        Err(Error::contended())
    }
}
