//! Calls to one OSD about one group. A primary reaches its own copy in the same way.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use prost::Message as _;
use shoal_ops::codec::{Malformed, decode_all, encode_all};
use shoal_ops::{Answer, ObjectName, Query, Refusal, Stat, Version};
use shoal_pg::{Index, Seat};
use shoal_placement::{NameHash, PgId};
use shoal_store::View;
use shoal_wire::Body;

use super::message::{Ask, Call, Digest, Failure, KIND, Part, Parts, Ranges, Read, Response};
use super::server;
use crate::tenure::{Setback, Tenure};

/// No call moves more than a few MiB.
const CALL_TIME_MAX: Duration = Duration::from_secs(10);

pub(crate) struct Remote<'a> {
    pub tenure: &'a Tenure,
    /// The tenure's, or for an heir the next generation of it.
    pub pg: PgId,
    pub seat: Seat,
    /// Zero, unless the OSD is being filled.
    pub session: u64,
}

/// The objects in some ranges of hashes.
pub(super) struct Survey {
    pub objects: BTreeMap<ObjectName, Stat>,
    /// It is complete up to this hash, and may hold objects beyond it.
    pub through: NameHash,
}

impl Survey {
    pub fn of(response: Response, ranges: &[RangeInclusive<NameHash>]) -> Result<Self, Setback> {
        let Response { listed, through, .. } = response;
        if ranges.first().is_some_and(|first| NameHash(through) < *first.start()) {
            return Err(Malformed::missing("the survey").into());
        }
        let objects = listed.into_iter().map(|listed| (listed.name.into(), listed.stat.into()));
        Ok(Self { objects: objects.collect(), through: NameHash(through) })
    }
}

/// Scrubs and repairs go on from each digest's next place, so one that stood still would never end.
fn check_digests(parts: &[Part], digests: &[Digest]) -> Result<(), Malformed> {
    if digests.len() != parts.len() {
        return Err(Malformed::missing("a digest"));
    }
    for (part, digest) in parts.iter().zip(digests) {
        if digest.next.as_ref().is_some_and(|next| !next.is_after(&part.place)) {
            return Err(Malformed("a digest does not advance through its object".into()));
        }
    }
    Ok(())
}

impl From<Malformed> for Setback {
    fn from(error: Malformed) -> Self {
        Self::Failed(error.to_string())
    }
}

impl<'a> Remote<'a> {
    pub fn member(tenure: &'a Tenure, seat: Seat) -> Self {
        Self { tenure, pg: tenure.shard.pg, seat, session: 0 }
    }

    pub fn members(tenure: &'a Tenure) -> Result<Vec<Self>, Setback> {
        tenure.inspect(|replica| {
            replica.members().iter().map(|seat| Self::member(tenure, *seat)).collect()
        })
    }

    fn is_own(&self) -> bool {
        self.seat == self.tenure.seat() && self.pg == self.tenure.shard.pg
    }

    pub(super) async fn call(&self, ask: Ask, body: Body) -> Result<(Response, Body), Setback> {
        let Self { tenure, pg, seat, session } = *self;
        let call = Call {
            pg: pg.into(),
            term: tenure.term.0,
            from_osd: tenure.osd.id.0,
            to_osd: seat.osd.0,
            to_position: seat.position.0.into(),
            session,
            committed: tenure.inspect(|replica| replica.group.committed().0)?,
            ask: Some(ask),
        };
        if self.is_own() {
            return Box::pin(server::answer(tenure, call, body)).await;
        }
        let (service, osd) = (&tenure.service, seat.osd);
        let failed = |why: &dyn std::fmt::Display| Setback::Failed(format!("osd.{osd} {why}"));
        let address = service.address_of(osd).ok_or_else(|| failed(&"has never run"))?;
        let exchange = service.recovery.call(address, KIND, call.encode_to_vec().into(), body);
        let message = tokio::select! {
            biased;
            message = exchange => message.map_err(|error| failed(&format_args!("cannot be reached: {error}")))?,
            _ = tenure.until(|_| false) => return Err(Setback::Ended),
            () = service.host.sleep(CALL_TIME_MAX) => {
                service.recovery.close(address);
                return Err(failed(&"does not answer"));
            }
        };
        let mut response: Response = message.decode().map_err(|error| failed(&error))?;
        if response.has_clients {
            service.pace.note_remote_client(service.host.now());
        }
        match response.failure.take() {
            None => Ok((response, message.body)),
            Some(Failure::Ended(())) => Err(Setback::Ended),
            Some(Failure::Crowded(())) => Err(Setback::Crowded),
            Some(Failure::Refused(refusal)) => Err(Setback::Refused(refusal.into())),
            Some(Failure::Failed(why)) => Err(failed(&why)),
        }
    }

    pub(super) async fn ask(&self, ask: Ask) -> Result<Response, Setback> {
        Ok(self.call(ask, Body::new()).await?.0)
    }

    /// Gets at least as far as the first hash of the first range.
    pub(super) async fn survey(
        &self,
        ranges: &[RangeInclusive<NameHash>],
    ) -> Result<Survey, Setback> {
        let bounds = ranges.iter().flat_map(|range| [range.start().0, range.end().0]).collect();
        let surveyed = self.ask(Ask::Survey(Ranges { bounds })).await;
        if let Err(Setback::Refused(Refusal::Damaged(damage))) = &surveyed {
            // No write can repair that, and the group must not depend on it.
            let why = format!("{} cannot list its objects ({damage}); replace it", self.seat);
            tracing::error!("{why}");
            self.tenure.update(|replica| replica.group.handle_stall(&[self.seat.osd]))?;
            return Err(Setback::Failed(why));
        }
        Survey::of(surveyed?, ranges)
    }

    pub(super) async fn digests(&self, parts: &[Part]) -> Result<Vec<Digest>, Setback> {
        let digests = self.ask(Ask::Digest(Parts { parts: parts.to_vec() })).await?.digests;
        check_digests(parts, &digests)?;
        Ok(digests)
    }

    /// Reads committed state. Each answer fits its query.
    pub async fn read(
        &self,
        object: &ObjectName,
        queries: &[Query],
    ) -> Result<Vec<Answer>, Setback> {
        self.read_through(object, None, queries).await
    }

    /// Sees the undecided entries up to that of a version too, once they have arrived.
    pub async fn read_through(
        &self,
        object: &ObjectName,
        version: Option<Version>,
        queries: &[Query],
    ) -> Result<Vec<Answer>, Setback> {
        let (Tenure { osd, shard, .. }, through) = (self.tenure, version.map(|it| it.0));
        if self.is_own() {
            self.tenure.until(|replica| Some(replica.group.last().0) >= through).await?;
            let view = through.map_or(View::Committed, |index| View::Through(Index(index)));
            return match osd.store.read(*shard, object, view, queries).await {
                // It fails every read then, and that is no loss.
                Err(_) if osd.store.is_stopped() => Err(Setback::Ended),
                answers => Ok(answers?),
            };
        }
        let read =
            Read { name: object.into(), queries: encode_all(queries, &mut Body::new()), through };
        let (response, body) = self.call(Ask::Read(read), Body::new()).await?;
        let answers: Vec<Answer> = decode_all(response.answers, &mut body.into_iter())?;
        match Answer::all_fit(&answers, queries) {
            true => Ok(answers),
            false => Err(Malformed::missing("an answer").into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_whose_next_place_does_not_advance_is_refused() {
        use crate::recovery::message::{Name, Place};

        // Without a key, it is past the pairs.
        let place = |offset: u64, key: &'static str| Place {
            offset,
            key: key.into(),
            is_past_pairs: key.is_empty(),
        };
        for (asked, next, is_taken) in [
            (place(1, "b"), None, true),
            (place(1, "b"), Some(place(2, "c")), true),
            (place(1, "b"), Some(place(2, "")), true),
            (place(1, ""), Some(place(2, "")), true),
            (place(1, ""), Some(place(1, "")), false),
            (place(1, "b"), Some(place(0, "c")), false),
            (place(1, "b"), Some(place(2, "b")), false),
            (place(1, ""), Some(place(2, "a")), false),
        ] {
            let parts = [Part { name: Name::default(), place: asked }];
            let digests = [Digest::new(None, 0, Some(0), next)];
            assert_eq!(check_digests(&parts, &digests).is_ok(), is_taken, "{parts:?} {digests:?}");
        }
    }
}
