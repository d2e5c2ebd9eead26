//! Random work, cut off at random moments. Each shard must come back as it was after one of its
//! submissions, no earlier than the last that was reported durable.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use shoal_io::sim::{self, Latency, World};
use shoal_io::{Host, Task};
use shoal_ops::{ObjectName, Query, Refusal};
use shoal_pg::{EntryId, Index};
use shoal_store::{Options, Shard, ShardState, ShardUsage, Store, Ticket, View};

use crate::rig::{self, shard};
use crate::script::{self, History, Objects};

#[derive(Default)]
struct Model {
    now: History,
    committed: usize,
    /// The entries that were reported durable, and those that a checkpoint has committed.
    durable: usize,
    checkpointed: usize,
    /// The state after the last durable submission and each later one, with its life.
    possible: VecDeque<(Ticket, usize, History)>,
    /// For each life that a removal ended, how far it had committed.
    ended: Vec<usize>,
}

impl Model {
    fn submitted(&mut self, ticket: Ticket) {
        self.possible.push_back((ticket, self.ended.len(), self.now.clone()));
    }

    fn confirm(&mut self, ticket: Ticket) {
        while self.possible.get(1).is_some_and(|(next, ..)| *next <= ticket) {
            self.possible.pop_front();
        }
        let (_, life, history) = &self.possible[0];
        if *life == self.ended.len() {
            // A truncation may be on its way, and new entries behind it.
            let pairs = history.log.iter().zip(&self.now.log);
            self.durable = pairs.take_while(|(a, b)| std::rc::Rc::ptr_eq(&a.0, &b.0)).count();
        }
    }

    /// Goes on from the state that the store was found in, if it is an allowed one.
    fn recovered(&self, found: &ShardState) -> Option<Self> {
        let committed = found.committed.index.0 as usize;
        let (_, _, history) = self.possible.iter().find(|(_, life, history)| {
            let allowed = match self.ended.get(*life) {
                Some(most) => 0..=*most,
                None => self.checkpointed..=self.committed,
            };
            let id =
                |at: usize| at.checked_sub(1).map_or(EntryId::default(), |at| history.log[at].0.id);
            allowed.contains(&committed)
                && history.promised == found.promised
                && history.log.len() == committed + found.prepared.len()
                && id(committed) == found.committed
                && history.log[committed..].iter().map(|(entry, _)| entry).eq(&found.prepared)
        })?;
        let (now, durable) = (history.clone(), history.log.len());
        let mut model =
            Self { now, committed, durable, checkpointed: committed, ..Self::default() };
        model.submitted(Ticket(0));
        Some(model)
    }

    fn objects(&self, view: View) -> std::rc::Rc<Objects> {
        self.now.objects(if view == View::Committed { self.committed } else { self.now.log.len() })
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
    let expected =
        expected.map(|object| queries.iter().map(|query| object.answer(query)).collect());
    let store = store.clone();
    let mut check = Box::pin(async move {
        let found = store.read(shard, &name, view, &queries).await;
        assert!(found == expected, "{name} is wrong in {view:?}: {queries:?}, {:?}", found.err());
    });
    let is_done = tokio::task::unconstrained(&mut check).now_or_never().is_some();
    async move {
        if !is_done {
            check.await;
        }
    }
}

struct Run {
    rng: Rng,
    host: Host,
    store: Store,
    models: BTreeMap<Shard, Model>,
    readers: Vec<Task<()>>,
}

impl Run {
    async fn step(&mut self, world: &World) {
        let Self { rng, host, store, models, readers } = self;
        let mut news = Vec::new();
        store.next_durable(&mut news).now_or_never().transpose().unwrap();
        news.into_iter()
            .for_each(|(shard, ticket)| models.get_mut(&shard).unwrap().confirm(ticket));

        let shard = shard(rng.u32(..3).min(rng.u32(..3)));
        let model = models.get_mut(&shard).unwrap();
        match rng.u16(..200) {
            0..70 if model.now.log.len() < model.committed + 12 => {
                let entry = model.now.extend(rng);
                model.submitted(store.prepare(shard, entry));
            }
            0..110 => {
                model.committed = rng.usize(model.committed..=model.durable);
                store.commit(shard, Index(model.committed as u64));
            }
            110..114 => {
                model.now.promised.0 += 1;
                model.submitted(store.promise(shard, model.now.promised));
            }
            114..119 => {
                let keep = rng.usize(model.committed..=model.now.log.len());
                model.now.log.truncate(keep);
                model.durable = model.durable.min(keep);
                model.submitted(store.truncate(shard, Index(keep as u64)));
            }
            119 => {
                store.remove(shard);
                model.ended.push(model.committed);
                (model.now, model.committed, model.durable, model.checkpointed) =
                    Default::default();
                let last = model.possible.back().unwrap().0;
                model.submitted(Ticket(last.0 + 1));
            }
            120..150 => {
                let (name, queries) = (script::any_name(rng), script::queries(rng));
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
                let (name, queries) = (script::any_name(rng), script::queries(rng));
                let mut undecided =
                    model.now.log[model.committed..].iter().flat_map(|(entry, _)| &entry.update);
                let is_touched = undecided.any(|update| update.object == name);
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
                models.values_mut().for_each(|model| model.checkpointed = model.committed);
            }
            _ => world.sleep(Duration::from_millis(rng.u64(..6))).await,
        }
    }

    /// Ends the process, perhaps several times over while it recovers.
    async fn crash(mut self, world: &World, options: &Options) -> Self {
        self.readers.clear();
        let Self { mut rng, mut host, store, models, readers } = self;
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
        let mut recovered = BTreeMap::new();
        for (shard, model) in models {
            let found = store.recover(shard).await.unwrap();
            let model = model.recovered(&found).unwrap_or_else(|| {
                let (term, committed, count) =
                    (found.promised, found.committed, found.prepared.len());
                panic!("{shard:?} cannot be at term {term}, {committed:?} and {count} entries more")
            });
            check_shard(&store, shard, &model).await;
            recovered.insert(shard, model);
        }
        Self { rng, host, store, models: recovered, readers }
    }
}

async fn check_list(store: &Store, shard: Shard, model: &Model) {
    let objects = model.objects(View::Committed);
    for namespace in ["", "n"] {
        let mut expected: Vec<_> =
            objects.keys().filter(|name| name.namespace == namespace).collect();
        expected.sort_by_key(|name| name.name_hash());
        for at in 0..=expected.len() {
            let after = at.checked_sub(1).map(|at| expected[at]);
            let next = expected.get(at).map(|next| next.name.clone());
            let found = store.list(shard, namespace.as_bytes(), after, 1).await.unwrap();
            assert_eq!(found, (Vec::from_iter(next), at + 1 < expected.len()));
        }
    }
}

async fn check_shard(store: &Store, shard: Shard, model: &Model) {
    for view in [View::Committed, View::Prepared] {
        for name in script::names() {
            check_read(store, (shard, view), &model.objects(view), name, script::everything())
                .await;
        }
    }
    let objects = model.objects(View::Committed);
    let bytes = objects.values().map(|object| object.stat().size + object.stat().pair_bytes).sum();
    assert_eq!(store.shard_usage(shard), ShardUsage { objects: objects.len() as u64, bytes });
    let receipts = model.now.receipts(model.committed);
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
    let mut run = Run { rng, host, store, models: BTreeMap::new(), readers: Vec::new() };
    for pool in 0..3 {
        run.models.entry(shard(pool)).or_default().submitted(Ticket(0));
    }
    for _ in 0..6 {
        for _ in 0..run.rng.usize(..250) {
            run.step(&world).await;
        }
        if run.rng.u8(..4) == 0 {
            futures_util::future::join_all(run.readers.drain(..)).await;
            let objects = run.models.values().map(|model| model.objects(View::Committed).len());
            assert_eq!(run.store.audit().await.unwrap().objects, objects.sum::<usize>() as u64);
        }
        run = run.crash(&world, &options).await;
    }
    run.store.audit().await.unwrap();
    run.models.keys().for_each(|shard| run.store.remove(*shard));
    assert_eq!(run.store.audit().await.unwrap(), Default::default());
    assert_eq!(run.store.memory_bytes(), 0);
}

#[test]
fn no_crash_loses_a_durable_submission_or_leaks_a_block() {
    sim::seeds(60).for_each(|seed| sim::run(seed, |world| history(seed, world)));
}
