//! Requests and answers, as a protocol sees them.

use std::net::IpAddr;

use bytes::Bytes;
use futures_util::stream::LocalBoxStream;
use http::request::Parts;

use crate::Inbound;

pub struct Request<'a> {
    pub head: Parts,
    /// If some of it is left unread, the connection closes after the answer.
    pub body: &'a mut Inbound,
    pub peer: Peer,
}

#[derive(Clone, Copy, Debug)]
pub struct Peer {
    pub address: IpAddr,
    /// It came over TLS.
    pub is_secure: bool,
}

impl Peer {
    pub fn scheme(self) -> &'static str {
        if self.is_secure { "https" } else { "http" }
    }
}

/// The server adds `Date` and `Server`.
pub type Response = http::Response<Body>;

pub enum Body {
    Whole(Bytes),
    Stream(LocalBoxStream<'static, Result<Bytes, Broken>>),
}

/// It breaks the connection, so that the client cannot take a part of the body for the whole.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the answer could not be finished")]
pub struct Broken;
