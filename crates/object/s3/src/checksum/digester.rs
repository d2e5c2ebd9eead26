//! Computing an ETag and a checksum.

use bytes::Bytes;
use crc_fast::CrcAlgorithm;
use md5::{Digest, Md5};
use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256, SHA512};
use shoal_buckets::ChecksumAlgorithm::{self, *};
use shoal_buckets::{Checksum, ChecksumKind, Digests};
use xxhash_rust::{xxh3::Xxh3, xxh64::Xxh64};

pub(super) enum Hasher {
    /// With its width in bytes.
    Crc(Box<crc_fast::Digest>, usize),
    Sha(Box<Context>),
    Md5(Box<md5::Md5>),
    Xx64(Box<Xxh64>),
    Xx3(Box<Xxh3>),
    Xx128(Box<Xxh3>),
}

impl Hasher {
    pub(super) fn new(algorithm: ChecksumAlgorithm) -> Self {
        let crc = |algorithm, width| Self::Crc(Box::new(crc_fast::Digest::new(algorithm)), width);
        match algorithm {
            Crc32 => crc(CrcAlgorithm::Crc32IsoHdlc, 4),
            Crc32c => crc(CrcAlgorithm::Crc32Iscsi, 4),
            Crc64Nvme => crc(CrcAlgorithm::Crc64Nvme, 8),
            Sha1 => Self::Sha(Box::new(Context::new(&SHA1_FOR_LEGACY_USE_ONLY))),
            Sha256 => Self::Sha(Box::new(Context::new(&SHA256))),
            Sha512 => Self::Sha(Box::new(Context::new(&SHA512))),
            ChecksumAlgorithm::Md5 => Self::Md5(Box::default()),
            XxHash64 => Self::Xx64(Box::new(Xxh64::new(0))),
            XxHash3 => Self::Xx3(Box::default()),
            XxHash128 => Self::Xx128(Box::default()),
        }
    }

    pub(super) fn update(&mut self, data: &[u8]) {
        match self {
            Self::Crc(digest, _) => crc_fast::Digest::update(digest, data),
            Self::Sha(context) => context.update(data),
            Self::Md5(md5) => Digest::update(&mut **md5, data),
            Self::Xx64(hash) => hash.update(data),
            Self::Xx3(hash) | Self::Xx128(hash) => hash.update(data),
        }
    }

    pub(super) fn finish(self) -> Bytes {
        match self {
            Self::Crc(digest, width) => Bytes::copy_from_slice(
                &crc_fast::Digest::finalize(&digest).to_be_bytes()[8 - width..],
            ),
            Self::Sha(context) => Bytes::copy_from_slice(context.finish().as_ref()),
            Self::Md5(md5) => md5.finalize().to_vec().into(),
            Self::Xx64(hash) => hash.digest().to_be_bytes().to_vec().into(),
            Self::Xx3(hash) => hash.digest().to_be_bytes().to_vec().into(),
            Self::Xx128(hash) => hash.digest128().to_be_bytes().to_vec().into(),
        }
    }
}

/// Computes the ETag and one checksum of a stream.
pub struct Digester {
    md5: Md5,
    algorithm: ChecksumAlgorithm,
    hasher: Hasher,
}

impl Digester {
    pub fn new(algorithm: ChecksumAlgorithm) -> Self {
        Self { md5: Md5::new(), algorithm, hasher: Hasher::new(algorithm) }
    }

    pub fn update(&mut self, data: &[u8]) {
        self.md5.update(data);
        self.hasher.update(data);
    }

    pub fn finish(self) -> Digests {
        let (algorithm, value) = (self.algorithm, self.hasher.finish());
        let checksum = Checksum { algorithm, kind: ChecksumKind::FullObject, value };
        Digests { etag: hex::encode(self.md5.finalize()), checksum: Some(checksum) }
    }
}
