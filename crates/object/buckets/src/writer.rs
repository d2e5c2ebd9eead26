//! Writing an object in one piece.

use bytes::Bytes;
use futures_util::future::try_join;
use shoal_table::{Batch, Table};

use crate::format::{Body, Entry, Runs, encode};
use crate::replace::Displacement;
use crate::rows::{self, BODIES, ENTRIES, LAYOUTS};
use crate::spool::Spool;
use crate::{Bucket, Condition, Digests, Error, Metadata, ObjectInfo};

/// An object being written. Dropping it stores nothing, and frees what it wrote.
pub struct Writer(Spool);

impl Bucket {
    /// Starts an object. `size_hint` only sizes buffers.
    pub fn writer(&self, key: &[u8], size_hint: Option<u64>) -> Result<Writer, Error> {
        Ok(Writer(Spool::new(self.clone(), rows::group(key)?, size_hint)))
    }
}

impl Writer {
    /// Waits while several blobs are in flight. If it fails or is dropped, so does the commit.
    pub async fn write(&mut self, data: Bytes) -> Result<(), Error> {
        self.0.write(data).await
    }

    pub async fn commit(
        self,
        digests: Digests,
        metadata: Metadata,
        condition: &Condition,
    ) -> Result<ObjectInfo, Error> {
        digests.check()?;
        metadata.check()?;
        let mut spool = self.0;
        let (run, group) = (spool.run(), spool.group.clone());
        let modified_ms = spool.bucket.gateway().wall_ms();
        let entry = Entry {
            id: run.id,
            size: run.size,
            modified_ms,
            digests: digests.into(),
            part_count: 0,
        };
        let inline = spool.take_inline()?;
        let body = Body { metadata: metadata.into(), data: inline.clone().unwrap_or_default() };
        let fill = |batch: Batch| {
            batch.put(ENTRIES, &group, encode(&entry)).put(BODIES, &group, encode(&body))
        };
        if inline.is_some() {
            let put =
                async |table: &Table| Displacement::new(&group, condition).apply(table, fill).await;
            spool.bucket.with_table(put).await?;
        } else {
            let layout = encode(&Runs::from(vec![run]));
            let (mut displacement, bucket) =
                (Displacement::new(&group, condition), spool.bucket.clone());
            // The key is read while the last blob is written, so replacing takes no longer than creating.
            let look = bucket.with_table(async |table| displacement.look(table).await);
            try_join(spool.flush(), look).await?;
            spool
                .commit(async |table| {
                    Ok(fill(displacement.plan(table).await?).put(LAYOUTS, &group, layout.clone()))
                })
                .await?;
        }
        entry.info()
    }
}
