//! The Swift gateway over HTTP, on the model cluster.

mod access;
mod containers;
mod fuzz;
mod large;
mod objects;
mod rig;
mod temporary;
mod versions;
mod wire;
