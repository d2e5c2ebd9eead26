//! The part of a draft that makes packs, and dissolves those that edits have left wasteful.

use bytes::Bytes;
use shoal_io::{BLOCK_BYTES, Buffer, crc32c};
use smallvec::SmallVec;

use super::{Draft, Origin, Piece, READ_ATTEMPTS, Sharing};
use crate::changes::Block;
use crate::chunk::Place;
use crate::engine::Engine;
use crate::pack::{Frame, Mask, Pack, Packer, UNIT_BLOCKS, UNITS_PER_TURN, unit_start};
use crate::paint::Span;
use crate::snapshot::Snapshot;

/// Bounds what one entry of many small edits reads, holds and takes. The other packs that it has
/// left wasteful stay until their next edit.
const DISSOLVED_PACKS_MAX: usize = 64;

/// A pack that has no addresses yet.
pub(super) struct NewPack {
    first: u32,
    held: Mask,
    frame: Frame,
}

impl NewPack {
    pub fn blocks(&self) -> usize {
        self.frame.padded.len() / BLOCK_BYTES
    }
}

/// The first blocks of the units that the spans may cover only in part, in order.
pub(super) fn edge_units(spans: &[Span]) -> Vec<u32> {
    let edges = spans.iter().map(Span::blocks).flat_map(|blocks| [blocks.start, blocks.end - 1]);
    let mut units: Vec<u32> = edges.map(unit_start).collect();
    units.dedup();
    units
}

impl Draft {
    /// Takes the written blocks out of their packs. What remains of a wasteful pack is written too.
    pub(super) async fn leave_packs(&mut self, old: &Snapshot<'_>, edge_units: Vec<u32>) {
        for block in self.pieces.iter().flat_map(Piece::blocks) {
            let at = self.chunk_at(block);
            if self.chunks[at].1.get(block) == Some(Place::PACKED) {
                self.chunks[at].1.punch(block, &mut self.freed);
            }
        }
        let wasteful = edge_units.into_iter().filter_map(|first| {
            let pack = self.chunks[self.find_chunk(first)?].1.pack(first)?;
            pack.is_wasteful().then(|| (first, pack.clone()))
        });
        for (first, pack) in wasteful.take(DISSOLVED_PACKS_MAX).collect::<Vec<_>>() {
            // One that cannot be read stays. The fault may pass, and a repair overwrites the rest.
            for piece in survivors(old, first, &pack).await.into_iter().flatten() {
                self.punch(piece.blocks());
                self.pieces.push(piece);
            }
        }
        self.pieces.sort_by_key(|piece| piece.first);
    }

    /// Compresses each unit that holds nothing but what this entry writes, if it shrinks.
    pub(super) async fn make_packs(&mut self, engine: &Engine) {
        let pieces = std::mem::take(&mut self.pieces).into_iter().flat_map(Piece::by_unit);
        let (pieces, mut has_missed): (Vec<_>, _) = (pieces.collect(), false);
        let units = pieces.chunk_by(|a, b| unit_start(a.first) == unit_start(b.first));
        for (count, unit) in (1..).zip(units) {
            match self.compress(&engine.packer, unit, &mut has_missed) {
                Some(pack) => {
                    unit.iter().for_each(|piece| self.punch(piece.blocks()));
                    self.packs.push(pack);
                }
                None => self.pieces.extend(unit.iter().cloned()),
            }
            if count % UNITS_PER_TURN == 0 {
                engine.host.yield_now().await;
            }
        }
    }

    /// After a unit that did not shrink, only a sample of the next is tried at first.
    fn compress(&self, packer: &Packer, unit: &[Piece], has_missed: &mut bool) -> Option<NewPack> {
        let first = unit_start(unit[0].first);
        let held = unit.iter().flat_map(Piece::blocks).fold(Mask::default(), Mask::with);
        let has_data = |block| self.place(block).is_some_and(|place| place != Place::LOST);
        if held.count() < 2
            || Mask(!held.0).blocks(first).any(has_data)
            || unit.iter().any(|piece| piece.origin == Origin::Damaged)
        {
            return None;
        }
        let joined;
        let blocks = match unit {
            [only] => &only.data[..],
            _ => {
                joined = unit.iter().map(|piece| &piece.data[..]).collect::<Vec<_>>().concat();
                &joined[..]
            }
        };
        let is_worth_trying = !*has_missed || packer.is_promising(blocks);
        let frame = is_worth_trying.then(|| packer.compress(blocks)).flatten();
        *has_missed = frame.is_none();
        Some(NewPack { first, held, frame: frame? })
    }

    /// Gives each new pack its addresses, and has it ride in the log or adds it to `fresh`.
    pub(super) fn place_packs(
        &mut self,
        addresses: &mut impl Iterator<Item = u64>,
        mut fresh: Option<&mut Vec<Bytes>>,
    ) {
        for NewPack { first, held, frame } in std::mem::take(&mut self.packs) {
            let blocks = frame.padded.chunks(BLOCK_BYTES);
            let place = |bytes| Place {
                address: addresses.next().expect("enough was taken"),
                checksum: crc32c(bytes),
            };
            let stored: SmallVec<_> = blocks.clone().map(place).collect();
            let pack = Pack { held, live: held, frame_bytes: frame.len, stored };
            if let Some(fresh) = &mut fresh {
                fresh.push(frame.padded);
            } else {
                for ((number, Place { address, checksum }), bytes) in
                    pack.numbered(first).zip(blocks)
                {
                    let bytes = Buffer::copy_from(bytes).freeze();
                    self.changes.blocks.insert(number, Block::new(address, checksum, bytes));
                }
            }
            let at = self.chunk_at(first);
            self.chunks[at].1.set_pack(first, pack);
            if self.written == Sharing::Shared {
                held.blocks(first).for_each(|block| self.chunks[at].1.share(block));
            }
        }
    }
}

impl Piece {
    fn by_unit(mut self) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let end = self.blocks().end.min(unit_start(self.first) + UNIT_BLOCKS);
            let first = std::mem::replace(&mut self.first, end);
            let data = self.data.split_to((end - first) as usize * BLOCK_BYTES);
            (end > first).then_some(Self { first, data, origin: self.origin })
        })
    }
}

async fn survivors(old: &Snapshot<'_>, first: u32, pack: &Pack) -> Option<Vec<Piece>> {
    for _ in 0..READ_ATTEMPTS {
        let mut pieces = Vec::new();
        let keep = |first, bytes: &[u8]| {
            let data = Buffer::copy_from(bytes).freeze();
            pieces.push(Piece { first, data, origin: Origin::Unpacked });
        };
        if old.unpack(&[(first, pack.clone())], keep).await.is_ok() {
            return Some(pieces);
        }
    }
    None
}
