//! Where 256 KiB of an object lie on the disk, and their checksums.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use bytes::Bytes;
use smallvec::SmallVec;

use crate::codec::{ADDRESSES_END, Put, Reader, damaged};
use crate::pack::{Pack, UNIT_BLOCKS, unit_start};
use crate::tally::Tally;

pub(crate) const CHUNK_BLOCKS: u32 = 64;

/// Addresses that no disk has.
const LOST: u64 = u64::MAX;
const PACKED: u64 = u64::MAX - 1;
/// In an encoded chunk, it stands before the bits of the shared blocks.
const SHARED: u8 = 0xff;
/// An entry takes, frees or shares the blocks of one object.
const EFFECT_BLOCKS_MAX: u64 = crate::head::SIZE_MAX / crate::BLOCK;

/// Consecutive blocks of the data disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Run {
    pub start: u64,
    pub len: u64,
}

impl Run {
    pub fn end(self) -> u64 {
        self.start + self.len
    }
}

/// Runs in the order of their adding. One that continues the last is joined to it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Runs {
    runs: SmallVec<[Run; 1]>,
    blocks: u64,
}

impl Runs {
    pub fn push(&mut self, run: Run) {
        self.blocks += run.len;
        match self.runs.last_mut() {
            Some(last) if last.end() == run.start => last.len += run.len,
            _ => self.runs.push(run),
        }
    }

    pub fn append(&mut self, other: &Self) {
        other.iter().for_each(|run| self.push(run));
    }

    pub fn iter(&self) -> impl Iterator<Item = Run> {
        self.runs.iter().copied()
    }

    pub fn blocks(&self) -> u64 {
        self.blocks
    }

    pub fn memory_bytes(&self) -> usize {
        self.runs.len() * size_of::<Run>()
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.count(self.runs.len());
        for run in self.iter() {
            out.number(run.start);
            out.number(run.len);
        }
    }

    pub fn decode(reader: &mut Reader) -> io::Result<Self> {
        let mut runs = Self::default();
        for _ in 0..reader.number::<usize>()? {
            let start = reader.address()?;
            let room = (EFFECT_BLOCKS_MAX - runs.blocks).min(ADDRESSES_END - start);
            match reader.within(..=room)? {
                0 => {}
                len => runs.push(Run { start, len }),
            }
        }
        Ok(runs)
    }
}

/// Blocks that objects have given up.
#[derive(Clone, Debug, Default)]
pub(crate) struct Freed {
    pub own: Runs,
    /// Each loses one reference, which may not be its last.
    pub shared: Runs,
}

impl Freed {
    pub fn append(&mut self, other: &Self) {
        self.own.append(&other.own);
        self.shared.append(&other.shared);
    }
}

/// One stored block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub address: u64,
    pub checksum: u32,
}

impl Place {
    /// A block whose contents are gone. It takes no space, and reading it fails.
    pub const LOST: Self = Self { address: LOST, checksum: 0 };
    /// A block that lies in its unit's pack.
    pub const PACKED: Self = Self { address: PACKED, checksum: 0 };
}

/// Its methods take the number of a block within the object.
#[derive(Clone)]
pub(crate) struct Chunk {
    /// Zero is a hole: the disk's first block is its label.
    addresses: [u64; CHUNK_BLOCKS as usize],
    checksums: [u32; CHUNK_BLOCKS as usize],
    /// By the first slot of their units. Their live blocks are exactly those that are `PACKED`.
    packs: BTreeMap<u32, Pack>,
    /// A bit for each block that a sibling may have too. A pack's live blocks are all alike.
    shared: u64,
}

impl Chunk {
    pub fn get(&self, block: u32) -> Option<Place> {
        let slot = (block % CHUNK_BLOCKS) as usize;
        let place = Place { address: self.addresses[slot], checksum: self.checksums[slot] };
        (place.address != 0).then_some(place)
    }

    pub fn set(&mut self, block: u32, place: Place) {
        let slot = (block % CHUNK_BLOCKS) as usize;
        (self.addresses[slot], self.checksums[slot]) = (place.address, place.checksum);
    }

    /// Such a block is never written in place.
    pub fn is_shared(&self, block: u32) -> bool {
        self.shared >> (block % CHUNK_BLOCKS) & 1 == 1
    }

    pub fn share(&mut self, block: u32) {
        let is_stored = self.get(block).is_some_and(|place| place != Place::LOST);
        self.shared |= u64::from(is_stored) << (block % CHUNK_BLOCKS);
    }

    pub fn share_all(&mut self) {
        (0..CHUNK_BLOCKS).for_each(|block| self.share(block));
    }

    /// The pack of the unit that holds a block.
    pub fn pack(&self, block: u32) -> Option<&Pack> {
        self.packs.get(&unit_start(block % CHUNK_BLOCKS))
    }

    /// The unit has no pack, and the live blocks are holes.
    pub fn set_pack(&mut self, first: u32, pack: Pack) {
        pack.live.blocks(first).for_each(|block| self.set(block, Place::PACKED));
        let old = self.packs.insert(first % CHUNK_BLOCKS, pack);
        assert!(old.is_none(), "a unit has one pack");
    }

    /// Like [`set_pack`](Self::set_pack), but the unit may have other blocks in this very pack.
    pub fn join_pack(&mut self, first: u32, mut pack: Pack) {
        if let Some(own) = self.packs.remove(&(first % CHUNK_BLOCKS)) {
            pack.live.0 |= own.live.0;
        }
        self.set_pack(first, pack);
    }

    /// Each with the first block of its unit, if the chunk begins at `first`.
    pub fn into_packs(self, first: u32) -> impl Iterator<Item = (u32, Pack)> {
        self.packs.into_iter().map(move |(slot, pack)| (first + slot, pack))
    }

    pub fn tally(&self) -> Tally {
        let filled_blocks = self.addresses.iter().filter(|address| **address != 0).count() as u64;
        let plain = Tally { filled_blocks, ..Tally::default() };
        self.packs.values().map(Pack::tally).fold(plain, Tally::plus)
    }

    /// Makes a hole, and adds to `freed` what the chunk then no longer owns: the block that was
    /// there, or all of a pack that has lost its last live block. Nothing else gives up a block.
    pub fn punch(&mut self, block: u32, freed: &mut Freed) {
        let freed = if self.is_shared(block) { &mut freed.shared } else { &mut freed.own };
        self.shared &= !(1 << (block % CHUNK_BLOCKS));
        match std::mem::take(&mut self.addresses[(block % CHUNK_BLOCKS) as usize]) {
            0 | LOST => {}
            PACKED => {
                let slot = unit_start(block % CHUNK_BLOCKS);
                let pack = self.packs.get_mut(&slot).expect("a packed block has a pack");
                pack.live = pack.live.without(block);
                if pack.live.count() == 0 {
                    let runs = pack.stored.iter().map(|place| Run { start: place.address, len: 1 });
                    runs.for_each(|run| freed.push(run));
                    self.packs.remove(&slot);
                }
            }
            start => freed.push(Run { start, len: 1 }),
        }
    }

    pub fn give_up(mut self, freed: &mut Freed) {
        (0..CHUNK_BLOCKS).for_each(|block| self.punch(block, freed));
    }

    /// Adds the blocks of an encoded chunk to `freed`.
    pub fn collect(encoded: &[u8], freed: &mut Freed) -> io::Result<()> {
        if !encoded.is_empty() {
            Self::decode(encoded)?.give_up(freed);
        }
        Ok(())
    }

    /// A chunk that is all holes is no bytes.
    pub fn encode(&self) -> Bytes {
        let mut out = Vec::new();
        let mut slot = 0;
        let continues = |a: &u64, b: &u64| match *a {
            0 | LOST | PACKED => a == b,
            _ => a + 1 == *b,
        };
        for extent in self.addresses.chunk_by(continues) {
            if extent[0] == LOST {
                out.extend([slot as u8, extent.len() as u8, 0]);
            } else if extent[0] != 0 && extent[0] != PACKED {
                out.reserve(12 + 4 * extent.len());
                out.extend([slot as u8, extent.len() as u8]);
                out.number(extent[0]);
                let checksums = &self.checksums[slot..][..extent.len()];
                out.extend(checksums.iter().flat_map(|checksum| checksum.to_le_bytes()));
            }
            slot += extent.len();
        }
        for (slot, pack) in &self.packs {
            out.push((CHUNK_BLOCKS + slot) as u8);
            pack.encode(&mut out);
        }
        if self.shared != 0 {
            out.push(SHARED);
            out.extend(self.shared.to_le_bytes());
        }
        out.into_boxed_slice().into()
    }

    pub fn decode(encoded: &[u8]) -> io::Result<Self> {
        let mut chunk =
            Self { addresses: [0; _], checksums: [0; _], packs: BTreeMap::new(), shared: 0 };
        let mut reader = Reader(encoded);
        while !reader.0.is_empty() {
            let [first] = reader.array()?.map(u32::from);
            if first == SHARED.into() {
                chunk.shared = u64::from_le_bytes(reader.array()?);
                continue;
            }
            if let Some(slot) = first.checked_sub(CHUNK_BLOCKS) {
                let is_unit = slot < CHUNK_BLOCKS && slot.is_multiple_of(UNIT_BLOCKS);
                if !is_unit || chunk.pack(slot).is_some() {
                    return Err(damaged("a compressed unit lies outside its chunk, or on another"));
                }
                let pack = Pack::decode(&mut reader)?;
                let mut live = pack.live.blocks(slot).map(|block| block as usize);
                live.try_for_each(|block| chunk.check_vacant(block..block + 1))?;
                drop(live);
                chunk.set_pack(slot, pack);
                continue;
            }
            let [len] = reader.array()?.map(u32::from);
            let start: u64 = reader.number()?;
            if first + len > CHUNK_BLOCKS || start >= ADDRESSES_END {
                return Err(damaged("an extent lies outside its chunk or any disk"));
            }
            let slots = first as usize..(first + len) as usize;
            chunk.check_vacant(slots.clone())?;
            let addresses = &mut chunk.addresses[slots.clone()];
            if start == 0 {
                addresses.fill(LOST);
                continue;
            }
            addresses.iter_mut().zip(start..).for_each(|(slot, address)| *slot = address);
            let (words, _) = reader.take(4 * slots.len())?.as_chunks();
            for (checksum, word) in chunk.checksums[slots].iter_mut().zip(words) {
                *checksum = u32::from_le_bytes(*word);
            }
        }
        Ok(chunk)
    }

    fn check_vacant(&self, slots: Range<usize>) -> io::Result<()> {
        match self.addresses[slots].iter().fold(0, |any, address| any | address) {
            0 => Ok(()),
            _ => Err(damaged("a chunk has two places for one block")),
        }
    }
}
