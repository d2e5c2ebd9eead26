//! Asking for read leases and granting them, on connections that data never delays.
//!
//! Nothing is sent unless a read wants it, and one heartbeat serves every pair of OSDs on two
//! reactors.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use prost::Message as _;
use shoal_io::{Address, Instant, Task};
use shoal_monitor::Lookout;
use shoal_pg::{Config, Standing};
use shoal_placement::{Epoch, OsdId};
use shoal_wire::{Body, Callers, Connection, Endpoint, Identity, Message};

use crate::service::{PATIENCE, Service};

const KIND_HEARTBEAT: u16 = 1;

/// Both the request and the answer: the sender's OSDs, and the map that they have acted on.
#[derive(prost::Message)]
struct Heartbeat {
    #[prost(uint64, tag = "1")]
    epoch: u64,
    #[prost(uint32, repeated, tag = "2")]
    osds: Vec<u32>,
}

pub(crate) struct Leases {
    book: RefCell<shoal_pg::Leases>,
    callers: Callers,
    /// When the next heartbeat may go to each address: never while one is under way.
    next_ask: RefCell<BTreeMap<Address, Instant>>,
}

fn reading(instant: Instant) -> Duration {
    instant - Instant::ZERO
}

impl Leases {
    pub fn new(endpoint: &Endpoint) -> Self {
        Self {
            book: RefCell::new(shoal_pg::Leases::new(reading(endpoint.host().now()))),
            callers: Callers::new(endpoint.clone(), shoal_wire::Service::Heartbeat),
            next_ask: RefCell::default(),
        }
    }

    /// When the term of `config` may begin here.
    pub fn ended_at(&self, config: &Config) -> Instant {
        Instant::ZERO + self.book.borrow().ended_at(config.term, |osd| config.hears_from(osd))
    }
}

/// Whether a lease from `grantor` covers a read that came at `arrived`. Asks for one as needed.
pub(crate) fn covers(service: &Rc<Service>, grantor: OsdId, arrived: Instant) -> bool {
    let standing =
        service.leases.book.borrow().standing(grantor, service.epoch(), reading(arrived));
    if let Standing::Ending | Standing::Lapsed = standing
        && let Some(address) = service.address_of(grantor)
    {
        let mut next_ask = service.leases.next_ask.borrow_mut();
        let next = next_ask.entry(address).or_insert(Instant::ZERO);
        if *next <= service.host.now() {
            *next = Instant::MAX;
            service.host.spawn(ask(service.clone(), address, grantor)).detach();
        }
    }
    matches!(standing, Standing::Held | Standing::Ending)
}

async fn ask(service: Rc<Service>, address: Address, wanted: OsdId) {
    let Service { host, leases, .. } = &*service;
    let exchange = async {
        let caller = leases.callers.get(address).await?;
        let (asked, head) = (host.now(), heartbeat(&service).encode_to_vec().into());
        let answer: Heartbeat = caller.call(KIND_HEARTBEAT, head, Body::new()).await?.decode()?;
        let grantors = answer.osds.iter().map(|osd| OsdId(*osd));
        for grantor in grantors.filter(|osd| service.speaks_for(caller.peer(), *osd)) {
            leases.book.borrow_mut().hold(grantor, Epoch(answer.epoch), reading(asked));
        }
        Ok::<_, shoal_wire::Error>(
            answer.osds.contains(&wanted.0) && service.speaks_for(caller.peer(), wanted),
        )
    };
    match host.timeout(5 * PATIENCE, exchange).await {
        Ok(Ok(true)) => {}
        // Reads that wait would ask again at once, and get the same answer.
        Ok(_) => host.sleep(PATIENCE / 10).await,
        Err(_) => leases.callers.close(address),
    }
    leases.next_ask.borrow_mut().remove(&address);
    service.changed.notify_waiters();
}

fn heartbeat(service: &Service) -> Heartbeat {
    // An OSD that has been removed would have the whole request refused.
    let known = service.osds().into_iter().filter(|osd| service.map().osd(osd.id).is_some());
    Heartbeat { epoch: service.epoch().0, osds: known.map(|osd| osd.id.0).collect() }
}

/// Answers the heartbeats of other reactors.
pub(crate) async fn serve(service: Rc<Service>, lookout: Rc<Lookout>) {
    let mut acceptor = service.endpoint.accept(shoal_wire::Service::Heartbeat);
    // They end with this task, or they would answer for OSDs that are gone.
    let mut conversations = Vec::<Task<()>>::new();
    loop {
        let connection = acceptor.next().await;
        conversations.retain(|conversation| !conversation.is_finished());
        if let Identity::Node(_) = connection.peer() {
            conversations.push(service.host.spawn(answer(
                service.clone(),
                lookout.clone(),
                connection,
            )));
        }
    }
}

async fn answer(service: Rc<Service>, lookout: Rc<Lookout>, connection: Connection) {
    let peer = connection.peer().clone();
    let (sender, mut receiver) = connection.split();
    while let Ok(message) = receiver.recv().await {
        if message.kind == Lookout::PING {
            sender.send(lookout.answer(&message));
            sender.ready().await;
            continue;
        }
        let request = message.decode().ok().filter(|_| message.kind == KIND_HEARTBEAT);
        sender.send(match request.and_then(|request| grant(&service, &peer, request)) {
            Some(answer) => Message::new(KIND_HEARTBEAT, message.id, &answer),
            None => Message::rejection(message.id, "not a heartbeat from OSDs that the map knows"),
        });
        sender.ready().await;
    }
}

/// The answer is a grant to every OSD in the request, so it is all or none.
fn grant(service: &Service, peer: &Identity, request: Heartbeat) -> Option<Heartbeat> {
    let holders = request.osds.iter().map(|osd| OsdId(*osd));
    holders.clone().all(|holder| service.speaks_for(peer, holder)).then(|| {
        let (mut book, now) = (service.leases.book.borrow_mut(), reading(service.host.now()));
        holders.for_each(|holder| book.grant(holder, Epoch(request.epoch), service.epoch(), now));
        heartbeat(service)
    })
}
