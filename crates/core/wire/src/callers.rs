//! One [`Caller`] for each address, made on demand and made again after a break.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;
use shoal_io::{Address, Task};
use tokio::sync::Notify;

use crate::{Body, Caller, Endpoint, Error, Message, Service};

/// The connections of one endpoint to one service. Cheap to clone.
///
/// It neither retries nor backs off: each use after a failure makes one new attempt.
#[derive(Clone, Debug)]
pub struct Callers {
    endpoint: Endpoint,
    service: Service,
    attempts: Rc<RefCell<BTreeMap<Address, Attempt>>>,
}

/// A task makes the connection, so that it goes ahead whichever of those waiting give up.
#[derive(Debug)]
struct Attempt {
    outcome: Rc<Outcome>,
    _task: Task<()>,
}

impl Drop for Attempt {
    fn drop(&mut self) {
        self.outcome.settle(Err(Error::Closed));
    }
}

/// What came of an attempt, for all who wait on it.
#[derive(Debug, Default)]
struct Outcome {
    made: OnceCell<Result<Caller, Error>>,
    settled: Notify,
}

impl Outcome {
    fn settle(&self, made: Result<Caller, Error>) {
        let _ = self.made.set(made);
        self.settled.notify_waiters();
    }

    fn has_failed(&self) -> bool {
        self.made.get().is_some_and(|made| made.as_ref().map_or(true, Caller::is_closed))
    }
}

impl Callers {
    /// A pool with no connections yet.
    pub fn new(endpoint: Endpoint, service: Service) -> Self {
        Self { endpoint, service, attempts: Rc::default() }
    }

    /// The caller for `address`. All who ask while it is being made share one attempt.
    pub async fn get(&self, address: Address) -> Result<Caller, Error> {
        let known = self.attempts.borrow().get(&address).map(|known| known.outcome.clone());
        let outcome =
            known.filter(|known| !known.has_failed()).unwrap_or_else(|| self.attempt(address));
        loop {
            match outcome.made.get() {
                Some(made) => return made.clone(),
                None => outcome.settled.notified().await,
            }
        }
    }

    /// [`get`](Self::get), then [`Caller::call`].
    pub async fn call(
        &self,
        address: Address,
        kind: u16,
        head: Bytes,
        body: Body,
    ) -> Result<Message, Error> {
        self.get(address).await?.call(kind, head, body).await
    }

    /// Closes the connection to `address`, or gives up making it, and fails all who wait on it.
    /// For a peer that has gone silent, or is known to be down.
    pub fn close(&self, address: Address) {
        let attempt = self.attempts.borrow_mut().remove(&address);
        if let Some(Ok(caller)) = attempt.and_then(|attempt| attempt.outcome.made.get().cloned()) {
            caller.close();
        }
    }

    fn attempt(&self, address: Address) -> Rc<Outcome> {
        let (endpoint, service) = (self.endpoint.clone(), self.service);
        let outcome = Rc::<Outcome>::default();
        let report = outcome.clone();
        let task = self.endpoint.host().spawn(async move {
            let connection = endpoint.connect(address, service).await;
            report.settle(connection.map(|made| Caller::new(endpoint.host(), made)));
        });
        let mut attempts = self.attempts.borrow_mut();
        attempts.retain(|_, attempt| !attempt.outcome.has_failed());
        attempts.insert(address, Attempt { outcome: outcome.clone(), _task: task });
        outcome
    }
}
