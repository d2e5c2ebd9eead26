//! Rot and I/O errors are reported, and never turn into wrong bytes.

use shoal_io::sim::{Fault, World};
use shoal_io::{BLOCK_BYTES, Batch, Open};
use shoal_ops::{Edit, Refusal};
use shoal_store::OpenError;

use crate::rig::{self, DIRECTORY, KIB, Rig, name, noise, shard, simulate, small, write};

/// Stops the host, flips a byte of the block of a file that holds `block`, and boots the host.
async fn rot(world: &World, rig: &mut Rig, file: &str, block: &[u8]) {
    rig.host = world.restart(&rig.host);
    let volume = rig.host.volume(DIRECTORY).await.unwrap();
    let disk = volume.open_disk(file, Open::Existing).await.unwrap();
    let bytes = disk.read(0, disk.size() as usize).await.unwrap();
    let at = bytes.chunks(BLOCK_BYTES).position(|found| found == block).unwrap();
    world.flip_byte(&rig.host, format!("{DIRECTORY}/{file}"), (at * BLOCK_BYTES + 100) as u64);
}

pub fn is_damaged<T>(outcome: Result<T, Refusal>) -> bool {
    matches!(outcome, Err(Refusal::Damaged(_)))
}

#[test]
fn a_rotten_block_stays_an_error_until_all_of_it_is_overwritten() {
    simulate(small(), async |world, mut rig| {
        let (object, data) = (name("a"), noise(1, 10 * KIB));
        rig.apply(&object, vec![write(0, &data)]).await;
        rig.store.checkpoint().await.unwrap();
        rot(world, &mut rig, "data", &data[4 * KIB..8 * KIB]).await;
        let mut rig = rig.restart(world).await;
        assert!(is_damaged(rig.read(&object, 0, 10 * KIB).await));
        assert_eq!(rig.read(&object, 0, 4 * KIB).await.unwrap(), data[..4 * KIB]);

        for patch in [noise(2, 10), noise(3, 100 * KIB)] {
            let entry = rig.prepare(shard(1), &object, vec![write(7 * KIB, &patch)]).await;
            rig.host = world.restart(&rig.host);
            let store = rig::open(&rig.host, &rig.options).await.unwrap();
            assert!(store.recover(shard(1)).await.unwrap().prepared.last() == Some(&entry));
            rig = rig.restart(world).await;
            assert!(is_damaged(rig.read(&object, 4 * KIB, 1).await));
            rig.store.checkpoint().await.unwrap();
            assert!(is_damaged(rig.read(&object, 4 * KIB, 1).await));
        }

        rig.apply(&object, vec![Edit::Truncate(5 * KIB as u64)]).await;
        assert!(is_damaged(rig.read(&object, 4 * KIB, 1).await));
        rig.apply(&object, vec![write(4 * KIB, &data.slice(4 * KIB..5 * KIB))]).await;
        assert_eq!(rig.read(&object, 0, 10 * KIB).await.unwrap(), data[..5 * KIB]);
    });
}

#[test]
fn a_lost_range_takes_no_space_and_fails_until_it_is_written_again() {
    simulate(small(), async |world, mut rig| {
        let (object, data) = (name("a"), noise(1, 300 * KIB + 5));
        let lose = Edit::Lose { offset: 4096, length: data.len() as u64 - 4096 };
        rig.apply(&object, vec![write(0, &data)]).await;
        rig.apply(&object, vec![lose]).await;
        let mut rig = rig.restart(world).await;
        assert_eq!(rig.store.audit().await.unwrap().data_bytes, 4096);
        assert_eq!(rig.read(&object, 0, 4096).await.unwrap(), data[..4096]);
        rig.apply(&object, vec![write(4100, &noise(2, 10))]).await;
        for offset in [4096, 8192, 300 * KIB] {
            assert!(is_damaged(rig.read(&object, offset, 1).await));
        }
        rig.apply(&object, vec![write(300 * KIB, &data.slice(300 * KIB..))]).await;
        rig.apply(&object, vec![write(4096, &data.slice(4096..300 * KIB))]).await;
        assert_eq!(rig.read(&object, 0, data.len()).await.unwrap(), data);
        assert_eq!(rig.store.audit().await.unwrap().data_bytes, 304 << 10);
    });
}

#[test]
fn damage_in_the_middle_of_the_log_is_not_taken_for_its_end() {
    // The first batch has a block of header and records, then the block of data.
    for offset in [4096, 4096 + 30, 4096 + 64, 8192 + 5] {
        simulate(small(), async |world, mut rig| {
            for number in 0..3 {
                rig.apply(&name(number), vec![write(0, &noise(number, 4096))]).await;
            }
            let host = world.restart(&rig.host);
            world.flip_byte(&host, "/osd/log", offset);
            let error = rig::open(&host, &rig.options).await.err().unwrap();
            assert!(
                matches!(&error, OpenError::Damaged { path, .. } if path.ends_with("log")),
                "{error}"
            );
        });
    }
}

#[test]
fn an_undecided_entry_with_rotten_data_spoils_only_its_own_shard() {
    simulate(small(), async |world, mut rig| {
        let data = noise(1, 100 * KIB);
        rig.prepare(shard(1), &name("a"), vec![write(0, &data)]).await;
        let sound = rig.prepare(shard(2), &name("a"), vec![write(0, &noise(2, 100 * KIB))]).await;
        rot(world, &mut rig, "data", &data[..4096]).await;
        let store = rig::open(&rig.host, &rig.options).await.unwrap();
        assert!(is_damaged(store.recover(shard(1)).await));
        assert!(store.recover(shard(2)).await.unwrap().prepared == [sound]);
    });
}

#[test]
fn passing_read_errors_do_not_spoil_an_undecided_entry() {
    simulate(small(), async |world, mut rig| {
        let entry = rig.prepare(shard(1), &name("a"), vec![write(0, &noise(1, 100 * KIB))]).await;
        let host = world.restart(&rig.host);
        let store = rig::open(&host, &rig.options).await.unwrap();
        world.fail_io(&host, "/osd/data", Fault::Read, 3);
        assert!(store.recover(shard(1)).await.unwrap().prepared == [entry]);
    });
}

#[test]
fn a_tree_that_is_older_than_the_log_is_refused() {
    // As formatting left it, and as the first opening did.
    for generation in [0, 1] {
        simulate(small(), async |world, rig| {
            let mut rig = rig.restart(world).await;
            rig.apply(&name("a"), vec![write(0, &noise(1, 10))]).await;
            let host = world.restart(&rig.host);
            let tree = host.volume(DIRECTORY).await.unwrap().open_tree("tree", 0).await.unwrap();
            let mut summary = tree.get(b"!").await.unwrap().unwrap().to_vec();
            assert_eq!(std::mem::replace(&mut summary[16], generation), 2);
            let mut batch = Batch::new();
            batch.put(&b"!"[..], summary);
            tree.commit(batch).await.unwrap();
            let error = rig::open(&world.restart(&host), &rig.options).await.err().unwrap();
            assert!(error.to_string().contains("newer than the tree"), "{error}");
        });
    }
}

#[test]
fn a_failed_sync_stops_the_store_before_it_acknowledges() {
    for (path, len) in [("/osd/log", 10), ("/osd/data", 100 * KIB)] {
        simulate(small(), async |world, mut rig| {
            rig.apply(&name("a"), vec![write(0, &noise(1, 10))]).await;
            world.fail_io(&rig.host, path, Fault::Sync, 1);
            rig.submit(shard(1), &name("b"), vec![write(0, &noise(2, len))]);
            let mut news = Vec::new();
            let fatal = rig.store.next_durable(&mut news).await.unwrap_err();
            assert!(fatal.to_string().contains(path) && news.is_empty(), "{fatal}");
            assert_eq!(rig.store.close().await, Err(fatal));
            let rig = rig.restart(world).await;
            assert_eq!(rig.read(&name("a"), 0, 10).await.unwrap(), noise(1, 10));
        });
    }
}

#[test]
fn a_failed_checkpoint_stops_the_store_and_loses_nothing() {
    for (path, fault) in
        [("/osd/data", Fault::Sync), ("/osd/data", Fault::Write), ("/osd/tree", Fault::Write)]
    {
        simulate(small(), async |world, mut rig| {
            rig.apply(&name("a"), vec![write(0, &noise(1, 10))]).await;
            world.fail_io(&rig.host, path, fault, 1);
            assert!(rig.store.checkpoint().await.unwrap_err().to_string().contains(path));
            let rig = rig.restart(world).await;
            assert_eq!(rig.read(&name("a"), 0, 10).await.unwrap(), noise(1, 10));
        });
    }
}

#[test]
fn a_passing_read_error_fails_one_read_and_harms_nothing() {
    simulate(small(), async |world, mut rig| {
        let (object, data) = (name("a"), noise(1, 200));
        rig.apply(&object, vec![write(0, &data.slice(..100))]).await;
        rig.store.checkpoint().await.unwrap();
        for path in ["/osd/data", "/osd/tree"] {
            world.fail_io(&rig.host, path, Fault::Read, 1);
            assert!(is_damaged(rig.read(&object, 0, 100).await));
        }
        world.fail_io(&rig.host, "/osd/data", Fault::Read, 1);
        rig.apply(&object, vec![write(100, &data.slice(100..))]).await;
        assert_eq!(rig.read(&object, 0, 200).await.unwrap(), data);
    });
}
