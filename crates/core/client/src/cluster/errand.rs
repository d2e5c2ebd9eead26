//! One request: finding its OSD, and trying again until there is an answer.

use std::time::Duration;

use shoal_erasure::Striping;
use shoal_io::{Address, Instant};
use shoal_ops::request::{Action, KIND, Reply, Request};
use shoal_ops::{Answer, ObjectName, Query, Refusal, SnapshotId};
use shoal_placement::{ClusterMap, Epoch, NameHash, PgId, PgRecord, PoolId, Position};
use shoal_wire::Body;

use super::{Cluster, of_monitors};
use crate::direct::{self, Miss};
use crate::{Error, ReadFrom};

const BACKOFF_MIN: Duration = Duration::from_millis(5);
const BACKOFF_MAX: Duration = Duration::from_millis(250);
/// So many attempts of a request may queue without using up its time. With no limit, a request
/// that is always turned away would hardly ever fail while its OSD is busy.
const QUEUED_ATTEMPTS_MAX: u32 = 8;
/// How long the monitors get to say whether a credential that an OSD turns away is still good.
const APPEAL_TIME: Duration = Duration::from_secs(2);

/// One request, through all its attempts.
pub(super) struct Errand {
    pool: PoolId,
    hash: NameHash,
    pub request: Request,
    pub deadline: Instant,
    attempts: u32,
    /// Whether an attempt went out and was not answered, so that it may have taken effect.
    in_doubt: bool,
    /// The last attempt's OSD did not accept the credential.
    was_turned_away: bool,
    /// The member to ask first, in place of the primary.
    preferred: Option<Position>,
    /// Whether another member than the primary may answer.
    may_roam: bool,
    /// The members whose copy is damaged.
    damaged: Vec<Position>,
}

/// Why an attempt must be made again, and the map that it needs.
struct Setback(String, Epoch);

impl Cluster {
    pub(super) async fn errand(
        &self,
        pool: PoolId,
        hash: NameHash,
        object: ObjectName,
        snapshot: SnapshotId,
        action: Action,
    ) -> Result<Errand, Error> {
        self.watch.check().map_err(of_monitors)?;
        let map = self.map_with(pool).await?;
        let (pg, record) = map.locate(pool, hash).expect("the map has the pool");
        // Only a primary knows of every write that a fenced client still has under way.
        let has_fenced = self.fence.get() > Epoch(0) && !self.cleared.borrow().contains(&pg);
        let may_roam = matches!(action, Action::Read(_)) && !has_fenced;
        let anywhere = may_roam && self.options.read_from == ReadFrom::AnyMember;
        let preferred = anywhere
            .then(|| Position((self.host.random_u64() % record.members.len() as u64) as u8));
        let (osd, position, epoch) = (record.primary_osd(), record.primary, map.epoch());
        let request = Request { osd, pg, position, epoch, has_fenced, snapshot, object, action };
        let deadline = self.host.now() + self.options.timeout;
        Ok(Errand {
            pool,
            hash,
            request,
            deadline,
            attempts: 0,
            in_doubt: false,
            was_turned_away: false,
            preferred,
            may_roam,
            damaged: Vec::new(),
        })
    }

    /// Makes attempts until one gets a final reply.
    pub(super) async fn run(&self, errand: &mut Errand) -> Result<Reply, Error> {
        let mut backoff = BACKOFF_MIN;
        loop {
            let map = self.map_with(errand.pool).await?;
            let may_have_written = errand.may_have_written();
            let Setback(reason, epoch) = match self.attempt(&map, errand).await {
                // The credential may have been good for an earlier attempt.
                Ok(Reply::Refused(Refusal::Denied(why))) if may_have_written => {
                    return Err(Error::OutcomeUnknown(why));
                }
                Ok(Reply::Refused(refusal)) => return Err(refusal.into()),
                Ok(reply) => return Ok(reply),
                Err(setback) => setback,
            };
            // The address may have passed to another cluster, so only the monitors' word is final.
            if std::mem::take(&mut errand.was_turned_away) {
                let monitors = self.monitors.with_patience(APPEAL_TIME);
                match Box::pin(monitors.latest_epoch()).await.map_err(of_monitors) {
                    Err(Error::NotAdmitted(why)) if may_have_written => {
                        return Err(Error::OutcomeUnknown(why));
                    }
                    Err(error @ Error::NotAdmitted(_)) => return Err(error),
                    _ => {}
                }
            }
            if self.host.now() >= errand.deadline {
                return Err(errand.give_up(reason));
            }
            // A member that turned a read away leaves the primary to ask at once.
            if errand.preferred.take().is_none() {
                let newer = self.watch.at_least(epoch.max(map.next_epoch()));
                let jitter = backoff.mul_f32((self.host.random_u64() % 256) as f32 / 256.0);
                drop(self.host.timeout(backoff + jitter, newer).await);
                backoff = BACKOFF_MAX.min(backoff * 2);
            }
        }
    }

    async fn attempt(&self, map: &ClusterMap, errand: &mut Errand) -> Result<Reply, Setback> {
        let (pg, record) = map.locate(errand.pool, errand.hash).expect("the map has the pool");
        // Only the primary gathers shards.
        if errand.wants_data() && map.shape(pg).is_some_and(|shape| shape.layout.k > 1) {
            (errand.preferred, errand.may_roam, errand.damaged) = Default::default();
        }
        let position = errand.choose(record).unwrap_or(record.primary);
        let osd = record.member(position).expect("a member was chosen");
        let setback =
            |why: &dyn std::fmt::Display| Setback(format!("osd.{osd} {why}"), map.epoch());
        let address =
            map.osd(osd).and_then(|osd| osd.address).ok_or_else(|| setback(&"has never run"))?;
        let request = &mut errand.request;
        (request.osd, request.pg, request.position, request.epoch) =
            (osd, pg, position, map.epoch().max(self.fence.get()));

        let address = Address::new(address.socket, address.lane);
        errand.attempts += 1;
        let (place, began) = (self.queues.join(address), self.host.now());
        let (due, may_queue) = (errand.deadline, errand.attempts <= QUEUED_ATTEMPTS_MAX);
        let deadline = || match may_queue {
            true => due + (self.queues.last_moved(place) - began),
            false => due,
        };
        let overdue = async {
            let mut until = due;
            loop {
                self.host.sleep_until(until).await;
                if std::mem::replace(&mut until, deadline()) >= until {
                    return;
                }
            }
        };

        let was_in_doubt = errand.in_doubt;
        let exchange = async {
            let caller = self.callers.get(address).await;
            errand.was_turned_away = matches!(caller, Err(shoal_wire::Error::NotAuthenticated(_)));
            let caller = caller?;
            let mut body = Body::new();
            let head = errand.request.encode(&mut body);
            errand.in_doubt = true;
            caller.call(KIND, head, body).await
        };
        let message = tokio::select! {
            biased;
            message = exchange => message.map_err(|error| setback(&format_args!("cannot be reached: {error}"))),
            () = self.superseded(map, pg) => Err(setback(&"began a new term before it answered")),
            () = overdue => Err(setback(&"did not answer in time")),
        };
        errand.deadline = deadline();
        let message = message?;
        match Reply::decode(message.head, message.body)
            .map_err(|error| setback(&format_args!("sent a {error}")))?
        {
            Reply::Retry { epoch, reason } => {
                errand.in_doubt = was_in_doubt;
                Err(Setback(reason, epoch))
            }
            Reply::Interrupted { epoch } => {
                Err(Setback(format!("group {pg} began a new term"), epoch))
            }
            Reply::Forgotten { stamp } if !was_in_doubt => {
                tracing::trace!(target: "rare", "a forgotten request starts afresh");
                // No attempt can have taken effect, so the request may start afresh.
                errand.in_doubt = false;
                self.restamp(&mut errand.request, stamp);
                Err(setback(&"took the request for an old one"))
            }
            Reply::Refused(Refusal::Damaged(damage))
                if errand.may_read_elsewhere(record, position) =>
            {
                tracing::trace!(target: "rare", "a client reads another copy");
                tracing::warn!("osd.{osd} holds damaged data, so another copy is read: {damage}");
                Err(setback(&format_args!("holds damaged data: {damage}")))
            }
            reply => {
                self.queues.note_served(place, self.host.now());
                Ok(reply)
            }
        }
    }

    /// Waits until a group of `map` has another term, or is gone.
    async fn superseded(&self, map: &ClusterMap, pg: PgId) {
        let term_in = |map: &ClusterMap| map.record(pg).map(|record| record.term);
        let mut epoch = map.epoch();
        loop {
            let newer = self.watch.changed(epoch).await;
            if term_in(&newer) != term_in(map) {
                return;
            }
            epoch = newer.epoch();
        }
    }

    /// Makes one attempt at the shards, if the read is of an erasure-coded object's data.
    pub(super) async fn read_directly(&self, errand: &mut Errand) -> Result<Vec<Answer>, Miss> {
        let (map, request) = (self.watch.current(), &mut errand.request);
        let shape = map.shape(request.pg).filter(|shape| shape.layout.k > 1);
        let (shape, record) = shape.zip(map.record(request.pg)).ok_or(Miss::AskPrimary)?;
        request.epoch = map.epoch().max(self.fence.get());
        let Action::Read(queries) = &request.action else { return Err(Miss::AskPrimary) };
        if request.has_fenced {
            return Err(Miss::AskPrimary);
        }
        let striping = Striping::new(shape.layout, shape.stripe_unit_bytes, errand.hash);
        let read = direct::read(&self.callers, &map, record, striping, request, queries);
        tokio::select! {
            biased;
            answers = Box::pin(read) => answers,
            () = self.superseded(&map, request.pg) => Err(Miss::AskPrimary),
            () = self.host.sleep(direct::PATIENCE.min(self.options.timeout / 2)) => Err(Miss::AskPrimary),
        }
    }

    fn restamp(&self, request: &mut Request, forgotten: u64) {
        let behind_ms = forgotten.saturating_add(1).saturating_sub(self.stamp());
        self.stamp_lead_ms.set(self.stamp_lead_ms.get().saturating_add(behind_ms));
        if let Action::Write(id, _) = &mut request.action {
            id.stamp = self.stamp();
        }
    }
}

impl Errand {
    fn wants_data(&self) -> bool {
        matches!(&self.request.action, Action::Read(queries) if queries.iter().any(Query::is_of_data))
    }

    fn choose(&self, record: &PgRecord) -> Option<Position> {
        let all = record.osds().map(|(position, _)| position);
        let mut ranked = self.preferred.into_iter().chain([record.primary]).chain(all);
        ranked
            .find(|position| record.member(*position).is_some() && !self.damaged.contains(position))
    }

    /// Notes a damaged copy, if this is a read and another copy is left to try.
    fn may_read_elsewhere(&mut self, record: &PgRecord, damaged: Position) -> bool {
        self.damaged.push(damaged);
        self.may_roam && self.choose(record).is_some()
    }

    fn may_have_written(&self) -> bool {
        self.in_doubt && matches!(self.request.action, Action::Write(..))
    }

    pub(super) fn give_up(&self, reason: String) -> Error {
        match self.may_have_written() {
            true => Error::OutcomeUnknown(reason),
            false => Error::Unavailable(reason),
        }
    }

    pub(super) fn misanswered(&self) -> Error {
        self.give_up(format!("the reply of osd.{} does not fit the request", self.request.osd))
    }
}
