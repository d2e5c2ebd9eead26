//! Objects that are made of others.

use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;
use shoal_buckets::{Bucket, Error, Manifest, Metadata, Need, Prefix, Segment};
use shoal_io::sim;

use crate::rig::{BLOBBY, BUCKET, Gateway, Put, Rig, USER, amend, content, hasty, put, read};

fn segment(key: &'static str, tag: u64, size: u64, range: Range<u64>) -> Segment {
    let (start, length) = (range.start, range.end - range.start);
    Segment { bucket: BUCKET.into(), key: key.into(), etag: tag.to_string(), size, start, length }
}

async fn compose(bucket: &Bucket, key: &[u8], manifest: Manifest) -> Result<u64, Error> {
    let put = Put::with(Metadata { manifest: Some(manifest), ..Metadata::default() });
    Ok(put.run(bucket, key, 0, 0).await?.size)
}

async fn joined(bucket: &Bucket, key: &[u8], range: Range<u64>) -> Result<Bytes, Error> {
    let mut object = bucket.object(key).await?;
    object.join(|| Rc::new(|_, need| !matches!(need, Need::Read { key: b"secret", .. }))).await?;
    read(&object, range).await
}

fn is_broken(outcome: Result<Bytes, Error>) -> bool {
    matches!(outcome, Err(Error::BrokenSegment(_)))
}

#[test]
fn listed_segments_read_end_to_end_while_they_are_unchanged_and_allowed() {
    sim::run(0, async |world| {
        let bucket = Rig::new(world, hasty()).await.gateway("a").await.bucket;
        let listed = |segments| Manifest { segments, prefix: None };
        put(&bucket, b"one", 1, BLOBBY).await.unwrap();
        put(&bucket, b"secret", 2, 9).await.unwrap();
        let one = |range| segment("one", 1, BLOBBY as u64, range);
        assert_eq!(compose(&bucket, b"inner", listed(vec![one(5..25), one(0..10)])).await, Ok(30));
        let outer = listed(vec![segment("inner", 0, 30, 10..30), segment("secret", 2, 9, 0..9)]);
        assert_eq!(compose(&bucket, b"outer", outer).await, Ok(29));
        let data = content(1, BLOBBY);
        assert_eq!(
            joined(&bucket, b"outer", 1..20).await.unwrap(),
            [&data[16..25], &data[..10]].concat()
        );
        assert!(is_broken(joined(&bucket, b"outer", 0..21).await));
        assert_eq!(bucket.usage().await.unwrap().bytes, BLOBBY as u64 + 9);

        let beyond = compose(&bucket, b"bad", listed(vec![one(1..BLOBBY as u64 + 1)])).await;
        assert!(matches!(beyond, Err(Error::Invalid(_))));
        for key in ["inner", "secret"] {
            let relist = amend(&bucket, key.as_bytes(), None, |it| {
                it.manifest = Some(listed(vec![one(0..1)]))
            });
            assert!(matches!(relist.await, Err(Error::Invalid(_))));
        }
        put(&bucket, b"one", 3, BLOBBY).await.unwrap();
        assert!(is_broken(joined(&bucket, b"inner", 0..1).await));
        compose(&bucket, b"loop", listed(vec![segment("loop", 0, 1, 0..1)])).await.unwrap();
        assert!(is_broken(joined(&bucket, b"loop", 0..1).await));
    });
}

#[test]
fn a_prefix_stands_for_its_live_objects_unless_their_owner_is_suspended() {
    sim::run(0, async |world| {
        let Gateway { host, buckets, bucket } = Rig::new(world, hasty()).await.gateway("a").await;
        let prefix = Some(Prefix { bucket: BUCKET.into(), prefix: "part".into() });
        compose(&bucket, b"part0", Manifest { segments: Vec::new(), prefix }).await.unwrap();
        put(&bucket, b"part3", 3, 5).await.unwrap();
        put(&bucket, b"part1", 1, 7).await.unwrap();
        let expired = Put::with(Metadata { expires: Some(host.wall()), ..Metadata::default() });
        expired.run(&bucket, b"part2", 2, 6).await.unwrap();
        assert_eq!(
            joined(&bucket, b"part0", 0..99).await.unwrap(),
            [content(1, 7), content(3, 5)].concat()
        );
        let suspend = buckets.change_user(USER, |user| {
            user.is_suspended = true;
            Ok::<_, Error>(())
        });
        suspend.await.unwrap();
        assert!(is_broken(joined(&bucket, b"part0", 0..99).await));
    });
}
