//! Noticing a client that sends no request, or takes no answer.
//!
//! Requests only note the time. Each connection has one timer, which fires about once a minute.

use std::cell::Cell;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use shoal_io::{Host, Instant};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::limits::{IDLE_MAX, SEND_STALL_MAX};

pub struct Watch {
    host: Host,
    requests: Cell<u32>,
    last_active: Cell<Instant>,
    blocked_since: Cell<Option<Instant>>,
    /// hyper holds nothing of any earlier answer.
    flushed: Cell<bool>,
    /// What must go out before hyper's next byte.
    interim: Cell<&'static [u8]>,
}

/// A request is being answered.
pub struct Busy(Rc<Watch>);

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.requests.update(|requests| requests - 1);
        self.0.last_active.set(self.0.host.now());
        self.0.flushed.set(false);
    }
}

impl Watch {
    pub fn new(host: Host) -> Self {
        Self {
            requests: Cell::new(0),
            last_active: Cell::new(host.now()),
            blocked_since: Cell::new(None),
            flushed: Cell::new(true),
            interim: Cell::new(&[]),
            host,
        }
    }

    pub fn begin(self: &Rc<Self>) -> Busy {
        self.requests.update(|requests| requests + 1);
        Busy(self.clone())
    }

    /// Does nothing if it would land inside an earlier answer. A client that pipelines is not waiting.
    pub fn send_continue(&self) {
        if self.requests.get() == 0 && self.flushed.get() {
            self.interim.set(b"HTTP/1.1 100 Continue\r\n\r\n");
        }
    }

    pub fn idle_since(&self) -> Option<Instant> {
        let is_idle = self.requests.get() == 0 && self.blocked_since.get().is_none();
        is_idle.then(|| self.last_active.get())
    }

    pub async fn expired(&self) {
        loop {
            let stalled = self.blocked_since.get().map(|since| since + SEND_STALL_MAX);
            let idle = self.idle_since().map(|since| since + IDLE_MAX);
            let (now, deadline) = (self.host.now(), stalled.or(idle).unwrap_or(Instant::MAX));
            if deadline <= now {
                return;
            }
            // A deadline that is set meanwhile lies at least this far ahead.
            self.host.sleep_until(deadline.min(now + IDLE_MAX)).await;
        }
    }

    fn note<T>(&self, write: Poll<T>) -> Poll<T> {
        let now = self.host.now();
        if write.is_ready() {
            self.last_active.set(now);
            self.blocked_since.set(None);
        } else {
            self.blocked_since.update(|since| since.or(Some(now)));
        }
        write
    }
}

pub trait Duplex: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Duplex for T {}

/// A stream whose writes the watch sees.
pub struct Watched<'a> {
    pub stream: &'a mut dyn Duplex,
    pub watch: &'a Watch,
}

impl Watched<'_> {
    fn poll_interim(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while let rest @ [_, ..] = self.watch.interim.get() {
            match ready!(self.watch.note(Pin::new(&mut *self.stream).poll_write(cx, rest)))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.watch.interim.set(&rest[written..]),
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Watched<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream).poll_read(cx, buf)
    }
}

impl AsyncWrite for Watched<'_> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_interim(cx))?;
        self.watch.note(Pin::new(&mut *self.stream).poll_write_vectored(cx, bufs))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// hyper calls this only once its own buffer is empty.
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.watch.flushed.set(true);
        ready!(self.poll_interim(cx))?;
        // TLS holds the last of an answer back, and may stall here.
        let flush = Pin::new(&mut *self.stream).poll_flush(cx);
        let has_waited = flush.is_pending() || self.watch.blocked_since.get().is_some();
        if has_waited { self.watch.note(flush) } else { flush }
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream).poll_shutdown(cx)
    }
}
