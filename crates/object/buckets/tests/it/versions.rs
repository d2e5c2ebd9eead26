//! Versions and delete markers, and listing them while keys gain their histories.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{join, join_all};
use shoal_buckets::{Condition, Error, ListQuery, VersionId, Versioning};
use shoal_io::sim;

use crate::rig::{BLOBBY, BUCKET, Gateway, Rig, all_versions, content, etags, everything};
use crate::rig::{get, get_version, hasty, purge, put, put_if, remove, set_versioning};

#[test]
fn versions_stack_up_and_come_back_and_only_the_null_one_is_ever_replaced() {
    sim::run(0, async |world| {
        let rig = Rig::new(world.clone(), hasty()).await;
        let Gateway { host, buckets, bucket } = rig.gateway("a").await;
        put(&bucket, b"key", 1, BLOBBY + 1).await.unwrap();
        set_versioning(&buckets, Versioning::Enabled).await;
        let second = put(&bucket, b"key", 2, BLOBBY + 2).await.unwrap().version;
        world.set_wall(&host, host.wall() - Duration::from_secs(3600));
        let marker = bucket.delete(b"key", &Condition::Always).await.unwrap().unwrap();
        assert_eq!(etags(&bucket, "key").await, ["", "2", "1"]);
        let hidden = get(&bucket, b"key").await;
        assert!(matches!(hidden, Err(Error::DeleteMarker(version, _)) if version == marker));
        assert_eq!(
            get_version(&bucket, b"key", Some(VersionId::NULL)).await,
            Ok(content(1, BLOBBY + 1))
        );
        assert_eq!(bucket.list(&everything()).await.unwrap().items, []);
        assert_eq!(remove(&buckets, BUCKET).await, Err(Error::BucketNotEmpty));

        set_versioning(&buckets, Versioning::Suspended).await;
        assert_eq!(put(&bucket, b"key", 3, BLOBBY + 3).await.unwrap().version, VersionId::NULL);
        assert_eq!(etags(&bucket, "key").await, ["3", "", "2"]);
        assert_eq!(bucket.delete(b"key", &Condition::Always).await, Ok(Some(VersionId::NULL)));
        for version in [marker, VersionId::NULL] {
            assert!(purge(&bucket, b"key", version).await.unwrap().unwrap().is_marker);
        }
        world.sleep(rig.settings.grace * 2).await;
        assert_eq!(
            (get(&bucket, b"key").await, rig.blobs()),
            (Ok(content(2, BLOBBY + 2)), vec![BLOBBY + 2])
        );

        purge(&bucket, b"key", second).await.unwrap().unwrap();
        assert_eq!(purge(&bucket, b"key", second).await, Ok(None));
        assert_eq!(get_version(&bucket, b"key", Some(second)).await, Err(Error::NoSuchVersion));
        world.sleep(rig.settings.grace * 2).await;
        assert_eq!((rig.blobs(), rig.pair_counts("shard.")), (vec![], vec![0]));
    });
}

#[test]
fn racing_writes_each_make_one_version_unless_their_condition_fails() {
    for seed in sim::seeds(10) {
        sim::run(seed, async |world| {
            let rig = Rig::new(world.clone(), hasty()).await;
            let gateways = join_all(["a", "b", "c", "d"].map(|name| rig.gateway(name))).await;
            let (bucket, mut count) = (&gateways[0].bucket, 0);
            set_versioning(&gateways[0].buckets, Versioning::Enabled).await;
            for round in 0..9 {
                let latest =
                    etags(bucket, "key").await.into_iter().next().filter(|it| !it.is_empty());
                let (condition, winners) = match round % 3 {
                    2 => (Condition::Always, 4),
                    _ => (latest.map_or(Condition::Absent, Condition::Matches), 1),
                };
                let race = (4 * round..).zip(&gateways).map(async |(tag, gateway)| {
                    put_if(
                        &gateway.bucket,
                        b"key",
                        tag,
                        [9, BLOBBY][world.random_below(2) as usize],
                        &condition,
                    )
                    .await
                });
                let mut outcomes = join_all(race).await;
                outcomes.retain(|outcome| *outcome != Err(Error::PreconditionFailed));
                assert!(
                    outcomes.len() == winners && outcomes.iter().all(Result::is_ok),
                    "{outcomes:?}"
                );
                count += winners;
                if round % 3 == 2 {
                    bucket.delete(b"key", &Condition::Always).await.unwrap();
                    count += 1;
                }
                assert_eq!(etags(bucket, "key").await.len(), count);
            }
        });
    }
}

#[test]
fn a_version_is_listed_once_even_while_its_key_gains_a_history() {
    for seed in sim::seeds(12) {
        sim::run(seed, async |world| {
            let rig = Rig::new(world.clone(), hasty()).await;
            let (a, b) = (rig.gateway("a").await, rig.gateway("b").await.bucket);
            let keys = Vec::from_iter((0..60).map(|key| Bytes::from(vec![key])));
            for key in &keys {
                put(&a.bucket, key, 0, 0).await.unwrap();
            }
            set_versioning(&a.buckets, Versioning::Enabled).await;
            let bury = keys.iter().map(async |key| {
                rig.pause(400).await;
                match world.random_below(3) {
                    0 => drop(put(&a.bucket, key, 2, 0).await.unwrap()),
                    1 => drop(a.bucket.delete(key, &Condition::Always).await.unwrap()),
                    _ => {}
                }
            });
            let list = async {
                for _ in 0..6 {
                    let query = ListQuery { limit: 1 << world.random_below(8), ..everything() };
                    let (items, _) = all_versions(&b, query).await;
                    let nulls =
                        items.into_iter().filter(|(_, it)| it.info.version == VersionId::NULL);
                    assert_eq!(Vec::from_iter(nulls.map(|(key, _)| key)), keys);
                }
            };
            join(join_all(bury), list).await;
        });
    }
}
