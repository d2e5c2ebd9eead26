//! The digests that a client says its body has.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderMap;
use shoal_buckets::{ChecksumAlgorithm, Digests};

use crate::checksum;
use crate::error::{Code, Error, Result};
use crate::request::Headers;

pub struct Expected {
    /// In hexadecimal, as an ETag has it.
    md5: Option<String>,
    pub algorithm: Option<ChecksumAlgorithm>,
    checksum: Claimed,
}

enum Claimed {
    /// The client may still have chosen an algorithm, for the gateway to compute.
    Nothing,
    InHeader(String),
    InTrailer,
}

impl Expected {
    /// For a request whose checksum headers are about something other than its body.
    pub fn md5_only(headers: &HeaderMap) -> Result<Self> {
        let parse = |text| {
            let md5 = BASE64_STANDARD.decode(text).ok().filter(|md5| md5.len() == 16);
            md5.map(hex::encode)
                .ok_or_else(|| Code::InvalidDigest.because("Content-MD5 is not an MD5 in base64"))
        };
        let md5 = headers.text("content-md5")?.map(parse).transpose()?;
        let trailing = |name: &str| {
            let name = name.to_ascii_lowercase();
            let algorithm = name.strip_prefix("x-amz-checksum-").and_then(checksum::parse);
            algorithm.ok_or_else(|| Error::not_built(format_args!("the trailer {name:?}")))
        };
        let algorithm = headers.text("x-amz-trailer")?.map(trailing).transpose()?;
        let checksum = algorithm.map_or(Claimed::Nothing, |_| Claimed::InTrailer);
        Ok(Self { md5, algorithm, checksum })
    }

    pub fn new(headers: &HeaderMap) -> Result<Self> {
        let mut expected = Self::md5_only(headers)?;
        if let Some((algorithm, value)) = checksum::in_headers(headers)? {
            if expected.algorithm.replace(algorithm).is_some() {
                return Err(checksum::more_than_one());
            }
            expected.checksum = Claimed::InHeader(value.into());
        }
        if let Some(name) = headers.text("x-amz-sdk-checksum-algorithm")? {
            let named = checksum::named(name)?;
            // Or a client whose checksum was lost on the way would take its body for verified.
            let Some(given) = expected.algorithm else {
                let why =
                    "x-amz-sdk-checksum-algorithm needs an x-amz-checksum- header or x-amz-trailer";
                return Err(Code::InvalidRequest.because(why));
            };
            if given != named {
                let why = "x-amz-sdk-checksum-algorithm is not the algorithm of the checksum";
                return Err(Code::BadDigest.because(why));
            }
        }
        if let Some(name) = headers.text(checksum::ALGORITHM_HEADER)? {
            expected.algorithm.get_or_insert(checksum::named(name)?);
        }
        Ok(expected)
    }

    pub fn is_nothing(&self) -> bool {
        self.md5.is_none() && matches!(self.checksum, Claimed::Nothing)
    }

    /// The algorithm to compute, if the client's choice is the only one.
    pub fn algorithm_or_default(&self) -> ChecksumAlgorithm {
        self.algorithm.unwrap_or(checksum::DEFAULT)
    }

    pub(super) fn check(&self, digests: &Digests, trailer: Option<&str>) -> Result<()> {
        if self.md5.as_ref().is_some_and(|md5| *md5 != digests.etag) {
            return Err(Code::BadDigest.because("the body does not match Content-MD5"));
        }
        let claimed = match &self.checksum {
            Claimed::Nothing => return Ok(()),
            Claimed::InHeader(value) => value,
            Claimed::InTrailer => trailer.unwrap_or_default(),
        };
        let computed = digests.checksum.as_ref().expect("a digester always computes one");
        if Some(computed.algorithm) != self.algorithm || checksum::text(computed, 0) != claimed {
            let name = checksum::name(computed.algorithm);
            return Err(Code::BadDigest.because(format!("the body does not match its {name}")));
        }
        Ok(())
    }
}
