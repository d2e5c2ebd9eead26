//! Requests and replies, many at a time, over one connection.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;

use bytes::Bytes;
use shoal_io::Host;
use tokio::sync::{Mutex, Semaphore, oneshot};

use crate::{Body, Connection, Error, Identity, Message, Receiver, Sender};

/// The most calls that await a reply on one connection. Further ones wait their turn.
pub const CALLS_MAX: usize = 4096;

type Waiting = RefCell<BTreeMap<u64, oneshot::Sender<Message>>>;

/// The asking end of a connection. Dropping the last clone closes the connection.
#[derive(Clone)]
pub struct Caller(Rc<Shared>);

struct Shared {
    peer: Identity,
    sender: Sender,
    waiting: Rc<Waiting>,
    last_id: Cell<u64>,
    slots: Semaphore,
    /// A fair queue for room on the connection, so that requests leave in the order of asking.
    turn: Mutex<()>,
}

impl Caller {
    /// Takes over a connection. Messages that answer no pending call are dropped.
    pub fn new(host: &Host, connection: Connection) -> Self {
        let peer = connection.peer().clone();
        let (sender, receiver) = connection.split();
        let waiting = Rc::<Waiting>::default();
        host.spawn(deliver_replies(receiver, waiting.clone())).detach();
        let (last_id, slots, turn) = (Cell::new(0), Semaphore::new(CALLS_MAX), Mutex::new(()));
        Self(Rc::new(Shared { peer, sender, waiting, last_id, slots, turn }))
    }

    /// Sends a request once there is room, and waits for the message that bears its id.
    ///
    /// There is no timeout: drop the future to give up. After that, or after an error other than
    /// [`Error::TooLarge`], the peer may still have acted on the request.
    pub async fn call(&self, kind: u16, head: Bytes, body: Body) -> Result<Message, Error> {
        let Shared { sender, waiting, last_id, slots, turn, .. } = &*self.0;
        let mut request = Message { kind, id: 0, head, body };
        request.check_limits()?;
        let turn = turn.lock().await;
        let _slot = slots.acquire().await.expect("the semaphore is never closed");
        sender.ready().await;
        if sender.is_closed() {
            return Err(sender.closed().await);
        }
        request.id = last_id.get() + 1;
        last_id.set(request.id);
        let (deliver, reply) = oneshot::channel();
        waiting.borrow_mut().insert(request.id, deliver);
        let _forget = Forget { waiting, id: request.id };
        sender.send(request);
        drop(turn);
        match reply.await {
            Ok(reply) => reply.into_reply(),
            Err(_) => Err(sender.closed().await),
        }
    }

    /// Who answers.
    pub fn peer(&self) -> &Identity {
        &self.0.peer
    }

    /// Whether the connection has ended, so that every call fails.
    pub fn is_closed(&self) -> bool {
        self.0.sender.is_closed()
    }

    /// Waits for the connection to end, and says why it did.
    pub async fn closed(&self) -> Error {
        self.0.sender.closed().await
    }

    /// Ends the connection, and fails all pending calls.
    pub fn close(&self) {
        self.0.sender.close();
    }
}

impl fmt::Debug for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Caller").field("peer", self.peer()).finish_non_exhaustive()
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.sender.close();
    }
}

/// Removes a call's entry however the call ends.
struct Forget<'a> {
    waiting: &'a Waiting,
    id: u64,
}

impl Drop for Forget<'_> {
    fn drop(&mut self) {
        self.waiting.borrow_mut().remove(&self.id);
    }
}

async fn deliver_replies(mut receiver: Receiver, waiting: Rc<Waiting>) {
    while let Ok(reply) = receiver.recv().await {
        let call = waiting.borrow_mut().remove(&reply.id);
        if let Some(call) = call {
            let _ = call.send(reply);
        }
    }
    waiting.take();
}
