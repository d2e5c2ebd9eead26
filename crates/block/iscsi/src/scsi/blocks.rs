//! Reading, writing and comparing blocks. FUA asks for nothing more: every write is durable.

use std::ops::Range;

use bytes::{BufMut, Bytes};
use shoal_image::Error::Mismatch;

use super::{BLOCK_BYTES, Command, Failure, Outcome, Sense, TRANSFER_BYTES_MAX, pieces};
use crate::unit::Path;

/// One block never spans objects, so comparing and writing it is one transaction.
pub(super) const COMPARED_BLOCKS_MAX: u8 = 1;
/// The bits of the second byte that ask for protection information.
pub(super) const PROTECT: u8 = 0xe0;

/// The bytes that a command transfers.
fn transfer(command: &Command, path: &Path) -> Result<Range<u64>, Failure> {
    if command.length() > 6 {
        command.refuse_bits(1, PROTECT)?;
    }
    let range = command.extent(path)?;
    if range.end - range.start > TRANSFER_BYTES_MAX as u64 {
        return Err(Sense::bad_field(command.address().2).into());
    }
    Ok(range)
}

/// The offset and the data of a write. If the initiator sends fewer blocks than it names, those
/// are written, and the reply counts the rest.
fn payload(command: &Command, path: &Path) -> Result<(u64, Bytes), Failure> {
    let range = transfer(command, path)?;
    let data = command.take((range.end - range.start) as usize);
    let is_whole = (data.len() as u64).is_multiple_of(BLOCK_BYTES) && command.room_bytes == 0;
    if is_whole { Ok((range.start, data)) } else { Err(Sense::PART_OF_A_BLOCK.into()) }
}

pub(super) async fn read(command: &Command, path: &Path) -> Outcome {
    let range = transfer(command, path)?;
    let length = (range.end - range.start) as usize;
    let data = path.unit.image.read(range.start, length.min(command.room_bytes) as u64).await?;
    command.yields(length);
    Ok(data)
}

pub(super) async fn write(command: &Command, path: &Path) -> Result<(), Failure> {
    match payload(command, path)? {
        (_, data) if data.is_empty() => Ok(()),
        (offset, data) => Ok(command.writer(path).write(offset, data).await?),
    }
}

pub(super) async fn write_and_verify(command: &Command, path: &Path) -> Result<(), Failure> {
    command.refuse_bits(1, 0x04)?;
    write(command, path).await?;
    let (offset, data) = payload(command, path)?;
    let expected = if command.cdb[1] & 0x02 == 0 { &[][..] } else { &data };
    compare(path, offset..offset + data.len() as u64, expected).await
}

pub(super) async fn verify(command: &Command, path: &Path) -> Result<(), Failure> {
    let range = transfer(command, path)?;
    let length = match command.cdb[1] >> 1 & 3 {
        0 => 0,
        1 => range.end - range.start,
        3 => BLOCK_BYTES.min(range.end - range.start),
        _ => return Err(Sense::bad_field(1).into()),
    };
    let expected = command.take(length as usize);
    if expected.len() as u64 != length {
        return Err(Sense::PART_OF_A_BLOCK.into());
    }
    compare(path, range, &expected).await
}

/// Reads a range, which checks its checksums, and holds it against `expected`, repeated.
async fn compare(path: &Path, range: Range<u64>, expected: &[u8]) -> Result<(), Failure> {
    let mut expected = expected.chunks(BLOCK_BYTES as usize).cycle();
    for (offset, length) in pieces(range.clone()) {
        let found = path.unit.image.read(offset, length as u64).await?;
        let blocks = found.chunks(BLOCK_BYTES as usize).zip(&mut expected);
        for (at, (found, expected)) in (offset..).step_by(BLOCK_BYTES as usize).zip(blocks) {
            if found != expected {
                let alike = found.iter().zip(expected).take_while(|(one, other)| one == other);
                return Err(Sense::miscompare(at - range.start + alike.count() as u64).into());
            }
        }
    }
    Ok(())
}

pub(super) async fn compare_and_write(command: &Command, path: &Path) -> Result<(), Failure> {
    command.refuse_bits(1, PROTECT)?;
    let count = command.cdb[13];
    let length = usize::from(count) * BLOCK_BYTES as usize;
    if count > COMPARED_BLOCKS_MAX || command.offered_bytes != 2 * length {
        return Err(Sense::bad_field(13).into());
    }
    let offset = super::extent(path, command.field(2..10), count.into())?.start;
    let mut data = command.take(2 * length);
    if data.is_empty() {
        return Ok(());
    }
    match command.writer(path).compare_and_write(offset, data.split_to(length), data).await {
        Err(Mismatch(at)) => Err(Sense::miscompare(at - offset).into()),
        outcome => Ok(outcome?),
    }
}

/// No other write comes between the reading and the writing of a block.
pub(super) async fn or_write(command: &Command, path: &Path) -> Result<(), Failure> {
    let (image, (start, data)) = (&path.unit.image, payload(command, path)?);
    for (offset, length) in pieces(start..start + data.len() as u64) {
        let bits = &data[(offset - start) as usize..];
        loop {
            let old = image.read(offset, length as u64).await?;
            let new = old.iter().zip(bits).map(|(old, bits)| old | bits).collect();
            match command.writer(path).compare_and_write(offset, old, new).await {
                Err(Mismatch(_)) => {}
                outcome => break outcome?,
            }
        }
    }
    Ok(())
}

pub(super) fn capacity(command: &Command, path: &Path) -> Outcome {
    /// Thin, and what is not mapped reads as zeros.
    const PROVISIONING: u8 = 0xc0;
    let (last, mut data) = (path.blocks().saturating_sub(1), Vec::new());
    if command.length() == 10 {
        data.put_u32(last.try_into().unwrap_or(u32::MAX));
        data.put_u32(BLOCK_BYTES as u32);
        data.truncate(command.yields(data.len()));
        return Ok(data.into());
    }
    data.put_u64(last);
    data.put_u32(BLOCK_BYTES as u32);
    data.extend([0, 0, PROVISIONING]);
    data.resize(32, 0);
    command.give(data, 10..14)
}

/// Whichever list is asked for is empty.
pub(super) fn defects(command: &Command) -> Outcome {
    match command.length() {
        10 => command.give(vec![0, command.cdb[2] & 0x1f, 0, 0], 7..9),
        _ => command.give(vec![0, command.cdb[1] & 0x1f, 0, 0, 0, 0, 0, 0], 6..10),
    }
}
