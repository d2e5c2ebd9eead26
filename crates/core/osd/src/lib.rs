//! Serves the placement groups of a reactor's disks.
//!
//! This crate is the wiring between the protocol (`shoal-pg`), the store and the network; it makes
//! no decision about what is committed. All OSDs of one reactor share a view of the map, their
//! leases, and one connection to each other reactor, so messages are batched for each pair.
//!
//! A write goes `clients` → `write` → `evaluate` → `replica`, out through `peers`, and comes back
//! as a commit in `replica`. A read goes `clients` → `read`, under `leases`.

mod clients;
mod evaluate;
mod heartbeat;
mod leases;
mod osd;
mod peers;
mod read;
mod replica;
mod report;
mod service;
mod write;

pub use service::{Disk, Error, serve};
