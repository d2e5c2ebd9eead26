//! The headers that are kept with an object, and given back with it.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::HeaderMap;
use http::header::{ACCEPT_RANGES, CONTENT_TYPE, ETAG, LAST_MODIFIED};
use shoal_buckets::{Manifest, Metadata, Object, Prefix};
use shoal_http::{Response, time};

use crate::address::Address;
use crate::error::{Error, Result};
use crate::limits::*;
use crate::request::{Headers, decode, encode_path, is_true, number};
use crate::response::{set, set_stored, set_timestamp};
use crate::{etag, media};

const USER_PREFIX: &str = "x-object-meta-";
const TYPE: &str = "content-type";
const CONTENT_HEADERS: [&str; 7] = [
    "cache-control",
    "content-disposition",
    "content-encoding",
    "content-language",
    TYPE,
    "expires",
    "x-robots-tag",
];
/// The last second that ten digits can name.
const EXPIRY_MAX: u64 = 9_999_999_999;

pub fn check_item(name: &str, value: &[u8]) -> Result<()> {
    if name.is_empty() || name.len() > META_NAME_BYTES_MAX || value.len() > META_VALUE_BYTES_MAX {
        return Err(Error::bad(format!(
            "a name in metadata has 1 to {META_NAME_BYTES_MAX} bytes, and a value at most {META_VALUE_BYTES_MAX}"
        )));
    }
    Ok(())
}

pub fn check_total<'a>(items: impl Iterator<Item = (&'a str, &'a Bytes)>) -> Result<()> {
    let add = |(count, bytes), (name, value): (&str, &Bytes)| {
        (count + 1, bytes + name.len() + value.len())
    };
    let (count, bytes) = items.fold((0, 0), add);
    if count > META_ITEMS_MAX || bytes > META_BYTES_MAX {
        return Err(Error::bad(format!(
            "metadata has at most {META_ITEMS_MAX} items and {META_BYTES_MAX} bytes"
        )));
    }
    Ok(())
}

fn check_user(metadata: &Metadata) -> Result<()> {
    check_total(metadata.user.iter().map(|(name, value)| (name.as_str(), value)))
}

/// It has a content type only if the request gives one, or asks for a guess.
pub fn from_headers(headers: &HeaderMap, at: &Address, now: SystemTime) -> Result<Metadata> {
    let mut metadata = Metadata::default();
    let guesses = headers.text("x-detect-content-type")?.is_some_and(is_true);
    for name in headers.keys().map(|name| name.as_str()) {
        if let Some(bare) = name.strip_prefix(USER_PREFIX) {
            let value = headers.joined(name);
            check_item(bare, &value)?;
            metadata.user.push((bare.into(), value));
        } else if CONTENT_HEADERS.contains(&name) && !(guesses && name == TYPE) {
            let value = headers.joined(name);
            if value.len() > HEADER_BYTES_MAX {
                return Err(Error::bad(format!("{name} has at most {HEADER_BYTES_MAX} bytes")));
            }
            metadata.headers.extend((!value.is_empty()).then(|| (name.into(), value)));
        }
    }
    check_user(&metadata)?;
    if guesses {
        guess_type(&mut metadata, &at.key);
    }
    metadata.expires = expiry(headers, now)?;
    metadata.manifest =
        headers.filled("x-object-manifest")?.map(|it| dynamic_manifest(it, at)).transpose()?;
    Ok(metadata)
}

fn expiry(headers: &HeaderMap, now: SystemTime) -> Result<Option<SystemTime>> {
    let seconds = |name| {
        let parse = |text| {
            number(text)
                .ok_or_else(|| Error::bad(format!("{name} must be a whole number of seconds")))
        };
        headers.filled(name)?.map(parse).transpose()
    };
    let now = time::since_1970(now).as_secs();
    let after = seconds("x-delete-after")?.map(|after| now.saturating_add(after));
    match after.or(seconds("x-delete-at")?) {
        Some(at) if at <= now => Err(Error::bad("the time of deletion is in the past")),
        at => Ok(at.map(|at| SystemTime::UNIX_EPOCH + Duration::from_secs(at.min(EXPIRY_MAX)))),
    }
}

fn dynamic_manifest(header: &str, at: &Address) -> Result<Manifest> {
    let segments = decode(header).and_then(|path| Address::within(&at.account, &path));
    let is_whole = |it: &Address| {
        !it.container.is_empty() && header.contains('/') && !header.contains(['?', '&'])
    };
    let why = "X-Object-Manifest must be CONTAINER/PREFIX, percent-encoded";
    let segments = segments.ok().filter(is_whole).ok_or_else(|| Error::bad(why))?;
    let prefix = Prefix { bucket: segments.container, prefix: segments.key.into() };
    Ok(Manifest { segments: Vec::new(), prefix: Some(prefix) })
}

pub fn content_type(metadata: &Metadata) -> Option<&Bytes> {
    metadata.headers.iter().find(|(name, _)| name == TYPE).map(|(_, value)| value)
}

/// Unless it has one.
pub fn default_type(metadata: &mut Metadata, content_type: Option<Bytes>) {
    if self::content_type(metadata).is_none() {
        metadata.headers.extend(content_type.map(|value| (TYPE.into(), value)));
    }
}

pub fn guess_type(metadata: &mut Metadata, key: &str) {
    default_type(metadata, Some(media::guess(key).into()));
}

/// Adds what the source of a copy has, and the request does not give.
pub fn inherit(metadata: &mut Metadata, source: &Metadata) -> Result<()> {
    for (own, inherited) in
        [(&mut metadata.headers, &source.headers), (&mut metadata.user, &source.user)]
    {
        let is_new = |field: &&(String, Bytes)| own.iter().all(|(name, _)| *name != field.0);
        let new: Vec<_> = inherited.iter().filter(is_new).cloned().collect();
        own.extend(new);
    }
    metadata.expires = metadata.expires.or(source.expires);
    check_user(metadata)
}

/// Whether it has a list of segments, and no bytes of its own.
pub fn is_static(metadata: &Metadata) -> bool {
    metadata.manifest.as_ref().is_some_and(|manifest| manifest.prefix.is_none())
}

/// An object that S3 uploaded in parts must look like a static large one, or clients would take its
/// ETag for the MD5 of its bytes.
pub fn looks_static(object: &Object) -> bool {
    is_static(&object.metadata) || object.info.part_count > 0 && object.metadata.manifest.is_none()
}

pub fn show(response: &mut Response, object: &Object) {
    let Object { info, metadata, .. } = object;
    set(response, CONTENT_TYPE, media::UNKNOWN);
    for (name, value) in
        metadata.headers.iter().filter(|(name, _)| CONTENT_HEADERS.contains(&&**name))
    {
        set_stored(response, "", name, value);
    }
    for (name, value) in &metadata.user {
        set_stored(response, USER_PREFIX, name, value);
    }
    if let Some(expires) = metadata.expires {
        response.headers_mut().insert("x-delete-at", time::seconds(expires).into());
    }
    if let Some(Prefix { bucket, prefix }) =
        metadata.manifest.as_ref().and_then(|it| it.prefix.as_ref())
    {
        let path = format!("{bucket}/{}", String::from_utf8_lossy(prefix));
        set(response, "x-object-manifest", encode_path(&path));
    }
    if looks_static(object) {
        set(response, "x-static-large-object", "True");
    }
    set(response, ETAG, etag::header(&info.digests.etag));
    response.headers_mut().insert(LAST_MODIFIED, time::http(info.modified));
    set_timestamp(response, info.modified);
    set(response, ACCEPT_RANGES, "bytes");
}
