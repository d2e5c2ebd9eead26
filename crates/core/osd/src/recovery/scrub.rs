//! Reads every copy of every object now and then, and has what is damaged or differs repaired.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::try_join_all;
use shoal_erasure::Striping;
use shoal_ops::{ObjectName, SnapshotId};
use shoal_pg::State;
use shoal_placement::{ClusterMap, Epoch, NameHash, PgId, Position, Term};

use super::backlog::{STEP_BYTES, STEP_OBJECTS};
use super::chunk;
use super::mend::{amend, mend};
use super::message::{Digest, Part, Place};
use super::remote::Remote;
use crate::findings::Findings;
use crate::osd::Osd;
use crate::replica::Replica;
use crate::service::{PATIENCE, Service};
use crate::tenure::{Setback, Tenure};

/// The wall clock can jump, so the schedule is looked at this often at least.
const LOOK_INTERVAL: Duration = Duration::from_secs(600);

/// How far a scrub has come. It outlives a term, so that a flapping member cannot starve it.
struct Bookmark {
    began: Epoch,
    next: Option<NameHash>,
    /// The group has lacked a member for some of the way.
    is_partial: bool,
}

pub(super) async fn run(service: Rc<Service>, osd: Rc<Osd>) {
    let mut bookmarks = BTreeMap::<PgId, Bookmark>::new();
    let (mut rechecked, mut last) = (BTreeMap::<PgId, Term>::new(), None);
    loop {
        let (map, changes, now_ms) =
            (service.map(), service.changes(), service.wall().as_millis() as u64);
        let led = |pg: &PgId| map.record(*pg).is_some_and(|record| record.primary_osd() == osd.id);
        bookmarks.retain(|pg, _| led(pg));
        rechecked.retain(|pg, _| led(pg));

        // A new term may have brought a member with a good copy, or dropped one with a bad copy.
        let flawed = |replica: &Replica| {
            let flaws = &replica.note.findings.flaws;
            (is_active_primary(replica) && !flaws.is_empty()).then(|| (replica.term, flaws.clone()))
        };
        for (pg, (term, flaws)) in osd.survey(flawed) {
            if rechecked.insert(pg, term) != Some(term) {
                flaws.iter().for_each(|flaw| osd.suspects.add(pg.pool, &flaw.object()));
            }
        }

        let waits = osd.survey(|replica| time_until_due(&map, replica, now_ms));
        let due = || waits.iter().filter(|(_, wait)| wait.is_zero()).map(|(pg, _)| *pg);
        // In turn, so that a group which keeps failing holds no other back.
        last = due().find(|pg| Some(*pg) > last).or_else(|| due().next());
        let Some(pg) = last else {
            let wait = waits.iter().map(|(_, wait)| *wait).fold(LOOK_INTERVAL, Duration::min);
            let _ = service.host.timeout(wait, service.changed_since(changes)).await;
            continue;
        };
        let fresh = || Bookmark { began: map.epoch(), next: Some(pg.start), is_partial: false };
        let bookmark = bookmarks.entry(pg).or_insert_with(fresh);
        if bookmark.began < map.scrub_requested() {
            *bookmark = fresh();
        }
        match async { scrub(&Tenure::new(&service, &osd, pg)?, bookmark).await }.await {
            Ok(()) => drop(bookmarks.remove(&pg)),
            Err(setback) => {
                tracing::debug!("osd.{} breaks off the scrub of group {pg}: {setback}", osd.id);
                service.host.sleep(PATIENCE / 4).await;
            }
        }
    }
}

fn is_active_primary(replica: &Replica) -> bool {
    replica.leads() && replica.group.state() == State::Active
}

/// `None` unless this OSD can scrub the group. Only a scrub that was asked for goes before recovery.
fn time_until_due(map: &ClusterMap, replica: &Replica, now_ms: u64) -> Option<Duration> {
    let record = map.record(replica.shard.pg).filter(|_| is_active_primary(replica))?;
    let findings = &replica.note.findings;
    if findings.scrubbed_epoch < map.scrub_requested().0 {
        return Some(Duration::ZERO);
    }
    let since = Duration::from_millis(now_ms.abs_diff(findings.scrubbed_ms));
    // Groups that were made together drift apart.
    let interval = map.scrub_interval();
    let interval = interval - interval / 4 / 251 * (replica.shard.pg.start.0 % 251);
    // A copy that was away has not been read, so it does not wait out another interval.
    let makes_up = findings.scrub_was_partial && record.members.iter().all(Option::is_some);
    let wait = if makes_up { Duration::ZERO } else { interval.saturating_sub(since) };
    (record.members == record.target).then_some(wait)
}

async fn scrub(tenure: &Tenure, bookmark: &mut Bookmark) -> Result<(), Setback> {
    let (service, last) = (&tenure.service, *tenure.shard.pg.hashes().end());
    let members = Remote::members(tenure)?;
    let width = service.map().shape(tenure.shard.pg).ok_or(Setback::Ended)?.layout.width();
    while let Some(first) = bookmark.next {
        let (listed, through) = pass(tenure, &members, first..=last, |_| true).await?;
        // A write meanwhile may have handed blocks that were yet to be read to a preserved state.
        let is_new = |it: &ObjectName| it.snapshot != SnapshotId::NONE && !listed.contains(it);
        let (_, through) = pass(tenure, &members, first..=through, is_new).await?;
        bookmark.is_partial |= members.len() < width;
        bookmark.next = (through < last).then(|| NameHash(through.0 + 1));
    }
    let (epoch, now_ms) = (bookmark.began.0, service.wall().as_millis() as u64);
    let note = |findings: &mut Findings| {
        (findings.scrubbed_epoch, findings.scrubbed_ms) = (epoch, now_ms);
        findings.scrub_was_partial = bookmark.is_partial;
    };
    amend(tenure, note).await
}

/// Compares the chosen among the first objects of a range. Returns them, and how far they reach.
async fn pass(
    tenure: &Tenure,
    members: &[Remote<'_>],
    range: RangeInclusive<NameHash>,
    is_chosen: impl Fn(&ObjectName) -> bool,
) -> Result<(BTreeSet<ObjectName>, NameHash), Setback> {
    let (service, last) = (&tenure.service, *range.end());
    let (range, mut began) = ([range], service.host.now());
    let surveys = try_join_all(members.iter().map(|member| member.survey(&range))).await?;
    let through = surveys.iter().map(|survey| survey.through).fold(last, Ord::min);
    let listed = surveys.into_iter().flat_map(|survey| survey.objects);
    let objects: BTreeMap<_, _> =
        listed.filter(|(it, _)| it.name_hash() <= through && is_chosen(it)).collect();
    let mut pending = VecDeque::from_iter(objects.iter().map(|(object, stat)| {
        (object.clone(), Place::default(), chunk::weight(stat, chunk::DATA_BYTES))
    }));
    while !pending.is_empty() {
        compare(tenure, members, &mut pending).await?;
        service.host.sleep_until(service.pace.after_step(began, service.host.now())).await;
        began = service.host.now();
    }
    Ok((objects.into_keys().collect(), through))
}

/// Compares the first few chunks on all members, and puts those that follow them in their place.
async fn compare(
    tenure: &Tenure,
    members: &[Remote<'_>],
    pending: &mut VecDeque<(ObjectName, Place, u64)>,
) -> Result<(), Setback> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    while let Some(chunk) =
        pending.pop_front_if(|_| bytes < STEP_BYTES && batch.len() < STEP_OBJECTS)
    {
        bytes += chunk.2;
        batch.push(chunk);
    }
    let parts: Vec<_> = batch
        .iter()
        .map(|(object, place, _)| Part { name: object.into(), place: place.clone() })
        .collect();
    let digests = try_join_all(members.iter().map(|member| member.digests(&parts))).await?;
    for (at, (object, _, weight)) in batch.into_iter().enumerate() {
        let first = &digests[0][at];
        let each =
            members.iter().zip(&digests).map(|(member, all)| (member.seat.position, &all[at]));
        if !is_in_order(&tenure.striping(&object)?, &each.collect::<Vec<_>>()) {
            // It may only have been written meanwhile. A repair looks again, with writes held off.
            tracing::trace!(target: "rare", "a scrub looks at an object again");
            mend(tenure, &object).await?;
        } else if let Some(next) = first.next.clone() {
            pending.push_front((object, next, weight));
        }
    }
    Ok(())
}

/// Whether every member can read the chunk, and the copies are equal or the parity fits the data.
pub(super) fn is_in_order(striping: &Striping, digests: &[(Position, &Digest)]) -> bool {
    let first = digests[0].1;
    let sum = |(position, digest): &(Position, &Digest)| {
        Some((*position, digest.data.filter(|_| digest.is_sound() && digest.resembles(first))?))
    };
    digests.iter().map(sum).collect::<Option<Vec<_>>>().is_some_and(|sums| {
        match striping.is_coded() {
            true => striping.is_consistent(&sums),
            false => sums.iter().all(|(_, sum)| *sum == sums[0].1),
        }
    })
}
