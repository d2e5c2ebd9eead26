//! A simulated connection: a bounded, delayed pipe in each direction.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::net::IpAddr;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep};

use super::life::Life;

/// From one host to another.
pub(super) type Link = (IpAddr, IpAddr);

enum Segment {
    Data(Bytes),
    End,
    Reset,
}

pub(super) struct Pipe {
    pub(super) link: Link,
    /// Each with the time of its arrival.
    segments: VecDeque<(Instant, Segment)>,
    room_bytes: usize,
    /// Why writes fail, once they do.
    refusal: Option<io::ErrorKind>,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

impl Pipe {
    pub(super) fn new(link: Link, room_bytes: usize) -> Self {
        Self {
            link,
            segments: VecDeque::new(),
            room_bytes,
            refusal: None,
            reader: None,
            writer: None,
        }
    }

    pub(super) fn wake(&mut self) {
        self.reader.take().into_iter().chain(self.writer.take()).for_each(Waker::wake);
    }

    /// Loses what has not arrived by now.
    pub(super) fn reset(&mut self) {
        let now = Instant::now();
        self.segments.retain(|(arrival, _)| *arrival <= now);
        self.segments.push_back((now, Segment::Reset));
        self.refusal = Some(io::ErrorKind::ConnectionReset);
        self.wake();
    }

    fn send(&mut self, arrival: Instant, segment: Segment) {
        let arrival = self.segments.back().map_or(arrival, |(before, _)| arrival.max(*before));
        self.segments.push_back((arrival, segment));
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }
}

pub(super) struct End {
    life: Rc<Life>,
    incoming: Rc<RefCell<Pipe>>,
    outgoing: Rc<RefCell<Pipe>>,
    timer: Option<Pin<Box<Sleep>>>,
}

impl End {
    pub(super) fn new(
        life: Rc<Life>,
        incoming: Rc<RefCell<Pipe>>,
        outgoing: Rc<RefCell<Pipe>>,
    ) -> Self {
        Self { life, incoming, outgoing, timer: None }
    }

    /// `len`, or now and then less, but never nothing.
    fn shorten(&self, len: usize) -> usize {
        let mut rng = self.life.universe.rng();
        if len > 1 && rng.u8(..8) == 0 { rng.usize(1..len) } else { len }
    }

    fn close(&self) {
        let mut pipe = self.outgoing.borrow_mut();
        if pipe.refusal.is_none() {
            pipe.refusal = Some(io::ErrorKind::BrokenPipe);
            pipe.send(Instant::now() + self.life.universe.network_delay(), Segment::End);
        }
    }
}

impl AsyncRead for End {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        this.life.check_alive()?;
        let wanted = this.shorten(buf.remaining());
        let mut pipe = this.incoming.borrow_mut();
        let blocked_since = this.life.universe.fabric.blocked_since(pipe.link);
        let is_held = |arrival: Instant| blocked_since.is_some_and(|since| arrival >= since);
        let mut taken = 0;
        while taken < wanted {
            match pipe.segments.front_mut() {
                Some((arrival, Segment::Data(data)))
                    if *arrival <= Instant::now() && !is_held(*arrival) =>
                {
                    let len = data.len().min(wanted - taken);
                    buf.put_slice(&data[..len]);
                    data.advance(len);
                    taken += len;
                    if data.is_empty() {
                        pipe.segments.pop_front();
                    }
                }
                _ if taken > 0 => break,
                Some((arrival, segment)) if !is_held(*arrival) => {
                    let arrival = *arrival;
                    if arrival <= Instant::now() {
                        return Poll::Ready(match segment {
                            Segment::Reset => Err(io::ErrorKind::ConnectionReset.into()),
                            _ => Ok(()),
                        });
                    }
                    pipe.reader = Some(cx.waker().clone());
                    ready!(
                        this.timer
                            .insert(Box::pin(tokio::time::sleep_until(arrival)))
                            .as_mut()
                            .poll(cx)
                    );
                }
                _ => {
                    pipe.reader = Some(cx.waker().clone());
                    return Poll::Pending;
                }
            }
        }
        pipe.room_bytes += taken;
        if let Some(writer) = pipe.writer.take() {
            writer.wake();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for End {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.life.check_alive()?;
        let mut pipe = self.outgoing.borrow_mut();
        let offered: usize = bufs.iter().map(|buf| buf.len()).sum();
        if let Some(refusal) = pipe.refusal {
            // The news that the other end is gone does not cross a partition.
            if self.life.universe.fabric.blocked_since((pipe.link.1, pipe.link.0)).is_some() {
                return Poll::Ready(Ok(offered));
            }
            return Poll::Ready(Err(refusal.into()));
        }
        if offered == 0 {
            return Poll::Ready(Ok(0));
        }
        if pipe.room_bytes == 0 {
            pipe.writer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let len = self.shorten(offered.min(pipe.room_bytes));
        let mut data = Vec::with_capacity(len);
        for buf in bufs {
            data.extend_from_slice(&buf[..buf.len().min(len - data.len())]);
        }
        pipe.room_bytes -= len;
        *self.life.universe.fabric.bytes_sent.borrow_mut().entry(pipe.link).or_default() +=
            len as u64;
        pipe.send(Instant::now() + self.life.universe.network_delay(), Segment::Data(data.into()));
        Poll::Ready(Ok(len))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.close();
        Poll::Ready(Ok(()))
    }
}

impl Drop for End {
    fn drop(&mut self) {
        self.close();
        let mut incoming = self.incoming.borrow_mut();
        incoming.refusal.get_or_insert(io::ErrorKind::BrokenPipe);
        incoming.wake();
    }
}
