//! The bounds on objects and requests. Clients and OSDs both enforce them.

use crate::{
    Change, Check, Edit, KeyRange, ObjectName, Query, Refusal, SnapshotId, Stat, Transaction,
};

pub const NAMESPACE_BYTES_MAX: usize = 255;
pub const NAME_BYTES_MAX: usize = 2048;
pub const OBJECT_BYTES_MAX: u64 = 4 << 30;
pub const ATTRIBUTE_NAME_BYTES_MAX: usize = 255;
/// The names and values of all of one object's attributes.
pub const ATTRIBUTES_BYTES_MAX: usize = 64 << 10;
pub const KEY_BYTES_MAX: usize = 4096;
pub const VALUE_BYTES_MAX: usize = 1 << 20;
/// Checks and changes in a transaction, or queries in a read.
pub const OPERATIONS_MAX: usize = 4000;
/// Object data written or compared by a transaction, or returned by a read.
pub const DATA_BYTES_MAX: usize = 16 << 20;
/// Keys, values and attributes in a transaction, or returned by a read.
pub const METADATA_BYTES_MAX: usize = 4 << 20;
/// Pairs that the ranges of one transaction may remove.
pub const REMOVED_PAIRS_MAX: usize = 16_384;
/// Pairs and attributes that a transaction may set on a full OSD, if it removes something or is
/// [`freeing`](Transaction::freeing).
pub const RESERVE_BYTES_MAX: usize = 16 << 10;
/// The same if it does both, as when it moves a list of blobs to a queue for deletion.
pub const HANDOVER_BYTES_MAX: usize = 320 << 10;
/// A page of pairs ends with the pair that takes it to this size.
pub const PAGE_BYTES_MAX: usize = 1 << 20;
/// Pairs or names in a page.
pub const PAGE_ITEMS_MAX: u32 = 10_000;
/// Ranges in an answer. The last covers all that would follow it.
pub const RANGES_MAX: usize = 4096;
/// Preserved states of one object.
pub const PRESERVED_STATES_MAX: usize = 1024;
/// The pairs of an object that is preserved. They are copied, and take at most [`METADATA_BYTES_MAX`].
pub const PRESERVED_PAIRS_MAX: usize = 16_384;

/// Refuses an amount above its limit, naming both.
pub fn at_most(what: &str, amount: usize, limit: usize) -> Result<(), Refusal> {
    if amount > limit {
        return Err(Refusal::Invalid(format!("{what} is {amount}, above the limit of {limit}")));
    }
    Ok(())
}

/// Refuses a range of bytes that ends past the largest object.
pub fn check_extent(offset: u64, length: u64) -> Result<(), Refusal> {
    if offset.checked_add(length).is_none_or(|end| end > OBJECT_BYTES_MAX) {
        return Err(Refusal::Invalid(format!(
            "{length} bytes at offset {offset} end past the largest object, {OBJECT_BYTES_MAX} bytes"
        )));
    }
    Ok(())
}

pub fn check_namespace(namespace: &[u8]) -> Result<(), Refusal> {
    at_most("the namespace's length", namespace.len(), NAMESPACE_BYTES_MAX)
}

pub fn check_name(object: &ObjectName) -> Result<(), Refusal> {
    if object.name.is_empty() {
        return Err(Refusal::Invalid("the object's name is empty".into()));
    }
    check_namespace(&object.namespace)?;
    at_most("the name's length", object.name.len(), NAME_BYTES_MAX)
}

/// Refuses to preserve an object that has so many preserved states already, or too many pairs.
pub fn check_preserving(stat: &Stat, states: usize) -> Result<(), Refusal> {
    if states >= PRESERVED_STATES_MAX {
        return Err(Refusal::Invalid(format!(
            "the object is preserved for {states} snapshots, which is the limit; remove some"
        )));
    }
    let what = "in an object that a snapshot must preserve, the number of pairs";
    at_most(what, stat.pair_count as usize, PRESERVED_PAIRS_MAX)?;
    let what = "in an object that a snapshot must preserve, the size of the pairs";
    at_most(what, stat.pair_bytes as usize, METADATA_BYTES_MAX)
}

/// Changes are those from an earlier snapshot to the one that is read.
pub fn check_queries_at(queries: &[Query], at: SnapshotId) -> Result<(), Refusal> {
    let is_later = |query: &Query| matches!(query, Query::Changes { since, .. } if *since > at);
    if at != SnapshotId::NONE && queries.iter().any(is_later) {
        return Err(Refusal::Invalid(format!(
            "changes are asked since a snapshot later than {}, which is the one read",
            at.0
        )));
    }
    check_queries(queries)
}

pub fn check_queries(queries: &[Query]) -> Result<(), Refusal> {
    at_most("the number of queries", queries.len(), OPERATIONS_MAX)?;
    let mut tally = Tally::default();
    for query in queries {
        match query {
            Query::Stat | Query::Attributes | Query::Extents { .. } | Query::Changes { .. } => {}
            Query::Preserved => {
                at_most("the number of queries with that for states", queries.len(), 1)?
            }
            Query::Data { length, .. } => tally.data = tally.data.saturating_add(*length as usize),
            Query::Attribute(name) => tally.attribute(name, &[])?,
            Query::Pair(key) => tally.pair(key, &[])?,
            Query::Pairs { range, .. } => tally.range(range)?,
        }
    }
    tally.check()
}

pub fn check_transaction(transaction: &Transaction) -> Result<(), Refusal> {
    let count = transaction.checks.len() + transaction.changes.len();
    at_most("the number of operations", count, OPERATIONS_MAX)?;
    let mut tally = Tally::default();
    for check in &transaction.checks {
        match check {
            Check::Exists | Check::Absent | Check::Version(_) => {}
            Check::Attribute { name, value } => {
                tally.attribute(name, value.as_deref().unwrap_or_default())?
            }
            Check::Pair { key, value } => tally.pair(key, value.as_deref().unwrap_or_default())?,
            Check::NoPairs(range) => tally.range(range)?,
            Check::Data { offset, data } => tally.extent(*offset, data)?,
        }
    }
    for change in &transaction.changes {
        match change {
            Change::Append(data) => tally.extent(0, data)?,
            Change::RemovePairs(range) => tally.range(range)?,
            Change::Edit(edit) => tally.edit(edit)?,
            Change::RollBack(SnapshotId::NONE) | Change::Forget(SnapshotId::NONE) => {
                return Err(Refusal::Invalid("snapshot ids begin at 1".into()));
            }
            Change::RollBack(_) => {
                at_most("the number of changes in a rollback", transaction.changes.len(), 1)?
            }
            Change::Forget(_) => {
                at_most("the number of operations in forgetting a state", count, 1)?
            }
        }
    }
    tally.check()
}

#[derive(Default)]
struct Tally {
    data: usize,
    metadata: usize,
}

impl Tally {
    fn edit(&mut self, edit: &Edit) -> Result<(), Refusal> {
        match edit {
            Edit::Write { offset, data } => self.extent(*offset, data),
            Edit::Zero { offset, length } => check_extent(*offset, *length),
            Edit::Truncate(size) => check_extent(0, *size),
            Edit::SetAttribute { name, value } => self.attribute(name, value),
            Edit::RemoveAttribute(name) => self.attribute(name, &[]),
            Edit::SetPair { key, value } => self.pair(key, value),
            Edit::RemovePair(key) => self.pair(key, &[]),
            Edit::Delete => Ok(()),
            Edit::Lose { .. } => Err(Refusal::Invalid("only OSDs mark data as lost".into())),
            Edit::Share(_) => Err(Refusal::Invalid("only OSDs share blocks".into())),
        }
    }

    fn extent(&mut self, offset: u64, data: &[u8]) -> Result<(), Refusal> {
        self.data += data.len();
        check_extent(offset, data.len() as u64)
    }

    fn attribute(&mut self, name: &[u8], value: &[u8]) -> Result<(), Refusal> {
        self.metadata += name.len() + value.len();
        at_most("an attribute name's length", name.len(), ATTRIBUTE_NAME_BYTES_MAX)?;
        at_most("an attribute's length", name.len() + value.len(), ATTRIBUTES_BYTES_MAX)
    }

    fn pair(&mut self, key: &[u8], value: &[u8]) -> Result<(), Refusal> {
        self.metadata += key.len() + value.len();
        at_most("a key's length", key.len(), KEY_BYTES_MAX)?;
        at_most("a value's length", value.len(), VALUE_BYTES_MAX)
    }

    fn range(&mut self, range: &KeyRange) -> Result<(), Refusal> {
        // A bound may be the successor of the longest key, which is one byte longer.
        let end = range.end.as_deref().unwrap_or_default();
        self.metadata += range.start.len() + end.len();
        at_most("a range bound's length", range.start.len().max(end.len()), KEY_BYTES_MAX + 1)
    }

    fn check(&self) -> Result<(), Refusal> {
        at_most("the size of the request's data", self.data, DATA_BYTES_MAX)?;
        at_most("the size of the request's keys and values", self.metadata, METADATA_BYTES_MAX)
    }
}
