//! Gives a copy of an object those of its source's blocks that are not yet in place.
//!
//! The source may drop them before a checkpoint, so the copy must hold them too. They are not
//! logged again: the source's records come earlier in the log, so replay finds what was found here.

use bytes::Bytes;

use crate::Shard;
use crate::changes::{Changes, Effect, Layer};
use crate::chunk::{CHUNK_BLOCKS, Chunk};
use crate::pack::{UNIT_BLOCKS, unit_of_stored};
use crate::state::State;

impl State {
    /// For reads of an undecided entry, which is about to follow all the others of its shard.
    pub fn lend(&self, shard: Shard, effect: &mut Effect) {
        if let Some(sibling) = &mut effect.sibling {
            self.lend(shard, sibling);
        }
        let Some(source) = effect.source.map(|source| effect.key.sibling(source)) else { return };
        let undecided = self.shards[&shard].touching(&source).rev().map(|(_, it)| &it.changes);
        let committed = self.layers().filter_map(|layer| layer.objects.get(&source));
        undecided.chain(committed).for_each(|older| effect.changes.take_blocks(older));
    }
}

impl Effect {
    /// At its commit. Checkpoints may have placed some of what it was lent at first.
    pub fn renew_loan(&mut self, active: &Layer, frozen: Option<&Layer>) {
        let Some(source) = self.source.map(|source| self.key.sibling(source)) else { return };
        self.changes.blocks.clear();
        if let Some(older) = frozen.and_then(|layer| layer.objects.get(&source)) {
            self.changes.take_blocks(older);
        }
        let mut placed = std::mem::take(&mut self.changes.blocks);
        placed.values_mut().for_each(|block| block.is_placed = true);
        if let Some(older) = active.objects.get(&source) {
            self.changes.take_blocks(older);
        }
        placed.append(&mut self.changes.blocks);
        self.changes.blocks = placed;
    }
}

impl Changes {
    /// Takes the blocks that its chunks name, but for those that it has. It holds all its chunks.
    fn take_blocks(&mut self, older: &Self) {
        let (Some(head), hole) = (&self.head, Bytes::new()) else { return };
        for (number, block) in &older.blocks {
            let unit = unit_of_stored(*number);
            let encoded = match unit.unwrap_or(*number) / CHUNK_BLOCKS {
                0 => &head.first_chunk,
                at => self.chunks.get(&at).unwrap_or(&hole),
            };
            let chunk = Chunk::decode(encoded).expect("the chunk was encoded or checked here");
            let place = match unit {
                Some(first) => chunk
                    .pack(first)
                    .and_then(|pack| pack.stored.get((number % UNIT_BLOCKS) as usize).copied()),
                None => chunk.get(*number),
            };
            if place.is_some_and(|place| place.address == block.address) {
                self.blocks.entry(*number).or_insert_with(|| block.clone());
            }
        }
    }
}
