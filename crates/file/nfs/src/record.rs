//! Records on a stream: each is some fragments, and a mark before each fragment gives its length.

use std::io;

use bytes::Bytes;
use shoal_io::Buffer;
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::TRANSFER_BYTES_MAX;

pub const LAST_FRAGMENT: u32 = 1 << 31;
const RECORD_BYTES_MAX: usize = TRANSFER_BYTES_MAX + 4096;
const FRAGMENTS_MAX: usize = 4096;
/// Only a write is longer.
pub const SHORT_BYTES_MAX: usize = 16 << 10;

#[derive(Clone, Copy)]
pub struct Mark {
    length: usize,
    is_last: bool,
}

impl Mark {
    pub async fn read(input: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        let word = input.read_u32().await?;
        let length = (word & !LAST_FRAGMENT) as usize;
        if length > RECORD_BYTES_MAX {
            return Err(oversized());
        }
        Ok(Self { length, is_last: word & LAST_FRAGMENT != 0 })
    }

    /// Of the record that begins with it.
    pub fn record_bytes_max(self) -> usize {
        if self.is_last { self.length } else { RECORD_BYTES_MAX }
    }

    /// The record that begins with it.
    pub async fn record(mut self, input: &mut (impl AsyncRead + Unpin)) -> io::Result<Bytes> {
        if self.is_last && self.length > SHORT_BYTES_MAX {
            let mut record = Buffer::new(self.length);
            input.read_exact(&mut record).await?;
            return Ok(record.freeze());
        }
        let mut record = Vec::new();
        for _ in 0..FRAGMENTS_MAX {
            let start = record.len();
            if start + self.length > RECORD_BYTES_MAX {
                return Err(oversized());
            }
            record.resize(start + self.length, 0);
            input.read_exact(&mut record[start..]).await?;
            if self.is_last {
                return Ok(record.into_boxed_slice().into());
            }
            self = Self::read(input).await?;
        }
        Err(violation(format!("a record has more than {FRAGMENTS_MAX} fragments")))
    }
}

fn oversized() -> io::Error {
    violation(format!("a record is longer than {RECORD_BYTES_MAX} bytes"))
}

pub fn violation(what: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what.into())
}
