//! The store against a plain model under power cuts, and against each kind of bad disk.

mod annex;
mod compression;
mod crash;
mod damage;
mod files;
mod fuzz;
mod healing;
mod model;
mod objects;
mod opening;
mod pressure;
mod rig;
mod scratch;
mod script;
mod sharing;
mod traffic;
