//! The bucket, key and parameters in a request's URI.

use std::borrow::Cow;

use http::Uri;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str};

use crate::error::{Code, Result};
use crate::limits::PARAMETERS_MAX;

/// All but the unreserved characters of RFC 3986.
pub const QUERY_ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
pub const PATH_ESCAPED: &AsciiSet = &QUERY_ESCAPED.remove(b'/');

pub struct Target<'a> {
    /// Decoded, and never normalized: `.`, `..` and `//` are ordinary parts of a key.
    pub path: Cow<'a, str>,
    hosted_bytes: usize,
    pub query: Query<'a>,
}

/// Decoded names and values. No name occurs twice.
pub struct Query<'a>(pub(super) Vec<(Cow<'a, str>, Cow<'a, str>)>);

impl<'a> Target<'a> {
    /// `hosted` is the bucket that the host name gives.
    pub fn parse(uri: &'a Uri, hosted: Option<&str>) -> Result<Self> {
        let sent = decode_path(uri.path())?;
        let path = hosted.map_or(sent.clone(), |bucket| format!("/{bucket}{sent}").into());
        if !sent.starts_with('/') || path.starts_with("//") {
            return Err(Code::InvalidURI.because("the path must be /, /BUCKET or /BUCKET/KEY"));
        }
        let hosted_bytes = path.len() - sent.len();
        Ok(Self { path, hosted_bytes, query: Query::parse(uri.query().unwrap_or_default())? })
    }

    /// For a key that was not in the URI.
    pub fn of(bucket: &str, key: &str) -> Self {
        Self { path: format!("/{bucket}/{key}").into(), hosted_bytes: 0, query: Query(Vec::new()) }
    }

    /// What the host name gave of the path, and what the URI did.
    pub fn halves(&self) -> (&str, &str) {
        self.path.split_at(self.hosted_bytes)
    }

    /// Empty if the request is to the service.
    pub fn bucket(&self) -> &str {
        self.path[1..].split('/').next().unwrap_or_default()
    }

    /// Empty if the request is to a bucket or the service.
    pub fn key(&self) -> &str {
        self.path[1..].split_once('/').map_or("", |(_, key)| key)
    }
}

impl<'a> Query<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let mut query = Self(Vec::new());
        for pair in text.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let (name, value) = (decode_parameter(name)?, decode_parameter(value)?);
            if query.has(&name) {
                return Err(Code::InvalidArgument.because(format!("{name:?} is given twice")));
            }
            if query.0.len() == PARAMETERS_MAX {
                let why = format!("a request has at most {PARAMETERS_MAX} parameters");
                return Err(Code::InvalidArgument.because(why));
            }
            query.0.push((name, value));
        }
        Ok(query)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (&**name, &**value))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter().find(|pair| pair.0 == name).map(|(_, value)| value)
    }

    pub fn remove(&mut self, names: &[&str]) {
        self.0.retain(|(name, _)| !names.contains(&&**name));
    }

    pub fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    /// Empty if it is absent.
    pub fn text(&self, name: &str) -> &str {
        self.get(name).unwrap_or_default()
    }

    /// An empty value counts as none.
    pub fn number(&self, name: &str) -> Result<Option<u32>> {
        let parse = |text| {
            let number = super::number(text).filter(|number| *number <= i32::MAX as u64);
            number.map(|number| number as u32).ok_or_else(|| {
                let why = format!("{name} must be a whole number from 0 to {}", i32::MAX);
                Code::InvalidArgument.because(why)
            })
        };
        self.get(name).filter(|text| !text.is_empty()).map(parse).transpose()
    }
}

/// A plus sign stays one.
pub fn decode_path(text: &str) -> Result<Cow<'_, str>> {
    let is_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    let decoded = percent_decode_str(text).decode_utf8().ok();
    decoded
        .filter(|_| text.split('%').skip(1).all(is_escape))
        .ok_or_else(|| Code::InvalidURI.because("the URI is not percent-encoded UTF-8"))
}

fn decode_parameter(text: &str) -> Result<Cow<'_, str>> {
    if text.contains('+') {
        Ok(decode_path(&text.replace('+', " "))?.into_owned().into())
    } else {
        decode_path(text)
    }
}
