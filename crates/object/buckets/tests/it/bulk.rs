//! Deleting many keys at once.

use futures_util::future::{join, join_all};
use shoal_buckets::{Bucket, Error, Settings, VersionId, Versioning};
use shoal_client::model::{Calls, Space};
use shoal_io::sim;

use crate::rig::{BLOBBY, BUCKET, Rig};
use crate::rig::{content, etags, everything, get, hasty, insist, put, set_versioning};

async fn delete(bucket: &Bucket, keys: &[u8]) -> Vec<Result<Option<VersionId>, Error>> {
    bucket.delete_each(&Vec::from_iter(keys.chunks(1))).await
}

/// A tag's size sets its blob apart from all others. Every third is small enough to have none.
fn size(tag: u64) -> usize {
    tag as usize + if tag.is_multiple_of(3) { 0 } else { BLOBBY }
}

#[test]
fn a_hundred_neighbours_take_one_read_and_one_write() {
    sim::run(0, async |world| {
        let rig = Rig::new(world, Settings::default()).await;
        let bucket = rig.open("a").await.bucket(BUCKET).await.unwrap();
        for key in 0..=250 {
            put(&bucket, &[key], 0, 1).await.unwrap();
        }
        rig.model.take_calls();
        let keys = Vec::from_iter((0..250).rev());
        for writes in [3, 0] {
            assert_eq!(delete(&bucket, &keys).await, vec![Ok(None); 250]);
            assert_eq!(rig.model.take_calls(), Calls { reads: 3, writes });
        }
        assert_eq!(get(&bucket, &[250]).await, Ok(content(0, 1)));
        assert_eq!(rig.pair_counts("shard."), [2]);
    });
}

#[test]
fn each_key_has_its_own_outcome_even_in_a_full_cluster() {
    sim::run(0, async |world| {
        let rig = Rig::new(world, hasty()).await;
        let bucket = rig.gateway("a").await.bucket;
        for (key, size) in [(b"a", BLOBBY), (b"b", 1), (b"c", BLOBBY + 1)] {
            put(&bucket, key, 0, size).await.unwrap();
        }
        rig.model.set_space(Space::Full);
        let keys: [&[u8]; 5] = [b"b", &[7; 1025], b"a", b"absent", b"a"];
        let expected = [Ok(None), Err(Error::KeyTooLong), Ok(None), Ok(None), Ok(None)];
        assert_eq!(bucket.delete_each(&keys).await, expected);
        rig.settle().await;
        assert_eq!(bucket.list(&everything()).await.unwrap().items.len(), 1);
        assert_eq!(rig.blobs(), [BLOBBY + 1]);
    });
}

#[test]
fn a_handle_that_has_not_heard_of_versioning_destroys_nothing() {
    sim::run(0, async |world| {
        let rig = Rig::new(world, Settings::default()).await;
        let bucket = rig.open("a").await.bucket(BUCKET).await.unwrap();
        for key in [b"a", b"b"] {
            put(&bucket, key, 1, 1).await.unwrap();
        }
        set_versioning(&rig.open("b").await, Versioning::Enabled).await;
        let outcomes = delete(&bucket, b"ab").await;
        assert!(matches!(outcomes[..], [Ok(Some(_)), Ok(Some(_))]), "{outcomes:?}");
        for key in ["a", "b"] {
            assert_eq!(etags(&bucket, key).await, ["", "1"]);
        }
    });
}

#[test]
fn racing_puts_splits_and_faults_leave_exactly_the_live_blobs() {
    const KEYS: u8 = 60;
    for seed in sim::seeds(24) {
        sim::run(seed, async |world| {
            let rig = Rig::new(world, hasty()).await;
            let (a, b) = (rig.gateway("a").await, rig.gateway("b").await);
            // So that what `a` knows of the shards is out of date.
            for key in 0..KEYS {
                let bucket = if key < KEYS / 2 { &a.bucket } else { &b.bucket };
                let key = (u64::from(key) * 37 % u64::from(KEYS)) as u8;
                put(bucket, &[key], key.into(), size(key.into())).await.unwrap();
            }
            let faults = [0, 0, 30, 100][seed as usize % 4];
            rig.model.set_faults_per_1000(faults);
            let doomed = Vec::from_iter((0..KEYS).filter(|key| key % 5 != 4));
            let race = async |key: u8| {
                for round in 1..5 {
                    let tag = round * 100 + u64::from(key);
                    insist(async || put(&b.bucket, &[key], tag, size(tag)).await).await.unwrap();
                }
            };
            let deletion = async {
                rig.pause(20).await;
                delete(&a.bucket, &doomed).await
            };
            let (outcomes, _) = join(deletion, join_all((0..KEYS).step_by(7).map(race))).await;
            rig.settle().await;

            let mut live = Vec::new();
            for key in 0..KEYS {
                let found = match b.bucket.object(&[key]).await {
                    Err(Error::NoSuchKey) => None,
                    object => Some(object.unwrap().info.digests.etag.parse::<u64>().unwrap()),
                };
                match doomed.binary_search(&key).map(|place| &outcomes[place]) {
                    Ok(Ok(None)) => assert_ne!(found, Some(u64::from(key))),
                    Ok(Err(Error::Unavailable(_))) => assert!(faults > 0),
                    Ok(other) => panic!("{key}: {other:?}"),
                    Err(_) => assert!(found.is_some(), "{key} is lost"),
                }
                if let Some(tag) = found {
                    assert_eq!(tag % 100, u64::from(key));
                    assert!(get(&b.bucket, &[key]).await.unwrap() == content(tag, size(tag)));
                    live.extend(Some(size(tag)).filter(|size| *size >= BLOBBY));
                }
            }
            live.sort();
            assert_eq!(rig.blobs(), live);
        });
    }
}
