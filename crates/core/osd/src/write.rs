//! The primary's handling of a transaction, up to the point where the protocol takes over.

use std::pin::pin;
use std::time::Duration;

use shoal_ops::request::{Reply, RequestId};
use shoal_ops::{Change, Check, Edit, ObjectName, Refusal, Role, Stat, Transaction, Version};
use shoal_pg::{Base, Entry, EntryId, Index, Receipt, Seen};
use shoal_placement::OsdId;
use tokio::sync::Mutex;

use crate::clients::{Responder, Target};
use crate::evaluate::{Evaluated, evaluate};
use crate::logbook::Stage;
use crate::replica::Replica;
use crate::shards::{Shares, spread};
use crate::snapshots::Intent;
use crate::tenure::{Setback, Tenure};

/// How many undecided entries a group may have. A new term must send them all again.
const PREPARED_ENTRIES_MAX: usize = 1024;
/// How long a write waits for room. One that is turned away is sent again, and queues anew, so this
/// is for a group that is stuck, not for one that is slow.
const ROOM_PATIENCE: Duration = Duration::from_secs(5);
/// No clock is this far ahead. A stamp near the top of the range would leave no higher one to use.
const STAMP_LEAD_MS_MAX: u64 = 1000 * 365 * 24 * 3600 * 1000;

/// Lets one transaction at a time look at an object and be prepared. They commit side by side.
pub(crate) struct Admission(Vec<Mutex<()>>);

impl Admission {
    pub fn new() -> Self {
        Self((0..1024).map(|_| Mutex::new(())).collect())
    }

    pub fn turn(&self, object: &ObjectName) -> &Mutex<()> {
        &self.0[object.name_hash().0 as usize % self.0.len()]
    }
}

pub(crate) async fn write(
    target: &Target<'_>,
    object: ObjectName,
    id: RequestId,
    transaction: Transaction,
    client: Responder,
) {
    match prepare(target, object, id, transaction).await {
        Ok(index) => {
            target.await_commit(index);
            let replied = target
                .osd
                .update(target.service, target.shard.pg, |replica| replica.reply_at(index, client));
            replied.expect("nothing has waited since the entry was prepared");
        }
        Err(reply) => client.reply(reply),
    }
}

/// Returns the place of the request's entry, which is prepared and not yet committed.
async fn prepare(
    target: &Target<'_>,
    object: ObjectName,
    id: RequestId,
    transaction: Transaction,
) -> Result<Index, Reply> {
    let Target { service, osd, shard, .. } = target;
    let admitted = pin!(await_room(target));
    service
        .host
        .timeout(ROOM_PATIENCE, admitted)
        .await
        .map_err(|_| target.retry("has too many writes in flight"))??;
    let turn = osd.admission.turn(&object).lock().await;
    target.enter(Stage::Evaluating);

    let (term, earlier, full) = target.if_active(|replica| {
        Ok((
            next_id(target, replica)?.term,
            replica.find_prepared(&id),
            full_member(target, replica),
        ))
    })?;
    if let Some(index) = earlier {
        tracing::trace!(target: "rare", "a retry finds its write undecided");
        return Ok(index);
    }
    match osd.store.receipt(*shard, &id) {
        Seen::Never => {}
        Seen::Done(outcome) => {
            tracing::trace!(target: "rare", "a retry finds its receipt");
            return Err(outcome.into());
        }
        Seen::Forgotten { stamp } => return Err(Reply::Forgotten { stamp }),
    }
    let now = service.wall();
    if id.stamp > now.as_millis() as u64 + STAMP_LEAD_MS_MAX {
        return Err(Reply::Refused(Refusal::Invalid(
            "the request is stamped a thousand years from now".into(),
        )));
    }

    let evaluated = match full.filter(|_| transaction.needs_space(target.snapshot)) {
        Some(member) => {
            Err(Refusal::Full(format!("osd.{member} is full; delete data or add disks")))
        }
        None => match work_out(target, &object, transaction).await {
            Ok(evaluated) => Ok(evaluated),
            Err(Setback::Refused(refusal)) => Err(refusal),
            Err(setback) => {
                // No write can have overtaken this one, so the members hold different versions.
                if setback == Setback::Overtaken {
                    osd.suspects.add(shard.pg.pool, &object);
                }
                return Err(target.retry(format_args!("cannot read its shards: {setback}")));
            }
        },
    };
    if let Err(Refusal::Damaged(_)) = evaluated
        && osd.inspect(shard.pg, |replica| replica.is_flawed(&object)) == Some(false)
    {
        drop(turn);
        Box::pin(osd.suspects.mend(service, shard.pg.pool, &object)).await;
        return Err(target.retry("is repairing the object"));
    }
    // A new term may have dropped prepared entries that the evaluation saw.
    let entry_id = target.if_active(|replica| next_id(target, replica))?;
    if entry_id.term != term {
        return Err(target.retry("has begun a new term"));
    }

    // A refusal is logged like a change. So it is answered only once all that it rests on is
    // committed, and a late copy of the request cannot succeed after its client was told no.
    let (outcome, update, shares) = match evaluated {
        _ if service.map().is_fenced(id.client.0) => {
            (Err(Refusal::Fenced), None, Shares::default())
        }
        Err(refusal) => (Err(refusal), None, Shares::default()),
        Ok((evaluated, shares)) => {
            let update =
                evaluated.into_update(object, Version(entry_id.index.0), now.as_nanos() as u64);
            let stat = update.stat.filter(|stat| stat.era.role != Role::Tombstone);
            (Ok(stat.map(Stat::for_client)), Some(update), shares)
        }
    };
    let receipt = Receipt { request: id, outcome, written_ms: now.as_millis() as u64 };
    let entry = Entry { id: entry_id, receipt: Some(receipt), update, remark: None };
    osd.update(service, shard.pg, |replica| replica.propose(entry, shares));
    Ok(entry_id.index)
}

/// What the transaction does to the object, and to each shard where those differ.
async fn work_out(
    target: &Target<'_>,
    object: &ObjectName,
    transaction: Transaction,
) -> Result<(Evaluated, Shares), Setback> {
    let tenure = Tenure::new(target.service, &target.osd, target.shard.pg)?;
    let (is_coded, has_heirs, is_contested) = tenure.inspect(|replica| {
        (replica.is_coded(), !replica.heirs.is_empty(), replica.group.is_contested(object))
    })?;
    // Only once a repair has failed may a write go over the members' differences.
    if is_contested
        && !(disregards_object(&transaction) && tenure.inspect(|it| it.is_flawed(object))?)
    {
        return Err(Refusal::Damaged(format!("{object}: its copies differ in version")).into());
    }
    let coded = is_coded.then_some(&tenure);
    let intent = Intent::of(&transaction);
    let mut evaluated =
        evaluate(&target.osd.store, target.shard, object, transaction, coded).await?;
    if is_contested {
        evaluated.base = Base::Any;
    }
    evaluated.heed_snapshots(target, object, intent).await?;
    let mut shares = Shares::default();
    if is_coded || has_heirs {
        let old = evaluated.old.unwrap_or_default();
        shares = Box::pin(spread(&tenure, object, old, &evaluated.edits)).await?;
    }
    Ok((evaluated, shares))
}

/// Whether the transaction leaves the same object, whatever was there.
fn disregards_object(transaction: &Transaction) -> bool {
    transaction.checks.iter().all(|check| matches!(check, Check::Exists))
        && matches!(transaction.changes.first(), Some(Change::Edit(Edit::Delete)))
}

/// Waits until the group's learner, its other members and this disk can all take another write.
async fn await_room(target: &Target<'_>) -> Result<(), Reply> {
    let Target { service, osd, shard, .. } = target;
    // A group with nothing undecided always goes on, so that a member which stays busy stalls it
    // for real, and is evicted.
    let is_clear = |replica: &Replica| {
        let is_busy = |other| service.peers.is_busy(other);
        replica.admits_writes()
            && (replica.group.prepared().len() == 0 || !replica.others().any(is_busy))
    };
    if !target.if_active(|replica| Ok(is_clear(replica)))? {
        tracing::trace!(target: "rare", "a write waits for a learner or a busy member");
        let busy = |replica: &Replica| replica.others().find(|it| service.peers.is_busy(*it));
        target.enter(osd.inspect(shard.pg, busy).flatten().map_or(Stage::Group, Stage::Member));
        let cleared = async { Tenure::new(service, osd, shard.pg)?.until(is_clear).await };
        Box::pin(cleared).await.map_err(|_| target.retry("has begun a new term"))?;
    }
    target.enter(Stage::Queued);
    osd.store.ready_for(*shard).await;
    Ok(())
}

/// A write that could not commit soon is turned away, so that it ties up no memory meanwhile.
fn next_id(target: &Target<'_>, replica: &Replica) -> Result<EntryId, Reply> {
    let id = replica.group.next_id().ok_or_else(|| target.retry("is not the primary"))?;
    if let Some(member) = replica.unreachable(target.service).next() {
        return Err(target.retry(format_args!("cannot reach osd.{member}")));
    }
    if !replica.admits_writes() {
        return Err(target.retry("is waiting for a learner"));
    }
    if replica.group.prepared().len() >= PREPARED_ENTRIES_MAX {
        return Err(target.retry("has too many writes in flight"));
    }
    Ok(id)
}

fn full_member(target: &Target<'_>, replica: &Replica) -> Option<OsdId> {
    let own = target.osd.store.usage().full.then_some(target.osd.id);
    own.or_else(|| replica.others().find(|member| target.service.peers.is_full(*member)))
}
