//! From the socket to messages.

use std::ops::Range;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use shoal_io::Buffer;

use crate::frame::Decoder;
use crate::record::{Opener, record_len};
use crate::socket::Socket;
use crate::{Arrival, Error, Mode};

/// Small, because whatever part of a large piece one read catches must be copied.
const PLAIN_READ_BYTES: usize = 64 << 10;
/// Every sealed byte passes through here, so it is as large as stays in the cache.
const SEALED_READ_BYTES: usize = 256 << 10;

pub(crate) struct Inbound {
    socket: Rc<Socket>,
    /// Absent in [`Mode::Crc`].
    opener: Option<Opener>,
    decoder: Decoder,
    /// Back in the pool whenever the connection waits with nothing buffered.
    staging: Option<Buffer>,
    /// The bytes of `staging` that are ready for the decoder.
    plain: Range<usize>,
    /// The bytes after those: records not yet opened, the last perhaps incomplete.
    sealed: Range<usize>,
}

impl Inbound {
    pub(crate) fn new(socket: Rc<Socket>, opener: Option<Opener>) -> Self {
        let decoder = Decoder::new(if opener.is_some() { Mode::Secure } else { Mode::Crc });
        Self { socket, opener, decoder, staging: None, plain: 0..0, sealed: 0..0 }
    }

    /// Touches the socket only when no whole message is buffered.
    pub(crate) fn poll_message(&mut self, cx: &mut Context<'_>) -> Poll<Result<Arrival, Error>> {
        loop {
            let count = if let Some(count) = self.copy_plain() {
                count
            } else if self.open_record()? {
                continue;
            } else if self.opener.is_none() && self.decoder.is_in_large_piece() {
                self.staging = None;
                ready!(self.socket.poll_read(cx, self.decoder.space()))?
            } else {
                ready!(self.poll_fill(cx))?;
                continue;
            };
            if let Some(message) = self.decoder.advance(count)? {
                return Poll::Ready(Ok(Arrival::Whole(message)));
            }
            if let Some(bytes) = self.decoder.take_announcement() {
                return Poll::Ready(Ok(Arrival::Coming { bytes }));
            }
        }
    }

    fn copy_plain(&mut self) -> Option<usize> {
        let staging = self.staging.as_ref().filter(|_| !self.plain.is_empty())?;
        let space = self.decoder.space();
        let count = space.len().min(self.plain.len());
        space[..count].copy_from_slice(&staging[self.plain.start..][..count]);
        self.plain.start += count;
        Some(count)
    }

    /// Opens the next record, if all of it is here.
    fn open_record(&mut self) -> Result<bool, Error> {
        let (Some(opener), Some(staging)) = (&mut self.opener, &mut self.staging) else {
            return Ok(false);
        };
        let sealed = &mut staging[self.sealed.clone()];
        let Some(header) = sealed.first_chunk() else { return Ok(false) };
        let len = record_len(header)?;
        let Some(record) = sealed.get_mut(..len) else { return Ok(false) };
        let content = opener.open(record)?;
        self.plain = self.sealed.start + content.start..self.sealed.start + content.end;
        self.sealed.start += len;
        Ok(true)
    }

    fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let size = if self.opener.is_some() { SEALED_READ_BYTES } else { PLAIN_READ_BYTES };
        let staging = self.staging.get_or_insert_with(|| Buffer::new(size));
        staging.copy_within(self.sealed.clone(), 0);
        self.sealed = 0..self.sealed.len();
        let read = self.socket.poll_read(cx, &mut staging[self.sealed.end..]);
        if read.is_pending() && self.sealed.is_empty() {
            self.staging = None;
        }
        let count = ready!(read)?;
        match self.opener {
            Some(_) => self.sealed.end += count,
            None => self.plain = 0..count,
        }
        Poll::Ready(Ok(()))
    }
}
