//! Splitting a shard: record the intent, freeze the upper range, copy it to a fresh id, cede it, and
//! tidy up.
//!
//! Ceding is the one step that decides. Before it, whoever takes over starts again with another
//! child, so each child is created by a single write and filled by a single task, and a late step
//! can only touch a child that nothing will ever point to. After it, the steps can be repeated freely.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{try_join, try_join_all};
use shoal_client::limits::{METADATA_BYTES_MAX, REMOVED_PAIRS_MAX};
use shoal_client::{Check, KeyRange, Transaction};

use crate::cache::Shard;
use crate::header::{HEADER, Header, Next, Split};
use crate::names::ShardId;
use crate::{Column, Error, Table};

/// How long a split may last before another process takes it over. It doubles with each takeover,
/// so that on a slow cluster some copy gets to finish.
const PATIENCE: Duration = Duration::from_secs(1);
const PATIENCE_DOUBLINGS_MAX: u32 = 5;
/// The pause after a split that found nowhere to cut. After a failure the shard goes on growing, so
/// the pause starts short and doubles up to this.
const REST: Duration = Duration::from_secs(5);
const REST_DOUBLINGS: u32 = 8;
const COPIED_ROWS_MAX: u32 = 3000;

impl Table {
    /// Splits in the background, unless somebody else records the intent first.
    pub(crate) fn start_split(&self, shard: &Shard, inserted: &Bytes) {
        if !shard.header.is_merging() && self.shared.host.now() >= shard.notes.rests_until.get() {
            self.spawn_split(shard, Some(inserted.clone()));
        }
    }

    /// Finishes in the background a split whose owner seems to be gone, or is this process and
    /// was interrupted.
    pub(crate) fn help_if_overdue(&self, shard: &Shard) {
        let Some(split) = &shard.header.split else { return };
        let patience = PATIENCE * (1 << split.takeovers.min(PATIENCE_DOUBLINGS_MAX));
        let (now, notes) = (self.shared.host.now(), &shard.notes);
        let own = notes.child.get() == shard.header.child();
        if now - shard.step_seen > patience || own && now >= notes.rests_until.get() {
            tracing::trace!(target: "rare", "an overdue table split is helped");
            self.spawn_split(shard, None);
        }
    }

    fn spawn_split(&self, shard: &Shard, inserted: Option<Bytes>) {
        if self.shared.is_snapshot() || shard.notes.splitting.replace(true) {
            return;
        }
        let (table, notes) = (self.clone(), shard.notes.clone());
        let (id, stored) = (shard.id, shard.stored.clone());
        let work = async move {
            let outcome = async { table.split(table.record(id, &stored)?, inserted).await };
            let (outcome, failures) = (outcome.await, notes.failures.take());
            if let Err(error) = outcome {
                tracing::debug!(shard = table.object(id), %error, "a split was interrupted");
                notes.failures.set((failures + 1).min(REST_DOUBLINGS));
                let rest = REST / (1 << (REST_DOUBLINGS - failures));
                notes.rests_until.set(table.shared.host.now() + rest);
            }
            notes.splitting.set(false);
        };
        self.shared.host.spawn(work).detach();
    }

    async fn split(&self, shard: Rc<Shard>, inserted: Option<Bytes>) -> Result<(), Error> {
        let child = ShardId(self.shared.host.random_u64().max(1));
        let split = match shard.header.undecided_split() {
            Some(old) => Split {
                child: child.0,
                at: old.at.clone(),
                takeovers: old.takeovers.saturating_add(1),
            },
            None if shard.header.split.is_some() => return self.tidy(shard).await,
            None => Split { child: child.0, at: None, takeovers: 0 },
        };
        shard.notes.child.set(Some(child));
        let intent = Header { split: Some(split), ..shard.header.clone() };
        let Some(claimed) = self.swap(&shard, intent, Transaction::new()).await? else {
            return self.refresh(&shard).await.map(drop);
        };
        match self.move_range(claimed, child, inserted).await {
            Ok(Some(ceded)) => self.tidy(ceded).await,
            outcome => {
                tracing::trace!(target: "rare", "a table split is called off");
                // Thaw the range: if the pool is full, that lets deletions through.
                let thaw =
                    |old: &Header| owned(old, child).map(|_| Header { split: None, ..old.clone() });
                self.update(self.load(shard.id).await?, thaw).await?;
                self.discard(child).await?;
                shard.notes.rests_until.set(self.shared.host.now() + REST);
                outcome.map(drop)
            }
        }
    }

    /// Returns the shard once it has ceded, or `None` if it cannot be cut or the split was taken over.
    async fn move_range(
        &self,
        shard: Rc<Shard>,
        child: ShardId,
        inserted: Option<Bytes>,
    ) -> Result<Option<Rc<Shard>>, Error> {
        let at = match owned(&shard.header, child).and_then(|split| split.at.clone()) {
            Some(at) => Some(at),
            None => self.choose_cut(&shard, inserted.as_ref()).await?,
        };
        let Some(at) = at else { return Ok(None) };
        let freeze = |old: &Header| {
            let split = owned(old, child).filter(|split| split.at.is_none())?;
            let split = Some(Split { at: Some(at.clone()), ..split.clone() });
            Some(Header { split, ..old.clone() })
        };
        let frozen = self.update(shard, freeze).await?;
        if owned(&frozen.header, child).is_none() {
            return Ok(None);
        }
        self.copy(&frozen, child, &at).await?;
        let next = Some(Next { start: at, shard: child.0 });
        let cede =
            |old: &Header| owned(old, child).map(|_| Header { next: next.clone(), ..old.clone() });
        let ceded = self.update(frozen, cede).await?;
        Ok((ceded.header.next == next && ceded.header.child() == Some(child)).then_some(ceded))
    }

    async fn copy(&self, parent: &Shard, child: ShardId, at: &Bytes) -> Result<(), Error> {
        let header = Header {
            start: at.clone(),
            split: None,
            parent: Some(parent.id.0),
            ..parent.header.clone()
        };
        let (range, stored) = (header.range(), header.to_bytes());
        let create = Transaction::new().check(Check::Absent).set_attribute(HEADER, stored.clone());
        let create =
            async { Ok(self.shared.objects().transact(self.object(child), create).await?) };
        let (_, (columns, _)) = try_join(create, self.columns_in_use(parent.id, &range)).await?;
        let inactive = Check::Attribute { name: HEADER, value: Some(stored) };
        let copy = |column: Column| {
            self.copy_pairs(parent.id, child, &inactive, column.pair_range(&range))
        };
        try_join_all(columns.into_iter().map(copy)).await.map(drop)
    }

    async fn copy_pairs(
        &self,
        parent: ShardId,
        child: ShardId,
        inactive: &Check,
        range: KeyRange,
    ) -> Result<(), Error> {
        let objects = self.shared.objects();
        let read = |range| objects.pairs(self.object(parent), range, COPIED_ROWS_MAX);
        let mut next = Some(read(range.clone()).await?);
        while let Some(page) = next {
            let rest = page.pairs.last().filter(|_| page.more).map(|(key, _)| range.after(key));
            let fill = Transaction::new().check(inactive.clone());
            let fill = page.pairs.into_iter().fold(fill, |fill, (k, v)| fill.set_pair(k, v));
            let read_ahead = async {
                let Some(rest) = rest else { return Ok(None) };
                read(rest).await.map(Some)
            };
            (_, next) = try_join(objects.transact(self.object(child), fill), read_ahead).await?;
        }
        Ok(())
    }

    /// Everything after ceding. The parent keeps its record of the split until all of it is done.
    async fn tidy(&self, mut parent: Rc<Shard>) -> Result<(), Error> {
        let next = parent.header.next.clone().expect("a shard that has ceded has a successor");
        let child = ShardId(next.shard);
        parent.notes.child.set(Some(child));
        let successor = self.load(child).await?;
        if successor.header.start != next.start {
            return Err(Error::Damaged(format!("{} is out of order", self.object(child))));
        }
        self.activate(successor).await?;
        self.add_hint(&next).await?;
        if parent.header.marked {
            self.list_mark(child).await?;
        }
        let moved = KeyRange { start: next.start, end: None };
        while parent.header.child() == Some(child) {
            let header = Header { split: None, ..parent.header.clone() };
            let swapped = match self.removal(&parent, &moved).await? {
                Some(removal) => self.swap(&parent, header, removal).await?,
                None => None,
            };
            parent = match swapped {
                Some(swapped) => swapped,
                None => self.load(parent.id).await?,
            };
        }
        Ok(())
    }

    /// Removes moved rows until a single transaction can remove the rest, and returns that. `None`
    /// if the header has changed.
    async fn removal(
        &self,
        parent: &Shard,
        moved: &KeyRange,
    ) -> Result<Option<Transaction>, Error> {
        let (objects, id) = (self.shared.objects(), parent.id);
        loop {
            let (columns, stat) = self.columns_in_use(id, moved).await?;
            let mut ranges = columns.into_iter().map(|column| column.pair_range(moved));
            if stat.pair_count <= REMOVED_PAIRS_MAX as u64
                && stat.pair_bytes <= METADATA_BYTES_MAX as u64
            {
                return Ok(Some(ranges.fold(Transaction::new(), Transaction::remove_pairs)));
            }
            let Some(range) = ranges.next() else { return Ok(Some(Transaction::new())) };
            let page = objects.pairs(self.object(id), range, COPIED_ROWS_MAX).await?;
            // By the time that this lands, a merge may have brought the range back.
            let remove = Transaction::new().check(parent.unchanged());
            let remove = page.pairs.into_iter().fold(remove, |all, (key, _)| all.remove_pair(key));
            match objects.transact(self.object(id), remove).await {
                Err(error) if error.failed_check().is_some() => return Ok(None),
                outcome => outcome?,
            };
        }
    }
}

/// The header's split, if it is still undecided and still fills `child`.
fn owned(header: &Header, child: ShardId) -> Option<&Split> {
    header.undecided_split().filter(|split| split.child == child.0)
}
