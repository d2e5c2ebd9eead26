//! An OSD's side of being filled: it stores what it is sent, and keeps a note of how far that goes.

use std::rc::Rc;
use std::time::Duration;

use shoal_io::Instant;
use shoal_ops::Refusal;
use shoal_ops::codec::Malformed;
use shoal_pg::{Entry, Receipts, Seat};
use shoal_store::ShardState;
use shoal_wire::Body;

use super::message::{Apply, Begin, Finish};
use super::tap::weight;
use crate::note::Progress;
use crate::replica::Replica;
use crate::tenure::{Setback, Tenure};

/// How many groups fill one OSD at once. Those that only move leave room for the urgent.
const SESSIONS_MAX: usize = 4;
const MOVES_MAX: usize = 2;
/// A session that has been silent for this long no longer counts against those limits.
const SILENCE: Duration = Duration::from_secs(3);

/// One attempt to fill this copy. It ends with the term at the latest.
pub(crate) struct Session {
    number: u64,
    heard: Instant,
    /// The primary may now make this copy a member, so nothing may begin it anew.
    is_finished: bool,
}

pub(super) async fn begin(tenure: &Tenure, number: u64, begin: Begin) -> Result<Progress, Setback> {
    let Tenure { osd, shard, term, service } = tenure;
    let now = service.host.now();
    let is_other = |replica: &Replica| {
        let session = replica.session.as_ref().filter(|_| replica.shard != *shard)?;
        (!session.is_finished && now < session.heard + SILENCE).then_some(())
    };
    let limit = if begin.is_urgent { SESSIONS_MAX } else { MOVES_MAX };
    if osd.survey(is_other).len() >= limit {
        tracing::trace!(target: "rare", "a learner is too busy to begin");
        return Err(Setback::Crowded);
    }
    if !begin.is_urgent && osd.store.usage().full {
        return Err(full(tenure));
    }
    tenure.update(|replica| {
        let earlier = replica.session.as_ref();
        if number == 0
            || earlier.is_some_and(|session| session.is_finished || session.number >= number)
        {
            return Err(Setback::Ended);
        }
        replica.session = Some(Session { number, heard: now, is_finished: false });
        replica.group.leave();
        Ok(())
    })??;
    tenure.until(Replica::is_durable).await?;

    if tenure.inspect(|replica| replica.ruin.is_some())? {
        osd.store.remove(*shard);
        tenure.update(|replica| {
            let config = replica.config.take();
            *replica = Replica::new(*shard, ShardState::default());
            (replica.term, replica.config) = (*term, config);
        })?;
        return Err(Setback::Crowded);
    }
    let progress = in_session(tenure, number, |replica| {
        if let Some(applied) = replica.group.begin_learning(*term, begin.known.into()) {
            replica.note.learning = Some(Progress { cursor: 1 << 32, base: applied.0 });
        }
        replica.note.learning.unwrap_or_default()
    })?;
    // The log is cut before the note says that its entries are the learner's own.
    tenure.inspect(|replica| replica.save_note(&osd.store))?;
    tenure.until(Replica::is_durable).await?;
    Ok(progress)
}

pub(super) async fn apply(
    tenure: &Tenure,
    number: u64,
    apply: Apply,
    body: Body,
) -> Result<(), Setback> {
    let (store, pieces) = (&tenure.osd.store, &mut body.into_iter());
    let entries = apply.entries.into_iter().map(|entry| Entry::decode(entry, pieces));
    let entries = entries.collect::<Result<Vec<_>, _>>()?;
    let updates = || entries.iter().filter_map(|entry| entry.update.as_ref());
    if updates().any(|update| !tenure.shard.pg.hashes().contains(&update.object.name_hash())) {
        return Err(Malformed("an object is not of the group".into()).into());
    }
    if store.is_exhausted() && updates().any(|update| update.stat.is_some()) {
        tracing::trace!(target: "rare", "a learner has no room");
        return Err(full(tenure));
    }
    let bytes: usize = updates().map(weight).sum();
    store.ready().await;
    in_session(tenure, number, |replica| {
        if replica.note.learning.is_some() {
            entries
                .into_iter()
                .filter_map(|entry| entry.update)
                .for_each(|update| replica.group.learn(update));
            return Ok(());
        }
        let fits = entries.into_iter().all(|entry| replica.group.inherit(Rc::new(entry)));
        fits.then_some(()).ok_or_else(|| Malformed::missing("a part of the tail"))
    })??;
    in_session(tenure, number, |replica| {
        if replica.note.learning.is_some() && apply.progress.is_some() {
            replica.note.learning = apply.progress;
            replica.save_note(store);
        }
    })?;
    tenure.osd.recovered_bytes.update(|total| total + bytes as u64);
    tenure.until(Replica::is_durable).await
}

pub(super) async fn finish(
    tenure: &Tenure,
    number: u64,
    primary: Seat,
    finish: Finish,
) -> Result<(), Setback> {
    let (receipts, committed) = (Receipts::decode(&finish.receipts)?, finish.committed.into());
    tenure.until(Replica::is_durable).await?;
    let taken = in_session(tenure, number, |replica| {
        replica.note.learning?;
        replica.session.as_mut()?.is_finished = true;
        replica.take_up_log(&tenure.osd.store, primary, committed, receipts, finish.findings);
        Some(())
    })?;
    taken.ok_or(Setback::Ended)?;
    tenure.until(Replica::is_durable).await
}

fn in_session<T>(
    tenure: &Tenure,
    number: u64,
    input: impl FnOnce(&mut Replica) -> T,
) -> Result<T, Setback> {
    let outcome = tenure.update(|replica| {
        replica.session.as_mut().filter(|session| session.number == number)?.heard =
            tenure.service.host.now();
        Some(input(replica))
    });
    outcome?.ok_or(Setback::Ended)
}

fn full(tenure: &Tenure) -> Setback {
    Refusal::Full(format!("osd.{} is full; delete data or add disks", tenure.osd.id)).into()
}
