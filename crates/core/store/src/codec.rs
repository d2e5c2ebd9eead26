//! The few shapes of which every stored value is made.

use std::io;
use std::ops::RangeBounds;

use bytes::Bytes;

/// No disk has so many blocks. The offset of one below it, and of its end, fits a `u64`.
pub(crate) const ADDRESSES_END: u64 = 1 << 51;
/// Nothing is ever counted so far, so a counter that is read can be raised without a check.
const COUNTERS_END: u64 = 1 << 62;

/// Stored bytes that no correct store wrote.
pub(crate) fn damaged(found: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, found.into())
}

pub(crate) trait Put {
    /// Seven bits to a byte, lowest first.
    fn number(&mut self, number: impl Into<u64>);
    fn count(&mut self, count: usize);
    fn word(&mut self, word: u32);
    fn blob(&mut self, bytes: &[u8]);
    fn optional(&mut self, bytes: Option<&[u8]>);
}

impl Put for Vec<u8> {
    fn number(&mut self, number: impl Into<u64>) {
        let mut rest = number.into();
        while rest >= 0x80 {
            self.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.push(rest as u8);
    }

    fn count(&mut self, count: usize) {
        self.number(count as u64);
    }

    fn word(&mut self, word: u32) {
        self.extend_from_slice(&word.to_le_bytes());
    }

    fn blob(&mut self, bytes: &[u8]) {
        self.count(bytes.len());
        self.extend_from_slice(bytes);
    }

    fn optional(&mut self, bytes: Option<&[u8]>) {
        self.count(bytes.map_or(0, |bytes| bytes.len() + 1));
        self.extend_from_slice(bytes.unwrap_or_default());
    }
}

/// Holds what is left to read.
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn take(&mut self, len: usize) -> io::Result<&'a [u8]> {
        self.0.split_off(..len).ok_or_else(|| damaged("a stored value ends early"))
    }

    pub fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        Ok(self.take(N)?.try_into().expect("it has the length that was asked for"))
    }

    pub fn number<T: TryFrom<u64>>(&mut self) -> io::Result<T> {
        let out_of_range = || damaged("a stored number is out of range");
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let [byte] = self.array()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return T::try_from(number).map_err(|_| out_of_range());
            }
        }
        Err(out_of_range())
    }

    pub fn within(&mut self, allowed: impl RangeBounds<u64>) -> io::Result<u64> {
        let number = Some(self.number::<u64>()?).filter(|number| allowed.contains(number));
        number.ok_or_else(|| damaged("a stored number is out of range"))
    }

    pub fn counter(&mut self) -> io::Result<u64> {
        self.within(..COUNTERS_END)
    }

    /// Of a block of data. The disk's first block is its label.
    pub fn address(&mut self) -> io::Result<u64> {
        self.within(1..ADDRESSES_END)
    }

    pub fn word(&mut self) -> io::Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn blob(&mut self) -> io::Result<&'a [u8]> {
        let len = self.number()?;
        self.take(len)
    }

    /// A blob that does not keep its surroundings alive.
    pub fn owned(&mut self) -> io::Result<Bytes> {
        self.blob().map(Bytes::copy_from_slice)
    }

    pub fn optional(&mut self) -> io::Result<Option<&'a [u8]>> {
        self.number::<usize>()?.checked_sub(1).map(|len| self.take(len)).transpose()
    }

    /// A count, then that many items.
    pub fn list<T, C: FromIterator<T>>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> io::Result<T>,
    ) -> io::Result<C> {
        (0..self.number::<usize>()?).map(|_| item(self)).collect()
    }
}
