//! Deleting objects: whole tables, the children of splits that were called off, and whatever a late
//! write has created after its time.

use std::collections::BTreeMap;

use bytes::Bytes;
use shoal_client::Transaction;

use crate::header::Header;
use crate::names::{self, ShardId};
use crate::{Error, Generation, Table, Tables};

/// Tables of which a sweep remembers whether they are wanted.
const VERDICTS_MAX: usize = 100_000;

impl Table {
    /// Deletes the table, whatever it holds. It may be repeated, also after an interruption.
    pub async fn destroy(&self) -> Result<(), Error> {
        let mut chain = Vec::new();
        let mut next = Some(Bytes::new());
        while let Some(key) = &next {
            let shard = match self.clear_of_merges(key).await {
                Err(Error::Gone) => break,
                shard => shard?,
            };
            // Sealed first, so that no shard splits or merges behind the walk.
            let generation = shard.header.generation.max(self.generation.0);
            let sealed = Header { sealed: true, generation, ..self.raised(&shard.header) };
            if sealed == shard.header
                || self.swap(&shard, sealed, Transaction::new()).await?.is_some()
            {
                chain.push(shard.id);
                next = shard.header.range().end;
            }
        }
        // From the end, so that what an interruption leaves can still be reached.
        let shards = chain.into_iter().rev().map(|id| self.object(id));
        for name in [names::directory(&self.name)].into_iter().chain(shards) {
            self.shared.objects().transact(name, Transaction::new().delete()).await?;
        }
        Ok(())
    }

    /// Deletes a shard if it is the child of a split that was called off.
    pub(crate) async fn discard(&self, id: ShardId) -> Result<(), Error> {
        let child = match self.load(id).await {
            Err(Error::Gone) => return Ok(()),
            child => child?,
        };
        let Some(parent) = child.header.parent else { return Ok(()) };
        match self.load(ShardId(parent)).await {
            Ok(parent) if parent.header.child() == Some(id) => return Ok(()),
            Ok(_) | Err(Error::Gone) => {}
            Err(error) => return Err(error),
        }
        if self.is_in_chain(&child).await? {
            return Ok(());
        }
        // If the parent has let go because the split is done, the child was activated before that.
        let delete = Transaction::new().check(child.unchanged()).delete();
        match self.shared.objects().transact(self.object(id), delete).await {
            Err(error) if error.failed_check().is_none() => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// A failure leaves the child to the sweep.
    pub(crate) fn discard_soon(&self, id: ShardId) {
        let table = self.clone();
        self.shared.host.spawn(async move { table.discard(id).await }).detach();
    }

    async fn sweep_shard(&self, id: ShardId) -> Result<(), Error> {
        let Some((shard, stat)) = self.weigh(id).await? else { return Ok(()) };
        self.help_if_overdue(&shard);
        if shard.header.parent.is_some() {
            return self.discard(id).await;
        }
        if shard.header.is_merging() || self.shared.shape.is_sparse(&stat) {
            self.merge_soon(&shard);
        }
        Ok(())
    }
}

impl Tables {
    /// Deletes the objects that crashes and late writes have left, and finishes splits that were
    /// already under way at the last sweep. Merges that were missed or cut short follow in the
    /// background. It reads every shard's header, so run it rarely. `wanted` must hold for a table
    /// from before its creation; once it does not, the table is deleted.
    pub async fn sweep<E: From<Error>>(
        &self,
        wanted: impl AsyncFn(&str) -> Result<bool, E>,
    ) -> Result<(), E> {
        let mut verdicts = BTreeMap::new();
        let mut listing = self.0.objects().list();
        let mut outcome = Ok(());
        while let Some(page) = listing.next_page().await.map_err(Error::from)? {
            if verdicts.len() > VERDICTS_MAX {
                verdicts.clear();
            }
            for name in page {
                // One object that cannot be read must not hide those after it.
                outcome = outcome.and(self.sweep_object(&name, &wanted, &mut verdicts).await);
            }
        }
        outcome
    }

    async fn sweep_object<E: From<Error>>(
        &self,
        name: &[u8],
        wanted: &impl AsyncFn(&str) -> Result<bool, E>,
        verdicts: &mut BTreeMap<String, bool>,
    ) -> Result<(), E> {
        let shard = names::parse_shard(name);
        let Some(table) = shard.map(|(table, _)| table).or(names::parse_directory(name)) else {
            return Ok(());
        };
        if !verdicts.contains_key(table) {
            verdicts.insert(table.into(), wanted(table).await?);
        }
        if !verdicts[table] {
            self.0
                .objects()
                .transact(name, Transaction::new().delete())
                .await
                .map_err(Error::from)?;
        } else if let Some((_, id)) = shard {
            match self.table(table, Generation::default()).sweep_shard(id).await {
                Ok(()) | Err(Error::Gone) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}
