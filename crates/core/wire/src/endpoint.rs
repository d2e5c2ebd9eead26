//! One reactor's door to the cluster: it listens, admits and connects.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use shoal_io::{Address, Host, Listener, Stream, Task};
use tokio::sync::{Semaphore, mpsc};

use crate::handshake::Session;
use crate::hello::{Hello, Verdict};
use crate::switchboard::{Knock, Line, Listing};
use crate::tls::{self, Tls};
use crate::{Connection, Credential, Error, Identity, Mode, Service};

/// How long a connection and its handshake may take, at either end.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The most handshakes that a listener has under way. Further streams wait to be accepted.
pub const HANDSHAKES_MAX: usize = 256;
/// The most connections that wait for one [`Acceptor`]. Further ones are refused.
const BACKLOG_MAX: usize = 1024;

/// Makes and accepts connections with one credential. Cheap to clone; it stays on its thread.
///
/// It listens until the last clone and the last [`Acceptor`] are dropped. Connections outlive it.
#[derive(Clone)]
pub struct Endpoint {
    door: Rc<Door>,
    listeners: Rc<RefCell<Vec<Task<()>>>>,
}

struct Door {
    host: Host,
    credential: Credential,
    mode: Mode,
    tls: Tls,
    services: RefCell<BTreeMap<Service, mpsc::Sender<Connection>>>,
}

impl Endpoint {
    /// An endpoint that listens nowhere yet.
    pub fn new(host: &Host, credential: Credential, mode: Mode) -> Self {
        let (host, tls) = (host.clone(), Tls::new(&credential));
        let door = Door { host, credential, mode, tls, services: RefCell::default() };
        Self { door: Rc::new(door), listeners: Rc::default() }
    }

    /// The host that it runs on.
    pub fn host(&self) -> &Host {
        &self.door.host
    }

    /// Who it is to its peers.
    pub fn identity(&self) -> &Identity {
        self.door.credential.identity()
    }

    /// Starts to listen, and returns the address with the port that was really taken. Connections
    /// from this process to exactly that address use no socket.
    pub fn listen(&self, address: Address) -> io::Result<Address> {
        let Door { host, credential, .. } = &*self.door;
        let listener = host.net().listen(address)?;
        let address = listener.local_address();
        let listing = Listing::new(host, address, credential.clone());
        self.listeners.borrow_mut().extend([
            host.spawn(self.door.clone().accept_streams(listener)),
            host.spawn(self.door.clone().accept_knocks(listing)),
        ]);
        Ok(address)
    }

    /// Offers a service until the acceptor is dropped, or a later one takes its place.
    pub fn accept(&self, service: Service) -> Acceptor {
        let (sender, connections) = mpsc::channel(BACKLOG_MAX);
        self.door.services.borrow_mut().insert(service, sender);
        Acceptor { connections, _endpoint: self.clone() }
    }

    /// Connects to a node, or fails within [`CONNECT_TIMEOUT`].
    pub async fn connect(&self, address: Address, service: Service) -> Result<Connection, Error> {
        // Boxed, or the handshake's state would swell every future that might connect.
        let connecting = Box::pin(self.door.connect(address, service));
        self.host().timeout(CONNECT_TIMEOUT, connecting).await.map_err(|_| Error::TimedOut)?
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint").field("identity", self.identity()).finish_non_exhaustive()
    }
}

/// The incoming connections of one service.
#[derive(Debug)]
pub struct Acceptor {
    connections: mpsc::Receiver<Connection>,
    _endpoint: Endpoint,
}

impl Acceptor {
    /// The next authenticated connection. Safe to cancel.
    pub async fn next(&mut self) -> Connection {
        match self.connections.recv().await {
            Some(connection) => connection,
            None => std::future::pending().await,
        }
    }
}

impl Door {
    async fn connect(&self, address: Address, service: Service) -> Result<Connection, Error> {
        if let Some(line) = Line::to(&self.host, address) {
            let (peer, taker) = line.connect(&self.host, &self.credential, service).await?;
            return Ok(Connection::in_process(peer, taker));
        }
        let stream = self.host.net().connect(address).await?;
        let mut session = Session::client(stream, self.tls.client(&self.host)?).await?;
        session.write_hello(&Hello::request(service, self.mode)).await?;
        let answer = session.read_hello().await?;
        answer.outcome(service)?;
        Ok(Connection::over_network(&self.host, session, answer.mode(self.mode)))
    }

    async fn accept_streams(self: Rc<Self>, listener: Listener) {
        let handshakes = Arc::new(Semaphore::new(HANDSHAKES_MAX));
        while let Ok(permit) = handshakes.clone().acquire_owned().await {
            let stream = match listener.accept().await {
                Ok(stream) => stream,
                Err(error) => return tracing::error!(?listener, "no longer listening: {error}"),
            };
            let (door, from) = (self.clone(), stream.peer_address());
            let handshake = async move {
                let admitted = door.host.timeout(CONNECT_TIMEOUT, door.admit_stream(stream)).await;
                if let Err(error) = admitted.unwrap_or(Err(Error::TimedOut)) {
                    match error {
                        Error::NotAuthenticated(_) => tracing::warn!(%from, "turned away: {error}"),
                        _ => tracing::debug!(%from, "handshake failed: {error}"),
                    }
                }
                drop(permit);
            };
            self.host.spawn(handshake).detach();
        }
    }

    async fn admit_stream(&self, stream: Stream) -> Result<(), Error> {
        let mut session = match Session::server(stream, self.tls.server(&self.host)?).await {
            Ok(session) => session,
            Err((error, socket)) => {
                socket.finish().await;
                return Err(error);
            }
        };
        let request = session.read_hello().await?;
        let place = (request.judge(&session.peer))
            .and_then(|service| self.reserve(service).ok_or(Verdict::NotServed));
        let verdict = place.as_ref().err().copied().unwrap_or(Verdict::Accepted);
        session.write_hello(&Hello::answer(verdict, self.mode)).await?;
        match place {
            Ok(place) => {
                place.send(Connection::over_network(&self.host, session, request.mode(self.mode)));
            }
            Err(verdict) => tracing::debug!(peer = %session.peer, ?verdict, "turned away"),
        }
        Ok(())
    }

    async fn accept_knocks(self: Rc<Self>, mut listing: Listing) {
        while let Some(Knock { credential, service, taker, answer }) = listing.next().await {
            let _ = answer.send(self.admit_knock(&credential, service).map(|place| {
                place.send(Connection::in_process(credential.identity().clone(), taker));
            }));
        }
    }

    fn admit_knock(&self, credential: &Credential, service: Service) -> Result<Place, Error> {
        let trust = self.credential.trusts(credential, tls::now(&self.host));
        trust.map_err(|error| tls::refusing_ours(tls::fault(error)))?;
        if !service.admits(credential.identity()) {
            return Err(service.forbidden());
        }
        self.reserve(service).ok_or(Error::NotServed(service))
    }

    fn reserve(&self, service: Service) -> Option<Place> {
        self.services.borrow().get(&service)?.clone().try_reserve_owned().ok()
    }
}

/// A place in an acceptor's backlog.
type Place = mpsc::OwnedPermit<Connection>;
