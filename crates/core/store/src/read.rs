//! Answers queries about one object, and rebuilds undecided entries after a restart.

use std::io;
use std::rc::Rc;

use bytes::Bytes;
use shoal_ops::limits::{self, METADATA_BYTES_MAX, PAGE_BYTES_MAX, PAGE_ITEMS_MAX};
use shoal_ops::{Answer, Edit, KeyRange, ObjectName, Page, Preserved, Query, Refusal, SnapshotId};
use shoal_pg::Entry;
use smallvec::SmallVec;

use crate::codec::damaged;
use crate::engine::{Engine, Walk};
use crate::keys::{self, Lineage, ObjectKey};
use crate::record::{self, Record, Source};
use crate::siblings::{Siblings, refuse, state_at};
use crate::snapshot::{Snapshot, Want, blocks_of};
use crate::{Fatal, Shard, ShardState, View};

impl From<Fatal> for Refusal {
    fn from(fatal: Fatal) -> Self {
        Self::Damaged(fatal.to_string())
    }
}

/// Which state of an object a read is of.
#[derive(Clone, Copy)]
pub(crate) enum Sight {
    /// The one that the name says.
    Exact(View),
    /// The committed one that a client finds at a snapshot, or at present.
    At(SnapshotId),
}

fn want(query: &Query) -> Option<Want<'_>> {
    match query {
        Query::Stat | Query::Attribute(_) | Query::Attributes => None,
        Query::Preserved => None,
        Query::Extents { offset, length } | Query::Changes { offset, length, .. } => {
            Some(Want::Places(blocks_of(*offset..offset.saturating_add(*length))))
        }
        Query::Data { offset, length } => {
            Some(Want::Blocks(blocks_of(*offset..offset.saturating_add(*length))))
        }
        Query::Pair(key) => Some(Want::Pair(key)),
        Query::Pairs { range, limit } => Some(Want::Pairs(range, page_items(*limit) + 1)),
    }
}

fn is_of_summaries(query: &Query) -> bool {
    matches!(query, Query::Stat | Query::Preserved)
}

fn page_items(limit: u32) -> usize {
    limit.min(PAGE_ITEMS_MAX) as usize
}

fn metadata_bytes(answer: &Answer) -> usize {
    match answer {
        Answer::Stat(_) | Answer::Data(_) | Answer::Preserved(_) => 0,
        Answer::Ranges(ranges) => size_of_val(&ranges[..]),
        Answer::Value(value) => value.as_ref().map_or(0, Bytes::len),
        Answer::Page(page) => page.pairs.iter().map(|(key, value)| key.len() + value.len()).sum(),
    }
}

impl Engine {
    /// `None` if there is no such shard.
    pub fn lineage(&self, shard: Shard) -> Result<Option<Lineage>, Fatal> {
        let state = self.state.borrow();
        match &state.stopped {
            Some(fatal) => Err(fatal.clone()),
            None => Ok(state.shards.get(&shard).map(|log| log.lineage)),
        }
    }

    /// `NotFound` unless the object belongs in a shard that exists.
    pub fn key(&self, shard: Shard, object: &ObjectName) -> Result<ObjectKey, Refusal> {
        let key = ObjectKey::new(shard, self.lineage(shard)?.ok_or(Refusal::NotFound)?, object);
        shard.pg.hashes().contains(&key.hash).then_some(key).ok_or(Refusal::NotFound)
    }

    pub async fn read(
        &self,
        shard: Shard,
        object: &ObjectName,
        sight: Sight,
        queries: &[Query],
    ) -> Result<Vec<Answer>, Refusal> {
        limits::check_queries(queries)?;
        let (key, refuse) = (self.key(shard, object)?, refuse(object));
        let view = if let Sight::Exact(view) = sight { view } else { View::Committed };
        if view != View::Committed {
            self.await_plans(shard, &key).await?;
        }
        let wants: SmallVec<[Want; 2]> = queries.iter().filter_map(want).collect();
        let at = match sight {
            Sight::At(at) if queries != [Query::Preserved] => Some(at),
            _ => None,
        };
        let sought = queries.iter().filter_map(|query| match query {
            Query::Changes { since, .. } => Some(*since),
            Query::Preserved => Some(SnapshotId::NONE),
            _ => None,
        });
        let mut sought = sought.chain(at.filter(|at| *at != SnapshotId::NONE)).peekable();
        // Nothing is awaited between these two, so that they are of one moment.
        let siblings = (sought.peek().is_some())
            .then(|| Box::new(self.siblings_serving(shard, &key, view.through(), sought, &wants)));
        let mut found = self.snapshot(shard, &key, view.through(), &wants).await.map_err(refuse)?;
        if let Some(at) = at {
            let seen = state_at(found, siblings.as_deref(), at).await.map_err(refuse)?;
            found = seen.map(|(_, snapshot)| snapshot);
        }
        let mut snapshot = found.ok_or(Refusal::NotFound)?;
        if !queries.iter().all(is_of_summaries) {
            snapshot.head.check_contents().map_err(refuse)?;
        }
        let after = snapshot.head.stat.era.after;
        if let Sight::At(_) = sight {
            snapshot.head.stat = snapshot.head.stat.for_client();
        }
        let (mut answers, mut bytes) = (Vec::with_capacity(queries.len()), 0);
        for query in queries {
            let answer = match query {
                Query::Changes { since, .. } if after < *since => Ok(Answer::Ranges(Vec::new())),
                Query::Changes { .. } | Query::Preserved => {
                    let siblings = siblings.as_deref().expect("they were sought");
                    Box::pin(snapshot.answer_with_siblings(siblings, query)).await
                }
                _ => snapshot.answer(query).await,
            };
            let answer = answer.map_err(refuse)?;
            bytes += metadata_bytes(&answer);
            limits::at_most("the size of the keys and values read", bytes, METADATA_BYTES_MAX)?;
            answers.push(answer);
        }
        Ok(answers)
    }

    /// Waits until all that has been submitted for an object and its siblings is planned.
    pub async fn await_plans(&self, shard: Shard, key: &ObjectKey) -> Result<(), Refusal> {
        let mut last = None;
        let planned = self.until(&self.signals.progress, |state| {
            let Some(log) = state.living(shard, key.lineage) else {
                return Some(Err(Refusal::NotFound));
            };
            let last = *last.get_or_insert_with(|| log.last_waiting(key));
            log.waiting.front().is_none_or(|next| Some(next.ticket) > last).then_some(Ok(()))
        });
        planned.await?
    }

    pub async fn recover(&self, shard: Shard) -> Result<ShardState, Refusal> {
        let (mut recovered, lineage, records) = {
            let state = self.state.borrow();
            let Some(log) = state.shards.get(&shard) else { return Ok(ShardState::default()) };
            let records: Vec<_> = log.prepared.iter().map(|entry| entry.record.clone()).collect();
            let (promised, committed) = (log.promised, log.committed);
            let note = log.note.clone();
            (ShardState { promised, committed, prepared: Vec::new(), note }, log.lineage, records)
        };
        for record in records {
            // The caller gives up the whole copy over an error, so a passing one must not count.
            let entry =
                self.patiently(|| self.rebuild(lineage, &record)).await.map_err(|error| {
                    Refusal::Damaged(format!("an undecided entry of group {}: {error}", shard.pg))
                })?;
            recovered.prepared.push(Rc::new(entry));
        }
        Ok(recovered)
    }

    async fn rebuild(&self, lineage: Lineage, record: &[u8]) -> io::Result<Entry> {
        let (shard, Record::Prepare(prepare)) = record::decode(record)? else {
            return Err(damaged("its record is of another kind"));
        };
        let (mut entry, mut sources) = (prepare.entry, prepare.sources.into_iter());
        let Some(update) = &mut entry.update else { return Ok(entry) };
        let key = ObjectKey::new(shard, lineage, &update.object);
        let missing = || damaged("its data is missing");
        for edit in &mut update.edits {
            let Edit::Write { offset, data } = edit else { continue };
            *data = match sources.next().ok_or_else(missing)? {
                Source::Record(data) => data,
                Source::Object(len) => {
                    let wants = [Want::Blocks(blocks_of(*offset..offset.saturating_add(len)))];
                    let snapshot = self.snapshot(shard, &key, entry.id.index, &wants).await?;
                    snapshot.ok_or_else(missing)?.data(*offset, len).await?
                }
            };
        }
        Ok(entry)
    }
}

impl Snapshot<'_> {
    async fn answer(&self, query: &Query) -> io::Result<Answer> {
        Ok(match query {
            Query::Stat => Answer::Stat(self.head.stat),
            Query::Data { offset, length } => Answer::Data(self.data(*offset, *length).await?),
            Query::Attribute(name) => Answer::Value(self.attributes().await?.remove(name)),
            Query::Attributes => Answer::Page(Page {
                pairs: self.attributes().await?.into_iter().collect(),
                more: false,
            }),
            Query::Pair(key) => Answer::Value(match self.recent.pairs.get(key) {
                Some(value) => value.clone(),
                None if !self.head.has_parts => None,
                None => self.engine.tree.get(&self.head.id.pair(key)).await?,
            }),
            Query::Pairs { range, limit } => {
                Answer::Page(self.page(range, page_items(*limit)).await?)
            }
            Query::Extents { offset, length } => {
                let range = *offset..offset.saturating_add(*length);
                Answer::Ranges(Box::pin(self.differences(None, range)).await?)
            }
            Query::Changes { .. } | Query::Preserved => unreachable!("it takes siblings"),
        })
    }

    async fn answer_with_siblings(
        &self,
        siblings: &Siblings<'_>,
        query: &Query,
    ) -> io::Result<Answer> {
        let Query::Changes { since, offset, length } = *query else {
            let siblings = siblings.all().await?.into_iter();
            let states =
                siblings.map(|(through, stat)| Preserved { after: stat.era.after, through });
            return Ok(Answer::Preserved(states.collect()));
        };
        let old = siblings.serving(since).await?;
        let (old, range) =
            (old.as_ref().map(|(_, old)| old), offset..offset.saturating_add(length));
        old.map_or(Ok(()), |old| old.head.check_contents())?;
        self.differences(old, range).await.map(Answer::Ranges)
    }

    pub async fn page(&self, range: &KeyRange, limit: usize) -> io::Result<Page> {
        let (id, mut page, mut bytes) = (self.head.id, Page::default(), 0);
        if !self.head.has_parts || range.is_empty() {
            return Ok(page);
        }
        let end = range.end.as_ref().map_or_else(|| id.beyond_pairs(), |end| id.pair(end));
        let mut walk =
            Walk::new(&self.engine.tree, id.pair(&range.start)..end).expecting(limit + 1);
        let recent = self.recent.pairs.range(range.start.clone()..);
        let mut recent = recent.take_while(|(key, _)| range.contains(key)).peekable();
        let mut stored = None;
        loop {
            if stored.is_none() {
                stored = walk.next().await?.map(|(key, value)| (keys::pair_key(&key), value));
            }
            let is_next =
                |(key, _): &(&Bytes, _)| stored.as_ref().is_none_or(|(old, _)| *key <= old);
            let (key, value) = if let Some((key, value)) = recent.next_if(is_next) {
                stored.take_if(|(old, _)| old == key);
                let Some(value) = value else { continue };
                (key.clone(), value.clone())
            } else if let Some(pair) = stored.take() {
                pair
            } else {
                return Ok(page);
            };
            if page.pairs.len() == limit || bytes >= PAGE_BYTES_MAX {
                page.more = true;
                return Ok(page);
            }
            bytes += key.len() + value.len();
            page.pairs.push((key, value));
        }
    }
}
