//! A pack: the blocks of one aligned 64 KiB unit of an object, compressed together.
//!
//! A pack is never changed. A block that is overwritten or zeroed just stops referring to it.

use std::cell::RefCell;
use std::io;
use std::ops::Range;

use bytes::Bytes;
use shoal_io::{BLOCK_BYTES, Buffer};
use smallvec::SmallVec;
use zstd::bulk::{Compressor, Decompressor};

use crate::BLOCK;
use crate::chunk::Place;
use crate::codec::{ADDRESSES_END, Put, Reader, damaged};
use crate::tally::Tally;

pub(crate) const UNIT_BLOCKS: u32 = 16;
pub(crate) const UNIT_BYTES: usize = UNIT_BLOCKS as usize * BLOCK_BYTES;
/// How many units are compressed or decompressed before the reactor's other tasks get a turn.
pub(crate) const UNITS_PER_TURN: usize = 8;

const LEVEL: i32 = 1;
/// No object has this many blocks.
const STORED_NUMBERS_START: u32 = 1 << 31;

/// The first block of the unit that holds `block`.
pub(crate) fn unit_start(block: u32) -> u32 {
    block / UNIT_BLOCKS * UNIT_BLOCKS
}

/// The numbers under which the stored blocks of these blocks' packs ride in the log. They are apart
/// from the object's own, which may be overwritten while a pack still waits to go in place.
pub(crate) fn stored_numbers(blocks: &Range<u32>) -> Range<u32> {
    let number = |block: u32| STORED_NUMBERS_START.saturating_add(block);
    number(unit_start(blocks.start))..number(blocks.end.next_multiple_of(UNIT_BLOCKS))
}

/// The first block of the unit whose pack has a stored block of this number, if it is a pack's.
pub(crate) fn unit_of_stored(number: u32) -> Option<u32> {
    number.checked_sub(STORED_NUMBERS_START).map(unit_start)
}

/// Names a block of an object or of a pack, for an error.
pub(crate) fn describe(number: u32) -> String {
    let offset = |block: u32| u64::from(block) * BLOCK;
    match unit_of_stored(number) {
        Some(first) => format!("the compressed unit at offset {}", offset(first)),
        None => format!("the block at offset {}", offset(number)),
    }
}

/// Some of a unit's blocks, a bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Mask(pub u16);

impl Mask {
    fn bit(block: u32) -> u16 {
        1 << (block % UNIT_BLOCKS)
    }

    pub fn has(self, block: u32) -> bool {
        self.0 & Self::bit(block) != 0
    }

    pub fn with(self, block: u32) -> Self {
        Self(self.0 | Self::bit(block))
    }

    pub fn without(self, block: u32) -> Self {
        Self(self.0 & !Self::bit(block))
    }

    pub fn count(self) -> usize {
        self.0.count_ones() as usize
    }

    /// Its blocks, if the unit begins at `first`.
    pub fn blocks(self, first: u32) -> impl Iterator<Item = u32> {
        (first..first + UNIT_BLOCKS).filter(move |block| self.has(*block))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Pack {
    /// The blocks that the frame holds, in order.
    pub held: Mask,
    /// Those of them that the object still reads from here.
    pub live: Mask,
    pub frame_bytes: usize,
    /// The frame, and zeros to the end of a block.
    pub stored: SmallVec<[Place; 4]>,
}

impl Pack {
    /// Whether it saves nothing, or is at least half dead.
    pub fn is_wasteful(&self) -> bool {
        self.live.count() <= self.stored.len().max(self.held.count() / 2)
    }

    /// Its chunk counts the filled blocks.
    pub fn tally(&self) -> Tally {
        let (live_blocks, stored_blocks) = (self.live.count() as u64, self.stored.len() as u64);
        Tally { filled_blocks: 0, live_blocks, stored_blocks }
    }

    /// The stored blocks, under the numbers by which they ride in the log.
    pub fn numbered(&self, first: u32) -> impl Iterator<Item = (u32, Place)> {
        stored_numbers(&(first..first + 1)).zip(self.stored.iter().copied())
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.extend([self.held.0, self.live.0].map(u16::to_le_bytes).as_flattened());
        out.count(self.frame_bytes);
        for extent in self.stored.chunk_by(|a, b| a.address + 1 == b.address) {
            out.push(extent.len() as u8);
            out.number(extent[0].address);
            extent.iter().for_each(|place| out.word(place.checksum));
        }
    }

    pub fn decode(reader: &mut Reader) -> io::Result<Self> {
        let malformed = || damaged("a compressed unit is malformed");
        let [held, live] = [reader.array()?, reader.array()?].map(u16::from_le_bytes).map(Mask);
        let frame_bytes: usize = reader.number()?;
        let (count, mut stored) = (frame_bytes.div_ceil(BLOCK_BYTES), SmallVec::new());
        if live.0 == 0 || live.0 & !held.0 != 0 || !(1..held.count()).contains(&count) {
            return Err(malformed());
        }
        while stored.len() < count {
            let ([len], start) = (reader.array()?, reader.number::<u64>()?);
            if stored.len() + usize::from(len) > count || !(1..ADDRESSES_END).contains(&start) {
                return Err(malformed());
            }
            for address in start..start + u64::from(len) {
                stored.push(Place { address, checksum: reader.word()? });
            }
        }
        Ok(Self { held, live, frame_bytes, stored })
    }
}

/// A frame that is yet to be stored.
pub(crate) struct Frame {
    pub len: usize,
    /// With zeros to the end of a block.
    pub padded: Bytes,
}

/// A store's zstd contexts. Each is made when it is first needed.
#[derive(Default)]
pub(crate) struct Packer {
    compressor: RefCell<Option<Compressor<'static>>>,
    decompressor: RefCell<Option<Decompressor<'static>>>,
}

impl Packer {
    /// `None` unless the blocks shrink by an eighth, in whole blocks.
    pub fn compress(&self, blocks: &[u8]) -> Option<Frame> {
        let mut scratch = Buffer::new(UNIT_BYTES);
        let len = self.squeeze(blocks, &mut scratch[..room_for(blocks.len() / BLOCK_BYTES)])?;
        let mut padded = Buffer::new(len.next_multiple_of(BLOCK_BYTES));
        padded[..len].copy_from_slice(&scratch[..len]);
        padded[len..].fill(0);
        Some(Frame { len, padded: padded.freeze() })
    }

    /// Whether one block from the middle shrinks, which costs a sixteenth of trying a unit.
    pub fn is_promising(&self, blocks: &[u8]) -> bool {
        let sample = &blocks[blocks.len() / BLOCK_BYTES / 2 * BLOCK_BYTES..][..BLOCK_BYTES];
        self.squeeze(sample, &mut [0; BLOCK_BYTES / 16 * 15]).is_some()
    }

    /// zstd fails as soon as it runs out of room. Any failure just leaves the data as it is.
    fn squeeze(&self, data: &[u8], room: &mut [u8]) -> Option<usize> {
        let mut compressor = self.compressor.borrow_mut();
        if compressor.is_none() {
            *compressor = Compressor::new(LEVEL).ok();
        }
        compressor.as_mut()?.compress_to_buffer(data, room).ok()
    }

    /// Gives each live block and its contents to `take`. The stored blocks have been verified.
    pub fn unpack(
        &self,
        (first, pack): (u32, &Pack),
        stored: &[u8],
        mut take: impl FnMut(u32, &[u8]),
    ) -> io::Result<()> {
        // In one call, zstd writes nowhere but here, and takes no memory for a window.
        let mut held = Buffer::new(pack.held.count() * BLOCK_BYTES);
        let mut decompressor = self.decompressor.borrow_mut();
        let decompressor = decompressor.get_or_insert_default();
        let len = decompressor.decompress_to_buffer(&stored[..pack.frame_bytes], &mut held[..]);
        if len.ok() != Some(held.len()) {
            let offset = u64::from(first) * BLOCK;
            return Err(damaged(format!("the unit at offset {offset} does not decompress")));
        }
        let blocks = pack.held.blocks(first).zip(held.chunks(BLOCK_BYTES));
        blocks.filter(|(block, _)| pack.live.has(*block)).for_each(|(at, bytes)| take(at, bytes));
        Ok(())
    }
}

/// The most bytes that a frame of so many blocks may take.
fn room_for(blocks: usize) -> usize {
    (blocks - blocks.div_ceil(8)) * BLOCK_BYTES
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pack_of(held: u16, frame: &Frame) -> Pack {
        let (held, stored) = (Mask(held), SmallVec::new());
        Pack { held, live: held, frame_bytes: frame.len, stored }
    }

    #[test]
    fn a_unit_is_kept_compressed_only_if_that_saves_two_of_its_blocks() {
        let packer = Packer::default();
        for (noisy_blocks, stored) in [(0, Some(1)), (13, Some(14)), (14, None), (16, None)] {
            let mut unit = vec![0; UNIT_BYTES];
            fastrand::Rng::with_seed(1).fill(&mut unit[..noisy_blocks * BLOCK_BYTES]);
            let frame = packer.compress(&unit);
            assert_eq!(frame.map(|frame| frame.padded.len() / BLOCK_BYTES), stored);
        }
    }

    #[test]
    fn a_frame_of_another_length_or_of_garbage_is_damage() {
        let packer = Packer::default();
        let frame = packer.compress(&[7; 3 * BLOCK_BYTES]).unwrap();
        let unpack = |held, stored: &[u8]| {
            let mut blocks = Vec::new();
            let outcome = packer.unpack((16, &pack_of(held, &frame)), stored, |block, bytes| {
                assert_eq!(bytes, [7; BLOCK_BYTES]);
                blocks.push(block);
            });
            outcome.map(|()| blocks).map_err(|error| error.kind())
        };
        for held in [0b11, 0b1111] {
            assert_eq!(unpack(held, &frame.padded), Err(io::ErrorKind::InvalidData));
        }
        assert_eq!(unpack(0b111, &[0xff; BLOCK_BYTES]), Err(io::ErrorKind::InvalidData));
        assert_eq!(unpack(0b1101, &frame.padded), Ok(vec![16, 18, 19]));
    }
}
