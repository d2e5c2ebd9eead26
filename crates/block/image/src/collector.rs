//! Frees the space of removed images and snapshots. Any number may run, and each step can be repeated.

use shoal_client::{Epoch, SnapshotId, Transaction};

use crate::catalog::Commit;
use crate::error::found;
use crate::grid::{self, for_each, object_name};
use crate::header::{self, Header};
use crate::timing::GRACE;
use crate::{Error, Images};

/// An image, and the revision that last left garbage in it.
type Entry = (u64, u64);

impl Images {
    /// Frees all that was removed before this call, once no reader can still be using it.
    pub async fn collect(&self) -> Result<(), Error> {
        let mut again = Vec::new();
        let outcome = self.collect_round(self.catalog.garbage().await?, &mut again).await;
        outcome.and(self.collect_round(again, &mut Vec::new()).await)
    }

    async fn collect_round(&self, queue: Vec<Entry>, again: &mut Vec<Entry>) -> Result<(), Error> {
        let mut due = Vec::new();
        // One image that cannot be collected must not hold up the others.
        let mut outcome = Ok(());
        for (id, revision) in queue {
            match self.catalog.header(id).await {
                Ok(header) => due.extend(header.map(|header| (header, revision))),
                Err(error) => outcome = Err(error),
            }
        }
        if !due.is_empty() {
            self.host.sleep(GRACE).await;
        }
        for (header, revision) in due {
            let collected = self.collect_image(&header, revision).await;
            outcome = outcome.and(collected.map(|entry| again.extend(entry)));
        }
        outcome
    }

    /// Returns a new entry if the writer must first hear that it has less to preserve.
    async fn collect_image(&self, header: &Header, revision: u64) -> Result<Option<Entry>, Error> {
        if self.catalog.queued(header.id).await?.is_none() {
            return Ok(None);
        }
        let has_pool = self.has_pool(header).await?;
        if has_pool {
            if header.preserves_garbage()
                && let Some(entry) = self.stop_preserving(header.id, revision).await?
            {
                return Ok(Some(entry));
            }
            self.free(header).await?;
        }
        let commit = match header.is_removed || !has_pool {
            true => Commit::default().erase(header),
            false => Commit::default().collected(header.id, revision),
        };
        self.catalog.commit(commit).await.map(|_| None)
    }

    /// Does nothing if a snapshot has been removed since `revision`, as that may still have readers.
    async fn stop_preserving(&self, id: u64, revision: u64) -> Result<Option<Entry>, Error> {
        while self.catalog.queued(id).await? == Some(revision)
            && let Some(old) = self.catalog.header(id).await?
        {
            let new = Header { retired: 0, revision: old.revision + 1, ..old.clone() };
            let commit = Commit::default().queued_at(id, revision).replace(&old, &new);
            if self.catalog.commit(commit).await?.is_ok() {
                return Ok(Some((id, new.revision)));
            }
        }
        Ok(None)
    }

    async fn free(&self, header: &Header) -> Result<(), Error> {
        self.client.heed_fence(Epoch(header.lock.fence_epoch));
        let objects = self.client.namespace(header.pool(), header::namespace(header.id));
        let keep: Vec<_> = header.snapshots.iter().map(|it| SnapshotId(it.id)).collect();
        let free = async |index| {
            let name = object_name(index);
            if header.last_snapshot > 0 {
                found(objects.forget(name, &keep, SnapshotId(header.last_snapshot)).await)?;
            }
            // Last, so that a listing finds the object for as long as anything is kept of it.
            if header.is_removed {
                objects.transact(name, Transaction::new().delete()).await?;
            }
            Ok(())
        };
        for_each(grid::list(&objects).await?, free).await
    }
}
