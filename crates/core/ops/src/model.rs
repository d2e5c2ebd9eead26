//! An object as plain collections: the reference that the tests of every layer compare against.

mod timeline;

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;

pub use self::timeline::Timeline;
use crate::limits::{self, PAGE_BYTES_MAX, PAGE_ITEMS_MAX};
use crate::{Answer, Change, Check, Edit, KeyRange, Page, Query, Refusal, Stat};
use crate::{Era, Transaction, Version, cover};

const BLOCK: usize = 4096;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Object {
    pub version: Version,
    pub modified_ns: u64,
    pub data: Vec<u8>,
    pub attributes: BTreeMap<Bytes, Bytes>,
    pub pairs: BTreeMap<Bytes, Bytes>,
}

impl Object {
    /// Runs a transaction on the object in `slot`. The caller sets the version and the time.
    pub fn transact(slot: &mut Option<Self>, transaction: &Transaction) -> Result<(), Refusal> {
        let failed = transaction.checks.iter().position(|check| !holds(slot.as_ref(), check));
        if let Some(place) = failed {
            return Err(Refusal::CheckFailed(place as u32));
        }
        slot.as_ref().map_or(Ok(()), |object| object.check_removals(transaction))?;
        let object = slot.get_or_insert_default();
        for change in &transaction.changes {
            match change {
                Change::Edit(edit) => object.apply(edit),
                Change::Append(data) => object.data.extend_from_slice(data),
                Change::RemovePairs(range) => object.pairs.retain(|key, _| !range.contains(key)),
                Change::RollBack(_) | Change::Forget(_) => unreachable!("it takes a timeline"),
            }
        }
        if transaction.deletes() {
            *slot = None;
        }
        Ok(())
    }

    /// A log entry names every key that a range removes, so there is a limit to them.
    fn check_removals(&self, transaction: &Transaction) -> Result<(), Refusal> {
        let (mut count, mut bytes) = (0, 0);
        for change in &transaction.changes {
            let Change::RemovePairs(range) = change else { continue };
            let rest = self.pairs.range(range.start.clone()..);
            for (key, _) in rest.take_while(|(key, _)| range.contains(key)) {
                (count, bytes) = (count + 1, bytes + key.len());
            }
        }
        limits::at_most("the number of pairs removed", count, limits::REMOVED_PAIRS_MAX)?;
        limits::at_most("the size of the keys removed", bytes, limits::METADATA_BYTES_MAX)
    }

    pub fn apply(&mut self, edit: &Edit) {
        match edit.clone() {
            Edit::Write { data, .. } if data.is_empty() => {}
            Edit::Write { offset, data } => {
                let (start, end) = (offset as usize, offset as usize + data.len());
                self.data.resize(end.max(self.data.len()), 0);
                self.data[start..end].copy_from_slice(&data);
            }
            Edit::Zero { offset, length } | Edit::Lose { offset, length } => {
                let range = self.clip(offset, length);
                self.data[range].fill(0);
            }
            Edit::Truncate(size) => self.data.resize(size as usize, 0),
            Edit::SetAttribute { name, value } => drop(self.attributes.insert(name, value)),
            Edit::RemoveAttribute(name) => drop(self.attributes.remove(&name)),
            Edit::SetPair { key, value } => drop(self.pairs.insert(key, value)),
            Edit::RemovePair(key) => drop(self.pairs.remove(&key)),
            Edit::Delete => *self = Self::default(),
            Edit::Share(_) => unreachable!("one object has no siblings"),
        }
    }

    pub fn stat(&self) -> Stat {
        Stat {
            version: self.version,
            size: self.data.len() as u64,
            modified_ns: self.modified_ns,
            pair_count: self.pairs.len() as u64,
            pair_bytes: self.pairs.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>()
                as u64,
            era: Era::default(),
        }
    }

    pub fn answer(&self, query: &Query) -> Answer {
        match query {
            Query::Stat => Answer::Stat(self.stat()),
            Query::Data { offset, length } => {
                Answer::Data(Bytes::copy_from_slice(&self.data[self.clip(*offset, *length)]))
            }
            Query::Attribute(name) => Answer::Value(self.attributes.get(name).cloned()),
            Query::Attributes => Answer::Page(Page {
                pairs: self.attributes.clone().into_iter().collect(),
                more: false,
            }),
            Query::Pair(key) => Answer::Value(self.pairs.get(key).cloned()),
            Query::Pairs { range, limit } => Answer::Page(self.page(range, *limit)),
            Query::Extents { offset, length } => {
                Answer::Ranges(self.differences(&Self::default(), *offset, *length))
            }
            Query::Changes { .. } | Query::Preserved => unreachable!("it takes a timeline"),
        }
    }

    /// The blocks in which two objects differ, within a range. No store can cover less.
    pub fn differences(&self, other: &Self, offset: u64, length: u64) -> Vec<Range<u64>> {
        let size = self.data.len().max(other.data.len()) as u64;
        let bounds = offset..offset.saturating_add(length).min(size);
        let differs = |start: &u64| {
            let [a, b] = [self, other].map(|it| &it.data[it.clip(*start, BLOCK as u64)]);
            let (short, long) = if a.len() < b.len() { (a, b) } else { (b, a) };
            let (both, rest) = long.split_at(short.len());
            short != both || *rest != [0; BLOCK][..rest.len()]
        };
        let blocks = (offset - offset % BLOCK as u64..bounds.end).step_by(BLOCK);
        cover::of(blocks.filter(differs).map(|start| start..start + BLOCK as u64), &bounds)
    }

    fn page(&self, range: &KeyRange, limit: u32) -> Page {
        let mut page = Page::default();
        let mut bytes = 0;
        let rest = self.pairs.range(range.start.clone()..);
        for (key, value) in rest.take_while(|(key, _)| range.contains(key)) {
            if page.pairs.len() == limit.min(PAGE_ITEMS_MAX) as usize || bytes >= PAGE_BYTES_MAX {
                page.more = true;
                break;
            }
            bytes += key.len() + value.len();
            page.pairs.push((key.clone(), value.clone()));
        }
        page
    }

    fn clip(&self, offset: u64, length: u64) -> std::ops::Range<usize> {
        let size = self.data.len() as u64;
        offset.min(size) as usize..offset.saturating_add(length).min(size) as usize
    }
}

fn holds(object: Option<&Object>, check: &Check) -> bool {
    match check {
        Check::Exists => object.is_some(),
        Check::Absent => object.is_none(),
        Check::Version(version) => object.is_some_and(|object| object.version == *version),
        Check::Attribute { name, value } => {
            object.and_then(|object| object.attributes.get(name)) == value.as_ref()
        }
        Check::Pair { key, value } => {
            object.and_then(|object| object.pairs.get(key)) == value.as_ref()
        }
        Check::NoPairs(range) => object.is_none_or(|object| !object.page(range, 0).more),
        Check::Data { offset, data } => data
            .iter()
            .zip(*offset as usize..)
            .all(|(byte, at)| byte == object.and_then(|object| object.data.get(at)).unwrap_or(&0)),
    }
}
