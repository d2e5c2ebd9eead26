//! A handle on one replica for one term: what long work holds, so that it ends with the term.

use std::rc::Rc;

use shoal_erasure::Striping;
use shoal_ops::{ObjectName, Refusal};
use shoal_pg::{Entry, Remark, Seat, Update};
use shoal_placement::{PgId, Term};
use shoal_store::Shard;

use crate::osd::Osd;
use crate::replica::Replica;
use crate::service::Service;

/// Why work on a group was given up for now.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Setback {
    #[error("the term has ended")]
    Ended,
    #[error("the OSD is busy with other recovery")]
    Crowded,
    #[error("the object was written while it was read")]
    Overtaken,
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("{0}")]
    Failed(String),
}

#[derive(Clone)]
pub(crate) struct Tenure {
    pub service: Rc<Service>,
    pub osd: Rc<Osd>,
    pub shard: Shard,
    pub term: Term,
}

impl Tenure {
    /// For the replica's present term.
    pub fn new(service: &Rc<Service>, osd: &Rc<Osd>, pg: PgId) -> Result<Self, Setback> {
        let (shard, term) =
            osd.inspect(pg, |replica| (replica.shard, replica.term)).ok_or(Setback::Ended)?;
        Ok(Self { service: service.clone(), osd: osd.clone(), shard, term })
    }

    pub fn seat(&self) -> Seat {
        Seat { osd: self.osd.id, position: self.shard.position }
    }

    pub fn striping(&self, object: &ObjectName) -> Result<Striping, Setback> {
        self.striping_in(self.shard.pg, object)
    }

    pub fn heirs_striping(&self, object: &ObjectName) -> Result<Striping, Setback> {
        self.striping_in(self.shard.pg.heir(), object)
    }

    fn striping_in(&self, pg: PgId, object: &ObjectName) -> Result<Striping, Setback> {
        let map = self.service.map();
        let shape = map.shape(pg).ok_or(Setback::Ended)?;
        Ok(Striping::new(shape.layout, shape.stripe_unit_bytes, object.name_hash()))
    }

    pub fn inspect<T>(&self, look: impl FnOnce(&Replica) -> T) -> Result<T, Setback> {
        let found = self
            .osd
            .inspect(self.shard.pg, |replica| (replica.term == self.term).then(|| look(replica)));
        found.flatten().ok_or(Setback::Ended)
    }

    pub fn update<T>(&self, input: impl FnOnce(&mut Replica) -> T) -> Result<T, Setback> {
        let input = |replica: &mut Replica| (replica.term == self.term).then(|| input(replica));
        self.osd.update(&self.service, self.shard.pg, input).flatten().ok_or(Setback::Ended)
    }

    pub async fn until(&self, mut holds: impl FnMut(&Replica) -> bool) -> Result<(), Setback> {
        while let Some(stirred) =
            self.inspect(|replica| (!holds(replica)).then(|| replica.stirred.clone()))?
        {
            stirred.notified().await;
        }
        Ok(())
    }

    /// Commits an entry of the primary's own. `content` gives each member's, once it may be written.
    pub async fn commit(
        &self,
        content: impl Fn(&Replica, Seat) -> (Option<Update>, Option<Remark>),
    ) -> Result<(), Setback> {
        self.until(Replica::admits_writes).await?;
        let index = self.update(|replica| {
            let id = replica.group.next_id()?;
            let entry = |seat| {
                let (update, remark) = content(replica, seat);
                Rc::new(Entry { id, receipt: None, update, remark })
            };
            let (own, entries) =
                (entry(self.seat()), replica.members().iter().map(|seat| (*seat, entry(*seat))));
            let entries: Vec<_> = entries.collect();
            replica.group.propose(|seat| {
                let found = entries.iter().find(|(member, _)| *member == seat);
                found.map_or_else(|| own.for_another(), |(_, entry)| entry.clone())
            });
            Some(id.index)
        })?;
        let index = index.ok_or(Setback::Ended)?;
        self.until(|replica| replica.group.committed() >= index).await
    }
}
