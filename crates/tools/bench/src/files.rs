//! Load on files, through the system's calls, in any directory of any file system.
//!
//! A step is done once to each file of a set, so it lasts as long as that takes. The steps of one
//! set can run in separate processes, with a fresh mount between them.

#![expect(clippy::disallowed_types, reason = "a kernel's mount never runs in the simulator")]

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Barrier, OnceLock};
use std::time::Instant;

use crate::contents::Contents;
use crate::error::ensure;
use crate::job::{THREADS_MAX, check_name};
use crate::report::FileOutcome;
use crate::tally::{Counter, Tally};
use crate::{Error, units};

const SMALL_BYTES: [u64; 3] = [4 << 10, 16 << 10, 64 << 10];
/// Of each call on the large file.
const BLOCK_BYTES: u64 = 4 << 20;
const FILES_MAX: u64 = 100_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Create,
    Stat,
    Read,
    Rename,
    Delete,
    StreamIn,
    StreamOut,
}

/// One step, on the small files of one size or on the large file.
#[derive(Clone, Copy, Debug)]
pub struct FileJob {
    step: Step,
    bytes: u64,
}

impl FileJob {
    /// In the order in which they must run.
    pub fn all() -> Vec<Self> {
        let steps = [Step::Create, Step::Stat, Step::Read, Step::Rename, Step::Delete];
        let small =
            SMALL_BYTES.into_iter().flat_map(|bytes| steps.map(|step| Self { step, bytes }));
        let large = [Step::StreamIn, Step::StreamOut].map(|step| Self { step, bytes: BLOCK_BYTES });
        small.chain(large).collect()
    }

    /// Such as `file-4k-create` or `file-large-read`.
    pub fn name(self) -> String {
        let verb = match self.step {
            Step::Create => "create",
            Step::Stat => "stat",
            Step::Read | Step::StreamOut => "read",
            Step::Rename => "rename",
            Step::Delete => "delete",
            Step::StreamIn => "write",
        };
        format!("file-{}-{verb}", self.set())
    }

    /// The job that makes the files for this one, unless it makes them itself.
    pub fn maker(self) -> Option<Self> {
        match self.step {
            Step::Create | Step::StreamIn => None,
            Step::StreamOut => Some(Self { step: Step::StreamIn, ..self }),
            _ => Some(Self { step: Step::Create, ..self }),
        }
    }

    fn is_stream(self) -> bool {
        matches!(self.step, Step::StreamIn | Step::StreamOut)
    }

    fn set(self) -> String {
        if self.is_stream() { "large".into() } else { units::short_size(self.bytes) }
    }
}

/// The files of one run, all under `shoal-bench-NAME`. Each thread has a directory for each size.
pub struct FileLoad {
    name: String,
    root: PathBuf,
    threads: u32,
    files_each: u64,
    blocks: u64,
    halt: AtomicBool,
}

fn at(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::File { path: path.into(), cause }
}

fn expect_at(path: &Path, holds: bool) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::Mismatch(path.display().to_string())) }
}

impl FileLoad {
    /// `files` of each size are shared among the threads. Both amounts are rounded up.
    pub fn new(
        directory: &Path,
        name: &str,
        threads: u32,
        files: u64,
        large_bytes: u64,
    ) -> Result<Self, Error> {
        check_name(name)?;
        ensure((1..=THREADS_MAX).contains(&threads), || {
            format!("there must be from 1 to {THREADS_MAX} threads")
        })?;
        ensure((1..=FILES_MAX).contains(&files), || {
            format!("there must be from 1 to {FILES_MAX} files")
        })?;
        Ok(Self {
            name: name.into(),
            root: directory.join(format!("shoal-bench-{name}")),
            threads,
            files_each: files.div_ceil(threads.into()),
            blocks: large_bytes.div_ceil(BLOCK_BYTES).max(1),
            halt: AtomicBool::new(false),
        })
    }

    /// Refuses to take over what is there already, since the end of the run would remove it.
    pub fn make_root(&self) -> Result<(), Error> {
        fs::create_dir(&self.root).map_err(at(&self.root))
    }

    pub fn remove_root(&self) -> Result<(), Error> {
        fs::remove_dir_all(&self.root).map_err(at(&self.root))
    }

    /// Makes the job that is running, and every later one, fail.
    pub fn halt(&self) {
        self.halt.store(true, Ordering::Relaxed);
    }

    /// Blocks until the job is done.
    pub fn run(&self, job: FileJob) -> Result<FileOutcome, Error> {
        let contents = Contents::new(&self.name, job.bytes);
        let threads = if job.is_stream() { 1 } else { self.threads };
        let shares: Vec<_> =
            (0..threads).map(|thread| self.share(job, thread)).collect::<Result<_, _>>()?;
        let (ready, began) = (Barrier::new(shares.len()), OnceLock::new());
        let work = |share: &Share| {
            let mut counter = Counter::new();
            ready.wait();
            let began = *began.get_or_init(Instant::now);
            let mut last = Instant::now();
            let mut count = || {
                let now = Instant::now();
                counter.record(now - began, now - last);
                last = now;
                ensure(!self.halt.load(Ordering::Relaxed), || "interrupted".into())
            };
            share.work(job, &contents, &mut count)?;
            let elapsed = began.elapsed();
            Ok((counter.finish(elapsed, elapsed, 0.0), elapsed))
        };
        let ends: Result<Vec<_>, Error> = std::thread::scope(|scope| {
            let hands: Vec<_> = shares.iter().map(|share| scope.spawn(|| work(share))).collect();
            hands.into_iter().map(|hand| hand.join().expect("a panic ends the process")).collect()
        });
        let (tallies, times): (Vec<_>, Vec<_>) = ends?.into_iter().unzip();
        let tally = Tally::sum(&tallies);
        let elapsed_s = times.into_iter().max().unwrap_or_default().as_secs_f64();
        let operations_per_s = tally.operations as f64 / elapsed_s;
        let moves_data = !matches!(job.step, Step::Stat | Step::Rename | Step::Delete);
        Ok(FileOutcome {
            name: job.name(),
            threads,
            operations: tally.operations,
            operations_per_s,
            bytes_per_s: moves_data.then_some(operations_per_s * job.bytes as f64),
            latency_s: tally.latency(),
        })
    }

    fn share(&self, job: FileJob, thread: u32) -> Result<Share, Error> {
        let directory = self.root.join(format!("{}-{thread}", job.set()));
        if job.maker().is_none() {
            fs::create_dir(&directory).map_err(at(&directory))?;
        }
        let count = if job.is_stream() { self.blocks } else { self.files_each };
        let first = u64::from(thread) * count;
        let renamed = directory.join(format!("b{first}"));
        let is_renamed = fs::exists(&renamed).map_err(at(&renamed))?;
        let letters = if is_renamed { ['b', 'a'] } else { ['a', 'b'] };
        Ok(Share { directory, slots: first..first + count, letters })
    }
}

/// One thread's files, or the blocks of the large one.
struct Share {
    directory: PathBuf,
    slots: std::ops::Range<u64>,
    /// How the names begin now, and after a rename.
    letters: [char; 2],
}

impl Share {
    fn path(&self, letter: char, slot: u64) -> PathBuf {
        self.directory.join(format!("{letter}{slot}"))
    }

    /// Calls `count` after each operation.
    fn work(
        &self,
        job: FileJob,
        contents: &Contents,
        count: &mut dyn FnMut() -> Result<(), Error>,
    ) -> Result<(), Error> {
        let [now, next] = self.letters;
        let mut buffer = vec![0; job.bytes as usize];
        let mut large = None;
        for slot in self.slots.clone() {
            let path = self.path(now, if job.is_stream() { 0 } else { slot });
            let is_last = !job.is_stream() || slot + 1 == self.slots.end;
            let mut operate = || -> io::Result<bool> {
                match job.step {
                    Step::Stat => Ok(fs::metadata(&path)?.len() == job.bytes),
                    Step::Rename => fs::rename(&path, self.path(next, slot)).map(|()| true),
                    Step::Delete => fs::remove_file(&path).map(|()| true),
                    Step::Create | Step::StreamIn => {
                        let mut file = large.take().map_or_else(|| File::create_new(&path), Ok)?;
                        file.write_all(&contents.of(slot, 0))?;
                        if is_last {
                            file.sync_all()?;
                        } else {
                            large = Some(file);
                        }
                        Ok(true)
                    }
                    Step::Read | Step::StreamOut => {
                        let mut file = large.take().map_or_else(|| File::open(&path), Ok)?;
                        match file.read_exact(&mut buffer) {
                            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                                return Ok(false);
                            }
                            read => read?,
                        }
                        let has_more = is_last && file.read(&mut [0])? > 0;
                        large = (!is_last).then_some(file);
                        Ok(!has_more && buffer == contents.of(slot, 0))
                    }
                }
            };
            expect_at(&path, operate().map_err(at(&path))?)?;
            count()?;
        }
        Ok(())
    }
}
