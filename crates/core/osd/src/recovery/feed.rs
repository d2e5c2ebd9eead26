//! A primary's side of filling one learner, from the first call until it may be proposed.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::try_join;
use shoal_ops::{Edit, ObjectName, Refusal};
use shoal_pg::{Entry, Index, Seat, State};
use shoal_wire::Body;

use super::backlog::{Backlog, Copied, STEP_BYTES};
use super::chunk::{Blocks, Chunk, overwrite};
use super::mend::mend;
use super::message::{Apply, Ask, Begin, Finish, Place};
use super::remote::Remote;
use super::tap::{Tap, weight};
use crate::findings::Verdict;
use crate::note::Progress;
use crate::replica::Replica;
use crate::tenure::{Setback, Tenure};

/// The longest that a group's writes wait while its learner is brought level.
const HANDOVER_TIME_MAX: Duration = Duration::from_secs(3);
/// One call holds no more pieces of data than the wire takes.
const PIECES_PER_CALL: usize = shoal_wire::PIECES_MAX;

/// One learner for one group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Job {
    pub learner: Seat,
    /// The group is short of members. Otherwise its data only moves.
    pub is_urgent: bool,
}

struct Feed<'a> {
    tenure: &'a Tenure,
    learner: Remote<'a>,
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

pub(super) async fn fill(tenure: &Tenure, job: Job) -> Result<(), Setback> {
    let learner = Remote { tenure, seat: job.learner, session: tenure.osd.ledger.next_session() };
    let known = tenure.inspect(|replica| replica.history.origin().into())?;
    let begun = learner.ask(Ask::Begin(Begin { known, is_urgent: job.is_urgent })).await?;
    let (backlog, progress) = tenure.update(|replica| {
        replica.tap = Some(Tap::default());
        open_backlog(replica, begun.progress.unwrap_or_default())
    })?;
    let mut feed = Feed { tenure, learner, backlog, is_promised: false };
    if begun.progress != Some(progress) {
        feed.send(Vec::new(), Some(progress)).await?;
    }
    feed.copy_all().await?;
    let handover = tenure.service.host.timeout(HANDOVER_TIME_MAX, feed.hand_over()).await;
    handover.map_err(|_| {
        Setback::Failed(format!("{} cannot keep up with the group's writes", job.learner))
    })??;
    feed.send_tail().await?;
    tenure.update(|replica| replica.group.enlist(job.learner))?;
    feed.is_promised = false;
    Ok(())
}

/// Also returns what the learner must note before any of its objects is changed.
fn open_backlog(replica: &Replica, learner: Progress) -> (Backlog, Progress) {
    // The learner may have been the primary, and have committed what is still undecided here.
    let (committed, tail) = (replica.group.committed().0, replica.group.prepared());
    let base = learner.base.min(committed);
    let touched = replica
        .history
        .after(Index(base))
        .filter(|_| learner.base <= committed + tail.len() as u64);
    let cursor = if touched.is_some() { learner.cursor } else { 0 };
    match (&touched, learner.cursor) {
        (None, _) => tracing::trace!(target: "rare", "a learner is scanned"),
        (Some(_), 1..0x1_0000_0000) => {
            tracing::trace!(target: "rare", "a scan resumes at its cursor")
        }
        (Some(_), _) => tracing::trace!(target: "rare", "a learner catches up from the history"),
    }
    let undecided = tail.filter_map(|entry| Some(entry.update.as_ref()?.object.name_hash()));
    let backlog =
        Backlog::new(replica.shard.pg, cursor, touched.map(|touched| touched.chain(undecided)));
    (backlog, Progress { cursor, base })
}

impl Feed<'_> {
    fn take_writes(&self) -> Result<Vec<Rc<Entry>>, Setback> {
        self.tenure.update(|replica| replica.tap.as_mut().map(Tap::take))?.ok_or(Setback::Ended)
    }

    async fn copy_all(&mut self) -> Result<(), Setback> {
        let (tenure, host) = (self.tenure, &self.tenure.service.host);
        let own = Remote::member(tenure, tenure.seat());
        loop {
            let (began, wanted, unknown) =
                (host.now(), self.backlog.wanted(), self.backlog.unknown());
            if !wanted.is_empty() {
                self.copy(&own, wanted).await?;
            } else if !unknown.is_empty() {
                let (own, theirs) = try_join!(own.survey(&unknown), self.learner.survey(&unknown))?;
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

    async fn copy(
        &mut self,
        own: &Remote<'_>,
        wanted: Vec<(ObjectName, Place)>,
    ) -> Result<(), Setback> {
        let reads = wanted.into_iter().map(async |(object, place)| {
            let copied = match Chunk::read(own, &object, &place).await {
                Err(Setback::Refused(Refusal::Damaged(_))) => None,
                chunk => Some(copied(chunk?)),
            };
            Ok::<_, Setback>((object, place, copied))
        });
        let (mut chunks, mut damaged) = (BTreeMap::new(), Vec::new());
        for (object, place, copied) in try_join_all(reads).await? {
            match copied {
                Some(copied) => drop(chunks.insert(object, copied)),
                None => damaged.push((object, place)),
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
                    // The next step reads it again.
                    Verdict::Sound => continue,
                    Verdict::BadCopy(osd) if osd != tenure.osd.id => continue,
                    Verdict::BadCopy(_) | Verdict::Lost => {}
                }
            }
            let copied = read_damaged(own, &object, &place).await?;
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
                Ok(entries) => self.backlog.forward(entries),
                Err(setback) => return setback,
            }
            if self.backlog.outbox.iter().map(weight).sum::<usize>() > 8 * STEP_BYTES as usize {
                return Setback::Failed("a damaged object is still being repaired".into());
            }
        }
    }

    /// Sends the learner all that it can take so far, and waits until that is durable.
    async fn flush(&mut self) -> Result<(), Setback> {
        let (entries, committed) =
            (self.take_writes()?, self.tenure.inspect(|replica| replica.group.committed())?);
        self.backlog.forward(entries);
        let updates = std::mem::take(&mut self.backlog.outbox).into_iter();
        let entries: Vec<_> = updates
            .map(|update| Rc::new(Entry { update: Some(update), ..Entry::default() }))
            .collect();
        match entries.is_empty() {
            true => Ok(()),
            false => self.send(entries, self.backlog.progress(committed)).await,
        }
    }

    async fn send(
        &self,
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
                self.learner
                    .call(Ask::Apply(std::mem::take(&mut apply)), std::mem::take(&mut body))
                    .await?;
                bytes = 0;
            }
            apply.entries.push(encoded);
            body.extend(pieces);
            bytes += more;
        }
        self.learner.call(Ask::Apply(Apply { progress, ..apply }), body).await.map(drop)
    }

    /// Holds writes back until the learner has all that is committed.
    async fn hand_over(&mut self) -> Result<(), Setback> {
        let (tenure, learner) = (self.tenure, self.learner.seat);
        self.is_promised = true;
        let is_active = tenure.update(|replica| {
            replica.tap.iter_mut().for_each(Tap::shut);
            replica.group.next_id().map(|_| replica.group.name(learner)).is_some()
        })?;
        tenure.until(|replica| !is_active || replica.group.prepared().len() == 0).await?;
        self.flush().await?;
        let finish = tenure.inspect(|replica| Finish {
            committed: replica.group.committed_id().into(),
            receipts: tenure.osd.store.receipts(tenure.shard).encode(),
            findings: replica.note.findings.clone(),
            last: replica.group.committed().0 + replica.group.prepared().len() as u64,
        })?;
        self.learner.ask(Ask::Finish(finish)).await.map(drop)
    }

    /// Only a frozen primary has one. It may hold acknowledged writes.
    async fn send_tail(&self) -> Result<(), Setback> {
        let tail: Vec<_> = self
            .tenure
            .inspect(|replica| replica.group.prepared().map(Entry::for_another).collect())?;
        if tail.is_empty() {
            return Ok(());
        }
        tracing::trace!(target: "rare", "a frozen primary copies its undecided tail");
        self.send(tail, None).await
    }
}

fn copied(chunk: Option<Chunk>) -> Copied {
    match chunk {
        Some(chunk) => {
            Copied { stat: Some(chunk.stat), next: chunk.next.clone(), edits: chunk.into_edits() }
        }
        None => Copied { stat: None, edits: vec![Edit::Delete], next: None },
    }
}

/// Reads a chunk that was damaged. Blocks that no member holds are copied as lost, so that one
/// bad block does not keep the rest of the group short of copies.
async fn read_damaged(
    own: &Remote<'_>,
    object: &ObjectName,
    place: &Place,
) -> Result<Copied, Setback> {
    let damage = match Chunk::read(own, object, place).await {
        Err(Setback::Refused(Refusal::Damaged(damage))) => damage,
        chunk => return Ok(copied(chunk?)),
    };
    let Some(chunk) = Chunk::read_metadata(own, object, place).await? else {
        return Ok(copied(None));
    };
    let (tenure, mut found) = (own.tenure, Blocks::new());
    chunk.salvage(own, object, &mut found).await?;
    // A store that has stopped fails every read, and that is no loss.
    Chunk::read_metadata(own, object, place).await?;
    let map = tenure.service.map();
    let may_return = |seat: &&Seat| map.osd(seat.osd).is_some_and(|osd| osd.is_in());
    let absent = tenure.inspect(|replica| {
        replica.config.iter().flat_map(|config| &config.absent).find(may_return).copied()
    })?;
    if let Some(absent) = absent {
        return Err(Setback::Failed(format!(
            "{object} is damaged ({damage}), and {absent} may hold a good copy: start it, or mark it out"
        )));
    }
    tracing::trace!(target: "rare", "lost blocks are copied as lost");
    let blocks = chunk.blocks().flat_map(|(offset, length)| match found.get(&offset) {
        Some(data) => overwrite(offset, data),
        None => vec![Edit::Lose { offset, length }],
    });
    let blocks: Vec<_> = blocks.collect();
    let mut copied = copied(Some(chunk));
    copied.edits.extend(blocks);
    Ok(copied)
}
