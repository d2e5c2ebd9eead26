//! What a request came to, and its bytes on the wire. A structured reply is always one chunk.

use bytes::{BufMut, Bytes};

use crate::handshake::Dialect;
use crate::protocol::{Code, chunk, clipped, command, magic};
use crate::request::Request;

const HEAD_BYTES_MAX: usize = 28;

pub(crate) struct Failure(pub Code, pub String);

/// The data of a read, or the payload of a block status. Otherwise empty.
pub(crate) type Outcome = Result<Bytes, Failure>;

pub(crate) struct Reply {
    head: [u8; HEAD_BYTES_MAX],
    head_bytes: usize,
    body: Bytes,
}

impl Reply {
    pub fn new(request: &Request, dialect: Dialect, outcome: Outcome) -> Self {
        let simple = |code: u32, body| {
            let head = [magic::SIMPLE_REPLY, code].map(u32::to_be_bytes);
            Self::of(&[head.as_flattened(), &request.cookie.to_be_bytes()], body)
        };
        let structured = |kind: u16, fields: &[u8], body: Bytes| {
            let (magic, tags) = (magic::STRUCTURED_REPLY.to_be_bytes(), [chunk::DONE, kind]);
            let length = ((fields.len() + body.len()) as u32).to_be_bytes();
            let (tags, cookie) = (tags.map(u16::to_be_bytes), request.cookie.to_be_bytes());
            Self::of(&[&magic, tags.as_flattened(), &cookie, &length, fields], body)
        };
        match (outcome, request.command) {
            (Ok(body), _) if dialect == Dialect::Simple => simple(0, body),
            (Err(Failure(code, _)), _) if dialect == Dialect::Simple => {
                simple(code as u32, Bytes::new())
            }
            (Ok(data), command::READ) if data.is_empty() => structured(chunk::NONE, &[], data),
            (Ok(data), command::READ) => {
                structured(chunk::DATA, &request.offset.to_be_bytes(), data)
            }
            (Ok(map), command::BLOCK_STATUS) => structured(chunk::BLOCK_STATUS, &[], map),
            (Ok(nothing), _) => simple(0, nothing),
            (Err(Failure(code, why)), _) => {
                let (why, mut fields) = (clipped(&why), Vec::new());
                fields.put_u32(code as u32);
                fields.put_u16(why.len() as u16);
                structured(chunk::ERROR, &fields, Bytes::copy_from_slice(why))
            }
        }
    }

    fn of(fields: &[&[u8]], body: Bytes) -> Self {
        let mut head = [0; HEAD_BYTES_MAX];
        let mut room = &mut head[..];
        fields.iter().for_each(|field| room.put_slice(field));
        let head_bytes = HEAD_BYTES_MAX - room.len();
        Self { head, head_bytes, body }
    }

    pub fn parts(&self) -> [&[u8]; 2] {
        [&self.head[..self.head_bytes], &self.body]
    }
}
