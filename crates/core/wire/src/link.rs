//! The queues of one connection, and the fact that it has ended.
//!
//! A link has two sides. Within a process each is a [`Connection`](crate::Connection), perhaps on
//! different threads. Over the network the far side is the task that writes to the socket, on the
//! same thread, so its lock is never contended. Either way backpressure and closing are this code.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::sync::Notify;

use crate::{Error, Message};

/// [`Sender::ready`](crate::Sender::ready) waits while this much is queued.
pub const QUEUE_BYTES_HIGH: usize = 8 << 20;
/// A connection with more than this queued is dropped.
pub const QUEUE_BYTES_MAX: usize = 512 << 20;
/// What a message, and each piece, counts for beyond its bytes, so that empty ones are bounded too.
const MESSAGE_WEIGHT: usize = 128;
const PIECE_WEIGHT: usize = 32;
/// An idle queue keeps room for this many messages.
const IDLE_CAPACITY: usize = 32;

/// What a queued message counts for against the limits.
pub(crate) fn weight(message: &Message) -> usize {
    MESSAGE_WEIGHT + message.head.len() + message.body.len() * PIECE_WEIGHT + message.body_len()
}

/// Kept for as long as a message takes up memory on the sending side.
pub(crate) type Deposit = Box<dyn Send>;

#[derive(Default)]
struct Link {
    /// Indexed by the side that sends.
    ways: [Way; 2],
    /// Why the link ended, and which side ended it.
    end: OnceLock<(Error, usize)>,
    ended: Notify,
}

#[derive(Default)]
struct Way {
    queue: Mutex<Queue>,
    /// Of messages sent and not yet released; some have already left `queue`.
    weight: AtomicUsize,
    room: Notify,
    /// How long the network may take nothing of what waits.
    patience: OnceLock<Duration>,
}

#[derive(Default)]
struct Queue {
    messages: VecDeque<Message>,
    /// Taken by the first message of a burst, so that a burst costs one wake-up.
    taker: Option<Waker>,
    /// The weight of all that was ever sent, and of all that was ever released.
    sent: u64,
    released: u64,
    /// Each with what `released` must reach.
    deposits: VecDeque<(u64, Deposit)>,
}

impl Queue {
    fn discard(&mut self) {
        (self.messages, self.deposits) = Default::default();
    }
}

impl Way {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One side of a link.
#[derive(Clone)]
pub(crate) struct Side {
    link: Arc<Link>,
    index: usize,
}

/// A side in the hands of whoever takes its messages. Dropping it ends the link.
pub(crate) struct Taker(pub(crate) Side);

impl Taker {
    pub(crate) fn pair() -> [Self; 2] {
        let link = Arc::<Link>::default();
        [0, 1].map(|index| Self(Side { link: link.clone(), index }))
    }
}

impl Drop for Taker {
    fn drop(&mut self) {
        self.0.end(Error::Closed);
        self.0.incoming().queue().discard();
    }
}

impl Side {
    fn outgoing(&self) -> &Way {
        &self.link.ways[self.index]
    }

    fn incoming(&self) -> &Way {
        &self.link.ways[1 - self.index]
    }

    pub(crate) fn send(&self, message: Message, deposit: Option<Deposit>) {
        let (way, weight) = (self.outgoing(), weight(&message));
        let mut queue = way.queue();
        if self.error().is_some() {
            return;
        }
        if way.weight.fetch_add(weight, Ordering::SeqCst) + weight > QUEUE_BYTES_MAX {
            // End first: no other sender may queue a message behind the gap.
            let _ = self.link.end.set((Error::Overflow, self.index));
            queue.discard();
            drop(queue);
            tracing::warn!("dropping a connection: {}", Error::Overflow);
            return self.end(Error::Overflow);
        }
        queue.messages.push_back(message);
        queue.sent += weight as u64;
        let sent = queue.sent;
        queue.deposits.extend(deposit.map(|deposit| (sent, deposit)));
        let taker = queue.taker.take();
        drop(queue);
        if let Some(taker) = taker {
            taker.wake();
        }
    }

    /// The weight of what this side has sent and the other has not released.
    pub(crate) fn queued(&self) -> usize {
        self.outgoing().weight.load(Ordering::SeqCst)
    }

    pub(crate) fn set_patience(&self, patience: Duration) {
        let _ = self.outgoing().patience.set(patience);
    }

    /// That of the other side, whose messages this one takes.
    pub(crate) fn patience(&self) -> Option<Duration> {
        self.incoming().patience.get().copied()
    }

    pub(crate) async fn ready(&self) {
        let is_ready = || self.queued() < QUEUE_BYTES_HIGH || self.error().is_some();
        wait_until(&self.outgoing().room, is_ready).await;
    }

    /// Moves all that the other side has sent into `taken`, which is empty. What was sent before
    /// the other side ended the link is still given; after this side ended it, nothing is.
    pub(crate) fn poll_take(
        &self,
        cx: &mut Context<'_>,
        taken: &mut VecDeque<Message>,
    ) -> Poll<Result<(), Error>> {
        debug_assert!(taken.is_empty());
        self.check_not_ended_here()?;
        let mut queue = self.incoming().queue();
        if !queue.messages.is_empty() {
            std::mem::swap(&mut queue.messages, taken);
            return Poll::Ready(Ok(()));
        }
        if let Some(error) = self.error() {
            return Poll::Ready(Err(error.clone()));
        }
        queue.messages.shrink_to(IDLE_CAPACITY);
        queue.deposits.shrink_to(IDLE_CAPACITY);
        taken.shrink_to(IDLE_CAPACITY);
        queue.taker = Some(cx.waker().clone());
        Poll::Pending
    }

    /// Gives the other side back the room of messages that were taken and are now dealt with.
    pub(crate) fn release(&self, weight: usize) {
        let way = self.incoming();
        let mut queue = way.queue();
        queue.released += weight as u64;
        let released = queue.released;
        while queue.deposits.pop_front_if(|(due, _)| *due <= released).is_some() {}
        drop(queue);
        let before = way.weight.fetch_sub(weight, Ordering::SeqCst);
        if before >= QUEUE_BYTES_HIGH && before - weight < QUEUE_BYTES_HIGH {
            way.room.notify_waiters();
        }
    }

    /// Ends the link. The first cause stands.
    pub(crate) fn end(&self, cause: Error) {
        let _ = self.link.end.set((cause, self.index));
        for way in &self.link.ways {
            let taker = way.queue().taker.take();
            if let Some(taker) = taker {
                taker.wake();
            }
            way.room.notify_waiters();
        }
        self.link.ended.notify_waiters();
    }

    pub(crate) fn error(&self) -> Option<&Error> {
        self.link.end.get().map(|(cause, _)| cause)
    }

    pub(crate) fn check_not_ended_here(&self) -> Result<(), Error> {
        match self.link.end.get() {
            Some((cause, side)) if *side == self.index => Err(cause.clone()),
            _ => Ok(()),
        }
    }

    pub(crate) async fn ended(&self) -> Error {
        wait_until(&self.link.ended, || self.error().is_some()).await;
        self.error().expect("the link has ended").clone()
    }
}

async fn wait_until(change: &Notify, condition: impl Fn() -> bool) {
    while !condition() {
        // It hears `notify_waiters` from its creation, so no change slips in after the check.
        let changed = change.notified();
        if !condition() {
            changed.await;
        }
    }
}
