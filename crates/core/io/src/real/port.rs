//! A listening port that the reactors of one process share.
//!
//! A thread of its own accepts connections, reads each one's preamble, and hands the descriptor to
//! the listener that it is for. So no lane waits on another's reactor.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;

use super::net::tune;
use super::reactor::spawn_runtime;
use crate::net::Acceptor;
use crate::{Address, Listener, Stream, Task, lock};

const VERSION: u8 = 1;
const MAGIC: [u8; 3] = *b"SHL";
const PREAMBLE_TIMEOUT: Duration = Duration::from_secs(10);
/// Past this many connections that have yet to name a lane, the oldest is closed.
const UNNAMED_MAX: usize = 512;
/// Connections that wait in the kernel, and again for each listener.
const BACKLOG_MAX: usize = 4096;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(250);

static PORTS: Mutex<BTreeMap<SocketAddr, Port>> = Mutex::new(BTreeMap::new());

pub(super) fn preamble(lane: u16) -> [u8; 6] {
    let [low, high] = lane.to_le_bytes();
    [VERSION, MAGIC[0], MAGIC[1], MAGIC[2], low, high]
}

async fn read_preamble(tcp: &mut TcpStream) -> io::Result<u16> {
    let mut bytes = [0; 6];
    tcp.read_exact(&mut bytes).await?;
    let [version, magic @ .., low, high] = bytes;
    if magic != MAGIC {
        return Err(io::Error::other("the peer does not speak Shoal's protocol"));
    }
    if version != VERSION {
        let message = format!(
            "the peer's preamble is version {version}, and this build knows only {VERSION}"
        );
        return Err(io::Error::new(io::ErrorKind::Unsupported, message));
    }
    Ok(u16::from_le_bytes([low, high]))
}

struct Route {
    lane: Option<u16>,
    inbox: mpsc::Sender<std::net::TcpStream>,
}

/// Plain listeners take turns, and the next is first.
type Routes = Arc<Mutex<VecDeque<Route>>>;

struct Port {
    routes: Routes,
    /// The thread ends when this is dropped.
    keep_open: mpsc::Sender<()>,
    thread: JoinHandle<()>,
}

pub(super) fn listen(mut socket: SocketAddr, lane: Option<u16>) -> io::Result<Listener> {
    let mut ports = lock(&PORTS);
    let (inbox, streams) = mpsc::channel(BACKLOG_MAX);
    let route = Route { lane, inbox };
    if let Some(port) = ports.get(&socket) {
        let mut routes = lock(&port.routes);
        if routes.iter().any(|other| {
            other.lane.is_some() != lane.is_some() || (lane.is_some() && other.lane == lane)
        }) {
            return Err(io::Error::new(
                io::ErrorKind::AddrInUse,
                "this process already listens there",
            ));
        }
        routes.push_back(route);
    } else {
        // The standard library sets `SO_REUSEADDR`.
        let listener = std::net::TcpListener::bind(socket)?;
        rustix::net::listen(&listener, BACKLOG_MAX as i32)?;
        listener.set_nonblocking(true)?;
        socket = listener.local_addr()?;
        ports.insert(socket, Port::open(listener, route)?);
    }
    let inbox = Inbox { socket, streams: RefCell::new(streams) };
    Ok(Listener::new(Address::new(socket, lane.unwrap_or(0)), inbox))
}

impl Port {
    fn open(listener: std::net::TcpListener, first: Route) -> io::Result<Self> {
        let routes = Arc::new(Mutex::new(VecDeque::from([first])));
        let (keep_open, mut closed) = mpsc::channel(1);
        let shared = routes.clone();
        let thread = spawn_runtime("acceptor", move || {
            let listener = TcpListener::from_std(listener)?;
            Ok(async move {
                tokio::select! {
                    biased;
                    _ = closed.recv() => {}
                    () = accept(listener, shared) => {}
                }
            })
        })?;
        Ok(Self { routes, keep_open, thread })
    }

    fn close(self) {
        drop(self.keep_open);
        let _ = self.thread.join();
    }
}

async fn accept(listener: TcpListener, routes: Routes) {
    let mut unnamed = VecDeque::<Task<()>>::new();
    loop {
        let (tcp, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                continue;
            }
        };
        if lock(&routes).front().is_some_and(|route| route.lane.is_none()) {
            hand_over(&routes, None, tcp);
            continue;
        }
        if unnamed.len() >= UNNAMED_MAX {
            unnamed.retain(|task| !task.is_finished());
            unnamed.drain(..usize::from(unnamed.len() >= UNNAMED_MAX));
        }
        unnamed.push_back(Task::spawn(route_by_preamble(routes.clone(), tcp, peer), None));
    }
}

async fn route_by_preamble(routes: Routes, mut tcp: TcpStream, peer: SocketAddr) {
    let lane = tokio::time::timeout(PREAMBLE_TIMEOUT, read_preamble(&mut tcp)).await;
    match lane.unwrap_or_else(|elapsed| Err(elapsed.into())) {
        Ok(lane) => hand_over(&routes, Some(lane), tcp),
        Err(error) if error.kind() == io::ErrorKind::Unsupported => {
            tracing::warn!(%peer, %error, "refused a connection")
        }
        Err(error) => tracing::debug!(%peer, %error, "refused a connection"),
    }
}

/// Closes the connection if no listener wants it or has room.
fn hand_over(routes: &Routes, lane: Option<u16>, tcp: TcpStream) {
    let mut routes = lock(routes);
    let chosen = routes.iter().position(|route| route.lane == lane && route.inbox.capacity() > 0);
    if let (Some(chosen), Ok(tcp)) = (chosen, tcp.into_std()) {
        let _ = routes[chosen].inbox.try_send(tcp);
        routes.rotate_left(chosen + 1);
    }
}

struct Inbox {
    socket: SocketAddr,
    streams: RefCell<mpsc::Receiver<std::net::TcpStream>>,
}

impl Acceptor for Inbox {
    fn poll_accept(&self, cx: &mut Context<'_>) -> Poll<io::Result<Stream>> {
        while let Some(tcp) = ready!(self.streams.borrow_mut().poll_recv(cx)) {
            match TcpStream::from_std(tcp).and_then(tune) {
                Ok(stream) => return Poll::Ready(Ok(stream)),
                Err(error) => tracing::debug!(%error, "a connection ended before it was accepted"),
            }
        }
        Poll::Ready(Err(io::Error::other(format!("port {} has closed", self.socket))))
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        // Closing under the lock means that whoever listens next finds the port open or free.
        let mut ports = lock(&PORTS);
        self.streams.get_mut().close();
        let is_unused = |port: &Port| {
            let mut routes = lock(&port.routes);
            routes.retain(|route| !route.inbox.is_closed());
            routes.is_empty()
        };
        if ports.get(&self.socket).is_some_and(is_unused) {
            ports.remove(&self.socket).into_iter().for_each(Port::close);
        }
    }
}
