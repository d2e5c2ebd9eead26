//! Where 256 KiB of an object lie on the disk, and their checksums.

use std::io;

use bytes::Bytes;
use smallvec::SmallVec;

use crate::codec::{Put, Reader, damaged};

pub(crate) const CHUNK_BLOCKS: u32 = 64;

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
            runs.push(Run { start: reader.number()?, len: reader.number()? });
        }
        Ok(runs)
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
    pub const LOST: Self = Self { address: u64::MAX, checksum: 0 };
}

/// Its methods take the number of a block within the object.
pub(crate) struct Chunk {
    /// Zero is a hole: the disk's first block is its label.
    addresses: [u64; CHUNK_BLOCKS as usize],
    checksums: [u32; CHUNK_BLOCKS as usize],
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

    /// Makes a hole, and adds the block that was there to `freed`.
    pub fn punch(&mut self, block: u32, freed: &mut Runs) {
        match std::mem::take(&mut self.addresses[(block % CHUNK_BLOCKS) as usize]) {
            0 | u64::MAX => {}
            start => freed.push(Run { start, len: 1 }),
        }
    }

    /// Adds the blocks of an encoded chunk to `runs`.
    pub fn collect(encoded: &[u8], runs: &mut Runs) -> io::Result<()> {
        if !encoded.is_empty() {
            let mut chunk = Self::decode(encoded)?;
            (0..CHUNK_BLOCKS).for_each(|block| chunk.punch(block, runs));
        }
        Ok(())
    }

    /// A chunk that is all holes is no bytes.
    pub fn encode(&self) -> Bytes {
        let mut out = Vec::new();
        let mut slot = 0;
        let continues = |a: &u64, b: &u64| match *a {
            0 | u64::MAX => a == b,
            _ => a + 1 == *b,
        };
        for extent in self.addresses.chunk_by(continues) {
            if extent[0] == Place::LOST.address {
                out.extend([slot as u8, extent.len() as u8, 0]);
            } else if extent[0] != 0 {
                out.reserve(12 + 4 * extent.len());
                out.extend([slot as u8, extent.len() as u8]);
                out.number(extent[0]);
                self.checksums[slot..][..extent.len()].iter().for_each(|sum| out.word(*sum));
            }
            slot += extent.len();
        }
        out.into_boxed_slice().into()
    }

    pub fn decode(encoded: &[u8]) -> io::Result<Self> {
        let mut chunk = Self { addresses: [0; _], checksums: [0; _] };
        let mut reader = Reader(encoded);
        while !reader.0.is_empty() {
            let [first, len] = reader.array()?.map(u32::from);
            let start: u64 = reader.number()?;
            if first + len > CHUNK_BLOCKS || start >= 1 << 52 {
                return Err(damaged("an extent lies outside its chunk or any disk"));
            }
            for (block, address) in (first..first + len).zip(start..) {
                let place = match start {
                    0 => Place::LOST,
                    _ => Place { address, checksum: reader.word()? },
                };
                chunk.set(block, place);
            }
        }
        Ok(chunk)
    }
}
