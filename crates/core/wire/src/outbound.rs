//! From queued messages to the socket: one task for each connection.
//!
//! The first message of a burst wakes the task, which runs after the tasks that were ready
//! already. All that they queued then leaves in one write.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::IoSlice;
use std::rc::Rc;
use std::time::Duration;

use shoal_io::{Buffer, Host};

use crate::frame::Batch;
use crate::link::{Side, Taker, weight};
use crate::record::{Sealer, sealed_len};
use crate::socket::Socket;
use crate::{Error, Mode};

/// A batch takes no further message once it weighs this much.
const BATCH_BYTES: usize = 1 << 20;
/// The most that is sealed for one write, so that the kernel finds it in the cache.
const SEALED_WRITE_BYTES: usize = 256 << 10;
/// How long a closed connection keeps trying to deliver what was sent before.
const LINGER: Duration = Duration::from_secs(10);

pub(crate) struct Outbound {
    pub(crate) socket: Rc<Socket>,
    /// Absent in [`Mode::Crc`].
    pub(crate) sealer: Option<Sealer>,
}

impl Outbound {
    pub(crate) async fn run(mut self, host: Host, taker: Taker) {
        let side = &taker.0;
        let work = async {
            match self.pump(&host, side).await {
                Ok(()) => self.socket.finish().await,
                Err(error) => side.end(error),
            }
        };
        let patience = async {
            side.ended().await;
            host.sleep(LINGER).await;
        };
        tokio::select! {
            biased;
            () = work => {}
            () = patience => {}
        }
    }

    /// Writes until the link has ended and its queue is empty.
    async fn pump(&mut self, host: &Host, side: &Side) -> Result<(), Error> {
        let mode = if self.sealer.is_some() { Mode::Secure } else { Mode::Crc };
        let (mut taken, mut batch) = (VecDeque::new(), Batch::default());
        while poll_fn(|cx| side.poll_take(cx, &mut taken)).await.is_ok() {
            while !taken.is_empty() {
                let mut batch_weight = 0;
                while let Some(message) = taken.pop_front_if(|_| batch_weight < BATCH_BYTES) {
                    batch_weight += weight(&message);
                    batch.push(message, mode);
                }
                self.write(host, &batch, side.patience()).await?;
                batch.clear();
                side.release(batch_weight);
            }
        }
        Ok(())
    }

    async fn write(
        &mut self,
        host: &Host,
        batch: &Batch,
        patience: Option<Duration>,
    ) -> Result<(), Error> {
        let write_all = async |mut slices: &mut [IoSlice<'_>]| {
            while !slices.is_empty() {
                let write = self.socket.write_some(slices);
                let count = match patience {
                    Some(limit) => host.timeout(limit, write).await.map_err(|_| Error::Stalled)?,
                    None => write.await,
                };
                IoSlice::advance_slices(&mut slices, count?);
            }
            Ok(())
        };
        let mut slices = &mut batch.slices()[..];
        let Some(sealer) = &mut self.sealer else {
            return write_all(slices).await;
        };
        let len = slices.iter().map(|slice| slice.len()).sum();
        let mut sealed = Buffer::new(sealed_len(len).min(SEALED_WRITE_BYTES));
        while !slices.is_empty() {
            let len = sealer.seal(&mut slices, &mut sealed)?;
            write_all(&mut [IoSlice::new(&sealed[..len])]).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::io::{self, IoSlice};
    use std::pin::Pin;
    use std::task::{Context, Poll};

    use bytes::Bytes;
    use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf};

    use super::*;
    use crate::Message;
    use crate::inbound::Inbound;

    /// Counts the reads and writes that move bytes.
    struct Counted(DuplexStream, Rc<Cell<usize>>);

    impl Counted {
        fn count<T>(&self, poll: Poll<T>) -> Poll<T> {
            self.1.update(|count| count + usize::from(poll.is_ready()));
            poll
        }
    }

    type Polled<T> = Poll<io::Result<T>>;

    impl AsyncRead for Counted {
        fn poll_read(
            mut self: Pin<&mut Self>,
            cx: &mut Context<'_>,
            space: &mut ReadBuf<'_>,
        ) -> Polled<()> {
            let poll = Pin::new(&mut self.0).poll_read(cx, space);
            self.count(poll)
        }
    }

    impl AsyncWrite for Counted {
        fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Polled<usize> {
            self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
        }

        fn poll_write_vectored(
            mut self: Pin<&mut Self>,
            cx: &mut Context<'_>,
            slices: &[IoSlice<'_>],
        ) -> Polled<usize> {
            let poll = Pin::new(&mut self.0).poll_write_vectored(cx, slices);
            self.count(poll)
        }

        fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Polled<()> {
            Poll::Ready(Ok(()))
        }

        fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Polled<()> {
            Poll::Ready(Ok(()))
        }
    }

    #[test]
    fn other_tasks_get_their_turn_while_bulk_data_moves() {
        shoal_io::block_on(|host| async move {
            let (near, far) = tokio::io::duplex(32 << 20);
            let [ours, theirs] = Taker::pair();
            let outbound = Outbound { socket: Rc::new(Socket::new(near)), sealer: None };
            let _writer = host.spawn(outbound.run(host.clone(), theirs));
            let message = Message::default().with_body([Bytes::from(vec![7; 100 << 10])]);
            (0..100).for_each(|_| ours.0.send(message.clone(), None));
            while ours.0.queued() > 0 {
                host.yield_now().await;
            }

            let received = Rc::new(Cell::new(0));
            let (mut inbound, count) =
                (Inbound::new(Rc::new(Socket::new(far)), None), received.clone());
            let _reader = host.spawn(async move {
                while poll_fn(|cx| inbound.poll_message(cx)).await.is_ok() {
                    count.update(|count| count + 1);
                }
            });
            while received.get() < 100 {
                let before = received.get();
                host.yield_now().await;
                assert!(received.get() - before <= 12, "{} in one go", received.get() - before);
            }
        });
    }

    #[test]
    fn small_messages_share_one_write_and_one_read_and_a_large_one_is_announced() {
        shoal_io::block_on(|host| async move {
            let (near, far) = tokio::io::duplex(1 << 20);
            let (writes, reads) = (Rc::<Cell<usize>>::default(), Rc::<Cell<usize>>::default());
            let [ours, theirs] = Taker::pair();
            let socket = Rc::new(Socket::new(Counted(near, writes.clone())));
            let _writer = host.spawn(Outbound { socket, sealer: None }.run(host.clone(), theirs));
            let mut inbound = Inbound::new(Rc::new(Socket::new(Counted(far, reads.clone()))), None);
            host.yield_now().await;

            let message =
                |id| Message { id, ..Message::default() }.with_body([Bytes::from(vec![7; 4096])]);
            for id in 0..15 {
                let side = ours.0.clone();
                host.spawn(async move { side.send(message(id), None) }).detach();
            }
            for id in 0..15 {
                let arrival = poll_fn(|cx| inbound.poll_message(cx)).await;
                assert_eq!(arrival, Ok(crate::Arrival::Whole(message(id))));
            }
            assert_eq!((writes.get(), reads.get()), (1, 1));

            let large = Message::default().with_body([Bytes::from(vec![7; 200_000])]);
            ours.0.send(large.clone(), None);
            for expected in
                [crate::Arrival::Coming { bytes: 200_000 }, crate::Arrival::Whole(large)]
            {
                assert_eq!(poll_fn(|cx| inbound.poll_message(cx)).await, Ok(expected));
            }
        });
    }
}
