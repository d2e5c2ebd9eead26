//! The arithmetic on rows: Reed-Solomon over GF(2^8), with a Cauchy matrix.

use std::sync::OnceLock;

use bytes::Bytes;
use rusty_erasure::{Coder, Matrix};
use shoal_io::Buffer;
use shoal_placement::{Layout, Position};
use smallvec::SmallVec;

use crate::Striping;

const K_MAX: usize = Layout::DATA_SHARDS_MAX as usize;
const M_MAX: usize = Layout::PARITY_SHARDS_MAX as usize;
const SAME_LENGTHS: &str = "the shards of a row have one length";

pub(crate) type Few<T> = SmallVec<[T; 6]>;

/// Shards end in zeros that nobody stores.
pub(crate) fn padded(bytes: &[u8], length: usize) -> Buffer {
    let mut buffer = Buffer::new(length);
    buffer[..bytes.len()].copy_from_slice(bytes);
    buffer[bytes.len()..].fill(0);
    buffer
}

fn slices(buffers: &mut [Buffer]) -> Few<&mut [u8]> {
    buffers.iter_mut().map(|buffer| &mut **buffer).collect()
}

impl Striping {
    fn coder(&self) -> &'static Coder {
        static CODERS: [[OnceLock<Coder>; M_MAX]; K_MAX] =
            [const { [const { OnceLock::new() }; M_MAX] }; K_MAX];
        let (k, m) = (self.k, self.width - self.k);
        CODERS[k - 1][m - 1].get_or_init(|| {
            Matrix::cauchy(k, m).and_then(rusty_erasure::coder).expect("a valid layout has a code")
        })
    }

    /// The parity of the same rows of all data shards.
    pub(crate) fn encode(&self, data: &[Bytes]) -> Few<Buffer> {
        let mut parity: Few<_> = (self.k..self.width).map(|_| Buffer::new(data[0].len())).collect();
        let data: Few<&[u8]> = data.iter().map(|shard| &**shard).collect();
        self.coder().encode(&data, &mut slices(&mut parity)).expect(SAME_LENGTHS);
        parity
    }

    /// Adds a data shard's bytes to the parity, or takes them out again: the two are the same.
    pub(crate) fn toggle(&self, shard: usize, data: &[u8], parity: &mut [Buffer]) {
        self.coder().update(shard, data, &mut slices(parity)).expect(SAME_LENGTHS);
    }

    /// Makes `length` bytes of each wanted shard from the same rows of at least k others. A shard
    /// that ends within the rows may be given short.
    pub fn decode(
        &self,
        given: &[(Position, Bytes)],
        wanted: &[Position],
        length: usize,
    ) -> Vec<Bytes> {
        let whole = |bytes: &Bytes| match bytes.len() == length {
            true => bytes.clone(),
            false => padded(bytes, length).freeze(),
        };
        let given: Few<_> =
            given[..self.k].iter().map(|(at, bytes)| (self.shard(*at), whole(bytes))).collect();
        let mut shards: Few<Option<&[u8]>> = SmallVec::from_elem(None, self.width);
        given.iter().for_each(|(shard, bytes)| shards[*shard] = Some(bytes));
        let wanted: Few<_> = wanted.iter().map(|position| self.shard(*position)).collect();
        let mut made: Few<_> = wanted.iter().map(|_| Buffer::new(length)).collect();
        if length > 0 && !wanted.is_empty() {
            let decoded = self.coder().recover(&shards, &wanted, &mut slices(&mut made));
            decoded.expect("any k distinct shards give the rest");
        }
        made.into_iter().map(Buffer::freeze).collect()
    }

    /// Whether the [`fold`]s of the same rows of several shards fit together. Any k do.
    pub fn is_consistent(&self, folds: &[(Position, u64)]) -> bool {
        let Some((given, rest)) = folds.split_at_checked(self.k) else { return true };
        let bytes = |fold: u64| Bytes::copy_from_slice(&fold.to_le_bytes());
        let given: Few<_> = given.iter().map(|(at, fold)| (*at, bytes(*fold))).collect();
        let wanted: Few<_> = rest.iter().map(|(at, _)| *at).collect();
        let expected = self.decode(&given, &wanted, size_of::<u64>());
        expected.into_iter().eq(rest.iter().map(|(_, fold)| bytes(*fold)))
    }
}

/// Sums up rows of a shard in eight bytes. The sum is linear in the code's field, so the folds of
/// consistent shards are themselves a row, and parity can be checked without moving data.
///
/// It is Horner's rule from the end, so zeros that follow a short shard change nothing.
pub fn fold(bytes: &[u8]) -> u64 {
    /// Multiplies each byte by x, modulo the field's polynomial 0x11d.
    fn double(byte: u8) -> u8 {
        (byte << 1) ^ if byte >= 0x80 { 0x1d } else { 0 }
    }
    fn horner<const LINE: usize>(bytes: &[u8]) -> [u8; LINE] {
        let ((lines, rest), mut sum) = (bytes.as_chunks::<LINE>(), [0; LINE]);
        sum[..rest.len()].copy_from_slice(rest);
        for line in lines.iter().rev() {
            sum = std::array::from_fn(|at| double(sum[at]) ^ line[at]);
        }
        sum
    }
    u64::from_le_bytes(horner(&horner::<64>(bytes)))
}
