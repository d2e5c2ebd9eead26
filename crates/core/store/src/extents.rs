//! Which bytes of an object are stored, and which are stored apart from those of a sibling.

use std::io;
use std::ops::Range;

use shoal_ops::cover;

use crate::BLOCK;
use crate::chunk::{CHUNK_BLOCKS, Chunk, Place};
use crate::snapshot::{Snapshot, blocks_of, chunks_of};

impl Snapshot<'_> {
    /// Covers the bytes of a range that do not lie where those of `other` do, which without one
    /// is all that are allocated. Both were taken with the range's places.
    pub async fn differences(
        &self,
        other: Option<&Self>,
        range: Range<u64>,
    ) -> io::Result<Vec<Range<u64>>> {
        let size = other.map_or(0, |other| other.head.size).max(self.head.size);
        let (range, mut found) = (range.start..range.end.min(size), Vec::new());
        if range.is_empty() {
            return Ok(found);
        }
        let numbers = chunks_of(&blocks_of(range.clone()));
        let own = self.chunks(numbers.clone()).await?;
        let others = match other {
            Some(other) => other.chunks(numbers.clone()).await?,
            None => Default::default(),
        };
        for (at, number) in numbers.enumerate() {
            let theirs = others.get(at).map_or(&[][..], |chunk| chunk);
            if own[at].is_empty() && theirs.is_empty() {
                continue;
            }
            let (own, theirs) = (Chunk::decode(&own[at])?, Chunk::decode(theirs)?);
            let blocks = number * CHUNK_BLOCKS..(number + 1) * CHUNK_BLOCKS;
            for block in blocks.filter(|block| !is_same(&own, &theirs, *block)) {
                let start = u64::from(block) * BLOCK;
                cover::extend(&mut found, start.max(range.start)..(start + BLOCK).min(range.end));
            }
        }
        Ok(found)
    }
}

fn is_same(a: &Chunk, b: &Chunk, block: u32) -> bool {
    a.get(block) == b.get(block)
        && match a.get(block) {
            Some(Place::LOST) => false,
            Some(Place::PACKED) => {
                a.pack(block).map(|it| &it.stored) == b.pack(block).map(|it| &it.stored)
            }
            _ => true,
        }
}
