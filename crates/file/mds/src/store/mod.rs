//! A file system's rows: changed in memory, made durable by the journal, and moved to the table by
//! checkpoints. Rows are absolute, so replaying the journal over any later table is right.

mod cache;
mod checkpoints;
mod journal;
mod view;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ops::Bound;
use std::time::Duration;

use bytes::Bytes;
use shoal_client::{KeyRange, Namespace, SnapshotId};
use shoal_io::Host;
use shoal_table::{Column, Generation, Shape, Table, Tables};
use tokio::sync::Notify;

use crate::rows::{self, Row, SessionRecord, decode};
use crate::snapshots::Snapshots;
use crate::{Error, Settings};
use cache::Cache;
use checkpoints::Order;
use journal::Journal;
pub use view::{Source, View};

const TABLE: &str = "rows";
const COLUMN: Column = Column::new(0);
const PAGE_ROWS: usize = 512;
/// Nothing is ever counted so far, so a counter that is read can be raised without a check.
const COUNTERS_END: u64 = 1 << 62;
/// What a changed row costs in memory beyond its bytes.
const ROW_OVERHEAD_BYTES: usize = 96;
/// Each snapshot that is being read has so small a share of the cache's budget, on top of it.
const VIEW_CACHE_SHARE: usize = 32;
const VIEW_CACHE_BYTES_MIN: usize = 1 << 20;
/// A term's first sweep of the table finds what its predecessor left. It waits until clients have caught up.
const FIRST_SWEEP_DELAY: Duration = Duration::from_secs(600);
const SWEEP_INTERVAL: Duration = Duration::from_secs(6 * 3600);

type Changes = BTreeMap<Bytes, Option<Bytes>>;

pub struct Store {
    host: Host,
    settings: Settings,
    tables: Tables,
    table: Table,
    pub journal: Journal,
    /// An inode has the next number, or a later one. See [`check_numbering`](Self::check_numbering).
    pub is_misnumbered: Cell<bool>,
    /// What has changed since the last checkpoint began, and what that one is writing.
    dirty: RefCell<Changes>,
    leaving: RefCell<Changes>,
    /// All that was journaled since then.
    dirty_bytes: Cell<usize>,
    clean: RefCell<Cache>,
    /// What was read from the table is void if one has ended meanwhile.
    checkpoints: Cell<u64>,
    order: RefCell<Option<Order>>,
    stirred: Notify,
    relieved: Notify,
}

/// Some rows, and where the range goes on.
pub type Slice = (Vec<(Bytes, Bytes)>, Option<KeyRange>);

impl Store {
    /// It only reads.
    pub async fn open(host: Host, objects: Namespace, settings: Settings) -> Result<Self, Error> {
        let shape = Shape {
            shard_rows_max: settings.shard_rows_max,
            shard_bytes_max: 2 << 20,
            ..Shape::default()
        };
        let tables = Tables::new(host.clone(), objects.clone(), shape);
        let table = tables.table(TABLE, Generation(0));
        // Before the journal, which a live server only makes longer.
        let [reached] = match table.get([(COLUMN, &rows::JOURNAL_REACHED)]).await {
            // The first server makes the table.
            Err(shoal_table::Error::Gone) => [None],
            found => found?,
        };
        let reached = reached.as_ref().map(decode::<u64>).transpose()?.unwrap_or(0);
        let (journal, dirty) = Journal::replay(objects, reached).await?;
        Ok(Self {
            host,
            settings,
            table,
            tables,
            journal,
            is_misnumbered: Cell::new(false),
            dirty_bytes: Cell::new(dirty.iter().map(|(key, value)| weight(key, value)).sum()),
            dirty: RefCell::new(dirty),
            leaving: RefCell::default(),
            clean: RefCell::new(Cache::new(settings.cache_bytes_max)),
            checkpoints: Cell::new(0),
            order: RefCell::default(),
            stirred: Notify::new(),
            relieved: Notify::new(),
        })
    }

    /// The last page of the journal that was durable. It is 0 for a file system that has never been served.
    pub fn position(&self) -> u64 {
        self.journal.durable()
    }

    pub async fn create_table(&self) -> Result<(), Error> {
        Ok(self.table.create().await?)
    }

    /// `None` if the row must be [loaded](Self::load) first.
    pub fn get(&self, key: &Bytes) -> Option<Option<Bytes>> {
        let changed = self.dirty.borrow().get(key).or(self.leaving.borrow().get(key)).cloned();
        changed.or_else(|| self.clean.borrow_mut().get(key))
    }

    pub async fn load(&self, key: &Bytes) -> Result<Option<Bytes>, Error> {
        loop {
            if let Some(value) = self.get(key) {
                return Ok(value);
            }
            let before = self.checkpoints.get();
            let [value] = self.table.get([(COLUMN, key)]).await?;
            if self.checkpoints.get() == before && self.get(key).is_none() {
                self.clean.borrow_mut().insert(key, value.as_ref());
            }
        }
    }

    /// The first rows of a range, as they are when it returns. There may be none though more follow.
    pub async fn scan(&self, range: &KeyRange) -> Result<Slice, Error> {
        let mut rows = loop {
            let before = self.checkpoints.get();
            let rows = first_rows(&self.table, range).await?;
            if self.checkpoints.get() == before {
                break Changes::from_iter(rows.into_iter().map(|(key, value)| (key, Some(value))));
            }
        };
        for changes in [&self.leaving, &self.dirty] {
            let end = range.end.clone().map_or(Bound::Unbounded, Bound::Excluded);
            let changes = changes.borrow();
            let within = changes.range((Bound::Included(range.start.clone()), end)).take(PAGE_ROWS);
            rows.extend(within.map(|(key, value)| (key.clone(), value.clone())));
        }
        // Each of the three sources has given all that it has among so many first keys.
        let rest = rows.keys().nth(PAGE_ROWS - 1).map(|last| range.clone().after(last));
        let present =
            rows.into_iter().take(PAGE_ROWS).filter_map(|(key, value)| Some((key, value?)));
        Ok((present.collect(), rest.filter(|rest| !rest.is_empty())))
    }

    /// Keeps rows that [`scan`](Self::scan) has just returned.
    pub fn remember(&self, rows: &[(Bytes, Bytes)]) {
        for (key, value) in rows.iter().filter(|(key, _)| self.get(key).is_none()) {
            self.clean.borrow_mut().insert(key, Some(value));
        }
    }

    pub async fn each(
        &self,
        prefix: &[u8],
        mut visit: impl FnMut(&Bytes, &Bytes) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut rest = Some(KeyRange::prefix(prefix));
        while let Some(range) = rest {
            let rows;
            (rows, rest) = self.scan(&range).await?;
            rows.iter().try_for_each(|(key, value)| visit(key, value))?;
        }
        Ok(())
    }

    pub async fn sessions(&self) -> Result<Vec<(u128, SessionRecord)>, Error> {
        let mut sessions = Vec::new();
        let visit = |key: &Bytes, stored: &Bytes| {
            let id = u128::from(rows::number(key, 0)) << 64 | u128::from(rows::number(key, 1));
            decode(stored).map(|record| sessions.push((id, record)))
        };
        self.each(rows::SESSIONS, visit).await.map(|()| sessions)
    }

    pub async fn snapshots(&self) -> Result<Snapshots, Error> {
        let stored = self.load(&rows::SNAPSHOTS).await?;
        let list: Snapshots = stored.as_ref().map(decode).transpose()?.unwrap_or_default();
        if list.last_id >= COUNTERS_END || list.newest().0 > list.last_id {
            return Err(Error::Damaged("the list of snapshots has an id out of range".into()));
        }
        Ok(list)
    }

    /// Finds out whether a new inode could overwrite another.
    pub async fn check_numbering(&self) -> Result<(), Error> {
        let stored = self.load(&rows::NEXT_INO).await?;
        // A row that cannot be read stops each create by itself.
        let Some(Ok(next)) = stored.as_ref().map(decode::<u64>) else { return Ok(()) };
        let start = rows::key(rows::INODES, next);
        let mut rest = Some(KeyRange { start, ..KeyRange::prefix(rows::INODES) });
        while let Some(range) = rest.filter(|_| !self.is_misnumbered.get()) {
            let inodes;
            (inodes, rest) = self.scan(&range).await?;
            self.is_misnumbered.set(!inodes.is_empty());
        }
        Ok(())
    }

    pub fn view(&self, id: SnapshotId) -> View {
        let cache_bytes =
            (self.settings.cache_bytes_max / VIEW_CACHE_SHARE).max(VIEW_CACHE_BYTES_MIN);
        View::new(id, self.tables.at(id).table(TABLE, Generation(0)), cache_bytes)
    }

    /// They are seen at once, and become durable together.
    pub fn commit(&self, rows: Vec<Row>) {
        if rows.is_empty() {
            return;
        }
        let was_clean = self.dirty.borrow().is_empty();
        for Row { key, value } in &rows {
            self.dirty_bytes.update(|bytes| bytes + weight(key, value));
            self.clean.borrow_mut().remove(key);
            self.dirty.borrow_mut().insert(key.clone(), value.clone());
        }
        self.journal.append(rows);
        if was_clean || self.dirty_bytes.get() >= self.settings.checkpoint_bytes {
            self.stirred.notify_one();
        }
    }

    /// Waits while the checkpoints are behind.
    pub async fn room(&self) {
        while self.dirty_bytes.get() >= 2 * self.settings.checkpoint_bytes {
            self.relieved.notified().await;
        }
    }

    /// After an error a write may be yet to land, so this store must be given up and its client fenced.
    pub async fn run(&self) -> Result<Infallible, Error> {
        tokio::select! {
            biased;
            ended = self.journal.run() => ended,
            ended = self.checkpoint_forever() => ended,
            never = self.sweep_forever() => match never {},
        }
    }

    /// It changes no row, and its writes bear the newest snapshot as those of any split or merge do.
    async fn sweep_forever(&self) -> Infallible {
        self.host.sleep(FIRST_SWEEP_DELAY).await;
        loop {
            if let Err(error) = self.tables.sweep(async |_| Ok::<_, Error>(true)).await {
                tracing::warn!("cannot sweep a file system's table: {error}");
            }
            self.host.sleep(SWEEP_INTERVAL).await;
        }
    }
}

/// Up to a page of them.
async fn first_rows(table: &Table, range: &KeyRange) -> Result<Vec<(Bytes, Bytes)>, Error> {
    let (mut scan, mut rows) = (table.scan(COLUMN, range.clone(), PAGE_ROWS), Vec::new());
    while rows.len() < PAGE_ROWS
        && let Some(row) = scan.next().await?
    {
        rows.push(row);
    }
    Ok(rows)
}

fn weight(key: &Bytes, value: &Option<Bytes>) -> usize {
    key.len() + value.as_ref().map_or(0, Bytes::len) + ROW_OVERHEAD_BYTES
}
