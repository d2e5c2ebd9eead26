//! Repairs one object on the members whose copy is damaged or differs.
//!
//! A repair is an entry in the group's log that has an update only for those members, and leaves
//! the version as it is. So it is ordered with the clients' writes like any other.

use futures_util::future::try_join_all;
use prost::Message as _;
use shoal_ops::{Edit, ObjectName, Stat, limits};
use shoal_pg::{Remark, Seat, Update};

use super::chunk::{Blocks, Chunk, overwrite};
use super::message::{Digest, Part, Place};
use super::remote::Remote;
use super::tap::weight;
use crate::findings::{Findings, Verdict};
use crate::replica::Replica;
use crate::tenure::{Setback, Tenure};

/// Checks all of an object on every member, repairs what it can, and records what it cannot.
pub(super) async fn mend(tenure: &Tenure, object: &ObjectName) -> Result<Verdict, Setback> {
    let mender = Mender { tenure, object, members: Remote::members(tenure)? };
    let (mut verdict, mut place) = (Verdict::Sound, Some(Place::default()));
    while let Some(here) = place {
        let turn = tenure.osd.admission.turn(object).lock().await;
        tenure.until(|_| !tenure.osd.store.has_prepared(tenure.shard, object)).await?;
        let (found, next) = mender.mend_chunk(here).await?;
        (verdict, place) = (verdict.max(found), next);
        if place.is_none() {
            // Still in its turn, so that a write which follows finds the flaw, and has it looked at.
            let pg = tenure.shard.pg;
            match verdict {
                Verdict::Sound => {}
                Verdict::BadCopy(osd) => tracing::error!(
                    "the copy of {object} in group {pg} on osd.{osd} cannot be repaired"
                ),
                Verdict::Lost => {
                    tracing::error!("no good copy is left of some bytes of {object} in group {pg}")
                }
            }
            amend(tenure, |findings| findings.record(object, verdict)).await?;
        }
        drop(turn);
    }
    Ok(verdict)
}

/// Changes the group's findings, and commits them if they then differ.
pub(super) async fn amend(tenure: &Tenure, change: impl Fn(&mut Findings)) -> Result<(), Setback> {
    let changed = |replica: &Replica| {
        let mut findings = replica.note.findings.clone();
        change(&mut findings);
        findings
    };
    if tenure.inspect(|replica| changed(replica) != replica.note.findings)? {
        let remark = |replica: &Replica| Remark::Findings(changed(replica).encode_to_vec().into());
        tenure.commit(|replica, _| (None, Some(remark(replica)))).await?;
        tenure.service.note_change();
    }
    Ok(())
}

struct Mender<'a> {
    tenure: &'a Tenure,
    object: &'a ObjectName,
    members: Vec<Remote<'a>>,
}

type Copy<'a> = (&'a Remote<'a>, Digest);

impl Mender<'_> {
    /// No write to the object is under way. Returns how this chunk stands, and the next one.
    async fn mend_chunk(&self, place: Place) -> Result<(Verdict, Option<Place>), Setback> {
        self.tenure.update(|replica| replica.group.announce_commit())?;
        let part = [Part { name: self.object.into(), place: place.clone() }];
        let digests = try_join_all(self.members.iter().map(|member| member.digests(&part))).await?;
        let copies = self.members.iter().zip(digests.into_iter().flatten());
        let (readable, unreadable): (Vec<Copy>, Vec<Copy>) =
            copies.partition(|(_, digest)| digest.metadata.is_some());
        let verdict = unreadable
            .first()
            .map_or(Verdict::Sound, |(member, _)| Verdict::BadCopy(member.seat.osd));
        let Some((_, first)) = readable.first() else { return Ok((Verdict::Lost, None)) };

        if readable.iter().any(|(_, a)| readable.iter().any(|(_, b)| !a.agrees_with(b))) {
            return Ok((verdict.max(self.restore(&readable).await?), None));
        }
        let (good, damaged): (Vec<&Copy>, Vec<&Copy>) =
            readable.iter().partition(|(_, digest)| digest.is_sound());
        if damaged.is_empty() {
            return Ok((verdict, first.next.clone()));
        }
        let vanished = || Setback::Failed(format!("{} vanished during its repair", self.object));
        let (edits, found) = match good.first() {
            Some((source, _)) => {
                tracing::trace!(target: "rare", "a damaged chunk is repaired from another member");
                (
                    Chunk::read(source, self.object, &place)
                        .await?
                        .ok_or_else(vanished)?
                        .data_edits(),
                    Verdict::Sound,
                )
            }
            None => {
                tracing::trace!(target: "rare", "a chunk is damaged on every member");
                let chunk = Chunk::read_metadata(damaged[0].0, self.object, &place)
                    .await?
                    .ok_or_else(vanished)?;
                self.piece_together(&chunk, &damaged).await?
            }
        };
        if !edits.is_empty() {
            self.rewrite(
                damaged.iter().map(|(member, _)| member.seat).collect(),
                first.stat(),
                edits,
            )
            .await?;
        }
        Ok((verdict.max(found), first.next.clone()))
    }

    /// Edits for the blocks that some copy can read and another cannot.
    async fn piece_together(
        &self,
        chunk: &Chunk,
        copies: &[&Copy<'_>],
    ) -> Result<(Vec<Edit>, Verdict), Setback> {
        let mut each = Vec::new();
        for (member, _) in copies {
            let mut found = Blocks::new();
            chunk.salvage(member, self.object, &mut found).await?;
            each.push(found);
        }
        let (mut edits, mut verdict) = (Vec::new(), Verdict::Sound);
        for (offset, _) in chunk.blocks() {
            match each.iter().find_map(|found| found.get(&offset)) {
                None => verdict = Verdict::Lost,
                Some(_) if each.iter().all(|found| found.contains_key(&offset)) => {}
                Some(data) => edits.extend(overwrite(offset, data)),
            }
        }
        Ok((edits, verdict))
    }

    /// The copies pass their checksums and yet differ. Those that are outvoted are replaced whole,
    /// in one entry, so that no read finds a mixture.
    async fn restore(&self, copies: &[Copy<'_>]) -> Result<Verdict, Setback> {
        tracing::error!("the copies of {} in group {} differ", self.object, self.tenure.shard.pg);
        let votes = |digest: &Digest| copies.iter().filter(|(_, other)| other == digest).count();
        let winner =
            copies.iter().find(|(_, digest)| digest.is_sound() && 2 * votes(digest) > copies.len());
        let Some((source, winner)) = winner else { return Ok(Verdict::Lost) };
        let losers: Vec<_> = copies
            .iter()
            .filter(|(_, digest)| digest != winner)
            .map(|(member, _)| member.seat)
            .collect();

        let (mut whole, mut place) = (Update::default(), Some(Place::default()));
        while let Some(here) = place.take() {
            match Chunk::read(source, self.object, &here).await? {
                None => whole.edits = vec![Edit::Delete],
                Some(chunk) => {
                    place.clone_from(&chunk.next);
                    whole.edits.extend(chunk.into_edits());
                }
            }
            if weight(&whole) > limits::DATA_BYTES_MAX {
                return Ok(Verdict::BadCopy(losers[0].osd));
            }
        }
        self.rewrite(losers, winner.stat(), whole.edits).await?;
        Ok(Verdict::Sound)
    }

    async fn rewrite(
        &self,
        seats: Vec<Seat>,
        stat: Option<Stat>,
        edits: Vec<Edit>,
    ) -> Result<(), Setback> {
        let update = Update { object: self.object.clone(), stat, edits, ..Update::default() };
        self.tenure.osd.store.ready().await;
        self.tenure.commit(|_, seat| (seats.contains(&seat).then(|| update.clone()), None)).await?;
        self.tenure.osd.repaired_objects.update(|count| count + 1);
        seats.iter().for_each(|seat| tracing::warn!("repaired {} on {seat}", self.object));
        Ok(())
    }
}
