//! Reads a chunk of an object in the form in which a feed's learners store it.

use shoal_erasure::Rewrite;
use shoal_ops::{Edit, ObjectName, Refusal};
use shoal_pg::Seat;
use shoal_placement::{Position, Standing};

use super::backlog::Copied;
use super::chunk::{Blocks, Chunk, DATA_BYTES, overwrite};
use super::message::Place;
use super::remote::Remote;
use super::tap::Audience;
use crate::shards::{self, Gather, Stretch, steadily};
use crate::tenure::{Setback, Tenure};

/// Every stripe unit divides it.
const UNIT_BYTES_MAX: u64 = *shoal_placement::Shape::STRIPE_UNITS_BYTES.end() as u64;

/// What to do about blocks of which too little is left.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Losses {
    /// Fail as damaged.
    Refuse,
    /// Copy them as lost, so that one bad block does not keep the rest of the group short of members.
    Copy,
}

pub(super) struct Source<'a> {
    own: Remote<'a>,
    audience: Audience,
}

impl<'a> Source<'a> {
    pub fn new(tenure: &'a Tenure, audience: Audience) -> Self {
        Self { own: Remote::member(tenure, tenure.seat()), audience }
    }

    /// About how much data is read for a chunk of a large object.
    pub fn chunk_bytes(&self) -> Result<u64, Setback> {
        let (tenure, any) = (self.own.tenure, &ObjectName::default());
        Ok(match self.audience {
            Audience::Learner(_) => DATA_BYTES * tenure.striping(any)?.k() as u64,
            // Whole stripes, so that no chunk's parity depends on another chunk.
            Audience::Heirs => {
                DATA_BYTES.next_multiple_of(UNIT_BYTES_MAX * tenure.heirs_striping(any)?.k() as u64)
            }
        })
    }

    pub async fn read(
        &self,
        object: &ObjectName,
        place: &Place,
        losses: Losses,
    ) -> Result<Copied, Setback> {
        let tenure = self.own.tenure;
        let copied = match self.audience {
            Audience::Heirs => self.convert(object, place).await,
            Audience::Learner(position) if tenure.striping(object)?.is_coded() => {
                steadily(tenure, object, async || self.shard(object, place, position, losses).await)
                    .await
            }
            Audience::Learner(_) => match Chunk::read(&self.own, object, place).await {
                Err(Setback::Refused(Refusal::Damaged(damage))) if losses == Losses::Copy => {
                    self.salvage(object, place, &damage).await
                }
                chunk => Ok(chunk?.map(copied)),
            },
        };
        let absent =
            |learners| Copied { stat: None, edits: vec![vec![Edit::Delete]; learners], next: None };
        match (copied?, self.audience) {
            (Some(copied), _) => Ok(copied),
            (None, Audience::Learner(_)) => Ok(absent(1)),
            (None, Audience::Heirs) => tenure.inspect(|replica| absent(replica.heirs.len())),
        }
    }

    /// From the member at the same position if there is one, and otherwise by decoding.
    async fn shard(
        &self,
        object: &ObjectName,
        place: &Place,
        position: Position,
        losses: Losses,
    ) -> Result<Option<Copied>, Setback> {
        let Some(chunk) = Chunk::read_metadata(&self.own, object, place).await? else {
            return Ok(None);
        };
        let gather = Gather::new(self.own.tenure, object, chunk.stat)?;
        let stretches = gather.rows(chunk.rows(), &[position]).await?.remove(0);
        if let Some(lost) = stretches.iter().find(|stretch| stretch.is_lost()) {
            match losses {
                Losses::Refuse => return Err(gather.loss(lost)),
                Losses::Copy => self.accept_loss(object, &gather.loss(lost).to_string())?,
            }
        }
        let mut copied = copied(chunk.for_position(&gather.striping, position));
        copied.edits[0].extend(stretches.iter().flat_map(Stretch::edits));
        Ok(Some(copied))
    }

    /// A lost block is never converted: it would take the redundancy of its whole row with it.
    async fn convert(&self, object: &ObjectName, place: &Place) -> Result<Option<Copied>, Setback> {
        let tenure = self.own.tenure;
        let length = self.chunk_bytes()?;
        let answers = match shards::read(tenure, object, &Chunk::queries(place, length)).await {
            Err(Setback::Refused(Refusal::NotFound)) => return Ok(None),
            read => read?.1,
        };
        let chunk = Chunk::of_object(place, answers, length);
        let (stat, next) = (Some(chunk.stat), chunk.next.clone());
        // The heirs have nothing in these rows, or what later writes have put there.
        let edits = [vec![Edit::Truncate(chunk.stat.size)], chunk.into_edits()].concat();
        let edits = Rewrite::new(tenure.heirs_striping(object)?, 0, &edits, |_| false)?.finish([]);
        Ok(Some(Copied { stat, edits, next }))
    }

    /// Reads what is left of a copy's damaged chunk.
    async fn salvage(
        &self,
        object: &ObjectName,
        place: &Place,
        damage: &str,
    ) -> Result<Option<Copied>, Setback> {
        let Some(chunk) = Chunk::read_metadata(&self.own, object, place).await? else {
            return Ok(None);
        };
        let mut found = Blocks::new();
        chunk.salvage(&self.own, object, &mut found).await?;
        self.accept_loss(object, damage)?;
        let blocks = chunk.blocks().flat_map(|(offset, length)| match found.get(&offset) {
            Some(data) => overwrite(offset, data),
            None => vec![Edit::Lose { offset, length }],
        });
        let blocks: Vec<_> = blocks.collect();
        let mut copied = copied(chunk);
        copied.edits[0].extend(blocks);
        Ok(Some(copied))
    }

    /// Nothing is given up for lost while a member that may have it can still return. Being out
    /// says nothing against that: an OSD goes out by itself.
    pub fn accept_loss(&self, object: &ObjectName, damage: &str) -> Result<(), Setback> {
        let (tenure, map) = (self.own.tenure, self.own.tenure.service.map());
        let may_return =
            |seat: &&Seat| map.osd(seat.osd).is_some_and(|osd| osd.standing != Standing::Replaced);
        let absent = tenure.inspect(|replica| {
            replica.config.iter().flat_map(|config| &config.absent).find(may_return).copied()
        })?;
        if let Some(absent) = absent {
            return Err(Setback::Failed(format!(
                "{object} is damaged ({damage}), and {absent} may hold a good copy: start it, or give it up with `shoal osd remove --force`"
            )));
        }
        tracing::trace!(target: "rare", "lost blocks are copied as lost");
        Ok(())
    }
}

fn copied(chunk: Chunk) -> Copied {
    Copied { stat: Some(chunk.stat), next: chunk.next.clone(), edits: vec![chunk.into_edits()] }
}
