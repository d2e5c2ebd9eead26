//! The commands that a disk knows, what each needs, and REPORT SUPPORTED OPERATION CODES.

use bytes::BufMut;

use super::{Command, Outcome, Sense};
use crate::unit::reservations::Use;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verb {
    BlockStatus,
    Capacity,
    CompareAndWrite,
    Defects,
    Inquiry,
    ModeSelect,
    ModeSense,
    OrWrite,
    Prefetch,
    PreventRemoval,
    Read,
    Release,
    ReportLuns,
    ReportOperations,
    RequestSense,
    ReservationsIn,
    ReservationsOut,
    Reserve,
    StartStop,
    Synchronize,
    TestReady,
    Unmap,
    Verify,
    Write,
    WriteAndVerify,
    WriteSame,
}

/// What a command changes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    None,
    Data,
    Record,
}

/// What reservations must allow. A claim is one made by RESERVE.
pub(super) enum Need {
    Nothing,
    NoClaim,
    Access(Use),
}

impl Verb {
    pub fn effect(self) -> Effect {
        use Verb::*;
        match self {
            CompareAndWrite | OrWrite | Unmap | Write | WriteAndVerify | WriteSame => Effect::Data,
            ModeSelect | Release | ReservationsOut | Reserve => Effect::Record,
            _ => Effect::None,
        }
    }

    pub fn need(self) -> Need {
        use Verb::*;
        match self {
            Capacity | Inquiry | Release | ReportLuns | RequestSense => Need::Nothing,
            PreventRemoval | ReservationsIn | ReservationsOut | Reserve | StartStop | TestReady => {
                Need::NoClaim
            }
            BlockStatus | Defects | ModeSense | Prefetch | Read | ReportOperations | Verify => {
                Need::Access(Use::Read)
            }
            CompareAndWrite | ModeSelect | OrWrite | Synchronize | Unmap | Write
            | WriteAndVerify | WriteSame => Need::Access(Use::Write),
        }
    }
}

pub(super) struct Operation {
    pub verb: Verb,
    /// As long as the command: its code, any service action, and the bits that it heeds.
    pub usage: &'static [u8],
}

const X: u8 = 0xff;
/// The codes whose second byte has a service action.
const FAMILIES: [u8; 4] = [0x5e, 0x5f, 0x9e, 0xa3];

macro_rules! operations {
    ($($verb:ident $usage:tt)*) => { &[$(Operation { verb: Verb::$verb, usage: &$usage }),*] };
}

const OPERATIONS: &[Operation] = operations! {
    TestReady        [0x00, 0, 0, 0, 0, 0]
    RequestSense     [0x03, 0x01, 0, 0, X, 0]
    Read             [0x08, 0x1f, X, X, X, 0]
    Write            [0x0a, 0x1f, X, X, X, 0]
    Inquiry          [0x12, 0x01, X, X, X, 0]
    ModeSelect       [0x15, 0x11, 0, 0, X, 0]
    Reserve          [0x16, 0, 0, 0, 0, 0]
    Release          [0x17, 0, 0, 0, 0, 0]
    ModeSense        [0x1a, 0x08, X, X, X, 0]
    StartStop        [0x1b, 0, 0, 0, 0, 0]
    PreventRemoval   [0x1e, 0, 0, 0, 0, 0]
    Capacity         [0x25, 0, 0, 0, 0, 0, 0, 0, 0, 0]
    Read             [0x28, 0x18, X, X, X, X, 0, X, X, 0]
    Write            [0x2a, 0x18, X, X, X, X, 0, X, X, 0]
    WriteAndVerify   [0x2e, 0x12, X, X, X, X, 0, X, X, 0]
    Verify           [0x2f, 0x16, X, X, X, X, 0, X, X, 0]
    Prefetch         [0x34, 0x02, X, X, X, X, 0, X, X, 0]
    Synchronize      [0x35, 0x02, X, X, X, X, 0, X, X, 0]
    Defects          [0x37, 0, 0x1f, 0, 0, 0, 0, X, X, 0]
    WriteSame        [0x41, 0x08, X, X, X, X, 0, X, X, 0]
    Unmap            [0x42, 0, 0, 0, 0, 0, 0, X, X, 0]
    ModeSelect       [0x55, 0x11, 0, 0, 0, 0, 0, X, X, 0]
    Reserve          [0x56, 0, 0, 0, 0, 0, 0, 0, 0, 0]
    Release          [0x57, 0, 0, 0, 0, 0, 0, 0, 0, 0]
    ModeSense        [0x5a, 0x18, X, X, 0, 0, 0, X, X, 0]
    ReservationsIn   [0x5e, 0, 0, 0, 0, 0, 0, X, X, 0]
    ReservationsIn   [0x5e, 1, 0, 0, 0, 0, 0, X, X, 0]
    ReservationsIn   [0x5e, 2, 0, 0, 0, 0, 0, X, X, 0]
    ReservationsIn   [0x5e, 3, 0, 0, 0, 0, 0, X, X, 0]
    ReservationsOut  [0x5f, 0, 0, 0, 0, X, X, X, X, 0]
    ReservationsOut  [0x5f, 1, X, 0, 0, X, X, X, X, 0]
    ReservationsOut  [0x5f, 2, X, 0, 0, X, X, X, X, 0]
    ReservationsOut  [0x5f, 3, 0, 0, 0, X, X, X, X, 0]
    ReservationsOut  [0x5f, 4, X, 0, 0, X, X, X, X, 0]
    ReservationsOut  [0x5f, 5, X, 0, 0, X, X, X, X, 0]
    ReservationsOut  [0x5f, 6, 0, 0, 0, X, X, X, X, 0]
    Read             [0x88, 0x18, X, X, X, X, X, X, X, X, X, X, X, X, 0, 0]
    CompareAndWrite  [0x89, 0x18, X, X, X, X, X, X, X, X, 0, 0, 0, X, 0, 0]
    Write            [0x8a, 0x18, X, X, X, X, X, X, X, X, X, X, X, X, 0, 0]
    OrWrite          [0x8b, 0x18, X, X, X, X, X, X, X, X, X, X, X, X, 0, 0]
    WriteAndVerify   [0x8e, 0x12, X, X, X, X, X, X, X, X, X, X, X, X, 0, 0]
    Verify           [0x8f, 0x16, X, X, X, X, X, X, X, X, X, X, X, X, 0, 0]
    Prefetch         [0x90, 0x02, X, X, X, X, X, X, X, X, X, X, X, X, 0, 0]
    Synchronize      [0x91, 0x02, X, X, X, X, X, X, X, X, X, X, X, X, 0, 0]
    WriteSame        [0x93, 0x09, X, X, X, X, X, X, X, X, X, X, X, X, 0, 0]
    Capacity         [0x9e, 0x10, 0, 0, 0, 0, 0, 0, 0, 0, X, X, X, X, 0, 0]
    BlockStatus      [0x9e, 0x12, X, X, X, X, X, X, X, X, X, X, X, X, 0, 0]
    ReportLuns       [0xa0, 0, X, 0, 0, 0, X, X, X, X, 0, 0]
    ReportOperations [0xa3, 0x0c, 0x87, X, X, X, X, X, X, X, 0, 0]
    Read             [0xa8, 0x18, X, X, X, X, X, X, X, X, 0, 0]
    Write            [0xaa, 0x18, X, X, X, X, X, X, X, X, 0, 0]
    WriteAndVerify   [0xae, 0x12, X, X, X, X, X, X, X, X, 0, 0]
    Verify           [0xaf, 0x16, X, X, X, X, X, X, X, X, 0, 0]
    Defects          [0xb7, 0x1f, 0, 0, 0, 0, X, X, X, X, 0, 0]
};

pub(super) fn find(code: u8, action: u8) -> Result<&'static Operation, Sense> {
    let is_family = FAMILIES.contains(&code);
    let is_meant = |it: &&Operation| it.usage[0] == code && (!is_family || it.usage[1] == action);
    let unknown = if is_family { Sense::bad_field(1) } else { Sense::UNKNOWN_COMMAND };
    OPERATIONS.iter().find(is_meant).ok_or(unknown)
}

pub(super) fn report(command: &Command) -> Outcome {
    /// It names no timeouts.
    const TIMEOUTS: [u8; 12] = [0, 10, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    let (options, code) = (command.cdb[2], command.cdb[3]);
    let has_timeouts = options & 0x80 != 0;
    let timeouts = if has_timeouts { &TIMEOUTS[..] } else { &[] };
    let found = find(code, u8::try_from(command.field(4..6)).unwrap_or(u8::MAX));
    let mut data = Vec::new();
    match (options & 7, FAMILIES.contains(&code), found) {
        (0, ..) => {
            data.put_u32((OPERATIONS.len() * (8 + timeouts.len())) as u32);
            for Operation { usage, .. } in OPERATIONS {
                let is_family = FAMILIES.contains(&usage[0]);
                let action = if is_family { usage[1] } else { 0 };
                let flags = u8::from(has_timeouts) << 1 | u8::from(is_family);
                data.extend([usage[0], 0, 0, action, 0, flags, 0, usage.len() as u8]);
                data.extend(timeouts);
            }
        }
        (1, true, _) | (2, false, Ok(_)) | (4.., ..) => return Err(Sense::bad_field(2).into()),
        (_, _, Ok(Operation { usage, .. })) => {
            data.extend([0, u8::from(has_timeouts) << 7 | 3, 0, usage.len() as u8]);
            data.extend(usage.iter().chain(timeouts));
        }
        (_, _, Err(_)) => data.extend([0, 1, 0, 0]),
    }
    command.give(data, 6..10)
}
