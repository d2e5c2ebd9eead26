//! The collector against slow readers, slow writers and writers that vanish.

use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use shoal_buckets::{Condition, Error, Metadata, Settings};
use shoal_io::sim;

use crate::rig::{BLOB, BLOBBY, BUCKET, Gateway, Multipart, Rig};
use crate::rig::{content, etag, get, hasty, put, read, remove};

#[test]
fn a_slow_reader_keeps_its_version_through_replacement_and_the_end_of_the_bucket() {
    for seed in sim::seeds(6) {
        sim::run(seed, async |world| {
            let rig = Rig::new(world.clone(), Settings::default()).await;
            let (a, b) = (rig.gateway("a").await, rig.gateway("b").await);
            put(&a.bucket, b"key", 1, BLOBBY).await.unwrap();
            rig.pause(100_000).await;
            let object = b.bucket.object(b"key").await.unwrap();
            put(&a.bucket, b"key", 2, BLOBBY + 1).await.unwrap();
            world.sleep(rig.settings.grace * 5).await;
            assert_eq!(rig.blobs(), [BLOBBY, BLOBBY + 1]);

            a.bucket.delete(b"key", &Condition::Always).await.unwrap();
            remove(&a.buckets, BUCKET).await.unwrap();
            world.sleep(rig.settings.grace * 5).await;
            assert_eq!(rig.blobs(), [BLOBBY]);
            assert_eq!(read(&object, 0..u64::MAX).await, Ok(content(1, BLOBBY)));
            drop(object);
            world.sleep(rig.settings.grace * 2).await;
            rig.assert_bare();
        });
    }
}

#[test]
fn an_outage_does_not_count_against_a_reader() {
    for seed in sim::seeds(40) {
        sim::run(seed, async |world| {
            let rig = Rig::new(world.clone(), Settings::default()).await;
            let bucket = rig.gateway("a").await.bucket;
            join_all(["b", "c", "d", "e"].map(|name| rig.gateway(name))).await;
            put(&bucket, b"key", 1, BLOBBY).await.unwrap();
            let object = bucket.object(b"key").await.unwrap();
            bucket.delete(b"key", &Condition::Always).await.unwrap();
            // The garbage has been seen, and the reader has yet to pin it.
            world.sleep(Duration::from_secs(14)).await;
            rig.model.set_faults_per_1000(1000);
            rig.pause(300_000).await;
            rig.model.set_faults_per_1000(0);
            world.sleep(rig.settings.grace).await;
            assert_eq!(read(&object, 0..u64::MAX).await, Ok(content(1, BLOBBY)));
        });
    }
}

#[test]
fn a_slow_writer_commits_and_a_crashed_one_leaves_nothing() {
    sim::run(0, async |world| {
        let rig = Rig::new(world.clone(), hasty()).await;
        let (a, b) = (rig.gateway("a").await, rig.gateway("b").await);
        let mut slow = a.bucket.writer(b"slow", &Default::default(), None).await.unwrap();
        let mut doomed = b.bucket.writer(b"doomed", &Default::default(), None).await.unwrap();
        for writer in [&mut slow, &mut doomed] {
            writer.write(content(1, BLOB + 1)).await.unwrap();
        }
        world.sleep(rig.settings.grace * 3).await;
        assert_eq!(rig.blobs(), [BLOB, BLOB]);
        world.kill(&b.host);
        world.sleep(rig.settings.grace * 3).await;
        assert_eq!(rig.blobs(), [BLOB]);
        slow.commit(etag(1), Metadata::default(), &Condition::Always).await.unwrap();
        rig.settle().await;
        assert!(get(&a.bucket, b"slow").await.unwrap() == content(1, BLOB + 1));
        assert_eq!(rig.pair_counts("shard."), [3]);
    });
}

#[test]
fn a_commit_that_races_the_collector_either_fails_or_keeps_its_blobs() {
    for seed in sim::seeds(60) {
        sim::run(seed, async |world| {
            // This collector gives up on a writer long before the writer's first renewal.
            let rig = Rig::new(world.clone(), Settings::default()).await;
            let bucket = rig.gateway("a").await.bucket;
            let settings = Settings { grace: Duration::from_millis(60), ..hasty() };
            Rig { settings, ..rig.clone() }.gateway("impatient").await;
            let mut writer =
                bucket.writer(b"key", &Default::default(), Some(BLOBBY as u64)).await.unwrap();
            writer.write(content(1, BLOBBY)).await.unwrap();
            rig.pause(250).await;
            let outcome = writer.commit(etag(1), Metadata::default(), &Condition::Always).await;
            world.sleep(Duration::from_secs(2)).await;
            let found = (get(&bucket, b"key").await, rig.blobs());
            match outcome {
                Ok(_) => assert_eq!(found, (Ok(content(1, BLOBBY)), vec![BLOBBY])),
                Err(Error::Unavailable(_)) => assert_eq!(found, (Err(Error::NoSuchKey), vec![])),
                Err(error) => panic!("{error}"),
            }
        });
    }
}

#[test]
fn a_blob_that_lands_after_its_writer_was_given_up_is_freed_even_if_the_bucket_is_gone() {
    for seed in sim::seeds(4) {
        sim::run(seed, async |world| {
            let rig = Rig::new(world.clone(), hasty()).await;
            let Gateway { buckets, bucket, .. } = rig.gateway("a").await;
            let upload = Multipart::begin(&bucket, b"key").await.unwrap();
            let start = async |number| {
                let mut writer = bucket
                    .upload(b"key", &upload.id)
                    .await?
                    .part_writer(number, None, None)
                    .await?;
                writer.write(content(1, 1)).await.map(|()| writer)
            };
            let writers = try_join_all((1..=600).map(start)).await.unwrap();
            rig.model.set_faults_per_1000(300);
            join_all(writers.into_iter().map(|writer| writer.commit(etag(1)))).await;
            rig.model.set_faults_per_1000(0);
            match seed % 2 {
                0 => upload.abort(&bucket).await.unwrap(),
                _ => remove(&buckets, BUCKET).await.unwrap(),
            }
            rig.settle().await;
            assert_eq!(rig.blobs(), [0; 0]);
        });
    }
}
