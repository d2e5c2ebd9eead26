//! What is to be measured, and the limits on that.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::ensure;
use crate::{Error, S3Endpoint, units};

pub(crate) const DEPTH_MAX: u32 = 4096;
pub(crate) const THREADS_MAX: u32 = 256;
pub(crate) const DURATION_MAX: Duration = Duration::from_secs(24 * 3600);
/// For each thread.
const BYTES_IN_FLIGHT_MAX: u64 = 2 << 30;
/// For each thread, which keeps eight bytes on each.
const SLOTS_MAX: u64 = 1 << 26;
const NAME_BYTES_MAX: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Object,
    Image,
    S3,
}

impl Kind {
    fn block_bytes_max(self) -> u64 {
        match self {
            Self::Object => 16 << 20,
            Self::Image => shoal_image::REQUEST_BYTES_MAX,
            Self::S3 => 1 << 30,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Object => "object",
            Self::Image => "image",
            Self::S3 => "s3",
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Pattern {
    #[default]
    Random,
    Sequential,
}

/// One kind of load, at one depth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    pub target: Kind,
    pub block_bytes: u64,
    pub read_percent: u8,
    pub pattern: Pattern,
    /// Requests in flight, for each thread.
    pub depth: u32,
}

impl Job {
    /// Such as `image-4k-randread-32`.
    pub fn name(&self) -> String {
        format!("{}-{}", self.family(), self.depth)
    }

    /// What the jobs of one sweep over depths share.
    pub(crate) fn family(&self) -> String {
        let pattern = if self.pattern == Pattern::Random { "rand" } else { "" };
        let mix = match self.read_percent {
            0 => "write".into(),
            100 => "read".into(),
            percent => format!("mix{percent}"),
        };
        format!("{}-{}-{pattern}{mix}", self.target, units::short_size(self.block_bytes))
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let (name, most) = (self.name(), self.target.block_bytes_max());
        ensure((1..=most).contains(&self.block_bytes), || {
            format!("{name}: the size must be from 1 byte to {}", units::bytes(most as f64))
        })?;
        ensure(self.read_percent <= 100, || format!("{name}: read_percent must be at most 100"))?;
        ensure((1..=DEPTH_MAX).contains(&self.depth), || {
            format!("{name}: the depth must be from 1 to {DEPTH_MAX}")
        })?;
        ensure(self.block_bytes * u64::from(self.depth) <= BYTES_IN_FLIGHT_MAX, || {
            format!("{name}: that is more than 2 GiB in flight; lower the size or the depth")
        })
    }
}

/// What a run finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Beforehand {
    Empty,
    /// By an earlier run of the same name and sizes that only read.
    Filled,
}

/// What becomes of a run's data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Afterwards {
    Remove,
    Keep,
}

#[derive(Clone, Debug)]
pub struct Plan {
    /// Part of the name of everything that the run stores.
    pub name: String,
    pub jobs: Vec<Job>,
    pub pool: String,
    pub s3: Option<S3Endpoint>,
    pub warmup: Duration,
    /// Of each repeat.
    pub duration: Duration,
    pub repeats: u32,
    /// Threads on each machine that makes load.
    pub threads: u32,
    /// What the load ranges over, among all threads.
    pub data_bytes: u64,
    /// Cuts `data_bytes` short where it would take more objects than this.
    pub objects_max: u64,
    pub beforehand: Beforehand,
    pub afterwards: Afterwards,
}

impl Plan {
    pub fn check(&self) -> Result<(), Error> {
        check_name(&self.name)?;
        self.jobs.iter().try_for_each(Job::check)?;
        ensure((1..=THREADS_MAX).contains(&self.threads), || {
            format!("there must be from 1 to {THREADS_MAX} threads")
        })?;
        ensure((1..=1000).contains(&self.repeats), || {
            "there must be from 1 to 1000 repeats".into()
        })?;
        ensure(self.duration.max(self.warmup) <= DURATION_MAX, || {
            "a repeat may last at most a day".into()
        })?;
        let only_reads = self.jobs.iter().all(|job| job.read_percent == 100);
        ensure(self.beforehand == Beforehand::Empty || only_reads, || {
            "data that an earlier run left can only be read; choose jobs that do not write".into()
        })?;
        let mut names: Vec<_> = self.jobs.iter().map(Job::name).collect();
        names.sort();
        match names.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(pair) => Err(Error::Invalid(format!("the job {} is there twice", pair[0]))),
            None => Ok(()),
        }
    }

    /// The jobs that work on one set of data, in the order of each set's first job.
    pub(crate) fn groups(&self) -> Vec<Vec<Job>> {
        let mut groups: Vec<Vec<Job>> = Vec::new();
        for job in &self.jobs {
            let key = |job: &Job| (job.target, job.block_bytes);
            match groups.iter_mut().find(|group| key(&group[0]) == key(job)) {
                Some(group) => group.push(*job),
                None => groups.push(vec![*job]),
            }
        }
        groups
    }

    /// The data of each of `drivers` threads, for one of the groups.
    pub(crate) fn dataset(&self, group: &[Job], drivers: u32) -> Dataset {
        let Job { target, block_bytes, .. } = group[0];
        let wanted = match target {
            Kind::Image => self.data_bytes / block_bytes,
            Kind::Object | Kind::S3 => (self.data_bytes / block_bytes).min(self.objects_max),
        };
        let depth = group.iter().map(|job| u64::from(job.depth)).max().unwrap_or(1);
        Dataset {
            name: self.name.clone(),
            target,
            block_bytes,
            slots: (wanted / u64::from(drivers)).clamp(2 * depth, SLOTS_MAX),
            pool: self.pool.clone(),
            s3: self.s3.clone().filter(|_| target == Kind::S3),
            beforehand: self.beforehand,
            afterwards: self.afterwards,
        }
    }
}

/// The data of one thread: equal slots, each an object or a block of an image.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Dataset {
    pub name: String,
    pub target: Kind,
    pub block_bytes: u64,
    pub slots: u64,
    pub pool: String,
    pub s3: Option<S3Endpoint>,
    pub beforehand: Beforehand,
    pub afterwards: Afterwards,
}

impl Dataset {
    /// Names a namespace, a bucket, or the start of an image's name.
    pub fn prefix(&self) -> String {
        format!("shoal-bench-{}", self.name)
    }

    pub fn check(&self) -> Result<(), Error> {
        check_name(&self.name)?;
        let (target, block_bytes) = (self.target, self.block_bytes);
        Job { target, block_bytes, read_percent: 0, pattern: Pattern::Random, depth: 1 }.check()?;
        ensure((2..=SLOTS_MAX).contains(&self.slots), || format!("{} slots", self.slots))
    }
}

/// It must be fit for a bucket.
pub(crate) fn check_name(name: &str) -> Result<(), Error> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit());
    ensure(is_plain && (1..=NAME_BYTES_MAX).contains(&name.len()), || {
        format!("a run's name must be 1 to {NAME_BYTES_MAX} small letters and digits")
    })
}
