//! Authenticated, framed and batched messages between processes.
