//! The names of the objects that make up tables.

/// Random, and never used twice in a table. The first shard has [`ShardId::FIRST`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ShardId(pub u64);

impl ShardId {
    pub const FIRST: Self = Self(0);
}

pub(crate) const MARKS: &str = "marks";

pub(crate) fn shard(table: &str, id: ShardId) -> String {
    format!("shard.{:016x}.{table}", id.0)
}

pub(crate) fn directory(table: &str) -> String {
    format!("directory.{table}")
}

pub(crate) fn parse_shard(name: &[u8]) -> Option<(&str, ShardId)> {
    let (id, table) = str::from_utf8(name).ok()?.strip_prefix("shard.")?.split_once('.')?;
    Some((table, ShardId(u64::from_str_radix(id, 16).ok()?)))
}

pub(crate) fn parse_directory(name: &[u8]) -> Option<&str> {
    str::from_utf8(name).ok()?.strip_prefix("directory.")
}
