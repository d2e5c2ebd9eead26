//! Works out an entry's absolute effect, against the object's prepared state.
//!
//! A [`Draft`] does all the reading. It is finished in one step, once its blocks have been taken.
//! Only its shard's planner changes that state, so a draft stays true however long it waits.

mod packing;
mod sharing;

use std::cmp::Ordering;
use std::io;
use std::ops::Range;

use bytes::Bytes;
use shoal_io::{BLOCK_BYTES, Buffer, crc32c};
use shoal_ops::canvas::{Canvas, Stroke};
use shoal_ops::{Edit, SnapshotId, Stat};
use shoal_pg::Update;
use smallvec::SmallVec;

use self::packing::NewPack;
use crate::changes::{Block, Changes, Effect};
use crate::chunk::{CHUNK_BLOCKS, Chunk, Freed, Place, Runs};
use crate::engine::Engine;
use crate::head::{Attributes, Head, encode_attributes};
use crate::keys::{ObjectId, ObjectKey};
use crate::paint::{self, Span};
use crate::record::{Source, Sources};
use crate::snapshot::{PREPARED, Snapshot, Want, blocks_of, chunks_of};
use crate::tally::Tally;
use crate::{BLOCK, Shard, ShardUsage};

/// An entry that writes more blocks than this sends them to fresh extents, and not to the log.
const LOGGED_BLOCKS_MAX: usize = 16;
/// A read that fails this often makes its block count as damaged.
const READ_ATTEMPTS: usize = 3;

/// Where an update comes from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Writer {
    Client,
    /// It brings the states of an object one by one, so the store must find what they share.
    Recovery,
}

/// What becomes of the blocks that an update finds, or of those that it writes.
#[derive(Clone, Copy, PartialEq)]
enum Sharing {
    Unchanged,
    /// They are marked as shared.
    Shared,
}

/// New contents for consecutive blocks.
#[derive(Clone)]
struct Piece {
    first: u32,
    data: Bytes,
    origin: Origin,
}

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    /// A slice of the entry's data.
    Entry,
    /// One block, in a buffer of its own.
    Patched,
    /// The same, but the bytes that the entry left alone could not be read.
    Damaged,
    /// One block that the entry left alone, from a pack that it dissolves.
    Unpacked,
}

impl Piece {
    fn blocks(&self) -> Range<u32> {
        self.first..self.first + (self.data.len() / BLOCK_BYTES) as u32
    }
}

pub(crate) struct Draft {
    key: ObjectKey,
    stat: Option<Stat>,
    size: u64,
    /// The old head, if the object lives on.
    kept: Option<Head>,
    /// How the version here compares with the update's base.
    pub fit: Ordering,
    /// What it is made from is missing, is of another version, or is lost itself.
    pub is_lost: bool,
    dead: Option<ObjectId>,
    old_usage: ShardUsage,
    changes: Box<Changes>,
    /// The chunks that change, in order.
    chunks: Vec<(u32, Chunk)>,
    pieces: SmallVec<[Piece; 2]>,
    packs: Vec<NewPack>,
    /// Of the chunks that do not change.
    other_blocks: Tally,
    freed: Freed,
    /// The blocks that it takes from siblings.
    shared: Runs,
    source: Option<SnapshotId>,
    found: Sharing,
    written: Sharing,
    sources: Sources,
}

pub(crate) struct Plan {
    pub effect: Effect,
    pub sources: Sources,
    /// What to write to the blocks taken, end to end, before the record. Empty if they are logged.
    pub fresh: Vec<Bytes>,
}

impl Draft {
    pub async fn new(
        engine: &Engine,
        shard: Shard,
        key: &ObjectKey,
        update: &Update,
        writer: Writer,
    ) -> io::Result<Self> {
        let old = engine.snapshot(shard, key, PREPARED, &[]).await?.map(|old| old.head);
        let ends_life = |edit: &Edit| matches!(edit, Edit::Delete | Edit::Share(_));
        let restart = match update.stat {
            Some(_) => update.edits.iter().rposition(ends_life).map(|at| at + 1),
            None => Some(update.edits.len()),
        };
        let edits = &update.edits[restart.unwrap_or(0)..];
        let old_usage = old.as_ref().map(Head::usage).unwrap_or_default();
        let fit = update.base.fit(old.as_ref().map(|head| head.stat.version));
        // Edits are right only on top of what the primary found, and what it preserves exists.
        let is_lost =
            restart.is_none() && (fit.is_ne() || (old.is_none() && sharing::preserves(update)));
        if fit.is_gt() {
            tracing::error!("{} is newer on this OSD than on its primary", update.object);
        } else if is_lost {
            tracing::error!(
                "{} is lost on this OSD, which lacks what a write edits",
                update.object
            );
        }
        let (kept, ended) = if restart.is_some() { (None, old) } else { (old, None) };
        let canvas = Canvas::new(kept.as_ref().map_or(0, |head| head.size), edits);
        let (found, written) = sharing::policy(update, writer);
        let mut draft = Self {
            key: key.clone(),
            stat: update.stat,
            size: canvas.size,
            other_blocks: kept.as_ref().map(|head| head.tally).unwrap_or_default(),
            kept,
            fit,
            is_lost,
            dead: ended.as_ref().filter(|head| head.has_parts).map(|head| head.id),
            old_usage,
            changes: Box::default(),
            chunks: Vec::new(),
            pieces: SmallVec::new(),
            packs: Vec::new(),
            freed: Freed::default(),
            shared: Runs::default(),
            source: Edit::source(&update.edits),
            found,
            written,
            sources: Sources::new(),
        };
        let source = |(offset, data): (u64, &Bytes)| match canvas.shows(offset, data) {
            true => Source::Object(data.len() as u64),
            false => Source::Record(data.clone()),
        };
        draft.sources = writes(update).map(source).collect();
        draft.changes.set_pairs(edits);
        if ended.is_some() {
            // Boxed, like all that a new object does not need, to keep the planner's task small.
            Box::pin(draft.free_all(engine, shard)).await?;
        }
        if let Some(source) = draft.source {
            Box::pin(draft.copy(engine, shard, &key.sibling(source))).await?;
            return Ok(draft);
        }

        let spans = paint::spans(canvas);
        let mut old = None;
        if draft.kept.is_some() {
            let want = |span: &Span| match span {
                Span::Patched { .. } => Want::Blocks(span.blocks()),
                _ => Want::Places(span.blocks()),
            };
            let mut wants: SmallVec<[Want; 2]> = spans.iter().map(want).collect();
            wants.extend((found == Sharing::Shared).then(Want::all_places));
            old = engine.snapshot(shard, key, PREPARED, &wants).await?;
        }
        draft.set_attributes(old.as_ref(), edits).await?;
        draft.load_chunks(old.as_ref(), &spans).await?;
        let packed = old.as_ref().filter(|old| old.head.has_packs());
        let packed = packed.map(|old| (old, packing::edge_units(&spans)));
        for span in spans {
            match span {
                Span::Whole { first, data } => {
                    draft.pieces.push(Piece { first, data, origin: Origin::Entry });
                }
                Span::Hole(blocks) => draft.punch(blocks),
                Span::Lost(blocks) => draft.lose(blocks),
                Span::Patched { block, patches } => draft.patch(old.as_ref(), block, patches).await,
            }
        }
        draft.rescue_writes(update);
        if let Some((old, edge_units)) = packed {
            Box::pin(draft.leave_packs(old, edge_units)).await;
        }
        drop(old);
        if written == Sharing::Shared && update.sibling.is_none() && !draft.pieces.is_empty() {
            Box::pin(draft.borrow_equal_blocks(engine, shard)).await;
        }
        if engine.state.borrow().compressed_pools.contains(&shard.pg.pool) {
            Box::pin(draft.make_packs(engine)).await;
        }
        Ok(draft)
    }

    async fn free_all(&mut self, engine: &Engine, shard: Shard) -> io::Result<()> {
        let wants = [Want::all_places()];
        let Some(old) = engine.snapshot(shard, &self.key, PREPARED, &wants).await? else {
            return Ok(());
        };
        let chunks = old.chunks(0..old.head.chunk_count()).await?;
        for encoded in chunks.iter().filter(|encoded| !encoded.is_empty()) {
            self.found.decode(encoded)?.give_up(&mut self.freed);
        }
        Ok(())
    }

    async fn set_attributes(
        &mut self,
        old: Option<&Snapshot<'_>>,
        edits: &[Edit],
    ) -> io::Result<()> {
        if !edits
            .iter()
            .any(|edit| matches!(edit, Edit::SetAttribute { .. } | Edit::RemoveAttribute(_)))
        {
            return Ok(());
        }
        let mut attributes = match old {
            Some(old) => old.attributes().await?,
            None => Attributes::new(),
        };
        for edit in edits {
            match edit {
                Edit::SetAttribute { name, value } => {
                    drop(attributes.insert(name.clone(), value.clone()))
                }
                Edit::RemoveAttribute(name) => drop(attributes.remove(name)),
                _ => {}
            }
        }
        self.changes.attributes = Some(encode_attributes(&attributes));
        Ok(())
    }

    /// Loads the chunks that change, but for those that are holes and stay so.
    async fn load_chunks(&mut self, old: Option<&Snapshot<'_>>, spans: &[Span]) -> io::Result<()> {
        let old_count = old.map_or(0, |old| old.head.chunk_count());
        let mut touched = SmallVec::<[(u32, bool); 2]>::new();
        for span in spans {
            let is_written = !matches!(span, Span::Hole(_));
            for number in chunks_of(&span.blocks()).take_while(|n| is_written || *n < old_count) {
                match touched.last_mut() {
                    Some((last, was_written)) if *last == number => *was_written |= is_written,
                    _ => touched.push((number, is_written)),
                }
            }
        }
        if self.found == Sharing::Shared {
            touched.extend((0..old_count).map(|number| (number, false)));
            touched.sort_by_key(|(number, _)| *number);
            touched.dedup_by_key(|(number, _)| *number);
        }
        let stored = match old {
            Some(old) => old.chunks(touched.iter().map(|(number, _)| *number)).await?,
            None => SmallVec::new(),
        };
        self.chunks.reserve_exact(touched.len().min(64));
        for (at, (number, is_written)) in touched.into_iter().enumerate() {
            let encoded = stored.get(at).map_or(&[][..], |chunk| chunk);
            if is_written || !encoded.is_empty() {
                let chunk = self.found.decode(encoded)?;
                self.other_blocks = self.other_blocks.minus(chunk.tally());
                self.chunks.push((number, chunk));
            }
        }
        Ok(())
    }

    fn punch(&mut self, blocks: Range<u32>) {
        let numbers = chunks_of(&blocks);
        let from = self.chunks.partition_point(|(number, _)| *number < numbers.start);
        for (number, chunk) in self.chunks[from..].iter_mut().take_while(|(n, _)| *n < numbers.end)
        {
            let first = *number * CHUNK_BLOCKS;
            for block in blocks.start.max(first)..blocks.end.min(first + CHUNK_BLOCKS) {
                chunk.punch(block, &mut self.freed);
            }
        }
    }

    fn lose(&mut self, blocks: Range<u32>) {
        self.punch(blocks.clone());
        for block in blocks {
            let at = self.chunk_at(block);
            self.chunks[at].1.set(block, Place::LOST);
        }
    }

    fn find_chunk(&self, block: u32) -> Option<usize> {
        self.chunks.binary_search_by_key(&(block / CHUNK_BLOCKS), |(number, _)| *number).ok()
    }

    fn chunk_at(&self, block: u32) -> usize {
        self.find_chunk(block).expect("the chunk of each written block is loaded")
    }

    fn place(&self, block: u32) -> Option<Place> {
        self.chunks[self.chunk_at(block)].1.get(block)
    }

    async fn patch(
        &mut self,
        old: Option<&Snapshot<'_>>,
        block: u32,
        patches: Vec<(usize, Stroke)>,
    ) {
        let old_size = old.map_or(0, |old| old.head.size);
        let live = old_size.saturating_sub(u64::from(block) * BLOCK).min(BLOCK);
        let covered =
            |(at, patch): &(usize, Stroke)| patch.len().min(live.saturating_sub(*at as u64));
        let keeps_old =
            self.place(block).is_some() && patches.iter().map(covered).sum::<u64>() < live;
        if !keeps_old && patches.iter().all(|(_, patch)| matches!(patch, Stroke::Zeros(_))) {
            return self.punch(block..block + 1);
        }
        let (mut buffer, mut origin) = (Buffer::zeroed(BLOCK_BYTES), Origin::Patched);
        if let Some(old) = old.filter(|_| keeps_old) {
            match Box::pin(read_patiently(old, block)).await {
                Ok(bytes) => buffer.copy_from_slice(&bytes),
                Err(error) => {
                    tracing::error!(
                        "a block stays damaged, since only part of it is overwritten: {error}"
                    );
                    origin = Origin::Damaged;
                }
            }
        }
        for (at, patch) in patches {
            match patch {
                Stroke::Data(data) => buffer[at..][..data.len()].copy_from_slice(&data),
                Stroke::Lost(_) if u64::from(block) * BLOCK + (at as u64) < self.size => {
                    origin = Origin::Damaged
                }
                Stroke::Zeros(len) | Stroke::Lost(len) => buffer[at..][..len as usize].fill(0),
            }
        }
        self.pieces.push(Piece { first: block, data: buffer.freeze(), origin });
    }

    /// A write to a damaged block cannot be read back from the object, so the record keeps it.
    fn rescue_writes(&mut self, update: &Update) {
        for piece in self.pieces.iter().filter(|piece| piece.origin == Origin::Damaged) {
            for (source, (offset, data)) in self.sources.iter_mut().zip(writes(update)) {
                if blocks_of(offset..offset + data.len() as u64).contains(&piece.first) {
                    *source = Source::Record(data.clone());
                }
            }
        }
    }

    fn packed_blocks(&self) -> usize {
        self.packs.iter().map(NewPack::blocks).sum()
    }

    /// Unpacked blocks would stay in memory, where the entry is not charged for them.
    fn is_logged(&self) -> bool {
        let plain_blocks: usize = self.pieces.iter().map(|piece| piece.blocks().len()).sum();
        plain_blocks + self.packed_blocks() <= LOGGED_BLOCKS_MAX
            && self.pieces.iter().all(|piece| piece.origin != Origin::Unpacked)
    }

    /// Whether the block has an address that is this object's alone.
    fn may_overwrite(&self, block: u32) -> bool {
        let chunk = &self.chunks[self.chunk_at(block)].1;
        chunk.get(block).is_some_and(|old| old != Place::LOST) && !chunk.is_shared(block)
    }

    /// How many blocks [`finish`](Self::finish) must be given.
    pub fn needed_blocks(&self) -> u64 {
        let (blocks, is_logged) = (self.pieces.iter().flat_map(Piece::blocks), self.is_logged());
        blocks.filter(|block| !is_logged || !self.may_overwrite(*block)).count() as u64
            + self.packed_blocks() as u64
    }

    pub fn finish(mut self, taken: Runs, new_id: impl FnOnce() -> ObjectId) -> Plan {
        let fresh = self.place_pieces(&taken);
        let Self {
            key,
            stat,
            size,
            kept,
            is_lost,
            dead,
            old_usage,
            other_blocks,
            mut changes,
            chunks,
            freed,
            shared,
            source,
            sources,
            ..
        } = self;
        if let Some(stat) = stat {
            let mut head = kept.unwrap_or_else(|| Head {
                id: new_id(),
                size,
                stat,
                has_attributes: false,
                has_parts: false,
                is_lost,
                first_chunk: Bytes::new(),
                tally: Tally::default(),
            });
            (head.size, head.stat) = (size, stat);
            head.is_lost |= is_lost;
            head.tally = other_blocks;
            for (number, chunk) in &chunks {
                head.tally = head.tally.plus(chunk.tally());
                match number {
                    0 => head.first_chunk = chunk.encode(),
                    _ => drop(changes.chunks.insert(*number, chunk.encode())),
                }
            }
            if let Some(attributes) = &changes.attributes {
                head.has_attributes = !attributes.is_empty();
            }
            head.has_parts |=
                head.has_attributes || !changes.chunks.is_empty() || !changes.pairs.is_empty();
            changes.head = Some(head);
        }
        let effect =
            Effect { key, changes, taken, freed, shared, dead, old_usage, source, sibling: None };
        Plan { effect, sources, fresh }
    }

    /// Gives each written block its address and checksum. Returns what goes to fresh extents.
    fn place_pieces(&mut self, taken: &Runs) -> Vec<Bytes> {
        let is_logged = self.is_logged();
        let mut addresses = taken.iter().flat_map(|run| run.start..run.end());
        let mut fresh = Vec::new();
        for piece in std::mem::take(&mut self.pieces) {
            for (block, bytes) in piece.blocks().zip(piece.data.chunks(BLOCK_BYTES)) {
                let (at, stays) = (self.chunk_at(block), is_logged && self.may_overwrite(block));
                let chunk = &mut self.chunks[at].1;
                if !stays {
                    chunk.punch(block, &mut self.freed);
                }
                let address = chunk.get(block).map(|old| old.address).or_else(|| addresses.next());
                let (address, checksum) = (address.expect("enough was taken"), crc32c(bytes));
                // A damaged block keeps failing its check, until all of it is overwritten.
                let stored = if piece.origin == Origin::Damaged { !checksum } else { checksum };
                chunk.set(block, Place { address, checksum: stored });
                if self.written == Sharing::Shared {
                    chunk.share(block);
                }
                if is_logged {
                    // A slice would keep a whole network buffer alive until the next checkpoint.
                    let bytes = match piece.origin {
                        Origin::Entry => Buffer::copy_from(bytes).freeze(),
                        Origin::Patched | Origin::Damaged | Origin::Unpacked => piece.data.clone(),
                    };
                    self.changes.blocks.insert(block, Block::new(address, checksum, bytes));
                }
            }
            if !is_logged {
                fresh.push(piece.data);
            }
        }
        self.place_packs(&mut addresses, (!is_logged).then_some(&mut fresh));
        fresh
    }
}

fn writes(update: &Update) -> impl Iterator<Item = (u64, &Bytes)> {
    update.edits.iter().filter_map(|edit| match edit {
        Edit::Write { offset, data } => Some((*offset, data)),
        _ => None,
    })
}

async fn read_patiently(old: &Snapshot<'_>, block: u32) -> io::Result<Bytes> {
    for _ in 1..READ_ATTEMPTS {
        if let Ok(bytes) = old.blocks(block..block + 1).await {
            return Ok(bytes);
        }
    }
    old.blocks(block..block + 1).await
}
