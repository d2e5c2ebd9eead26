//! The objects of one OSD on its disk.

mod error;
mod options;
mod store;

pub use error::{Fatal, OpenError};
pub use options::Options;
pub use store::{Shard, ShardState, ShardUsage, Store, Ticket, Usage, View};
