//! The connections of clients: admitting requests, checking them, and answering.

use std::rc::Rc;
use std::time::Duration;

use shoal_ops::request::{Action, KIND, Reply, Request};
use shoal_ops::{Query, Refusal, SnapshotId, limits};
use shoal_pg::{Index, State};
use shoal_placement::Term;
use shoal_store::Shard;
use shoal_wire::{Arrival, Body, Connection, Message, Sender};

use crate::allowance::{Allowance, Grant};
use crate::logbook::{Line, Stage};
use crate::odometer::Trip;
use crate::osd::Osd;
use crate::permit::Permit;
use crate::replica::Replica;
use crate::service::Service;
use crate::{read, watch, write};

/// A client that stops in the middle of a large request loses its connection, and the memory.
const ARRIVAL_TIME_MAX: Duration = Duration::from_secs(30);
/// So does one that takes no byte of its answers for this long.
const DEAFNESS_MAX: Duration = Duration::from_secs(5);

/// The right to answer one request.
pub(crate) struct Responder {
    sender: Sender,
    id: u64,
    memory: Grant,
    trip: Option<Trip>,
}

impl Responder {
    /// For a request that waits for long, and holds nothing meanwhile.
    pub fn release_memory(&mut self) {
        self.memory.release();
    }

    /// Waits until the connection has ended.
    pub async fn gone(&self) {
        self.sender.closed().await;
    }

    pub fn reply(mut self, reply: Reply) {
        if let Some(trip) = self.trip {
            trip.end(&reply);
        }
        let mut body = Body::new();
        let message = Message { kind: KIND, id: self.id, head: reply.encode(&mut body), body };
        self.memory.shrink_to(message.head.len() + message.body_len());
        self.sender.send_holding(message, self.memory);
    }
}

pub(crate) async fn serve(service: Rc<Service>) {
    let mut acceptor = service.endpoint.accept(shoal_wire::Service::Object);
    let allowance = Allowance::new(service.osds().len());
    loop {
        let connection = acceptor.next().await;
        let allowance = allowance.for_another_connection();
        service.host.spawn(converse(service.clone(), allowance, connection)).detach();
    }
}

async fn converse(service: Rc<Service>, allowance: Allowance, connection: Connection) {
    let mut permit = Permit::new(&service.map(), connection.peer().clone());
    let peer = Rc::new(connection.peer().clone());
    let (sender, mut receiver) = connection.split();
    sender.set_patience(DEAFNESS_MAX);
    while let Ok(arrival) = receiver.arrival().await {
        let (message, reserved) = match arrival {
            Arrival::Whole(message) => (message, None),
            Arrival::Coming { bytes } => {
                let reserved = allowance.reserve(bytes, 0).await;
                let Ok(Ok(message)) = service.host.timeout(ARRIVAL_TIME_MAX, receiver.recv()).await
                else {
                    return;
                };
                (message, Some(reserved))
            }
        };
        let (id, bytes) = (message.id, message.head.len() + message.body_len());
        let request = match message.kind {
            KIND => Request::decode(message.head, message.body).map_err(|error| error.to_string()),
            kind => Err(format!("requests of kind {kind} are unknown to this version")),
        };
        match request {
            Ok(mut request) => {
                let trip =
                    service.osd(request.osd).and_then(|it| it.odometer.begin(&request, &peer));
                let answer_bytes = answer_bytes(&request);
                let memory = match reserved.filter(|_| answer_bytes == 0) {
                    Some(reserved) => reserved,
                    None => allowance.reserve(bytes, answer_bytes).await,
                };
                let client = Responder { sender: sender.clone(), id, memory, trip };
                match permit.confine(&service, &mut request) {
                    Ok(()) => service.host.spawn(handle(service.clone(), request, client)).detach(),
                    Err(reply) => client.reply(reply),
                }
            }
            Err(error) => sender.send(Message::rejection(id, error)),
        }
        sender.ready().await;
    }
}

/// About how large the answer can be.
fn answer_bytes(request: &Request) -> usize {
    let of_query = |query: &Query| match query {
        Query::Data { length, .. } => *length as usize,
        Query::Pairs { limit, .. } => limits::PAGE_BYTES_MAX.min(*limit as usize * 1024),
        Query::Extents { length, .. } | Query::Changes { length, .. } => {
            limits::RANGES_MAX.min(*length as usize / 8192 + 2) * size_of::<[u64; 2]>()
        }
        _ => 0,
    };
    match &request.action {
        Action::Read(queries) | Action::ReadShard(queries) => {
            queries.iter().map(of_query).fold(0, usize::saturating_add)
        }
        Action::Write(..) | Action::Watch(_) => 0,
        Action::List { .. } => limits::PAGE_BYTES_MAX,
    }
}

async fn handle(service: Rc<Service>, request: Request, client: Responder) {
    let arrived = service.host.now();
    if !matches!(request.action, Action::Watch(_)) {
        service.pace.note_client(arrived);
    }
    client.trip.iter().for_each(|trip| trip.enter(Stage::Group));
    let line = client.trip.as_ref().map(|trip| trip.line);
    let target = match locate(&service, &request, line).await {
        Ok(target) => target,
        Err(reply) => return client.reply(reply),
    };
    let Request { object, action, .. } = request;
    let reply = match action {
        Action::Write(id, transaction) => {
            // Boxed, like the next, since every read's task would otherwise be twice as large.
            return Box::pin(write::write(&target, object, id, transaction, client)).await;
        }
        Action::Watch(call) => return Box::pin(watch::serve(&target, object, call, client)).await,
        Action::Read(queries) => read::read_object(&target, arrived, &object, &queries).await,
        Action::ReadShard(queries) => read::read_shard(&target, arrived, &object, &queries).await,
        Action::List { limit } => read::list(&target, arrived, &object, limit).await,
    };
    client.reply(reply.unwrap_or_else(|reply| reply));
}

/// The replica that a request is for.
pub(crate) struct Target<'a> {
    pub service: &'a Rc<Service>,
    pub osd: Rc<Osd>,
    pub shard: Shard,
    /// The replica's when the request found it.
    term: Term,
    /// See [`Request::has_fenced`].
    pub has_fenced: bool,
    /// See [`Request::snapshot`].
    pub snapshot: SnapshotId,
    line: Option<Line>,
}

fn retry(service: &Service, reason: String) -> Reply {
    Reply::Retry { epoch: service.epoch(), reason }
}

impl Target<'_> {
    /// Notes what the request does or waits for from now on.
    pub fn enter(&self, stage: Stage) {
        self.line.inspect(|line| self.osd.odometer.logbook.enter(*line, stage));
    }

    pub fn await_commit(&self, entry: Index) {
        self.line.inspect(|line| self.osd.odometer.logbook.await_commit(*line, entry));
    }

    /// Turns the request away, having done nothing.
    pub fn retry(&self, why: impl std::fmt::Display) -> Reply {
        retry(self.service, format!("group {} on osd.{} {why}", self.shard.pg, self.osd.id))
    }

    /// After a read from the store: the shard must not have been split, removed or refilled under it.
    pub fn check_unmoved(&self) -> Result<(), Reply> {
        let is_same = self.osd.inspect(self.shard.pg, |replica| replica.term == self.term);
        (is_same == Some(true)).then_some(()).ok_or_else(|| self.retry("has begun a new term"))
    }

    /// Looks at the replica, if it is active at this moment.
    pub fn if_active<T>(
        &self,
        look: impl FnOnce(&Replica) -> Result<T, Reply>,
    ) -> Result<T, Reply> {
        let found = self.osd.inspect(self.shard.pg, |replica| match replica.group.state() {
            _ if replica.shard != self.shard => Err(self.retry("holds another shard")),
            State::Active => look(replica),
            State::Peering => Err(self.retry("is waiting for its members")),
            State::Frozen => Err(self.retry("has too few members up")),
            State::Outside => Err(self.retry("is not served there")),
            State::Halted(halt) => Err(self.retry(format_args!("has halted: {halt}"))),
        });
        found.unwrap_or_else(|| Err(self.retry("is not served there")))
    }
}

/// Checks a request, and gives its group a moment to become active.
async fn locate<'a>(
    service: &'a Rc<Service>,
    request: &Request,
    line: Option<Line>,
) -> Result<Target<'a>, Reply> {
    validate(request).map_err(Reply::Refused)?;
    if !service.reach(request.epoch).await {
        return Err(retry(
            service,
            format!("osd.{} has not seen epoch {}", request.osd, request.epoch),
        ));
    }
    let osd = service
        .osd(request.osd)
        .ok_or_else(|| retry(service, format!("osd.{} has stopped", request.osd)))?;
    service
        .wait_for(|| (osd.inspect(request.pg, Replica::is_peering) != Some(true)).then_some(()))
        .await;
    let term = osd.inspect(request.pg, |replica| replica.term).unwrap_or_default();
    Ok(Target {
        service,
        osd,
        term,
        line,
        has_fenced: request.has_fenced,
        snapshot: request.snapshot,
        shard: Shard { pg: request.pg, position: request.position },
    })
}

/// These refusals depend on the request alone, so every repeat of it gets the same one.
pub(crate) fn validate(
    Request { pg, snapshot, object, action, .. }: &Request,
) -> Result<(), Refusal> {
    match action {
        Action::List { .. } if object.name.is_empty() => {
            return limits::check_namespace(&object.namespace);
        }
        Action::List { .. } => {}
        Action::Watch(call) => call.check()?,
        Action::Read(queries) | Action::ReadShard(queries) => {
            limits::check_queries_at(queries, *snapshot)?
        }
        Action::Write(_, transaction) => limits::check_transaction(transaction)?,
    }
    limits::check_name(object)?;
    if !pg.hashes().contains(&object.name_hash()) {
        return Err(Refusal::Invalid(format!("{object} does not belong to group {pg}")));
    }
    Ok(())
}
