//! Freeing the inodes that have no name and no holder. Nobody can get hold of one again.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt, stream};
use shoal_client::KeyRange;

use super::Server;
use crate::protocol::Level;
use crate::rows::{self, INODES, ORPHANS, Row};
use crate::{Error, Ino, Inode};

/// Few, so that a mass deletion leaves the disks to the clients.
const FILES_IN_FLIGHT: usize = 8;
const PAUSE: Duration = Duration::from_millis(500);
const PAUSES_MAX: u32 = 10;

impl Server {
    pub(super) async fn purge(&self) -> Result<Infallible, Error> {
        self.until_all_are_back().await;
        loop {
            let mut rest = Some(KeyRange::prefix(ORPHANS));
            while let Some(range) = rest {
                let orphans;
                (orphans, rest) = self.store.scan(&range).await?;
                // An unlink that a successor would not know of must not cost the file its bytes.
                self.store.journal.reach(self.store.journal.last()).await;
                let frees = stream::iter(&orphans).map(|(key, _)| self.free(rows::number(key, 0)));
                let mut frees = frees.buffer_unordered(FILES_IN_FLIGHT);
                while let Some(outcome) = frees.next().await {
                    if let Err(error) = outcome {
                        tracing::warn!("a deleted file keeps its space for now: {error}");
                        self.orphaned.notify_one();
                    }
                }
            }
            self.orphaned.notified().await;
            self.until_deletions_pause().await;
        }
    }

    /// Or for a few seconds, so that space comes back under deletions that never end.
    async fn until_deletions_pause(&self) {
        for _ in 0..PAUSES_MAX {
            self.host.sleep(PAUSE).await;
            if self.orphaned.notified().now_or_never().is_none() {
                return;
            }
        }
    }

    async fn free(&self, ino: Ino) -> Result<(), Error> {
        if self.leases.borrow().above(ino, Level::Nothing).next().is_some() {
            return Ok(());
        }
        let contents = self.contents.after(self.snapshots.borrow().newest());
        // Its last holder's end must be durable too, and so must the removal of any later snapshot.
        self.store.journal.reach(self.store.journal.last()).await;
        let key = rows::key(INODES, ino);
        let inode: Inode =
            self.store.load(&key).await?.as_ref().map(rows::inode).transpose()?.unwrap_or_default();
        if inode.links > 0 {
            return Err(Error::Damaged(format!(
                "inode {ino} has links, but is listed as an orphan"
            )));
        }
        contents.clear(ino, &inode.spans, 0..u64::MAX).await?;
        self.store.room().await;
        self.store
            .commit([key, rows::key(ORPHANS, ino)].map(|key| Row { key, value: None }).into());
        Ok(())
    }
}
