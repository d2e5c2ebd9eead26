//! Brings the state of the last checkpoint up to the end of the log.
//!
//! A batch is begun only when the one before it is durable. So one that cannot be read is the end
//! of the log only if the ring holds no later one; otherwise it is damage.

use std::io;

use bytes::Bytes;
use shoal_io::{BLOCK_BYTES, Disk};

use crate::batch::{self, Contents, Header};
use crate::codec::damaged;
use crate::journal::Position;
use crate::label::StoreId;
use crate::record::{self, Control, Record};
use crate::shard::Prepared;
use crate::state::State;
use crate::{BLOCK, Shard, Ticket};

const WINDOW_BYTES: u64 = 1 << 20;

/// Reads the ring through a window. Offsets are within the ring.
struct Ring<'a> {
    log: &'a Disk,
    store: StoreId,
    bytes: u64,
    window: (u64, Bytes),
}

impl Ring<'_> {
    async fn read(&mut self, offset: u64, len: usize) -> io::Result<Bytes> {
        let (start, window) = &self.window;
        if offset < *start || offset + len as u64 > start + window.len() as u64 {
            let len = WINDOW_BYTES.min(self.bytes - offset).max(len as u64);
            self.window = (offset, self.log.read(BLOCK + offset, len as usize).await?.freeze());
        }
        let skipped = (offset - self.window.0) as usize;
        Ok(self.window.1.slice(skipped..skipped + len))
    }

    /// A generation is in the tree before any batch carries it, so a later one is damage.
    async fn header(&mut self, offset: u64, generation: u64) -> io::Result<Option<Header>> {
        let header = Header::decode(&self.read(offset, BLOCK_BYTES).await?, self.store);
        if header.is_some_and(|header| header.generation > generation) {
            return Err(damaged("the log is newer than the tree, which has lost a checkpoint"));
        }
        Ok(header.filter(|header| header.generation == generation))
    }

    /// The batch that belongs at a position: there, or at the start of the next lap.
    async fn find(&mut self, at: Position) -> io::Result<Option<(u64, Header)>> {
        for offset in [at.offset, at.offset.next_multiple_of(self.bytes)] {
            let header = self.header(offset % self.bytes, at.generation).await?;
            if let Some(header) = header.filter(|header| header.sequence == at.sequence) {
                return Ok(Some((offset, header)));
            }
        }
        Ok(None)
    }
}

/// Returns the end of the log.
pub(crate) async fn replay(log: &Disk, ring_bytes: u64, state: &mut State) -> io::Result<Position> {
    let mut at = state.journal.tail;
    let mut ring =
        Ring { log, store: state.journal.store, bytes: ring_bytes, window: (0, Bytes::new()) };
    while let Some((offset, header)) = ring.find(at).await? {
        let bytes = ring.read(offset % ring_bytes, header.batch_bytes()).await?;
        let Some(contents) = batch::decode(&header, &bytes)? else {
            tracing::trace!(target: "rare", "the log ends in a torn batch");
            break;
        };
        if offset != at.offset {
            tracing::trace!(target: "rare", "replay wraps around the log");
        }
        apply_batch(state, &header, contents, &mut at.record)?;
        (at.offset, at.sequence) = (offset + bytes.len() as u64, at.sequence + 1);
    }
    // The first open leaves formatting's generation before it writes, so no batch carries it.
    // Had the log been used since, the ring's first block would have shown a later one.
    if at.generation == Position::default().generation {
        return Ok(at);
    }
    for offset in (0..ring_bytes).step_by(BLOCK_BYTES) {
        let header = ring.header(offset, at.generation).await?;
        if let Some(later) = header.filter(|header| header.sequence > at.sequence) {
            return Err(damaged(format!(
                "batch {} of the log, at byte {}, cannot be read, but batch {} follows it",
                at.sequence,
                BLOCK + at.offset % ring_bytes,
                later.sequence,
            )));
        }
    }
    Ok(at)
}

fn apply_batch(
    state: &mut State,
    header: &Header,
    contents: Contents,
    next: &mut u64,
) -> io::Result<()> {
    if header.first_record > *next {
        return Err(damaged(format!("record {next} of the log is missing")));
    }
    for ((shard, lineage), index) in contents.marks {
        match state.living(shard, lineage).map(|log| log.next_index()) {
            Some(next) if index < next => drop(state.commit(shard, index)),
            Some(_) => return Err(damaged("the log commits an entry that it does not hold")),
            None => {}
        }
    }
    // The checkpoint may cover records that were written after it began.
    for ((record, blocks), number) in contents.records.into_iter().zip(header.first_record..) {
        if number == *next {
            apply(state, number, record, blocks)?;
            *next += 1;
        }
    }
    Ok(())
}

pub(crate) fn apply(
    state: &mut State,
    number: u64,
    encoded: &[u8],
    blocks: &[u8],
) -> io::Result<()> {
    let (shard, record) = record::decode(encoded)?;
    let is_halved = matches!(record, Record::Control(Control::Split))
        && shard.pg.halves().iter().any(|&pg| state.shards.contains_key(&Shard { pg, ..shard }));
    let misfit = || damaged(format!("record {number} of the log does not fit group {}", shard.pg));
    match (record, state.shards.get_mut(&shard)) {
        _ if is_halved => return Err(misfit()),
        (Record::Control(Control::Create(_)), Some(_)) => return Err(misfit()),
        (Record::Control(Control::Reset { .. }), Some(log)) if !log.prepared.is_empty() => {
            return Err(misfit());
        }
        (Record::Control(control @ (Control::Create(_) | Control::Erase(..))), None)
        | (Record::Control(control), Some(_)) => {
            state.control(shard, control);
        }
        (Record::Prepare(prepare), Some(log)) if prepare.entry.id.index == log.next_index() => {
            let mut effect = prepare.effect(shard, log.lineage, blocks)?;
            if let Some(effect) = &mut effect {
                let ids = effect.parts().filter_map(|part| part.changes.id());
                state.next_id = ids.fold(state.next_id, |next, id| next.max(id.0 + 1));
                state.lend(shard, effect);
            }
            let data_bytes = effect.as_ref().map_or(0, |effect| effect.taken.blocks() * BLOCK);
            let charge = 3 * encoded.len() + blocks.len() + data_bytes as usize;
            state.undecided_bytes += charge;
            state.shards.get_mut(&shard).expect("the shard exists").prepared.push_back(Prepared {
                id: prepare.entry.id,
                receipt: prepare.entry.receipt,
                effect,
                record: Bytes::copy_from_slice(encoded),
                number: Some(number),
                landed: None,
                ticket: Ticket::default(),
                charge,
            });
        }
        _ => return Err(misfit()),
    }
    Ok(())
}
