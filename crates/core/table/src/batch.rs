//! Atomic, conditional writes within one group.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use shoal_client::{Change, Check, Edit, KeyRange, Transaction};

use crate::cache::Shard;
use crate::{Column, Error, Table};

/// How long a write waits for a frozen range before it gives up.
const FROZEN_WAIT_MAX: Duration = Duration::from_secs(120);
/// One request of [`Table::write_each`] ends with the row that passes either.
const BULK_ROWS_MAX: usize = 1000;
const BULK_BYTES: usize = 192 << 10;
const POLL_MIN: Duration = Duration::from_millis(2);
const POLL_MAX: Duration = Duration::from_millis(100);

/// Checks and changes to the rows of one group, applied all or not at all.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub(crate) keys: Vec<Bytes>,
    checks: Vec<Check>,
    changes: Vec<Change>,
    grows: bool,
    shrinks: bool,
    marks: bool,
    frees_space: bool,
}

impl Batch {
    pub fn new() -> Self {
        Self::default()
    }

    /// Requires a row to have this value; `None` means that it is absent.
    pub fn check(mut self, column: Column, key: &Bytes, value: Option<Bytes>) -> Self {
        self.keys.push(key.clone());
        self.checks.push(Check::Pair { key: column.pair_key(key), value });
        self
    }

    /// The place that the next check would have in [`Error::CheckFailed`].
    pub fn check_count(&self) -> usize {
        self.checks.len()
    }

    pub fn put(mut self, column: Column, key: &Bytes, value: impl Into<Bytes>) -> Self {
        self.grows = true;
        self.keys.push(key.clone());
        let edit = Edit::SetPair { key: column.pair_key(key), value: value.into() };
        self.changes.push(Change::Edit(edit));
        self
    }

    pub fn remove(mut self, column: Column, key: &Bytes) -> Self {
        self.shrinks = true;
        self.keys.push(key.clone());
        self.changes.push(Change::Edit(Edit::RemovePair(column.pair_key(key))));
        self
    }

    /// Removes the rows whose keys start with `prefix`, which must lie within the group. The
    /// client's [`limits`](shoal_client::limits) bound their number and the size of their keys.
    pub fn remove_prefix(mut self, column: Column, prefix: &Bytes) -> Self {
        self.shrinks = true;
        self.keys.extend([prefix.clone(), [prefix, &[u8::MAX][..]].concat().into()]);
        self.changes.push(Change::RemovePairs(column.pair_range(&KeyRange::prefix(prefix))));
        self
    }

    /// Makes sure that whichever shard holds these rows is among the [`marks`](crate::Tables::marks).
    /// It costs nothing while the shard stays marked.
    pub fn mark(mut self) -> Self {
        self.marks = true;
        self
    }

    /// Adds the checks and changes of another batch. See [`Table::apply_to_neighbours`].
    pub fn and(mut self, other: Self) -> Self {
        let Self { keys, checks, changes, grows, shrinks, marks, frees_space } = other;
        self.keys.extend(keys);
        self.checks.extend(checks);
        self.changes.extend(changes);
        self.grows |= grows;
        self.shrinks |= shrinks;
        self.marks |= marks;
        self.frees_space |= frees_space;
        self
    }

    /// See [`Transaction::freeing`].
    pub fn freeing(mut self) -> Self {
        self.frees_space = true;
        self
    }
}

impl Table {
    /// Applies a batch, at most once. It conflicts with others only through its own checks.
    pub async fn apply(&self, batch: &Batch) -> Result<(), Error> {
        let group = self.common_group(batch.keys.iter())?;
        loop {
            let shard = self.writable(&group, batch).await?;
            if self.try_apply(&shard, batch, &group).await? {
                return Ok(());
            }
            self.find(&group, &[]).await?;
        }
    }

    /// Sets or removes rows of any groups, given in order, with few requests. It is not atomic. A full
    /// cluster takes it too, so the caller must see to it that such writes come to an end.
    pub async fn write_each(
        &self,
        column: Column,
        mut rows: &[(Bytes, Option<Bytes>)],
    ) -> Result<(), Error> {
        while let Some((first, _)) = rows.first() {
            let group = self.common_group([first].into_iter())?;
            let mut batch = Batch::new().freeing().remove(column, first);
            let shard = self.writable(&group, &batch).await?;
            let (range, mut bytes, mut count) = (shard.header.range(), 0, 0);
            for (key, value) in rows.iter().take(BULK_ROWS_MAX) {
                if bytes > BULK_BYTES || !range.contains(key) || shard.header.is_frozen(key) {
                    break;
                }
                (bytes, count) =
                    (bytes + key.len() + value.as_ref().map_or(0, Bytes::len), count + 1);
                batch = match value {
                    Some(value) => batch.put(column, key, value.clone()),
                    None => batch.remove(column, key),
                };
            }
            if self.try_apply(&shard, &batch, &self.shared.shape.group(&rows[count - 1].0)).await? {
                rows = &rows[count..];
            } else {
                self.find(&group, &[]).await?;
            }
        }
        Ok(())
    }

    /// The shard of a group, once it would take the batch for all that is known here.
    pub(crate) async fn writable(&self, group: &Bytes, batch: &Batch) -> Result<Rc<Shard>, Error> {
        let started = self.shared.host.now();
        loop {
            let shard = self.locate(group).await?;
            let header = &shard.header;
            if header.parent.is_some() {
                self.activate(shard).await?;
            } else if header.generation < self.generation.0 && header.is_merging() {
                self.conclude(shard).await?;
            } else if header.generation < self.generation.0 {
                self.amend(&shard, self.raised(header)).await?;
            } else if header.generation > self.generation.0 || header.sealed {
                return Err(Error::Stale);
            } else if header.is_frozen(group) {
                self.wait_for_thaw(&shard, self.shared.host.now() - started).await?;
            } else if batch.marks && !header.marked {
                self.mark(&shard).await?;
            } else {
                return Ok(shard);
            }
        }
    }

    /// False if the header has changed.
    pub(crate) async fn try_apply(
        &self,
        shard: &Rc<Shard>,
        batch: &Batch,
        group: &Bytes,
    ) -> Result<bool, Error> {
        let checks = [shard.unchanged()].into_iter().chain(batch.checks.iter().cloned()).collect();
        let transaction =
            Transaction { checks, changes: batch.changes.clone(), frees_space: batch.frees_space };
        let stat = match self.shared.objects().transact(self.object(shard.id), transaction).await {
            Ok(stat) => stat.unwrap_or_default(),
            Err(error) => {
                return match error.failed_check() {
                    Some(0) => Ok(false),
                    Some(place) => Err(Error::CheckFailed(place - 1)),
                    None => Err(error.into()),
                };
            }
        };
        let shape = &self.shared.shape;
        if shard.header.split.is_some() {
            self.help_if_overdue(shard);
        } else if shard.header.is_merging() {
            self.conclude_if_overdue(shard);
        } else if batch.grows
            && (stat.pair_count > shape.shard_rows_max || stat.pair_bytes > shape.shard_bytes_max)
        {
            self.start_split(shard, group);
        }
        if batch.shrinks && shape.is_sparse(&stat) {
            self.merge_soon(shard);
        }
        Ok(true)
    }

    async fn wait_for_thaw(&self, shard: &Rc<Shard>, waited: Duration) -> Result<(), Error> {
        if waited > FROZEN_WAIT_MAX {
            return Err(Error::Stalled);
        }
        self.help_if_overdue(shard);
        self.conclude_if_overdue(shard);
        let host = &self.shared.host;
        // A split that runs in this process keeps the cache up to date, so a look costs no request.
        let pause = waited / if shard.notes.splitting.get() { 16 } else { 4 };
        let pause = pause.clamp(POLL_MIN, POLL_MAX);
        host.sleep(pause).await;
        if !shard.notes.splitting.get() && host.now() - shard.notes.polled.get() >= pause {
            shard.notes.polled.set(host.now());
            self.refresh(shard).await?;
        }
        Ok(())
    }
}
