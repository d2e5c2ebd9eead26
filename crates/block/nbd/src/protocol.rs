//! The protocol's numbers. All are big-endian on the wire.

pub const PORT: u16 = 10809;

/// The most that one read or write carries. This is what clients assume when they do not ask.
pub const PAYLOAD_BYTES_MAX: u32 = 32 << 20;
pub const STRING_BYTES_MAX: usize = 4096;
pub const ALLOCATION_CONTEXT: &[u8] = b"base:allocation";
pub const ALLOCATION_CONTEXT_ID: u32 = 1;

pub mod magic {
    pub const GREETING: u64 = u64::from_be_bytes(*b"NBDMAGIC");
    pub const OPTION: u64 = u64::from_be_bytes(*b"IHAVEOPT");
    pub const OPTION_REPLY: u64 = 0x3_e889_0455_65a9;
    pub const REQUEST: u32 = 0x2560_9513;
    pub const SIMPLE_REPLY: u32 = 0x6744_6698;
    pub const STRUCTURED_REPLY: u32 = 0x668e_33ef;
}

pub mod greeting {
    pub const FIXED_NEWSTYLE: u16 = 1 << 0;
    pub const NO_ZEROES: u16 = 1 << 1;
}

pub mod option {
    pub const EXPORT_NAME: u32 = 1;
    pub const ABORT: u32 = 2;
    pub const LIST: u32 = 3;
    pub const STARTTLS: u32 = 5;
    pub const INFO: u32 = 6;
    pub const GO: u32 = 7;
    pub const STRUCTURED_REPLY: u32 = 8;
    pub const LIST_META_CONTEXT: u32 = 9;
    pub const SET_META_CONTEXT: u32 = 10;
}

/// The kinds of reply to an option.
pub mod answer {
    const ERROR: u32 = 1 << 31;

    pub const ACK: u32 = 1;
    pub const SERVER: u32 = 2;
    pub const INFO: u32 = 3;
    pub const META_CONTEXT: u32 = 4;
    pub const UNSUPPORTED: u32 = ERROR + 1;
    pub const POLICY: u32 = ERROR + 2;
    pub const INVALID: u32 = ERROR + 3;
    pub const TLS_REQUIRED: u32 = ERROR + 5;
    pub const UNKNOWN: u32 = ERROR + 6;
    pub const TOO_BIG: u32 = ERROR + 9;
}

pub mod info {
    pub const EXPORT: u16 = 0;
    pub const NAME: u16 = 1;
    pub const BLOCK_SIZE: u16 = 3;
}

/// What an export says that it can do.
pub mod ability {
    pub const HAS_FLAGS: u16 = 1 << 0;
    pub const READ_ONLY: u16 = 1 << 1;
    pub const FLUSH: u16 = 1 << 2;
    pub const FUA: u16 = 1 << 3;
    pub const TRIM: u16 = 1 << 5;
    pub const WRITE_ZEROES: u16 = 1 << 6;
    pub const DONT_FRAGMENT: u16 = 1 << 7;
    pub const MULTI_CONN: u16 = 1 << 8;
    pub const FAST_ZERO: u16 = 1 << 11;
}

pub mod command {
    pub const READ: u16 = 0;
    pub const WRITE: u16 = 1;
    pub const DISCONNECT: u16 = 2;
    pub const FLUSH: u16 = 3;
    pub const TRIM: u16 = 4;
    pub const WRITE_ZEROES: u16 = 6;
    pub const BLOCK_STATUS: u16 = 7;
}

/// A request's flags.
pub mod flag {
    pub const FUA: u16 = 1 << 0;
    pub const NO_HOLE: u16 = 1 << 1;
    pub const DONT_FRAGMENT: u16 = 1 << 2;
    pub const ONE_EXTENT: u16 = 1 << 3;
    pub const FAST_ZERO: u16 = 1 << 4;
}

/// The kinds of chunk in a structured reply, and the flag of the last one.
pub mod chunk {
    pub const DONE: u16 = 1 << 0;

    pub const NONE: u16 = 0;
    pub const DATA: u16 = 1;
    pub const BLOCK_STATUS: u16 = 5;
    pub const ERROR: u16 = (1 << 15) + 1;
}

pub mod extent {
    pub const DATA: u32 = 0;
    /// Not allocated, and reads as zeros.
    pub const HOLE: u32 = 0b11;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    NotPermitted = 1,
    Io = 5,
    Invalid = 22,
    NoSpace = 28,
    Overflow = 75,
    NotSupported = 95,
}

/// As much of a message as the protocol allows.
pub fn clipped(text: &str) -> &[u8] {
    &text.as_bytes()[..text.floor_char_boundary(STRING_BYTES_MAX)]
}
