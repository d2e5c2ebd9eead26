//! The map, its encoding, and CRUSH.

mod balance;
mod crush;
mod encoding;
mod fleet;
mod map;
mod records;
mod rig;
mod spelling;
mod steering;
