//! What a simulated host keeps across crashes: its address, clock, files and faults.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use rustix::io::Errno;

use super::platter::Platter;
use super::tree::Entries;
use crate::Space;

/// The time of day at which every run begins: 2026-01-01.
const WALL_AT_START: Duration = Duration::from_secs(1_767_225_600);
const MILLION: i64 = 1_000_000;

/// Which operations fail with an I/O error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Reads, gets and scans.
    Read,
    /// Writes of either durability, replacements and commits.
    Write,
    /// Syncs and synced writes.
    Sync,
}

#[derive(Clone)]
pub(super) enum Node {
    Directory,
    File(Rc<RefCell<Platter>>),
    Tree(Rc<RefCell<Entries>>),
}

pub(super) struct Machine {
    pub(super) name: String,
    pub(super) ip: IpAddr,
    pub(super) clock: RefCell<Clock>,
    pub(super) nodes: RefCell<BTreeMap<PathBuf, Node>>,
    pub(super) faults: RefCell<Vec<(PathBuf, Fault, u64)>>,
    pub(super) stalled_until: Cell<Duration>,
    pub(super) total_bytes: Cell<u64>,
}

impl Machine {
    pub(super) fn new(name: &str, ip: IpAddr) -> Self {
        let clock = Clock {
            set_at: Duration::ZERO,
            reading: Duration::ZERO,
            wall_at_zero: SystemTime::UNIX_EPOCH + WALL_AT_START,
            rate_ppm: MILLION as u128,
        };
        Self {
            name: name.to_owned(),
            ip,
            clock: RefCell::new(clock),
            nodes: RefCell::default(),
            faults: RefCell::default(),
            stalled_until: Cell::default(),
            total_bytes: Cell::new(1 << 40),
        }
    }

    pub(super) fn node(&self, path: &Path) -> Option<Node> {
        self.nodes.borrow().get(path).cloned()
    }

    pub(super) fn for_each_platter(&self, mut visit: impl FnMut(&mut Platter)) {
        for node in self.nodes.borrow().values() {
            if let Node::File(platter) = node {
                visit(&mut platter.borrow_mut());
            }
        }
    }

    pub(super) fn cut_power(&self, rng: &mut fastrand::Rng) {
        self.for_each_platter(|platter| platter.cut_power(rng));
    }

    /// Fails if such a fault is due on `path`.
    pub(super) fn attempt(&self, path: &Path, operation: Fault) -> io::Result<()> {
        for (under, fault, count) in self.faults.borrow_mut().iter_mut() {
            if *fault == operation && *count > 0 && path.starts_with(under) {
                *count -= 1;
                return Err(Errno::IO.into());
            }
        }
        Ok(())
    }

    pub(super) fn used_bytes(&self) -> u64 {
        let used_bytes = |node: &Node| match node {
            Node::Directory => 0,
            Node::File(platter) => platter.borrow().used_bytes(),
            Node::Tree(entries) => entries.borrow().bytes(),
        };
        self.nodes.borrow().values().map(used_bytes).sum()
    }

    pub(super) fn space(&self) -> Space {
        let (used_bytes, total_bytes) = (self.used_bytes(), self.total_bytes.get());
        Space { free_bytes: total_bytes.saturating_sub(used_bytes), total_bytes }
    }

    pub(super) fn require_space(&self, bytes: u64) -> io::Result<()> {
        if bytes > 0 && bytes > self.space().free_bytes {
            return Err(Errno::NOSPC.into());
        }
        Ok(())
    }
}

/// Turns true time into the machine's own.
pub(super) struct Clock {
    set_at: Duration,
    reading: Duration,
    wall_at_zero: SystemTime,
    rate_ppm: u128,
}

impl Clock {
    pub(super) fn read(&self, now: Duration) -> Duration {
        let nanos = (now - self.set_at).as_nanos() * self.rate_ppm / MILLION as u128;
        self.reading + Duration::from_nanos(nanos as u64)
    }

    pub(super) fn wall(&self, now: Duration) -> SystemTime {
        self.wall_at_zero + self.read(now)
    }

    /// The true time in which this clock advances by at least `duration`.
    pub(super) fn true_duration(&self, duration: Duration) -> Duration {
        let nanos = (duration.as_nanos() * MILLION as u128).div_ceil(self.rate_ppm);
        Duration::from_nanos(nanos.try_into().unwrap_or(u64::MAX))
    }

    pub(super) fn set_wall(&mut self, now: Duration, wall: SystemTime) {
        self.wall_at_zero = wall - self.read(now);
    }

    pub(super) fn set_drift(&mut self, now: Duration, drift_ppm: i32) {
        let rate_ppm = MILLION + i64::from(drift_ppm);
        assert!(rate_ppm > 0, "a clock must run forward");
        (self.reading, self.set_at, self.rate_ppm) = (self.read(now), now, rate_ppm as u128);
    }
}
