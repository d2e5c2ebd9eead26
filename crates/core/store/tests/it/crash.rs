//! Random work, cut off at random moments. Each shard must come back as it was after one of its
//! submissions, no earlier than the last that was reported durable.

use std::ops::ControlFlow;
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use shoal_io::sim::{self, Latency, World};
use shoal_io::{Host, Task};
use shoal_ops::model::Object;
use shoal_ops::{Answer, ObjectName, Query, Refusal, SnapshotId, cover};
use shoal_placement::{NameHash, PoolId};
use shoal_store::{Options, Shard, ShardUsage, Store, View};

use crate::model::{Model, Models};
use crate::rig::{self, shard};
use crate::script::{self, History, Objects};

const DEPTH_MAX: u8 = 3;

/// Ranges are the least that will do.
fn answer(objects: &Objects, name: &ObjectName, query: &Query) -> Answer {
    let (stat, object) = &objects[name];
    match *query {
        Query::Stat => Answer::Stat(*stat),
        Query::Changes { since, .. } if stat.era.after < since => Answer::Ranges(Vec::new()),
        Query::Changes { since, offset, length } => {
            let mut later = (since.0..=script::SNAPSHOTS).map(|id| name.sibling(SnapshotId(id)));
            let old = later.find_map(|name| objects.get(&name)).filter(|it| it.0.era.after < since);
            let absent = Object::default();
            Answer::Ranges(object.differences(old.map_or(&absent, |it| &it.1), offset, length))
        }
        _ => object.answer(query),
    }
}

fn satisfies(found: &Answer, expected: &Answer) -> bool {
    match (found, expected) {
        (Answer::Ranges(found), Answer::Ranges(least)) => cover::includes(found, least),
        _ => found == expected,
    }
}

/// The read begins in this call, so the model says exactly what it must find.
fn check_read(
    store: &Store,
    (shard, view): (Shard, View),
    objects: &Objects,
    name: ObjectName,
    queries: Vec<Query>,
) -> impl Future<Output = ()> + use<> {
    let expected = objects.get(&name).ok_or(Refusal::NotFound);
    let expected: Result<Vec<_>, _> =
        expected.map(|_| queries.iter().map(|query| answer(objects, &name, query)).collect());
    let store = store.clone();
    let mut check = Box::pin(async move {
        let found = store.read(shard, &name, view, &queries).await;
        let is_right = match (&found, &expected) {
            (Ok(found), Ok(expected)) => {
                Answer::all_fit(found, &queries)
                    && found.iter().zip(expected).all(|(a, b)| satisfies(a, b))
            }
            _ => found == expected,
        };
        assert!(is_right, "{name} is wrong in {view:?}: {queries:?}, {:?}", found.err());
    });
    let is_done = tokio::task::unconstrained(&mut check).now_or_never().is_some();
    async move {
        if !is_done {
            check.await;
        }
    }
}

#[derive(Clone, Copy)]
enum Compression {
    Off,
    On,
    Toggled,
}

impl Compression {
    fn apply(self, store: &Store, rng: &mut Rng) {
        store.compress_pools((0..3).map(PoolId).filter(|_| match self {
            Self::Off => false,
            Self::On => true,
            Self::Toggled => rng.bool(),
        }));
    }
}

struct Run {
    compression: Compression,
    rng: Rng,
    host: Host,
    store: Store,
    models: Models,
    readers: Vec<Task<()>>,
}

impl Run {
    /// Breaks when this is a good moment for a power cut.
    async fn step(&mut self, world: &World) -> ControlFlow<()> {
        let Self { compression, rng, host, store, models, readers } = self;
        compression.apply(store, rng);
        let mut news = Vec::new();
        store.next_durable(&mut news).now_or_never().transpose().unwrap();
        models.confirm(news);

        let pool = rng.u32(..3).min(rng.u32(..3));
        let shards: Vec<_> = models.living.keys().filter(|it| it.pg.pool.0 == pool).collect();
        let shard = *shards[rng.usize(..shards.len())];
        let model = models.of(shard);
        // If the group has no name of its own, it is asked for another's.
        let name = script::any_name(rng, shard.pg).or_else(|| script::names().next()).unwrap();
        let name = name.sibling(SnapshotId(
            rng.u64(..2 * script::SNAPSHOTS).saturating_sub(script::SNAPSHOTS - 1),
        ));
        match rng.u16(..215) {
            0..70 if model.now.log.len() < model.committed + 12 => {
                let entry = model.now.extend(rng, shard.pg);
                model.submitted(store.prepare(shard, entry));
            }
            0..110 => commit(store, shard, model, rng.usize(model.committed..=model.durable)),
            110..114 => promise(store, shard, model),
            114..119 => {
                truncate(store, shard, model, rng.usize(model.committed..=model.now.log.len()));
            }
            119 => {
                store.remove(shard);
                model.removed();
            }
            120..150 => {
                let queries = script::queries(rng);
                let objects = model.objects(View::Committed);
                readers.push(host.spawn(check_read(
                    store,
                    (shard, View::Committed),
                    &objects,
                    name,
                    queries,
                )));
            }
            150..158 => {
                let queries = script::queries(rng);
                let mut undecided =
                    model.now.log[model.committed..].iter().flat_map(|(entry, _)| &entry.update);
                let is_touched =
                    undecided.any(|update| update.object.sibling(name.snapshot) == name);
                check_read(
                    store,
                    (shard, View::Prepared),
                    &model.objects(View::Prepared),
                    name.clone(),
                    queries,
                )
                .await;
                assert_eq!(store.has_prepared(shard, &name), is_touched);
            }
            158..160 => check_list(store, shard, model).await,
            160..166 => {
                let store = store.clone();
                readers.push(host.spawn(async move { drop(store.checkpoint().await) }));
            }
            166 => {
                store.checkpoint().await.unwrap();
                models.checkpointed();
            }
            167..171 => {
                model.now.note = script::note(rng);
                model.submitted(store.annotate(shard, model.now.note.clone()));
            }
            171..175 => {
                commit(store, shard, model, model.durable);
                if model.committed < model.now.log.len() {
                    truncate(store, shard, model, model.committed);
                }
                let history = model.now.after_reset(rng);
                let (base, note) = (history.base.clone(), history.note.clone());
                model.begin_life(history, store.reset(shard, base.id, base.receipts, note));
                if rng.u8(..4) == 0 {
                    // Its mark may still be waiting when a checkpoint covers the reset.
                    let store = store.clone();
                    readers.push(host.spawn(async move { drop(store.checkpoint().await) }));
                }
            }
            175..177 if shard.pg.depth < DEPTH_MAX => return self.split(world, shard).await,
            177..182 => check_scan(store, shard, model, rng).await,
            182 => {
                let history = History { note: script::note(rng), ..History::default() };
                let ticket = store.erase(shard, history.note.clone());
                model.begin_life(history, ticket);
            }
            _ => world.sleep(Duration::from_millis(rng.u64(..6))).await,
        }
        ControlFlow::Continue(())
    }

    async fn split(&mut self, world: &World, mut shard: Shard) -> ControlFlow<()> {
        let Self { rng, store, models, .. } = self;
        if !models.of(shard).is_durable() || !store.shards().contains(&shard) {
            promise(store, shard, models.of(shard));
        }
        while !models.of(shard).is_durable() {
            let mut news = Vec::new();
            store.next_durable(&mut news).await.unwrap();
            models.confirm(news);
        }
        let model = models.of(shard);
        commit(store, shard, model, rng.usize(model.committed..=model.durable));
        loop {
            store.split(shard);
            models.split(shard);
            shard.pg = shard.pg.halves()[rng.usize(..2)];
            if shard.pg.depth == DEPTH_MAX || rng.u8(..4) > 0 {
                break;
            }
        }
        if rng.u8(..4) == 0 {
            store.remove(shard);
            models.of(shard).removed();
        }
        if rng.u8(..3) > 0 {
            return ControlFlow::Continue(());
        }
        world.sleep(Duration::from_millis(rng.u64(..8))).await;
        ControlFlow::Break(())
    }

    async fn audit(&self) {
        let mut objects = 0;
        let audit = self.store.audit().await.unwrap();
        for (shard, model) in &self.models.living {
            assert_eq!(usage(&self.store, *shard), model.usage());
            assert_eq!(self.store.receipts(*shard), model.now.receipts(model.committed));
            let ShardUsage { compressed_bytes, uncompressed_bytes, .. } =
                self.store.shard_usage(*shard);
            assert!(compressed_bytes < uncompressed_bytes || compressed_bytes == 0);
            assert!(compressed_bytes == 0 || !matches!(self.compression, Compression::Off));
            objects += model.usage().0;
        }
        assert_eq!(audit.objects, objects);
    }

    /// Ends the process, perhaps several times over while it recovers.
    async fn crash(mut self, world: &World, options: &Options) -> Self {
        self.readers.clear();
        let Self { compression, mut rng, mut host, store, mut models, readers } = self;
        loop {
            // What a killed process left unsynced is still at risk from the next power cut.
            if rng.u8(..4) == 0 {
                world.kill(&host)
            } else {
                world.crash(&host)
            }
            host = world.restart(&host);
            if rng.bool() {
                break;
            }
            let (own, options) = (host.clone(), options.clone());
            host.spawn(async move { rig::open(&own, &options).await.map(drop).unwrap() }).detach();
            world.sleep(Duration::from_millis(rng.u64(..120))).await;
        }
        drop(store);
        let store = rig::open(&host, options).await.unwrap();
        models.found(&store.shards());
        for (&shard, model) in &mut models.living {
            let found = store.recover(shard).await.unwrap();
            *model = model.recovered(&found).unwrap_or_else(|| {
                let (term, committed, count) =
                    (found.promised, found.committed, found.prepared.len());
                panic!("{shard:?} cannot be at term {term}, {committed:?} and {count} entries more")
            });
            check_shard(world, &store, shard, model).await;
            check_scan(&store, shard, model, &mut rng).await;
        }
        Self { compression, rng, host, store, models, readers }
    }
}

fn usage(store: &Store, shard: Shard) -> (u64, u64) {
    let usage = store.shard_usage(shard);
    (usage.objects, usage.bytes)
}

fn commit(store: &Store, shard: Shard, model: &mut Model, through: usize) {
    model.committed = through;
    // The base may be that of a reset that still waits for its turn.
    if through > 0 {
        store.commit(shard, model.now.id(through).index);
    }
}

fn promise(store: &Store, shard: Shard, model: &mut Model) {
    model.now.promised.0 += 1;
    model.submitted(store.promise(shard, model.now.promised));
}

fn truncate(store: &Store, shard: Shard, model: &mut Model, keep: usize) {
    model.now.log.truncate(keep);
    model.durable = model.durable.min(keep);
    model.submitted(store.truncate(shard, model.now.id(keep).index));
}

/// The range often ends at an object or just beside one, and reaches beyond the shard.
async fn check_scan(store: &Store, shard: Shard, model: &Model, rng: &mut Rng) {
    let mut edge = |extreme: u32| {
        let hash = rng.choice(Vec::from_iter(script::names())).unwrap().name_hash().0;
        NameHash(if rng.bool() { extreme } else { hash.wrapping_add_signed(rng.i32(-1..=1)) })
    };
    let hashes = edge(0)..=edge(u32::MAX);
    let limit = [0, 1, 2, 3, usize::MAX][rng.usize(..5)];
    let objects = model.objects(View::Committed);
    let mut expected: Vec<_> = objects.iter().map(|(name, it)| (name.clone(), it.0)).collect();
    expected.retain(|(name, _)| hashes.contains(&name.name_hash()));
    expected.sort_by_key(|(name, _)| name.name_hash());
    let mut through = *hashes.end();
    let last = expected.get(limit.max(1) - 1).map(|(name, _)| name.name_hash());
    if let Some(last) = last.filter(|last| expected.iter().any(|it| it.0.name_hash() > *last)) {
        expected.retain(|(name, _)| name.name_hash() <= last);
        through = last;
    }
    let scan = store.scan(shard, hashes, limit).await.unwrap();
    assert_eq!((scan.objects, scan.through), (expected, through));
}

async fn check_list(store: &Store, shard: Shard, model: &Model) {
    let objects = model.objects(View::Committed);
    for namespace in ["", "n"] {
        let current = objects.keys().filter(|name| name.snapshot == SnapshotId::NONE);
        let mut expected: Vec<_> = current.filter(|name| name.namespace == namespace).collect();
        expected.sort_by_key(|name| name.name_hash());
        for at in 0..=expected.len() {
            let after = at.checked_sub(1).map(|at| expected[at]);
            let next = expected.get(at).map(|next| next.name.clone());
            let found =
                store.list(shard, namespace.as_bytes(), after, SnapshotId::NONE, 1).await.unwrap();
            assert_eq!(found, (Vec::from_iter(next), at + 1 < expected.len()));
        }
    }
}

async fn check_shard(world: &World, store: &Store, shard: Shard, model: &Model) {
    for view in [View::Committed, View::Prepared] {
        for name in script::names().flat_map(script::states) {
            check_read(store, (shard, view), &model.objects(view), name, script::everything())
                .await;
        }
    }
    let deadline = world.elapsed() + Duration::from_secs(60);
    while usage(store, shard) != model.usage() {
        assert!(shard.pg.depth > 0 && world.elapsed() < deadline, "{shard:?} is miscounted");
        world.sleep(Duration::from_millis(5)).await;
    }
    let receipts = model.now.receipts(model.committed);
    assert_eq!(store.receipts(shard), receipts);
    for receipt in model.now.log.iter().flat_map(|(entry, _)| &entry.receipt) {
        assert_eq!(store.receipt(shard, &receipt.request), receipts.look_up(&receipt.request));
    }
}

async fn history(seed: u64, world: World) {
    let mut rng = Rng::with_seed(seed);
    let host = world.host("a");
    world.set_latency(Latency { disk_ms_max: [1, 3, 10][rng.usize(..3)], network_ms_max: 0 });
    let mut options = Options {
        capacity_bytes: 128 << 20,
        log_bytes: [256 << 10, 300 << 10, 2 << 20][rng.usize(..3)],
        memory_bytes: [256 << 10, 4 << 20, 256 << 20][rng.usize(..3)],
        ..Options::default()
    };
    if rng.u8(..4) == 0 {
        // Its second region is the roomiest, and its third is cut short.
        world.add_device(&host, "/dev/data", 129 << 20);
        options.data_path = Some("/dev/data".into());
    }
    let store = rig::format(&host, &options).await.unwrap();
    let compression = [Compression::Off, Compression::On, Compression::Toggled][seed as usize % 3];
    let mut run =
        Run { compression, rng, host, store, models: Models::default(), readers: Vec::new() };
    for pool in 0..3 {
        run.models.living.insert(shard(pool), Model::new(History::default(), 0));
    }
    for _ in 0..8 {
        for _ in 0..run.rng.usize(..250) {
            if run.step(&world).await.is_break() {
                break;
            }
        }
        if run.rng.u8(..4) == 0 {
            futures_util::future::join_all(run.readers.drain(..)).await;
            run.audit().await;
        }
        run = run.crash(&world, &options).await;
    }
    run.audit().await;
    run.models.living.keys().for_each(|shard| run.store.remove(*shard));
    assert_eq!(run.store.audit().await.unwrap(), Default::default());
    assert_eq!(run.store.memory_bytes(), 0);
}

#[test]
fn no_crash_loses_a_durable_submission_or_leaks_a_block() {
    sim::seeds(60).for_each(|seed| sim::run(seed, |world| history(seed, world)));
}
