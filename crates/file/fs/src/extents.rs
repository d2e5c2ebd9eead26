//! Writes to one object that are held in memory.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use shoal_io::Buffer;

/// What a piece costs beyond its bytes.
const PIECE_OVERHEAD_BYTES: usize = 96;
/// Neighbours of this size go to the OSDs as they are, which is cheaper than copying them.
const LARGE_PIECE_BYTES: usize = 512 << 10;

/// By their offsets. They do not overlap.
#[derive(Default)]
pub struct Extents {
    pieces: BTreeMap<u64, Bytes>,
    /// Of all that was ever inserted, since a remnant keeps its whole allocation.
    pub weight: usize,
}

impl Extents {
    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    /// Returns what the weight rose by.
    pub fn insert(&mut self, start: u64, data: Bytes) -> usize {
        let (end, weight) = (start + data.len() as u64, data.len() + PIECE_OVERHEAD_BYTES);
        for (at, old) in
            Vec::from_iter(self.overlapping(start..end).map(|(at, old)| (at, old.clone())))
        {
            self.pieces.remove(&at);
            if at < start {
                self.pieces.insert(at, old.slice(..(start - at) as usize));
            }
            if at + old.len() as u64 > end {
                self.pieces.insert(end, old.slice((end - at) as usize..));
            }
        }
        self.pieces.insert(start, data);
        self.weight += weight;
        weight
    }

    fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = (u64, &Bytes)> {
        let before_end = self.pieces.range(..range.end).rev().map(|(at, data)| (*at, data));
        before_end.take_while(move |(at, data)| at + data.len() as u64 > range.start)
    }

    /// The parts that lie within a range.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = (u64, Bytes)> {
        self.overlapping(range.clone()).map(move |(at, data)| {
            let (start, end) = (at.max(range.start), range.end.min(at + data.len() as u64));
            (start, data.slice((start - at) as usize..(end - at) as usize))
        })
    }

    /// With small or unaligned neighbours joined.
    pub fn runs(&self) -> Vec<(u64, Bytes)> {
        let pieces = Vec::from_iter(&self.pieces);
        let join = |run: &[(&u64, &Bytes)]| {
            if let [(at, data)] = run {
                return (**at, (*data).clone());
            }
            let (start, mut joined) =
                (*run[0].0, Buffer::new(run.iter().map(|(_, data)| data.len()).sum()));
            for (at, data) in run {
                joined[(**at - start) as usize..][..data.len()].copy_from_slice(data);
            }
            (start, joined.freeze())
        };
        let are_joined = |(at, first): &(&u64, &Bytes), (next, second): &(&u64, &Bytes)| {
            let stand_alone = first.len().min(second.len()) >= LARGE_PIECE_BYTES
                && next.is_multiple_of(shoal_io::BLOCK_BYTES as u64);
            **at + first.len() as u64 == **next && !stand_alone
        };
        pieces.chunk_by(are_joined).map(join).collect()
    }
}
