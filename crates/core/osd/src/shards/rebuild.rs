//! Makes an undecided entry for OSDs that lack it, from k members that hold it.
//!
//! Their pieces say which rows it changed. The bytes come from their stores, as the entry leaves
//! them: a member whose shard it did not touch has none in its piece.

use std::cell::RefCell;
use std::rc::Rc;

use shoal_erasure::{common_edits, recoded_rows};
use shoal_ops::Edit;
use shoal_pg::{Entry, Pieces, Seat, Update};
use shoal_placement::{PgId, Position, Term};
use tokio::sync::Notify;

use super::{Gather, Stretch};
use crate::osd::Osd;
use crate::replica::Replica;
use crate::service::{PATIENCE, Service};
use crate::tenure::{Setback, Tenure};

/// What the groups that begin a term have asked for: at most one entry each.
#[derive(Default)]
pub(crate) struct Rebuilds {
    queue: RefCell<Vec<(PgId, Term, Pieces)>>,
    added: Notify,
}

impl Rebuilds {
    pub fn add(&self, pg: PgId, term: Term, pieces: Pieces) {
        self.queue.borrow_mut().push((pg, term, pieces));
        self.added.notify_one();
    }
}

pub(crate) async fn run(service: Rc<Service>, osd: Rc<Osd>) {
    loop {
        osd.rebuilds.added.notified().await;
        for (pg, term, pieces) in osd.rebuilds.queue.take() {
            let Ok(tenure) = Tenure::new(&service, &osd, pg) else { continue };
            let tenure = Tenure { term, ..tenure };
            let work = async move {
                if let Err(setback) = answer(&tenure, &pieces).await {
                    tracing::debug!("cannot rebuild an entry of group {pg}: {setback}");
                    // The next term waits for each member in a way that gets a stalled one evicted.
                    tenure.service.host.sleep(PATIENCE / 4).await;
                    let _ = tenure.update(|replica| replica.group.renew());
                }
            };
            service.host.spawn(work).detach();
        }
    }
}

async fn answer(tenure: &Tenure, pieces: &Pieces) -> Result<(), Setback> {
    let lacks = |seat: &&Seat| !pieces.holders.contains(seat);
    let wanted: Vec<_> = tenure.inspect(|replica| {
        replica.members().iter().filter(lacks).map(|it| it.position).collect()
    })?;
    let (entries, loss) = rebuild(tenure, pieces, &wanted).await?;
    if let Some(loss) = loss {
        tenure.until(Replica::is_durable).await?;
        if tenure.update(|replica| replica.group.handle_damaged())? {
            tracing::trace!(target: "rare", "an entry that cannot be rebuilt is dropped");
            let (pg, index) = (tenure.shard.pg, pieces.shards[0].1.id.index);
            tracing::warn!("group {pg} drops its undecided writes from {index} on: {loss}");
            return Ok(());
        }
    }
    let share = |seat: Seat| {
        let place = wanted.iter().position(|position| *position == seat.position);
        entries[place.expect("only a member that lacks the entry is given it")].clone()
    };
    tenure.update(|replica| replica.group.handle_rebuilt(tenure.term, share))
}

/// The entry for each wanted position. If some of its rows are marked as lost, also why.
pub(crate) async fn rebuild(
    tenure: &Tenure,
    pieces: &Pieces,
    wanted: &[Position],
) -> Result<(Vec<Rc<Entry>>, Option<Setback>), Setback> {
    let entry = pieces.shards[0].1.for_another();
    let is_coded = |it: &&Update| pieces.shards.len() > 1 && Edit::source(&it.edits).is_none();
    let coded = entry.update.as_ref().filter(is_coded);
    let Some((update, stat)) = coded.and_then(|update| Some((update, update.stat?))) else {
        return Ok((vec![entry; wanted.len()], None));
    };
    let gather = Gather::new(tenure, &update.object, stat)?.among(pieces.holders.clone());
    let start = |position: &Position| {
        let length = Edit::Truncate(gather.striping.length(*position, stat.size));
        [common_edits(&update.edits), &[length]].concat()
    };
    let (mut shares, mut loss): (Vec<_>, _) = (wanted.iter().map(start).collect(), None);
    let updates = pieces.shards.iter().filter_map(|(_, piece)| piece.update.as_ref());
    for rows in recoded_rows(updates.map(|update| &update.edits[..])) {
        tracing::trace!(target: "rare", "the rows of an undecided entry are decoded");
        for (edits, stretches) in shares.iter_mut().zip(gather.rows(rows, wanted).await?) {
            loss = loss.or(stretches.iter().find(|it| it.is_lost()).map(|it| gather.loss(it)));
            edits.extend(stretches.iter().flat_map(Stretch::edits));
        }
    }
    let share = |edits| {
        let update = Some(Update { edits, ..update.clone() });
        Rc::new(Entry { update, ..Entry::clone(&entry) })
    };
    Ok((shares.into_iter().map(share).collect(), loss))
}
