//! Answers the calls of the recovery service.

use std::rc::Rc;
use std::sync::Arc;

use futures_util::TryFutureExt;
use futures_util::future::try_join_all;
use shoal_ops::codec::{Malformed, decode_all, decode_pg, encode_all};
use shoal_ops::request::position;
use shoal_ops::{ObjectName, Version, limits};
use shoal_pg::{Index, Seat};
use shoal_placement::{Epoch, NameHash, OsdId, PgId};
use shoal_wire::{Body, Connection, Identity, Message};
use tokio::sync::Semaphore;

use super::chunk::Chunk;
use super::message::{Ask, Call, Failure, ITEMS_MAX, KIND, Listed, Name, Read, Response};
use super::remote::Remote;
use super::{chunk, learner};
use crate::adopt::governing;
use crate::service::Service;
use crate::tenure::{Setback, Tenure};

/// How many calls of one connection are in progress at once. Clients' partial writes make them too.
const CALLS_MAX: usize = 128;
/// A survey ends at about this many objects.
const SURVEY_OBJECTS: usize = 512;

pub(crate) async fn serve(service: Rc<Service>) {
    let mut acceptor = service.endpoint.accept(shoal_wire::Service::Recovery);
    loop {
        let connection = acceptor.next().await;
        service.host.spawn(converse(service.clone(), connection)).detach();
    }
}

async fn converse(service: Rc<Service>, connection: Connection) {
    let (peer, slots) = (connection.peer().clone(), Arc::new(Semaphore::new(CALLS_MAX)));
    let (sender, mut receiver) = connection.split();
    while let Ok(message) = receiver.recv().await {
        let Some(call) = message.decode::<Call>().ok().filter(|_| message.kind == KIND) else {
            sender.send(Message::rejection(message.id, "not a call that this version knows"));
            continue;
        };
        let slot = slots.clone().acquire_owned().await;
        let (task, peer, replies) = (service.clone(), peer.clone(), sender.clone());
        let handling = async move {
            let outcome =
                async { answer(&admit(&task, &peer, &call).await?, call, message.body).await };
            let (mut response, body) =
                outcome.await.unwrap_or_else(|setback| (failure(setback), Body::new()));
            response.has_clients = task.pace.has_clients(task.host.now());
            replies.send(Message::new(KIND, message.id, &response).with_body(body));
            drop(slot);
        };
        service.host.spawn(handling).detach();
        sender.ready().await;
    }
}

fn failure(setback: Setback) -> Response {
    let failure = match setback {
        Setback::Ended => Failure::Ended(()),
        Setback::Crowded => Failure::Crowded(()),
        Setback::Refused(refusal) => Failure::Refused(refusal.into()),
        Setback::Overtaken | Setback::Failed(_) => Failure::Failed(setback.to_string()),
    };
    Response { failure: Some(failure), ..Response::default() }
}

/// Finds the replica, if the call is of its present term and comes from who may make it.
async fn admit(service: &Rc<Service>, peer: &Identity, call: &Call) -> Result<Tenure, Setback> {
    let (pg, from): (PgId, _) = (decode_pg(call.pg)?, OsdId(call.from_osd));
    service.reach(Epoch(call.term)).await;
    let osd =
        service.osd(OsdId(call.to_osd)).ok_or_else(|| Setback::Failed("has stopped".into()))?;
    let (tenure, map) = (Tenure::new(service, &osd, pg)?, service.map());
    let may_call = governing(&map, pg).is_some_and(|record| match call.ask {
        Some(Ask::Suspect(_)) => record.position_of(from).is_some(),
        _ => record.primary_osd() == from,
    });
    let is_meant =
        tenure.term.0 == call.term && tenure.shard.position == position(call.to_position)?;
    (is_meant && may_call && service.speaks_for(peer, from)).then_some(tenure).ok_or(Setback::Ended)
}

pub(super) async fn answer(
    tenure: &Tenure,
    call: Call,
    body: Body,
) -> Result<(Response, Body), Setback> {
    let (mut response, mut pieces, session) = (Response::default(), Body::new(), call.session);
    let own = Remote::member(tenure, tenure.seat());
    let ask = call.ask.ok_or_else(|| Malformed::missing("what is asked"))?;
    if session == 0 && !matches!(ask, Ask::Suspect(_) | Ask::Read(Read { through: Some(_), .. })) {
        tenure.until(|replica| replica.group.committed() >= Index(call.committed)).await?;
    }
    // A call to begin enters once it is admitted.
    let is_in_session = session != 0 && !matches!(ask, Ask::Begin(_));
    let _visit = is_in_session.then(|| tenure.osd.intake.enter(tenure.shard.pg));
    match ask {
        Ask::Begin(begin) => {
            response.progress = Some(learner::begin(tenure, session, begin).await?)
        }
        Ask::Apply(apply) => learner::apply(tenure, session, apply, body).await?,
        Ask::Finish(finish) => {
            let map = tenure.service.map();
            let record = governing(&map, tenure.shard.pg).ok_or(Setback::Ended)?;
            let primary = Seat { osd: record.primary_osd(), position: record.primary };
            learner::finish(tenure, session, primary, finish).await?;
        }
        Ask::Survey(ranges) => response = survey(tenure, &ranges.bounds).await?,
        Ask::Digest(parts) => {
            limits::at_most("the number of parts", parts.parts.len(), ITEMS_MAX)?;
            let digests = parts.parts.into_iter().map(async |part| {
                limits::check_queries(&Chunk::queries(&part.place, chunk::DATA_BYTES))?;
                chunk::digest(&own, &named(part.name)?, &part.place).await
            });
            response.digests = try_join_all(digests).await?;
        }
        Ask::Read(read) => {
            let queries = decode_all(read.queries, &mut body.into_iter())?;
            limits::check_queries(&queries)?;
            let answers =
                own.read_through(&named(read.name)?, read.through.map(Version), &queries).await?;
            response.answers = encode_all(&answers, &mut pieces);
        }
        Ask::Suspect(name) => tenure.osd.suspects.add(tenure.shard.pg.pool, &named(name)?),
    }
    if session != 0 {
        learner::note_answer(tenure, session);
    }
    // The shard may have been split or removed under a read.
    tenure.inspect(|_| (response, pieces))
}

fn named(name: Name) -> Result<ObjectName, Setback> {
    let object = ObjectName::from(name);
    limits::check_name(&object)?;
    Ok(object)
}

async fn survey(tenure: &Tenure, bounds: &[u32]) -> Result<Response, Setback> {
    let (ranges, hashes) = (bounds.as_chunks::<2>().0, tenure.shard.pg.hashes());
    let within = bounds.iter().all(|hash| hashes.contains(&NameHash(*hash)));
    if ranges.len() > ITEMS_MAX || !within || !bounds.is_sorted() {
        return Err(Malformed("the ranges are not those of the group".into()).into());
    }
    let mut response = Response::default();
    for [first, last] in ranges {
        tenure.inspect(|_| ())?;
        let room = SURVEY_OBJECTS - response.listed.len();
        let attempt =
            || tenure.osd.store.scan(tenure.shard, NameHash(*first)..=NameHash(*last), room);
        let scan = attempt().or_else(|_| attempt()).or_else(|_| attempt()).await?;
        let listed = scan
            .objects
            .iter()
            .map(|(object, stat)| Listed { name: object.into(), stat: (*stat).into() });
        response.listed.extend(listed);
        response.through = scan.through.0;
        if scan.through.0 < *last || response.listed.len() >= SURVEY_OBJECTS {
            break;
        }
    }
    Ok(response)
}
