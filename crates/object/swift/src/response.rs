//! Building answers.

use std::fmt::Write;
use std::time::SystemTime;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, IntoHeaderName};
use http::{HeaderName, HeaderValue, StatusCode};
use shoal_http::{Body, Response, time};

pub const JSON: &str = "application/json; charset=utf-8";
pub const XML_DECLARATION: &str = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n";

pub fn empty(status: StatusCode) -> Response {
    let mut response = Response::new(Body::Whole(Bytes::new()));
    *response.status_mut() = status;
    response
}

pub fn document(content_type: &str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Body::Whole(body.into()));
    set(&mut response, CONTENT_TYPE, content_type);
    response
}

/// Leaves out a value that no header can carry. Another protocol may have stored one.
pub fn set(response: &mut Response, name: impl IntoHeaderName, value: impl AsRef<[u8]>) {
    if let Ok(value) = HeaderValue::from_bytes(value.as_ref()) {
        response.headers_mut().insert(name, value);
    }
}

/// The same for a name that was stored too.
pub fn set_stored(response: &mut Response, prefix: &str, name: &str, value: &[u8]) {
    if let Ok(name) = HeaderName::try_from([prefix, name].concat()) {
        set(response, name, value);
    }
}

/// Swift's unit of time: ten microseconds since 1970. It is spelled `1369353600.12300`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticks(pub u64);

impl From<SystemTime> for Ticks {
    fn from(time: SystemTime) -> Self {
        Self((time::since_1970(time).as_micros() / 10) as u64)
    }
}

impl std::fmt::Display for Ticks {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:010}.{:05}", self.0 / 100_000, self.0 % 100_000)
    }
}

pub fn set_timestamp(response: &mut Response, time: SystemTime) {
    set(response, "x-timestamp", Ticks::from(time).to_string());
}

/// For an element's text or an attribute's value.
pub fn escape_xml(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '"' => escaped.push_str("&quot;"),
            ..' ' => write!(escaped, "&#{};", u32::from(character)).expect("a string takes it"),
            _ => escaped.push(character),
        }
    }
    escaped
}
