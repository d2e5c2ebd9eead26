//! Clears away deleted objects' keys and removed shards, a bounded amount with each checkpoint.
//!
//! It sees only what earlier checkpoints recorded as dead, which no reader can still be using.

use std::io;

use shoal_io::{Batch, Tree};

use crate::chunk::{Chunk, Freed};
use crate::engine::Walk;
use crate::head::Head;
use crate::keys::{self, ObjectId, ObjectKey};

/// The work of one sweep, in keys. A scan and a kibibyte each count as well.
const EFFORT_MAX: usize = 32_768;
const SCAN_EFFORT: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Remains {
    Nothing,
    More,
}

pub(crate) struct Sweep<'a> {
    tree: &'a Tree,
    batch: &'a mut Batch,
    freed: &'a mut Freed,
    effort: usize,
}

impl<'a> Sweep<'a> {
    pub fn new(tree: &'a Tree, batch: &'a mut Batch, freed: &'a mut Freed) -> Self {
        Self { tree, batch, freed, effort: 0 }
    }

    pub async fn run(mut self) -> io::Result<Remains> {
        let mut objects = Walk::new(self.tree, keys::all(keys::DEAD_OBJECT));
        while let Some((tombstone, _)) = objects.next().await? {
            let mut parts = Walk::new(self.tree, ObjectId(keys::number_of(&tombstone)?).parts());
            while let Some((key, value)) = parts.next().await? {
                if self.effort >= EFFORT_MAX {
                    return Ok(Remains::More);
                }
                self.effort += 1 + (key.len() + value.len()) / 1024;
                self.batch.delete(key);
            }
            self.batch.delete(tombstone);
            self.effort += SCAN_EFFORT;
            if self.effort >= EFFORT_MAX {
                return Ok(Remains::More);
            }
        }

        let mut remains = Remains::Nothing;
        let mut ranges = Walk::new(self.tree, keys::all(keys::DEAD_RANGE));
        while let Some((tombstone, _)) = ranges.next().await? {
            let (shard, lineage) = keys::parse_dead_range(&tombstone)?;
            let range =
                ObjectKey::before(shard, lineage).bytes..ObjectKey::beyond(shard, lineage).bytes;
            let mut heads = Walk::new(self.tree, range);
            while let Some((key, head)) = heads.next().await? {
                if self.effort >= EFFORT_MAX {
                    return Ok(Remains::More);
                }
                self.effort += 1 + key.len() / 1024;
                self.bury(&Head::decode(&head)?).await?;
                self.batch.delete(key);
                remains = Remains::More;
            }
            self.batch.delete(tombstone);
        }
        Ok(remains)
    }

    /// Frees an object's data, and leaves its other keys to the next sweep.
    async fn bury(&mut self, head: &Head) -> io::Result<()> {
        Chunk::collect(&head.first_chunk, self.freed)?;
        if head.chunk_count() > 1 {
            let mut chunks = Walk::new(self.tree, head.id.chunks());
            while let Some((_, chunk)) = chunks.next().await? {
                Chunk::collect(&chunk, self.freed)?;
                self.effort += 1;
            }
            self.effort += SCAN_EFFORT;
        }
        if head.has_parts {
            self.batch.put(keys::numbered(keys::DEAD_OBJECT, head.id.0), Vec::new());
        }
        Ok(())
    }
}
