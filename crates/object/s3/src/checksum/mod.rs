//! ETags and checksums: computing them, and how the protocol spells them.

mod combine;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use crc_fast::CrcAlgorithm;
use http::{HeaderMap, HeaderName, HeaderValue};
use md5::{Digest, Md5};
use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};
use shoal_buckets::ChecksumAlgorithm::{self, Crc32, Crc32c, Crc64Nvme, Sha1, Sha256};
use shoal_buckets::{Checksum, ChecksumKind, Digests};

use crate::error::{Code, Error, Result};
use crate::request::Headers;
use crate::response::ascii;
use crate::xml::Document;
pub use combine::{is_crc, of_parts};

/// What an object gets if its client chooses none, as on AWS.
pub const DEFAULT: ChecksumAlgorithm = Crc64Nvme;
pub const KIND_HEADER: &str = "x-amz-checksum-type";
pub const ALGORITHM_HEADER: &str = "x-amz-checksum-algorithm";

const ALGORITHMS: [ChecksumAlgorithm; 5] = [Crc32, Crc32c, Crc64Nvme, Sha1, Sha256];

/// The XML element and the header.
fn spellings(algorithm: ChecksumAlgorithm) -> (&'static str, &'static str) {
    match algorithm {
        Crc32 => ("ChecksumCRC32", "x-amz-checksum-crc32"),
        Crc32c => ("ChecksumCRC32C", "x-amz-checksum-crc32c"),
        Crc64Nvme => ("ChecksumCRC64NVME", "x-amz-checksum-crc64nvme"),
        Sha1 => ("ChecksumSHA1", "x-amz-checksum-sha1"),
        Sha256 => ("ChecksumSHA256", "x-amz-checksum-sha256"),
    }
}

pub fn name(algorithm: ChecksumAlgorithm) -> &'static str {
    &spellings(algorithm).0["Checksum".len()..]
}

pub fn parse(text: &str) -> Option<ChecksumAlgorithm> {
    ALGORITHMS.into_iter().find(|algorithm| name(*algorithm).eq_ignore_ascii_case(text))
}

pub fn named(text: &str) -> Result<ChecksumAlgorithm> {
    parse(text).ok_or_else(|| Error::not_built(format_args!("the checksum algorithm {text:?}")))
}

pub fn kind_name(kind: ChecksumKind) -> &'static str {
    match kind {
        ChecksumKind::FullObject => "FULL_OBJECT",
        ChecksumKind::Composite => "COMPOSITE",
    }
}

pub fn kind_in_headers(headers: &HeaderMap) -> Result<Option<ChecksumKind>> {
    let parse = |text: &str| {
        let mut kinds = [ChecksumKind::FullObject, ChecksumKind::Composite].into_iter();
        kinds.find(|kind| kind_name(*kind).eq_ignore_ascii_case(text)).ok_or_else(|| {
            Code::InvalidRequest.because("x-amz-checksum-type must be FULL_OBJECT or COMPOSITE")
        })
    };
    headers.text(KIND_HEADER)?.map(parse).transpose()
}

pub fn more_than_one() -> Error {
    Code::InvalidRequest.because("a request carries at most one x-amz-checksum- value")
}

pub fn in_headers(headers: &HeaderMap) -> Result<Option<(ChecksumAlgorithm, &str)>> {
    let mut found = None;
    for algorithm in ALGORITHMS {
        if let Some(value) = headers.text(spellings(algorithm).1)?
            && found.replace((algorithm, value)).is_some()
        {
            return Err(more_than_one());
        }
    }
    Ok(found)
}

/// Whether this header gives the checksum of an empty body.
pub fn is_of_nothing(header: &HeaderName, value: &str) -> bool {
    let algorithm = header.as_str().strip_prefix("x-amz-checksum-").and_then(parse);
    algorithm.is_some_and(|it| BASE64_STANDARD.encode(Hasher::new(it).finish()) == value)
}

/// A composite checksum ends in its count of parts.
pub fn text(checksum: &Checksum, part_count: u32) -> String {
    let text = BASE64_STANDARD.encode(&checksum.value);
    match checksum.kind {
        ChecksumKind::FullObject => text,
        ChecksumKind::Composite => format!("{text}-{part_count}"),
    }
}

pub fn put_header(headers: &mut HeaderMap, checksum: &Checksum, part_count: u32) {
    headers.insert(spellings(checksum.algorithm).1, ascii(text(checksum, part_count)));
}

pub fn put_kind_header(headers: &mut HeaderMap, kind: ChecksumKind) {
    headers.insert(KIND_HEADER, HeaderValue::from_static(kind_name(kind)));
}

pub fn put_element(document: &mut Document, checksum: &Checksum, part_count: u32) {
    document.text(spellings(checksum.algorithm).0, text(checksum, part_count));
}

enum Hasher {
    /// With its width in bytes.
    Crc(Box<crc_fast::Digest>, usize),
    Sha(Box<Context>),
}

impl Hasher {
    fn new(algorithm: ChecksumAlgorithm) -> Self {
        let crc = |algorithm, width| Self::Crc(Box::new(crc_fast::Digest::new(algorithm)), width);
        match algorithm {
            Crc32 => crc(CrcAlgorithm::Crc32IsoHdlc, 4),
            Crc32c => crc(CrcAlgorithm::Crc32Iscsi, 4),
            Crc64Nvme => crc(CrcAlgorithm::Crc64Nvme, 8),
            Sha1 => Self::Sha(Box::new(Context::new(&SHA1_FOR_LEGACY_USE_ONLY))),
            Sha256 => Self::Sha(Box::new(Context::new(&SHA256))),
        }
    }

    fn update(&mut self, data: &[u8]) {
        match self {
            Self::Crc(digest, _) => crc_fast::Digest::update(digest, data),
            Self::Sha(context) => context.update(data),
        }
    }

    fn finish(self) -> Bytes {
        match self {
            Self::Crc(digest, width) => Bytes::copy_from_slice(
                &crc_fast::Digest::finalize(&digest).to_be_bytes()[8 - width..],
            ),
            Self::Sha(context) => Bytes::copy_from_slice(context.finish().as_ref()),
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
