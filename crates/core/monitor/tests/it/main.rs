//! Monitors and their clients in the simulator.

mod access;
mod cluster;
mod commands;
mod detection;
mod faults;
mod fleet;
mod growth;
mod health;
mod model;
mod moves;
mod token;
