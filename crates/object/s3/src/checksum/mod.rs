//! Checksums, and how the protocol spells them.

mod combine;
mod digester;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderName, HeaderValue};
use shoal_buckets::ChecksumAlgorithm::{self, *};
use shoal_buckets::{Checksum, ChecksumKind};

use crate::error::{Code, Error, Result};
use crate::request::Headers;
use crate::response::ascii;
use crate::xml::Document;
pub use combine::{is_crc, of_parts};
pub use digester::Digester;
use digester::Hasher;

/// What an object gets if its client chooses none, as on AWS.
pub const DEFAULT: ChecksumAlgorithm = Crc64Nvme;
pub const KIND_HEADER: &str = "x-amz-checksum-type";
pub const ALGORITHM_HEADER: &str = "x-amz-checksum-algorithm";

/// The XML element and the header.
fn spellings(algorithm: ChecksumAlgorithm) -> (&'static str, &'static str) {
    match algorithm {
        Crc32 => ("ChecksumCRC32", "x-amz-checksum-crc32"),
        Crc32c => ("ChecksumCRC32C", "x-amz-checksum-crc32c"),
        Crc64Nvme => ("ChecksumCRC64NVME", "x-amz-checksum-crc64nvme"),
        Sha1 => ("ChecksumSHA1", "x-amz-checksum-sha1"),
        Sha256 => ("ChecksumSHA256", "x-amz-checksum-sha256"),
        Sha512 => ("ChecksumSHA512", "x-amz-checksum-sha512"),
        Md5 => ("ChecksumMD5", "x-amz-checksum-md5"),
        XxHash64 => ("ChecksumXXHASH64", "x-amz-checksum-xxhash64"),
        XxHash3 => ("ChecksumXXHASH3", "x-amz-checksum-xxhash3"),
        XxHash128 => ("ChecksumXXHASH128", "x-amz-checksum-xxhash128"),
    }
}

pub fn name(algorithm: ChecksumAlgorithm) -> &'static str {
    &spellings(algorithm).0["Checksum".len()..]
}

pub fn parse(text: &str) -> Option<ChecksumAlgorithm> {
    ChecksumAlgorithm::ALL.into_iter().find(|algorithm| name(*algorithm).eq_ignore_ascii_case(text))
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
    for name in headers.keys().map(HeaderName::as_str) {
        if let Some(algorithm) = name.strip_prefix("x-amz-checksum-").and_then(parse)
            && let Some(value) = headers.text(name)?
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
