//! Reading PDUs, within their limits, and checking their digests.

use std::io;

use bytes::Bytes;
use shoal_io::{Buffer, Crc32c, Host};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader, ReadHalf};

use crate::pdu::{Digests, HEADER_BYTES, Header, LOGIN_SEGMENT_BYTES, SEGMENT_BYTES_MAX};
use crate::pdu::{data_digest, padding_bytes};
use crate::server::{STALL_TIME_MAX, Socket, stalled, violation};

/// Small commands are fetched many at a time. The rest of a large one goes straight to its buffer.
const READ_AHEAD_BYTES: usize = 32 << 10;

pub(crate) struct Input {
    host: Host,
    socket: BufReader<ReadHalf<Box<dyn Socket>>>,
    digests: Digests,
    segment_bytes_max: usize,
}

impl Input {
    pub fn new(host: &Host, socket: ReadHalf<Box<dyn Socket>>) -> Self {
        Self {
            host: host.clone(),
            socket: BufReader::with_capacity(READ_AHEAD_BYTES, socket),
            digests: Digests::default(),
            segment_bytes_max: LOGIN_SEGMENT_BYTES,
        }
    }

    pub fn end_login(&mut self, digests: Digests) {
        (self.digests, self.segment_bytes_max) = (digests, SEGMENT_BYTES_MAX);
    }

    /// Its data must be read next. Between PDUs, an initiator may rest for ever.
    pub async fn header(&mut self) -> io::Result<Header> {
        self.socket.fill_buf().await?;
        let mut header = Header([0; HEADER_BYTES]);
        self.fill(&mut header.0).await?;
        // Only commands that the gateway lacks have a use for these.
        let mut extensions = vec![0; header.extension_bytes()];
        self.fill(&mut extensions).await?;
        if self.digests.header {
            let mut digest = Crc32c::new();
            digest.update(&header.0);
            digest.update(&extensions);
            self.expect(digest.finish().to_le_bytes(), "a header").await?;
        }
        let (length, limit) = (header.data_bytes(), self.segment_bytes_max);
        if length > limit {
            return Err(violation(format!("a PDU has {length} bytes, above the limit of {limit}")));
        }
        Ok(header)
    }

    pub async fn data(&mut self, header: &Header) -> io::Result<Bytes> {
        if header.data_bytes() == 0 {
            return Ok(Bytes::new());
        }
        let mut buffer = Buffer::new(header.data_bytes());
        self.data_into(&mut buffer).await?;
        Ok(buffer.freeze())
    }

    /// `room` is as long as the PDU's data.
    pub async fn data_into(&mut self, room: &mut [u8]) -> io::Result<()> {
        self.fill(room).await?;
        self.fill(&mut [0; 3][..padding_bytes(room.len())]).await?;
        if self.digests.data && !room.is_empty() {
            self.expect(data_digest(room), "some data").await?;
        }
        Ok(())
    }

    async fn expect(&mut self, digest: [u8; 4], of: &str) -> io::Result<()> {
        let mut sent = [0; 4];
        self.fill(&mut sent).await?;
        if sent == digest { Ok(()) } else { Err(violation(format!("{of} has a wrong digest"))) }
    }

    async fn fill(&mut self, room: &mut [u8]) -> io::Result<()> {
        let filled = self.host.timeout(STALL_TIME_MAX, self.socket.read_exact(room)).await;
        filled.map_err(|_| stalled("in the middle of a PDU"))?.map(drop)
    }
}
