//! The cluster map, and where each object lives.
//!
//! Pure: no I/O, no clock, no floating point. Every machine that applies the same [`Delta`]s
//! holds the same [`ClusterMap`].

mod access;
mod conversion;
mod crush;
mod delta;
mod device;
mod encoding;
mod groups;
mod ids;
mod level;
mod map;
mod policy;
mod pool;
mod records;
mod rule;
mod spelling;
mod spread;
mod steer;

pub use access::{Grant, Holder, Right, Rights, Scope};
pub use crush::{Crush, PlacementError};
pub use delta::{Change, Delta, DeltaError};
pub use device::{Candidacy, DeviceClass, Node, Osd, OsdAddress, Standing};
pub use encoding::{
    DecodeError, GrantV1, LevelsV1, PgIdV1, ReleaseV1, decode_members, encode_members,
};
pub use groups::{Groups, Members, PgRecord};
pub use ids::{
    Epoch, Generation, Layout, NameHash, NodeId, OsdId, PgId, PoolId, Position, Term, Uuid,
};
pub use level::{Floor, Level, Levels, Mismatch, Reader, Release};
pub use map::ClusterMap;
pub use policy::{Fence, Policy};
pub use pool::{Compression, DATA_POOL, META_POOL, Pool, Shape};
pub use records::Assignment;
pub use rule::{FailureDomain, Rule, Subtree};
pub use spelling::ParseError;
pub use steer::{
    BATCH_MAX, GroupSounding, HEIRSHIPS_MAX, Helm, PGS_MAX, Shortfall, Soundings, Space,
    check_room, groups_max,
};
