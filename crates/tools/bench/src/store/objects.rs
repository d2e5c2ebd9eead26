//! Numbered objects in a store, written as an OSD's groups would write them, and read back.

use std::collections::BTreeMap;
use std::rc::Rc;

use shoal_ops::{Answer, Edit, ObjectName, Query, Refusal, Stat, Version};
use shoal_pg::{Base, Entry, EntryId, Index, Update};
use shoal_placement::{Generation, NameHash, PgId, PoolId, Position, Term};
use shoal_store::{Shard, Store, View};

use crate::Error;
use crate::contents::Contents;

/// 128 groups.
const DEPTH: u8 = 7;
/// An object's time is this plus its index, so that even an empty one can be told from others.
const EPOCH_NS: u64 = 1 << 60;

pub(super) struct Objects {
    store: Store,
    object_bytes: u64,
    contents: Contents,
    count: u64,
    /// Of each shard's log.
    last: BTreeMap<Shard, Index>,
}

fn locate(index: u64) -> (Shard, ObjectName) {
    let object = ObjectName::new("bench", format!("object-{index:016x}"));
    let start = NameHash(object.name_hash().0 & !(u32::MAX >> DEPTH));
    let pg = PgId { pool: PoolId(1), generation: Generation(0), start, depth: DEPTH };
    (Shard { pg, position: Position(0) }, object)
}

impl Objects {
    pub fn new(store: Store, object_bytes: u64) -> Self {
        let contents = Contents::new("store", object_bytes);
        Self { store, object_bytes, contents, count: 0, last: BTreeMap::new() }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// Returns when all are committed.
    pub async fn add(&mut self, count: u64) -> Result<(), Error> {
        let mut awaited = BTreeMap::new();
        for index in self.count..self.count + count {
            self.store.ready().await;
            let (shard, object) = locate(index);
            let last = self.last.entry(shard).or_default();
            *last = last.next();
            let id = EntryId { term: Term(1), index: *last };
            let stat = Stat { version: Version(last.0), ..self.stat(index) };
            let edit = match self.object_bytes {
                0 => Edit::Truncate(0),
                _ => Edit::Write { offset: 0, data: self.contents.of(index, 1) },
            };
            let update = Some(Update {
                object,
                sibling: None,
                base: Base::Any,
                stat: Some(stat),
                edits: vec![edit],
            });
            let entry = Rc::new(Entry { id, update, ..Entry::default() });
            awaited.insert(shard, self.store.prepare(shard, entry));
        }
        let mut durable = Vec::new();
        while !awaited.is_empty() {
            self.store.next_durable(&mut durable).await?;
            for (shard, ticket) in durable.drain(..) {
                if awaited.get(&shard).is_some_and(|last| *last <= ticket) {
                    awaited.remove(&shard);
                    self.store.commit(shard, self.last[&shard]);
                }
            }
        }
        self.count += count;
        Ok(())
    }

    /// Reads an object and compares all of it. One that was never added must be absent.
    pub async fn check(&self, index: u64) -> Result<(), Error> {
        let (shard, object) = locate(index);
        let queries = [Query::Stat, Query::Data { offset: 0, length: self.object_bytes + 1 }];
        let is_right = match self.store.read(shard, &object, View::Committed, &queries).await {
            Ok(answers) => matches!(&answers[..], [Answer::Stat(stat), Answer::Data(data)]
                if index < self.count
                    && Stat { version: Version::default(), ..*stat } == self.stat(index)
                    && *data == self.contents.of(index, 1)),
            Err(Refusal::NotFound) => index >= self.count,
            Err(refusal) => return Err(Error::Invalid(format!("cannot read {object}: {refusal}"))),
        };
        if is_right { Ok(()) } else { Err(Error::Mismatch(object.to_string())) }
    }

    fn stat(&self, index: u64) -> Stat {
        Stat { size: self.object_bytes, modified_ns: EPOCH_NS + index, ..Stat::default() }
    }
}
