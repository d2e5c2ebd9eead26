//! The targets of a cluster, and the record of each of their disks: the pairs of one object.

use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use shoal_client::access::META_POOL;
use shoal_client::{Check, Client, KeyRange, Namespace, Transaction, Watch};
use shoal_image::{Images, Spec};
use shoal_io::Host;

use crate::scsi::BLOCK_BYTES;
use crate::target::{self, DISKS_MAX};
use crate::unit::Record;
use crate::{Admission, Disk, Error, Target};

const FORMAT: u8 = 1;
const OBJECT: &str = "catalog";
const TARGETS_MAX: usize = 1024;

/// Cheap to clone.
#[derive(Clone)]
pub struct Catalog {
    host: Host,
    objects: Namespace,
    pub(crate) images: Images,
}

fn target_key(name: &str) -> Bytes {
    format!("t{name}").into()
}

/// The key of its record, and the object of its notices.
fn disk_key(disk: Disk) -> Bytes {
    format!("d{:016x}.{:016x}", disk.image, disk.snapshot.unwrap_or(0)).into()
}

fn encode(message: &impl Message) -> Bytes {
    [vec![FORMAT], message.encode_to_vec()].concat().into()
}

fn decode<T: Message + Default>(stored: &[u8]) -> Result<T, Error> {
    match stored {
        [FORMAT, rest @ ..] => T::decode(rest).map_err(|_| Error::Damaged),
        [] | [0, ..] => Err(Error::Damaged),
        [format, ..] => Err(Error::NewerFormat(*format)),
    }
}

fn decode_target(stored: &[u8]) -> Result<Target, Error> {
    let target: Target = decode(stored)?;
    if target.is_within_bounds() { Ok(target) } else { Err(Error::Damaged) }
}

/// A later type of reservation must not pass for one that admits more.
fn decode_record(stored: &[u8]) -> Result<Record, Error> {
    let record: Record = decode(stored)?;
    match record.reservations.unknown_kind() {
        None if record.is_within_bounds() => Ok(record),
        None => Err(Error::Damaged),
        Some(kind) => Err(Error::Invalid(format!(
            "a disk has a reservation of type {kind}, which this version of Shoal does not know"
        ))),
    }
}

fn standing(key: Bytes, value: Option<Bytes>) -> Transaction {
    Transaction::new().check(Check::Pair { key, value })
}

impl Catalog {
    pub async fn open(host: &Host, client: &Client) -> Result<Self, Error> {
        Ok(Self {
            host: host.clone(),
            objects: client.namespace(client.pool_id(META_POOL).await?, "iscsi"),
            images: Images::new(host.clone(), client.clone()).await?,
        })
    }

    /// An image belongs to one target, so that its reservations bind all who reach it.
    pub async fn add(
        &self,
        name: &str,
        images: &[Spec],
        admission: Admission,
    ) -> Result<Target, Error> {
        let (name, admission) = (target::name(name)?, admission.normalized()?);
        let disks = self.disks(images).await?;
        let target = Target { id: self.host.random_u64(), name, disks, admission };
        if self.list().await?.len() >= TARGETS_MAX {
            return Err(Error::Invalid(format!("a cluster has at most {TARGETS_MAX} targets")));
        }
        let (key, record) = (target_key(&target.name), encode(&Record::new(target.id)));
        let mut addition = standing(key.clone(), None).set_pair(key, encode(&target));
        for key in target.disks.iter().copied().map(disk_key) {
            let is_free = Check::Pair { key: key.clone(), value: None };
            addition = addition.check(is_free).set_pair(key, record.clone());
        }
        match self.commit(addition).await? {
            Ok(()) => Ok(target),
            Err(0) => Err(Error::Exists(format!(
                "the target {} exists already; choose another name",
                target.name
            ))),
            Err(place) => Err(Error::Exists(format!(
                "{} belongs to another target; `shoal iscsi target ls` shows which",
                images[place - 1]
            ))),
        }
    }

    async fn disks(&self, images: &[Spec]) -> Result<Vec<Disk>, Error> {
        if !(1..=DISKS_MAX).contains(&images.len()) {
            return Err(Error::Invalid(format!("a target has 1 to {DISKS_MAX} images")));
        }
        let mut disks = Vec::new();
        for spec in images {
            let info = self.images.info(spec).await?;
            let shown = info.snapshots.iter().find(|it| Some(&it.name) == spec.snapshot.as_ref());
            let disk = Disk { image: info.id, snapshot: shown.map(|snapshot| snapshot.id) };
            if info.size < BLOCK_BYTES {
                return Err(Error::Invalid(format!("{spec} is smaller than one block; resize it")));
            } else if disks.contains(&disk) {
                return Err(Error::Invalid(format!("{spec} is named twice")));
            }
            disks.push(disk);
        }
        Ok(disks)
    }

    /// What the disk is called now, unless it has been removed.
    pub async fn spec(&self, disk: Disk) -> Result<Option<Spec>, Error> {
        Ok(self.images.locate(disk.image, disk.snapshot).await?)
    }

    pub async fn find(&self, name: &str) -> Result<Target, Error> {
        decode_target(&self.stored_target(name).await?.1)
    }

    /// In the order of their names.
    pub async fn list(&self) -> Result<Vec<Target>, Error> {
        let (mut range, mut targets) = (KeyRange::prefix(b"t"), Vec::new());
        loop {
            let page = match self.objects.pairs(OBJECT, range.clone(), TARGETS_MAX as u32).await {
                Err(error) if error.is_not_found() => return Ok(targets),
                page => page?,
            };
            for (key, value) in &page.pairs {
                targets.push(decode_target(value)?);
                range = range.after(key);
            }
            if !page.more {
                return Ok(targets);
            }
        }
    }

    /// It governs later logins.
    pub async fn set_admission(&self, name: &str, admission: Admission) -> Result<Target, Error> {
        let admission = admission.normalized()?;
        loop {
            let (key, old) = self.stored_target(name).await?;
            let target = Target { admission: admission.clone(), ..decode_target(&old)? };
            let change = standing(key.clone(), Some(old)).set_pair(key, encode(&target));
            if self.commit(change).await?.is_ok() {
                return Ok(target);
            }
        }
    }

    /// Its reservations go with it, and its sessions end within seconds. The images stay.
    pub async fn remove(&self, name: &str) -> Result<(), Error> {
        loop {
            let (key, old) = self.stored_target(name).await?;
            let disks = decode::<Target>(&old)?.disks.into_iter().map(disk_key);
            let removal = standing(key.clone(), Some(old)).remove_pair(key);
            if self.commit(disks.fold(removal, Transaction::remove_pair)).await?.is_ok() {
                return Ok(());
            }
        }
    }

    pub(crate) async fn record(&self, disk: Disk) -> Result<Record, Error> {
        decode_record(&self.pair(disk_key(disk)).await?.ok_or(Error::Unseated)?)
    }

    /// Changes a disk's record, atomically. `change` may run again, on a newer one.
    pub(crate) async fn amend<T>(
        &self,
        disk: Disk,
        change: impl Fn(&mut Record) -> Result<T, Error>,
    ) -> Result<(Record, T), Error> {
        loop {
            let key = disk_key(disk);
            let stored = self.pair(key.clone()).await?.ok_or(Error::Unseated)?;
            let old = decode_record(&stored)?;
            let mut new = old.clone();
            let value = change(&mut new)?;
            if new == old {
                return Ok((new, value));
            }
            new.revision = old.revision.checked_add(1).ok_or(Error::Damaged)?;
            // An initiator must be able to log in to a full cluster, and unmap.
            let change = standing(key.clone(), Some(stored)).set_pair(key, encode(&new)).freeing();
            if self.commit(change).await?.is_ok() {
                return Ok((new, value));
            }
        }
    }

    pub(crate) async fn watch(&self, disk: Disk) -> Result<Watch, Error> {
        Ok(self.objects.watch(disk_key(disk)).await?)
    }

    /// Returns the replies that came in time.
    pub(crate) async fn notify(
        &self,
        disk: Disk,
        notice: Bytes,
        patience: Duration,
    ) -> Result<Vec<Bytes>, Error> {
        let replies = self.objects.notify(disk_key(disk), notice, patience).await?;
        Ok(replies.into_iter().filter_map(|(_, reply)| reply).collect())
    }

    async fn stored_target(&self, name: &str) -> Result<(Bytes, Bytes), Error> {
        let absent = || Error::NoSuchTarget(name.into());
        let key = target_key(&target::name(name).map_err(|_| absent())?);
        Ok((key.clone(), self.pair(key).await?.ok_or_else(absent)?))
    }

    async fn pair(&self, key: Bytes) -> Result<Option<Bytes>, Error> {
        match self.objects.pair(OBJECT, key).await {
            Err(error) if error.is_not_found() => Ok(None),
            value => Ok(value?),
        }
    }

    /// The inner error is the place of the check that failed.
    async fn commit(&self, transaction: Transaction) -> Result<Result<(), usize>, Error> {
        match self.objects.transact(OBJECT, transaction).await {
            Ok(_) => Ok(Ok(())),
            Err(error) => error.failed_check().map(Err).ok_or(error.into()),
        }
    }
}
