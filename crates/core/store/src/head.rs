//! An object's head, which is all the metadata of a small one; and its attributes.

use std::collections::BTreeMap;
use std::io;

use bytes::Bytes;
use shoal_ops::{Era, Role, SnapshotId, Stat, Version};

use crate::chunk::CHUNK_BLOCKS;
use crate::codec::{Put, Reader, damaged};
use crate::keys::ObjectId;
use crate::tally::Tally;
use crate::{BLOCK, ShardUsage};

const HAS_ATTRIBUTES: u64 = 1;
const HAS_PARTS: u64 = 2;
const HAS_PACKS: u64 = 4;
const HAS_ERA: u64 = 8;
const IS_TOMBSTONE: u64 = 16;
const IS_PRESERVED: u64 = 32;
const HAS_HOLES: u64 = 64;
const IS_LOST: u64 = 128;
const KNOWN_FLAGS: u64 = 2 * IS_LOST - 1;

/// Above the length of any object, even with an erasure code's padding.
pub(crate) const SIZE_MAX: u64 = 2 * shoal_ops::limits::OBJECT_BYTES_MAX;

#[derive(Clone, Debug)]
pub(crate) struct Head {
    pub id: ObjectId,
    /// The length of the data here. Under an erasure code, `stat` has that of the whole object.
    pub size: u64,
    pub stat: Stat,
    pub has_attributes: bool,
    /// Whether the tree may hold keys under `id`.
    pub has_parts: bool,
    /// It was made from a state that was missing or stale here, so only `stat` is true. Edits do
    /// not mend it.
    pub is_lost: bool,
    /// Chunk 0, encoded.
    pub first_chunk: Bytes,
    /// Of all its chunks.
    pub tally: Tally,
}

impl Head {
    /// The chunks past these are holes.
    pub fn chunk_count(&self) -> u32 {
        self.size.div_ceil(BLOCK * u64::from(CHUNK_BLOCKS)) as u32
    }

    pub fn has_packs(&self) -> bool {
        self.tally.stored_blocks > 0
    }

    /// What the object adds to its shard's usage. A preserved state's bytes are mostly another's.
    pub fn usage(&self) -> ShardUsage {
        if matches!(self.stat.era.role, Role::Preserved(_)) {
            return ShardUsage { objects: 1, ..ShardUsage::default() };
        }
        ShardUsage {
            objects: 1,
            bytes: self.stat.size.wrapping_add(self.stat.pair_bytes),
            hole_bytes: self.hole_bytes(),
            compressed_bytes: self.tally.stored_blocks.saturating_mul(BLOCK),
            uncompressed_bytes: self.tally.live_blocks.saturating_mul(BLOCK),
        }
    }

    /// Fails if only its summary may be told.
    pub fn check_contents(&self) -> io::Result<()> {
        match self.is_lost {
            true => Err(damaged("it was made from a state that this OSD lacked")),
            false => Ok(()),
        }
    }

    fn has_holes(&self) -> bool {
        self.tally.filled_blocks != self.size.div_ceil(BLOCK)
    }

    /// Scaled from the length here to that of the whole object.
    fn hole_bytes(&self) -> u64 {
        match self.size.saturating_sub(self.tally.filled_blocks.saturating_mul(BLOCK)) {
            0 => 0,
            here => (u128::from(here) * u128::from(self.stat.size) / u128::from(self.size)) as u64,
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let Stat { version, size, modified_ns, pair_count, pair_bytes, era } = self.stat;
        let (role, preserved) = match era.role {
            Role::Current => (0, None),
            Role::Tombstone => (IS_TOMBSTONE, None),
            Role::Preserved(version) => (IS_PRESERVED, Some(version.0)),
        };
        let after = (era.after != SnapshotId::NONE).then_some(era.after.0);
        let mut out = Vec::with_capacity(48 + self.first_chunk.len());
        out.number(
            (u64::from(self.has_attributes) * HAS_ATTRIBUTES)
                | (u64::from(self.has_parts) * HAS_PARTS)
                | (u64::from(self.has_packs()) * HAS_PACKS)
                | (u64::from(after.is_some()) * HAS_ERA)
                | (u64::from(self.has_holes()) * HAS_HOLES)
                | (u64::from(self.is_lost) * IS_LOST)
                | role,
        );
        for number in [self.id.0, self.size, version.0, size, modified_ns, pair_count, pair_bytes] {
            out.number(number);
        }
        after.into_iter().chain(preserved).for_each(|number| out.number(number));
        out.blob(&self.first_chunk);
        if self.has_holes() {
            out.number(self.tally.filled_blocks);
        }
        if self.has_packs() {
            out.number(self.tally.live_blocks);
            out.number(self.tally.stored_blocks);
        }
        out
    }

    pub fn decode(encoded: &Bytes) -> io::Result<Self> {
        let mut reader = Reader(encoded);
        let flags: u64 = reader.number()?;
        if flags & !KNOWN_FLAGS != 0 {
            return Err(damaged(format!(
                "a head has the unknown flags {:#x}",
                flags & !KNOWN_FLAGS
            )));
        }
        let (id, size) = (ObjectId(reader.counter()?), reader.within(..=SIZE_MAX)?);
        Ok(Self {
            id,
            size,
            stat: Stat {
                version: Version(reader.number()?),
                size: reader.number()?,
                modified_ns: reader.number()?,
                pair_count: reader.number()?,
                pair_bytes: reader.number()?,
                era: Era {
                    after: SnapshotId(if flags & HAS_ERA == 0 { 0 } else { reader.number()? }),
                    role: match flags & (IS_TOMBSTONE | IS_PRESERVED) {
                        0 => Role::Current,
                        IS_TOMBSTONE => Role::Tombstone,
                        _ => Role::Preserved(Version(reader.number()?)),
                    },
                },
            },
            has_attributes: flags & HAS_ATTRIBUTES != 0,
            has_parts: flags & HAS_PARTS != 0,
            is_lost: flags & IS_LOST != 0,
            first_chunk: encoded.slice_ref(reader.blob()?),
            tally: Tally {
                filled_blocks: match flags & HAS_HOLES {
                    0 => size.div_ceil(BLOCK),
                    _ => reader.number()?,
                },
                live_blocks: if flags & HAS_PACKS == 0 { 0 } else { reader.number()? },
                stored_blocks: if flags & HAS_PACKS == 0 { 0 } else { reader.number()? },
            },
        })
    }
}

pub(crate) type Attributes = BTreeMap<Bytes, Bytes>;

/// No attributes are no bytes.
pub(crate) fn encode_attributes(attributes: &Attributes) -> Bytes {
    let mut out = Vec::new();
    for (name, value) in attributes {
        out.blob(name);
        out.blob(value);
    }
    out.into_boxed_slice().into()
}

pub(crate) fn decode_attributes(encoded: &Bytes) -> io::Result<Attributes> {
    let (mut reader, mut attributes) = (Reader(encoded), Attributes::new());
    while !reader.0.is_empty() {
        attributes.insert(encoded.slice_ref(reader.blob()?), encoded.slice_ref(reader.blob()?));
    }
    Ok(attributes)
}
