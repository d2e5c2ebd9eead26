//! The simulated network: ports, connecting, and partitions.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use rustix::io::Errno;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::life::Life;
use super::pipe::{End, Link, Pipe};
use crate::net::{Acceptor, Network};
use crate::{Address, Completion, Listener, Stream, failed};

/// As long as Linux tries by default.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(127);
const FREE_PORTS: std::ops::Range<u16> = 32768..61000;

/// Those of one port. The next to take a plain connection is first.
type Listeners = VecDeque<Weak<Backlog>>;

#[derive(Default)]
pub(super) struct Fabric {
    ports: RefCell<BTreeMap<(IpAddr, u16), Listeners>>,
    pipes: RefCell<Vec<Weak<RefCell<Pipe>>>>,
    blocked: RefCell<BTreeMap<Link, Instant>>,
    pub(super) bytes_sent: RefCell<BTreeMap<Link, u64>>,
    healed: Notify,
    ports_taken: Cell<usize>,
}

impl Fabric {
    pub(super) fn block(&self, from: IpAddr, to: IpAddr) {
        self.blocked.borrow_mut().entry((from, to)).or_insert_with(Instant::now);
    }

    pub(super) fn blocked_since(&self, link: Link) -> Option<Instant> {
        self.blocked.borrow().get(&link).copied()
    }

    pub(super) fn heal(&self, is_chosen: impl Fn(Link) -> bool) {
        self.blocked.borrow_mut().retain(|link, _| !is_chosen(*link));
        self.for_each_pipe(is_chosen, Pipe::wake);
        self.healed.notify_waiters();
    }

    pub(super) fn reset(&self, is_chosen: impl Fn(Link) -> bool) {
        self.for_each_pipe(is_chosen, Pipe::reset);
    }

    pub(super) fn disconnect(&self, ip: IpAddr) {
        self.reset(|(from, to)| from == ip || to == ip);
        let ports: Vec<_> =
            self.ports.borrow_mut().extract_if((ip, 0)..=(ip, u16::MAX), |_, _| true).collect();
        let backlogs = ports.iter().flat_map(|(_, backlogs)| backlogs).filter_map(Weak::upgrade);
        backlogs.filter_map(|backlog| backlog.waker.take()).for_each(Waker::wake);
    }

    fn for_each_pipe(&self, is_chosen: impl Fn(Link) -> bool, act: fn(&mut Pipe)) {
        for pipe in self.pipes.borrow().iter().filter_map(Weak::upgrade) {
            let mut pipe = pipe.borrow_mut();
            if is_chosen(pipe.link) {
                act(&mut pipe);
            }
        }
    }

    fn pipe(&self, link: Link, room_bytes: usize) -> Rc<RefCell<Pipe>> {
        let pipe = Rc::new(RefCell::new(Pipe::new(link, room_bytes)));
        let mut pipes = self.pipes.borrow_mut();
        if pipes.len() == pipes.capacity() {
            pipes.retain(|pipe| pipe.strong_count() > 0);
        }
        pipes.push(Rc::downgrade(&pipe));
        pipe
    }

    fn listeners(&self, ip: IpAddr, port: u16) -> Vec<Rc<Backlog>> {
        self.ports
            .borrow()
            .get(&(ip, port))
            .into_iter()
            .flatten()
            .filter_map(Weak::upgrade)
            .collect()
    }

    fn free_port(&self, ip: IpAddr) -> u16 {
        loop {
            let taken = self.ports_taken.replace(self.ports_taken.get() + 1);
            let port = FREE_PORTS.start + (taken % FREE_PORTS.len()) as u16;
            if self.listeners(ip, port).is_empty() {
                return port;
            }
        }
    }

    async fn reach(&self, (a, b): Link) {
        while self.blocked_since((a, b)).or(self.blocked_since((b, a))).is_some() {
            self.healed.notified().await;
        }
    }
}

struct Backlog {
    life: Rc<Life>,
    lane: Option<u16>,
    streams: RefCell<VecDeque<Stream>>,
    waker: Cell<Option<Waker>>,
}

impl Acceptor for Rc<Backlog> {
    fn poll_accept(&self, cx: &mut Context<'_>) -> Poll<io::Result<Stream>> {
        self.life.check_alive()?;
        self.waker.set(Some(cx.waker().clone()));
        self.streams
            .borrow_mut()
            .pop_front()
            .map_or(Poll::Pending, |stream| Poll::Ready(Ok(stream)))
    }
}

/// One host's side of the network.
pub(super) struct Interface(pub(super) Rc<Life>);

impl Interface {
    /// The machine that `ip` means to this one.
    fn resolve(&self, ip: IpAddr) -> IpAddr {
        if ip.is_loopback() || ip.is_unspecified() { self.0.machine.ip } else { ip }
    }

    fn bind(&self, mut socket: SocketAddr, lane: Option<u16>) -> io::Result<Listener> {
        let (fabric, ip) = (&self.0.universe.fabric, self.0.machine.ip);
        self.0.check_alive()?;
        if self.resolve(socket.ip()) != ip {
            return Err(Errno::ADDRNOTAVAIL.into());
        }
        if socket.port() == 0 {
            socket.set_port(fabric.free_port(ip));
        }
        let clashes = |other: &Rc<Backlog>| {
            other.lane.is_some() != lane.is_some() || (lane.is_some() && other.lane == lane)
        };
        if fabric.listeners(ip, socket.port()).iter().any(clashes) {
            return Err(Errno::ADDRINUSE.into());
        }
        let backlog = Rc::new(Backlog {
            life: self.0.clone(),
            lane,
            streams: RefCell::default(),
            waker: Cell::new(None),
        });
        fabric
            .ports
            .borrow_mut()
            .entry((ip, socket.port()))
            .or_default()
            .push_back(Rc::downgrade(&backlog));
        Ok(Listener::new(Address::new(socket, lane.unwrap_or(0)), backlog))
    }

    async fn dial(&self, socket: SocketAddr, lane: Option<u16>) -> io::Result<Stream> {
        let universe = &self.0.universe;
        let fabric = &universe.fabric;
        let (here, there) = (self.0.machine.ip, self.resolve(socket.ip()));
        universe.pause(universe.network_delay()).await;
        tokio::time::timeout(CONNECT_TIMEOUT, fabric.reach((here, there)))
            .await
            .map_err(|_| Errno::TIMEDOUT)?;
        self.0.check_alive()?;
        let listeners = fabric.listeners(there, socket.port());
        let peer = listeners.first().ok_or(Errno::CONNREFUSED)?.life.clone();

        let room_bytes = (16 << 10) << universe.rng().u8(..6);
        let (out, back) =
            (fabric.pipe((here, there), room_bytes), fabric.pipe((there, here), room_bytes));
        let local = SocketAddr::new(here, fabric.free_port(here));
        let accepted = Stream::new(End::new(peer, out.clone(), back.clone()), socket, local);
        if let Some(backlog) = listeners.iter().find(|backlog| backlog.lane == lane) {
            backlog.streams.borrow_mut().push_back(accepted);
            backlog.waker.take().into_iter().for_each(Waker::wake);
            let turns = listeners.iter().skip(1).chain(listeners.first()).map(Rc::downgrade);
            fabric.ports.borrow_mut().insert((there, socket.port()), turns.collect());
        }
        Ok(Stream::new(End::new(self.0.clone(), back, out), local, socket))
    }
}

impl Network for Interface {
    fn listen(&self, socket: SocketAddr, lane: Option<u16>) -> io::Result<Listener> {
        let address = Address::new(socket, lane.unwrap_or(0));
        self.bind(socket, lane).map_err(|cause| failed(format_args!("listen on {address}"), cause))
    }

    fn connect(&self, socket: SocketAddr, lane: Option<u16>) -> Completion<Stream> {
        let (interface, address) = (Self(self.0.clone()), Address::new(socket, lane.unwrap_or(0)));
        Box::pin(async move {
            let stream = interface.dial(socket, lane).await;
            stream.map_err(|cause| failed(format_args!("connect to {address}"), cause))
        })
    }
}
