//! Emptying a cluster that is full.

use std::time::Duration;

use futures_util::future::{join, join3};
use shoal_buckets::{Condition, Error, LockSettings, Metadata, Settings, Versioning};
use shoal_client::model::Space;
use shoal_io::sim;

use crate::rig::{BLOBBY, BUCKET, Multipart, Rig, USER, content, hasty, put, read, remove};
use crate::rig::{Put, amend, configure, purge};

const TWO_MINUTES: Duration = Duration::from_secs(120);

#[test]
fn a_full_cluster_is_emptied_and_has_its_space_back_within_two_minutes() {
    for seed in sim::seeds(12) {
        sim::run(seed, async |world| {
            let settings = Settings { shard_rows_max: 16, ..Settings::default() };
            let rig = Rig::new(world.clone(), settings).await;
            let (a, b) = (rig.gateway("a").await, rig.gateway("b").await);
            let mut uploads = Vec::new();
            for size in [1, 2] {
                uploads.push(Multipart::begin(&a.bucket, b"upload").await.unwrap());
                uploads[size - 1].put(&a.bucket, 1, 1, size).await.unwrap();
            }
            let keys = (0..20 + seed % 12).map(|number| [(number * 13 % 37) as u8]);
            for key in keys.clone() {
                put(&a.bucket, &key, 1, BLOBBY).await.unwrap();
            }
            // Either a split may be cut short, or every shard has lost its mark.
            if seed % 2 == 0 {
                rig.pause(20).await
            } else {
                world.sleep(TWO_MINUTES).await
            }
            rig.model.set_space(Space::Full);
            world.kill(&a.host);

            for size in [1, BLOBBY] {
                assert!(matches!(put(&b.bucket, b"new", 1, size).await, Err(Error::Full(_))));
            }
            assert!(matches!(
                b.buckets.create_bucket("new", USER, Default::default()).await,
                Err(Error::Full(_))
            ));
            let object = b.bucket.object(&[0]).await.unwrap();
            for key in keys {
                b.bucket.delete(&key, &Condition::Always).await.unwrap();
            }
            uploads[0].abort(&b.bucket).await.unwrap();
            world.sleep(TWO_MINUTES).await;
            assert_eq!(rig.blobs(), [2, BLOBBY]);
            assert_eq!(read(&object, 0..u64::MAX).await, Ok(content(1, BLOBBY)));

            drop(object);
            remove(&b.buckets, BUCKET).await.unwrap();
            world.sleep(TWO_MINUTES).await;
            assert_eq!(rig.blobs(), [0; 0]);
            rig.settle().await;
            rig.assert_bare();
            b.buckets.remove_user(USER).await.unwrap();
        });
    }
}

#[test]
fn a_write_or_a_creation_that_the_cluster_fills_up_under_leaves_nothing() {
    for seed in sim::seeds(25) {
        sim::run(seed, async |world| {
            let rig = Rig::new(world.clone(), hasty()).await;
            let gateway = rig.gateway("a").await;
            let fill = async {
                rig.pause(20).await;
                rig.model.set_space(Space::Full);
            };
            let create = gateway.buckets.create_bucket("new", USER, Default::default());
            let write = put(&gateway.bucket, b"key", 2, BLOBBY);
            let ((), created, written) = join3(fill, create, write).await;
            if written.is_ok() {
                gateway.bucket.delete(b"key", &Condition::Always).await.unwrap();
            }
            assert_eq!(remove(&gateway.buckets, "new").await.is_ok(), created.is_ok());
            remove(&gateway.buckets, BUCKET).await.unwrap();
            rig.settle().await;
            rig.assert_bare();
        });
    }
}

#[test]
fn a_full_cluster_lifts_locks_and_deletes_versions_and_buckets_however_large_their_settings() {
    for seed in sim::seeds(10) {
        sim::run(seed, async |world| {
            let rig = Rig::new(world.clone(), hasty()).await;
            let (a, b) = (rig.gateway("a").await, rig.gateway("b").await);
            let set_document = async |size| {
                let lock = configure(&a.buckets, |it| {
                    (it.versioning, it.lock) =
                        (Versioning::Enabled.into(), Some(LockSettings::default()));
                    it.documents.insert("test".into(), content(0, size));
                });
                lock.await.unwrap();
            };
            set_document(1).await;
            let mut metadata =
                Metadata { user: vec![("a".into(), content(0, 30_000))], ..Metadata::default() };
            metadata.lock.legal_hold = Some(true);
            let held = Put::with(metadata).run(&a.bucket, b"key", 1, BLOBBY).await.unwrap().version;
            rig.model.set_space(Space::Full);
            set_document(300 << 10).await;
            rig.model.set_space(Space::Free);
            set_document(900 << 10).await;
            rig.model.set_space(Space::Full);

            let grow = amend(&b.bucket, b"key", None, |it| it.tags.push(Default::default())).await;
            assert!(matches!(grow, Err(Error::Full(_))));
            assert!(matches!(
                b.bucket.delete(b"absent", &Condition::Always).await,
                Err(Error::Full(_))
            ));
            let marker = b.bucket.delete(b"key", &Condition::Always).await.unwrap().unwrap();
            amend(&b.bucket, b"key", Some(held), |it| it.lock.legal_hold = Some(false))
                .await
                .unwrap();
            for version in [marker, held] {
                purge(&b.bucket, b"key", version).await.unwrap().unwrap();
            }

            // A last write gets in while the bucket is being deleted, which must then be undone.
            rig.model.set_space(Space::Free);
            rig.model.set_write_delay(Duration::from_millis(20));
            let write = async {
                let written = put(&a.bucket, b"late", 2, 1).await;
                rig.model.set_space(Space::Full);
                written
            };
            let (written, removed) = join(write, remove(&b.buckets, BUCKET)).await;
            if let Ok(written) = written {
                assert_eq!(removed, Err(Error::BucketNotEmpty));
                purge(&b.bucket, b"late", written.version).await.unwrap();
                remove(&b.buckets, BUCKET).await.unwrap();
            }
            rig.settle().await;
            rig.assert_bare();
        });
    }
}
