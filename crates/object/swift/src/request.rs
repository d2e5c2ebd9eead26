//! Reading a request's query, its headers and a small body.

use std::borrow::Cow;

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use shoal_http::Inbound;

use crate::error::{Error, Result};

const NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const PATH: &AsciiSet = &NAME.remove(b'/');

pub fn decode(text: &str) -> Result<Cow<'_, str>> {
    let decoded = percent_decode_str(text).decode_utf8().ok().filter(|it| !it.contains('\0'));
    decoded.ok_or_else(|| Error::precondition("names must be UTF-8, without NUL"))
}

pub fn encode_name(name: &str) -> String {
    utf8_percent_encode(name, NAME).to_string()
}

pub fn encode_path(path: &str) -> String {
    utf8_percent_encode(path, PATH).to_string()
}

pub fn is_true(text: &str) -> bool {
    ["true", "1", "yes", "on", "t", "y"].iter().any(|it| text.eq_ignore_ascii_case(it))
}

/// Digits only. Beyond the largest number it is the largest.
pub fn number(text: &str) -> Option<u64> {
    let is_digits = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    is_digits.then(|| text.parse().unwrap_or(u64::MAX))
}

pub struct Query(Vec<(String, String)>);

impl Query {
    pub fn parse(query: Option<&str>) -> Result<Self> {
        let part = |text: &str| match decode(&text.replace('+', " ")) {
            Ok(text) => Ok(text.into_owned()),
            Err(_) => Err(Error::bad("parameters must be UTF-8, without NUL")),
        };
        let pairs = query.unwrap_or_default().split('&').filter(|pair| !pair.is_empty());
        let pairs = pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        pairs.map(|(name, value)| Ok((part(name)?, part(value)?))).collect::<Result<_>>().map(Self)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|pair| pair.0 == name).map(|pair| pair.1.as_str())
    }

    pub fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }
}

pub trait Headers {
    fn text(&self, name: &str) -> Result<Option<&str>>;
    /// An empty value counts as none.
    fn filled(&self, name: &str) -> Result<Option<&str>>;
    /// The values of a repeated header as one.
    fn joined(&self, name: &str) -> Bytes;
}

impl Headers for HeaderMap {
    fn text(&self, name: &str) -> Result<Option<&str>> {
        let text = self.get(name).map(|value| str::from_utf8(value.as_bytes())).transpose();
        text.map_err(|_| Error::bad(format!("{name} must be UTF-8")))
    }

    fn filled(&self, name: &str) -> Result<Option<&str>> {
        Ok(self.text(name)?.filter(|text| !text.is_empty()))
    }

    fn joined(&self, name: &str) -> Bytes {
        self.get_all(name).iter().map(HeaderValue::as_bytes).collect::<Vec<_>>().join(&b',').into()
    }
}

pub async fn gather(body: &mut Inbound, what: &str, bytes_max: u64) -> Result<Bytes> {
    if body.length() > Some(bytes_max) {
        return Err(Error::too_large(what, bytes_max));
    }
    let mut all = BytesMut::new();
    while let Some(data) = body.next().await? {
        if all.is_empty() && body.has_ended() && data.len() as u64 <= bytes_max {
            return Ok(data);
        }
        if (all.len() + data.len()) as u64 > bytes_max {
            return Err(Error::too_large(what, bytes_max));
        }
        all.extend_from_slice(&data);
    }
    Ok(all.freeze())
}
