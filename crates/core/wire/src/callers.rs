//! One [`Caller`] for each address, made on demand and made again after a break.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;
use shoal_io::{Address, Task};
use tokio::sync::watch;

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

/// Empty while the connection is being made.
type Outcome = Option<Result<Caller, Error>>;

/// A task makes the connection, so that it goes ahead whichever of those waiting give up.
#[derive(Debug)]
struct Attempt {
    outcome: watch::Receiver<Outcome>,
    _task: Task<()>,
}

impl Attempt {
    fn has_failed(&self) -> bool {
        self.outcome
            .borrow()
            .as_ref()
            .is_some_and(|made| made.as_ref().map_or(true, Caller::is_closed))
    }
}

impl Callers {
    /// A pool with no connections yet.
    pub fn new(endpoint: Endpoint, service: Service) -> Self {
        Self { endpoint, service, attempts: Rc::default() }
    }

    /// The caller for `address`. All who ask while it is being made share one attempt.
    pub async fn get(&self, address: Address) -> Result<Caller, Error> {
        let known = self
            .attempts
            .borrow()
            .get(&address)
            .filter(|known| !known.has_failed())
            .map(|known| known.outcome.clone());
        let mut outcome = known.unwrap_or_else(|| self.attempt(address));
        let made = outcome.wait_for(Option::is_some).await.ok().and_then(|made| made.clone());
        made.unwrap_or(Err(Error::Closed))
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
        if let Some(Ok(caller)) = attempt.and_then(|attempt| attempt.outcome.borrow().clone()) {
            caller.close();
        }
    }

    fn attempt(&self, address: Address) -> watch::Receiver<Outcome> {
        let (endpoint, service) = (self.endpoint.clone(), self.service);
        let (report, outcome) = watch::channel(None);
        let task = self.endpoint.host().spawn(async move {
            let connection = endpoint.connect(address, service).await;
            let _ = report.send(Some(connection.map(|made| Caller::new(endpoint.host(), made))));
        });
        let mut attempts = self.attempts.borrow_mut();
        attempts.retain(|_, attempt| !attempt.has_failed());
        attempts.insert(address, Attempt { outcome: outcome.clone(), _task: task });
        outcome
    }
}
