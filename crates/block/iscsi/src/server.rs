//! What a gateway's connections share, and the life of each.

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use shoal_client::Client;
use shoal_io::Host;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use crate::input::Input;
use crate::output::Output;
use crate::unit::Units;
use crate::{Catalog, Error, login, session};

const CONNECTIONS_MAX: usize = 1024;
/// Of those, the ones that have proved nothing: logins and discovery sessions.
const STRANGERS_MAX: usize = 256;
const STRANGER_TIME_MAX: Duration = Duration::from_secs(60);
/// For the commands at work, of all connections.
const MEMORY_BYTES: usize = 256 << 20;
/// For data that came with commands which still wait for that memory.
const ARRIVALS_BYTES: usize = 128 << 20;
/// For an initiator to send the rest of a PDU, or to take one batch of replies.
pub(crate) const STALL_TIME_MAX: Duration = Duration::from_secs(30);

pub(crate) trait Socket: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Socket for T {}

/// Who can connect to a gateway.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Loopback,
    Network,
}

/// The addresses of a connection.
#[derive(Clone, Copy, Debug)]
pub struct Ends {
    pub portal: SocketAddr,
    pub peer: SocketAddr,
}

/// Serves every target of a cluster. Clones share it.
#[derive(Clone)]
pub struct Server(Rc<Shared>);

pub(crate) struct Shared {
    pub host: Host,
    pub reach: Reach,
    pub units: Units,
    pub memory: Arc<Semaphore>,
    pub arrivals: Arc<Semaphore>,
    client: Client,
    stopping: watch::Sender<bool>,
    connections: Arc<Semaphore>,
    strangers: Arc<Semaphore>,
}

impl Server {
    pub fn new(host: &Host, client: Client, reach: Reach) -> Self {
        Self(Rc::new(Shared {
            host: host.clone(),
            reach,
            units: Units::new(host),
            memory: Semaphore::new(MEMORY_BYTES).into(),
            arrivals: Semaphore::new(ARRIVALS_BYTES).into(),
            client,
            stopping: watch::Sender::new(false),
            connections: Semaphore::new(CONNECTIONS_MAX).into(),
            strangers: Semaphore::new(STRANGERS_MAX).into(),
        }))
    }

    /// Serves a new connection in the background.
    pub fn admit(&self, socket: impl AsyncRead + AsyncWrite + Unpin + 'static, ends: Ends) {
        let (shared, peer) = (self.0.clone(), ends.peer);
        let places = [&shared.connections, &shared.strangers];
        let [Ok(place), Ok(stranger)] = places.map(|all| all.clone().try_acquire_owned()) else {
            return tracing::warn!(
                "the iSCSI initiator at {peer} is turned away: there are too many"
            );
        };
        let life = async move {
            match shared.serve(Box::new(socket), ends, stranger).await {
                Err(error) if !is_departure(&error) => {
                    tracing::warn!("the iSCSI initiator at {peer} is cut off: {error}")
                }
                _ => {}
            }
            drop(place);
        };
        self.0.host.spawn(life).detach();
    }

    /// Ends every session, and returns when all images are closed and their locks are free.
    pub async fn stop(&self) {
        self.0.stopping.send_replace(true);
        drop(self.0.connections.acquire_many(CONNECTIONS_MAX as u32).await);
        self.0.units.all_closed().await;
    }
}

impl Shared {
    /// Opened anew each time, since its pool can be replaced.
    pub async fn catalog(&self) -> Result<Catalog, Error> {
        Catalog::open(&self.host, &self.client).await
    }

    pub async fn stopped(&self) {
        drop(self.stopping.subscribe().wait_for(|stopping| *stopping).await);
    }

    async fn serve(
        self: Rc<Self>,
        socket: Box<dyn Socket>,
        ends: Ends,
        stranger: OwnedSemaphorePermit,
    ) -> io::Result<()> {
        let (host, (input, output)) = (&self.host, tokio::io::split(socket));
        let (mut input, mut output) = (Input::new(host, input), Output::new(host, output));
        let login =
            host.timeout(STRANGER_TIME_MAX, login::run(&self, ends, &mut input, &mut output));
        let agreement = tokio::select! {
            biased;
            () = self.stopped() => return Ok(()),
            agreement = login => agreement.map_err(|_| stalled("in its login"))??,
        };
        let is_discovery = agreement.nexus.is_none();
        let session = session::run(self.clone(), agreement, input, output);
        if is_discovery {
            return host.timeout(STRANGER_TIME_MAX, session).await.unwrap_or(Ok(()));
        }
        drop(stranger);
        session.await
    }
}

pub(crate) fn stalled(when: &str) -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, format!("it stalled {when}"))
}

pub(crate) fn violation(what: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what.into())
}

fn is_departure(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)
}
