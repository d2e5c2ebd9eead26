//! Usage figures, and the quotas that rest on them.

use futures_util::future::{join, join_all};
use shoal_buckets::{Condition, Error, Quota, Usage, Versioning};
use shoal_io::sim;

use crate::rig::{BLOBBY, Gateway, Multipart, Rig, USER, configure, hasty, put, set_versioning};

fn is_refused<T>(outcome: &Result<T, Error>) -> bool {
    matches!(outcome, Err(Error::QuotaExceeded(_)))
}

#[test]
fn usage_counts_versions_and_parts_and_every_write_that_ended_before_it_was_asked() {
    for seed in sim::seeds(5) {
        sim::run(seed, async |world| {
            let rig = Rig::new(world, hasty()).await;
            let (a, b) = (rig.gateway("a").await, rig.gateway("b").await.bucket);
            for count in 1..=30 {
                let write_and_ask = async {
                    put(&b, &[count], 0, 10).await.unwrap();
                    a.bucket.usage().await.unwrap().objects
                };
                assert_eq!(join(a.bucket.usage(), write_and_ask).await.1, u64::from(count));
            }
            set_versioning(&a.buckets, Versioning::Enabled).await;
            put(&b, &[1], 0, 100).await.unwrap();
            b.delete(&[2], &Condition::Always).await.unwrap();
            Multipart::begin(&b, &[3]).await.unwrap().put(&b, 1, 1, 7).await.unwrap();
            let usage = Usage {
                objects: 29,
                bytes: 380,
                noncurrent_objects: 2,
                noncurrent_bytes: 20,
                upload_bytes: 7,
            };
            assert_eq!(
                (a.bucket.usage().await, a.buckets.usage_of(USER).await),
                (Ok(usage), Ok(usage))
            );
        });
    }
}

#[test]
fn the_racing_writes_of_one_gateway_stay_within_a_quota() {
    for seed in sim::seeds(10) {
        sim::run(seed, async |world| {
            let rig = Rig::new(world, hasty()).await;
            let buckets = rig.gateway("a").await.buckets;
            configure(&buckets, |it| it.quota.objects_max = Some(5)).await.unwrap();
            let bucket = buckets.bucket(crate::rig::BUCKET).await.unwrap();
            let write = async |key| {
                rig.pause(20).await;
                put(&bucket, &[key], 0, BLOBBY).await
            };
            let mut outcomes = join_all((0..30).map(write)).await;
            for key in 30..36 {
                outcomes.push(write(key).await);
            }
            outcomes.retain(|outcome| !is_refused(outcome));
            assert_eq!((outcomes.len(), bucket.usage().await.unwrap().objects), (5, 5));
        });
    }
}

#[test]
fn a_users_quota_spans_its_buckets_gives_way_at_once_and_spares_a_repeated_completion() {
    sim::run(0, async |world| {
        let Gateway { buckets, bucket, .. } = Rig::new(world, hasty()).await.gateway("a").await;
        buckets.create_bucket("other", USER, Default::default()).await.unwrap();
        let limit = buckets.change_user(USER, |user| {
            user.quota = Quota { bytes_max: Some(100), objects_max: Some(2) };
            Ok::<_, Error>(())
        });
        limit.await.unwrap();
        let other = buckets.bucket("other").await.unwrap();
        put(&other, b"key", 0, 60).await.unwrap();
        let upload = Multipart::begin(&bucket, b"parts").await.unwrap();
        assert!(is_refused(&upload.put(&bucket, 1, 1, 41).await));
        upload.put(&bucket, 1, 1, 40).await.unwrap();
        // An odd tag gives no size beforehand.
        assert!(is_refused(&put(&bucket, b"key", 1, 1).await));
        let info = upload.complete(&bucket, &[1]).await.unwrap();
        assert_eq!(upload.complete(&bucket, &[1]).await, Ok(info));
        assert!(is_refused(&put(&bucket, b"key", 0, 0).await));
        other.delete(b"key", &Condition::Always).await.unwrap();
        put(&bucket, b"key", 0, 60).await.unwrap();
    });
}
