//! Several processes against a `BTreeMap`, through splits, faults, crashes and dropped futures.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use shoal_io::sim;
use shoal_table::{Batch, Error, KeyRange};

use crate::rig::{Process, QUEUE, Rig, SMALL, key, rows, shape};

const WRITERS: u64 = 6;
const STEPS: u64 = 120;
const SHARD_ROWS: u64 = 16;

/// What one key may hold.
#[derive(Debug, Default)]
struct Possible {
    known: Option<Bytes>,
    /// Writes that were never answered. Each may land once, at any time.
    open: Vec<Option<Bytes>>,
}

impl Possible {
    fn observe(&mut self, key: &Bytes, found: Option<Bytes>) {
        if found != self.known {
            let place = self.open.iter().position(|open| *open == found);
            let place = place.unwrap_or_else(|| panic!("{key:?} holds {found:?}, not {self:?}"));
            self.known = self.open.swap_remove(place);
        }
    }
}

#[derive(Clone, Copy)]
enum Order {
    Random,
    Ascending,
}

/// Writers own interleaved keys, so they share every shard but each knows what its keys hold.
struct Writer<'a> {
    rig: &'a Rig,
    processes: &'a RefCell<Vec<Process>>,
    number: u64,
    keys: BTreeMap<Bytes, Possible>,
}

impl Writer<'_> {
    /// `None` if the work was dropped half-way, or its process crashed.
    async fn attempt<T: 'static>(
        &self,
        work: impl AsyncFnOnce(Process) -> T + 'static,
    ) -> Option<T> {
        let world = &self.rig.world;
        let process = self.processes.borrow()[world.random_below(3) as usize].clone();
        let limit_ms = if world.random_below(10) == 0 { world.random_below(8) } else { 2500 };
        let task = process.host.clone().spawn(async move { work(process).await });
        world.host("test").timeout(Duration::from_millis(limit_ms), task).await.ok()
    }

    async fn run(mut self, order: Order) -> BTreeMap<Bytes, Possible> {
        let world = self.rig.world.clone();
        for step in 0..STEPS {
            let place = match order {
                Order::Random => world.random_below(50),
                Order::Ascending => step.saturating_sub(world.random_below(3)),
            };
            let key = key(place * WRITERS + self.number);
            match world.random_below(20) {
                0 => self.scan(key).await,
                1..4 => self.get(key).await,
                4..7 => self.write(key, None).await,
                _ => self.write(key, Some(step.to_string().into())).await,
            }
        }
        self.keys
    }

    async fn write(&mut self, key: Bytes, value: Option<Bytes>) {
        let expected = self.keys.entry(key.clone()).or_default().known.clone();
        let mut batch = match value.clone() {
            Some(value) => {
                Batch::new().put(SMALL, &key, value.clone()).put(QUEUE, &twin(&key), value).mark()
            }
            None => Batch::new().remove(SMALL, &key).remove(QUEUE, &twin(&key)),
        };
        let conditional = self.rig.world.random_below(2) == 0;
        if conditional {
            batch = batch.check(SMALL, &key, expected);
        }
        let outcome = self.attempt(async move |process| process.table.apply(&batch).await).await;
        let possible = self.keys.get_mut(&key).unwrap();
        match outcome {
            Some(Ok(())) => possible.known = value,
            Some(Err(Error::CheckFailed(0))) => assert!(conditional && !possible.open.is_empty()),
            Some(Err(error)) if !error.may_have_applied() => assert_injected(&error),
            _ => possible.open.push(value),
        }
    }

    async fn get(&mut self, key: Bytes) {
        let row = key.clone();
        let get = async move |process: Process| {
            process.table.get([(SMALL, &row), (QUEUE, &twin(&row))]).await
        };
        match self.attempt(get).await {
            Some(Ok([value, twin])) => {
                assert_eq!(value, twin, "half a batch is visible");
                self.keys.entry(key.clone()).or_default().observe(&key, value);
            }
            Some(Err(error)) => assert_injected(&error),
            None => {}
        }
    }

    async fn scan(&mut self, end: Bytes) {
        let start = key(self.rig.world.random_below(100));
        let range = KeyRange { start, end: Some(end) };
        let scanned = range.clone();
        let scan = async move |process: Process| {
            let (mut scan, mut rows) = (process.table.scan(SMALL, scanned, 5), Vec::new());
            loop {
                match scan.next().await {
                    Ok(Some(row)) => rows.push(row),
                    Ok(None) => return rows,
                    Err(error) => assert_injected(&error),
                }
            }
        };
        let Some(rows) = self.attempt(scan).await else { return };
        assert!(rows.is_sorted_by(|a, b| a.0 < b.0));
        assert!(rows.iter().all(|(key, _)| range.contains(key)));
        let rows = BTreeMap::from_iter(rows);
        for (key, possible) in self.keys.iter_mut().filter(|(key, _)| range.contains(key)) {
            possible.observe(key, rows.get(key).cloned());
        }
    }
}

/// Another row of the same group.
fn twin(key: &[u8]) -> Bytes {
    [key, b"twin"].concat().into()
}

fn assert_injected(error: &Error) {
    assert!(error.to_string().contains("an injected fault"), "{error}");
}

/// Crashes processes, and takes marks off wherever that is allowed.
async fn meddle(rig: Rig, processes: Rc<RefCell<Vec<Process>>>) {
    let Process { tables, table, .. } = rig.process("collector", shape(SHARD_ROWS));
    loop {
        rig.pause(1500).await;
        let place = rig.world.random_below(3) as usize;
        rig.world.kill(&processes.borrow()[place].host);
        processes.borrow_mut()[place] = rig.process(&format!("p{place}"), shape(SHARD_ROWS));
        for mark in tables.marks(None).await.unwrap_or_default().iter().rev().take(5) {
            table.unmark(mark, &[QUEUE]).await.unwrap_or_else(|error| assert_injected(&error));
        }
    }
}

fn check(order: Order) {
    let mut shard_counts = Vec::new();
    for seed in sim::seeds(16) {
        sim::run(seed, async |world| {
            let rig = Rig::new(world.clone()).await;
            let start = |place| rig.process(&format!("p{place}"), shape(SHARD_ROWS));
            let processes = Rc::new(RefCell::new((0..3).map(start).collect()));
            rig.model.set_faults_per_1000([0, 10, 30, 60][seed as usize % 4]);
            let meddler = world.host("test").spawn(meddle(rig.clone(), processes.clone()));
            let writer = |number| {
                Writer { rig: &rig, processes: &processes, number, keys: BTreeMap::new() }
                    .run(order)
            };
            let mut keys: BTreeMap<_, _> =
                join_all((0..WRITERS).map(writer)).await.into_iter().flatten().collect();
            drop(meddler);

            let Process { tables, table, .. } = rig.settle().await;
            let found = rows(&table, SMALL).await.unwrap();
            let twins: Vec<_> =
                found.iter().map(|(key, value)| (twin(key), value.clone())).collect();
            assert_eq!(rows(&table, QUEUE).await.unwrap(), twins);
            let mut found = BTreeMap::from_iter(found);
            keys.iter_mut().for_each(|(key, possible)| possible.observe(key, found.remove(key)));
            assert_eq!(found, BTreeMap::new(), "nobody wrote these");

            let sizes = rig.shard_sizes();
            shard_counts.push(sizes.len());
            assert_eq!(sizes.iter().sum::<usize>(), 2 * twins.len(), "copies are left over");
            let mut marked = Vec::new();
            for mark in tables.marks(None).await.unwrap() {
                marked.push(table.marked_range(&mark).await.unwrap());
            }
            for (key, _) in &twins {
                assert!(marked.iter().any(|range| range.contains(key)), "{key:?} has no mark");
            }

            // No history may leave a shard that cannot split.
            let table = rig.process("late", shape(SHARD_ROWS)).table;
            let mut writes = twins.iter().cycle().take(20 * twins.len());
            while rig.shard_sizes().iter().any(|size| *size > SHARD_ROWS as usize) {
                for _ in &twins {
                    let (key, value) = writes.next().expect("a shard stays above its cap");
                    table.apply(&Batch::new().put(QUEUE, key, value.clone())).await.unwrap();
                    rig.pause(100).await;
                }
            }
        });
    }
    // Crashes can hold up the splits of one short run, but not of most.
    shard_counts.sort();
    assert!(
        shard_counts.len() < 8 || shard_counts[shard_counts.len() / 2] > 10,
        "{shard_counts:?}"
    );
}

#[test]
fn a_table_with_random_keys_behaves_as_a_map() {
    check(Order::Random);
}

#[test]
fn a_table_with_ascending_keys_behaves_as_a_map() {
    check(Order::Ascending);
}

#[test]
fn of_racing_conditional_writes_exactly_one_wins() {
    for seed in sim::seeds(5) {
        sim::run(seed, async |world| {
            let rig = Rig::new(world).await;
            let racer = async |name: &'static str| {
                let (table, mut won) = (rig.process(name, shape(8)).table, Vec::new());
                for key in (0..60).map(|number| key(number * 37 % 60)) {
                    let claim = Batch::new().check(SMALL, &key, None).put(SMALL, &key, name);
                    match table.apply(&claim).await {
                        Ok(()) => won.push((key, Bytes::from(name))),
                        Err(error) => assert_eq!(error, Error::CheckFailed(0)),
                    }
                }
                won
            };
            let mut won = join_all(["a", "b", "c", "d"].map(racer)).await.concat();
            won.sort();
            assert_eq!(won.len(), 60);
            assert_eq!(rows(&rig.settle().await.table, SMALL).await.unwrap(), won);
        });
    }
}
