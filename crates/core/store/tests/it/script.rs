//! Random entries and queries, and the history of a shard that they make.

use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;
use fastrand::Rng;
use shoal_ops::model::Object;
use shoal_ops::request::{ClientId, RequestId};
use shoal_ops::{Edit, Era, KeyRange, ObjectName, Query, Role, SnapshotId, Stat, Version};
use shoal_pg::{Entry, EntryId, Index, Receipt, Receipts, Sibling, Update};
use shoal_placement::{PgId, Term};

use crate::rig::{KIB, noise, prose};

/// Each with the summary that its last update gave it, which the store takes on trust.
pub type Objects = BTreeMap<ObjectName, (Stat, Rc<Object>)>;

pub const SNAPSHOTS: u64 = 3;

pub fn names() -> impl Iterator<Item = ObjectName> {
    [
        ("", "a"),
        ("", "a\0"),
        ("n", "a"),
        ("n", "b"),
        ("n\0", "c"),
        ("", "d"),
        ("n", "e"),
        ("n", "f"),
    ]
    .into_iter()
    .map(|(namespace, name)| ObjectName::new(namespace, name))
}

/// An object's own name, and those that its preserved states may have.
pub fn states(name: ObjectName) -> impl Iterator<Item = ObjectName> {
    (0..=SNAPSHOTS).map(move |snapshot| name.sibling(SnapshotId(snapshot)))
}

/// `None` if the group has none of the names.
pub fn any_name(rng: &mut Rng, pg: PgId) -> Option<ObjectName> {
    let own: Vec<_> = names().filter(|name| pg.hashes().contains(&name.name_hash())).collect();
    let count = own.len().max(1);
    own.into_iter().nth(rng.usize(..count).min(rng.usize(..count)))
}

/// No two are alike. A large one is too much for a batch of the smallest log.
pub fn note(rng: &mut Rng) -> Bytes {
    let len = if rng.u8(..10) == 0 { 64 * KIB } else { rng.usize(8..50) };
    noise(rng.u64(..), len)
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

/// It shrinks much, by half, only in parts, or not at all.
fn data(rng: &mut Rng) -> Bytes {
    let (seed, len) = (rng.u64(..), length(rng));
    match rng.u8(..5) {
        0 => noise(seed, 999).repeat(len / 999 + 1)[..len].to_vec().into(),
        1 | 2 => prose(seed, len),
        3 => [noise(seed, len / 2), prose(seed, len - len / 2)].concat().into(),
        _ => noise(seed, len),
    }
}

fn key(rng: &mut Rng) -> Bytes {
    (0..rng.usize(..3)).map(|_| [0, b'a', b'b', 255][rng.usize(..4)]).collect()
}

fn edit(rng: &mut Rng) -> Edit {
    match rng.u8(..20) {
        0..=7 => Edit::Write { offset: offset(rng), data: data(rng) },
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
    let query = |rng: &mut Rng| match rng.u8(..9) {
        0 => Query::Stat,
        7 => Query::Extents { offset: offset(rng), length: 8 * length(rng) as u64 },
        8 => Query::Changes {
            since: SnapshotId(rng.u64(..=SNAPSHOTS)),
            offset: offset(rng),
            length: 8 * length(rng) as u64,
        },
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

/// Some updates also preserve their object or delete a sibling, roll back, or recover a state.
fn update(rng: &mut Rng, name: ObjectName, index: Index, objects: &mut Objects) -> Update {
    let mut ids: Vec<_> = (1..=SNAPSHOTS).map(SnapshotId).collect();
    rng.shuffle(&mut ids);
    let (snapshot, other) = (ids[0], ids[1]);
    let era = |role| Era { after: SnapshotId(snapshot.0 - 1), role };
    let preserved = |stat: Stat| Stat { era: era(Role::Preserved(stat.version)), ..stat };
    let mut sibling = None;
    match (rng.u8(..20), objects.get(&name).cloned()) {
        (0..5, Some((stat, object))) => {
            sibling = Some(Sibling { snapshot, stat: Some(preserved(stat)) });
            objects.insert(name.sibling(snapshot), (preserved(stat), object));
        }
        (5, _) => {
            sibling = Some(Sibling { snapshot, stat: None });
            objects.remove(&name.sibling(snapshot));
        }
        (6, _) => {
            let mut update = edited(rng, name.sibling(snapshot), index, objects);
            update.stat = update.stat.map(preserved);
            objects.entry(update.object.clone()).and_modify(|it| it.0 = preserved(it.0));
            return update;
        }
        (7..10, Some((stat, object))) => {
            let (name, stat) = match rng.u8(..3) {
                0 => (name.clone(), Stat { era: era(Role::Current), ..stat }),
                _ => (name.sibling(snapshot), preserved(stat)),
            };
            return recovered(rng, name, (stat, &object), objects);
        }
        _ => {}
    }
    let Some((stat, object)) =
        objects.get(&name.sibling(other)).cloned().filter(|_| rng.u8(..6) == 0)
    else {
        return Update { sibling, ..edited(rng, name, index, objects) };
    };
    let stat = Stat { era: Era { after: SnapshotId(SNAPSHOTS), role: Role::Current }, ..stat };
    objects.insert(name.clone(), (stat, object));
    Update {
        object: name,
        sibling,
        base: shoal_pg::Base::Any,
        stat: Some(stat),
        edits: vec![Edit::Share(other)],
    }
}

/// Writes nearly the bytes of a sibling, in which the store finds blocks to share.
fn recovered(
    rng: &mut Rng,
    name: ObjectName,
    (stat, like): (Stat, &Object),
    objects: &mut Objects,
) -> Update {
    let mut edits = Vec::from_iter(rng.bool().then_some(Edit::Delete));
    edits.push(Edit::Write { offset: 0, data: like.data.clone().into() });
    edits.extend(
        rng.bool().then(|| Edit::Write { offset: offset(rng), data: noise(rng.u64(..), 99) }),
    );
    let mut object = Rc::unwrap_or_clone(objects.remove(&name).unwrap_or_default().1);
    edits.iter().for_each(|edit| object.apply(edit));
    objects.insert(name.clone(), (stat, Rc::new(object)));
    Update { object: name, sibling: None, base: shoal_pg::Base::Any, stat: Some(stat), edits }
}

fn edited(rng: &mut Rng, name: ObjectName, index: Index, objects: &mut Objects) -> Update {
    let count = if rng.bool() { 1 } else { rng.usize(..6) };
    let mut edits: Vec<Edit> = (0..count).map(|_| edit(rng)).collect();
    // A learner is sent objects in parts, under summaries that the parts do not add up to.
    let is_odd = rng.u8(..6) == 0;
    if is_odd && rng.bool() {
        edits.clear();
    }
    let mut object = Rc::unwrap_or_clone(objects.remove(&name).unwrap_or_default().1);
    edits.iter().for_each(|edit| object.apply(edit));
    (object.version, object.modified_ns) = (Version(index.0), rng.u64(..));
    let stat = match is_odd.then(|| rng.u8(..5)) {
        None => (edits.last() != Some(&Edit::Delete)).then(|| object.stat()),
        Some(0) => None,
        Some(1) => Some(Stat::default()),
        Some(2) => Some(Stat { version: Version(0), ..object.stat() }),
        Some(_) => {
            Some(Stat { size: rng.u64(..1 << 30), pair_bytes: rng.u64(..99), ..object.stat() })
        }
    };
    objects.extend(stat.map(|stat| (name.clone(), (stat, Rc::new(object)))));
    Update { object: name, sibling: None, base: shoal_pg::Base::Any, stat, edits }
}

fn receipt(rng: &mut Rng, index: Index, stat: Option<Stat>) -> Receipt {
    let request = RequestId {
        client: ClientId(rng.u128(..3)),
        sequence: index.0,
        stamp: rng.u64(1..1 << 40),
        settled_below: index.0.saturating_sub(10),
    };
    Receipt { request, outcome: Ok(stat), written_ms: 0 }
}

/// What a shard's log begins from.
#[derive(Clone, Default)]
pub struct Base {
    pub id: EntryId,
    pub receipts: Receipts,
    objects: Rc<Objects>,
}

/// A shard's term, note and log since its last reset, each entry with the objects that it leaves.
#[derive(Clone, Default)]
pub struct History {
    pub promised: Term,
    pub note: Bytes,
    pub base: Base,
    pub log: Vec<(Rc<Entry>, Rc<Objects>)>,
}

impl History {
    pub fn id(&self, through: usize) -> EntryId {
        self.log[..through].last().map_or(self.base.id, |(entry, _)| entry.id)
    }

    pub fn objects(&self, through: usize) -> Rc<Objects> {
        self.log[..through].last().map_or(&self.base.objects, |(_, objects)| objects).clone()
    }

    pub fn receipts(&self, through: usize) -> Receipts {
        let mut receipts = self.base.receipts.clone();
        let entries = self.log[..through].iter();
        entries.flat_map(|(entry, _)| entry.receipt.clone()).for_each(|one| receipts.record(one));
        receipts
    }

    pub fn extend(&mut self, rng: &mut Rng, pg: PgId) -> Rc<Entry> {
        let mut objects = Objects::clone(&self.objects(self.log.len()));
        let id = EntryId { term: self.promised, index: self.id(self.log.len()).index.next() };
        let name = any_name(rng, pg).filter(|_| rng.u8(..15) > 0);
        let update = name.map(|name| update(rng, name, id.index, &mut objects));
        let stat = update.as_ref().and_then(|update| update.stat);
        let receipt = (rng.u8(..8) > 0).then(|| receipt(rng, id.index, stat));
        let entry = Rc::new(Entry { id, receipt, update, ..Entry::default() });
        self.log.push((entry.clone(), Rc::new(objects)));
        entry
    }

    /// The same objects, at an index that is a little or much lower or higher.
    pub fn after_reset(&self, rng: &mut Rng) -> Self {
        let old = self.id(self.log.len()).index.0;
        let near = (old + rng.u64(..7)).saturating_sub(3);
        let index = Index([near, near, rng.u64(..=old), old + rng.u64(..1 << 40)][rng.usize(..4)]);
        let mut receipts = Receipts::default();
        (0..rng.u8(..3)).for_each(|_| receipts.record(receipt(rng, index, None)));
        let id = EntryId { term: Term(rng.u64(..9)), index };
        let base = Base { id, receipts, objects: self.objects(self.log.len()) };
        Self { promised: self.promised, note: note(rng), base, log: Vec::new() }
    }

    pub fn inherited_by(&self, half: PgId) -> Self {
        let own = |objects: &Objects| {
            let mut objects = objects.clone();
            objects.retain(|name, _| half.hashes().contains(&name.name_hash()));
            Rc::new(objects)
        };
        let log = self.log.iter().map(|(entry, objects)| (entry.inherited_by(half), own(objects)));
        let base = Base { objects: own(&self.base.objects), ..self.base.clone() };
        Self { promised: self.promised, note: self.note.clone(), base, log: log.collect() }
    }
}
