//! Taking the place of whatever a key holds, and deleting.

use bytes::Bytes;
use shoal_table::{Batch, Table};

use crate::format::{Entry, decode};
use crate::limits::ATTEMPTS_MAX;
use crate::rows::{self, BODIES, ENTRIES, LAYOUTS, ORIGINS};
use crate::{Bucket, Condition, Error};

/// Plans the batches that clear a key under a condition, and queue the blobs that it had.
///
/// Unless the key has been looked at, the first plan guesses that there are no blobs, and costs no
/// read. So a new key, or one that holds a tiny object, is written in one round trip.
pub(crate) struct Displacement<'a> {
    group: &'a Bytes,
    condition: &'a Condition,
    /// The entry and the layout that the next plan takes for granted.
    assumed: Option<[Option<Bytes>; 2]>,
}

impl<'a> Displacement<'a> {
    pub fn new(group: &'a Bytes, condition: &'a Condition) -> Self {
        let may_guess = matches!(condition, Condition::Always | Condition::Absent);
        Self { group, condition, assumed: may_guess.then_some([None, None]) }
    }

    /// Reads the key, so that the next plan need not guess. False if it is absent.
    pub async fn look(&mut self, table: &Table) -> Result<bool, Error> {
        Ok(self.assumed.insert(self.read(table).await?)[0].is_some())
    }

    async fn read(&self, table: &Table) -> Result<[Option<Bytes>; 2], Error> {
        Ok(table.get([(ENTRIES, self.group), (LAYOUTS, self.group)]).await?)
    }

    /// The caller adds what becomes of the entry and the body, and asks again if a check fails.
    pub async fn plan(&mut self, table: &Table) -> Result<Batch, Error> {
        let group = self.group;
        let [stored, layout] = match self.assumed.take() {
            Some(rows) => rows,
            None => self.read(table).await?,
        };
        let entry: Option<Entry> = stored.as_ref().map(decode).transpose()?;
        self.condition.check(entry.as_ref().map(Entry::info).transpose()?.as_ref())?;
        let Some(layout) = layout else {
            return Ok(match self.condition {
                Condition::Always => Batch::new().check(LAYOUTS, group, None),
                _ => Batch::new().check(ENTRIES, group, stored),
            });
        };
        let entry = entry.ok_or_else(|| Error::Damaged("a key has blobs but no entry".into()))?;
        let batch = Batch::new().check(ENTRIES, group, stored);
        let batch = batch.remove(LAYOUTS, group).remove(ORIGINS, group);
        Ok(rows::queue(batch, group, entry.id, &decode(&layout)?))
    }

    /// Puts in the key's place something that has no blobs.
    pub async fn apply(
        mut self,
        table: &Table,
        fill: impl Fn(Batch) -> Batch,
    ) -> Result<(), Error> {
        for _ in 0..ATTEMPTS_MAX {
            if try_apply(table, &fill(self.plan(table).await?)).await? {
                return Ok(());
            }
        }
        Err(Error::contended())
    }
}

/// False if a check failed.
pub(crate) async fn try_apply(table: &Table, batch: &Batch) -> Result<bool, shoal_table::Error> {
    match table.apply(batch).await {
        Err(shoal_table::Error::CheckFailed(_)) => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

impl Bucket {
    /// With [`Condition::Always`], deleting an absent key succeeds.
    pub async fn delete(&self, key: &[u8], condition: &Condition) -> Result<(), Error> {
        let group = rows::group(key)?;
        self.with_table(async |table| {
            // Most objects have blobs, and a wrong guess would cost as much as a write.
            let mut displacement = Displacement::new(&group, condition);
            if !displacement.look(table).await? {
                return condition.check(None);
            }
            let clear = |batch: Batch| batch.remove(ENTRIES, &group).remove(BODIES, &group);
            displacement.apply(table, clear).await
        })
        .await
    }
}
