//! One store alone, filled with tiny objects: its memory, and what a lookup costs as it grows.
//!
//! It has an OSD's default settings, and no network, replication or receipts.

mod objects;
mod outcome;
mod process;

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use shoal_io::{Host, Volume};
use shoal_store::{Options, Store};

use self::objects::Objects;
use self::outcome::{Ending, Lookups};
pub use self::outcome::{StoreOutcome, StoreStep};
use self::process::Spent;
use crate::driver::in_parallel;
use crate::error::ensure;
use crate::job::{DEPTH_MAX, DURATION_MAX, check_name};
use crate::tally::Counter;
use crate::{Error, units};

const OBJECT_BYTES_MAX: u64 = 16 << 10;
/// The room on the disk is looked at after this many.
const BATCH_OBJECTS: u64 = 2048;
const FIRST_STEP_OBJECTS: u64 = 10_000;
/// The tree has ended its compactions once it has neither read nor written for this long.
const QUIET: Duration = Duration::from_millis(250);
const QUIET_PATIENCE: Duration = Duration::from_secs(120);
const REMOVAL_ATTEMPTS: u32 = 40;

#[derive(Clone, Copy, Debug)]
pub struct StorePlan {
    pub objects: u64,
    /// With none, an object takes no block, and only its key in the tree.
    pub object_bytes: u64,
    /// Of the file system.
    pub left_free_bytes: u64,
    /// Lookups in flight.
    pub depth: u32,
    /// How long each kind of lookup is measured at each step.
    pub reading: Duration,
}

impl StorePlan {
    pub fn check(&self, name: &str) -> Result<(), Error> {
        check_name(name)?;
        ensure(self.objects > 0, || "there must be at least one object".into())?;
        ensure(self.object_bytes <= OBJECT_BYTES_MAX, || {
            format!("the size must be at most {}", units::bytes(OBJECT_BYTES_MAX as f64))
        })?;
        ensure((1..=DEPTH_MAX).contains(&self.depth), || {
            format!("the depth must be from 1 to {DEPTH_MAX}")
        })?;
        ensure(self.reading <= DURATION_MAX, || "lookups may last at most a day".into())
    }
}

pub struct StoreRun {
    host: Host,
    plan: StorePlan,
    root: PathBuf,
    pub outcome: StoreOutcome,
}

#[derive(Clone, Copy)]
enum Sought {
    Present,
    Absent,
}

impl StoreRun {
    /// Makes a directory of its own within `parent`.
    pub fn new(host: &Host, parent: &Path, name: &str, plan: StorePlan) -> Result<Self, Error> {
        plan.check(name)?;
        let root = parent.join(format!("shoal-bench-{name}"));
        fs::create_dir(&root).map_err(|cause| Error::File { path: root.clone(), cause })?;
        let outcome = StoreOutcome {
            object_bytes: plan.object_bytes,
            budget_bytes: Options::default().memory_bytes,
            in_flight: plan.depth,
            steps: Vec::new(),
            ending: None,
        };
        Ok(Self { host: host.clone(), plan, root, outcome })
    }

    /// It may be dropped at any time. `tell` learns what is under way.
    pub async fn measure(&mut self, tell: &dyn Fn(String)) -> Result<(), Error> {
        let volume = self.host.volume(&self.root).await?;
        let capacity_bytes = volume.space().await?.total_bytes;
        let options = Options { capacity_bytes, ..Options::default() };
        let store = Store::format(&self.host, volume.clone(), "bench".into(), &options).await?;
        let mut objects = Objects::new(store.clone(), self.plan.object_bytes);
        while self.outcome.ending.is_none() {
            let (before, began) = (objects.count(), self.host.now());
            let goal = next_step(before).min(self.plan.objects);
            tell(format!("storing up to {goal} of {} objects", self.plan.objects));
            while objects.count() < goal && self.has_room(&store, &volume).await? {
                objects.add(BATCH_OBJECTS.min(goal - objects.count())).await?;
            }
            let count = objects.count();
            ensure(count > 0, || {
                let left = units::bytes(self.plan.left_free_bytes as f64);
                format!("{} has no room for a store if {left} is left free", self.root.display())
            })?;
            if count > before {
                store.checkpoint().await?;
                let stored_per_s =
                    (count - before) as f64 / (self.host.now() - began).as_secs_f64();
                tell(format!("looking up among {count} objects"));
                self.outcome.steps.push(self.step(&store, &objects, stored_per_s).await?);
            }
            self.outcome.ending = match count {
                _ if count == self.plan.objects => Some(Ending::Count),
                _ if count < goal => Some(Ending::Disk),
                _ => None,
            };
        }
        store.close().await?;
        // Closing may begin a compaction, which would log an error if its files were removed.
        self.await_quiet().await;
        Ok(())
    }

    pub async fn remove(&self) -> Result<(), Error> {
        // A compaction that was under way may still make a file.
        let mut attempts = 1..REMOVAL_ATTEMPTS;
        loop {
            let root = self.root.clone();
            let removal = tokio::task::spawn_blocking(|| fs::remove_dir_all(root)).await;
            match removal.unwrap_or_else(|error| Err(io::Error::other(error))) {
                Err(_) if attempts.next().is_some() => self.host.sleep(QUIET).await,
                ended => {
                    return ended.map_err(|cause| Error::File { path: self.root.clone(), cause });
                }
            }
        }
    }

    async fn has_room(&self, store: &Store, volume: &Volume) -> Result<bool, Error> {
        Ok(!store.usage().full && volume.space().await?.free_bytes > self.plan.left_free_bytes)
    }

    async fn step(
        &self,
        store: &Store,
        objects: &Objects,
        stored_per_s: f64,
    ) -> Result<StoreStep, Error> {
        let is_quiet = self.await_quiet().await;
        let present = self.look_up(store, objects, Sought::Present).await?;
        let absent = self.look_up(store, objects, Sought::Absent).await?;
        Ok(StoreStep {
            objects: objects.count(),
            stored_per_s,
            used_bytes: store.usage().used_bytes,
            resident_bytes: process::memory_bytes("VmRSS"),
            peak_resident_bytes: process::memory_bytes("VmHWM"),
            is_quiet,
            present,
            absent,
        })
    }

    /// The reads of a compaction would count as the lookups' own.
    async fn await_quiet(&self) -> bool {
        let began = self.host.now();
        while self.host.now() - began < QUIET_PATIENCE {
            let before = Spent::now();
            self.host.sleep(QUIET).await;
            if Spent::now().is_idle_since(&before) {
                return true;
            }
        }
        false
    }

    async fn look_up(
        &self,
        store: &Store,
        objects: &Objects,
        sought: Sought,
    ) -> Result<Lookups, Error> {
        let random = RefCell::new(fastrand::Rng::with_seed(self.host.random_u64()));
        let (counter, spent, traffic) =
            (RefCell::new(Counter::new()), Spent::now(), store.traffic());
        let began = self.host.now();
        let request = async || {
            let asked = self.host.now();
            if asked - began >= self.plan.reading && !counter.borrow().is_empty() {
                return Ok(None);
            }
            let index = random.borrow_mut().u64(match sought {
                Sought::Present => 0..objects.count(),
                Sought::Absent => objects.count()..u64::MAX,
            });
            objects.check(index).await?;
            let ended = self.host.now();
            counter.borrow_mut().record(ended - began, ended - asked);
            Ok(Some(()))
        };
        in_parallel(self.plan.depth, request).await?;
        let tally = counter.into_inner().finish(Duration::ZERO, self.host.now() - began, 0.0);
        let data_reads = (store.traffic() - traffic).data.reads.calls;
        Ok(Lookups::of(&tally, &spent, &Spent::now(), data_reads))
    }
}

/// The steps are 1, 2 and 5 times each power of ten.
fn next_step(count: u64) -> u64 {
    let power = 10u64.pow(count.max(FIRST_STEP_OBJECTS).ilog10());
    [1, 2, 5].map(|factor| factor * power).into_iter().find(|it| *it > count).unwrap_or(10 * power)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_are_round_and_grow_by_at_least_double() {
        let steps = std::iter::successors(Some(0), |count| Some(next_step(*count)));
        assert!(steps.take(6).eq([0, 10_000, 20_000, 50_000, 100_000, 200_000]));
    }
}
