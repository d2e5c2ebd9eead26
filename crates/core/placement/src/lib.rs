//! The cluster map, and where each object lives.

mod ids;

pub use ids::{Epoch, Generation, Layout, NameHash, NodeId, OsdId, PgId, PoolId, Position, Term};
