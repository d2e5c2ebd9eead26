//! Moving a version to another storage class. Its bytes go as they are stored, so no key is needed.

use shoal_table::Table;

use super::grounds::Grounds;
use crate::format::{Runs, decode, encode};
use crate::replace::try_apply;
use crate::rows::{self, LAYOUTS};
use crate::spool::Spool;
use crate::stored::Stored;
use crate::view::{View, Wanted};
use crate::{Bucket, Condition, Error, VersionId};

impl Bucket {
    pub(super) async fn transition(
        &self,
        key: &[u8],
        version: VersionId,
        class: &str,
        grounds: &Grounds<'_>,
    ) -> Result<(), Error> {
        let (group, pool) = (rows::group(key)?, self.buckets().pool_of(class).await?);
        let version = Some(version);
        let object = self.version(key, version).await?;
        Condition::Unchanged(grounds.stamp).check(Some(&object.info))?;
        let mut spool = None;
        if let Stored::Blobs(_) = object.stored {
            let size = object.stored.size();
            let spool =
                spool.insert(Spool::open(self.clone(), group.clone(), pool, Some(size)).await?);
            let mut reader = object.stored.reader(0..size);
            while let Some(data) = reader.next().await? {
                spool.write(data).await?;
            }
        }
        tracing::trace!(target: "rare", "a version moves to another class");
        let run = spool.as_ref().map(Spool::run);
        let plan = async |table: &Table| {
            let (versioning, wanted) = (self.versioning(table)?, Wanted::from(version));
            let mut view = View::read(table, versioning, &group, wanted, &[LAYOUTS]).await?;
            let mut found = view.object(version, 0)?;
            grounds.check(table, &view, &found).await?;
            let (entry, old_id) = (&mut found.entry, grounds.stamp.0);
            // The old blobs are queued and pinned under the old id.
            (entry.id, entry.class) = (run.map_or(old_id, |run| run.id), class.into());
            entry.revision = entry.revision.wrapping_add(1);
            let batch = view.rewrite(found.place, entry, &self.gateway().host);
            let Some((run, old)) = run.zip(found.layout) else { return Ok(batch) };
            let layout = encode(&Runs::from(vec![run]));
            let batch = batch.put(LAYOUTS, &rows::content(&group, entry.version), layout);
            Ok(rows::queue(batch, &group, old_id, &decode(&old)?))
        };
        match spool {
            Some(spool) => spool.commit(plan).await,
            None => {
                let relabel =
                    async |table: &Table| Ok(try_apply(table, &plan(table).await?).await?);
                self.with_table(relabel).await.map(drop)
            }
        }
    }
}
