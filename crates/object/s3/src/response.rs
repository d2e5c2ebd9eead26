//! Answers and their bodies.

use bytes::Bytes;
use futures_util::stream::LocalBoxStream;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, StatusCode};

use crate::error::Result;
use crate::xml::Document;

pub type Response = http::Response<Body>;

pub enum Body {
    Whole(Bytes),
    /// An error breaks the connection, so that the client cannot take a part for the whole.
    Stream(LocalBoxStream<'static, Result<Bytes>>),
}

pub fn empty(status: StatusCode) -> Response {
    let mut response = Response::new(Body::Whole(Bytes::new()));
    *response.status_mut() = status;
    response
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

/// An ETag in its quotes.
pub fn etag(bare: &str) -> HeaderValue {
    // Another protocol's gateway may have stored it.
    let printable = bare.chars().filter(char::is_ascii_graphic);
    ascii(['"'].into_iter().chain(printable).chain(['"']).collect())
}
