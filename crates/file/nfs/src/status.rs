//! Why a procedure failed, by the protocol's numbers.

use shoal_fs::Fault;

pub const OK: u32 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    NotOwner = 1,
    NotFound = 2,
    Io = 5,
    Denied = 13,
    Exists = 17,
    CrossesDevices = 18,
    NotDirectory = 20,
    IsDirectory = 21,
    Invalid = 22,
    TooLarge = 27,
    NoSpace = 28,
    ReadOnly = 30,
    TooManyLinks = 31,
    NameTooLong = 63,
    NotEmpty = 66,
    OverQuota = 69,
    Stale = 70,
    BadHandle = 10_001,
    ChangedMeanwhile = 10_002,
    Unsupported = 10_004,
    TooSmall = 10_005,
    BadType = 10_007,
    TryLater = 10_008,
}

pub type Outcome<T = ()> = Result<T, Status>;

impl Status {
    pub fn unless(self, condition: bool) -> Outcome {
        if condition { Ok(()) } else { Err(self) }
    }
}

impl From<Fault> for Status {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::NotFound => Self::NotFound,
            Fault::Exists => Self::Exists,
            Fault::NotDirectory => Self::NotDirectory,
            Fault::IsDirectory => Self::IsDirectory,
            Fault::NotEmpty => Self::NotEmpty,
            Fault::Invalid => Self::Invalid,
            Fault::NameTooLong => Self::NameTooLong,
            Fault::Stale => Self::Stale,
            Fault::NotPermitted => Self::NotOwner,
            Fault::TooManyLinks => Self::TooManyLinks,
            Fault::CrossesQuota => Self::CrossesDevices,
            Fault::NoSpace => Self::NoSpace,
            Fault::OverQuota => Self::OverQuota,
            Fault::TooLarge => Self::TooLarge,
            Fault::Unsupported => Self::Unsupported,
            Fault::Interrupted => Self::TryLater,
            _ => Self::Io,
        }
    }
}
