//! Tables over the model of a cluster, in the simulator.

mod lifecycle;
mod marks;
mod model;
mod rig;
mod snapshots;
mod splits;
