//! The replication protocol of one placement group, without I/O.
