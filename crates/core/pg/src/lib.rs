//! The replication protocol of one placement group, without I/O.

mod entry;
mod receipts;

pub use entry::{EncodedEntry, Entry, EntryId, Index, Update};
pub use receipts::{Receipt, Receipts, Seen};
