//! A store on a simulated host, driven one entry at a time.

use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;
use shoal_io::Host;
use shoal_io::sim::{self, World};
use shoal_ops::{Answer, Edit, ObjectName, Query, Refusal, Stat};
use shoal_pg::{Base, Entry, EntryId, Index, Update};
use shoal_placement::{Generation, NameHash, PgId, PoolId, Position, Term};
use shoal_store::{OpenError, Options, Shard, Store, Ticket, View};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
pub const DIRECTORY: &str = "/osd";

pub fn small() -> Options {
    Options { capacity_bytes: 256 << 20, log_bytes: 1 << 20, ..Options::default() }
}

/// The only group of a pool.
pub fn shard(pool: u32) -> Shard {
    let pg = PgId { pool: PoolId(pool), generation: Generation(0), start: NameHash(0), depth: 0 };
    Shard { pg, position: Position(0) }
}

pub fn name(name: impl ToString) -> ObjectName {
    ObjectName::new("space", name.to_string())
}

pub fn noise(seed: u64, len: usize) -> Bytes {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes.into()
}

/// Each block is half noise and half one byte, so a unit of 16 blocks shrinks to 9.
pub fn prose(seed: u64, len: usize) -> Bytes {
    let mut bytes = noise(seed, len).to_vec();
    bytes.chunks_mut(2 * KIB).step_by(2).for_each(|half| half.fill(half[0]));
    bytes.into()
}

pub fn write(offset: usize, data: &Bytes) -> Edit {
    Edit::Write { offset: offset as u64, data: data.clone() }
}

pub async fn format(host: &Host, options: &Options) -> Result<Store, OpenError> {
    Store::format(host, host.volume(DIRECTORY).await?, "identity".into(), options).await
}

pub async fn open(host: &Host, options: &Options) -> Result<Store, OpenError> {
    Store::open(host, host.volume(DIRECTORY).await?, options).await
}

/// Runs a test on a fresh store, for a few seeds.
pub fn simulate(options: Options, test: impl AsyncFn(&World, Rig)) {
    for seed in sim::seeds(2) {
        sim::run(seed, async |world| {
            let host = world.host("a");
            let store = format(&host, &options).await.unwrap();
            test(&world, Rig::new(host, store, &options)).await;
        });
    }
}

pub struct Rig {
    pub host: Host,
    pub store: Store,
    pub options: Options,
    last: BTreeMap<Shard, Index>,
    durable: BTreeMap<Shard, Ticket>,
}

impl Rig {
    pub fn new(host: Host, store: Store, options: &Options) -> Self {
        let (last, durable) = Default::default();
        Self { host, store, options: options.clone(), last, durable }
    }

    /// Cuts the power, opens the store again, and commits whatever was undecided.
    pub async fn restart(self, world: &World) -> Self {
        let host = world.restart(&self.host);
        let store = open(&host, &self.options).await.unwrap();
        let mut rig = Self::new(host, store, &self.options);
        rig.resume().await;
        rig
    }

    pub async fn resume(&mut self) {
        for shard in self.store.shards() {
            let state = self.store.recover(shard).await.unwrap();
            self.last.insert(shard, Index(state.committed.index.0 + state.prepared.len() as u64));
            self.commit(shard);
        }
    }

    pub fn submit(
        &mut self,
        shard: Shard,
        object: &ObjectName,
        edits: Vec<Edit>,
    ) -> (Ticket, Rc<Entry>) {
        let stat = (edits.last() != Some(&Edit::Delete)).then(Stat::default);
        let update = Update { object: object.clone(), sibling: None, base: Base::Any, stat, edits };
        self.submit_update(shard, update)
    }

    pub fn submit_update(&mut self, shard: Shard, update: Update) -> (Ticket, Rc<Entry>) {
        let index = self.last.entry(shard).or_default();
        *index = index.next();
        let id = EntryId { term: Term(1), index: *index };
        let entry = Rc::new(Entry { id, update: Some(update), ..Entry::default() });
        (self.store.prepare(shard, entry.clone()), entry)
    }

    pub async fn await_durable(&mut self, shard: Shard, ticket: Ticket) {
        while self.durable.get(&shard) < Some(&ticket) {
            let mut news = Vec::new();
            self.store.next_durable(&mut news).await.unwrap();
            self.durable.extend(news);
        }
    }

    pub async fn prepare(
        &mut self,
        shard: Shard,
        object: &ObjectName,
        edits: Vec<Edit>,
    ) -> Rc<Entry> {
        let (ticket, entry) = self.submit(shard, object, edits);
        self.await_durable(shard, ticket).await;
        entry
    }

    pub fn commit(&self, shard: Shard) {
        self.store.commit(shard, self.last[&shard]);
    }

    pub fn remove(&mut self, shard: Shard) {
        self.store.remove(shard);
        self.last.remove(&shard);
    }

    /// Prepares and commits, in shard 1.
    pub async fn apply(&mut self, object: &ObjectName, edits: Vec<Edit>) {
        self.prepare(shard(1), object, edits).await;
        self.commit(shard(1));
    }

    pub async fn read(
        &self,
        object: &ObjectName,
        offset: usize,
        length: usize,
    ) -> Result<Bytes, Refusal> {
        let query = Query::Data { offset: offset as u64, length: length as u64 };
        match self.store.read(shard(1), object, View::Committed, &[query]).await?.pop() {
            Some(Answer::Data(data)) => Ok(data),
            other => panic!("{other:?} does not answer a read"),
        }
    }
}
