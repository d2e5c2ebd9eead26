//! A bucket's configuration, and changing it for all gateways at once.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;
use shoal_access::{Acl, Ownership, Policy, PublicBlock};
use shoal_client::Transaction;

use crate::catalog::{self, is};
use crate::format::{Appointment, BucketRecord, Id, Stage, encode};
use crate::limits::CONFIGURATION_BYTES_MAX;
use crate::registry::chore;
use crate::{Bucket, Buckets, Error, LockSettings, Quota, Rule, Tag};

/// This is also the stored record.
#[derive(Clone, PartialEq, Eq, Message)]
pub struct Configuration {
    #[prost(enumeration = "Versioning", tag = "1")]
    pub versioning: i32,
    /// It needs versioning, and can never be taken away.
    #[prost(message, optional, tag = "2")]
    pub lock: Option<LockSettings>,
    #[prost(message, optional, tag = "3")]
    pub acl: Option<Acl>,
    /// As it was given.
    #[prost(string, optional, tag = "4")]
    pub policy: Option<String>,
    #[prost(message, optional, tag = "5")]
    pub block: Option<PublicBlock>,
    #[prost(enumeration = "Ownership", tag = "6")]
    pub ownership: i32,
    /// New objects are encrypted, whether or not their writers ask.
    #[prost(bool, tag = "7")]
    pub encrypts: bool,
    #[prost(message, repeated, tag = "8")]
    pub lifecycle: Vec<Rule>,
    /// It has held an object that expires. Once set, it stays.
    #[prost(bool, tag = "9")]
    pub has_expiries: bool,
    #[prost(message, required, tag = "10")]
    pub quota: Quota,
    #[prost(message, repeated, tag = "11")]
    pub tags: Vec<Tag>,
    /// What only one protocol reads, under names that start with the protocol's.
    #[prost(btree_map = "string, bytes", tag = "12")]
    pub documents: BTreeMap<String, Bytes>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Versioning {
    /// It has never been on.
    Off = 0,
    Enabled = 1,
    /// Writes replace the null version, and leave the others.
    Suspended = 2,
}

impl Configuration {
    pub(crate) fn check_after(&self, old: &Self) -> Result<(), Error> {
        if self.versioning() == Versioning::Off && old.versioning() != Versioning::Off {
            return Err(Error::BucketState("versioning can be suspended, but not turned off"));
        }
        if self.lock.is_none() && old.lock.is_some() {
            return Err(Error::BucketState("object lock cannot be turned off"));
        }
        if self.lock.is_some() && self.versioning() != Versioning::Enabled {
            return Err(Error::BucketState("object lock needs versioning to be enabled"));
        }
        if self.encoded_len() > CONFIGURATION_BYTES_MAX {
            let why =
                format!("a bucket's configuration takes at most {CONFIGURATION_BYTES_MAX} bytes");
            return Err(Error::Invalid(why));
        }
        let policy = self.policy.as_deref().map(Policy::parse).transpose();
        policy.map(drop).map_err(|error| Error::Invalid(error.to_string()))
    }

    /// Adds to a change of a bucket's record that its lifecycle is due, if it has any.
    pub(crate) fn schedule(&self, record: &BucketRecord, change: Transaction) -> Transaction {
        if self.lifecycle.is_empty() && !self.has_expiries {
            return change;
        }
        let appointment = Appointment { generation: record.generation, ..Appointment::default() };
        change.set_pair(catalog::appointment(record.id), encode(&appointment))
    }
}

impl Bucket {
    /// Replaces the configuration of this handle's profile. Once it returns, no gateway acts on the
    /// old one. If another change came first it fails, and [`Buckets::visit`] starts over.
    pub async fn configure(&self, mut new: Configuration) -> Result<(), Error> {
        let (buckets, profile) = (self.buckets(), self.profile());
        let (catalog, name, old) =
            (&buckets.0.catalog, &profile.rules.bucket, profile.configuration());
        new.has_expiries |= old.has_expiries;
        new.check_after(old)?;
        let BucketRecord { id, generation, .. } = profile.record;
        if new == *old {
            // A change that was cut short may not have reached the table: this one, or a later one.
            let stored = Some(profile.stored.clone());
            self.with_record(async { Ok(catalog.get(catalog::bucket(name)).await? == stored) })
                .await?;
            return buckets.advance(id, generation).await;
        }
        let record = BucketRecord {
            generation: profile.record.next_generation()?,
            ..profile.record.clone()
        };
        // Also on a full cluster, where access may have to be shut, or a rule set that frees space.
        let mut change = Transaction::new()
            .check(is(catalog::bucket(name), profile.stored.clone()))
            .set_pair(catalog::bucket(name), encode(&record))
            .remove_pair(catalog::configuration(name))
            .set_pair(catalog::configuration(name), encode(&new))
            .set_pair(catalog::chore(id), chore(Stage::Advancing, record.generation))
            .freeing();
        if (&new.lifecycle, new.has_expiries) != (&old.lifecycle, old.has_expiries) {
            change = new.schedule(&record, change.remove_pair(catalog::appointment(id)));
        }
        self.with_record(async { Ok(catalog.change(change).await?.is_none()) }).await?;
        buckets.advance(id, record.generation).await?;
        self.follow().await
    }
}

impl Buckets {
    /// Shuts older generations out of every shard.
    pub(crate) async fn advance(&self, id: Id, generation: u64) -> Result<(), Error> {
        let (key, stored) = (catalog::chore(id), chore(Stage::Advancing, generation));
        if self.0.catalog.get(key.clone()).await?.is_none() {
            return Ok(());
        }
        self.table(id, generation).advance().await?;
        let done = Transaction::new().check(is(key.clone(), stored)).remove_pair(key);
        self.0.catalog.change(done).await.map(drop)
    }
}
