//! Watch and notify: hints between the clients that share an object.
//!
//! A notice makes things prompt, and nothing may rest on it. It can be missed, which shows as
//! [`Event::Gap`], and it can arrive twice.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use shoal_ops::request::ClientId;
use shoal_ops::watch::{Call, REPLY_BYTES_MAX, Response, WatcherId};
use shoal_ops::{ObjectName, limits};
use shoal_placement::PoolId;
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use crate::backend::Backend;
use crate::{Error, Namespace};

/// For each client. Every watch keeps a call waiting, and must leave room for the other calls.
pub(crate) const WATCHES_MAX: usize = shoal_wire::CALLS_MAX / 2;
const EVENTS_QUEUED_MAX: usize = 64;
const RETRY_DELAY: Duration = Duration::from_millis(250);
const LEAVE_TIME_MAX: Duration = Duration::from_secs(1);

/// A subscription to the notices of one object. Dropping it ends it.
pub struct Watch {
    events: mpsc::Receiver<Event>,
    overflowed: Rc<Cell<bool>>,
}

#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    Notice(Notice),
    /// Notices may have been missed. The watch stands again, so what is read now is not stale.
    Gap,
}

/// Dropping it gives an empty reply.
#[derive(Debug)]
pub struct Notice {
    pub payload: Bytes,
    pub from: ClientId,
    replier: Replier,
}

#[derive(Debug)]
struct Replier {
    call: Option<Call>,
    outbox: mpsc::Sender<Call>,
}

impl Notice {
    /// Only the first 4 KiB are sent.
    pub fn reply(mut self, bytes: Bytes) {
        if let Some(Call::Reply { reply, .. }) = &mut self.replier.call {
            *reply = bytes.slice(..bytes.len().min(REPLY_BYTES_MAX));
        }
    }
}

impl Drop for Replier {
    fn drop(&mut self) {
        // With the outbox full, the notifier times out.
        self.call.take().into_iter().for_each(|call| drop(self.outbox.try_send(call)));
    }
}

impl Watch {
    /// Safe to cancel.
    pub async fn next(&mut self) -> Event {
        if self.overflowed.take() {
            return Event::Gap;
        }
        match self.events.recv().await {
            Some(event) => event,
            // The reactor that served it is gone.
            None => std::future::pending().await,
        }
    }
}

impl Namespace {
    /// Subscribes to an object, which need not exist. The watch outlives new terms and broken
    /// connections. A client that is dead or frozen stops being a watcher within six seconds.
    pub async fn watch(&self, name: impl AsRef<[u8]>) -> Result<Watch, Error> {
        let topic = self.topic(name.as_ref())?;
        let (host, slots) = (self.backend.host(), self.backend.watch_slots());
        let taken = WATCHES_MAX - slots.available_permits();
        limits::at_most("the number of this client's watches", taken + 1, WATCHES_MAX)?;
        let slot = slots.clone().try_acquire_owned().expect("one is free");
        let watcher = WatcherId(self.backend.id(), host.random_u64());
        let Response::Joined { session } =
            topic.call(Call::Poll { watcher, session: 0, seen: 0 }).await?
        else {
            return Err(misanswered());
        };
        let ((sender, events), overflowed) = (mpsc::channel(EVENTS_QUEUED_MAX), Rc::default());
        let watch = Watch { events, overflowed: Rc::clone(&overflowed) };
        let keeper = Keeper { topic, watcher, events: sender, overflowed, _slot: slot };
        host.spawn(keeper.run(session)).detach();
        Ok(watch)
    }

    /// Sends up to 16 KiB to every watch of the object, this client's too, and waits up to
    /// `timeout`, at most 30 s. Returns each one's reply, or `None` if it gave none. Just after
    /// the object's primary has changed, watches that have yet to return are left out.
    pub async fn notify(
        &self,
        name: impl AsRef<[u8]>,
        payload: Bytes,
        timeout: Duration,
    ) -> Result<Vec<(ClientId, Option<Bytes>)>, Error> {
        let call = Call::Notify { from: self.backend.id(), payload, timeout };
        self.topic(name.as_ref())?.ask_watchers(call).await
    }

    /// The client of each watch that a notice would reach.
    pub async fn watchers(&self, name: impl AsRef<[u8]>) -> Result<Vec<ClientId>, Error> {
        let all = self.topic(name.as_ref())?.ask_watchers(Call::Watchers).await?;
        Ok(all.into_iter().map(|(client, _)| client).collect())
    }

    fn topic(&self, name: &[u8]) -> Result<Topic, Error> {
        Ok(Topic { backend: self.backend.clone(), pool: self.pool, object: self.object(name)? })
    }
}

fn misanswered() -> Error {
    Error::Unavailable("the reply to a watch call does not fit it".into())
}

struct Topic {
    backend: Rc<dyn Backend>,
    pool: PoolId,
    object: ObjectName,
}

impl Topic {
    async fn call(&self, call: Call) -> Result<Response, Error> {
        call.check()?;
        self.backend.watch(self.pool, self.object.clone(), call).await
    }

    async fn ask_watchers(&self, call: Call) -> Result<Vec<(ClientId, Option<Bytes>)>, Error> {
        match self.call(call).await? {
            Response::Watchers(all) => Ok(all),
            _ => Err(misanswered()),
        }
    }
}

/// Keeps a watch alive, whether or not its owner is looking.
struct Keeper {
    topic: Topic,
    watcher: WatcherId,
    events: mpsc::Sender<Event>,
    overflowed: Rc<Cell<bool>>,
    _slot: OwnedSemaphorePermit,
}

impl Keeper {
    async fn run(self, session: u64) {
        let (outbox, mut replies) = mpsc::channel(2 * EVENTS_QUEUED_MAX);
        let host = self.topic.backend.host();
        let polling = async {
            tokio::select! {
                biased;
                () = self.events.closed() => {}
                () = self.poll(session, outbox) => {}
            }
        };
        // It ends with the last notice, so that replies given before the end still go out.
        let replying = async {
            while let Some(reply) = replies.recv().await {
                drop(self.topic.call(reply).await);
            }
        };
        let overdue = async {
            self.events.closed().await;
            host.sleep(LEAVE_TIME_MAX).await;
        };
        tokio::select! {
            biased;
            _ = async { tokio::join!(biased; polling, replying) } => {}
            () = overdue => {}
        }
        drop(host.timeout(LEAVE_TIME_MAX, self.topic.call(Call::Leave(self.watcher))).await);
    }

    async fn poll(&self, mut session: u64, outbox: mpsc::Sender<Call>) {
        let (watcher, mut seen) = (self.watcher, 0);
        loop {
            match self.topic.call(Call::Poll { watcher, session, seen }).await {
                Ok(Response::Nothing) => {}
                Ok(Response::Unknown) => session = 0,
                Ok(Response::Joined { session: new }) => {
                    (session, seen) = (new, 0);
                    self.deliver(Event::Gap);
                }
                Ok(Response::Notice { number, from, payload }) => {
                    seen = number;
                    let call =
                        Call::Reply { watcher, session, notice: number, reply: Bytes::new() };
                    let replier = Replier { call: Some(call), outbox: outbox.clone() };
                    self.deliver(Event::Notice(Notice { payload, from, replier }));
                }
                Ok(Response::Watchers(_)) | Err(_) => {
                    self.topic.backend.host().sleep(RETRY_DELAY).await;
                }
            }
        }
    }

    fn deliver(&self, event: Event) {
        if let Err(refused) = self.events.try_send(event) {
            self.overflowed.set(true);
            if let Event::Notice(mut unseen) = refused.into_inner() {
                unseen.replier.call = None;
            }
        }
    }
}
