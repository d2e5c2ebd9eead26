//! The unit that a connection carries, and its limits.

use bytes::Bytes;
use prost::Message as _;
use smallvec::SmallVec;

use crate::Error;

/// The longest head. A monitor sends a change of the map in one.
pub const HEAD_BYTES_MAX: usize = 32 << 20;
/// The most bytes in all the pieces of one body.
pub const BODY_BYTES_MAX: usize = 32 << 20;
/// The most pieces in one body.
pub const PIECES_MAX: usize = 4096;
/// The kind of the standard reply to a request that was not understood. No service may use it.
const KIND_REJECTED: u16 = u16::MAX;

/// Bulk data, in pieces. The receiver gets the same pieces, empty ones included.
pub type Body = SmallVec<[Bytes; 2]>;

/// One request, reply or notice.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    /// What the head holds. Each service has its own numbers.
    pub kind: u16,
    /// Pairs a reply with its request. A [`Caller`](crate::Caller) never uses 0.
    pub id: u64,
    /// An encoded header.
    pub head: Bytes,
    /// Bulk data, which travels beside the head.
    pub body: Body,
}

#[derive(prost::Message)]
struct Rejection {
    #[prost(string, tag = "1")]
    text: String,
}

impl Message {
    /// A message with `head` encoded, and no body.
    pub fn new(kind: u16, id: u64, head: &impl prost::Message) -> Self {
        Self { kind, id, head: head.encode_to_vec().into(), body: Body::new() }
    }

    /// The same message with these pieces as its body.
    #[must_use]
    pub fn with_body(self, pieces: impl IntoIterator<Item = Bytes>) -> Self {
        Self { body: pieces.into_iter().collect(), ..self }
    }

    /// The standard reply to the request `id`, when its kind is unknown or it is malformed.
    /// The call fails with [`Error::Rejected`] and this text; the connection lives on.
    pub fn rejection(id: u64, text: impl ToString) -> Self {
        Self::new(KIND_REJECTED, id, &Rejection { text: text.to_string() })
    }

    /// Decodes the head. `Bytes` fields share its memory.
    pub fn decode<T: prost::Message + Default>(&self) -> Result<T, Error> {
        T::decode(self.head.clone())
            .map_err(|error| Error::Malformed(format!("head of kind {}: {error}", self.kind)))
    }

    /// The length of all the body's pieces.
    pub fn body_len(&self) -> usize {
        self.body.iter().map(Bytes::len).sum()
    }

    pub(crate) fn check_limits(&self) -> Result<(), Error> {
        check_limits(self.head.len(), self.body.len(), self.body_len())
    }

    /// A reply as its caller sees it.
    pub(crate) fn into_reply(self) -> Result<Self, Error> {
        if self.kind != KIND_REJECTED {
            return Ok(self);
        }
        Err(Error::Rejected(Rejection::decode(self.head).unwrap_or_default().text))
    }
}

pub(crate) fn check_limits(head: usize, pieces: usize, body: usize) -> Result<(), Error> {
    let within = |what, count, limit| {
        if count <= limit { Ok(()) } else { Err(Error::TooLarge { what, count, limit }) }
    };
    within("bytes of head", head, HEAD_BYTES_MAX)?;
    within("pieces", pieces, PIECES_MAX)?;
    within("bytes of body", body, BODY_BYTES_MAX)
}
