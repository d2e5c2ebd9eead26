//! The Raft group that keeps the cluster map.
