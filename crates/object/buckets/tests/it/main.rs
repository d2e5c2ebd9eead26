//! Buckets over the model of a cluster, in the simulator.

mod bulk;
mod collector;
mod composite;
mod configuration;
mod costs;
mod encryption;
mod fleet;
mod full;
mod fuzz;
mod later;
mod lifecycle;
mod listing;
mod lock;
mod model;
mod multipart;
mod objects;
mod quotas;
mod registry;
mod rig;
mod versions;
mod versions_model;
