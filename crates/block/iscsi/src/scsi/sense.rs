//! How a command fails: its status, and the sense data that says why.

use shoal_client::Refusal;

use crate::Error;

/// The codes of unit attentions.
pub(crate) mod attention {
    pub const RESET: u16 = 0x2900;
    pub const UNIT_RESET: u16 = 0x2903;
    pub const MODES_CHANGED: u16 = 0x2a01;
    pub const RESERVATIONS_PREEMPTED: u16 = 0x2a03;
    pub const RESERVATIONS_RELEASED: u16 = 0x2a04;
    pub const REGISTRATIONS_PREEMPTED: u16 = 0x2a05;
    pub const CAPACITY_CHANGED: u16 = 0x2a09;
}

#[derive(Debug)]
pub(crate) enum Failure {
    Check(Sense),
    Conflict,
    Busy,
    Aborted,
    /// Becomes a [`Check`](Self::Check), once it is logged.
    Cluster(Box<Error>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sense {
    key: Key,
    /// The additional sense code, and its qualifier.
    code: u16,
    detail: Option<Detail>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Key {
    Nothing = 0x0,
    MediumError = 0x3,
    HardwareError = 0x4,
    IllegalRequest = 0x5,
    UnitAttention = 0x6,
    DataProtect = 0x7,
    AbortedCommand = 0xb,
    Miscompare = 0xe,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Detail {
    CommandByte(u8),
    Information(u32),
}

impl Failure {
    pub fn status(&self) -> u8 {
        match self {
            Self::Check(_) | Self::Cluster(_) => 0x02,
            Self::Busy => 0x08,
            Self::Conflict => 0x18,
            Self::Aborted => 0x40,
        }
    }
}

impl From<Sense> for Failure {
    fn from(sense: Sense) -> Self {
        Self::Check(sense)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Cluster(error.into())
    }
}

impl From<shoal_image::Error> for Failure {
    fn from(error: shoal_image::Error) -> Self {
        match error {
            shoal_image::Error::OutOfRange { .. } => Sense::OUT_OF_RANGE.into(),
            shoal_image::Error::Unwanted => Self::Aborted,
            error => Error::from(error).into(),
        }
    }
}

impl Sense {
    pub const NOTHING: Self = Self::new(Key::Nothing, 0);
    pub const PART_OF_A_BLOCK: Self = Self::new(Key::IllegalRequest, 0x0e03);
    pub const BAD_PARAMETER_LENGTH: Self = Self::new(Key::IllegalRequest, 0x1a00);
    pub const UNKNOWN_COMMAND: Self = Self::new(Key::IllegalRequest, 0x2000);
    pub const OUT_OF_RANGE: Self = Self::new(Key::IllegalRequest, 0x2100);
    pub const NO_SUCH_UNIT: Self = Self::new(Key::IllegalRequest, 0x2500);
    pub const BAD_PARAMETER: Self = Self::new(Key::IllegalRequest, 0x2600);
    pub const INVALID_RELEASE: Self = Self::new(Key::IllegalRequest, 0x2604);
    pub const CANNOT_SAVE: Self = Self::new(Key::IllegalRequest, 0x3900);
    pub const TOO_MANY_REGISTRATIONS: Self = Self::new(Key::IllegalRequest, 0x5504);
    pub const WRITE_PROTECTED: Self = Self::new(Key::DataProtect, 0x2700);
    pub const TOO_LITTLE_DATA: Self = Self::new(Key::AbortedCommand, 0x0c0d);
    pub const DATA_LOST: Self = Self::new(Key::AbortedCommand, 0x4705);
    pub const NO_SPACE: Self = Self::new(Key::DataProtect, 0x2707);
    const UNREADABLE: Self = Self::new(Key::MediumError, 0x1100);
    /// Initiators try again.
    const UNREACHABLE: Self = Self::new(Key::AbortedCommand, 0x0800);
    const INTERNAL: Self = Self::new(Key::HardwareError, 0x4400);

    const fn new(key: Key, code: u16) -> Self {
        Self { key, code, detail: None }
    }

    /// Names the byte of the command that is wrong.
    pub fn bad_field(byte: u8) -> Self {
        Self { detail: Some(Detail::CommandByte(byte)), ..Self::new(Key::IllegalRequest, 0x2400) }
    }

    /// Names the first byte of the data that differs.
    pub fn miscompare(offset: u64) -> Self {
        let detail = Some(Detail::Information(offset as u32));
        Self { detail, ..Self::new(Key::Miscompare, 0x1d00) }
    }

    pub fn attention(code: u16) -> Self {
        Self::new(Key::UnitAttention, code)
    }

    pub fn of(error: &Error) -> Self {
        use shoal_client::Error::{OutcomeUnknown, Refused, Unavailable};
        use shoal_image::Error::{Cluster, NotFound};
        match error {
            Error::Cluster(error) | Error::Image(Cluster(error)) => match error {
                Refused(Refusal::Full(_)) => Self::NO_SPACE,
                Refused(Refusal::Damaged(_)) => Self::UNREADABLE,
                Unavailable(_) | OutcomeUnknown(_) => Self::UNREACHABLE,
                _ => Self::INTERNAL,
            },
            Error::Image(NotFound(_)) => Self::NO_SUCH_UNIT,
            Error::Unseated => Self::UNREACHABLE,
            _ => Self::INTERNAL,
        }
    }

    pub fn fixed(self) -> [u8; 18] {
        let mut data = [0; 18];
        (data[0], data[2], data[7]) = (0x70, self.key as u8, 10);
        data[12..14].copy_from_slice(&self.code.to_be_bytes());
        match self.detail {
            Some(Detail::CommandByte(byte)) => (data[15], data[17]) = (0xc0, byte),
            Some(Detail::Information(information)) => {
                data[0] |= 0x80;
                data[3..7].copy_from_slice(&information.to_be_bytes());
            }
            None => {}
        }
        data
    }

    pub fn descriptor(self) -> [u8; 8] {
        let [code, qualifier] = self.code.to_be_bytes();
        [0x72, self.key as u8, code, qualifier, 0, 0, 0, 0]
    }
}
