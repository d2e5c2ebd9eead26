//! What the hardware does with nothing in the way: each disk, and the network between nodes.

pub(crate) mod disk;
pub(crate) mod network;
