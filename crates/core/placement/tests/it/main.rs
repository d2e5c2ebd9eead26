//! The map, its encoding, and CRUSH.

mod crush;
mod encoding;
mod fleet;
mod map;
mod spelling;
