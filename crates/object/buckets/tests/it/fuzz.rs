//! Uses a bucket of which one record is replaced, in the catalog or in its table.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use shoal_buckets::{
    Assembly, Bucket, Buckets, Condition, Deadline, Error, Manifest, Metadata, Part,
};
use shoal_buckets::{Rule, Secrecy, Segment, Settings, Step, Storage, Versioning, Warden};
use shoal_client::Transaction;
use shoal_fuzz::Inputs;
use shoal_io::sim::{self, World};

use crate::rig::{BLOBBY, BUCKET, META, Multipart, Put, Rig, USER, amend, configure, etag};
use crate::rig::{everything, hasty, put, read, set_versioning};

const KEYS: [&[u8]; 5] = [b"composite", b"assembled", b"sealed", b"versioned", b"small"];

/// The object and the key of a pair.
type Place = (Bytes, Bytes);

/// Leaves a row in each column that a finished request can, an upload open, and the intent of a
/// gateway that has died.
async fn build(world: World) -> (Rig, Multipart) {
    let rig = Rig::new(world, Settings { shard_rows_max: 1000, ..hasty() }).await;
    let buckets = rig.open("builder").await;
    let bucket = buckets.bucket(BUCKET).await.unwrap();
    for size in [BLOBBY, 10] {
        put(&bucket, b"small", 1, size).await.unwrap();
    }
    let storage = Storage { secrecy: Secrecy::Managed, ..Storage::default() };
    Put { storage, ..Put::default() }.run(&bucket, b"sealed", 2, BLOBBY).await.unwrap();
    let (key, etag) = (Bytes::from("small"), etag(1).etag);
    let segment = Segment { bucket: BUCKET.into(), key, etag, size: 10, start: 2, length: 5 };
    let manifest = Some(Manifest { segments: vec![segment], prefix: None });
    let composite = Put::with(Metadata { manifest, ..Metadata::default() });
    composite.run(&bucket, b"composite", 4, 0).await.unwrap();
    let [assembled, open] = [upload(&bucket, b"assembled").await, upload(&bucket, b"open").await];
    assembled.complete(&bucket, &[1]).await.unwrap();

    let step = Step { deadline: Some(Deadline::Days(1000)), ..Step::default() };
    let rule = Rule { id: "rule".into(), current: vec![step], ..Rule::default() };
    configure(&buckets, |it| it.lifecycle = vec![rule.clone()]).await.unwrap();
    set_versioning(&buckets, Versioning::Enabled).await;
    let bucket = buckets.bucket(BUCKET).await.unwrap();
    for size in [BLOBBY, 10] {
        put(&bucket, b"versioned", 3, size).await.unwrap();
    }

    let doomed = rig.open("doomed").await.bucket(BUCKET).await.unwrap();
    let writer = doomed.writer(b"lost", &Storage::default(), Some(BLOBBY as u64)).await.unwrap();
    rig.world.kill(&rig.world.host("doomed"));
    drop(writer);
    (rig, open)
}

async fn upload(bucket: &Bucket, key: &[u8]) -> Multipart {
    let upload = Multipart::begin(bucket, key).await.unwrap();
    upload.put(bucket, 1, 5, BLOBBY).await.unwrap();
    upload
}

fn sound_records() -> Vec<(Place, Bytes)> {
    sim::run(0, async |world| {
        let mut records = Vec::new();
        for (name, object) in build(world).await.0.model.objects(META) {
            let pairs = object.pairs.into_iter();
            records.extend(pairs.map(|(key, value)| ((name.name.clone(), key), value)));
        }
        records
    })
}

async fn fetch(bucket: &Bucket, key: &[u8]) -> Result<(), Error> {
    let mut object = bucket.version_with_parts(key, None).await?;
    object.unlock(None).await?;
    let warden: Warden = Rc::new(|_, _| true);
    object.join(|| warden).await?;
    let (data, end) = (read(&object, 1..1 << 20).await?, object.info.size.min(1 << 20));
    assert_eq!(data.len() as u64, end.saturating_sub(1), "a read is cut short without an error");
    Ok(())
}

async fn complete(bucket: &Bucket, open: &Multipart) -> Result<(), Error> {
    bucket.list_parts(&open.key, &open.id, 0, 10).await?;
    let assemble = |_: &_, _: &[Part]| Ok(Assembly { numbers: vec![1], digests: etag(6) });
    bucket.complete_upload(&open.key, &open.id, &Condition::Always, assemble).await.map(drop)
}

/// Returns the failures.
async fn exercise(buckets: &Buckets, open: &Multipart) -> Vec<Error> {
    let mut failures = Vec::new();
    failures.extend(buckets.users().await.err());
    failures.extend(buckets.usage_of(USER).await.err());
    let bucket = match buckets.bucket(BUCKET).await {
        Ok(bucket) => bucket,
        Err(error) => return vec![error],
    };
    failures.extend(bucket.list(&everything()).await.err());
    failures.extend(bucket.list_versions(&everything(), None).await.err());
    failures.extend(bucket.list_uploads(&everything(), None).await.err());
    failures.extend(complete(&bucket, open).await.err());
    for key in KEYS {
        failures.extend(fetch(&bucket, key).await.err());
        failures.extend(amend(&bucket, key, None, |it| it.owner = USER.into()).await.err());
        failures.extend(put(&bucket, key, 7, 10).await.err());
        failures.extend(bucket.delete(key, &Condition::Always).await.err());
    }
    failures.extend(configure(buckets, |it| it.encrypts = true).await.err());
    failures
}

fn try_out((object, key): &Place, value: &[u8]) -> Vec<Error> {
    sim::run(0, async |world| {
        let (rig, open) = build(world).await;
        let replace = Transaction::new().set_pair(key.clone(), value.to_vec());
        rig.model.client().namespace(META, "buckets").transact(object, replace).await.unwrap();
        let (host, buckets) = (rig.world.host("user"), rig.open("user").await);
        let _collector = host.spawn(buckets.clone().run_collector());
        // Lifecycle and the collector meet the record first, and the intent expires.
        host.sleep(2 * rig.settings.grace).await;
        let work = host.timeout(Duration::from_secs(3600), exercise(&buckets, &open));
        work.await.expect("the bucket hangs")
    })
}

#[test]
fn no_stored_record_makes_a_gateway_panic_or_hang() {
    let records = sound_records();
    let samples = (0u8..).zip(&records).map(|(number, (_, it))| [&[number][..], &it[..]].concat());
    for input in Inputs::new(samples, 60) {
        let Some((number, value)) = input.split_first() else { continue };
        let (place, sound) = &records[usize::from(*number) % records.len()];
        let failures = try_out(place, value);
        assert!(value != &sound[..] || failures.is_empty(), "{failures:?}");
    }
}

mod kept {
    use super::*;

    /// Sets a field to the largest number in the first record whose key starts so.
    fn failures_with_largest(prefix: &[u8], field: u8) -> Vec<Error> {
        let mut records = sound_records().into_iter();
        let (place, value) = records.find(|((_, key), _)| key.starts_with(prefix)).unwrap();
        try_out(&place, &[&value[..], &[field << 3][..], &[0xff; 9][..], &[1][..]].concat())
    }

    #[test]
    fn a_list_of_segments_in_the_body_of_a_plain_object_is_damage() {
        let mut records = sound_records().into_iter();
        let (place, body) = records.find(|((_, key), _)| key.starts_with(b"\x08small")).unwrap();
        // More metadata: a manifest of no segments.
        let failures = try_out(&place, &[&body[..], &b"\x0a\x02\x42\0"[..]].concat());
        assert!(failures.iter().any(|it| matches!(it, Error::Damaged(_))), "{failures:?}");
    }

    #[test]
    fn the_largest_revision_and_time_of_an_entry_do_no_harm() {
        for field in [3, 9] {
            assert_eq!(failures_with_largest(b"\0small", field), []);
        }
    }

    #[test]
    fn the_largest_size_and_pulse_of_an_intent_do_no_harm() {
        for field in [1, 2] {
            assert_eq!(failures_with_largest(b"\x04lost", field), []);
        }
    }

    #[test]
    fn the_largest_size_of_an_entry_and_generation_of_a_bucket_are_damage() {
        for (prefix, field) in [(&b"\0small"[..], 2), (&b"bpail"[..], 4)] {
            let failures = failures_with_largest(prefix, field);
            assert!(failures.iter().any(|it| matches!(it, Error::Damaged(_))), "{failures:?}");
        }
    }
}
