//! The wire, on the simulator and on real loopback.

mod admission;
mod calls;
mod credentials;
mod damage;
mod fuzz;
mod rig;
mod stock;
mod tap;
mod traffic;
