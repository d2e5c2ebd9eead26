//! Single objects: their bytes, what is kept with them, and conditional writes.

use bytes::Bytes;
use futures_util::future::join_all;
use shoal_buckets::limits::{KEY_BYTES_MAX, METADATA_BYTES_MAX};
use shoal_buckets::{Checksum, ChecksumAlgorithm, ChecksumKind, Condition, Error, Metadata};
use shoal_io::sim;

use crate::rig::{BLOB, BLOBBY, Multipart, Rig, content, etag, get, hasty, put, put_if, read};

#[test]
fn any_range_of_an_object_of_any_size_reads_back() {
    sim::run(0, async |world| {
        let bucket = Rig::new(world, hasty()).await.gateway("a").await.bucket;
        for (tag, size) in (0..).zip([0, 1, BLOBBY - 1, BLOBBY, BLOBBY, BLOB, 2 * BLOB + 1]) {
            assert_eq!(put(&bucket, b"key", tag, size).await.unwrap().size, size as u64);
            let (object, data) = (bucket.object(b"key").await.unwrap(), content(tag, size));
            for (start, end) in [(0, usize::MAX), (1, 2), (BLOB - 1, BLOB + 1), (size, size + 9)] {
                let found = read(&object, start as u64..end as u64).await.unwrap();
                assert!(found == data[start.min(size)..end.min(size)], "{start}..{end} of {size}");
            }
        }
    });
}

#[test]
fn metadata_and_checksums_are_kept_as_given_within_their_limits() {
    sim::run(0, async |world| {
        let bucket = Rig::new(world, hasty()).await.gateway("a").await.bucket;
        let (algorithm, kind) = (ChecksumAlgorithm::Sha256, ChecksumKind::FullObject);
        let mut digests = etag(1);
        digests.checksum = Some(Checksum { algorithm, kind, value: content(1, 32) });
        let mut metadata = Metadata {
            headers: vec![("content-type".into(), "text/plain".into())],
            user: vec![("z".into(), Bytes::from_static(b"\xff\0")), ("a".into(), "".into())],
            ..Metadata::default()
        };
        let key = [0; KEY_BYTES_MAX];
        let commit = async |metadata| {
            bucket
                .writer(&key, &Default::default(), None)
                .await?
                .commit(digests.clone(), metadata, &Condition::Always)
                .await
        };
        commit(metadata.clone()).await.unwrap();
        let object = bucket.object(&key).await.unwrap();
        assert_eq!((&object.info.digests, &object.metadata), (&digests, &metadata));

        metadata.user.push(("large".into(), content(0, METADATA_BYTES_MAX)));
        assert_eq!(commit(metadata).await, Err(Error::MetadataTooLarge));
        assert_eq!(put(&bucket, &[1; KEY_BYTES_MAX + 1], 0, 0).await, Err(Error::KeyTooLong));
    });
}

#[test]
fn of_racing_conditional_writes_exactly_one_wins_and_the_losers_leave_nothing() {
    for seed in sim::seeds(6) {
        sim::run(seed, async |world| {
            let rig = Rig::new(world.clone(), hasty()).await;
            let gateways = join_all(["a", "b", "c", "d"].map(|name| rig.gateway(name))).await;
            let (mut condition, bucket) = (Condition::Absent, &gateways[0].bucket);
            for round in 0..12 {
                let race = (4 * round..).zip(&gateways).map(async |(tag, gateway)| {
                    let size = [10, BLOBBY][world.random_below(2) as usize];
                    rig.pause(10).await;
                    match put_if(&gateway.bucket, b"key", tag, size, &condition).await {
                        Err(Error::PreconditionFailed) => None,
                        outcome => Some((tag, outcome.unwrap().size as usize)),
                    }
                });
                let winners = Vec::from_iter(join_all(race).await.into_iter().flatten());
                let [(tag, size)] = winners[..] else { panic!("{winners:?} won") };
                assert_eq!(get(bucket, b"key").await.unwrap(), content(tag, size));
                condition = Condition::Matches(tag.to_string());
            }
            let race = gateways.iter().map(|gateway| gateway.bucket.delete(b"key", &condition));
            let mut outcomes = join_all(race).await;
            outcomes.retain(|outcome| *outcome != Err(Error::NoSuchKey));
            assert_eq!(outcomes, [Ok(None)]);
            world.sleep(rig.settings.grace * 2).await;
            assert_eq!(rig.blobs(), [0; 0]);
        });
    }
}

#[test]
fn a_plain_write_over_a_multipart_object_has_no_parts() {
    sim::run(0, async |world| {
        let bucket = Rig::new(world, hasty()).await.gateway("a").await.bucket;
        for size in [1, BLOBBY] {
            let upload = Multipart::begin(&bucket, b"key").await.unwrap();
            upload.put(&bucket, 1, 1, 0).await.unwrap();
            upload.complete(&bucket, &[1]).await.unwrap();
            assert_eq!(bucket.version_with_parts(b"key", None).await.unwrap().parts.len(), 1);
            put(&bucket, b"key", 2, size).await.unwrap();
            assert_eq!(bucket.version_with_parts(b"key", None).await.unwrap().parts, []);
        }
    });
}
