//! A value is an object's ETag. Its low half is the size, and the bytes follow from it.

use bytes::Bytes;
use fastrand::Rng;
use shoal_buckets::limits::INLINE_BYTES_MAX;
use shoal_buckets::{Assembly, Bucket, Condition, Digests, Error, Metadata, NewUpload, Object};
use shoal_buckets::{Encryption, ObjectInfo, Part, Storage, Upload};

use super::Gateways;
use crate::workload::pattern;

/// More than one blob.
const HUGE_BYTES: u64 = (4 << 20) + 5000;
/// Encryption adds a tag to each chunk.
const CHUNK_BYTES: u64 = 65_520;
const TAG_BYTES: u64 = 16;

fn contents(value: u64) -> Bytes {
    pattern(value, value as u32 as usize)
}

fn digests(value: u64) -> Digests {
    Digests { etag: value.to_string(), checksum: None }
}

pub(super) fn of(info: &ObjectInfo) -> u64 {
    let value: u64 = info.digests.etag.parse().expect("an object has an ETag that nobody wrote");
    assert_eq!(info.size, u64::from(value as u32), "an object has the wrong size");
    value
}

impl Gateways {
    /// No two are the same.
    pub(super) fn draw_value(&self, rng: &mut Rng) -> u64 {
        let size = match rng.u8(..16) {
            0 if self.huge_objects_left.take() > 0 => HUGE_BYTES,
            0..2 => rng.u64(..200_000),
            2..10 => rng.u64(4097..20_000),
            _ => rng.u64(..=4096),
        };
        self.values_drawn.update(|count| count + 1);
        self.values_drawn.get() << 32 | size
    }
}

pub(super) async fn check(mut object: Object) -> Result<(), Error> {
    object.unlock(None).await?;
    let (mut reader, mut data) = (object.reader(0..u64::MAX), Vec::new());
    while let Some(piece) = reader.next().await? {
        data.extend_from_slice(&piece);
    }
    assert!(data == contents(of(&object.info)), "an object gives bytes that nobody wrote");
    Ok(())
}

pub(super) fn stored_bytes(size: u64, encryption: Option<Encryption>) -> u64 {
    size + encryption.map_or(0, |_| size.div_ceil(CHUNK_BYTES) * TAG_BYTES)
}

/// What its blobs must come to.
pub(super) fn blob_bytes(object: &Object) -> u64 {
    let stored = |size| stored_bytes(size, object.encryption);
    match object.info.size {
        size if object.info.part_count > 0 => stored(size / 2) + stored(size - size / 2),
        size if stored(size) > INLINE_BYTES_MAX as u64 => stored(size),
        _ => 0,
    }
}

pub(super) async fn put(
    bucket: &Bucket,
    key: &[u8],
    value: u64,
    condition: &Condition,
) -> Result<ObjectInfo, Error> {
    let data = contents(value);
    let size_hint = (!value.is_multiple_of(3)).then_some(data.len() as u64);
    let mut writer = bucket.writer(key, &Storage::default(), size_hint).await?;
    writer.write(data).await?;
    writer.commit(digests(value), Metadata::default(), condition).await
}

pub(super) async fn put_in_parts(
    bucket: &Bucket,
    key: &[u8],
    value: u64,
    condition: &Condition,
) -> Result<ObjectInfo, Error> {
    let id = bucket.create_upload(key, NewUpload::default()).await?.id;
    let (upload, mut head) = (bucket.upload(key, &id).await?, contents(value));
    let tail = head.split_off(head.len() / 2);
    for (number, data) in [(2, tail), (1, head)] {
        let mut writer = upload.part_writer(number, None, None).await?;
        writer.write(data).await?;
        writer.commit(Digests::default()).await?;
    }
    let assemble = |_: &Upload, _: &[Part]| {
        Ok::<_, Error>(Assembly { numbers: vec![1, 2], digests: digests(value) })
    };
    bucket.complete_upload(key, &id, condition, assemble).await
}
