//! A stream that a connection's reader and writer share, on one thread.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use shoal_io::Buffer;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::coop;

use crate::Error;

const DISCARD_BYTES: usize = 16 << 10;
/// tokio gives a task 128 steps before others get their turn, and counts a read or write of any size
/// as one. A step for each of these makes a turn 512 KiB.
const STEP_BYTES: usize = 4096;

/// Keeps a few busy connections from holding up the reactor's timers and heartbeats for seconds.
fn charge(cx: &mut Context<'_>, bytes: usize) {
    for _ in (0..bytes / STEP_BYTES).take_while(|_| coop::has_budget_remaining()) {
        if let Poll::Ready(step) = coop::poll_proceed(cx) {
            step.made_progress();
        }
    }
}

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + 'static> Duplex for T {}

pub(crate) struct Socket(RefCell<Box<dyn Duplex>>);

impl Socket {
    pub(crate) fn new(stream: impl Duplex) -> Self {
        Self(RefCell::new(Box::new(stream)))
    }

    /// Reads at least one byte. The end of the stream is [`Error::Closed`].
    pub(crate) fn poll_read(
        &self,
        cx: &mut Context<'_>,
        space: &mut [u8],
    ) -> Poll<Result<usize, Error>> {
        debug_assert!(!space.is_empty());
        let mut space = ReadBuf::new(space);
        ready!(Pin::new(&mut *self.0.borrow_mut()).poll_read(cx, &mut space))?;
        charge(cx, space.filled().len());
        Poll::Ready(match space.filled().len() {
            0 => Err(Error::Closed),
            count => Ok(count),
        })
    }

    pub(crate) async fn read_exact(&self, mut space: &mut [u8]) -> Result<(), Error> {
        while !space.is_empty() {
            let count = poll_fn(|cx| self.poll_read(cx, space)).await?;
            space = &mut space[count..];
        }
        Ok(())
    }

    pub(crate) async fn write(&self, mut bytes: &[u8]) -> Result<(), Error> {
        while !bytes.is_empty() {
            bytes = &bytes[self.write_some(&[IoSlice::new(bytes)]).await?..];
        }
        Ok(())
    }

    /// Writes at least one byte, and says how many.
    pub(crate) async fn write_some(&self, slices: &[IoSlice<'_>]) -> Result<usize, Error> {
        let write = |cx: &mut Context<'_>| {
            let written = Pin::new(&mut *self.0.borrow_mut()).poll_write_vectored(cx, slices);
            written.map_ok(|count| {
                charge(cx, count);
                count
            })
        };
        match poll_fn(write).await? {
            0 => Err(io::Error::from(io::ErrorKind::WriteZero).into()),
            count => Ok(count),
        }
    }

    /// Says that nothing more is coming, and discards input until the peer says the same. Closing
    /// with input unread would reset the connection, and could destroy our last words on their way.
    pub(crate) async fn finish(&self) {
        let _ = poll_fn(|cx| Pin::new(&mut *self.0.borrow_mut()).poll_shutdown(cx)).await;
        while poll_fn(|cx| self.poll_read(cx, &mut Buffer::new(DISCARD_BYTES))).await.is_ok() {}
    }
}
