//! ETags, as they are stored and as Swift spells them.
//!
//! One that is no MD5 of the bytes is stored with a hyphen and a count, since that is how S3's clients
//! tell. Swift's clients tell by other headers, and expect only the digest.

use shoal_buckets::ObjectInfo;

pub fn shown(stored: &str) -> &str {
    stored.split_once('-').map_or(stored, |(digest, _)| digest)
}

pub fn of(info: &ObjectInfo) -> &str {
    shown(&info.digests.etag)
}

/// Swift quotes only an ETag that is no MD5 of the bytes.
pub fn header(stored: &str) -> String {
    if stored.contains('-') { format!("\"{}\"", shown(stored)) } else { stored.into() }
}

/// Clients send them with and without quotes.
pub fn matches(given: &str, stored: &str) -> bool {
    given.trim().trim_matches('"').eq_ignore_ascii_case(shown(stored))
}
