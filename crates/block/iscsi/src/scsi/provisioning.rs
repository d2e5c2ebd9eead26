//! Thin provisioning: UNMAP, WRITE SAME and GET LBA STATUS.

use std::ops::Range;

use bytes::{BufMut, Bytes};
use futures_util::{StreamExt, stream};

use super::blocks::PROTECT;
use super::{BLOCK_BYTES, Command, Failure, Outcome, PIECE_BYTES, Sense, extent, number, pieces};
use crate::unit::Path;

/// Of all the ranges of one UNMAP.
pub(super) const UNMAPPED_BLOCKS_MAX: u32 = 1 << 20;
pub(super) const UNMAPPED_RANGES_MAX: u32 = 256;
pub(super) const SAME_BLOCKS_MAX: u64 = 1 << 16;
const CHANGES_IN_FLIGHT: usize = 8;
const DESCRIPTOR_BYTES: usize = 16;
const STATUS_DESCRIPTORS_MAX: usize = 4096;
/// How far one status looks. The initiator asks again for the rest.
const STATUS_BLOCKS_MAX: u64 = 1 << 21;
/// At first it looks to the next multiple of this, where an object usually ends.
const GLANCE_BLOCKS: u64 = 1 << 13;

pub(super) async fn unmap(command: &Command, path: &Path) -> Result<(), Failure> {
    const ANCHOR: u8 = 0x01;
    command.refuse_bits(1, ANCHOR)?;
    let length = command.field(7..9) as usize;
    let list = command.take(length);
    if length == 0 {
        return Ok(());
    } else if length < 8 || list.len() < length {
        return Err(Sense::BAD_PARAMETER_LENGTH.into());
    }
    let descriptors = &list[8..length.min(8 + number(&list[2..4]) as usize)];
    let ranges = descriptors.chunks_exact(DESCRIPTOR_BYTES);
    let ranges = ranges.map(|it| extent(path, number(&it[..8]), number(&it[8..12])));
    let mut ranges = ranges.collect::<Result<Vec<_>, _>>()?;
    let blocks = ranges.iter().map(|range| (range.end - range.start) / BLOCK_BYTES).sum::<u64>();
    if ranges.len() > UNMAPPED_RANGES_MAX as usize || blocks > UNMAPPED_BLOCKS_MAX.into() {
        return Err(Sense::BAD_PARAMETER.into());
    }
    ranges.retain(|range| !range.is_empty());
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        if touches {
            kept.end = kept.end.max(next.end);
        }
        touches
    });
    let writer = command.writer(path);
    finish_all(ranges.into_iter().map(|it| writer.discard(it.start, it.end - it.start))).await
}

pub(super) async fn write_same(command: &Command, path: &Path) -> Result<(), Failure> {
    const UNMAP: u8 = 0x08;
    const NO_DATA: u8 = 0x01;
    const ANCHOR_AND_OBSOLETE: u8 = 0x16;
    command.refuse_bits(1, PROTECT | ANCHOR_AND_OBSOLETE)?;
    let (flags, (_, count, count_byte)) = (command.cdb[1], command.address());
    if count == 0 || count > SAME_BLOCKS_MAX {
        return Err(Sense::bad_field(count_byte).into());
    }
    let (writer, range) = (command.writer(path), command.extent(path)?);
    let length = if flags & NO_DATA != 0 && command.length() == 16 { 0 } else { BLOCK_BYTES };
    if command.offered_bytes as u64 != length {
        return Err(Sense::PART_OF_A_BLOCK.into());
    }
    let mut block = command.take(length as usize).to_vec();
    block.resize(BLOCK_BYTES as usize, 0);
    if flags & UNMAP != 0 && block.iter().all(|byte| *byte == 0) {
        return Ok(writer.discard(range.start, range.end - range.start).await?);
    }
    let pattern = Bytes::from(block.repeat((count as usize).min(PIECE_BYTES / block.len())));
    finish_all(pieces(range).map(|(at, length)| writer.write(at, pattern.slice(..length)))).await
}

/// After a failure it begins no more, but waits for those in flight.
async fn finish_all(
    mut changes: impl Iterator<Item = impl Future<Output = Result<(), shoal_image::Error>>>,
) -> Result<(), Failure> {
    let mut running = stream::FuturesUnordered::from_iter(changes.by_ref().take(CHANGES_IN_FLIGHT));
    let mut outcome = Ok(());
    while let Some(next) = running.next().await {
        outcome = outcome.and(next);
        if outcome.is_ok() {
            running.extend(changes.next());
        }
    }
    Ok(outcome?)
}

pub(super) async fn status(command: &Command, path: &Path) -> Outcome {
    const MAPPED: u8 = 0;
    const DEALLOCATED: u8 = 1;
    let first = command.field(2..10);
    extent(path, first, 1)?;
    let room = (command.field(10..14) as usize).saturating_sub(8) / DESCRIPTOR_BYTES;
    let count_max = room.clamp(1, STATUS_DESCRIPTORS_MAX);
    let end = path.blocks().min(first + STATUS_BLOCKS_MAX);
    let (mut runs, mut at, mut step) = (Vec::<(Range<u64>, u8)>::new(), first, GLANCE_BLOCKS);
    // Only a hole is followed to its end. QEMU asks before each of its reads in flight, and to map
    // far ahead for each would cost more than the reads.
    let is_open = |runs: &[(_, u8)]| runs.get(count_max - 1).is_none_or(|it| it.1 == DEALLOCATED);
    while at < end && runs.len() <= count_max && is_open(&runs) {
        let until = end.min(at - at % GLANCE_BLOCKS + step);
        let filled = path.unit.image.extents(at * BLOCK_BYTES, (until - at) * BLOCK_BYTES).await?;
        let edges = filled.into_iter().flat_map(|it| {
            [(it.start / BLOCK_BYTES, DEALLOCATED), (it.end.div_ceil(BLOCK_BYTES), MAPPED)]
        });
        for (edge, state) in edges.chain([(until, DEALLOCATED)]) {
            match runs.last_mut() {
                _ if edge <= at => continue,
                Some((run, same)) if *same == state => run.end = edge,
                _ => runs.push((at..edge, state)),
            }
            at = edge;
        }
        step *= 2;
    }
    runs.truncate(count_max);
    let mut data = Vec::new();
    data.put_u32((4 + runs.len() * DESCRIPTOR_BYTES) as u32);
    data.put_u32(0);
    for (run, state) in runs {
        data.put_u64(run.start);
        data.put_u32((run.end - run.start) as u32);
        data.extend([state, 0, 0, 0]);
    }
    command.give(data, 10..14)
}
