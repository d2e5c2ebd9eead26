//! Hands what is in memory to the disk and the tree, so that the log's ring can be used again.
//!
//! Undecided entries go to the tree as well, so however long they stay, they pin nothing.

use std::collections::BTreeSet;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use shoal_io::{Batch, Durability};

use crate::changes::{Block, Layer};
use crate::codec::{ADDRESSES_END, Put, Reader};
use crate::engine::Engine;
use crate::journal::Position;
use crate::label::StoreId;
use crate::state::State;
use crate::sweep::{Remains, Sweep};
use crate::{BLOCK, Fatal, bitmap, keys, references};

/// How long changes stay in memory when nothing presses.
const DELAY_MAX: Duration = Duration::from_secs(10);
/// After a burst, a pause this long is used to make room for the next.
const LULL: Duration = Duration::from_millis(500);
const LULL_BYTES_MIN: usize = 1 << 20;
/// Bounds on writing in place, which leave the disk time for reads.
const BLOCKS_PER_WRITE_MAX: usize = 256;
const WRITES_IN_FLIGHT_MAX: usize = 32;

/// The tree's account of itself.
pub(crate) struct Summary {
    pub store: StoreId,
    pub replay_from: Position,
    pub next_id: u64,
    pub data_blocks: u64,
}

impl Summary {
    pub fn encode(&self) -> Vec<u8> {
        let Position { generation, sequence, offset, record } = self.replay_from;
        let mut out = self.store.0.to_vec();
        for number in [generation, sequence, offset, record, self.next_id, self.data_blocks] {
            out.number(number);
        }
        out
    }

    pub fn decode(encoded: &[u8]) -> io::Result<Self> {
        let mut reader = Reader(encoded);
        Ok(Self {
            store: StoreId(reader.array()?),
            replay_from: Position {
                generation: reader.counter()?,
                sequence: reader.counter()?,
                offset: reader.counter()?,
                record: reader.counter()?,
            },
            next_id: reader.counter()?,
            data_blocks: reader.within(..ADDRESSES_END)?,
        })
    }
}

pub(crate) async fn checkpoint_forever(engine: &Engine) -> Result<(), Fatal> {
    let signal = &engine.signals.checkpoint;
    let is_due = |state: &mut State| engine.is_checkpoint_due(state).then_some(());
    loop {
        engine
            .until(signal, |state| is_due(state).or(state.checkpoints.is_dirty.then_some(())))
            .await?;
        for _ in 0..DELAY_MAX.div_duration_f32(LULL) as u32 {
            let before = engine.state.borrow().journal.tail.record;
            if let Ok(due) = engine.host.timeout(LULL, engine.until(signal, is_due)).await {
                due?;
                break;
            }
            let state = engine.state.borrow();
            if state.journal.tail.record == before && state.active.memory_bytes >= LULL_BYTES_MIN {
                break;
            }
        }
        run(engine).await?;
    }
}

struct Frozen {
    layer: Rc<Layer>,
    batch: Batch,
    replay_from: Position,
    /// The side of the readers that began before this checkpoint.
    readers: usize,
    has_garbage: bool,
}

/// Takes the state of this moment, including the records that are not yet written.
fn freeze(state: &mut State) -> Frozen {
    let layer = Rc::new(std::mem::take(&mut state.active));
    state.frozen = Some(layer.clone());
    let (mut batch, replay_from) = (Batch::new(), state.journal.tail);
    let summary = Summary {
        store: state.journal.store,
        replay_from,
        next_id: state.next_id,
        data_blocks: state.space.blocks(),
    };
    batch.put(keys::CHECKPOINT, summary.encode());
    layer.dead_shards.iter().for_each(|(shard, _)| batch.delete(keys::shard(*shard)));

    layer.split_shards.iter().for_each(|shard| batch.delete(keys::shard(*shard)));

    let checkpoints = &mut state.checkpoints;
    let mut undecided = BTreeSet::new();
    for (shard, log) in &mut state.shards {
        if std::mem::take(&mut log.is_dirty) {
            batch.put(keys::shard(*shard), log.encode());
        }
        for (number, entry) in log.prepared.iter().filter_map(|entry| Some((entry.number?, entry)))
        {
            undecided.insert((number, *shard));
            if !checkpoints.saved.contains(&(number, *shard)) {
                let mut value = Vec::new();
                value.blob(&entry.record);
                entry.blocks().for_each(|block| value.extend_from_slice(&block.bytes));
                batch.put(keys::undecided(number, *shard), value);
            }
        }
    }
    for (number, shard) in checkpoints.saved.difference(&undecided) {
        batch.delete(keys::undecided(*number, *shard));
    }
    let readers = (checkpoints.begun % 2) as usize;
    checkpoints.begun += 1;
    (checkpoints.saved, checkpoints.is_requested, checkpoints.is_dirty) = (undecided, false, false);
    Frozen { layer, batch, replay_from, readers, has_garbage: checkpoints.has_garbage }
}

pub(crate) async fn run(engine: &Engine) -> Result<(), Fatal> {
    let Frozen { layer, mut batch, replay_from, readers, has_garbage } =
        freeze(&mut engine.state.borrow_mut());
    let blocks: Vec<&Block> = layer.blocks().collect();
    // A block in place destroys the state before it, so no crash may undo its commit.
    let marked =
        if blocks.is_empty() { 0 } else { engine.state.borrow_mut().journal.hasten_marks() };
    engine.signals.journal.notify_waiters();
    let is_clear = |state: &mut State| {
        (engine.readers[readers].get() == 0 && state.journal.durable_sequence >= marked)
            .then_some(())
    };
    engine.until(&engine.signals.progress, is_clear).await?;
    write_in_place(engine, blocks).await?;

    layer.write_to(&mut batch);
    let mut freed = layer.freed.clone();
    let remains = match has_garbage {
        true => Sweep::new(&engine.tree, &mut batch, &mut freed).run().await?,
        false => Remains::Nothing,
    };
    let freed = references::update(&engine.tree, &layer.shared, freed, &mut batch).await?;
    bitmap::update(&engine.tree, &layer.taken, &freed, &mut batch).await?;
    let _changing = engine.bitmaps.lock().await;
    engine.tree.commit(batch).await?;

    let state = &mut *engine.state.borrow_mut();
    state.frozen = None;
    state.journal.trim(replay_from);
    state.space.settle(&layer.taken);
    state.space.settle(&layer.abandoned);
    state.space.release(freed.iter().chain(layer.abandoned.iter()));
    state.space.close_spare();
    state.growth.is_exhausted = false;
    engine.offer_space(state);
    // Dead shards hold space, so they go at once. The keys of dead objects can wait.
    let is_pressing = remains == Remains::More || !layer.dead_shards.is_empty();
    let checkpoints = &mut state.checkpoints;
    checkpoints.finished += 1;
    checkpoints.has_garbage = is_pressing || !layer.dead_objects.is_empty();
    checkpoints.is_requested |= is_pressing;
    checkpoints.is_dirty |= checkpoints.has_garbage;
    for signal in [&engine.signals.journal, &engine.signals.room, &engine.signals.durable] {
        signal.notify_waiters();
    }
    Ok(())
}

async fn write_in_place(engine: &Engine, mut blocks: Vec<&Block>) -> io::Result<()> {
    if blocks.is_empty() {
        return Ok(());
    }
    blocks.sort_unstable_by_key(|block| block.address);
    blocks.dedup_by_key(|block| block.address);
    let runs = blocks.chunk_by(|a, b| a.address + 1 == b.address);
    let writes = runs.flat_map(|run| run.chunks(BLOCKS_PER_WRITE_MAX)).map(|run| {
        let pieces: Vec<Bytes> = run.iter().map(|block| block.bytes.clone()).collect();
        engine.data.write(run[0].address * BLOCK, pieces, Durability::Buffered)
    });
    stream::iter(writes).buffer_unordered(WRITES_IN_FLIGHT_MAX).try_collect::<()>().await?;
    engine.data.sync().await
}
