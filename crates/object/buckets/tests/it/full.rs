//! Emptying a cluster that is full.

use std::time::Duration;

use futures_util::future::join3;
use shoal_buckets::{Condition, Error, Settings};
use shoal_client::model::Space;
use shoal_io::sim;

use crate::rig::{BLOBBY, BUCKET, Multipart, Rig, USER, content, hasty, put, read};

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
            assert!(matches!(b.buckets.create_bucket("new", USER).await, Err(Error::Full(_))));
            let object = b.bucket.object(&[0]).await.unwrap();
            for key in keys {
                b.bucket.delete(&key, &Condition::Always).await.unwrap();
            }
            uploads[0].abort(&b.bucket).await.unwrap();
            world.sleep(TWO_MINUTES).await;
            assert_eq!(rig.blobs(), [2, BLOBBY]);
            assert_eq!(read(&object, 0..u64::MAX).await, Ok(content(1, BLOBBY)));

            drop(object);
            b.buckets.delete_bucket(BUCKET, USER).await.unwrap();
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
            let create = gateway.buckets.create_bucket("new", USER);
            let write = put(&gateway.bucket, b"key", 2, BLOBBY);
            let ((), created, written) = join3(fill, create, write).await;
            if written.is_ok() {
                gateway.bucket.delete(b"key", &Condition::Always).await.unwrap();
            }
            assert_eq!(gateway.buckets.delete_bucket("new", USER).await.is_ok(), created.is_ok());
            gateway.buckets.delete_bucket(BUCKET, USER).await.unwrap();
            rig.settle().await;
            rig.assert_bare();
        });
    }
}
