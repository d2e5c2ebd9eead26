//! A primary's side of filling one learner, or all of its heirs, until they may be proposed.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use futures_util::try_join;
use shoal_ops::{ObjectName, Refusal};
use shoal_pg::{Base, Entry, Index, Seat, State, Update};
use shoal_wire::Body;

use super::backlog::{Backlog, STEP_BYTES};
use super::mend::mend;
use super::message::{Apply, Ask, Begin, Finish, Place};
use super::remote::Remote;
use super::source::{Losses, Source};
use super::tap::{Audience, Parcel, Tap, weight};
use crate::findings::Verdict;
use crate::note::Progress;
use crate::replica::Replica;
use crate::shards::rebuild;
use crate::tenure::{Setback, Tenure};

/// The longest that a group's writes wait while its learner is brought level.
const HANDOVER_TIME_MAX: Duration = Duration::from_secs(3);
/// One call holds no more pieces of data than the wire takes.
const PIECES_PER_CALL: usize = shoal_wire::PIECES_MAX;

/// The work of one feed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Job {
    pub purpose: Purpose,
    /// One, unless they are heirs.
    pub learners: Vec<Seat>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    /// The group is short of members.
    Recover,
    Move,
    Convert,
}

struct Feed<'a> {
    tenure: &'a Tenure,
    learners: Vec<Remote<'a>>,
    source: Source<'a>,
    backlog: Backlog,
    /// The members, or the learner, may have been told that it is about to join.
    is_promised: bool,
}

impl Drop for Feed<'_> {
    fn drop(&mut self) {
        let is_promised = self.is_promised;
        let _ = self.tenure.update(|replica| {
            replica.tap = None;
            if is_promised {
                tracing::trace!(target: "rare", "a learner fails after it was named");
                replica.group.renew();
            }
        });
    }
}

pub(super) async fn fill(tenure: &Tenure, job: &Job) -> Result<(), Setback> {
    let (pg, audience) = match job.purpose {
        Purpose::Convert => (tenure.shard.pg.heir(), Audience::Heirs),
        _ => (tenure.shard.pg, Audience::Learner(job.learners[0].position)),
    };
    let (session, source) = (tenure.osd.ledger.next_session(), Source::new(tenure, audience));
    let learners: Vec<_> =
        job.learners.iter().map(|seat| Remote { tenure, pg, seat: *seat, session }).collect();
    let known = tenure.inspect(|replica| replica.history.origin().into())?;
    let begin = || Ask::Begin(Begin { known, is_urgent: job.purpose == Purpose::Recover });
    let begun = hear_out(learners.iter().map(|learner| learner.ask(begin()))).await?;
    let begun: Vec<_> = begun.iter().map(|begun| begun.progress.unwrap_or_default()).collect();
    let chunk_bytes = source.chunk_bytes()?;
    let (backlog, progress) = tenure.update(|replica| {
        replica.tap = Some(Tap::new(audience));
        open_backlog(replica, &begun, chunk_bytes)
    })?;
    let mut feed = Feed { tenure, learners, source, backlog, is_promised: false };
    if begun.iter().any(|begun| *begun != progress) {
        try_join_all(feed.learners.iter().map(|it| send(it, Vec::new(), Some(progress)))).await?;
    }
    feed.copy_all().await?;
    let tail = feed.tail().await?;
    let handover = tenure.service.host.timeout(HANDOVER_TIME_MAX, feed.level(tail.len())).await;
    handover.map_err(|_| Setback::Failed("it cannot keep up with the group's writes".into()))??;
    if !tail.is_empty() {
        tracing::trace!(target: "rare", "a frozen primary copies its undecided tail");
        send(&feed.learners[0], tail, None).await?;
    }
    tenure.update(|replica| match job.purpose {
        Purpose::Convert => {
            tracing::trace!(target: "rare", "a group hands over to its heirs");
            replica.group.hand_over();
        }
        _ => replica.group.enlist(job.learners[0]),
    })?;
    feed.is_promised = false;
    Ok(())
}

/// Fails only once every call has ended. A learner refuses to begin while it works on an earlier
/// call, so slow heirs that were left at work would take turns to refuse each new attempt.
async fn hear_out<T>(
    calls: impl IntoIterator<Item = impl Future<Output = Result<T, Setback>>>,
) -> Result<Vec<T>, Setback> {
    join_all(calls).await.into_iter().collect()
}

/// Also returns what the learners must note before any of their objects is changed.
fn open_backlog(replica: &Replica, learners: &[Progress], chunk_bytes: u64) -> (Backlog, Progress) {
    // The learner may have been the primary, and have committed what is still undecided here.
    let (committed, tail) = (replica.group.committed().0, replica.group.prepared());
    let base = learners.iter().map(|learner| learner.base).fold(committed, Ord::min);
    let is_in_log = learners.iter().all(|learner| learner.base <= replica.group.last().0);
    let touched = replica.history.after(Index(base)).filter(|_| is_in_log);
    let cursor = learners.iter().map(|learner| learner.cursor).min();
    let cursor = cursor.filter(|_| touched.is_some()).unwrap_or(0);
    let undecided = tail.filter_map(|entry| Some(entry.update.as_ref()?.object.name_hash()));
    let backlog = Backlog::new(
        replica.shard.pg,
        cursor,
        touched.map(|touched| touched.chain(undecided)),
        chunk_bytes,
    );
    match backlog.needs_scan() {
        true => tracing::trace!(target: "rare", "a learner is scanned"),
        false => tracing::trace!(target: "rare", "a learner catches up from the history"),
    }
    (backlog, Progress { cursor, base })
}

impl Feed<'_> {
    fn take_writes(&self) -> Result<Vec<(Index, Parcel)>, Setback> {
        self.tenure.update(|replica| replica.tap.as_mut().map(Tap::take))?.ok_or(Setback::Ended)
    }

    async fn copy_all(&mut self) -> Result<(), Setback> {
        let (tenure, host) = (self.tenure, &self.tenure.service.host);
        let own = Remote::member(tenure, tenure.seat());
        loop {
            let (began, wanted, unknown) =
                (host.now(), self.backlog.wanted(), self.backlog.unknown());
            if !wanted.is_empty() {
                self.copy(wanted).await?;
            } else if !unknown.is_empty() {
                let theirs = try_join_all(self.learners.iter().map(|it| it.survey(&unknown)));
                let (own, theirs) = try_join!(own.survey(&unknown), theirs)?;
                let meanwhile = self.take_writes()?;
                self.backlog.compare(own, theirs, meanwhile);
            } else {
                return self.flush().await;
            }
            self.flush().await?;
            tenure.osd.ledger.note_progress(tenure.shard.pg, self.backlog.permille());

            // Writes go on reaching the learner during a rest.
            let rest_end = tenure.service.pace.after_step(began, host.now());
            let has_writes =
                |replica: &Replica| replica.tap.as_ref().is_none_or(|tap| !tap.is_empty());
            while host.now() < rest_end {
                if let Ok(written) =
                    host.timeout(rest_end - host.now(), tenure.until(has_writes)).await
                {
                    written?;
                    self.flush().await?;
                }
            }
        }
    }

    async fn copy(&mut self, wanted: Vec<(ObjectName, Place)>) -> Result<(), Setback> {
        let reads =
            wanted.iter().map(|(object, place)| self.source.read(object, place, Losses::Refuse));
        let reads = join_all(reads).await;
        let (mut chunks, mut damaged) = (BTreeMap::new(), Vec::new());
        for ((object, place), read) in wanted.into_iter().zip(reads) {
            match read {
                Ok(copied) => drop(chunks.insert(object, copied)),
                Err(Setback::Refused(Refusal::Damaged(_))) => damaged.push((object, place)),
                // The next step reads it again.
                Err(Setback::Overtaken) => {}
                Err(setback) => return Err(setback),
            }
        }
        let meanwhile = self.take_writes()?;
        self.backlog.absorb(chunks, meanwhile);
        for (object, place) in damaged {
            tracing::trace!(target: "rare", "recovery meets a damaged object");
            // A repair is a write, and must not wait for this very learner.
            let tenure = self.tenure;
            if tenure.inspect(|replica| replica.group.state() == State::Active)? {
                let verdict = tokio::select! {
                    biased;
                    verdict = mend(tenure, &object) => verdict?,
                    setback = self.keep_forwarding() => return Err(setback),
                };
                match verdict {
                    Verdict::Sound => continue,
                    Verdict::BadCopy(osd) if osd != tenure.osd.id => continue,
                    Verdict::BadCopy(_) | Verdict::Lost => {}
                }
            }
            if !self.backlog.awaits(&object, &place) {
                continue;
            }
            let copied = self.source.read(&object, &place, Losses::Copy).await?;
            let meanwhile = self.take_writes()?;
            self.backlog.absorb([(object, copied)].into(), meanwhile);
        }
        Ok(())
    }

    /// Safe to cancel: it only fills the outbox.
    async fn keep_forwarding(&mut self) -> Setback {
        loop {
            let written = self.tenure.until(|replica| !replica.admits_writes()).await;
            match written.and_then(|()| self.take_writes()) {
                Ok(writes) => self.backlog.forward(writes),
                Err(setback) => return setback,
            }
            if self.backlog.outbox.iter().map(Parcel::weight).sum::<usize>()
                > 8 * STEP_BYTES as usize
            {
                return Setback::Failed("a damaged object is still being repaired".into());
            }
        }
    }

    /// Sends the learners all that they can take so far, and waits until that is durable.
    async fn flush(&mut self) -> Result<(), Setback> {
        let (writes, committed) =
            (self.take_writes()?, self.tenure.inspect(|replica| replica.group.committed())?);
        self.backlog.forward(writes);
        let mut each = vec![Vec::new(); self.learners.len()];
        for Parcel { object, stat, edits, preserved, existed } in
            std::mem::take(&mut self.backlog.outbox)
        {
            assert_eq!(edits.len(), each.len(), "a parcel has something for every learner");
            let base = if existed { Base::Present } else { Base::Any };
            for (entries, edits) in each.iter_mut().zip(edits) {
                let update =
                    Update { object: object.clone(), sibling: preserved, base, stat, edits };
                entries.push(Rc::new(Entry { update: Some(update), ..Entry::default() }));
            }
        }
        let progress = self.backlog.progress(committed);
        let sends = self.learners.iter().zip(each).filter(|(_, entries)| !entries.is_empty());
        try_join_all(sends.map(|(to, entries)| send(to, entries, progress))).await.map(drop)
    }

    /// The learner's share of a frozen primary's undecided entries, which may be acknowledged.
    async fn tail(&self) -> Result<Vec<Rc<Entry>>, Setback> {
        let mut tail = Vec::new();
        for pieces in self.tenure.inspect(|replica| replica.group.tail())? {
            let wanted = [self.learners[0].seat.position];
            let (entries, loss) = rebuild(self.tenure, &pieces, &wanted).await?;
            if let Some((loss, update)) = loss.zip(entries[0].update.as_ref()) {
                self.source.accept_loss(&update.object, &loss.to_string())?;
            }
            tail.extend(entries);
        }
        Ok(tail)
    }

    /// Holds writes back until the learners have all that is committed.
    async fn level(&mut self, tail_entries: usize) -> Result<(), Setback> {
        let tenure = self.tenure;
        self.is_promised = true;
        let is_active = tenure.update(|replica| {
            replica.tap.iter_mut().for_each(Tap::shut);
            let is_active = replica.group.next_id().is_some();
            for Remote { seat, .. } in self.learners.iter().filter(|_| is_active) {
                // Reads already need the lease of an heir that is also a member.
                if replica.members().iter().all(|member| member.osd != seat.osd) {
                    replica.group.name(*seat);
                }
            }
            is_active
        })?;
        tenure.until(|replica| !is_active || replica.group.prepared().len() == 0).await?;
        self.flush().await?;
        let finish = tenure.inspect(|replica| Finish {
            committed: replica.group.committed_id().into(),
            receipts: tenure.osd.store.receipts(tenure.shard).encode(),
            findings: replica.note.findings.clone(),
            last: replica.group.committed().0 + tail_entries as u64,
        })?;
        let finishes = self.learners.iter().map(|learner| learner.ask(Ask::Finish(finish.clone())));
        try_join_all(finishes).await.map(drop)
    }
}

async fn send(
    learner: &Remote<'_>,
    entries: Vec<Rc<Entry>>,
    progress: Option<Progress>,
) -> Result<(), Setback> {
    let (mut apply, mut body, mut bytes) = (Apply::default(), Body::new(), 0);
    for entry in entries {
        let mut pieces = Body::new();
        let (encoded, more) =
            (entry.encode(&mut pieces), entry.update.as_ref().map_or(256, weight));
        if bytes > 0
            && (bytes + more > 2 * STEP_BYTES as usize
                || body.len() + pieces.len() > PIECES_PER_CALL)
        {
            learner.call(Ask::Apply(std::mem::take(&mut apply)), std::mem::take(&mut body)).await?;
            bytes = 0;
        }
        apply.entries.push(encoded);
        body.extend(pieces);
        bytes += more;
    }
    learner.call(Ask::Apply(Apply { progress, ..apply }), body).await.map(drop)
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;
    use tokio::sync::oneshot;

    use super::*;

    #[test]
    fn an_attempt_that_one_heir_refuses_lasts_until_the_others_have_answered() {
        let (busy, first) = oneshot::channel::<Result<(), Setback>>();
        let (slow, second) = oneshot::channel();
        let calls = [first, second].map(|answer| async move { answer.await.unwrap() });
        let mut attempt = pin!(hear_out(calls));
        busy.send(Err(Setback::Crowded)).unwrap();
        assert_eq!(attempt.as_mut().now_or_never(), None);
        slow.send(Ok(())).unwrap();
        assert_eq!(attempt.now_or_never(), Some(Err(Setback::Crowded)));
    }
}
