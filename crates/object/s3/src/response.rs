//! Answers and their bodies.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, StatusCode};
pub use shoal_http::{Body, Response};

use crate::xml::Document;

pub fn empty(status: StatusCode) -> Response {
    let mut response = Response::new(Body::Whole(Bytes::new()));
    *response.status_mut() = status;
    response
}

pub fn ok() -> Response {
    empty(StatusCode::OK)
}

pub fn no_content() -> Response {
    empty(StatusCode::NO_CONTENT)
}

pub fn xml(document: Document) -> Response {
    xml_body(Body::Whole(document.finish()))
}

pub fn xml_body(body: Body) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/xml"));
    response
}

/// For text that the gateway itself composed of printable characters.
pub fn ascii(text: String) -> HeaderValue {
    HeaderValue::try_from(text).expect("the text is printable")
}

/// For a user's text, whose control characters are left out.
pub fn printable(text: &str) -> HeaderValue {
    ascii(text.replace(char::is_control, ""))
}

/// An ETag in its quotes.
pub fn etag(bare: &str) -> HeaderValue {
    // Another protocol's gateway may have stored it.
    let printable = bare.chars().filter(char::is_ascii_graphic);
    ascii(['"'].into_iter().chain(printable).chain(['"']).collect())
}
