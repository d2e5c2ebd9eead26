//! How much a bucket holds.
//!
//! Writes keep no count, which would cost each a read. A gateway counts a shard when it is asked, and
//! again only if the shard has changed.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::AddAssign;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use shoal_client::Stat;
use shoal_io::Instant;
use shoal_table::{KeyRange, Table};
use tokio::sync::Mutex;

use crate::format::{Entry, Id, PartRecord, decode};
use crate::quota::Growth;
use crate::rows::{self, ENTRIES, PARTS, UPLOADS, VERSIONS};
use crate::{Bucket, BucketInfo, Buckets, Error};

/// Up to so many shards are counted whenever somebody asks.
const FEW_SHARDS: usize = 8;
/// A count of more stands for this long, for each.
const REST_PER_SHARD: Duration = Duration::from_millis(100);
const TALLIES_MAX: usize = 20_000;
const BUCKETS_IN_FLIGHT: usize = 16;
const PAGE_ROWS: usize = 5000;

/// Sizes are as clients see them, before copies and codes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// The latest versions.
    pub objects: u64,
    pub bytes: u64,
    /// The other versions, without delete markers.
    pub noncurrent_objects: u64,
    pub noncurrent_bytes: u64,
    /// The parts of unfinished uploads.
    pub upload_bytes: u64,
}

impl Usage {
    pub fn total_objects(&self) -> u64 {
        self.objects + self.noncurrent_objects
    }

    pub fn total_bytes(&self) -> u64 {
        self.bytes.saturating_add(self.noncurrent_bytes).saturating_add(self.upload_bytes)
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.objects += other.objects;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.noncurrent_objects += other.noncurrent_objects;
        self.noncurrent_bytes = self.noncurrent_bytes.saturating_add(other.noncurrent_bytes);
        self.upload_bytes = self.upload_bytes.saturating_add(other.upload_bytes);
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Holder {
    Bucket(Id),
    User(String),
}

#[derive(Default)]
pub(crate) struct Tallies(RefCell<BTreeMap<Holder, Rc<Tally>>>);

#[derive(Default)]
pub(crate) struct Tally {
    pub count: Cell<Option<Count>>,
    /// What this gateway has added since the count began.
    pub added: Cell<Growth>,
    /// What it is adding.
    pub held: Cell<Growth>,
    /// By the start of each shard. Whoever counts holds the lock.
    shards: Mutex<BTreeMap<Bytes, (Stat, Usage)>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Count {
    pub usage: Usage,
    pub begun: Instant,
    /// It is not repeated before then.
    pub stands_until: Instant,
    shards: usize,
}

impl Tallies {
    pub fn of(&self, holder: Holder) -> Rc<Tally> {
        let mut all = self.0.borrow_mut();
        if all.len() >= TALLIES_MAX {
            all.clear();
        }
        all.entry(holder).or_default().clone()
    }
}

impl Tally {
    /// `count` gives the usage and the number of shards that it looked at.
    async fn refresh(
        &self,
        buckets: &Buckets,
        count: impl AsyncFnOnce(&mut BTreeMap<Bytes, (Stat, Usage)>) -> Result<(Usage, usize), Error>,
    ) -> Result<Count, Error> {
        let (host, asked) = (&buckets.0.host, buckets.0.host.now());
        let mut known = self.shards.lock().await;
        let stands =
            |it: &Count| it.begun > asked || it.shards > FEW_SHARDS && asked < it.stands_until;
        if let Some(last) = self.count.get().filter(stands) {
            return Ok(last);
        }
        let (begun, earlier) = (host.now(), self.added.get());
        let (usage, shards) = count(&mut known).await?;
        let rest =
            if shards > FEW_SHARDS { REST_PER_SHARD * shards as u32 } else { Duration::ZERO };
        let count = Count { usage, begun, stands_until: host.now() + rest, shards };
        self.count.set(Some(count));
        self.added.update(|added| added.less(earlier));
        Ok(count)
    }
}

impl Bucket {
    /// Exact for a small bucket. For a large one it may be a tenth of a second old for each shard.
    pub async fn usage(&self) -> Result<Usage, Error> {
        Ok(self.count().await?.usage)
    }

    pub(crate) async fn count(&self) -> Result<Count, Error> {
        let tally = self.gateway().tallies.of(Holder::Bucket(self.profile().record.id));
        let count =
            async |known: &mut _| self.with_table(async |table| census(table, known).await).await;
        tally.refresh(self.buckets(), count).await
    }
}

impl Buckets {
    /// Of all the user's buckets.
    pub async fn usage_of(&self, user: &str) -> Result<Usage, Error> {
        Ok(self.count_of(user).await?.usage)
    }

    pub(crate) async fn count_of(&self, user: &str) -> Result<Count, Error> {
        let of_bucket = async |info: BucketInfo| self.bucket(&info.name).await?.count().await;
        let count = async |_: &mut _| {
            let all = stream::iter(self.buckets_of(user, "", "", usize::MAX).await?);
            let mut counts = all.map(of_bucket).buffer_unordered(BUCKETS_IN_FLIGHT);
            let (mut usage, mut shards) = (Usage::default(), 0);
            while let Some(count) = counts.next().await {
                match count {
                    Ok(count) => {
                        usage += count.usage;
                        shards += count.shards;
                    }
                    Err(Error::NoSuchBucket) => {}
                    Err(error) => return Err(error),
                }
            }
            Ok((usage, shards))
        };
        self.0.tallies.of(Holder::User(user.into())).refresh(self, count).await
    }
}

async fn census(
    table: &Table,
    known: &mut BTreeMap<Bytes, (Stat, Usage)>,
) -> Result<(Usage, usize), Error> {
    let (mut total, mut shards, mut next) = (Usage::default(), 0, Some(Bytes::new()));
    while let Some(start) = next {
        let (range, stat) = table.survey(&start).await?;
        if known.get(&start).is_none_or(|(counted, _)| *counted != stat) {
            known.insert(start.clone(), (stat, count_range(table, &range).await?));
        }
        total += known[&start].1;
        // Any other that starts within the range has been merged away.
        while let Some((merged, _)) = known.range(range.after(&start).start..).next()
            && range.contains(merged)
        {
            known.remove(&merged.clone());
        }
        (shards, next) = (shards + 1, range.end);
    }
    Ok((total, shards))
}

async fn count_range(table: &Table, range: &KeyRange) -> Result<Usage, Error> {
    let (mut usage, mut repeated) = (Usage::default(), Usage::default());
    let mut scan = table.scan(ENTRIES, range.clone(), PAGE_ROWS);
    while let Some((_, stored)) = scan.next().await? {
        let entry: Entry = decode(&stored)?;
        let one = Usage { objects: 1, bytes: entry.own_size(), ..Usage::default() };
        usage += one;
        if entry.has_history {
            repeated += one;
        }
    }
    let mut scan = table.scan(VERSIONS, range.clone(), PAGE_ROWS);
    while let Some((_, stored)) = scan.next().await? {
        let entry: Entry = decode(&stored)?;
        usage.noncurrent_objects += u64::from(!entry.is_marker);
        usage += Usage { noncurrent_bytes: entry.own_size(), ..Usage::default() };
    }
    usage.noncurrent_objects = usage.noncurrent_objects.saturating_sub(repeated.objects);
    usage.noncurrent_bytes = usage.noncurrent_bytes.saturating_sub(repeated.bytes);
    let (mut scan, mut uploads) = (table.scan(UPLOADS, range.clone(), PAGE_ROWS), BTreeSet::new());
    while let Some((row, _)) = scan.next().await? {
        uploads.insert(Id::ending(&row)?);
    }
    if uploads.is_empty() {
        return Ok(usage);
    }
    let mut scan = table.scan(PARTS, range.clone(), PAGE_ROWS);
    while let Some((row, stored)) = scan.next().await? {
        // The part rows of a large upload outlive it.
        if uploads.contains(&rows::upload_of_part(&row)?) {
            usage +=
                Usage { upload_bytes: decode::<PartRecord>(&stored)?.size, ..Usage::default() };
        }
    }
    Ok(usage)
}
