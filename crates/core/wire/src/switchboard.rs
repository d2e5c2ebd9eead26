//! Finds the listeners of this process, so that a connection to one needs no socket.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use shoal_io::{Address, Host};
use tokio::sync::{mpsc, oneshot};

use crate::link::Taker;
use crate::{Credential, Error, HANDSHAKES_MAX, Identity, Service, tls};

#[derive(Default)]
struct Switchboard(Mutex<BTreeMap<Address, Line>>);

impl Switchboard {
    fn of(host: &Host) -> Arc<Self> {
        host.net().process().slot()
    }

    fn lines(&self) -> MutexGuard<'_, BTreeMap<Address, Line>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A request for a connection, on its way to the listener's reactor.
pub(crate) struct Knock {
    pub(crate) credential: Credential,
    pub(crate) service: Service,
    pub(crate) taker: Taker,
    pub(crate) answer: oneshot::Sender<Result<(), Error>>,
}

/// The way to one listener.
#[derive(Clone)]
pub(crate) struct Line {
    credential: Credential,
    knocks: mpsc::Sender<Knock>,
}

impl Line {
    pub(crate) fn to(host: &Host, address: Address) -> Option<Self> {
        Switchboard::of(host).lines().get(&address).cloned()
    }

    /// Makes the checks that a TLS client would, and leaves the listener to make its own.
    pub(crate) async fn connect(
        self,
        host: &Host,
        credential: &Credential,
        service: Service,
    ) -> Result<(Identity, Taker), Error> {
        let trust = credential.trusts(&self.credential, tls::now(host));
        trust.map_err(|error| tls::refusing_theirs(tls::fault(error)))?;
        let peer @ Identity::Node(_) = self.credential.identity() else {
            return Err(tls::not_a_node());
        };
        let ([ours, taker], (answer, answered)) = (Taker::pair(), oneshot::channel());
        let knock = Knock { credential: credential.clone(), service, taker, answer };
        self.knocks.send(knock).await.map_err(|_| Error::Refused)?;
        answered.await.map_err(|_| Error::Refused)??;
        Ok((peer.clone(), ours))
    }
}

/// A listener's entry, which is removed when this is dropped.
pub(crate) struct Listing {
    switchboard: Arc<Switchboard>,
    address: Address,
    knocks: mpsc::Receiver<Knock>,
}

impl Listing {
    pub(crate) fn new(host: &Host, address: Address, credential: Credential) -> Self {
        let (switchboard, (sender, knocks)) =
            (Switchboard::of(host), mpsc::channel(HANDSHAKES_MAX));
        switchboard.lines().insert(address, Line { credential, knocks: sender });
        Self { switchboard, address, knocks }
    }

    pub(crate) async fn next(&mut self) -> Option<Knock> {
        self.knocks.recv().await
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        self.knocks.close();
        // A successor may already have the address; its line is open, and stays.
        let mut lines = self.switchboard.lines();
        if lines.get(&self.address).is_some_and(|line| line.knocks.is_closed()) {
            lines.remove(&self.address);
        }
    }
}
