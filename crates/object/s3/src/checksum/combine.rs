//! The checksum of an object, from those of its parts.
//!
//! Appending n bytes multiplies a CRC by x^(8n), modulo its polynomial. `crc_fast` can do this, but
//! builds matrices anew for each part, which for ten thousand parts would hold up the reactor.

use bytes::Bytes;
use shoal_buckets::{Checksum, ChecksumAlgorithm, ChecksumKind, Part};

use super::Hasher;

pub fn is_crc(algorithm: ChecksumAlgorithm) -> bool {
    Modulus::of(algorithm).is_some()
}

/// `None` if a part has another algorithm, or the algorithm cannot give that kind.
pub fn of_parts(
    algorithm: ChecksumAlgorithm,
    kind: ChecksumKind,
    parts: &[&Part],
) -> Option<Checksum> {
    let values = parts.iter().map(|part| {
        let checksum = part.digests.checksum.as_ref().filter(|it| it.algorithm == algorithm)?;
        Some((part.size, &checksum.value[..]))
    });
    let values: Vec<_> = values.collect::<Option<_>>()?;
    let value = match kind {
        ChecksumKind::FullObject => Modulus::of(algorithm)?.concatenate(&values),
        ChecksumKind::Composite => {
            let mut hasher = Hasher::new(algorithm);
            values.iter().for_each(|(_, value)| hasher.update(value));
            hasher.finish()
        }
    };
    Some(Checksum { algorithm, kind, value })
}

/// A CRC's polynomial. Here and in every operand, the highest bit stands for x^0.
#[derive(Clone, Copy)]
struct Modulus {
    polynomial: u64,
    bits: u32,
}

impl Modulus {
    fn of(algorithm: ChecksumAlgorithm) -> Option<Self> {
        let (polynomial, bits) = match algorithm {
            ChecksumAlgorithm::Crc32 => (0xedb8_8320, 32),
            ChecksumAlgorithm::Crc32c => (0x82f6_3b78, 32),
            ChecksumAlgorithm::Crc64Nvme => (0x9a6c_9329_ac4b_c9b5, 64),
            _ => return None,
        };
        Some(Self { polynomial, bits })
    }

    fn multiply(self, a: u64, mut b: u64) -> u64 {
        let mut product = 0;
        for bit in (0..self.bits).rev() {
            product ^= b * (a >> bit & 1);
            b = (b >> 1) ^ (self.polynomial * (b & 1));
        }
        product
    }

    /// x^(8 * bytes)
    fn shift(self, mut bytes: u64) -> u64 {
        let one = 1 << (self.bits - 1);
        let (mut power, mut square) = (one, one >> 8);
        while bytes > 0 {
            if bytes & 1 == 1 {
                power = self.multiply(power, square);
            }
            square = self.multiply(square, square);
            bytes >>= 1;
        }
        power
    }

    fn concatenate(self, parts: &[(u64, &[u8])]) -> Bytes {
        let mut crc = 0;
        for alike in parts.chunk_by(|a, b| a.0 == b.0) {
            let shift = self.shift(alike[0].0);
            for (_, value) in alike {
                let value = value.iter().fold(0, |value, byte| value << 8 | u64::from(*byte));
                crc = self.multiply(shift, crc) ^ value;
            }
        }
        Bytes::copy_from_slice(&crc.to_be_bytes()[8 - self.bits as usize / 8..])
    }
}
