//! A request's header, and whether it may be carried out.

use std::io;

use bytes::Buf;

use crate::handshake::{Dialect, Terms};
use crate::protocol::{Code, PAYLOAD_BYTES_MAX, command, flag, magic};
use crate::reply::Failure;
use crate::server::violation;

pub(crate) const HEADER_BYTES: usize = 28;

#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub flags: u16,
    pub command: u16,
    pub cookie: u64,
    pub offset: u64,
    pub length: u32,
}

impl Request {
    pub fn decode(mut header: &[u8]) -> io::Result<Self> {
        if header.get_u32() != magic::REQUEST {
            return Err(violation("a request has the wrong magic number"));
        }
        Ok(Self {
            flags: header.get_u16(),
            command: header.get_u16(),
            cookie: header.get_u64(),
            offset: header.get_u64(),
            length: header.get_u32(),
        })
    }

    pub fn has(&self, flag: u16) -> bool {
        self.flags & flag != 0
    }

    pub fn is_change(&self) -> bool {
        matches!(self.command, command::WRITE | command::TRIM | command::WRITE_ZEROES)
    }

    pub fn check(&self, terms: &Terms) -> Result<(), Failure> {
        let Self { flags, command, offset, length, .. } = *self;
        let refuse = |code, why: String| Err(Failure(code, why));
        let allowed = match command {
            command::READ if terms.dialect > Dialect::Simple => flag::DONT_FRAGMENT,
            command::READ | command::WRITE | command::FLUSH | command::TRIM => 0,
            command::WRITE_ZEROES => flag::NO_HOLE | flag::FAST_ZERO,
            command::BLOCK_STATUS if terms.dialect == Dialect::WithBlockStatus && length > 0 => {
                flag::ONE_EXTENT
            }
            command::BLOCK_STATUS => {
                return refuse(
                    Code::Invalid,
                    "block status needs base:allocation, and a length".into(),
                );
            }
            _ => return refuse(Code::Invalid, format!("command {command} is unknown")),
        };
        if flags & !(allowed | flag::FUA) != 0 {
            return refuse(
                Code::Invalid,
                format!("command {command} does not take flags {flags:#x}"),
            );
        }
        if self.is_change() && terms.export.is_read_only() {
            return refuse(Code::NotPermitted, "the export is read-only".into());
        }
        if matches!(command, command::READ | command::WRITE) && length > PAYLOAD_BYTES_MAX {
            let can_split = command == command::READ && terms.dialect > Dialect::Simple;
            let code = if can_split { Code::Overflow } else { Code::Invalid };
            return refuse(
                code,
                format!("{length} bytes are above the limit of {PAYLOAD_BYTES_MAX}"),
            );
        }
        let size = terms.export.size();
        if command != command::FLUSH
            && offset.checked_add(length.into()).is_none_or(|end| end > size)
        {
            let adds_data = matches!(command, command::WRITE | command::WRITE_ZEROES);
            let code = if adds_data { Code::NoSpace } else { Code::Invalid };
            return refuse(code, format!("{length} bytes at {offset} end past the size, {size}"));
        }
        if self.has(flag::FAST_ZERO) && self.has(flag::NO_HOLE) {
            return refuse(Code::NotSupported, "only a hole is faster than a write".into());
        }
        Ok(())
    }
}
