//! Mode pages. The only setting that can be changed is the software write protection.

use bytes::BufMut;

use super::{BLOCK_BYTES, Command, Failure, Outcome, Sense, attention, number};
use crate::unit::{Deed, Effect, Path};

const ALL_PAGES: u8 = 0x3f;
const CONTROL: u8 = 0x0a;
const PROTECTION_BYTE: usize = 4;
const PROTECTION_BIT: u8 = 0x08;

/// As they are after a reset.
const PAGES: [&[u8]; 4] = [
    // Error recovery: blocks are reallocated by themselves.
    &[0x01, 10, 0xc0, 0, 0, 0, 0, 0, 0, 0, 0, 0],
    // Caching: writes are not.
    &[0x08, 18, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0],
    // Each session has its own tasks, simple ones run in any order, and aborted ones get a status.
    &[CONTROL, 10, 0x22, 0x10, 0, 0x40, 0, 0, 0xff, 0xff, 0, 0],
    // No failures are predicted.
    &[0x1c, 10, 0x08, 0, 0, 0, 0, 0, 0, 0, 0, 0],
];

pub(super) fn sense(command: &Command, path: &Path) -> Outcome {
    const CURRENT: u8 = 0;
    const CHANGEABLE: u8 = 1;
    const SAVED: u8 = 3;
    let (values, code) = (command.cdb[2] >> 6, command.cdb[2] & 0x3f);
    if values == SAVED {
        return Err(Sense::CANNOT_SAVE.into());
    } else if !matches!(command.cdb[3], 0 | 0xff) {
        return Err(Sense::bad_field(3).into());
    }
    let shows_bit =
        values == CHANGEABLE || (values == CURRENT && path.unit.record().is_write_protected);
    let mut pages = Vec::new();
    for page in PAGES.into_iter().filter(|page| [page[0], ALL_PAGES].contains(&code)) {
        let mut page = page.to_vec();
        if values == CHANGEABLE {
            page[2..].fill(0);
        }
        if page[0] == CONTROL && shows_bit {
            page[PROTECTION_BYTE] |= PROTECTION_BIT;
        }
        pages.extend(page);
    }
    if pages.is_empty() {
        return Err(Sense::bad_field(2).into());
    }
    const HEEDS_FUA: u8 = 0x10;
    let device = u8::from(path.unit.is_write_protected()) << 7 | HEEDS_FUA;
    let blocks = block_descriptor(command, path);
    let (length, described) = ((blocks.len() + pages.len()) as u8, blocks.len() as u8);
    let (header, allocation) = match command.length() {
        6 => (vec![3 + length, 0, device, described], 4..5),
        _ => (vec![0, 6 + length, 0, device, u8::from(described == 16), 0, 0, described], 7..9),
    };
    command.give([header, blocks, pages].concat(), allocation)
}

fn block_descriptor(command: &Command, path: &Path) -> Vec<u8> {
    const UNWANTED: u8 = 0x08;
    const LONG: u8 = 0x10;
    let (flags, mut descriptor) = (command.cdb[1], Vec::new());
    if flags & UNWANTED != 0 {
        return descriptor;
    } else if flags & LONG != 0 && command.length() == 10 {
        descriptor.put_u64(path.blocks());
        descriptor.put_u64(BLOCK_BYTES);
    } else {
        descriptor.put_u32(path.blocks().try_into().unwrap_or(u32::MAX));
        descriptor.put_u32(BLOCK_BYTES as u32);
    }
    descriptor
}

pub(super) async fn select(command: &Command, path: &Path) -> Result<(), Failure> {
    const SAVE: u8 = 0x01;
    command.refuse_bits(1, SAVE)?;
    let (length, header_bytes, described) = match command.length() {
        6 => (command.field(4..5), 4, 3..4),
        _ => (command.field(7..9), 8, 6..8),
    };
    let (list, short) = (command.take(length as usize), Sense::BAD_PARAMETER_LENGTH);
    if length == 0 {
        return Ok(());
    }
    let (header, rest) = list.split_at_checked(header_bytes).ok_or(short)?;
    let (blocks, mut rest) =
        rest.split_at_checked(number(&header[described]) as usize).ok_or(short)?;
    if blocks.last_chunk::<3>().is_some_and(|size| number(size) != BLOCK_BYTES) {
        return Err(Sense::BAD_PARAMETER.into());
    }
    let mut protection = None;
    while !rest.is_empty() {
        let length = 2 + usize::from(*rest.get(1).ok_or(short)?);
        let mut page = rest.split_off(..length).ok_or(short)?.to_vec();
        page[0] &= 0x7f;
        if page[0] == CONTROL && page.len() > PROTECTION_BYTE {
            protection = Some(page[PROTECTION_BYTE] & PROTECTION_BIT != 0);
            page[PROTECTION_BYTE] &= !PROTECTION_BIT;
        }
        if !PAGES.contains(&&page[..]) {
            return Err(Sense::BAD_PARAMETER.into());
        }
    }
    let Some(wanted) = protection else { return Ok(()) };
    let was = path.unit.amend(|it| std::mem::replace(&mut it.is_write_protected, wanted)).await?;
    let warning = Effect::on_all(path.session, Deed::Warn(attention::MODES_CHANGED.into()));
    Ok(path.unit.decree((was != wanted).then_some(warning).into_iter().collect()).await?)
}
