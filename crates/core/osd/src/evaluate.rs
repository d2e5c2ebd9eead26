//! Turns a transaction into absolute edits and the object's new summary, against prepared state.
//!
//! Only the primary does this. The other members apply the edits without looking anything up.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use futures_util::future::{join_all, try_join_all};
use shoal_io::BLOCK_BYTES;
use shoal_ops::canvas::Canvas;
use shoal_ops::{Answer, Change, Check, Edit, KeyRange, ObjectName, Page, Query, Refusal, Stat};
use shoal_ops::{Era, Role, SnapshotId, Transaction, limits};
use shoal_pg::{Base, Sibling};
use shoal_store::{Shard, Store, View};

use crate::shards::Gather;
use crate::tenure::{Setback, Tenure};

/// A transaction with more than this leaves them to each member, so that its entry stays small.
const MARGINS_MAX: usize = 32;
/// Pairs that one transaction looks up at once.
const LOOKUPS_IN_FLIGHT: usize = 16;

pub(crate) struct Evaluated {
    /// The object before.
    pub old: Option<Stat>,
    /// What the other members should hold.
    pub base: Base,
    /// Its version and time are still the old ones.
    pub stat: Option<Stat>,
    pub edits: Vec<Edit>,
    /// Of the object before, or of its tombstone.
    pub era: Era,
    /// The state that the edits are of, and what is done first to another. `snapshots` sets these.
    pub state: SnapshotId,
    pub sibling: Option<Sibling>,
}

/// The caller keeps other transactions off the object until the result is prepared. `coded` is given
/// if the data lies on other members too.
pub(crate) async fn evaluate(
    store: &Store,
    shard: Shard,
    object: &ObjectName,
    transaction: Transaction,
    coded: Option<&Tenure>,
) -> Result<Evaluated, Setback> {
    let mut stored = Stored { store, shard, object, coded, exists: true };
    let stat = match stored.ask(&[Query::Stat]).await {
        Ok(answers) => answers
            .into_iter()
            .find_map(|answer| if let Answer::Stat(stat) = answer { Some(stat) } else { None }),
        Err(Refusal::NotFound) => None,
        Err(refusal) => return Err(refusal.into()),
    };
    let base = stat.map_or(Base::Absent, |stat| Base::At(stat.version));
    let era = stat.unwrap_or_default().era;
    let stat = stat.filter(|_| era.role != Role::Tombstone);
    stored.exists = stat.is_some();
    stored.check(stat.as_ref(), &transaction.checks).await?;

    let deletes = transaction.deletes();
    let edits = Vec::with_capacity(transaction.changes.len());
    let mut draft = Draft {
        stored,
        stat: stat.unwrap_or_default(),
        edits,
        pairs: BTreeMap::new(),
        attributes: None,
        removed: (0, 0),
    };
    draft.look_up_pairs(&transaction.changes).await?;
    for change in transaction.changes {
        match change {
            Change::Edit(edit) => draft.edit(edit).await?,
            Change::Append(data) => {
                draft.edit(Edit::Write { offset: draft.stat.size, data }).await?
            }
            Change::RemovePairs(range) => draft.remove_pairs(range).await?,
            Change::RollBack(_) | Change::Forget(_) => {}
        }
    }
    let attribute_bytes =
        draft.attributes.iter().flatten().map(|(name, length)| name.len() + length).sum();
    limits::at_most(
        "the size of the object's attributes",
        attribute_bytes,
        limits::ATTRIBUTES_BYTES_MAX,
    )?;
    if let Some(old) = stat.filter(|_| draft.stored.exists && draft.may_split_blocks()) {
        Box::pin(draft.add_margins(&old)).await?;
    }
    Ok(Evaluated {
        old: stat,
        base,
        stat: (!deletes).then_some(draft.stat),
        edits: draft.edits,
        era,
        state: SnapshotId::NONE,
        sibling: None,
    })
}

/// The object as the transaction finds it.
struct Stored<'a> {
    store: &'a Store,
    shard: Shard,
    object: &'a ObjectName,
    coded: Option<&'a Tenure>,
    exists: bool,
}

impl Stored<'_> {
    async fn ask(&self, queries: &[Query]) -> Result<Vec<Answer>, Refusal> {
        self.store.read(self.shard, self.object, View::Prepared, queries).await
    }

    /// `None` if the object is absent.
    async fn answer(&self, query: Query) -> Result<Option<Answer>, Refusal> {
        Ok(if self.exists { self.ask(&[query]).await?.pop() } else { None })
    }

    async fn value(&self, query: Query) -> Result<Option<Bytes>, Refusal> {
        Ok(if let Some(Answer::Value(value)) = self.answer(query).await? { value } else { None })
    }

    async fn page(&self, query: Query) -> Result<Page, Refusal> {
        Ok(if let Some(Answer::Page(page)) = self.answer(query).await? {
            page
        } else {
            Page::default()
        })
    }

    async fn data(&self, stat: Option<&Stat>, offset: u64, length: u64) -> Result<Bytes, Setback> {
        if let Some((tenure, stat)) = self.coded.zip(stat) {
            return Box::pin(Gather::new(tenure, self.object, *stat)?.read(offset, length)).await;
        }
        let answer = self.answer(Query::Data { offset, length }).await?;
        Ok(if let Some(Answer::Data(data)) = answer { data } else { Bytes::new() })
    }

    /// Fails with the first check that does not hold. Only those of pairs overlap.
    async fn check(&self, stat: Option<&Stat>, checks: &[Check]) -> Result<(), Setback> {
        let runs =
            checks.chunk_by(|a, b| matches!((a, b), (Check::Pair { .. }, Check::Pair { .. })));
        let mut place = 0;
        for some in runs.flat_map(|run| run.chunks(LOOKUPS_IN_FLIGHT)) {
            for holds in join_all(some.iter().map(|check| self.holds(stat, check))).await {
                if !holds? {
                    return Err(Refusal::CheckFailed(place).into());
                }
                place += 1;
            }
        }
        Ok(())
    }

    async fn holds(&self, stat: Option<&Stat>, check: &Check) -> Result<bool, Setback> {
        Ok(match check {
            Check::Exists => stat.is_some(),
            Check::Absent => stat.is_none(),
            Check::Version(version) => stat.is_some_and(|stat| stat.version == *version),
            Check::Attribute { name, value } => {
                self.value(Query::Attribute(name.clone())).await? == *value
            }
            Check::Pair { key, value } => self.value(Query::Pair(key.clone())).await? == *value,
            Check::NoPairs(range) => {
                self.page(Query::Pairs { range: range.clone(), limit: 1 }).await?.pairs.is_empty()
            }
            Check::Data { offset, data } => {
                let found = self.data(stat, *offset, data.len() as u64).await?;
                let (within, beyond) = data.split_at(found.len());
                *within == *found && beyond.iter().all(|byte| *byte == 0)
            }
        })
    }
}

/// The object part-way through the transaction.
struct Draft<'a> {
    stored: Stored<'a>,
    stat: Stat,
    edits: Vec<Edit>,
    /// The length of the value of each key that the transaction touches, or `None` while unset.
    pairs: BTreeMap<Bytes, Option<usize>>,
    /// The length of each attribute, once the transaction touches one.
    attributes: Option<BTreeMap<Bytes, usize>>,
    /// The number of keys that ranges have removed, and their length.
    removed: (usize, usize),
}

impl Draft<'_> {
    fn may_split_blocks(&self) -> bool {
        let is_split =
            |offset: u64, length: u64| !(offset | length).is_multiple_of(BLOCK_BYTES as u64);
        self.edits.iter().any(|edit| match edit {
            Edit::Write { offset, data } => is_split(*offset, data.len() as u64),
            Edit::Zero { offset, length } => is_split(*offset, *length),
            Edit::Truncate(size) => is_split(0, *size),
            _ => false,
        })
    }

    /// Makes the edits cover whole blocks. A member that had to read the rest of a block itself, and
    /// could not, would acknowledge a write that it does not hold.
    async fn add_margins(&mut self, old: &Stat) -> Result<(), Setback> {
        let margins = Canvas::new(old.size, &self.edits).margins(old.size);
        if margins.len() > MARGINS_MAX {
            return Ok(());
        }
        let block_of = |offset: u64| offset - offset % BLOCK_BYTES as u64;
        let blocks = margins.chunk_by(|a, b| block_of(a.start) == block_of(b.start));
        let read = async |margins: &[Range<u64>]| {
            let (start, end) = (margins[0].start, margins[margins.len() - 1].end);
            let bytes = self.stored.data(Some(old), start, end - start).await?;
            let edit = |Range { start: offset, end }: Range<u64>| {
                let data = bytes.slice((offset - start) as usize..(end - start) as usize);
                match data.iter().all(|byte| *byte == 0) {
                    true => Edit::Zero { offset, length: end - offset },
                    false => Edit::Write { offset, data },
                }
            };
            Ok::<_, Setback>(margins.iter().cloned().map(edit).collect::<Vec<_>>())
        };
        let edits = try_join_all(blocks.map(read)).await?;
        self.edits.splice(..0, edits.into_iter().flatten());
        Ok(())
    }

    /// Learns the present length of every pair that is set or removed by name.
    async fn look_up_pairs(&mut self, changes: &[Change]) -> Result<(), Refusal> {
        if self.stat.pair_count == 0 {
            return Ok(());
        }
        let keys = Vec::from_iter(changes.iter().filter_map(|change| match change {
            Change::Edit(Edit::SetPair { key, .. } | Edit::RemovePair(key)) => Some(key),
            _ => None,
        }));
        for some in keys.chunks(LOOKUPS_IN_FLIGHT) {
            let lookups = some.iter().map(|&key| self.stored.value(Query::Pair(key.clone())));
            let values = try_join_all(lookups).await?;
            for (&key, value) in some.iter().zip(values) {
                self.pairs.insert(key.clone(), value.map(|value| value.len()));
            }
        }
        Ok(())
    }

    async fn edit(&mut self, edit: Edit) -> Result<(), Refusal> {
        match &edit {
            Edit::Write { data, .. } if data.is_empty() => return Ok(()),
            Edit::Write { offset, data } => {
                limits::check_extent(*offset, data.len() as u64)?;
                self.stat.size = self.stat.size.max(offset + data.len() as u64);
            }
            Edit::Zero { .. } | Edit::Lose { .. } | Edit::Share(_) => {}
            Edit::Truncate(size) if *size == self.stat.size => return Ok(()),
            Edit::Truncate(size) => self.stat.size = *size,
            Edit::SetAttribute { name, value } => {
                self.attributes().await?.insert(name.clone(), value.len());
            }
            Edit::RemoveAttribute(name) => {
                self.attributes().await?.remove(name);
            }
            Edit::SetPair { key, value } => self.resize_pair(key, Some(value.len())),
            Edit::RemovePair(key) => self.resize_pair(key, None),
            Edit::Delete => {
                (self.stat, self.attributes, self.stored.exists) = (Stat::default(), None, false);
                self.pairs.clear();
            }
        }
        self.edits.push(edit);
        Ok(())
    }

    async fn attributes(&mut self) -> Result<&mut BTreeMap<Bytes, usize>, Refusal> {
        if self.attributes.is_none() {
            let stored = self.stored.page(Query::Attributes).await?.pairs;
            self.attributes =
                Some(stored.into_iter().map(|(name, value)| (name, value.len())).collect());
        }
        Ok(self.attributes.get_or_insert_default())
    }

    fn resize_pair(&mut self, key: &Bytes, length: Option<usize>) {
        if let Some(old) = self.pairs.insert(key.clone(), length).flatten() {
            // The figures may be a peer's.
            self.stat.pair_count = self.stat.pair_count.saturating_sub(1);
            self.stat.pair_bytes = self.stat.pair_bytes.saturating_sub((key.len() + old) as u64);
        }
        if let Some(new) = length {
            self.stat.pair_count += 1;
            self.stat.pair_bytes += (key.len() + new) as u64;
        }
    }

    async fn remove_pairs(&mut self, range: KeyRange) -> Result<(), Refusal> {
        let mut rest = Some(range.clone()).filter(|range| !range.is_empty());
        while let Some(range) = rest {
            let page = self
                .stored
                .page(Query::Pairs { range: range.clone(), limit: limits::PAGE_ITEMS_MAX })
                .await?;
            rest = page.pairs.last().filter(|_| page.more).map(|(key, _)| range.after(key));
            for (key, value) in page.pairs {
                // The key is copied so that it does not keep the whole page alive.
                let key = Bytes::copy_from_slice(&key);
                if self.pairs.entry(key.clone()).or_insert(Some(value.len())).is_some() {
                    self.remove_ranged(key)?;
                }
            }
        }
        let touched =
            self.pairs.range(range.start.clone()..).take_while(|(key, _)| range.contains(key));
        let added: Vec<Bytes> =
            touched.filter(|(_, length)| length.is_some()).map(|(key, _)| key.clone()).collect();
        added.into_iter().try_for_each(|key| self.remove_ranged(key))
    }

    fn remove_ranged(&mut self, key: Bytes) -> Result<(), Refusal> {
        self.removed = (self.removed.0 + 1, self.removed.1 + key.len());
        limits::at_most("the number of pairs removed", self.removed.0, limits::REMOVED_PAIRS_MAX)?;
        limits::at_most(
            "the size of the keys removed",
            self.removed.1,
            limits::METADATA_BYTES_MAX,
        )?;
        self.resize_pair(&key, None);
        self.edits.push(Edit::RemovePair(key));
        Ok(())
    }
}
