//! The columns and keys of a bucket's table.
//!
//! Every row's key starts with the *group* of an object's key: the key with each zero byte escaped,
//! and a terminator. Groups sort as their keys do, and none is the start of another.

use bytes::Bytes;
use shoal_table::{Batch, Column};

use crate::Error;
use crate::format::{Id, Runs, encode};
use crate::limits::KEY_BYTES_MAX;

/// By group: the `Entry` of the latest version, unless that is a delete marker.
pub(crate) const ENTRIES: Column = Column::new(0);
/// By group and upload: an `UploadRecord`.
pub(crate) const UPLOADS: Column = Column::new(1);
/// By group and upload: the `Id` of the part that was committed last.
pub(crate) const STAMPS: Column = Column::new(2);
/// By group, upload and number: a `PartRecord`.
pub(crate) const PARTS: Column = Column::new(3);
/// By group and run: an `IntentRecord`.
pub(crate) const INTENTS: Column = Column::new(4);
/// By group and id: the `Runs` to free.
pub(crate) const GARBAGE: Column = Column::new(5);
/// By content: the `Runs` of an object that has blobs.
pub(crate) const LAYOUTS: Column = Column::new(6);
/// By content: the `Origin` of a multipart object.
pub(crate) const ORIGINS: Column = Column::new(7);
/// By content: a `Body`.
pub(crate) const BODIES: Column = Column::new(8);
/// By group and place, latest first: the `Entry` of each version of a key that has a history.
pub(crate) const VERSIONS: Column = Column::new(9);
/// By group: the `History` of a key that has been written under versioning.
pub(crate) const HISTORIES: Column = Column::new(10);

const ESCAPED_ZERO: [u8; 2] = [0, 0xff];
const TERMINATOR: [u8; 2] = [0, 1];

/// The start of the groups of all keys that start with `prefix`.
pub(crate) fn escape(prefix: &[u8]) -> Vec<u8> {
    let mut escaped = Vec::with_capacity(prefix.len() + TERMINATOR.len());
    for byte in prefix {
        if *byte == 0 { escaped.extend(ESCAPED_ZERO) } else { escaped.push(*byte) }
    }
    escaped
}

pub(crate) fn terminated(key: &[u8]) -> Bytes {
    let mut group = escape(key);
    group.extend(TERMINATOR);
    group.into()
}

/// The group of a key that a caller gave.
pub(crate) fn group(key: &[u8]) -> Result<Bytes, Error> {
    match key.len() {
        0 => Err(Error::Invalid("the key is empty".into())),
        1..=KEY_BYTES_MAX => Ok(terminated(key)),
        _ => Err(Error::KeyTooLong),
    }
}

pub(crate) fn group_length(row: &[u8]) -> usize {
    let end = row.windows(TERMINATOR.len()).position(|window| window == TERMINATOR);
    end.map_or(row.len(), |end| end + TERMINATOR.len())
}

/// The object's key within a row's key.
pub(crate) fn object_key(row: &[u8]) -> Bytes {
    let escaped = &row[..group_length(row).saturating_sub(TERMINATOR.len())];
    let kept = |place: &usize| *place == 0 || escaped[place - 1] != 0;
    (0..escaped.len()).filter(kept).map(|place| escaped[place]).collect()
}

pub(crate) fn with_id(group: &[u8], id: Id) -> Bytes {
    [group, &id.to_bytes()].concat().into()
}

pub(crate) fn version(group: &[u8], place: Id) -> Bytes {
    with_id(group, place.inverse())
}

/// Where a version's body, layout and origin are. They never move.
pub(crate) fn content(group: &Bytes, version: Option<Id>) -> Bytes {
    version.map_or_else(|| group.clone(), |id| with_id(group, id))
}

pub(crate) fn part(upload_row: &[u8], number: u32) -> Bytes {
    [upload_row, &number.to_be_bytes()].concat().into()
}

pub(crate) fn upload_of_part(row: &[u8]) -> Result<Id, Error> {
    Id::ending(&row[..row.len().saturating_sub(size_of::<u32>())])
}

/// Adds to a batch that these blobs are garbage. Readers pin them by `id`.
pub(crate) fn queue(batch: Batch, group: &[u8], id: Id, runs: &Runs) -> Batch {
    if runs.upload.is_none() && runs.runs.iter().all(|run| run.size == 0) {
        return batch;
    }
    batch.put(GARBAGE, &with_id(group, id), encode(runs)).mark().freeing()
}

#[cfg(test)]
mod tests {
    use shoal_client::limits::HANDOVER_BYTES_MAX;

    use super::*;
    use crate::format::Run;
    use crate::limits::{KEY_BYTES_MAX, OBJECT_BYTES_MAX, PARTS_MAX};

    const ENTRY_BYTES_MAX: usize = 900;

    #[test]
    fn a_full_osd_takes_the_garbage_row_of_the_largest_object() {
        let id = Id::ending(&[0xff; 16]).unwrap();
        let runs = vec![Run { id, size: OBJECT_BYTES_MAX / 100, pool: 10_000 }; PARTS_MAX as usize];
        let row = with_id(&group(&[0; KEY_BYTES_MAX]).unwrap(), id);
        let value = encode(&Runs { runs, abandoned: true, upload: Some(id) });
        // The same batch writes the key's history, and the entry of the version that takes over.
        let others = 2 * row.len() + ENTRY_BYTES_MAX;
        assert!(row.len() + value.len() + others < HANDOVER_BYTES_MAX);
    }
}
