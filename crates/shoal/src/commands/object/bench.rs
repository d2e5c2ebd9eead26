//! `shoal object bench`: a fixed number of requests in flight, for a fixed time.
//!
//! Each block is a window into one run of random bytes, at a place that its number decides. So a
//! write generates and copies nothing, and a read is verified by one comparison.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use clap::{Args, ValueEnum, value_parser};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use shoal_client::{Namespace, limits};
use shoal_io::{Host, Instant, crc32c};

use super::Scope;
use super::data::parse_request_size;
use super::meter::{Meter, Summary};
use super::names::remove_all;
use crate::failure::Usage;
use crate::session;
use crate::terminal::{announce, parse_duration, parse_size, progress, size};
use crate::toml_file::{self, Format};

/// The object that describes a run, unless `--run-name` names another.
pub const RUN_NAME: &str = "benchmark_last_metadata";
const BLOCK_BYTES_USUAL: usize = 4 << 20;
const RECORD_BYTES_MAX: u64 = 4096;
/// This many blocks in a row all differ.
const WINDOWS: u64 = 1 << 20;

#[derive(Args)]
pub struct Bench {
    /// How long to run
    #[arg(value_parser = parse_duration)]
    seconds: Duration,
    mode: Mode,
    /// The size of each write; reads use the size that was written [default: 4M]
    #[arg(short, long, value_name = "SIZE", value_parser = parse_request_size)]
    block_size: Option<usize>,
    /// The size of each object, in whole blocks [default: one block]
    #[arg(short = 'O', long, value_name = "SIZE", value_parser = parse_size)]
    object_size: Option<u64>,
    /// How many requests are in flight
    #[arg(short = 't', long, value_name = "COUNT", default_value_t = 16)]
    #[arg(value_parser = value_parser!(u16).range(1..=4096))]
    concurrent_ios: u16,
    /// Stop after writing this many objects
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u64).range(1..))]
    max_objects: Option<u64>,
    /// Write those objects again and again, until the time is up
    #[arg(long, requires = "max_objects")]
    overwrite: bool,
    /// Keep what was written, for `seq` and `rand`
    #[arg(long)]
    no_cleanup: bool,
    /// Do not compare what is read
    #[arg(long)]
    no_verify: bool,
    /// Keeps the runs of several clients apart
    #[arg(long, value_name = "NAME", default_value = RUN_NAME)]
    run_name: String,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// Write new objects
    Write,
    /// Read each block once, in order
    Seq,
    /// Read blocks at random
    Rand,
}

/// What a write made, and a read expects.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Record {
    format: Format,
    seed: u32,
    block_bytes: usize,
    blocks_per_object: u64,
    blocks: u64,
}

struct Load {
    host: Host,
    objects: Namespace,
    flags: Bench,
    record: Record,
    stem: String,
    noise: Bytes,
    issued: Cell<u64>,
    deadline: Cell<Instant>,
    meter: RefCell<Meter>,
}

impl Bench {
    pub async fn run(self, scope: &Scope<'_>) -> Result<()> {
        let Scope { session, objects, .. } = scope;
        let record = match self.mode {
            Mode::Write => self.plan(&session.host)?,
            Mode::Seq | Mode::Rand => self.recall(objects).await?,
        };
        let load = Rc::new(Load::new(&session.host, objects, self, record));
        let _ticker = (session.format() == session::Format::Plain)
            .then(|| session.host.spawn(load.clone().narrate()));
        let workers = (0..load.flags.concurrent_ios).map(|_| load.host.spawn(load.clone().work()));
        let outcome: Result<()> = join_all(workers).await.into_iter().collect();
        drop(_ticker);

        let summary = load.summary();
        let shown = outcome.and_then(|()| {
            ensure!(summary.operations > 0, "no request was made in so short a time");
            Ok(session.show(&summary, || summary.to_string()))
        });
        match (load.flags.mode, shown) {
            (Mode::Write, Ok(shown)) => load.settle().await.and(shown),
            (Mode::Write, Err(error)) => {
                Err(error.context("the run failed; `cleanup` removes what it wrote"))
            }
            (_, shown) => shown?,
        }
    }

    fn plan(&self, host: &Host) -> Result<Record> {
        let usual = self.object_size.unwrap_or(u64::MAX).min(BLOCK_BYTES_USUAL as u64);
        let block_bytes = self.block_size.unwrap_or(usual.max(1) as usize);
        let object_bytes = self.object_size.unwrap_or(block_bytes as u64);
        if !(1..=limits::OBJECT_BYTES_MAX).contains(&object_bytes)
            || !object_bytes.is_multiple_of(block_bytes as u64)
        {
            let limit = size(limits::OBJECT_BYTES_MAX);
            bail!(Usage(format!("-O must be a multiple of {block_bytes} bytes, up to {limit}")));
        }
        let blocks_per_object = object_bytes / block_bytes as u64;
        let blocks = self.max_objects.unwrap_or(u64::MAX).saturating_mul(blocks_per_object);
        let seed = host.random_u64() as u32;
        Ok(Record { format: Format, seed, block_bytes, blocks_per_object, blocks })
    }

    async fn recall(&self, objects: &Namespace) -> Result<Record> {
        let record = read_record(objects, &self.run_name).await?;
        let record =
            record.context("nothing to read: run `bench SECONDS write --no-cleanup` first")?;
        if self.block_size.is_some_and(|bytes| bytes != record.block_bytes) {
            let written = record.block_bytes;
            bail!(Usage(format!("the run was written with -b {written}, and is read so too")));
        }
        Ok(record)
    }
}

/// `None` if there is no such object. One that is not a record is an error, so it is never replaced.
async fn read_record(objects: &Namespace, run_name: &str) -> Result<Option<Record>> {
    let bytes = match objects.read(run_name, 0, RECORD_BYTES_MAX).await {
        Err(error) if error.is_not_found() => return Ok(None),
        read => read?,
    };
    let record = toml_file::parse(&String::from_utf8_lossy(&bytes)).ok().filter(|it: &Record| {
        (1..=limits::DATA_BYTES_MAX).contains(&it.block_bytes)
            && it.blocks > 0
            && (1..=limits::OBJECT_BYTES_MAX).contains(&it.blocks_per_object)
    });
    let foreign = || format!("the object {run_name:?} is not from `bench`: use another --run-name");
    record.map(Some).with_context(foreign)
}

/// How the objects of every run of this name begin, even of one that was interrupted.
fn prefix(run_name: &str) -> String {
    format!("benchmark_data_{:08x}_", crc32c(run_name.as_bytes()))
}

/// Removes a run's record, and returns the prefix of its objects.
pub async fn forget(objects: &Namespace, run_name: &str) -> Result<Bytes> {
    if read_record(objects, run_name).await?.is_some() {
        objects.delete(run_name).await?;
    }
    Ok(prefix(run_name).into())
}

fn noise(record: &Record) -> Bytes {
    let mut noise = vec![0; record.block_bytes + WINDOWS as usize];
    fastrand::Rng::with_seed(record.seed.into()).fill(&mut noise);
    noise.into()
}

impl Load {
    fn new(host: &Host, objects: &Namespace, flags: Bench, record: Record) -> Self {
        let noise = noise(&record);
        Self {
            host: host.clone(),
            objects: objects.clone(),
            record,
            stem: format!("{}{:08x}_", prefix(&flags.run_name), record.seed),
            noise,
            issued: Cell::new(0),
            deadline: Cell::new(host.now() + flags.seconds),
            meter: RefCell::new(Meter::new(host.now(), record.block_bytes)),
            flags,
        }
    }

    fn name(&self, object: u64) -> String {
        format!("{}{object}", self.stem)
    }

    /// One request at a time. The first failure stops every worker.
    async fn work(self: Rc<Self>) -> Result<()> {
        let mut began = self.host.now();
        while began < self.deadline.get() {
            let block = match (self.flags.mode, self.issued.get()) {
                (Mode::Rand, _) => self.host.random_u64() % self.record.blocks,
                (Mode::Write, next) if self.flags.overwrite => next % self.record.blocks,
                (_, next) if next < self.record.blocks => next,
                _ => break,
            };
            self.issued.update(|issued| issued + 1);
            self.transfer(block).await.inspect_err(|_| self.deadline.set(Instant::ZERO))?;
            let ended = self.host.now();
            self.meter.borrow_mut().record(began, ended);
            began = ended;
        }
        Ok(())
    }

    async fn transfer(&self, block: u64) -> Result<()> {
        let Record { block_bytes, blocks_per_object, .. } = self.record;
        let name = self.name(block / blocks_per_object);
        let offset = block % blocks_per_object * block_bytes as u64;
        let start = (block % WINDOWS) as usize;
        let window = start..start + block_bytes;
        if self.flags.mode == Mode::Write {
            let write = self.objects.write(&name, offset, self.noise.slice(window));
            return write.await.map(drop).with_context(|| format!("cannot write {name}"));
        }
        let read = self.objects.read(&name, offset, block_bytes as u64).await;
        let data = read.with_context(|| format!("cannot read {name}"))?;
        ensure!(
            self.flags.no_verify || data == self.noise[window],
            "{name} does not hold what was written at offset {offset}"
        );
        Ok(())
    }

    async fn narrate(self: Rc<Self>) {
        announce(Meter::HEADING);
        let began = self.host.now();
        for second in 1.. {
            self.host.sleep_until(began + Duration::from_secs(second)).await;
            announce(self.meter.borrow_mut().tick(self.host.now()));
        }
    }

    fn summary(&self) -> Summary {
        let object_bytes = self.record.blocks_per_object * self.record.block_bytes as u64;
        self.meter.borrow().summary(self.flags.mode, self.flags.concurrent_ios, object_bytes)
    }

    /// After a write: records the run for reads, or removes it.
    async fn settle(&self) -> Result<()> {
        let blocks = self.issued.get().min(self.record.blocks);
        let (record, run_name) = (Record { blocks, ..self.record }, &self.flags.run_name);
        if self.flags.no_cleanup {
            read_record(&self.objects, run_name).await?;
            self.objects.write_whole(run_name, toml::to_string(&record)?).await?;
            return Ok(());
        }
        let count = record.blocks.div_ceil(record.blocks_per_object);
        let names = (0..count).map(|object| self.name(object).into());
        remove_all(&self.objects, names, &progress::objects("removing", Some(count)))
            .await
            .map(drop)
    }
}
