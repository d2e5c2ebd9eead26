//! Buckets over the model of a cluster, in the simulator.

mod collector;
mod costs;
mod full;
mod listing;
mod model;
mod multipart;
mod objects;
mod registry;
mod rig;
