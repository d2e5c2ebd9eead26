//! A request's body: its bytes without their framing, and every check that the client asked for.
//!
//! Bytes are handed on before they are vouched for. Only the end of the payload says that they were
//! good, so nothing may take effect before it.

mod chunked;
mod expected;

use bytes::Bytes;
use http::HeaderMap;
use ring::digest::{Context, SHA256};
use shoal_buckets::{ChecksumAlgorithm, Digests};
use shoal_http::{Inbound, Memory, Room};

use crate::auth::Protection;
use crate::checksum::Digester;
use crate::error::{Code, Error, Result};
use crate::form::FileReader;
use crate::request::Headers;
use chunked::Chunks;
pub use expected::Expected;

pub struct Payload<'a> {
    inbound: &'a mut Inbound,
    framing: Framing,
    /// Without the framing, if the client has said.
    length: Option<u64>,
    received: u64,
    is_spent: bool,
    /// What [`Self::whole`] found, for a request that starts over.
    whole: Option<Result<(Bytes, Digests)>>,
    room: Option<Room>,
}

enum Framing {
    Plain,
    Hashed(Box<Context>, [u8; 32]),
    /// With the input that has yet to be decoded.
    Chunked(Box<Chunks>, Bytes),
    Form(Box<FileReader>),
}

/// How much an operation takes, and its refusal of more.
#[derive(Clone, Copy)]
pub struct Bound(pub u64, pub Code);

impl Bound {
    fn check(self, length: u64) -> Result<()> {
        let Self(bytes_max, code) = self;
        if length > bytes_max {
            return Err(code.because(format!("this request's body has at most {bytes_max} bytes")));
        }
        Ok(())
    }
}

impl<'a> Payload<'a> {
    pub fn new(inbound: &'a mut Inbound, headers: &HeaderMap, kind: Protection) -> Result<Self> {
        let trailer = headers.text("x-amz-trailer")?;
        let chunked = |chunks| Framing::Chunked(Box::new(chunks), Bytes::new());
        let framing = match kind {
            Protection::SignedChunksAndTrailer(chain) => {
                chunked(Chunks::with_trailer(Some(chain), trailer))
            }
            Protection::UnsignedChunksAndTrailer => chunked(Chunks::with_trailer(None, trailer)),
            _ if trailer.is_some() => {
                let why = "x-amz-trailer needs an x-amz-content-sha256 that ends in -TRAILER";
                return Err(Code::InvalidRequest.because(why));
            }
            Protection::SignedChunks(chain) => chunked(Chunks::without_trailer(chain)),
            Protection::Sha256(hash) => Framing::Hashed(Box::new(Context::new(&SHA256)), hash),
            Protection::Unsigned => Framing::Plain,
        };
        let plain_length = inbound.length().filter(|_| !matches!(framing, Framing::Chunked(..)));
        let length = headers.number("x-amz-decoded-content-length")?.or(plain_length);
        Ok(Self { inbound, framing, length, received: 0, is_spent: false, whole: None, room: None })
    }

    /// The file of a form whose fields have been read.
    pub fn of_form(inbound: &'a mut Inbound, file: FileReader) -> Self {
        let framing = Framing::Form(Box::new(file));
        Self {
            inbound,
            framing,
            length: None,
            received: 0,
            is_spent: false,
            whole: None,
            room: None,
        }
    }

    /// The declared length, if there is one. Refuses too much before any of it is sent.
    pub fn length(&self, bound: Bound) -> Result<Option<u64>> {
        bound.check(self.length.unwrap_or(0))?;
        Ok(self.length)
    }

    /// Only before it is read.
    pub fn is_signed(&self) -> bool {
        match &self.framing {
            Framing::Plain | Framing::Form(_) => false,
            Framing::Hashed(..) => true,
            Framing::Chunked(chunks, _) => chunks.is_signed(),
        }
    }

    /// For an operation that takes no body.
    pub async fn expect_nothing(&mut self) -> Result<()> {
        if !self.inbound.has_ended() && self.next().await?.is_some() {
            return Err(Code::InvalidRequest.because("this request takes no body"));
        }
        Ok(())
    }

    /// All the bytes, checked. Unlike pouring, it can be repeated.
    pub async fn whole(
        &mut self,
        memory: &Memory,
        bound: Bound,
        expected: &Expected,
    ) -> Result<(Bytes, Digests)> {
        if self.whole.is_none() {
            let length = self.length(bound)?;
            self.room = Some(memory.room(2, length.or(Some(bound.0))).await?);
            let mut body = Vec::new();
            let keep = async |data: Bytes| {
                body.extend_from_slice(&data);
                Ok(())
            };
            let digests = self.pour(bound, expected, expected.algorithm_or_default(), keep).await;
            self.whole = Some(digests.map(|digests| (body.into(), digests)));
        }
        self.whole.clone().expect("it has just been read")
    }

    /// Passes all the bytes to `sink`, and returns their digests if every check holds.
    pub async fn pour(
        &mut self,
        bound: Bound,
        expected: &Expected,
        algorithm: ChecksumAlgorithm,
        mut sink: impl AsyncFnMut(Bytes) -> Result<()>,
    ) -> Result<Digests> {
        assert!(!std::mem::replace(&mut self.is_spent, true), "a body is poured once");
        let mut digester = Digester::new(algorithm);
        while let Some(data) = self.next().await? {
            bound.check(self.received)?;
            digester.update(&data);
            sink(data).await?;
        }
        let trailer = match std::mem::replace(&mut self.framing, Framing::Plain) {
            Framing::Plain | Framing::Form(_) => None,
            Framing::Hashed(context, hash) => {
                if context.finish().as_ref() != hash {
                    let why = "the body does not match x-amz-content-sha256";
                    return Err(Code::XAmzContentSHA256Mismatch.because(why));
                }
                None
            }
            Framing::Chunked(chunks, _) => chunks.finish()?,
        };
        if self.length.is_some_and(|length| length != self.received) {
            return Err(wrong_length());
        }
        let digests = digester.finish();
        expected.check(&digests, trailer.as_deref())?;
        Ok(digests)
    }

    async fn next(&mut self) -> Result<Option<Bytes>> {
        let data = match &mut self.framing {
            Framing::Plain => self.inbound.next().await?,
            Framing::Hashed(context, _) => {
                self.inbound.next().await?.inspect(|data| context.update(data))
            }
            Framing::Form(file) => file.next(self.inbound).await?,
            Framing::Chunked(chunks, input) => loop {
                if let Some(data) = chunks.decode(input)? {
                    break Some(data);
                }
                let Some(more) = self.inbound.next().await? else { break None };
                *input = more;
            },
        };
        self.received += data.as_ref().map_or(0, |data| data.len() as u64);
        if self.length.is_some_and(|length| self.received > length) {
            return Err(wrong_length());
        }
        Ok(data)
    }
}

fn wrong_length() -> Error {
    Code::IncompleteBody.because("the body does not have the length that its headers give")
}
