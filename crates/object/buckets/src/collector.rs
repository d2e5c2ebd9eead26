//! The collector, which frees blobs and tables that nothing needs.
//!
//! Collectors do not coordinate: each step is safe to repeat, and whoever comes first does it. An
//! idle round is three reads, of the pins, the marked shards and the chores.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join3;
use futures_util::stream::{self, StreamExt};
use shoal_client::Transaction;
use shoal_io::Instant;
use shoal_table::{Batch, Column, KeyRange, Mark, Table};

use crate::catalog::{self, is};
use crate::format::{Chore, Id, IntentRecord, PartRecord, Run, Runs, Stage, decode};
use crate::registry::chore;
use crate::replace::try_apply;
use crate::rows::{self, GARBAGE, INTENTS, PARTS};
use crate::sightings::{Sightings, Subject};
use crate::{Buckets, Error};

const SHARDS_IN_FLIGHT: usize = 4;
const ROWS_IN_FLIGHT: usize = 16;
const PAGE_ROWS: usize = 1000;
const CHORES_PER_ROUND_MAX: usize = 100_000;

impl Buckets {
    /// Frees garbage, carries out lifecycle rules, and never returns. Each gateway runs one.
    pub async fn run_collector(self) {
        join3(self.collect_forever(), self.sweep_forever(), self.keep_appointments()).await;
    }

    async fn collect_forever(&self) {
        let (sightings, pulse) = (RefCell::default(), self.0.settings.pulse());
        let mut last_outage = self.0.host.now();
        loop {
            self.pause(pulse).await;
            let started = self.0.host.now();
            let pins = self.0.pins.all().await;
            if pins.is_err() || self.0.host.now() - started > pulse {
                last_outage = self.0.host.now();
            }
            let round = Round { buckets: self, sightings: &sightings, started, last_outage };
            report("collect garbage", async { round.run(pins?).await }.await);
        }
    }

    async fn sweep_forever(&self) {
        let wanted = async |table: &str| match Id::parse(table) {
            Some(id) => Ok(self.0.catalog.get(catalog::table(id)).await?.is_some()),
            None => Ok(true),
        };
        loop {
            self.pause(self.0.settings.straggler_wait()).await;
            report("sweep the tables", self.0.tables.sweep(wanted).await);
        }
    }

    /// Of varying length, so that collectors drift apart.
    pub(crate) async fn pause(&self, mean: Duration) {
        let percent = 75 + self.0.host.random_u64() % 50;
        self.0.host.sleep(mean * percent as u32 / 100).await;
    }
}

pub(crate) fn report(attempt: &str, outcome: Result<(), Error>) {
    match outcome {
        // Somebody else has moved the bucket on.
        Ok(()) | Err(Error::NoSuchBucket) => {}
        Err(error @ Error::Unavailable(_)) => tracing::debug!(%error, "cannot {attempt} for now"),
        Err(error) => tracing::warn!(%error, "cannot {attempt}"),
    }
}

/// Visits the rows of a range, several at a time. It goes on past a failure, and then reports it.
async fn each_row(
    table: &Table,
    column: Column,
    range: &KeyRange,
    visit: impl AsyncFn(Bytes, Bytes) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut scan = table.scan(column, range.clone(), PAGE_ROWS);
    let mut outcome = Ok(());
    let mut visits = stream::FuturesUnordered::new();
    while let Some((row, value)) = scan.next().await? {
        visits.push(visit(row, value));
        if visits.len() == ROWS_IN_FLIGHT {
            outcome = outcome.and(visits.next().await.unwrap_or(Ok(())));
        }
    }
    visits.fold(outcome, async |outcome, visited| outcome.and(visited)).await
}

struct Round<'a> {
    buckets: &'a Buckets,
    sightings: &'a RefCell<Sightings>,
    /// Ages are taken at this instant, which is before the pins were read.
    started: Instant,
    /// When the pins were last out of reach. No reader could write one then, either.
    last_outage: Instant,
}

impl Round<'_> {
    async fn run(&self, pins: Vec<(Id, Bytes)>) -> Result<(), Error> {
        let gateway = &self.buckets.0;
        let pinned = self.pinned(pins).await;
        let chores = KeyRange::prefix(catalog::CHORES);
        for (key, stored) in gateway.catalog.list(chores, CHORES_PER_ROUND_MAX).await? {
            report("finish with a bucket", self.chore(Id::ending(&key)?, stored, &pinned).await);
        }
        let mut marks = gateway.tables.marks(None).await?;
        while !marks.is_empty() {
            // Each collector starts elsewhere, so that they share the work instead of repeating it.
            let (front, back) = marks.split_at(gateway.host.random_u64() as usize % marks.len());
            let tables = RefCell::default();
            let visit = async |mark| {
                report("collect a shard's garbage", self.shard(mark, &tables, &pinned).await)
            };
            stream::iter(back.iter().chain(front))
                .for_each_concurrent(SHARDS_IN_FLIGHT, visit)
                .await;
            marks = gateway.tables.marks(marks.last()).await?;
        }
        self.sightings.borrow_mut().end_round();
        Ok(())
    }

    fn age(&self, subject: Subject, value: &[u8]) -> Duration {
        self.started - self.sightings.borrow_mut().see(subject, value, self.buckets.0.host.now())
    }

    fn grace(&self) -> Duration {
        self.buckets.0.settings.grace
    }

    /// Whether every reader has had the time to pin something of this age, or to renew its pin.
    fn has_lingered(&self, age: Duration) -> bool {
        age.min(self.started - self.last_outage) >= self.buckets.0.settings.linger()
    }

    async fn pinned(&self, pins: Vec<(Id, Bytes)>) -> BTreeSet<Id> {
        let mut pinned = BTreeSet::new();
        for (id, value) in pins {
            if self.has_lingered(self.age(Subject::Pin(id), &value)) {
                report("release a pin", self.buckets.0.pins.release(id, value).await);
            }
            pinned.insert(id);
        }
        pinned
    }

    async fn shard(
        &self,
        mark: &Mark,
        tables: &RefCell<BTreeMap<Id, Option<Table>>>,
        pinned: &BTreeSet<Id>,
    ) -> Result<(), Error> {
        let Some(id) = Id::parse(mark.table()) else { return Ok(()) };
        let known = tables.borrow().get(&id).cloned();
        let table = match known {
            Some(table) => table,
            None => {
                let record = self.buckets.resolve_id(id).await?;
                let table = record.map(|record| self.buckets.table(id, record.generation));
                tables.borrow_mut().entry(id).or_insert(table).clone()
            }
        };
        // The chore of a deleted bucket covers all its shards.
        let Some(table) = table else { return Ok(self.buckets.0.tables.forget(mark).await?) };
        let range = table.marked_range(mark).await?;
        let busy = Cell::new(false);
        let intents = each_row(&table, INTENTS, &range, async |row, stored| {
            busy.set(true);
            self.intent(&table, row, stored).await
        });
        let intents = intents.await;
        each_row(&table, GARBAGE, &range, async |row, stored| {
            busy.set(true);
            self.garbage(&table, row, stored, pinned).await
        })
        .await?;
        intents?;
        if busy.get() { Ok(()) } else { Ok(table.unmark(mark, &[INTENTS, GARBAGE]).await?) }
    }

    /// Turns an intent that is no longer renewed into garbage, which fails any commit.
    async fn intent(&self, table: &Table, row: Bytes, stored: Bytes) -> Result<(), Error> {
        let id = Id::ending(&row)?;
        if self.age(Subject::Intent(id), &stored) < self.grace() {
            return Ok(());
        }
        tracing::trace!(target: "rare", "an abandoned write expires");
        let runs = Runs { runs: vec![reserved(&row, &stored)?], abandoned: true, upload: None };
        let expire = Batch::new().check(INTENTS, &row, Some(stored)).remove(INTENTS, &row);
        try_apply(table, &rows::queue(expire, &row[..rows::group_length(&row)], id, &runs)).await?;
        Ok(())
    }

    async fn garbage(
        &self,
        table: &Table,
        row: Bytes,
        stored: Bytes,
        pinned: &BTreeSet<Id>,
    ) -> Result<(), Error> {
        let (id, garbage) = (Id::ending(&row)?, decode::<Runs>(&stored)?);
        let subject = Subject::Garbage(id);
        let (age, wait) = (self.age(subject, &[]), self.buckets.0.settings.straggler_wait());
        let due = if garbage.abandoned {
            self.sightings.borrow().is_due(subject, age, wait)
        } else {
            self.has_lingered(age) && !pinned.contains(&id)
        };
        if !due {
            return Ok(());
        }
        self.buckets.0.blobs.free(&garbage.runs).await?;
        self.sightings.borrow_mut().note_freed(subject);
        if let Some(upload) = garbage.upload {
            remove_parts(table, &rows::with_id(&row[..rows::group_length(&row)], upload)).await?;
        }
        if !garbage.abandoned || age >= wait {
            table.apply(&Batch::new().remove(GARBAGE, &row)).await?;
            self.sightings.borrow_mut().forget(subject);
        }
        Ok(())
    }

    async fn chore(&self, id: Id, stored: Bytes, pinned: &BTreeSet<Id>) -> Result<(), Error> {
        let age = self.age(Subject::Chore(id), &stored);
        let Chore { stage, generation } = decode(&stored)?;
        let change = Transaction::new().check(is(catalog::chore(id), stored)).freeing();
        let change = match Stage::try_from(stage) {
            // At once, since until then some gateways may act on the configuration before.
            Ok(Stage::Advancing) => return self.buckets.advance(id, generation).await,
            _ if !self.has_lingered(age) => return Ok(()),
            Ok(Stage::Creating) if age < self.grace() => return Ok(()),
            Ok(Stage::Creating) => change.set_pair(catalog::chore(id), chore(Stage::Deleted, 0)),
            Ok(Stage::Deleting) => return self.buckets.resolve_id(id).await.map(drop),
            Ok(Stage::Deleted) => {
                let table = self.buckets.table(id, generation);
                match self.empty(&table, Subject::Chore(id), age, pinned).await {
                    Ok(false) => return Ok(()),
                    // A table loses shards only after its blobs.
                    Ok(true) | Err(Error::NoSuchBucket) => table.destroy().await?,
                    Err(error) => return Err(error),
                }
                change.remove_pair(catalog::chore(id)).remove_pair(catalog::table(id))
            }
            Err(_) => {
                return Err(Error::Unsupported(format!("a bucket is at unknown stage {stage}")));
            }
        };
        self.buckets.0.catalog.change(change).await.map(drop)
    }

    /// Frees the blobs of a deleted bucket. True once no reader needs one, and none may be yet to land.
    async fn empty(
        &self,
        table: &Table,
        subject: Subject,
        age: Duration,
        pinned: &BTreeSet<Id>,
    ) -> Result<bool, Error> {
        let wait = self.buckets.0.settings.straggler_wait();
        if !self.sightings.borrow().is_due(subject, age, wait) {
            return Ok(false);
        }
        let (blobs, all) = (&self.buckets.0.blobs, KeyRange::default());
        let (in_use, straggling) = (Cell::new(false), Cell::new(false));
        let leftovers = RefCell::new(BTreeSet::new());
        each_row(table, INTENTS, &all, async |row, stored| {
            straggling.set(true);
            blobs.free(&[reserved(&row, &stored)?]).await
        })
        .await?;
        each_row(table, GARBAGE, &all, async |row, stored| {
            let garbage: Runs = decode(&stored)?;
            straggling.set(straggling.get() || garbage.abandoned);
            leftovers.borrow_mut().extend(garbage.upload);
            if pinned.contains(&Id::ending(&row)?) {
                in_use.set(true);
                return Ok(());
            }
            blobs.free(&garbage.runs).await
        })
        .await?;
        each_row(table, PARTS, &all, async |row, stored| {
            // The blobs of an upload that has ended are in the queue, and may be pinned there.
            if leftovers.borrow().contains(&rows::upload_of_part(&row)?) {
                return Ok(());
            }
            blobs.free(&[decode::<PartRecord>(&stored)?.blobs()?]).await
        })
        .await?;
        if straggling.get() && !in_use.get() && age < wait {
            self.sightings.borrow_mut().note_freed(subject);
            return Ok(false);
        }
        Ok(!in_use.get())
    }
}

/// Removes the part rows that an upload has left behind.
async fn remove_parts(table: &Table, upload_row: &[u8]) -> Result<(), Error> {
    let mut scan = table.scan(PARTS, KeyRange::prefix(upload_row), PAGE_ROWS);
    loop {
        let (mut batch, mut count) = (Batch::new(), 0);
        while count < PAGE_ROWS
            && let Some((row, _)) = scan.next().await?
        {
            (batch, count) = (batch.remove(PARTS, &row), count + 1);
        }
        if count == 0 {
            return Ok(());
        }
        table.apply(&batch).await?;
    }
}

/// Every blob that an intent allows.
fn reserved(row: &[u8], stored: &Bytes) -> Result<Run, Error> {
    let IntentRecord { reserved_bytes, pool, .. } = decode(stored)?;
    Ok(Run { id: Id::ending(row)?, size: reserved_bytes, pool })
}
