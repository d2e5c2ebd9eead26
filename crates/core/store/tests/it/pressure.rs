//! Too little space, memory or log.

use std::time::Duration;

use futures_util::FutureExt;
use shoal_io::sim::{self, World};
use shoal_ops::Edit;
use shoal_placement::Term;
use shoal_store::Options;

use crate::rig::{self, KIB, MIB, Rig, name, noise, shard, simulate, small, write};

async fn fill(rig: &mut Rig) -> usize {
    let mut count = 0;
    while !rig.store.usage().full {
        rig.apply(&name(count), vec![write(0, &noise(1, 256 * KIB))]).await;
        count += 1;
    }
    count
}

/// Returns how many objects of 256 KiB fitted.
async fn fill_and_empty(world: &World, mut rig: Rig) -> usize {
    let count = fill(&mut rig).await;
    rig.apply(&name(count), vec![write(0, &noise(2, MIB))]).await;
    let ticket = rig.store.promise(shard(1), Term(9));
    rig.await_durable(shard(1), ticket).await;
    let mut rig = rig.restart(world).await;
    assert!(rig.store.usage().full);
    assert_eq!(rig.read(&name(count), 0, MIB).await.unwrap(), noise(2, MIB));
    for number in 0..=count {
        rig.apply(&name(number), vec![Edit::Delete]).await;
    }
    assert!(!rig.store.usage().full);
    assert!(fill(&mut rig).await >= count - 1);
    rig.store.audit().await.unwrap();
    count
}

#[test]
fn a_full_store_finishes_writes_restarts_and_can_be_emptied() {
    simulate(Options { capacity_bytes: 16 << 20, ..small() }, async |world, rig| {
        assert_eq!(fill_and_empty(world, rig).await, 48);
    });
}

#[test]
fn a_store_is_full_before_its_file_system_is() {
    sim::run(0, async |world| {
        let host = world.host("a");
        world.limit_space(&host, 24 << 20);
        let store = rig::format(&host, &small()).await.unwrap();
        assert!(store.usage().total_bytes < 23 << 20);
        assert!(fill_and_empty(&world, Rig::new(host, store, &small())).await > 55);
    });
}

#[test]
fn an_entry_that_does_not_fit_waits_for_a_delete_and_holds_up_no_other_shard() {
    simulate(
        Options { capacity_bytes: 4 << 20, memory_bytes: 1 << 20, ..small() },
        async |world, mut rig| {
            rig.apply(&name("a"), vec![write(0, &noise(1, 3 * MIB))]).await;
            let (ticket, _) = rig.submit(shard(2), &name("b"), vec![write(0, &noise(2, 2 * MIB))]);
            let host = rig.host.clone();
            assert!(
                host.timeout(Duration::from_secs(60), rig.await_durable(shard(2), ticket))
                    .await
                    .is_err()
            );
            assert!(rig.store.usage().full);
            rig.store.ready_for(shard(1)).await;
            rig.apply(&name("a"), vec![Edit::Delete]).await;
            rig.await_durable(shard(2), ticket).await;
            let rig = rig.restart(world).await;
            assert_eq!(rig.store.audit().await.unwrap().data_bytes, 2 << 20);
        },
    );
}

#[test]
fn a_store_takes_writes_again_when_others_free_its_file_system() {
    simulate(small(), async |world, mut rig| {
        world.limit_space(&rig.host, 8 << 20);
        let (ticket, _) = rig.submit(shard(1), &name("a"), vec![write(0, &noise(1, 10 * MIB))]);
        while !rig.store.usage().full {
            rig.store.next_durable(&mut Vec::new()).await.unwrap();
        }
        world.limit_space(&rig.host, 1 << 30);
        rig.await_durable(shard(1), ticket).await;
        assert!(!rig.store.usage().full);
    });
}

#[test]
fn freed_space_is_used_again_before_the_file_grows_far() {
    simulate(Options { capacity_bytes: 1 << 40, ..small() }, async |world, mut rig| {
        world.limit_space(&rig.host, 1 << 30);
        let data = noise(1, 4 * MIB);
        for _ in 0..70 {
            rig.apply(&name("a"), vec![write(0, &data)]).await;
        }
        let host = world.restart(&rig.host);
        let room = host.volume(rig::DIRECTORY).await.unwrap().space().await.unwrap();
        assert!(room.total_bytes - room.free_bytes < 160 << 20, "{room:?}");
    });
}

#[test]
fn a_new_file_grows_for_a_whole_burst_at_once() {
    simulate(small(), async |world, mut rig| {
        let data = noise(1, 4 * MIB);
        let mut sizes = std::collections::BTreeSet::from([world.used_bytes(&rig.host) >> 22]);
        for pool in 1..=16 {
            rig.submit(shard(pool), &name("a"), vec![write(0, &data)]);
        }
        while sizes.last() < Some(&16) {
            world.sleep(Duration::from_millis(1)).await;
            sizes.insert(world.used_bytes(&rig.host) >> 22);
        }
        assert!(sizes.len() <= 3, "it grew through {sizes:?} times 4 MiB");
    });
}

#[test]
fn memory_stays_in_budget_when_the_disk_stalls() {
    let options = Options { memory_bytes: 2 << 20, log_bytes: 8 << 20, ..small() };
    simulate(options, async |world, mut rig| {
        let (mut most, mut waits) = (0, 0);
        for number in 0..3000 {
            if number % 500 == 0 {
                world.stall_disks(&rig.host, Duration::from_secs(5));
            }
            if rig.store.ready_for(shard(1)).now_or_never().is_none() {
                waits += 1;
                rig.apply(&name("barrier"), vec![]).await;
                rig.store.ready_for(shard(1)).await;
            }
            rig.submit(shard(1), &name(number), vec![write(0, &noise(1, 1))]);
            most = most.max(rig.store.memory_bytes());
        }
        assert!(waits > 0 && most <= 3 << 19, "{waits} waits, {most} bytes");
    });
}

#[test]
fn pairs_are_charged_with_the_copies_that_a_checkpoint_makes() {
    simulate(Options { memory_bytes: 256 << 20, ..small() }, async |_, mut rig| {
        let pair = |number: u8| Edit::SetPair {
            key: vec![number; 4000].into(),
            value: Vec::<u8>::new().into(),
        };
        let pairs = || (0..10).map(pair).collect::<Vec<_>>();
        rig.apply(&name("a"), pairs()).await;
        let committed = rig.store.memory_bytes();
        assert!(committed > 2 * 40_000, "{committed} bytes");
        rig.submit(shard(1), &name("b"), pairs());
        let undecided = rig.store.memory_bytes() - committed;
        assert!(undecided > 4 * 40_000, "{undecided} bytes");
    });
}

#[test]
fn undecided_entries_outlast_many_laps_of_the_log_and_stop_no_other_shard() {
    let options = Options { memory_bytes: 1 << 20, log_bytes: 256 << 10, ..small() };
    simulate(options, async |world, mut rig| {
        let mut stuck = Vec::new();
        for len in [10, 4096, 64 * KIB, MIB] {
            stuck.push(rig.prepare(shard(2), &name("a"), vec![write(5, &noise(1, len))]).await);
        }
        assert!(rig.store.ready_for(shard(2)).now_or_never().is_none());
        for number in 0..300 {
            rig.store.ready_for(shard(1)).await;
            rig.apply(&name(number), vec![write(0, &noise(2, 4096))]).await;
        }
        world.sleep(Duration::from_secs(5 * 3600)).await;
        let host = world.restart(&rig.host);
        let store = rig::open(&host, &rig.options).await.unwrap();
        assert!(store.recover(shard(2)).await.unwrap().prepared == stuck);
    });
}

#[test]
fn an_idle_store_gives_its_memory_back_and_leaves_the_disk_alone() {
    simulate(small(), async |world, mut rig| {
        rig.apply(&name("a"), vec![write(0, &noise(1, 4096))]).await;
        assert!(rig.store.memory_bytes() > 4096);
        world.sleep(Duration::from_secs(60)).await;
        assert_eq!(rig.store.memory_bytes(), 0);
        world.fail_io(&rig.host, rig::DIRECTORY, sim::Fault::Write, u64::MAX);
        let mut news = Vec::new();
        let wait = rig.host.timeout(Duration::from_secs(3600), rig.store.next_durable(&mut news));
        assert!(wait.await.is_err());
    });
}
