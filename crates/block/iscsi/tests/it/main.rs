mod disks;
mod failover;
mod fuzz;
mod login;
mod peer;
mod reservations;
mod rig;
mod sessions;
