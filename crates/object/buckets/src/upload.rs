//! Multipart uploads in progress, and their parts.

use std::time::SystemTime;

use bytes::Bytes;
use shoal_table::{Batch, KeyRange, Table};

use crate::format::{Id, PartRecord, Runs, UploadRecord, decode, encode, method_codes};
use crate::limits::PARTS_MAX;
use crate::rows::{self, PARTS, STAMPS, UPLOADS};
use crate::spool::Spool;
use crate::{Bucket, ChecksumAlgorithm, ChecksumKind, Digests, Error, Metadata, Part};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Upload {
    /// Hexadecimal digits.
    pub id: String,
    pub created: SystemTime,
    pub checksum: Option<(ChecksumAlgorithm, ChecksumKind)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartListing {
    pub upload: Upload,
    pub parts: Vec<Part>,
    pub more: bool,
}

/// Where the rows of an upload are.
pub(crate) struct UploadKey {
    pub group: Bytes,
    pub id: Id,
    pub row: Bytes,
}

impl UploadKey {
    pub fn new(key: &[u8], upload_id: &str) -> Result<Self, Error> {
        let group = rows::group(key)?;
        let id = Id::parse(upload_id).ok_or(Error::NoSuchUpload)?;
        Ok(Self { row: rows::with_id(&group, id), group, id })
    }

    /// The first `limit` parts numbered above `after`.
    pub async fn parts(
        &self,
        table: &Table,
        after: u32,
        limit: usize,
    ) -> Result<Vec<PartRecord>, Error> {
        let range = KeyRange::prefix(&self.row).after(&rows::part(&self.row, after));
        let (mut scan, mut parts) = (table.scan(PARTS, range, limit), Vec::new());
        while parts.len() < limit
            && let Some((_, stored)) = scan.next().await?
        {
            parts.push(decode(&stored)?);
        }
        Ok(parts)
    }

    async fn read(&self, table: &Table) -> Result<(Upload, Bytes), Error> {
        let [stored] = table.get([(UPLOADS, &self.row)]).await?;
        let stored = stored.ok_or(Error::NoSuchUpload)?;
        Ok((decode::<UploadRecord>(&stored)?.upload(self.id)?, stored))
    }
}

impl Bucket {
    pub async fn create_upload(
        &self,
        key: &[u8],
        metadata: Metadata,
        checksum: Option<(ChecksumAlgorithm, ChecksumKind)>,
    ) -> Result<Upload, Error> {
        metadata.check()?;
        let (created_ms, (algorithm, kind)) = (self.gateway().wall_ms(), method_codes(checksum));
        let record = UploadRecord { created_ms, algorithm, kind, metadata: metadata.into() };
        let id = Id::timed(&self.gateway().host, created_ms);
        let create =
            Batch::new().put(UPLOADS, &rows::with_id(&rows::group(key)?, id), encode(&record));
        self.with_table(async |table| Ok(table.apply(&create).await?)).await?;
        record.upload(id)
    }

    pub async fn upload(&self, key: &[u8], upload_id: &str) -> Result<Upload, Error> {
        let key = UploadKey::new(key, upload_id)?;
        Ok(self.with_table(async |table| key.read(table).await).await?.0)
    }

    /// Starts a part. Also returns the upload.
    pub async fn part_writer(
        &self,
        key: &[u8],
        upload_id: &str,
        number: u32,
        size_hint: Option<u64>,
    ) -> Result<(Upload, PartWriter), Error> {
        if !(1..=PARTS_MAX).contains(&number) {
            return Err(Error::Invalid(format!("parts are numbered from 1 to {PARTS_MAX}")));
        }
        let key = UploadKey::new(key, upload_id)?;
        let (upload, stored_upload) = self.with_table(async |table| key.read(table).await).await?;
        let spool = Spool::new(self.clone(), key.group.clone(), size_hint);
        Ok((upload, PartWriter { spool, key, stored_upload, number }))
    }

    /// The first `limit` parts numbered above `after`.
    pub async fn list_parts(
        &self,
        key: &[u8],
        upload_id: &str,
        after: u32,
        limit: usize,
    ) -> Result<PartListing, Error> {
        let (key, limit) = (UploadKey::new(key, upload_id)?, limit.min(PARTS_MAX as usize));
        self.with_table(async |table| {
            let records = key.parts(table, after, limit + 1).await?;
            // If the upload is there afterwards, the parts were not cut short by its end.
            let (upload, _) = key.read(table).await?;
            let parts =
                records.iter().take(limit).map(PartRecord::part).collect::<Result<_, _>>()?;
            Ok(PartListing { upload, parts, more: records.len() > limit })
        })
        .await
    }
}

/// A part being written. Dropping it stores nothing, and frees what it wrote.
pub struct PartWriter {
    spool: Spool,
    key: UploadKey,
    stored_upload: Bytes,
    number: u32,
}

impl PartWriter {
    /// Waits while several blobs are in flight. If it fails or is dropped, so does the commit.
    pub async fn write(&mut self, data: Bytes) -> Result<(), Error> {
        self.spool.write(data).await
    }

    /// Replaces any part of the same number.
    pub async fn commit(self, digests: Digests) -> Result<Part, Error> {
        digests.check()?;
        let Self { spool, key, stored_upload, number } = self;
        let (run, modified_ms) = (spool.run(), spool.bucket.gateway().wall_ms());
        let record = PartRecord {
            number,
            size: run.size,
            digests: digests.into(),
            run: Some(run.id),
            modified_ms,
        };
        let row = rows::part(&key.row, number);
        let mut may_guess = true;
        let plan = async |table: &Table| {
            let [upload, old] = if std::mem::take(&mut may_guess) {
                [Some(stored_upload.clone()), None]
            } else {
                table.get([(UPLOADS, &key.row), (PARTS, &row)]).await?
            };
            // The stamp is written blindly, so that parts do not conflict with one another.
            let batch = Batch::new()
                .check(UPLOADS, &key.row, Some(upload.ok_or(Error::NoSuchUpload)?))
                .check(PARTS, &row, old.clone())
                .put(PARTS, &row, encode(&record))
                .put(STAMPS, &key.row, encode(&run.id));
            let Some(old) = old else { return Ok(batch) };
            let old = decode::<PartRecord>(&old)?.blobs()?;
            Ok(rows::queue(batch, &key.group, old.id, &Runs::from(vec![old])))
        };
        spool.commit(plan).await?;
        record.part()
    }
}
