//! Multipart uploads: many parts, and the races at their end.

use futures_util::future::{join, join3};
use futures_util::stream::{self, StreamExt};
use shoal_buckets::limits::KEY_BYTES_MAX;
use shoal_buckets::{Bucket, Condition, Error, Settings};
use shoal_io::sim;

use crate::rig::{BUCKET, Multipart, Rig, content, get, hasty, read, remove};

async fn upload_of(bucket: &Bucket, key: &[u8], part_count: u32) -> Multipart {
    let upload = Multipart::begin(bucket, key).await.unwrap();
    let put = async |number| drop(upload.put(bucket, number, number.into(), 5).await.unwrap());
    stream::iter(1..=part_count).for_each_concurrent(64, put).await;
    upload
}

#[test]
fn an_upload_of_1001_parts_lists_in_pages_and_completes_twice() {
    sim::run(0, async |world| {
        let rig = Rig::new(world.clone(), hasty()).await;
        let bucket = rig.gateway("a").await.bucket;
        let upload = upload_of(&bucket, b"key", 1002).await;
        for (after, count, more) in [(0, 1000, true), (1000, 2, false)] {
            let page = bucket.list_parts(b"key", &upload.id, after, 1000).await.unwrap();
            assert!(page.parts.iter().map(|part| part.number).eq(after + 1..=after + count));
            assert_eq!(page.more, more);
        }
        for wrong in [&[][..], &[2, 1], &[1, 1], &[1, 1003]] {
            assert!(matches!(upload.complete(&bucket, wrong).await, Err(Error::Invalid(_))));
        }

        let numbers = Vec::from_iter(1..=1001);
        let info = upload.complete(&bucket, &numbers).await.unwrap();
        assert_eq!(upload.complete(&bucket, &numbers).await, Ok(info));
        assert_eq!(upload.complete(&bucket, &[1]).await, Err(Error::NoSuchUpload));
        assert_eq!(upload.abort(&bucket).await, Err(Error::NoSuchUpload));
        world.sleep(rig.settings.grace * 2).await;
        assert_eq!(rig.blobs().len(), 1001);
        let data = Vec::from_iter((1..=1001).flat_map(|tag| content(tag, 5)));
        let object = bucket.version_with_parts(b"key", None).await.unwrap();
        assert_eq!(object.parts.len(), 1001);
        assert_eq!(read(&object, 0..u64::MAX).await.unwrap(), data);
        assert_eq!(read(&object, 2503..2517).await.unwrap(), data[2503..2517]);
    });
}

#[test]
fn a_part_that_is_retried_during_two_completions_is_in_the_object_exactly_if_it_succeeds() {
    for seed in sim::seeds(40) {
        sim::run(seed, async |world| {
            let rig = Rig::new(world.clone(), hasty()).await;
            let (a, b) = (rig.gateway("a").await.bucket, rig.gateway("b").await.bucket);
            let upload = upload_of(&a, b"key", 2).await;
            let complete = async |bucket| {
                rig.pause(30).await;
                upload.complete(bucket, &[1, 2]).await.unwrap()
            };
            let (first, second, retry) =
                join3(complete(&a), complete(&b), upload.put(&b, 2, 7, 6)).await;
            let (tag, size) = if retry == Err(Error::NoSuchUpload) { (2, 5) } else { (7, 6) };
            assert_eq!(first, second);
            assert_eq!(first.digests.etag, (1 + tag).to_string());
            world.sleep(rig.settings.grace * 2).await;
            assert_eq!(
                get(&a, b"key").await.unwrap(),
                [content(1, 5), content(tag, size)].concat()
            );
            assert_eq!(rig.blobs(), [5, size]);
        });
    }
}

#[test]
fn of_a_completion_and_an_abort_exactly_one_wins() {
    for seed in sim::seeds(30) {
        sim::run(seed, async |world| {
            let rig = Rig::new(world.clone(), hasty()).await;
            let (a, b) = (rig.gateway("a").await.bucket, rig.gateway("b").await.bucket);
            let upload = upload_of(&a, b"key", 2).await;
            let late_part = upload.put(&b, 3, 3, 9);
            let endings = async {
                rig.pause(15).await;
                join(upload.complete(&a, &[1, 2]), upload.abort(&b)).await
            };
            let (outcomes, _) = join(endings, late_part).await;
            world.sleep(rig.settings.grace * 2).await;
            let size = get(&a, b"key").await.map(|data| data.len());
            match outcomes {
                (Ok(_), Err(Error::NoSuchUpload)) => {
                    assert_eq!((size, rig.blobs()), (Ok(10), vec![5, 5]))
                }
                (Err(Error::NoSuchUpload), Ok(())) => {
                    assert_eq!((size, rig.blobs()), (Err(Error::NoSuchKey), vec![]))
                }
                other => panic!("{other:?}"),
            }
        });
    }
}

#[test]
fn an_upload_with_more_bytes_of_keys_than_one_transaction_removes_still_ends() {
    sim::run(0, async |world| {
        let rig = Rig::new(world.clone(), Settings::default()).await;
        let bucket = rig.gateway("a").await.bucket;
        let key = [0; KEY_BYTES_MAX];
        upload_of(&bucket, &key, 2050).await.complete(&bucket, &[1, 2050]).await.unwrap();
        assert_eq!(bucket.usage().await.unwrap().total_bytes(), 10);
        world.sleep(rig.settings.grace).await;
        assert_eq!(get(&bucket, &key).await.unwrap(), [content(1, 5), content(2050, 5)].concat());
        assert_eq!((rig.blobs(), rig.pair_counts("shard.")), (vec![5, 5], vec![4]));
    });
}

#[test]
fn part_rows_that_are_left_in_a_deleted_bucket_do_not_free_what_is_being_read() {
    sim::run(0, async |world| {
        let rig = Rig::new(world.clone(), Settings::default()).await;
        let gateway = rig.gateway("a").await;
        let (bucket, key) = (&gateway.bucket, [0; KEY_BYTES_MAX]);
        upload_of(bucket, &key, 520).await.complete(bucket, &[1]).await.unwrap();
        let object = bucket.object(&key).await.unwrap();
        bucket.delete(&key, &Condition::Always).await.unwrap();
        remove(&gateway.buckets, BUCKET).await.unwrap();
        world.sleep(rig.settings.grace).await;
        assert_eq!(read(&object, 0..5).await, Ok(content(1, 5)));
        drop(object);
        world.sleep(rig.settings.grace * 2).await;
        rig.assert_bare();
    });
}
