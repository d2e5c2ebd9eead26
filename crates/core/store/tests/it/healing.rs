//! Scans, splits and resets at sizes and under faults that the random test does not reach.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use shoal_io::sim::{Fault, Latency};
use shoal_ops::{Edit, Stat};
use shoal_pg::{Base, Entry, EntryId, Index, Receipts, Update};
use shoal_placement::Term;
use shoal_store::{Options, Shard, ShardUsage, Ticket};

use crate::rig::{self, KIB, MIB, Rig, name, noise, shard, simulate, small, write};

fn halves(shard: Shard) -> [Shard; 2] {
    shard.pg.halves().map(|pg| Shard { pg, ..shard })
}

fn holds(shard: Shard, number: u64) -> bool {
    shard.pg.hashes().contains(&name(number).name_hash())
}

/// Gives an object a size, or deletes it.
fn resize(rig: &Rig, shard: Shard, index: u64, (number, size): (u64, Option<u64>)) -> Ticket {
    let stat = size.map(|size| Stat { size, ..Stat::default() });
    let update =
        Update { object: name(number), sibling: None, base: Base::Any, stat, edits: vec![] };
    let id = EntryId { term: Term(1), index: Index(index) };
    rig.store.prepare(shard, Entry { id, update: Some(update), ..Entry::default() }.into())
}

#[test]
fn a_recount_of_many_steps_is_exact_despite_commits_and_power_cuts() {
    const OBJECTS: u64 = 4600;
    const CHANGES: u64 = 60;
    simulate(small(), async |world, mut rig| {
        let mut sizes: BTreeMap<u64, u64> = (0..OBJECTS).map(|number| (number, number)).collect();
        let tickets = (0..OBJECTS).map(|at| resize(&rig, shard(1), at + 1, (at, Some(at))));
        let last = tickets.max().unwrap();
        rig.await_durable(shard(1), last).await;
        rig.store.commit(shard(1), Index(OBJECTS));
        rig.store.checkpoint().await.unwrap();
        // The halves inherit these, and so can commit one at any moment of their recounts.
        let change = |at: u64| (at * 97, (!at.is_multiple_of(3)).then_some(at << 20));
        let tickets = (1..=CHANGES).map(|at| resize(&rig, shard(1), OBJECTS + at, change(at)));
        let last = tickets.max().unwrap();
        rig.await_durable(shard(1), last).await;

        world.set_latency(Latency { disk_ms_max: 10, network_ms_max: 0 });
        rig.store.split(shard(1));
        // This saves the estimates.
        rig.store.checkpoint().await.unwrap();
        for cut_after_ms in [0, 7] {
            world.sleep(Duration::from_millis(cut_after_ms)).await;
            rig.host = world.restart(&rig.host);
            rig.store = rig::open(&rig.host, &rig.options).await.unwrap();
        }
        for at in 1..=CHANGES {
            for half in halves(shard(1)) {
                rig.store.commit(half, Index(OBJECTS + at));
            }
            match change(at) {
                (number, Some(size)) => sizes.insert(number, size),
                (number, None) => sizes.remove(&number),
            };
            world.sleep(Duration::from_millis(1)).await;
        }
        assert_eq!(rig.store.audit().await.unwrap().objects, sizes.len() as u64);
        for half in halves(shard(1)) {
            let own = sizes.iter().filter(|(number, _)| holds(half, **number));
            let (objects, bytes) = (own.clone().count() as u64, own.map(|(_, size)| size).sum());
            assert_eq!(
                rig.store.shard_usage(half),
                ShardUsage { objects, bytes, ..ShardUsage::default() }
            );
        }
    });
}

#[test]
fn a_recount_that_cannot_read_stops_nothing_and_is_made_after_a_restart() {
    simulate(small(), async |world, mut rig| {
        rig.apply(&name(0), vec![write(0, &noise(1, 10))]).await;
        rig.store.checkpoint().await.unwrap();
        world.fail_io(&rig.host, "/osd/tree", Fault::Read, 8);
        rig.store.split(shard(1));
        // An audit waits for the recounts to end, and the estimate of half an object is none.
        assert!(rig.store.audit().await.unwrap_err().to_string().contains("counts"));
        rig.store.close().await.unwrap();
        let rig = rig.restart(world).await;
        assert_eq!(rig.store.audit().await.unwrap().objects, 1);
    });
}

#[test]
fn a_half_never_writes_to_an_object_of_the_other() {
    simulate(small(), async |_, mut rig| {
        rig.apply(&name(0), vec![write(0, &noise(1, 10))]).await;
        rig.store.split(shard(1));
        let other = halves(shard(1)).into_iter().find(|half| !holds(*half, 0)).unwrap();
        resize(&rig, other, 2, (0, None));
        let fatal = rig.store.close().await.unwrap_err();
        assert!(fatal.to_string().contains("is not of group"), "{fatal}");
    });
}

#[test]
fn a_scan_never_stops_between_objects_of_one_hash() {
    let mut seen = BTreeMap::new();
    let twins = (0..).find_map(|at: u64| Some([seen.insert(name(at).name_hash(), at)?, at]));
    let twins = twins.unwrap().map(name);
    simulate(small(), async |_, mut rig| {
        let hash = twins[0].name_hash();
        let later = (0..).map(name).find(|name| name.name_hash() > hash).unwrap();
        for object in twins.iter().chain([&later]) {
            rig.apply(object, vec![]).await;
        }
        rig.store.checkpoint().await.unwrap();
        for limit in 0..=2 {
            let scan = rig.store.scan(shard(1), shard(1).pg.hashes(), limit).await.unwrap();
            assert_eq!((scan.objects.len(), scan.through), (2, hash));
        }
    });
}

#[test]
fn resets_do_not_overrun_a_log_whose_checkpoint_is_slow() {
    simulate(Options { log_bytes: 256 << 10, ..small() }, async |world, mut rig| {
        for pool in 2..100 {
            rig.submit(shard(pool), &name(0), vec![]);
        }
        rig.apply(&name(0), vec![write(0, &noise(1, MIB))]).await;
        rig.store.checkpoint().await.unwrap();
        // A checkpoint waits for earlier reads, and this one is never polled again.
        let store = rig.store.clone();
        let mut scan = Box::pin(store.scan(shard(1), shard(1).pg.hashes(), 1));
        assert!(futures_util::FutureExt::now_or_never(&mut scan).is_none());
        let (id, mut tickets) = (EntryId::default(), Vec::new());
        for pool in 2..100 {
            rig.commit(shard(pool));
            tickets.push((pool, store.reset(shard(pool), id, Receipts::default(), Bytes::new())));
            world.sleep(Duration::from_millis(50)).await;
        }
        drop(scan);
        for (pool, ticket) in tickets {
            rig.await_durable(shard(pool), ticket).await;
        }
        let rig = rig.restart(world).await;
        assert_eq!(rig.store.recover(shard(99)).await.unwrap().committed, id);
        assert_eq!(rig.store.audit().await.unwrap().objects, 99);
    });
}

#[test]
fn no_crash_leaves_an_erased_shard_without_its_note() {
    for cut_after_ms in (0..8).map(Some).chain([None]) {
        simulate(Options { log_bytes: 256 << 10, ..small() }, async |world, mut rig| {
            // It is too large for this log, so no batch holds it with whatever went before.
            let note = noise(1, 64 * KIB);
            let ticket = rig.store.erase(shard(1), note.clone());
            match cut_after_ms {
                Some(ms) => world.sleep(Duration::from_millis(ms)).await,
                None => rig.await_durable(shard(1), ticket).await,
            }
            let store = rig::open(&world.restart(&rig.host), &rig.options).await.unwrap();
            if cut_after_ms.is_none() || !store.shards().is_empty() {
                assert!(store.recover(shard(1)).await.unwrap().note == note);
            }
        });
    }
}

#[test]
fn a_store_is_exhausted_half_way_through_its_margin() {
    simulate(Options { capacity_bytes: 16 << 20, ..small() }, async |_, mut rig| {
        for (number, kib, expected) in [(0, 13 * KIB, false), (1, 1500, true)] {
            rig.apply(&name(number), vec![write(0, &noise(1, kib * KIB))]).await;
            assert_eq!((rig.store.usage().full, rig.store.is_exhausted()), (true, expected));
        }
        rig.apply(&name(1), vec![Edit::Delete]).await;
        assert!(!rig.store.is_exhausted());
    });
}
