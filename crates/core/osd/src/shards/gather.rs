//! Reads one version of an object from its shards, and decodes what a member cannot give.

use std::ops::Range;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;
use shoal_erasure::{Reading, Striping};
use shoal_io::BLOCK_BYTES;
use shoal_ops::{Answer, Edit, ObjectName, Query, Refusal, Stat, Version};
use shoal_pg::Seat;
use shoal_placement::Position;

use crate::recovery::{READ_ATTEMPTS, Remote, overwrite};
use crate::replica::Replica;
use crate::tenure::{Setback, Tenure};

/// When a member is this slow, the others are asked too.
pub(super) const HEDGE_DELAY: Duration = Duration::from_secs(1);
const BLOCK: u64 = BLOCK_BYTES as u64;

pub(crate) struct Gather<'a> {
    tenure: &'a Tenure,
    object: &'a ObjectName,
    stat: Stat,
    /// Members are read as of this entry, which is after any repair of that version.
    through: Version,
    pub striping: Striping,
    sources: Vec<Seat>,
    /// Whether damage that it meets starts a repair.
    is_vigilant: bool,
}

/// Some rows of one shard.
pub(crate) struct Stretch {
    pub rows: Range<u64>,
    pub found: Found,
}

/// The bytes are short where the shard ends.
pub(crate) enum Found {
    Held(Bytes),
    Decoded(Bytes),
    Lost,
}

/// What the members gave of some rows.
#[derive(Default)]
struct Haul {
    shards: Vec<(Position, Bytes)>,
    is_damaged: bool,
    /// Any other reason for which a member gave nothing.
    setback: Option<Setback>,
}

impl Stretch {
    pub fn is_lost(&self) -> bool {
        matches!(self.found, Found::Lost)
    }

    /// Edits that put these rows in place of whatever is there.
    pub fn edits(&self) -> Vec<Edit> {
        let Range { start, end } = self.rows;
        let (Found::Held(bytes) | Found::Decoded(bytes)) = &self.found else {
            return vec![Edit::Lose { offset: start, length: end - start }];
        };
        let (mut edits, offset) = (overwrite(start, bytes), start + bytes.len() as u64);
        edits.extend((offset < end).then_some(Edit::Zero { offset, length: end - offset }));
        edits
    }
}

impl Haul {
    fn of(&self, position: Position) -> Option<&Bytes> {
        self.shards.iter().find(|(at, _)| *at == position).map(|(_, bytes)| bytes)
    }

    fn gives(&self, k: usize, wanted: &[Position]) -> bool {
        self.shards.len() >= k || wanted.iter().all(|position| self.of(*position).is_some())
    }
}

impl<'a> Gather<'a> {
    /// `stat` is of a version that is committed here, or prepared in this term.
    pub fn new(tenure: &'a Tenure, object: &'a ObjectName, stat: Stat) -> Result<Self, Setback> {
        let (striping, sources) = (tenure.striping(object)?, tenure.inspect(Replica::sources)?);
        let committed = tenure.inspect(|replica| Version(replica.group.committed().0))?;
        let through = committed.max(stat.version);
        Ok(Self { tenure, object, stat, through, striping, sources, is_vigilant: true })
    }

    /// Asks only these, and leaves repairs to the caller.
    pub fn among(self, sources: impl IntoIterator<Item = Seat>) -> Self {
        Self { sources: sources.into_iter().collect(), is_vigilant: false, ..self }
    }

    pub fn has(&self, position: Position) -> bool {
        self.sources.iter().any(|seat| seat.position == position)
    }

    /// Bytes of the object itself; fewer only at its end.
    pub async fn read(&self, offset: u64, length: u64) -> Result<Bytes, Setback> {
        let length = length.min(self.stat.size.saturating_sub(offset));
        if !self.striping.is_coded() {
            return self.fetch(self.tenure.shard.position, &(offset..offset + length)).await;
        }
        let reading = Reading::new(self.striping, offset, length, |at| self.has(at));
        let reading = reading.ok_or_else(too_few)?;
        let extents = reading.extents().iter();
        let fetches = extents.map(async |it| self.bytes(it.range.clone(), &[it.position]).await);
        let fetched = try_join_all(fetches).await?.into_iter().flatten();
        Ok(reading.assemble(self.stat.size, fetched).expect("each fetch checks its length"))
    }

    /// The same rows of each wanted shard, all or none.
    pub async fn bytes(
        &self,
        rows: Range<u64>,
        wanted: &[Position],
    ) -> Result<Vec<Bytes>, Setback> {
        let join = |stretches: Vec<Stretch>| {
            let parts = stretches.into_iter().map(|stretch| match stretch.found {
                Found::Held(bytes) | Found::Decoded(bytes) => Ok(bytes),
                Found::Lost => Err(self.loss(&stretch)),
            });
            let mut parts = parts.collect::<Result<Vec<_>, _>>()?;
            Ok(if parts.len() == 1 { parts.remove(0) } else { parts.concat().into() })
        };
        self.rows(rows, wanted).await?.into_iter().map(join).collect()
    }

    pub fn loss(&self, stretch: &Stretch) -> Setback {
        let (object, offset) = (self.object, stretch.rows.start);
        Refusal::Damaged(format!("{object}: too few shards are sound at their offset {offset}"))
            .into()
    }

    /// For each wanted shard, the stretches that make up the rows, in order. Where too many members
    /// meet damage the rows are halved, so that only blocks which are truly lost count as such.
    pub async fn rows(
        &self,
        rows: Range<u64>,
        wanted: &[Position],
    ) -> Result<Vec<Vec<Stretch>>, Setback> {
        let mut each: Vec<_> = wanted.iter().map(|_| Vec::new()).collect();
        let mut pending = vec![(rows, 1)];
        while let Some((rows, attempts)) = pending.pop() {
            let mut haul = self.haul(&rows, wanted).await;
            if haul.is_damaged && self.is_vigilant {
                self.tenure.osd.suspects.add(self.tenure.shard.pg.pool, self.object);
            }
            if !haul.gives(self.striping.k(), wanted) {
                let blocks = rows.start / BLOCK..rows.end.div_ceil(BLOCK);
                let middle = blocks.start.midpoint(blocks.end) * BLOCK;
                if let Some(setback) = haul.setback.take() {
                    return Err(setback);
                } else if !haul.is_damaged {
                    return Err(too_few());
                } else if middle > rows.start {
                    tracing::trace!(target: "rare", "damaged rows are taken apart");
                    pending.extend([(middle..rows.end, 1), (rows.start..middle, 1)]);
                    continue;
                } else if attempts < READ_ATTEMPTS {
                    pending.push((rows, attempts + 1));
                    continue;
                }
            }
            let found = self.complete(&haul, &rows, wanted);
            for (stretches, found) in each.iter_mut().zip(found) {
                stretches.push(Stretch { rows: rows.clone(), found });
            }
        }
        Ok(each)
    }

    fn complete(&self, haul: &Haul, rows: &Range<u64>, wanted: &[Position]) -> Vec<Found> {
        let missing: Vec<_> = wanted.iter().copied().filter(|at| haul.of(*at).is_none()).collect();
        let mut decoded = Vec::new().into_iter();
        if !missing.is_empty() && haul.shards.len() >= self.striping.k() {
            let length = rows.end.min(self.striping.span(self.stat.size)) - rows.start;
            decoded = self.striping.decode(&haul.shards, &missing, length as usize).into_iter();
        }
        let found = |at: &Position| match haul.of(*at) {
            Some(bytes) => Found::Held(bytes.clone()),
            None => decoded.next().map_or(Found::Lost, |bytes| {
                Found::Decoded(bytes.slice(..self.length(*at, rows) as usize))
            }),
        };
        wanted.iter().map(found).collect()
    }

    /// Asks as few members as can serve, and all the others once one of those fails or is slow.
    async fn haul(&self, rows: &Range<u64>, wanted: &[Position]) -> Haul {
        let (k, mut haul) = (self.striping.k(), Haul::default());
        // A shard that ends before the rows is known without asking, even if its member is gone.
        let (blank, mut rest): (Vec<_>, Vec<_>) =
            self.striping.positions().partition(|at| self.length(*at, rows) == 0);
        haul.shards.extend(blank.into_iter().map(|at| (at, Bytes::new())));
        let needed = rest.iter().filter(|at| wanted.contains(at));
        let count = match needed.clone().all(|at| self.has(*at)) {
            true => needed.count(),
            false => k.saturating_sub(haul.shards.len()),
        };
        rest.retain(|at| self.has(*at));
        rest.sort_by_key(|at| (!wanted.contains(at), *at != self.tenure.shard.position));

        let ask = async |at: Position| (at, self.fetch(at, rows).await);
        let mut asked: FuturesUnordered<_> = rest.drain(..count.min(rest.len())).map(ask).collect();
        let mut hedge = pin!(self.tenure.service.host.sleep(HEDGE_DELAY));
        while !haul.gives(k, wanted) {
            let answer = tokio::select! {
                biased;
                answer = asked.next() => answer,
                () = &mut hedge, if !rest.is_empty() => None,
            };
            match answer {
                Some((at, Ok(bytes))) => {
                    haul.shards.push((at, bytes));
                    continue;
                }
                Some((_, Err(Setback::Refused(Refusal::Damaged(_))))) => haul.is_damaged = true,
                Some((_, Err(setback))) => {
                    haul.setback.take_if(|earlier| *earlier != Setback::Overtaken);
                    haul.setback.get_or_insert(setback);
                }
                None if rest.is_empty() => break,
                None => tracing::trace!(target: "rare", "a slow shard is read around"),
            }
            asked.extend(rest.drain(..).map(ask));
        }
        haul
    }

    fn length(&self, position: Position, rows: &Range<u64>) -> u64 {
        rows.end.min(self.striping.length(position, self.stat.size)).saturating_sub(rows.start)
    }

    async fn fetch(&self, position: Position, rows: &Range<u64>) -> Result<Bytes, Setback> {
        let seat =
            *self.sources.iter().find(|seat| seat.position == position).ok_or_else(too_few)?;
        let length = self.length(position, rows);
        let queries = [Query::Stat, Query::Data { offset: rows.start, length }];
        let member = Remote::member(self.tenure, seat);
        match member.read_through(self.object, Some(self.through), &queries).await.as_deref() {
            Ok([Answer::Stat(stat), Answer::Data(data)]) if *stat == self.stat => {
                let wrong = || Refusal::Damaged(format!("{}: its shard is cut short", self.object));
                (data.len() as u64 == length).then(|| data.clone()).ok_or_else(|| wrong().into())
            }
            Ok(_) | Err(Setback::Refused(Refusal::NotFound)) => Err(Setback::Overtaken),
            Err(setback) => Err(setback.clone()),
        }
    }
}

pub(super) fn too_few() -> Setback {
    Setback::Failed("too few shards are up".into())
}
