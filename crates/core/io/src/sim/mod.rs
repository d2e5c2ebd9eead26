//! The simulated world: one seed gives one history.
#![allow(unused)]

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use crate::Host;

/// Runs `main` in virtual time. Panics, naming the seed, if it or any task does.
pub fn run<F: Future>(seed: u64, main: impl FnOnce(World) -> F) -> F::Output {
    todo!()
}

/// The seeds for a model test: `0..quick`, or `0..$SHOAL_SEEDS`, or only `$SHOAL_SEED`.
pub fn seeds(quick: u64) -> std::ops::Range<u64> {
    todo!()
}

#[derive(Clone)]
pub struct World;

impl World {
    /// The running host of this name, booted if need be. A name that is an IP address is also its
    /// address; other hosts get 10.0.0.1, 10.0.0.2 and so on.
    pub fn host(&self, name: &str) -> Host {
        todo!()
    }
    pub fn ip(&self, host: &Host) -> IpAddr {
        todo!()
    }
    /// Cuts the power. `host(name)` or `restart` boots it again.
    pub fn crash(&self, host: &Host) {
        todo!()
    }
    /// Crashes the host if it still runs, and boots it over the same volumes.
    pub fn restart(&self, host: &Host) -> Host {
        todo!()
    }
    /// A timer that belongs to no host.
    pub fn sleep(&self, duration: Duration) -> crate::Sleep {
        todo!()
    }
    pub fn elapsed(&self) -> Duration {
        todo!()
    }
    pub fn random_u64(&self) -> u64 {
        todo!()
    }
    pub fn random_below(&self, bound: u64) -> u64 {
        todo!()
    }
    pub fn partition(&self, a: &Host, b: &Host) {
        todo!()
    }
    pub fn partition_one_way(&self, from: &Host, to: &Host) {
        todo!()
    }
    pub fn heal(&self, a: &Host, b: &Host) {
        todo!()
    }
    pub fn heal_all(&self) {
        todo!()
    }
    pub fn break_connections(&self, a: &Host, b: &Host) {
        todo!()
    }
    /// Inverts one byte of the file or disk at `path` (the volume's path joined with its name).
    pub fn flip_byte(&self, host: &Host, path: impl AsRef<Path>, offset: u64) {
        todo!()
    }
    pub fn limit_space(&self, host: &Host, total_bytes: u64) {
        todo!()
    }
}
