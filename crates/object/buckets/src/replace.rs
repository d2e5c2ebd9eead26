//! Taking the place of whatever a key holds, and deleting.

use bytes::Bytes;
use shoal_table::{Batch, Table};

use crate::format::{Entry, decode};
use crate::limits::ATTEMPTS_MAX;
use crate::rows::{self, BODIES, ENTRIES, LAYOUTS, ORIGINS};
use crate::{Bucket, Condition, Error};

/// Plans the batches that clear a key under a condition, and queue the blobs that it had.
///
/// The first plan guesses that there are no blobs, and costs no read. So a new key, or one that holds
/// a tiny object, is written in one round trip.
pub(crate) struct Displacement<'a> {
    group: &'a Bytes,
    condition: &'a Condition,
    may_guess: bool,
}

impl<'a> Displacement<'a> {
    pub fn new(group: &'a Bytes, condition: &'a Condition) -> Self {
        let may_guess = matches!(condition, Condition::Always | Condition::Absent);
        Self { group, condition, may_guess }
    }

    /// The caller adds what becomes of the entry and the body, and asks again if a check fails.
    pub async fn plan(&mut self, table: &Table) -> Result<Batch, Error> {
        let group = self.group;
        let [stored, layout] = if std::mem::take(&mut self.may_guess) {
            [None, None]
        } else {
            table.get([(ENTRIES, group), (LAYOUTS, group)]).await?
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
        self.replace(&group, condition, |batch| {
            batch.remove(ENTRIES, &group).remove(BODIES, &group)
        })
        .await
    }

    /// Puts in a key's place something that has no blobs.
    pub(crate) async fn replace(
        &self,
        group: &Bytes,
        condition: &Condition,
        fill: impl Fn(Batch) -> Batch,
    ) -> Result<(), Error> {
        self.with_table(async |table| {
            let mut displacement = Displacement::new(group, condition);
            for _ in 0..ATTEMPTS_MAX {
                if try_apply(table, &fill(displacement.plan(table).await?)).await? {
                    return Ok(());
                }
            }
            Err(Error::contended())
        })
        .await
    }
}
