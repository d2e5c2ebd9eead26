//! Clock, random numbers, network, disk and metadata tree: real and simulated.
