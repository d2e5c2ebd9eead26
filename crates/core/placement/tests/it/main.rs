//! The map, its encoding, and CRUSH.

mod balance;
mod conversion;
mod crush;
mod encoding;
mod fleet;
mod fuzz;
mod level;
mod map;
mod media;
mod records;
mod rig;
mod spelling;
mod steering;
