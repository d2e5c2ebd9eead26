//! Clients that die or freeze, a cluster that is full or fails requests, and quotas.

use std::cell::Cell;
use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

use shoal_client::model::Space;
use shoal_fs::{Durability, Fault, Kind, Lock, LockMode, Patience, Quota, ROOT, Replacing};
use shoal_io::Host;
use shoal_io::sim::{self, World};

use crate::races::lock;
use crate::rig::{DATA_POOL, Rig, SERVERS, inode, name, open};

pub fn simulate(test: impl AsyncFn(&Rig)) {
    for seed in sim::seeds(6) {
        sim::run(seed, async |world| {
            let rig = Rig::new(world).await;
            let host = rig.world.host("test");
            host.timeout(Duration::from_secs(3600), test(&rig)).await.expect("the test hangs");
            rig.check_and_empty().await;
        });
    }
}

#[test]
fn a_dead_client_keeps_what_it_synced_and_loses_its_lock() {
    simulate(async |rig| {
        let doomed = open(&rig.mount("doomed").await, "file").await;
        doomed.lock(lock(LockMode::Exclusive), Patience::Try, pending()).await.unwrap();
        doomed.write(None, "synced".into()).await.unwrap();
        doomed.sync(Durability::Data).await.unwrap();
        doomed.write(None, ", or not".into()).await.unwrap();
        rig.pause(5000).await;
        rig.world.kill(&rig.world.host("doomed"));
        let heir = open(&rig.mount("heir").await, "file").await;
        heir.lock(lock(LockMode::Exclusive), Patience::Wait, pending()).await.unwrap();
        let kept = heir.read(0, 99).await.unwrap();
        assert!(kept == "synced" || kept == "synced, or not", "{kept:?}");
        heir.extend(20).await.unwrap();
        assert_eq!(heir.read(0, 99).await.unwrap(), [&kept[..], &[0; 20]].concat()[..20]);
    });
}

#[test]
fn a_frozen_client_hears_that_its_write_is_lost_and_it_never_lands() {
    simulate(async |rig| {
        let (sleeper, host) = (rig.mount("sleeper").await, rig.world.host("sleeper"));
        let stale = open(&sleeper, "file").await;
        stale.write(Some(0), "stale".into()).await.unwrap();
        rig.world.pause(&host);
        let fresh = open(&rig.mount("other").await, "file").await;
        fresh.write(Some(0), "new".into()).await.unwrap();
        fresh.sync(Durability::All).await.unwrap();
        rig.world.resume(&host);
        assert_eq!(stale.sync(Durability::Data).await, Err(Fault::Io));
        assert_eq!(stale.write(Some(0), "again".into()).await, Err(Fault::Io));
        assert_eq!(open(&sleeper, "file").await.read(0, 99).await.unwrap(), "new");
    });
}

#[test]
fn a_client_that_has_yet_to_hear_that_its_lock_is_lost_cannot_truncate() {
    simulate(async |rig| {
        let (sleeper, host) = (rig.mount("sleeper").await, rig.world.host("sleeper"));
        let stale = open(&sleeper, "file").await;
        stale.lock(lock(LockMode::Exclusive), Patience::Try, pending()).await.unwrap();
        rig.world.pause(&host);
        let heir = open(&rig.mount("heir").await, "file").await;
        heir.lock(lock(LockMode::Exclusive), Patience::Wait, pending()).await.unwrap();
        heir.write(Some(0), "kept".into()).await.unwrap();
        heir.sync(Durability::All).await.unwrap();
        rig.world.resume(&host);
        assert_eq!(stale.truncate(0).await, Err(Fault::Io));
        assert_eq!(heir.read(0, 99).await.unwrap(), "kept");
        heir.truncate(2).await.unwrap();
        assert_eq!(heir.read(0, 99).await.unwrap(), "ke");
    });
}

#[test]
fn a_write_that_outlives_its_client_cannot_land_on_a_later_one() {
    simulate(async |rig| {
        let (doomed, host) =
            (open(&rig.mount("doomed").await, "file").await, rig.world.host("doomed"));
        doomed.write(Some(0), "old".into()).await.unwrap();
        rig.model.set_write_delay(Duration::from_secs(30));
        host.spawn(async move { doomed.sync(Durability::Data).await }).detach();
        rig.world.sleep(Duration::from_millis(1)).await;
        rig.model.set_write_delay(Duration::ZERO);
        rig.world.kill(&host);
        let heir = open(&rig.mount("heir").await, "file").await;
        heir.write(Some(0), "new".into()).await.unwrap();
        heir.sync(Durability::All).await.unwrap();
        rig.world.sleep(Duration::from_secs(60)).await;
        assert_eq!(heir.read(0, 9).await.unwrap(), "new");
    });
}

#[test]
fn whatever_a_sync_confirmed_stays_when_requests_to_the_osds_fail() {
    simulate(async |rig| {
        let (fs, mut confirmed) = (rig.mount("writer").await, Vec::new());
        let inos = [open(&fs, "one").await.ino(), open(&fs, "two").await.ino()];
        rig.model.set_faults_per_1000(20);
        for round in 1..=100 {
            let (ino, offset) = (inos[usize::from(round % 2)], 10 * u64::from(round));
            let attempt = async {
                let file = fs.open(ino).await?;
                file.write(Some(offset), vec![round; 10].into()).await?;
                file.sync(Durability::Data).await
            };
            match attempt.await {
                Ok(()) => confirmed.push((ino, offset, round)),
                Err(fault) => assert_eq!(fault, Fault::Io),
            }
            rig.pause(500).await;
        }
        rig.model.set_faults_per_1000(0);
        rig.world.sleep(Duration::from_secs(60)).await;
        assert!(confirmed.len() > 50);
        let reader = rig.mount("reader").await;
        for (ino, offset, round) in confirmed {
            let file = reader.open(ino).await.unwrap();
            assert_eq!(file.read(offset, 10).await.unwrap(), [round; 10][..]);
        }
    });
}

#[test]
fn a_full_cluster_fails_the_sync_and_still_deletes() {
    simulate(async |rig| {
        let fs = rig.mount("writer").await;
        let (old, new) = (open(&fs, "old").await, open(&fs, "new").await);
        old.write(None, "kept".into()).await.unwrap();
        old.sync(Durability::All).await.unwrap();
        rig.model.set_space(Space::Full);
        new.write(None, "too much".into()).await.unwrap();
        assert_eq!(new.sync(Durability::Data).await, Err(Fault::NoSpace));
        assert_eq!(old.read(0, 9).await.unwrap(), "kept");
        fs.unlink(&name(ROOT, "old")).await.unwrap();
        rig.model.set_space(Space::Free);
        let again = open(&fs, "new").await;
        assert_eq!(again.write(None, "fits".into()).await, Ok(0));
        again.sync(Durability::All).await.unwrap();
    });
}

#[test]
fn a_file_that_has_filled_the_cluster_can_be_emptied_under_a_snapshot() {
    simulate(async |rig| {
        let fs = rig.mount("writer").await;
        fs.take_snapshot("early").await.unwrap();
        let file = open(&fs, "file").await;
        file.write(None, "fits".into()).await.unwrap();
        file.sync(Durability::All).await.unwrap();
        rig.model.set_space(Space::Full);
        file.write(None, "too much".into()).await.unwrap();
        assert_eq!(file.sync(Durability::Data).await, Err(Fault::NoSpace));
        fs.truncate(file.ino(), 0).await.unwrap();
        assert_eq!(rig.model.objects(DATA_POOL).len(), 0);
        rig.model.set_space(Space::Free);
    });
}

#[test]
fn a_very_sparse_file_is_cut_and_freed_at_the_cost_of_its_objects() {
    sim::run(0, async |world| {
        let rig = Rig::new(world).await;
        let fs = rig.mount("writer").await;
        let file = open(&fs, "file").await;
        for place in 0..300 {
            file.write(Some(place << 50), "xy".into()).await.unwrap();
        }
        fs.truncate(file.ino(), (290 << 50) + 1).await.unwrap();
        fs.truncate(file.ino(), (1 << 50) + 1).await.unwrap();
        assert_eq!(rig.model.objects(DATA_POOL).len(), 2);
        file.extend(2 << 50).await.unwrap();
        assert_eq!(file.read(1 << 50, 2).await.unwrap(), "x\0");
        drop(file);
        rig.check_and_empty().await;
    });
}

#[test]
fn a_hello_that_a_later_one_has_overtaken_is_refused() {
    simulate(async |rig| {
        open(&rig.mount("first").await, "file").await;
        assert_eq!(rig.greet(2).await, None);
        assert_eq!(rig.greet(1).await, Some(Fault::NotServed));
        assert_eq!(rig.greet(3).await, None);
    });
}

#[test]
fn a_lookup_passes_a_slow_change_elsewhere_but_never_shows_one() {
    simulate(async |rig| {
        let (writer, reader) = (rig.mount("writer").await, rig.mount("reader").await);
        let make = async |directory, child| {
            writer
                .create(&name(directory, child), inode(Kind::Directory))
                .await
                .unwrap()
                .attributes
                .ino
        };
        let (busy, quiet) = (make(ROOT, "busy").await, make(ROOT, "quiet").await);
        let old = make(quiet, "old").await;
        reader.attributes(ROOT).await.unwrap();
        rig.model.set_write_delay(Duration::from_secs(1));
        let (began, host) = (rig.world.host("test").now(), rig.world.host("test"));
        let look = async {
            host.sleep(Duration::from_millis(50)).await;
            rig.model.set_write_delay(Duration::ZERO);
            assert_eq!(reader.look_up(&name(quiet, "old")).await.unwrap().attributes.ino, old);
            assert!(host.now() - began < Duration::from_secs(1));
            reader.look_up(&name(busy, "new")).await.unwrap();
            assert!(host.now() - began >= Duration::from_secs(1));
        };
        futures_util::future::join(make(busy, "new"), look).await;
    });
}

#[test]
fn a_quota_limits_the_bytes_and_files_below_its_directory() {
    simulate(async |rig| {
        let fs = rig.mount("tenant").await;
        let make = async |directory, child, kind| {
            fs.create(&name(directory, child), inode(kind)).await.map(|it| it.attributes.ino)
        };
        let home = make(ROOT, "home", Kind::Directory).await.unwrap();
        fs.set_quota(home, Quota { bytes_max: Some(100), inodes_max: Some(2) }).await.unwrap();
        let inner = make(home, "inner", Kind::Directory).await.unwrap();
        let file = fs.open(make(inner, "file", Kind::File).await.unwrap()).await.unwrap();
        assert_eq!(make(inner, "third", Kind::File).await, Err(Fault::OverQuota));
        file.write(None, vec![1; 100].into()).await.unwrap();
        file.sync(Durability::Data).await.unwrap();
        file.write(None, "x".into()).await.unwrap();
        assert_eq!(file.sync(Durability::Data).await, Err(Fault::OverQuota));
        assert_eq!(fs.attributes(file.ino()).await.unwrap().inode.size, 100);
        let out = fs.rename(&name(inner, "file"), &name(ROOT, "file"), Replacing::Allowed).await;
        assert_eq!(out, Err(Fault::CrossesQuota));
    });
}

/// Makes a name while `cut` parts the client from each server for 20 s. Its asker gives up meanwhile.
fn check_giving_up(cut: impl Fn(&World, &Host, &Host), expected: Result<(), Fault>) {
    simulate(async |rig| {
        let (fs, world) = (rig.mount("gateway").await, &rig.world);
        fs.attributes(ROOT).await.unwrap();
        for server in SERVERS {
            cut(world, &world.host(server), &world.host("gateway"));
        }
        let is_wanted = Rc::new(Cell::new(true));
        let (asked, late) = (is_wanted.clone(), name(ROOT, "late"));
        let hasty = fs.provided(Rc::new(move || asked.get()));
        let give_up = async {
            world.sleep(Duration::from_secs(1)).await;
            is_wanted.set(false);
            world.sleep(Duration::from_secs(19)).await;
            world.heal_all();
        };
        let (made, ()) =
            futures_util::future::join(hasty.create(&late, inode(Kind::Fifo)), give_up).await;
        assert_eq!(made.map(drop), expected);
        let found = rig.mount("witness").await.look_up(&late).await;
        assert_eq!(found.map(drop), expected.map_err(|_| Fault::NotFound));
    });
}

#[test]
fn a_change_that_is_given_up_on_its_way_is_never_made() {
    check_giving_up(World::partition, Err(Fault::Interrupted));
}

#[test]
fn a_change_that_is_given_up_after_it_was_made_still_succeeds() {
    check_giving_up(World::partition_one_way, Ok(()));
}

#[test]
fn the_server_refuses_a_lock_of_a_family_that_it_does_not_know() {
    simulate(async |rig| {
        let file = open(&rig.mount("newer").await, "file").await;
        let novel = Lock { family: 99, ..lock(LockMode::Exclusive) };
        assert_eq!(file.lock(novel, Patience::Try, pending()).await, Err(Fault::Unsupported));
    });
}
