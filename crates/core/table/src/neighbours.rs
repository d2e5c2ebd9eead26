//! Reading and writing several groups in one request, where one shard happens to hold them all.
//!
//! A split may part them at any time, so the caller needs a way to do without.

use bytes::Bytes;

use crate::table::{pair_queries, values};
use crate::{Batch, Column, Error, Table};

impl Table {
    /// Where the key's shard starts, or did when it was last seen. Keys with the same answer are
    /// likely to be neighbours. It costs no request if the shard is cached.
    pub async fn shard_start(&self, key: &Bytes) -> Result<Bytes, Error> {
        Ok(self.locate(key).await?.header.start.clone())
    }

    /// Reads rows of any groups at one instant. `None` if they are not in one shard.
    pub async fn get_neighbours(
        &self,
        rows: &[(Column, &Bytes)],
    ) -> Result<Option<Vec<Option<Bytes>>>, Error> {
        let (first, last) = self.outer_groups(rows.iter().map(|(_, key)| *key))?;
        let (shard, answers) = self.read(&last, &pair_queries(rows)).await?;
        Ok((shard.header.start <= first).then(|| values(answers)))
    }

    /// As [`apply`](Self::apply), for a batch over any groups. False if they are not in one shard,
    /// and then nothing was changed.
    pub async fn apply_to_neighbours(&self, batch: &Batch) -> Result<bool, Error> {
        let (first, last) = self.outer_groups(batch.keys.iter())?;
        loop {
            // What is frozen reaches to the end of the shard, so the last group speaks for all.
            let shard = self.writable(&last, batch).await?;
            if shard.header.start > first {
                return Ok(false);
            }
            if self.try_apply(&shard, batch, &last).await? {
                return Ok(true);
            }
            self.find(&last, &[]).await?;
        }
    }

    /// The least and the greatest.
    fn outer_groups<'a>(
        &self,
        keys: impl Iterator<Item = &'a Bytes>,
    ) -> Result<(Bytes, Bytes), Error> {
        let groups = keys.map(|key| self.common_group([key].into_iter()));
        let groups = groups.collect::<Result<Vec<_>, _>>()?;
        let outer = groups.iter().min().cloned().zip(groups.iter().max().cloned());
        Ok(outer.unwrap_or_default())
    }
}
