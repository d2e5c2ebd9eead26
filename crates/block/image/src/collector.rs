//! Frees the space of removed images and snapshots. Any number may run, and each step can be repeated.

use shoal_client::{Epoch, SnapshotId, Transaction};

use crate::catalog::Commit;
use crate::error::found;
use crate::grid::{self, for_each, object_name};
use crate::header::{self, Header};
use crate::timing::GRACE;
use crate::{Error, Images};

impl Images {
    /// Frees all that was removed before this call, once no reader can still be using it.
    pub async fn collect(&self) -> Result<(), Error> {
        let mut due = Vec::new();
        // One image that cannot be collected must not hold up the others.
        let mut outcome = Ok(());
        for (id, revision) in self.catalog.garbage().await? {
            match self.catalog.header(id).await {
                Ok(header) => due.extend(header.map(|header| (header, revision))),
                Err(error) => outcome = Err(error),
            }
        }
        if !due.is_empty() {
            self.host.sleep(GRACE).await;
        }
        for (header, revision) in due {
            outcome = outcome.and(self.collect_image(&header, revision).await);
        }
        outcome
    }

    async fn collect_image(&self, header: &Header, revision: u64) -> Result<(), Error> {
        if self.catalog.queued(header.id).await?.is_none() {
            return Ok(());
        }
        let has_pool = self.has_pool(header).await?;
        if has_pool {
            self.free(header).await?;
        }
        let commit = match header.is_removed || !has_pool {
            true => Commit::default().erase(header),
            false => Commit::default().collected(header.id, revision),
        };
        self.catalog.commit(commit).await.map(drop)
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
