//! Byte streams between hosts.

use std::any::Any;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::{Address, Completion};

/// `lane` is `None` for plain TCP, which has no preamble.
pub(crate) trait Network {
    fn listen(&self, socket: SocketAddr, lane: Option<u16>) -> io::Result<Listener>;
    fn connect(&self, socket: SocketAddr, lane: Option<u16>) -> Completion<Stream>;
}

#[derive(Clone)]
pub struct Net {
    network: Rc<dyn Network>,
    process: Process,
}

impl Net {
    pub(crate) fn new(network: Rc<dyn Network>, process: Process) -> Self {
        Self { network, process }
    }

    /// Listens on one lane of a port. The lanes of a process share the port, which closes with the
    /// last of them. Port 0 takes a fresh port; further lanes then name the port it got.
    pub fn listen(&self, address: Address) -> io::Result<Listener> {
        self.network.listen(address.socket, Some(address.lane))
    }

    /// Connects to a lane. If the port is open but the lane is not, the stream ends at once.
    /// An unreachable host can keep this waiting for minutes: set a timeout.
    pub fn connect(&self, address: Address) -> Completion<Stream> {
        self.network.connect(address.socket, Some(address.lane))
    }

    /// Listens for plain TCP. Several listeners of one process may share a port, and take
    /// connections in turn. A port that another process holds is `AddrInUse`.
    pub fn listen_plain(&self, socket: SocketAddr) -> io::Result<Listener> {
        self.network.listen(socket, None)
    }

    pub fn connect_plain(&self, socket: SocketAddr) -> Completion<Stream> {
        self.network.connect(socket, None)
    }

    pub fn process(&self) -> &Process {
        &self.process
    }
}

/// The process, or one life of a simulated host. Equal for all of its reactors.
#[derive(Clone, Default)]
pub struct Process(Arc<Mutex<Vec<Arc<dyn Any + Send + Sync>>>>);

impl Process {
    /// The process's one value of type `T`, made on first use.
    pub fn slot<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        let mut slots = crate::lock(&self.0);
        slots.iter().find_map(|slot| slot.clone().downcast().ok()).unwrap_or_else(|| {
            let slot = Arc::new(T::default());
            slots.push(slot.clone());
            slot
        })
    }
}

impl PartialEq for Process {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Process {}

pub(crate) trait Acceptor {
    fn poll_accept(&self, cx: &mut Context<'_>) -> Poll<io::Result<Stream>>;
}

/// Stops listening when dropped.
pub struct Listener {
    address: Address,
    acceptor: Box<dyn Acceptor>,
}

impl Listener {
    pub(crate) fn new(address: Address, acceptor: impl Acceptor + 'static) -> Self {
        Self { address, acceptor: Box::new(acceptor) }
    }

    /// With the port that was really taken. The lane of a plain listener is 0.
    pub fn local_address(&self) -> Address {
        self.address
    }

    /// Safe to cancel; one task at a time may wait. Passing trouble, such as a lack of
    /// descriptors, is logged and waited out; an error means that no more will come.
    pub async fn accept(&self) -> io::Result<Stream> {
        std::future::poll_fn(|cx| self.acceptor.poll_accept(cx)).await
    }
}

impl std::fmt::Debug for Listener {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Listener({})", self.address)
    }
}

pub(crate) trait Socket: AsyncRead + AsyncWrite {}

impl<T: AsyncRead + AsyncWrite> Socket for T {}

/// A connection, with `TCP_NODELAY`, keepalive and vectored writes. Closed when dropped.
pub struct Stream {
    socket: Pin<Box<dyn Socket>>,
    local: SocketAddr,
    peer: SocketAddr,
}

impl Stream {
    pub(crate) fn new(socket: impl Socket + 'static, local: SocketAddr, peer: SocketAddr) -> Self {
        Self { socket: Box::pin(socket), local, peer }
    }

    pub fn local_address(&self) -> SocketAddr {
        self.local
    }

    pub fn peer_address(&self) -> SocketAddr {
        self.peer
    }
}

impl std::fmt::Debug for Stream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Stream({} to {})", self.local, self.peer)
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.socket.as_mut().poll_read(cx, buf)
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.socket.as_mut().poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.socket.as_mut().poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.as_mut().poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.as_mut().poll_shutdown(cx)
    }
}
