//! Serves the placement groups of a reactor's disks.
//!
//! This crate is the wiring between the protocol (`shoal-pg`), the store and the network; it makes
//! no decision about what is committed. All OSDs of one reactor share a view of the map, their
//! leases, and one connection to each other reactor, so messages are batched for each pair.
//!
//! A write goes `clients` → `write` → `evaluate` → `replica`, out through `peers`, and comes back
//! as a commit in `replica`. A read goes `clients` → `read`, under `leases`. Each new map goes
//! through `adopt`. `recovery` fills learners, scrubs and repairs, and `proposals` asks the
//! monitors for the records that follow. Under an erasure code, all of them use `shards`.
//! `snapshots` adds to a write what must be preserved. `logbook` follows slow requests, and `timings`
//! the speed of the disks.

mod adopt;
mod allowance;
mod clients;
mod evaluate;
mod findings;
#[cfg(test)]
mod fuzz;
mod heartbeat;
mod history;
mod leases;
mod logbook;
mod note;
mod odometer;
mod osd;
mod peers;
mod permit;
mod proposals;
mod read;
mod recovery;
mod replica;
mod report;
mod service;
mod shards;
mod snapshots;
mod tenure;
mod timings;
mod watch;
mod write;

pub use service::{Disk, Error, serve};
