//! The encoding of RFC 4506: big-endian words, and bytes that are padded to whole words.

use bytes::{Buf, BufMut, Bytes};

/// The bytes are not what the protocol calls for.
#[derive(Debug)]
pub struct Garbage;

pub type Decoded<T> = Result<T, Garbage>;

pub fn padding(length: usize) -> &'static [u8] {
    &[0; 3][..length.next_multiple_of(4) - length]
}

/// What is left to read.
pub struct Reader(pub Bytes);

impl Reader {
    pub fn u32(&mut self) -> Decoded<u32> {
        self.0.try_get_u32().map_err(|_| Garbage)
    }

    pub fn u64(&mut self) -> Decoded<u64> {
        self.0.try_get_u64().map_err(|_| Garbage)
    }

    pub fn opaque(&mut self, bytes_max: usize) -> Decoded<Bytes> {
        let length = self.u32()? as usize;
        if length > bytes_max || length.next_multiple_of(4) > self.0.len() {
            return Err(Garbage);
        }
        let bytes = self.0.split_to(length);
        self.0.advance(padding(length).len());
        Ok(bytes)
    }

    pub fn optional<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Decoded<T>,
    ) -> Decoded<Option<T>> {
        match self.u32()? {
            0 => Ok(None),
            1 => read(self).map(Some),
            _ => Err(Garbage),
        }
    }
}

#[derive(Default)]
pub struct Writer(pub Vec<u8>);

impl Writer {
    pub fn u32(&mut self, word: u32) -> &mut Self {
        self.0.put_u32(word);
        self
    }

    pub fn u64(&mut self, number: u64) -> &mut Self {
        self.0.put_u64(number);
        self
    }

    pub fn words(&mut self, words: &[u32]) -> &mut Self {
        words.iter().fold(self, |out, word| out.u32(*word))
    }

    pub fn opaque(&mut self, bytes: &[u8]) -> &mut Self {
        self.u32(bytes.len() as u32);
        self.0.put_slice(bytes);
        self.0.put_slice(padding(bytes.len()));
        self
    }

    /// An optional item, or another item of a list, follows.
    pub fn present(&mut self) -> &mut Self {
        self.u32(1)
    }

    pub fn absent(&mut self) -> &mut Self {
        self.u32(0)
    }
}
