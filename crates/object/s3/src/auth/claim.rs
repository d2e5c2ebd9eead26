//! What a request says of its own signature, in the `Authorization` header or in its URL.

use std::borrow::Cow;
use std::time::SystemTime;

use http::HeaderMap;
use ring::digest::{SHA256, digest};

use super::signing::push_hex;
use super::{CONTENT_SHA256, UNSIGNED_PAYLOAD, parse_hash};
use crate::error::{Code, Error, Result};
use crate::limits::{CLOCK_SKEW_S_MAX, PRESIGNED_LIFETIME_S_MAX};
use crate::request::{self, Headers, Query};
use crate::time;

pub const ALGORITHM: &str = "AWS4-HMAC-SHA256";
pub const SIGNATURE: &str = "X-Amz-Signature";

/// The parameters that make a URL presigned.
pub const PARAMETERS: [&str; 6] = [
    "X-Amz-Algorithm",
    "X-Amz-Credential",
    "X-Amz-Date",
    "X-Amz-Expires",
    "X-Amz-SignedHeaders",
    SIGNATURE,
];

pub struct Claim<'a> {
    /// `ACCESS_KEY/SCOPE`
    pub credential: &'a str,
    pub access_key: &'a str,
    /// `DAY/REGION/s3/aws4_request`
    pub scope: &'a str,
    pub region: &'a str,
    /// `20130524T000000Z`
    pub time: Cow<'a, str>,
    pub signed_at_s: i64,
    /// Of a presigned URL.
    pub lifetime_s: Option<i64>,
    /// Names between semicolons.
    pub header_list: &'a str,
    pub payload_hash: &'a str,
    /// `None` if it is not even hexadecimal.
    pub signature: Option<[u8; 32]>,
}

/// The parts that both forms have, as they were written.
struct Fields<'a> {
    credential: &'a str,
    time: Cow<'a, str>,
    header_list: &'a str,
    payload_hash: &'a str,
    signature: &'a str,
}

fn check_algorithm(algorithm: &str, malformed: Code) -> Result<()> {
    match algorithm {
        ALGORITHM => Ok(()),
        "AWS4-ECDSA-P256-SHA256" => Err(Error::not_built("Signature Version 4A")),
        _ => Err(malformed.because(format!("the signature's algorithm must be {ALGORITHM}"))),
    }
}

impl<'a> Claim<'a> {
    pub fn parse(headers: &'a HeaderMap, query: &'a Query<'_>) -> Result<Option<Self>> {
        let is_presigned = query.iter().any(|(name, _)| PARAMETERS.contains(&name));
        match headers.text("authorization")?.filter(|text| !text.is_empty()) {
            Some(_) if is_presigned => Err(Code::InvalidArgument
                .because("a request is signed either in its URL or in a header, not in both")),
            Some(authorization) => Self::from_header(authorization, headers).map(Some),
            None if is_presigned => Self::from_url(query, headers).map(Some),
            None => Ok(None),
        }
    }

    fn from_header(authorization: &'a str, headers: &'a HeaderMap) -> Result<Self> {
        let malformed = Code::AuthorizationHeaderMalformed;
        let (algorithm, fields) = authorization.split_once(' ').unwrap_or((authorization, ""));
        check_algorithm(algorithm, malformed)?;
        let field = |name: &str| {
            let value = |field: &'a str| field.trim_ascii().strip_prefix(name)?.strip_prefix('=');
            let missing = || malformed.because(format!("the Authorization header lacks {name}"));
            fields.split(',').find_map(value).ok_or_else(missing)
        };
        let (credential, header_list) = (field("Credential")?, field("SignedHeaders")?);
        let signature = field("Signature")?;
        let time = match headers.text("x-amz-date")?.or(headers.text("date")?) {
            Some(text) if time::parse_basic(text).is_some() => Some(text.into()),
            text => text.and_then(time::parse_http).map(|time| time::basic(time).into()),
        };
        let time = time.ok_or_else(|| {
            Code::AccessDenied.because("a signed request needs a valid x-amz-date or Date header")
        })?;
        let payload_hash = headers.text(CONTENT_SHA256)?.ok_or_else(|| {
            Code::InvalidRequest.because("a signed request needs the header x-amz-content-sha256")
        })?;
        Self::new(
            Fields { credential, time, header_list, payload_hash, signature },
            None,
            malformed,
        )
    }

    fn from_url(query: &'a Query<'_>, headers: &'a HeaderMap) -> Result<Self> {
        let malformed = Code::AuthorizationQueryParametersError;
        let [algorithm, credential, time, lifetime, header_list, signature] =
            PARAMETERS.map(|name| {
                query.get(name).ok_or_else(|| malformed.because(format!("the URL lacks {name}")))
            });
        check_algorithm(algorithm?, malformed)?;
        let lifetime =
            request::number(lifetime?).filter(|it| *it <= PRESIGNED_LIFETIME_S_MAX as u64);
        let lifetime = lifetime.ok_or_else(|| {
            malformed
                .because(format!("X-Amz-Expires must be 0 to {PRESIGNED_LIFETIME_S_MAX} seconds"))
        })?;
        let in_url = query.iter().find(|(name, _)| name.eq_ignore_ascii_case(CONTENT_SHA256));
        let payload_hash = in_url.map(|(_, hash)| hash).or(headers.text(CONTENT_SHA256)?);
        let fields = Fields {
            credential: credential?,
            time: time?.into(),
            header_list: header_list?,
            payload_hash: payload_hash.unwrap_or(UNSIGNED_PAYLOAD),
            signature: signature?,
        };
        Self::new(fields, Some(lifetime as i64), malformed)
    }

    fn new(fields: Fields<'a>, lifetime_s: Option<i64>, malformed: Code) -> Result<Self> {
        let Fields { credential, time, header_list, payload_hash, signature } = fields;
        let signed_at_s = time::parse_basic(&time)
            .ok_or_else(|| malformed.because("the date must be written like 20130524T000000Z"))?;
        let parts = credential.split_once('/').and_then(|(access_key, scope)| {
            let (day, region) = scope.strip_suffix("/s3/aws4_request")?.split_once('/')?;
            (!region.contains('/')).then_some((access_key, scope, day, region))
        });
        let (access_key, scope, day, region) = parts.ok_or_else(|| {
            malformed.because("the credential must be ACCESS_KEY/YYYYMMDD/REGION/s3/aws4_request")
        })?;
        if day != &time[..8] {
            return Err(malformed.because("the credential's day is not the request's"));
        }
        let signature = parse_hash(signature.as_bytes());
        let claim = Self {
            credential,
            access_key,
            scope,
            region,
            time,
            signed_at_s,
            lifetime_s,
            header_list,
            payload_hash,
            signature,
        };
        claim.check_header_list(malformed)?;
        Ok(claim)
    }

    /// Each name brings its value into the canonical request, so repeats would multiply its size.
    fn check_header_list(&self, malformed: Code) -> Result<()> {
        for (place, name) in self.signed_headers().enumerate() {
            let mut earlier = self.signed_headers().take(place);
            if place == shoal_http::limits::HEADERS_MAX
                || earlier.any(|it| it.eq_ignore_ascii_case(name))
            {
                return Err(malformed.because("SignedHeaders is too long, or repeats a name"));
            }
        }
        Ok(())
    }

    pub fn signed_headers(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.header_list.split(';')
    }

    pub fn check_time(&self, now: SystemTime) -> Result<()> {
        let age_s = time::seconds(now) - self.signed_at_s;
        let error = match self.lifetime_s {
            None if age_s.abs() > CLOCK_SKEW_S_MAX => Code::RequestTimeTooSkewed
                .because("the request's time is more than 15 minutes from the server's"),
            // Clients match this wording of AWS's.
            Some(lifetime_s) if age_s >= lifetime_s => {
                Code::AccessDenied.because("Request has expired")
            }
            Some(_) if age_s < -CLOCK_SKEW_S_MAX => {
                Code::AccessDenied.because("the URL is not valid yet")
            }
            _ => return Ok(()),
        };
        Err(error.detail("RequestTime", &self.time).detail("ServerTime", time::iso(now)))
    }

    pub fn string_to_sign(&self, canonical_request: &[u8]) -> String {
        let mut text = String::with_capacity(160);
        text.extend([ALGORITHM, "\n", &self.time, "\n", self.scope, "\n"]);
        push_hex(&mut text, digest(&SHA256, canonical_request).as_ref());
        text
    }
}
