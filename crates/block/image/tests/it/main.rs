//! Images on the model of a cluster.

mod diffs;
mod fuzz;
mod lifecycle;
mod locks;
mod model;
mod rig;
