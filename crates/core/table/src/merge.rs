//! Merging a shard into the one before it, its *heir*: offer it, absorb its rows, delete it, and thaw.
//!
//! An offer names one revision of the heir's header, and the heir's next change of header decides
//! it: either that is the one write which absorbs all the rows, or none ever will. So any number of
//! processes may take the steps at once. The rows are frozen from the offer until their old shard is
//! deleted, and so it does not matter which of the two answers a read.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use shoal_client::{Answer, KeyRange, Query, Transaction};

use crate::cache::Shard;
use crate::header::{Header, Next, Offer};
use crate::names::ShardId;
use crate::{Error, Table};

/// How long a merge may stand before others join in. They do not disturb it, so this can be short.
const PATIENCE: Duration = Duration::from_millis(100);

pub(crate) enum Outcome {
    Merged,
    /// It was called off, or somebody else has finished it.
    Overtaken,
}

impl Table {
    /// The two must be steady neighbours of one generation, and not sealed.
    pub(crate) async fn merge(&self, heir: &Shard, shard: &Shard) -> Result<Outcome, Error> {
        let offer = Some(Offer { heir: heir.id.0, revision: heir.header.revision });
        let header = Header { offer, ..shard.header.clone() };
        match self.swap(shard, header, Transaction::new()).await? {
            Some(offered) => {
                tracing::trace!(target: "rare", "a table shard is offered to its heir");
                self.conclude(offered).await
            }
            None => Ok(Outcome::Overtaken),
        }
    }

    /// The shard that holds `key`, at an instant when it is not merging.
    pub(crate) async fn clear_of_merges(&self, key: &Bytes) -> Result<Rc<Shard>, Error> {
        loop {
            let (shard, _) = self.find(key, &[]).await?;
            if !shard.header.is_merging() {
                return Ok(shard);
            }
            self.conclude(shard).await?;
        }
    }

    /// Concludes in the background a merge whose owner seems to be gone.
    pub(crate) fn conclude_if_overdue(&self, shard: &Rc<Shard>) {
        if !shard.header.is_merging()
            || self.shared.is_snapshot()
            || self.shared.host.now() - shard.step_seen <= PATIENCE
            || shard.notes.concluding.replace(true)
        {
            return;
        }
        let (table, shard) = (self.clone(), shard.clone());
        let work = async move {
            tracing::trace!(target: "rare", "an overdue table merge is helped");
            if let Err(error) = table.conclude(shard.clone()).await {
                tracing::debug!(shard = table.object(shard.id), %error, "a merge was interrupted");
                table.shared.host.sleep(PATIENCE).await;
            }
            shard.notes.concluding.set(false);
        };
        self.shared.host.spawn(work).detach();
    }

    /// Finishes or calls off the merge in which a shard was seen, on either side.
    pub(crate) async fn conclude(&self, shard: Rc<Shard>) -> Result<Outcome, Error> {
        let Some(offer) = shard.header.offer else { return self.release(shard).await };
        while let Some((heir, stat)) = self.weigh(ShardId(offer.heir)).await? {
            if heir.header.absorbed.as_ref().is_some_and(|it| it.shard == shard.id.0) {
                return self.release(heir).await;
            }
            if heir.header.revision != offer.revision {
                break;
            }
            if self.shared.shape.is_sparse(&stat) && heir.may_absorb(&shard) {
                match self.absorb(&heir, &shard).await {
                    Ok(Some(heir)) => return self.release(heir).await,
                    Ok(None) => {}
                    Err(error) => {
                        tracing::debug!(shard = self.object(shard.id), %error, "cannot merge")
                    }
                }
            }
            // Declines the offer, unless it has been taken. A full pool allows this.
            self.swap(&heir, heir.header.clone(), Transaction::new()).await?;
        }
        tracing::trace!(target: "rare", "a table merge is overtaken or called off");
        // A heir that takes an offer says so until the shard is deleted, and then this fails.
        self.amend(&shard, Header { offer: None, ..shard.header.clone() }).await?;
        Ok(Outcome::Overtaken)
    }

    /// The deciding step. `None` if there are too many rows, or the offer no longer stands.
    async fn absorb(&self, heir: &Shard, shard: &Shard) -> Result<Option<Rc<Shard>>, Error> {
        let limit = self.shared.shape.sparse_rows_max() as u32;
        let all = Query::Pairs { range: KeyRange::default(), limit };
        let Some((_, mut answers)) = self.ask(shard.id, &[all], None).await? else {
            return Ok(None);
        };
        let Some(Answer::Page(page)) = answers.pop() else {
            unreachable!("the client checks the kind of each answer")
        };
        if page.more {
            return Ok(None);
        }
        if shard.header.marked && !heir.header.marked {
            self.list_mark(heir.id).await?;
        }
        let header = Header {
            next: shard.header.next.clone(),
            marked: heir.header.marked || shard.header.marked,
            absorbed: Some(Next { start: shard.header.start.clone(), shard: shard.id.0 }),
            ..heir.header.clone()
        };
        let rows = page.pairs.into_iter();
        let fill = rows.fold(Transaction::new(), |fill, (key, value)| fill.set_pair(key, value));
        self.swap(heir, header, fill).await
    }

    /// Everything after absorbing.
    async fn release(&self, heir: Rc<Shard>) -> Result<Outcome, Error> {
        let absorbed = heir.header.absorbed.clone().expect("the shard is merging");
        let id = ShardId(absorbed.shard);
        self.confirm_absorbed(&heir, &absorbed).await?;
        tracing::trace!(target: "rare", "an absorbed table shard is deleted");
        self.shared.objects().transact(self.object(id), Transaction::new().delete()).await?;
        self.forget(&absorbed.start, id);
        let mut present = Some(heir);
        while let Some(heir) = present.filter(|it| it.header.absorbed.as_ref() == Some(&absorbed)) {
            present = self.amend(&heir, Header { absorbed: None, ..heir.header.clone() }).await?;
        }
        // A hint that is left over is removed by the first who follows it.
        drop(self.remove_hint(&absorbed).await);
        Ok(Outcome::Merged)
    }
}
