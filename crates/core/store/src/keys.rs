//! The keys of the metadata tree. The first byte is the kind; numbers are big-endian.

use std::io;

use bytes::Bytes;
use shoal_io::KeyRange;
use shoal_ops::{ObjectName, SnapshotId};
use shoal_placement::NameHash;

use crate::Shard;
use crate::codec::{Reader, damaged};

pub(crate) const CHECKPOINT: &[u8] = b"!";
pub(crate) const BITMAP: u8 = b'B';
pub(crate) const REFERENCES: u8 = b'C';
pub(crate) const USED: u8 = b'U';
pub(crate) const SHARD: u8 = b'S';
pub(crate) const UNDECIDED: u8 = b'P';
pub(crate) const HEAD: u8 = b'H';
pub(crate) const PART: u8 = b'O';
pub(crate) const DEAD_OBJECT: u8 = b'G';
pub(crate) const DEAD_RANGE: u8 = b'R';

/// Kind, pool, layout generation, position and lineage.
const HEAD_PREFIX_BYTES: usize = 18;
const SNAPSHOT_BYTES: usize = size_of::<u64>();

/// One life of an object, from its creation to its deletion. It keys all but the object's head, so
/// that deleting takes one step however many pairs there are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ObjectId(pub u64);

/// One life of a shard, shared by all that split from it. A shard that is removed and made again
/// has a new one, so it never meets the objects that are still being swept away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Lineage(pub u64);

/// The key of an object's head. Within a lineage it sorts as in the tree: by hash, then by name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ObjectKey {
    // These repeat parts of `bytes`, so that most comparisons follow no pointer.
    pub lineage: Lineage,
    pub hash: NameHash,
    pub bytes: Bytes,
}

impl ObjectKey {
    pub fn new(shard: Shard, lineage: Lineage, object: &ObjectName) -> Self {
        let hash = object.name_hash();
        let len = HEAD_PREFIX_BYTES + 16 + object.namespace.len() + object.name.len();
        let mut bytes = Vec::with_capacity(len);
        put_head_prefix(&mut bytes, shard, lineage, hash);
        put_escaped(&mut bytes, &object.namespace);
        put_escaped(&mut bytes, &object.name);
        bytes.extend(object.snapshot.0.to_be_bytes());
        Self { lineage, hash, bytes: bytes.into() }
    }

    /// All but the snapshot, which siblings have in common.
    fn stem(&self) -> &[u8] {
        &self.bytes[..self.bytes.len().saturating_sub(SNAPSHOT_BYTES)]
    }

    pub fn snapshot(&self) -> SnapshotId {
        SnapshotId(self.bytes.last_chunk().copied().map_or(0, u64::from_be_bytes))
    }

    pub fn sibling(&self, snapshot: SnapshotId) -> Self {
        Self { bytes: [self.stem(), &snapshot.0.to_be_bytes()].concat().into(), ..*self }
    }

    /// Whether both are states of one object.
    pub fn is_akin(&self, other: &Self) -> bool {
        self.hash == other.hash && self.stem() == other.stem()
    }

    /// Sorts after every state of the object, and before any other object.
    pub fn beyond_siblings(&self) -> Self {
        Self { bytes: [self.stem(), &[0xff; SNAPSHOT_BYTES + 1]].concat().into(), ..*self }
    }

    /// Sorts before every object of a shard.
    pub fn before(shard: Shard, lineage: Lineage) -> Self {
        Self::before_hash(shard, lineage, shard.pg.start)
    }

    pub fn before_hash(shard: Shard, lineage: Lineage, hash: NameHash) -> Self {
        let mut bytes = Vec::new();
        put_head_prefix(&mut bytes, shard, lineage, hash);
        Self { lineage, hash, bytes: bytes.into() }
    }

    /// Sorts after every object of a shard.
    pub fn beyond(shard: Shard, lineage: Lineage) -> Self {
        Self::beyond_hash(shard, lineage, *shard.pg.hashes().end())
    }

    /// No namespace is long enough to sort after this.
    pub fn beyond_hash(shard: Shard, lineage: Lineage, hash: NameHash) -> Self {
        let mut bytes = Vec::new();
        put_head_prefix(&mut bytes, shard, lineage, hash);
        bytes.extend([0xff; shoal_ops::limits::NAMESPACE_BYTES_MAX + 1]);
        Self { lineage, hash, bytes: bytes.into() }
    }

    pub fn parse(bytes: Bytes) -> io::Result<Self> {
        let mut reader = Reader(&bytes);
        reader.take(HEAD_PREFIX_BYTES - 8)?;
        let lineage = Lineage(u64::from_be_bytes(reader.array()?));
        let hash = NameHash(u32::from_be_bytes(reader.array()?));
        Ok(Self { lineage, hash, bytes })
    }

    pub fn name(&self) -> io::Result<ObjectName> {
        let mut reader = Reader(&self.bytes);
        reader.take(HEAD_PREFIX_BYTES + 4)?;
        let (namespace, name) = (unescape(&mut reader)?, unescape(&mut reader)?);
        Ok(ObjectName { namespace, name, snapshot: self.snapshot() })
    }
}

fn put_head_prefix(key: &mut Vec<u8>, shard: Shard, lineage: Lineage, hash: NameHash) {
    key.push(HEAD);
    key.extend(shard.pg.pool.0.to_be_bytes());
    key.extend(shard.pg.generation.0.to_be_bytes());
    key.push(shard.position.0);
    key.extend(lineage.0.to_be_bytes());
    key.extend(hash.0.to_be_bytes());
}

/// Keeps the order of texts, whatever follows them.
fn put_escaped(key: &mut Vec<u8>, text: &[u8]) {
    for &byte in text {
        key.push(byte);
        if byte == 0 {
            key.push(1);
        }
    }
    key.extend([0, 0]);
}

fn unescape(reader: &mut Reader) -> io::Result<Bytes> {
    let mut text = Vec::new();
    loop {
        let [byte] = reader.array()?;
        if byte == 0 && reader.array()? == [0] {
            return Ok(text.into());
        }
        text.push(byte);
    }
}

impl ObjectId {
    fn part(self, kind: u8, rest: &[u8]) -> Vec<u8> {
        [&[PART][..], &self.0.to_be_bytes(), &[kind], rest].concat()
    }

    pub fn attributes(self) -> Vec<u8> {
        self.part(b'a', &[])
    }

    pub fn chunk(self, number: u32) -> Vec<u8> {
        self.part(b'c', &number.to_be_bytes())
    }

    pub fn chunks(self) -> KeyRange {
        KeyRange::prefix(&self.part(b'c', &[]))
    }

    pub fn pair(self, key: &[u8]) -> Vec<u8> {
        self.part(b'k', key)
    }

    /// Sorts after every pair.
    pub fn beyond_pairs(self) -> Vec<u8> {
        self.part(b'k' + 1, &[])
    }

    pub fn parts(self) -> KeyRange {
        KeyRange::prefix(&numbered(PART, self.0))
    }
}

/// The user's key within the key of a pair.
pub(crate) fn pair_key(key: &Bytes) -> Bytes {
    key.slice(10..)
}

pub(crate) fn numbered(kind: u8, number: u64) -> Vec<u8> {
    [&[kind][..], &number.to_be_bytes()].concat()
}

/// The number that follows a key's kind.
pub(crate) fn number_of(key: &[u8]) -> io::Result<u64> {
    let number = key.get(1..).and_then(<[u8]>::first_chunk);
    number.map(|number| u64::from_be_bytes(*number)).ok_or_else(|| damaged("a key is too short"))
}

pub(crate) fn shard(shard: Shard) -> Vec<u8> {
    let mut key = vec![SHARD];
    shard.encode(&mut key);
    key
}

/// The halves of a split shard hold entries of the same number.
pub(crate) fn undecided(number: u64, shard: Shard) -> Vec<u8> {
    let mut key = numbered(UNDECIDED, number);
    shard.encode(&mut key);
    key
}

pub(crate) fn dead_range(shard: Shard, lineage: Lineage) -> Vec<u8> {
    let mut key = numbered(DEAD_RANGE, lineage.0);
    shard.encode(&mut key);
    key
}

pub(crate) fn parse_dead_range(key: &[u8]) -> io::Result<(Shard, Lineage)> {
    let lineage = Lineage(number_of(key)?);
    Ok((Shard::decode(&mut Reader(&key[9..]))?, lineage))
}

pub(crate) fn all(kind: u8) -> KeyRange {
    KeyRange::prefix(&[kind])
}
