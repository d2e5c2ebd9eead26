//! Snapshots that are taken under load, refused, and removed under their readers.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::join;
use shoal_fs::{Durability, Fault, Fs, Kind, ROOT};
use shoal_io::sim;

use crate::rig::{DATA_POOL, META_POOL, Rig, inode, list, name, open};

async fn number_in(fs: &Fs, file: &str) -> u64 {
    let ino = fs.look_up(&name(ROOT, file)).await.unwrap().attributes.ino;
    let bytes = fs.open(ino).await.unwrap().read(0, 8).await.unwrap();
    bytes.first_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes))
}

/// Each round writes its number to one file, then to the other from another host, and then makes a name.
#[test]
fn a_snapshot_under_load_is_of_one_instant_within_its_call() {
    for seed in sim::seeds(6) {
        sim::run(seed, async |world| {
            let rig = Rig::new(world).await;
            let (one, two) = (rig.mount("one").await, rig.mount("two").await);
            let files = [open(&one, "first").await, open(&two, "second").await];
            let (rounds, is_done) = (Cell::new(0u64), Cell::new(false));
            let write = async {
                while !is_done.get() {
                    let round = rounds.get() + 1;
                    for file in &files {
                        file.write(Some(0), round.to_be_bytes().to_vec().into()).await.unwrap();
                        rig.pause(100).await;
                    }
                    one.create(&name(ROOT, round), inode(Kind::Fifo)).await.unwrap();
                    rounds.set(round);
                }
            };
            let take = async {
                let mut spans = Vec::new();
                for number in 0..8 {
                    rig.pause(2000).await;
                    let before = rounds.get();
                    two.take_snapshot(&number.to_string()).await.unwrap();
                    spans.push(before..=rounds.get() + 1);
                }
                is_done.set(true);
                spans
            };
            let (spans, ()) = rig.amid_failovers(&["one", "two"], join(take, write)).await;
            for (number, span) in spans.into_iter().enumerate() {
                let past = rig.mount_snapshot(&one, &number.to_string()).await;
                let (first, second) =
                    (number_in(&past, "first").await, number_in(&past, "second").await);
                let names = list(&past, ROOT).await.len() as u64 - 2;
                assert!(span.contains(&names), "{names} is outside {span:?}");
                assert!(
                    names <= second && second <= first && first <= names + 1,
                    "{names} {second} {first}"
                );
            }
            drop(files);
            rig.check_and_empty().await;
        });
    }
}

#[test]
fn a_snapshot_refuses_changes_and_fails_its_reader_once_it_is_removed() {
    sim::run(1, async |world| {
        let rig = Rig::new(world).await;
        let fs = rig.mount("writer").await;
        let file = open(&fs, "file").await;
        file.write(None, "old".into()).await.unwrap();
        fs.take_snapshot("early").await.unwrap();
        assert_eq!(fs.take_snapshot("early").await, Err(Fault::Exists));
        assert_eq!(fs.take_snapshot("a/b").await, Err(Fault::Invalid));
        assert_eq!(fs.remove_snapshot("other").await, Err(Fault::NotFound));
        file.write(Some(0), "new".into()).await.unwrap();
        file.sync(Durability::All).await.unwrap();

        let past = rig.mount_snapshot(&fs, "early").await;
        let old = past.open(file.ino()).await.unwrap();
        assert_eq!(old.write(Some(0), "x".into()).await, Err(Fault::ReadOnly));
        assert_eq!(past.unlink(&name(ROOT, "file")).await, Err(Fault::ReadOnly));
        fs.remove_snapshot("early").await.unwrap();
        // It must never take a freed object for a hole.
        let mut last = Ok("old".into());
        while let Ok(read) = last {
            assert_eq!(read, "old");
            rig.pause(200).await;
            last = old.read(0, 9).await;
        }
        assert_eq!(last, Err::<bytes::Bytes, _>(Fault::Io));
        drop(file);
        rig.check_and_empty().await;
    });
}

#[test]
fn removing_a_file_system_frees_its_snapshots() {
    sim::run(1, async |world| {
        let rig = Rig::new(world).await;
        let fs = rig.mount("writer").await;
        for snapshot in ["a", "b", "c"] {
            open(&fs, "file").await.write(None, snapshot.into()).await.unwrap();
            fs.take_snapshot(snapshot).await.unwrap();
        }
        fs.unlink(&name(ROOT, "file")).await.unwrap();
        rig.world.sleep(Duration::from_secs(5)).await;
        fs.remove_snapshot("a").await.unwrap();
        assert_eq!(rig.model.preserved(DATA_POOL).len(), 3);
        rig.remove().await;
        assert_eq!([META_POOL, DATA_POOL].map(|pool| rig.model.preserved(pool)), [[], []]);
        assert_eq!(rig.model.objects(DATA_POOL).len(), 0);
    });
}
