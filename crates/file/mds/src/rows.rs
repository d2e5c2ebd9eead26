//! The keys of a file system's rows, and the records that only the server sees.

use bytes::Bytes;
use prost::Message;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::limits::FILE_BYTES_MAX;
use crate::protocol::{Listed, Name};
use crate::{Error, Ino, Inode, Kind, OBJECT_BYTES, Span};

const FORMAT: u8 = 1;

/// Its value is a `u64`: the lowest inode number that has never been used.
pub const NEXT_INO: Bytes = Bytes::from_static(b"n");
/// Its value is a `u64`: no row of the table is from a later page of the journal. It is never journaled.
pub const JOURNAL_REACHED: Bytes = Bytes::from_static(b"j");
/// Its value is the list of `Snapshots`.
pub const SNAPSHOTS: Bytes = Bytes::from_static(b"p");
pub const INODES: &[u8] = b"i";
pub const ENTRIES: &[u8] = b"e";
/// Inodes without a name, whose objects and row are yet to be removed.
pub const ORPHANS: &[u8] = b"o";
pub const REALMS: &[u8] = b"r";
pub const SESSIONS: &[u8] = b"s";

pub fn encode(record: &impl Message) -> Bytes {
    let mut stored = Vec::with_capacity(1 + record.encoded_len());
    stored.push(FORMAT);
    record.encode(&mut stored).expect("a vector grows");
    stored.into()
}

pub fn decode<T: Message + Default>(stored: &Bytes) -> Result<T, Error> {
    match stored.first() {
        Some(&FORMAT) => {
            T::decode(stored.slice(1..)).map_err(|error| Error::Damaged(error.to_string()))
        }
        None | Some(0) => Err(Error::Damaged("a record has no format".into())),
        Some(format) => Err(Error::NewerFormat(*format)),
    }
}

pub fn key(kind: &[u8], ino: Ino) -> Bytes {
    [kind, &ino.to_be_bytes()].concat().into()
}

/// The number at `place` in a key, counting from 0. A key that is too short gives 0.
pub fn number(key: &[u8], place: usize) -> u64 {
    key.get(1 + 8 * place..)
        .and_then(<[u8]>::first_chunk)
        .map_or(0, |bytes| u64::from_be_bytes(*bytes))
}

pub fn session(id: u128) -> Bytes {
    [SESSIONS, &id.to_be_bytes()].concat().into()
}

pub fn first_entry(directory: Ino, cookie: u64) -> Bytes {
    [ENTRIES, &directory.to_be_bytes(), &cookie.to_be_bytes()].concat().into()
}

/// Entries lie in the order of a hash of their names, which is also their place for `seekdir`.
pub fn entry(Name { directory, name }: &Name, seed: u64) -> Bytes {
    let cookie = (xxh3_64_with_seed(name, seed) >> 1).max(16);
    [ENTRIES, &directory.to_be_bytes(), &cookie.to_be_bytes(), name].concat().into()
}

fn check_kind(kind: i32) -> Result<(), Error> {
    match Kind::is_valid(kind) {
        true => Ok(()),
        false => Err(Error::Invalid(format!(
            "an inode is of kind {kind}, which is newer than this version of Shoal reads"
        ))),
    }
}

pub fn inode(stored: &Bytes) -> Result<Inode, Error> {
    let inode: Inode = decode(stored)?;
    check_kind(inode.kind)?;
    check_bounds(inode)
}

pub fn check_bounds(inode: Inode) -> Result<Inode, Error> {
    let fits = |span: &Span| span.start < span.end && span.end <= FILE_BYTES_MAX / OBJECT_BYTES;
    let are_apart = inode.spans.is_sorted_by(|a, b| a.end < b.start);
    if inode.size > FILE_BYTES_MAX || !are_apart || !inode.spans.iter().all(fits) {
        return Err(Error::Damaged("an inode has a size or spans that no file can have".into()));
    }
    Ok(inode)
}

pub fn listed(key: &Bytes, stored: &Bytes) -> Result<Listed, Error> {
    let EntryRecord { ino, kind } = decode(stored)?;
    check_kind(kind)?;
    Ok(Listed { name: key.slice(key.len().min(17)..), ino, kind, cookie: number(key, 1) })
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct EntryRecord {
    #[prost(uint64, tag = "1")]
    pub ino: Ino,
    #[prost(enumeration = "Kind", tag = "2")]
    pub kind: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct SessionRecord {
    #[prost(string, tag = "1")]
    pub name: String,
    /// Of the changes that the client may yet repeat.
    #[prost(message, repeated, tag = "2")]
    pub receipts: Vec<Receipt>,
    /// It has no writes to fence. Nor may it have another's id fenced, by claiming that.
    #[prost(bool, tag = "3")]
    pub only_reads: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Receipt {
    #[prost(uint64, tag = "1")]
    pub request: u64,
    #[prost(uint64, repeated, tag = "2")]
    pub touched: Vec<Ino>,
}

/// One pair of the journal.
#[derive(Clone, PartialEq, Message)]
pub struct Page {
    #[prost(message, repeated, tag = "1")]
    pub rows: Vec<Row>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Row {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    /// None removes it.
    #[prost(bytes = "bytes", optional, tag = "2")]
    pub value: Option<Bytes>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_kind_from_a_later_version_is_refused() {
        for (kind, is_known) in [(6, true), (7, false)] {
            assert_eq!(inode(&encode(&Inode { kind, ..Inode::default() })).is_ok(), is_known);
            let entry = encode(&EntryRecord { ino: 2, kind });
            assert_eq!(listed(&first_entry(1, 16), &entry).is_ok(), is_known);
        }
    }
}
