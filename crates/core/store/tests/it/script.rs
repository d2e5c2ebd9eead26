//! Random entries and queries, and the plain model of a shard.

use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;
use fastrand::Rng;
use shoal_ops::model::Object;
use shoal_ops::request::{ClientId, RequestId};
use shoal_ops::{Edit, KeyRange, ObjectName, Query, SnapshotId, Version};
use shoal_pg::{Entry, EntryId, Index, Receipt, Receipts, Update};
use shoal_placement::Term;

use crate::rig::{KIB, noise};

pub type Objects = BTreeMap<ObjectName, Rc<Object>>;

pub fn names() -> impl Iterator<Item = ObjectName> {
    [("", "a"), ("", "a\0"), ("n", "a"), ("n", "b"), ("n\0", "c")]
        .into_iter()
        .map(|(namespace, name)| ObjectName { namespace: namespace.into(), name: name.into() })
}

pub fn any_name(rng: &mut Rng) -> ObjectName {
    names().nth(rng.usize(..5).min(rng.usize(..5))).unwrap()
}

/// Often at the edge of a block or a chunk, or just beside it.
fn offset(rng: &mut Rng) -> u64 {
    let near = [0, 0, 4096 * rng.u64(..6), 4096 * rng.u64(60..68), 4096 * rng.u64(..140)];
    near[rng.usize(..5)] + [0, 0, 1, 4095, rng.u64(..4096)][rng.usize(..5)]
}

fn length(rng: &mut Rng) -> usize {
    let small = [0, rng.usize(..100), 4096, 4096, rng.usize(..20 * KIB), 64 * KIB];
    if rng.u8(..5) == 0 { rng.usize(64 * KIB..300 * KIB) } else { small[rng.usize(..6)] }
}

fn key(rng: &mut Rng) -> Bytes {
    (0..rng.usize(..3)).map(|_| [0, b'a', b'b', 255][rng.usize(..4)]).collect()
}

fn edit(rng: &mut Rng) -> Edit {
    match rng.u8(..20) {
        0..=7 => Edit::Write { offset: offset(rng), data: noise(rng.u64(..), length(rng)) },
        8 => Edit::Zero { offset: offset(rng), length: length(rng) as u64 },
        9 => Edit::Truncate(offset(rng)),
        10 => Edit::SetAttribute { name: key(rng), value: noise(rng.u64(..), rng.usize(..50)) },
        11 => Edit::RemoveAttribute(key(rng)),
        12..=15 => {
            // A large one is too much for a batch of the smallest log.
            let len = if rng.u8(..30) == 0 { 100 * KIB } else { rng.usize(..50) };
            Edit::SetPair { key: key(rng), value: noise(rng.u64(..), len) }
        }
        16..=18 => Edit::RemovePair(key(rng)),
        _ => Edit::Delete,
    }
}

pub fn queries(rng: &mut Rng) -> Vec<Query> {
    let query = |rng: &mut Rng| match rng.u8(..7) {
        0 => Query::Stat,
        1 => Query::Attribute(key(rng)),
        2 => Query::Pair(key(rng)),
        3 | 4 => {
            let range = KeyRange { start: key(rng), end: rng.bool().then(|| key(rng)) };
            Query::Pairs { range, limit: rng.u32(..5) }
        }
        _ => Query::Data { offset: offset(rng), length: length(rng) as u64 },
    };
    if rng.u8(..4) == 0 { everything() } else { (0..rng.usize(1..5)).map(|_| query(rng)).collect() }
}

pub fn everything() -> Vec<Query> {
    let pairs = Query::Pairs { range: KeyRange::default(), limit: 1000 };
    vec![Query::Stat, Query::Attributes, pairs, Query::Data { offset: 0, length: 1 << 20 }]
}

/// A shard's term and whole log, each entry with the objects that it leaves.
#[derive(Clone, Default)]
pub struct History {
    pub promised: Term,
    pub log: Vec<(Rc<Entry>, Rc<Objects>)>,
}

impl History {
    pub fn objects(&self, through: usize) -> Rc<Objects> {
        self.log[..through].last().map(|(_, objects)| objects.clone()).unwrap_or_default()
    }

    pub fn receipts(&self, through: usize) -> Receipts {
        let mut receipts = Receipts::default();
        let entries = self.log[..through].iter();
        entries.flat_map(|(entry, _)| entry.receipt.clone()).for_each(|one| receipts.record(one));
        receipts
    }

    pub fn extend(&mut self, rng: &mut Rng) -> Rc<Entry> {
        let mut objects = Objects::clone(&self.objects(self.log.len()));
        let id = EntryId { term: self.promised, index: Index(self.log.len() as u64 + 1) };
        let update = (rng.u8(..15) > 0).then(|| {
            let name = any_name(rng);
            let count = if rng.bool() { 1 } else { rng.usize(..6) };
            let edits: Vec<Edit> = (0..count).map(|_| edit(rng)).collect();
            let mut object = Rc::unwrap_or_clone(objects.remove(&name).unwrap_or_default());
            edits.iter().for_each(|edit| object.apply(edit));
            (object.version, object.modified_ns) = (Version(id.index.0), rng.u64(..));
            let stat = (edits.last() != Some(&Edit::Delete)).then(|| object.stat());
            objects.extend(stat.map(|_| (name.clone(), Rc::new(object))));
            Update { object: name, snapshot: SnapshotId::NONE, stat, edits }
        });
        let request = RequestId {
            client: ClientId(rng.u128(..3)),
            sequence: id.index.0,
            stamp: rng.u64(1..1 << 40),
            settled_below: id.index.0.saturating_sub(10),
        };
        let outcome = Ok(update.as_ref().and_then(|update| update.stat));
        let receipt = Some(Receipt { request, outcome, written_ms: 0 });
        let entry = Rc::new(Entry { id, receipt, update, ..Entry::default() });
        self.log.push((entry.clone(), Rc::new(objects)));
        entry
    }
}
