//! Monitors and their clients in the simulator.

mod access;
mod cluster;
mod commands;
mod faults;
mod growth;
mod health;
mod model;
mod token;
