//! Runs many seeds, each in a process of its own, and adds up what they reached.
//!
//! A process for each seed survives a panic that aborts, a loop that never waits, and a leak. It
//! also makes a replay start from just what the first run started from.

#![expect(clippy::disallowed_types, reason = "a campaign is outside the simulation, in real time")]

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io::{self, Read};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};

use crate::{Report, Scope};

/// Real time. A seed that needs this long is taken to loop without ever waiting.
const SEED_TIME_MAX: Duration = Duration::from_secs(120);

pub struct Campaign {
    /// The `shoal-sim` binary.
    pub program: PathBuf,
    pub scope: Scope,
    pub jobs: usize,
    /// No seed starts after this long.
    pub time_limit: Option<Duration>,
    /// No seed starts after this many have failed.
    pub failures_max: usize,
}

#[derive(Debug)]
pub struct Failure {
    pub seed: u64,
    pub cause: String,
    pub replay: String,
}

#[derive(Debug, Default)]
pub struct Totals {
    pub passed: u64,
    pub failures: Vec<Failure>,
    pub virtual_ms: u64,
    pub calls: u64,
    /// For each rare path: how often it was taken, and in how many seeds.
    pub rare: BTreeMap<String, (u64, u64)>,
}

impl Campaign {
    /// One job for each core, and every fault and workload.
    pub fn new(program: impl Into<PathBuf>) -> Self {
        let jobs = std::thread::available_parallelism().map_or(1, usize::from);
        let (program, scope) = (program.into(), Scope::default());
        Self { program, scope, jobs, time_limit: None, failures_max: 10 }
    }

    /// Calls `progress` after each seed, with its failure if it failed.
    pub fn run(
        &self,
        mut seeds: impl Iterator<Item = u64> + Send,
        mut progress: impl FnMut(&Totals, Option<&Failure>) + Send,
    ) -> Totals {
        let started = Instant::now();
        let mut totals = Totals::default();
        let shared = Mutex::new((&mut seeds, &mut progress, &mut totals));
        let work = || {
            let mut last = None;
            loop {
                let mut guard = shared.lock().expect("no job panics");
                let (seeds, progress, totals) = &mut *guard;
                match last.take() {
                    Some(Ok(report)) => {
                        totals.add(report);
                        progress(totals, None);
                    }
                    Some(Err(failure)) => {
                        totals.failures.push(failure);
                        progress(totals, totals.failures.last());
                    }
                    None => {}
                }
                let is_over = totals.failures.len() >= self.failures_max
                    || self.time_limit.is_some_and(|limit| started.elapsed() >= limit);
                let Some(seed) = seeds.next().filter(|_| !is_over) else { return };
                drop(guard);
                last = Some(self.run_seed(seed));
            }
        };
        std::thread::scope(|scope| (0..self.jobs).for_each(|_| drop(scope.spawn(work))));
        totals.failures.sort_by_key(|failure| failure.seed);
        totals
    }

    pub fn run_seed(&self, seed: u64) -> Result<Report, Failure> {
        let mut arguments = vec!["--seed".to_owned(), seed.to_string()];
        arguments.extend(self.scope.arguments());
        let replay = format!("cargo xtask sim {} --log debug", arguments.join(" "));
        let failure = |cause: String| Failure { seed, cause, replay: replay.clone() };
        let output = self.output(&arguments).map_err(|error| failure(error.to_string()))?;
        serde_json::from_str(&output).map_err(|_| failure(output.trim().to_owned()))
    }

    /// All that the seed's process wrote: its report, or why it failed.
    fn output(&self, arguments: &[String]) -> io::Result<String> {
        let (mut reader, writer) = io::pipe()?;
        let mut child = Command::new(&self.program)
            .args(arguments)
            .arg("--json")
            .env("RUST_BACKTRACE", "0")
            .stdin(Stdio::null())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .spawn()?;
        let (sender, ended) = mpsc::channel();
        std::thread::spawn(move || {
            let mut output = String::new();
            let _ = sender.send(reader.read_to_string(&mut output).map(|_| output));
        });
        let output = ended.recv_timeout(SEED_TIME_MAX).unwrap_or_else(|_| {
            child.kill()?;
            Err(io::Error::other(format!("it still ran after {SEED_TIME_MAX:?} of real time")))
        });
        let status = child.wait()?;
        Ok(if status.success() { output? } else { format!("{}\n({status})", output?.trim()) })
    }
}

impl Totals {
    fn add(&mut self, report: Report) {
        self.passed += 1;
        self.virtual_ms += report.virtual_ms;
        self.calls += report.calls;
        for (path, count) in report.rare {
            let (times, seeds) = self.rare.entry(path).or_default();
            (*times, *seeds) = (*times + count, *seeds + 1);
        }
    }

    /// Those of `paths` that no seed took.
    pub fn unreached<'a>(&self, paths: &'a BTreeSet<String>) -> Vec<&'a String> {
        paths.iter().filter(|path| !self.rare.contains_key(*path)).collect()
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "seed {} failed: {}\nreplay it with: {}", self.seed, self.cause, self.replay)
    }
}
