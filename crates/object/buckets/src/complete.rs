//! Ending a multipart upload: completing or aborting it.
//!
//! Each part's commit changes the upload's stamp. An ending is conditional on the stamp, so it
//! accounts for exactly the parts that there are.

use bytes::Bytes;
use shoal_table::{Batch, Table};

use crate::format::{Body, Entry, Id, Origin, PartRecord, Runs, UploadRecord, decode, encode};
use crate::limits::{ATTEMPTS_MAX, OBJECT_BYTES_MAX, PARTS_MAX};
use crate::replace::{Displacement, try_apply};
use crate::rows::{self, BODIES, ENTRIES, LAYOUTS, ORIGINS, PARTS, STAMPS, UPLOADS};
use crate::upload::UploadKey;
use crate::{Bucket, Condition, Digests, Error, ObjectInfo, Part, Upload};

/// Every part's row repeats the key, and one transaction can remove only so many bytes of keys.
/// Beyond this, the rows are left to the collector. Without their upload, nothing else reads them.
const REMOVED_KEY_BYTES_MAX: usize = shoal_client::limits::METADATA_BYTES_MAX / 4;

/// The caller's choice of parts, and what it computed from them.
#[derive(Clone, Debug)]
pub struct Assembly {
    /// At least one, ascending.
    pub numbers: Vec<u32>,
    pub digests: Digests,
}

/// An upload and all its parts, at one instant.
struct Snapshot<'a> {
    key: &'a UploadKey,
    stored: Bytes,
    stamp: Option<Bytes>,
    parts: Vec<PartRecord>,
}

impl<'a> Snapshot<'a> {
    async fn take(table: &Table, key: &'a UploadKey) -> Result<Option<Self>, Error> {
        let rows = [(UPLOADS, &key.row), (STAMPS, &key.row)];
        let mut before = table.get(rows).await?;
        for _ in 0..ATTEMPTS_MAX {
            let [Some(stored), stamp] = before.clone() else { return Ok(None) };
            let parts = key.parts(table, 0, PARTS_MAX as usize).await?;
            let after = table.get(rows).await?;
            if after == before {
                return Ok(Some(Self { key, stored, stamp, parts }));
            }
            before = after;
        }
        Err(Error::contended())
    }

    /// Adds to a batch the end of the upload, and that `unused` is garbage.
    fn end(&self, batch: Batch, garbage_id: Id, unused: &[&PartRecord]) -> Result<Batch, Error> {
        let UploadKey { group, row, id } = self.key;
        let batch = batch
            .check(UPLOADS, row, Some(self.stored.clone()))
            .check(STAMPS, row, self.stamp.clone())
            .remove(UPLOADS, row)
            .remove(STAMPS, row);
        let garbage = runs(unused)?;
        Ok(if self.parts.len() * row.len() <= REMOVED_KEY_BYTES_MAX {
            rows::queue(batch.remove_prefix(PARTS, row), group, garbage_id, &garbage)
        } else {
            rows::queue(batch, group, garbage_id, &Runs { upload: Some(*id), ..garbage })
        })
    }
}

fn runs(parts: &[&PartRecord]) -> Result<Runs, Error> {
    parts.iter().map(|part| part.blobs()).collect::<Result<Vec<_>, _>>().map(Runs::from)
}

impl Bucket {
    pub async fn abort_upload(&self, key: &[u8], upload_id: &str) -> Result<(), Error> {
        let key = UploadKey::new(key, upload_id)?;
        self.with_table(async |table| {
            for _ in 0..ATTEMPTS_MAX {
                let snapshot = Snapshot::take(table, &key).await?.ok_or(Error::NoSuchUpload)?;
                let batch = snapshot.end(Batch::new(), key.id, &Vec::from_iter(&snapshot.parts))?;
                if try_apply(table, &batch).await? {
                    return Ok(());
                }
            }
            Err(Error::contended())
        })
        .await
    }

    /// Turns an upload into an object. `assemble` sees all stored parts in order, and chooses among
    /// them; it runs again if one is replaced meanwhile. Repeating a completion succeeds while its
    /// object stands and `assemble` gives the same ETag.
    pub async fn complete_upload<E: From<Error>>(
        &self,
        key: &[u8],
        upload_id: &str,
        condition: &Condition,
        mut assemble: impl FnMut(&Upload, &[Part]) -> Result<Assembly, E>,
    ) -> Result<ObjectInfo, E> {
        let key = UploadKey::new(key, upload_id)?;
        self.with_table(async |table| {
            let mut displacement = Displacement::new(&key.group, condition);
            for _ in 0..ATTEMPTS_MAX {
                let Some(snapshot) = Snapshot::take(table, &key).await? else {
                    return repeat(table, &key, &mut assemble).await;
                };
                let record: UploadRecord = decode(&snapshot.stored)?;
                let parts: Result<Vec<_>, _> =
                    snapshot.parts.iter().map(PartRecord::part).collect();
                let assembly = match assemble(&record.upload(key.id)?, &parts?) {
                    Ok(assembly) => assembly,
                    Err(refusal) => return Ok(Err(refusal)),
                };
                let batch = match displacement.plan(table).await {
                    // The object in the way may be this upload's own, from a racing repeat.
                    Err(Error::PreconditionFailed) if completed(table, &key).await?.is_some() => {
                        continue;
                    }
                    batch => batch?,
                };
                let (batch, entry) = self.completion(batch, &snapshot, record, assembly)?;
                if try_apply(table, &batch).await? {
                    return entry.info().map(Ok);
                }
            }
            Err(Error::contended())
        })
        .await?
    }

    fn completion(
        &self,
        batch: Batch,
        snapshot: &Snapshot<'_>,
        mut upload: UploadRecord,
        Assembly { numbers, digests }: Assembly,
    ) -> Result<(Batch, Entry), Error> {
        digests.check()?;
        let chosen = |part: &&PartRecord| numbers.binary_search(&part.number).is_ok();
        let (used, unused): (Vec<_>, Vec<_>) = snapshot.parts.iter().partition(chosen);
        if used.is_empty() || !used.iter().map(|part| part.number).eq(numbers.iter().copied()) {
            return Err(Error::Invalid(
                "an object needs uploaded parts, in ascending order".into(),
            ));
        }
        let size = used.iter().fold(0, |size, part| part.size.saturating_add(size));
        if size > OBJECT_BYTES_MAX {
            return Err(Error::ObjectTooLarge);
        }
        let (UploadKey { group, id, .. }, gateway) = (snapshot.key, self.gateway());
        let (modified_ms, part_count) = (gateway.wall_ms(), used.len() as u32);
        let entry = Entry { id: *id, size, modified_ms, digests: digests.into(), part_count };
        let body = Body { metadata: std::mem::take(&mut upload.metadata), data: Bytes::new() };
        let brief =
            |part: &&PartRecord| PartRecord { run: None, modified_ms: 0, ..(*part).clone() };
        let origin = Origin { upload, parts: used.iter().map(brief).collect() };
        let batch = snapshot
            .end(batch, Id::random(&gateway.host), &unused)?
            .put(ENTRIES, group, encode(&entry))
            .put(BODIES, group, encode(&body))
            .put(LAYOUTS, group, encode(&runs(&used)?))
            .put(ORIGINS, group, encode(&origin));
        Ok((batch, entry))
    }
}

/// The key's object, if it came from this upload.
async fn completed(table: &Table, key: &UploadKey) -> Result<Option<(Entry, Origin)>, Error> {
    let [Some(entry), Some(origin)] =
        table.get([(ENTRIES, &key.group), (ORIGINS, &key.group)]).await?
    else {
        return Ok(None);
    };
    let entry: Entry = decode(&entry)?;
    Ok(if entry.id == key.id { Some((entry, decode(&origin)?)) } else { None })
}

/// Answers the completion of an upload that has ended.
async fn repeat<E>(
    table: &Table,
    key: &UploadKey,
    assemble: &mut impl FnMut(&Upload, &[Part]) -> Result<Assembly, E>,
) -> Result<Result<ObjectInfo, E>, Error> {
    let (entry, origin) = completed(table, key).await?.ok_or(Error::NoSuchUpload)?;
    let info = entry.info()?;
    match assemble(&origin.upload.upload(key.id)?, &origin.parts(&info)?) {
        Ok(assembly) if assembly.digests.etag != info.digests.etag => Err(Error::NoSuchUpload),
        outcome => Ok(outcome.map(|_| info)),
    }
}
