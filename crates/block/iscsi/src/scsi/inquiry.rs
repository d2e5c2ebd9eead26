//! What is answered even where there is no disk: INQUIRY, REPORT LUNS and REQUEST SENSE.

use bytes::BufMut;

use super::blocks::COMPARED_BLOCKS_MAX;
use super::provisioning::{SAME_BLOCKS_MAX, UNMAPPED_BLOCKS_MAX, UNMAPPED_RANGES_MAX};
use super::{BLOCK_BYTES, Command, Outcome, Sense, TRANSFER_BYTES_MAX};
use crate::Disk;
use crate::pdu::PORTAL_GROUP;
use crate::unit::{Nexus, Path};

const VENDOR: &[u8; 8] = b"SHOAL   ";
const PRODUCT: &[u8; 16] = b"IMAGE           ";
const REVISION: &[u8; 4] = b"0001";
/// SAM-5, iSCSI, SPC-4 and SBC-3.
const STANDARDS: [u16; 4] = [0x00a0, 0x0960, 0x0460, 0x04c0];
const PAGES: [u8; 7] = [0x00, 0x80, 0x83, 0x86, 0xb0, 0xb1, 0xb2];
/// The store's blocks of 4 KiB.
const GRANULARITY_BLOCKS: u16 = 8;
const OPTIMAL_TRANSFER_BYTES: u64 = 4 << 20;
pub(super) const RELATIVE_PORT: u16 = 1;

pub(super) fn inquire(command: &Command, nexus: &Nexus, path: Option<&Path>) -> Outcome {
    command.refuse_bits(1, 0xfe)?;
    let code = command.cdb[2];
    if command.cdb[1] == 0 {
        command.refuse_bits(2, 0xff)?;
        return command.give(standard(path), 3..5);
    }
    let disk = path.ok_or(Sense::NO_SUCH_UNIT)?.unit.disk;
    let padded = |start: &[u8]| [start, &[0; 60][start.len()..]].concat();
    let page = match code {
        0x00 => PAGES.into(),
        0x80 => hex::encode(world_wide_name(disk)).into(),
        0x83 => identification(disk, &nexus.target),
        // Simple, ordered and head-of-queue tasks.
        0x86 => padded(&[0, 0x07]),
        0xb0 => padded(&limits()),
        // It does not rotate.
        0xb1 => padded(&[0, 1]),
        // UNMAP and both sizes of WRITE SAME free blocks, which then read as zeros. It is thin.
        0xb2 => vec![0, 0xe4, 0x02, 0],
        _ => return Err(Sense::bad_field(2).into()),
    };
    command.give([&[0, code], &(page.len() as u16).to_be_bytes(), &page[..]].concat(), 3..5)
}

fn standard(path: Option<&Path>) -> Vec<u8> {
    const LENGTH: u8 = 96;
    let device = if path.is_some() { 0x00 } else { 0x7f };
    // SPC-4, with hierarchical LUNs and a queue of commands.
    let mut data = vec![device, 0, 0x06, 0x12, LENGTH - 5, 0, 0, 0x02];
    data.extend([&VENDOR[..], PRODUCT, REVISION].concat());
    data.resize(58, 0);
    STANDARDS.into_iter().for_each(|standard| data.put_u16(standard));
    data.resize(LENGTH.into(), 0);
    data
}

/// NAA 6, with no company. Initiators tell by it that two gateways show one disk.
fn world_wide_name(disk: Disk) -> [u8; 16] {
    let high = 6 << 60 | disk.snapshot.unwrap_or(0) & 0xf_ffff_ffff;
    (u128::from(high) << 64 | u128::from(disk.image)).to_be_bytes()
}

fn identification(disk: Disk, target: &str) -> Vec<u8> {
    let (name, mut page) = (world_wide_name(disk), Vec::new());
    let mut put = |kind: [u8; 2], designator: &[u8]| {
        page.extend([kind[0], kind[1], 0, designator.len() as u8]);
        page.extend(designator);
    };
    put([0x01, 0x03], &name);
    put([0x02, 0x01], &[VENDOR, hex::encode(name).as_bytes()].concat());
    put([0x51, 0x94], &u32::from(RELATIVE_PORT).to_be_bytes());
    put([0x53, 0x98], &terminated(&format!("{target},t,{PORTAL_GROUP:#06x}")));
    put([0x53, 0xa8], &terminated(target));
    page
}

/// With one to four zeros, to a multiple of four bytes.
pub(super) fn terminated(name: &str) -> Vec<u8> {
    [name.as_bytes(), &[0; 4][name.len() % 4..]].concat()
}

fn limits() -> Vec<u8> {
    const WRITE_SAME_NEEDS_A_COUNT: u8 = 1;
    let mut page = vec![WRITE_SAME_NEEDS_A_COUNT, COMPARED_BLOCKS_MAX];
    page.put_u16(GRANULARITY_BLOCKS);
    page.put_u32((TRANSFER_BYTES_MAX as u64 / BLOCK_BYTES) as u32);
    page.put_u32((OPTIMAL_TRANSFER_BYTES / BLOCK_BYTES) as u32);
    page.put_u32(0);
    page.put_u32(UNMAPPED_BLOCKS_MAX);
    page.put_u32(UNMAPPED_RANGES_MAX);
    page.put_u32(GRANULARITY_BLOCKS.into());
    // The granules begin at block 0.
    page.put_u32(1 << 31);
    page.put_u64(SAME_BLOCKS_MAX);
    page
}

pub(super) fn report_luns(command: &Command, nexus: &Nexus) -> Outcome {
    let luns: Vec<_> = match command.cdb[2] {
        0 | 2 => nexus.paths().map(|path| path.lun as u8).collect(),
        // Only the well-known ones.
        1 => Vec::new(),
        _ => return Err(Sense::bad_field(2).into()),
    };
    let mut data = Vec::new();
    data.put_u32(8 * luns.len() as u32);
    data.put_u32(0);
    data.extend(luns.into_iter().flat_map(|lun| [0, lun, 0, 0, 0, 0, 0, 0]));
    command.give(data, 6..10)
}

pub(super) fn request_sense(command: &Command, path: Option<&Path>) -> Outcome {
    let pending = |path: &Path| path.take_attention().map_or(Sense::NOTHING, Sense::attention);
    let sense = path.map_or(Sense::NO_SUCH_UNIT, pending);
    let data =
        if command.cdb[1] & 1 == 0 { sense.fixed().into() } else { sense.descriptor().into() };
    command.give(data, 4..5)
}
