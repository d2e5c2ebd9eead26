//! The headers that are kept with an object, and given back with it.

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue};
use shoal_buckets::Metadata;
use shoal_buckets::limits::METADATA_BYTES_MAX;

use crate::error::{Code, Result};
use crate::limits::USER_METADATA_BYTES_MAX;
use crate::request::{Headers, Query};

pub const REDIRECT: &str = "x-amz-website-redirect-location";
const USER_PREFIX: &str = "x-amz-meta-";

const CONTENT_HEADERS: [&str; 6] = [
    "cache-control",
    "content-disposition",
    "content-encoding",
    "content-language",
    "content-type",
    "expires",
];

pub fn is_kept(name: &str) -> bool {
    CONTENT_HEADERS.contains(&name) || name == REDIRECT
}

pub fn from_headers(headers: &HeaderMap) -> Result<Metadata> {
    let is_location =
        |it: &str| ["/", "http://", "https://"].iter().any(|start| it.starts_with(start));
    if headers.text(REDIRECT)?.is_some_and(|location| !is_location(location)) {
        let why = format!("{REDIRECT} must start with /, http:// or https://");
        return Err(Code::InvalidArgument.because(why));
    }
    let joined = |name| {
        let values: Vec<_> = headers.get_all(name).iter().map(HeaderValue::as_bytes).collect();
        Bytes::from(values.join(&b','))
    };
    let mut metadata = Metadata::default();
    for name in headers.keys() {
        if let Some(bare) = name.as_str().strip_prefix(USER_PREFIX) {
            metadata.user.push((bare.into(), joined(name)));
        } else if is_kept(name.as_str()) {
            let value = joined(name);
            let value = if name == CONTENT_ENCODING { without_framing(&value) } else { value };
            if !value.is_empty() {
                metadata.headers.push((name.as_str().into(), value));
            }
        }
    }
    let size = |fields: &[(String, Bytes)]| -> usize {
        fields.iter().map(|(name, value)| name.len() + value.len()).sum()
    };
    let user_bytes = size(&metadata.user);
    if user_bytes > USER_METADATA_BYTES_MAX {
        let why = format!("user metadata has at most {USER_METADATA_BYTES_MAX} bytes");
        return Err(Code::MetadataTooLarge.because(why));
    }
    // The commit would find this too, but only after the whole body.
    if user_bytes + size(&metadata.headers) > METADATA_BYTES_MAX {
        return Err(shoal_buckets::Error::MetadataTooLarge.into());
    }
    Ok(metadata)
}

/// `aws-chunked` describes the request, not the object.
fn without_framing(encodings: &[u8]) -> Bytes {
    let all = encodings.split(|byte| *byte == b',');
    let kept = all.filter(|it| !it.trim_ascii().eq_ignore_ascii_case(b"aws-chunked"));
    Bytes::copy_from_slice(kept.collect::<Vec<_>>().join(&b',').trim_ascii())
}

pub fn put_headers(headers: &mut HeaderMap, metadata: &Metadata) {
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("binary/octet-stream"));
    let content = metadata.headers.iter().filter(|(name, _)| is_kept(name));
    let content = content.map(|(name, value)| (HeaderName::try_from(name), value));
    let user = metadata.user.iter();
    let user = user.map(|(name, value)| (format!("{USER_PREFIX}{name}").try_into(), value));
    // Another protocol may have stored what no header can carry.
    let mut missing = 0_u32;
    for (name, value) in content.chain(user) {
        match (name, HeaderValue::from_maybe_shared(value.clone())) {
            (Ok(name), Ok(value)) => drop(headers.insert(name, value)),
            _ => missing += 1,
        }
    }
    if missing > 0 {
        headers.insert("x-amz-missing-meta", missing.into());
    }
}

/// Applies the `response-*` parameters.
pub fn override_headers(headers: &mut HeaderMap, query: &Query<'_>) -> Result<()> {
    for (parameter, value) in query.iter() {
        let wanted = parameter.strip_prefix("response-");
        if let Some(name) = CONTENT_HEADERS.into_iter().find(|name| Some(*name) == wanted) {
            let value = HeaderValue::try_from(value).map_err(|_| {
                Code::InvalidArgument.because(format!("{parameter} holds a control character"))
            })?;
            headers.insert(name, value);
        }
    }
    Ok(())
}
