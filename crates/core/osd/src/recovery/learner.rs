//! An OSD's side of being filled: it stores what it is sent, and keeps a note of how far that goes.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use shoal_io::Instant;
use shoal_ops::Refusal;
use shoal_ops::codec::Malformed;
use shoal_pg::{Entry, EntryId, Index, Receipts, Seat};
use shoal_wire::Body;

use super::intake;
use super::message::{Apply, Begin, Finish};
use super::tap::weight;
use crate::note::{Note, Progress};
use crate::replica::Replica;
use crate::tenure::{Setback, Tenure};

/// How many groups fill one OSD at once. Those that only move leave room for the urgent.
const SESSIONS_MAX: usize = 4;
const MOVES_MAX: usize = 2;
/// A session that has had no call in progress for this long no longer counts against those limits.
const SILENCE: Duration = Duration::from_secs(3);
/// No log gets so far, and one that starts here has room to grow.
const INDEX_MAX: Index = Index(1 << 62);

/// One attempt to fill this copy. It ends with the term at the latest.
pub(crate) struct Session {
    number: u64,
    heard: Instant,
    /// The log has been made ready for learning.
    has_begun: bool,
    /// Where the primary's log ends, once the objects are all here. The primary may then make this
    /// copy a member, so nothing may begin it anew.
    last: Option<Index>,
}

pub(super) async fn begin(tenure: &Tenure, number: u64, begin: Begin) -> Result<Progress, Setback> {
    let Tenure { osd, shard, term, service } = tenure;
    let now = service.host.now();
    let is_other = |replica: &Replica| {
        let session = replica.session.as_ref().filter(|_| replica.shard != *shard)?;
        (session.last.is_none() && now < session.heard + SILENCE).then_some(())
    };
    // The monitors bound the heirs. Groups that each got some of theirs would wait for one another.
    let is_heir = service.map().record(shard.pg).is_none();
    let limit = match (is_heir, begin.is_urgent) {
        (true, _) => usize::MAX,
        (false, true) => SESSIONS_MAX,
        (false, false) => MOVES_MAX,
    };
    // Calls that wait for space must not bar the deletions that would make it. No data is taken then.
    let callers = if osd.store.is_exhausted() { BTreeSet::new() } else { osd.intake.callers() };
    let heard = osd.survey(is_other).into_iter().map(|(pg, ())| pg);
    if !intake::admits(shard.pg, callers, heard, limit) {
        tracing::trace!(target: "rare", "a learner is too busy to begin");
        return Err(Setback::Crowded);
    }
    if !begin.is_urgent && osd.store.usage().full {
        return Err(full(tenure));
    }
    let _visit = osd.intake.enter(shard.pg);
    tenure.update(|replica| {
        let earlier = replica.session.as_ref();
        if number == 0
            || earlier.is_some_and(|session| session.last.is_some() || session.number >= number)
        {
            return Err(Setback::Ended);
        }
        replica.session = Some(Session { number, heard: now, has_begun: false, last: None });
        replica.group.leave();
        Ok(())
    })??;
    tenure.until(Replica::is_durable).await?;

    in_session(tenure, number, |replica| {
        if replica.ruin.is_some() {
            tracing::trace!(target: "rare", "a copy whose log is damaged is filled from scratch");
            replica.erase(&osd.store);
        }
    })?;
    let progress = in_session(tenure, number, |replica| {
        if let Some(applied) = replica.group.begin_learning(*term, begin.known.into()) {
            replica.note.learning = Some(Progress { cursor: 1 << 32, base: applied.0 });
        }
        replica.session.iter_mut().for_each(|session| session.has_begun = true);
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
    check_begun(tenure, number)?;
    let (store, pieces) = (&tenure.osd.store, &mut body.into_iter());
    let entries = apply.entries.into_iter().map(|entry| Entry::decode(entry, pieces));
    let entries = entries.collect::<Result<Vec<_>, _>>()?;
    entries.iter().try_for_each(|entry| entry.check_for(tenure.shard.pg))?;
    let updates = || entries.iter().filter_map(|entry| entry.update.as_ref());
    if store.is_exhausted() && updates().any(|update| update.stat.is_some()) {
        tracing::trace!(target: "rare", "a learner has no room");
        return Err(full(tenure));
    }
    let bytes: usize = updates().map(weight).sum();
    store.ready().await;
    in_session(tenure, number, |replica| {
        if replica.session.as_ref().is_some_and(|session| session.last.is_some()) {
            return entries.into_iter().all(|entry| replica.group.inherit(Rc::new(entry)));
        }
        entries
            .into_iter()
            .filter_map(|entry| entry.update)
            .for_each(|update| replica.group.learn(update));
        true
    })?
    .then_some(())
    .ok_or_else(|| Malformed::missing("a part of the tail"))?;
    // A step of its own, so that the note reaches the store after the entries that it speaks of.
    in_session(tenure, number, |replica| {
        let held = replica.group.prepared().next_back().map(|entry| entry.id.index);
        match replica.session.as_ref().and_then(|session| session.last) {
            None if apply.progress.is_some() => replica.note.learning = apply.progress,
            Some(last) if held == Some(last) => replica.note.learning = None,
            _ => return,
        }
        replica.save_note(store);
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
    let (receipts, committed) =
        (Receipts::decode(&finish.receipts)?, EntryId::from(finish.committed));
    if committed.term > tenure.term || committed.index.max(Index(finish.last)) > INDEX_MAX {
        return Err(Malformed("no log of this term ends there".into()).into());
    }
    check_begun(tenure, number)?;
    tenure.until(Replica::is_durable).await?;
    // A member that is filled where it stands must not count as whole before it has the tail. If
    // it stops short, it applies what it got, and is then compared from the start.
    let learning = (Index(finish.last) > committed.index).then(Progress::default);
    let taken = in_session(tenure, number, |replica| {
        replica.note.learning?;
        replica.session.as_mut()?.last = Some(Index(finish.last));
        replica.take_up_log(
            &tenure.osd.store,
            primary,
            committed,
            receipts,
            Note { learning, findings: finish.findings },
        );
        Some(())
    })?;
    taken.ok_or(Setback::Ended)?;
    tenure.until(Replica::is_durable).await
}

/// A session's silence starts with the answer, however long the store took.
pub(super) fn note_answer(tenure: &Tenure, number: u64) {
    let _ = in_session(tenure, number, |_| ());
}

/// Refuses a call that has overtaken the one which begins its session.
fn check_begun(tenure: &Tenure, number: u64) -> Result<(), Setback> {
    let is_meant = |session: &Session| session.number == number && session.has_begun;
    let has_begun = tenure.inspect(|replica| replica.session.as_ref().is_some_and(is_meant))?;
    has_begun.then_some(()).ok_or(Setback::Ended)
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
