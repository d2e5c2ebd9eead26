//! Copying an object into another, or into a part.

use std::ops::Range;
use std::time::SystemTime;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use shoal_buckets::{ChecksumAlgorithm, Digests, Object, Reader};
use shoal_io::Host;

use super::Call;
use crate::checksum::{self, Digester};
use crate::conditions::{self, Verdict};
use crate::error::{Code, Error, Result};
use crate::gateway::Room;
use crate::limits::PIECE_BYTES_MAX;
use crate::request::{Headers, decode_path};
use crate::response::{self, Body, Response};
use crate::xml::{DECLARATION, Document};
use crate::{metadata, range, time};

/// Hashing this much takes under a millisecond. Then the reactor's other work gets a turn.
const HASHED_AT_ONCE_BYTES: usize = 256 << 10;

/// Bytes on their way from one object to another.
struct Transfer {
    host: Host,
    reader: Reader,
    length: u64,
    _room: Room,
}

impl Transfer {
    async fn pour(
        &mut self,
        algorithm: ChecksumAlgorithm,
        mut sink: impl AsyncFnMut(Bytes) -> Result<(), shoal_buckets::Error>,
    ) -> Result<Digests> {
        let mut digester = Digester::new(algorithm);
        while let Some(data) = self.reader.next().await? {
            sink(data.clone()).await?;
            for slice in data.chunks(HASHED_AT_ONCE_BYTES) {
                digester.update(slice);
                self.host.yield_now().await;
            }
        }
        Ok(digester.finish())
    }
}

fn result(root: &'static str, modified: SystemTime, digests: &Digests) -> Document {
    let mut document = Document::new(root);
    document.text("LastModified", time::iso(modified)).etag(&digests.etag);
    document
}

impl Call<'_> {
    pub(super) async fn copy_object(&self) -> Result<Response> {
        let new_metadata = match self.headers.text("x-amz-metadata-directive")? {
            None | Some("COPY") => None,
            Some("REPLACE") => Some(metadata::from_headers(self.headers)?),
            Some(_) => {
                let why = "x-amz-metadata-directive must be COPY or REPLACE";
                return Err(Code::InvalidArgument.because(why));
            }
        };
        let chosen =
            self.headers.text(checksum::ALGORITHM_HEADER)?.map(checksum::named).transpose()?;
        let (condition, bucket) = (conditions::of_write(self.headers)?, self.bucket().await?);
        let (source_path, source) = self.source().await?;
        let changes_nothing = new_metadata.is_none()
            && chosen.is_none()
            && !self.headers.contains_key("x-amz-storage-class");
        if changes_nothing && source_path == self.target.path[1..] {
            let why = "copying an object to itself needs x-amz-metadata-directive: REPLACE";
            return Err(Code::InvalidRequest.because(why));
        }
        let inherited = source.info.digests.checksum.as_ref().map(|checksum| checksum.algorithm);
        let algorithm = chosen.or(inherited).unwrap_or(checksum::DEFAULT);
        let mut transfer = self.transfer(&source, 0..source.info.size).await?;
        let mut writer = bucket.writer(self.key(), Some(transfer.length))?;
        let metadata = new_metadata.unwrap_or(source.metadata);
        self.answer_patiently(async move {
            let digests = transfer.pour(algorithm, async |data| writer.write(data).await).await?;
            let info = writer.commit(digests, metadata, &condition).await?;
            let mut document = result("CopyObjectResult", info.modified, &info.digests);
            if let Some(checksum) = &info.digests.checksum {
                checksum::put_element(&mut document, checksum, 0);
                document.text("ChecksumType", checksum::kind_name(checksum.kind));
            }
            Ok(document)
        })
        .await
    }

    pub(super) async fn upload_part_copy(&self) -> Result<Response> {
        let (number, bucket) = (self.required_part_number()?, self.bucket().await?);
        let (_, source) = self.source().await?;
        let range = match self.headers.text("x-amz-copy-source-range")? {
            Some(header) => range::of_copy(header, source.info.size)?,
            None => 0..source.info.size,
        };
        let mut transfer = self.transfer(&source, range).await?;
        let (upload, mut writer) =
            bucket.part_writer(self.key(), self.upload_id(), number, Some(transfer.length)).await?;
        let algorithm = upload.checksum.map_or(checksum::DEFAULT, |(algorithm, _)| algorithm);
        self.answer_patiently(async move {
            let digests = transfer.pour(algorithm, async |data| writer.write(data).await).await?;
            let part = writer.commit(digests).await?;
            let mut document = result("CopyPartResult", part.modified, &part.digests);
            if let Some(checksum) = upload.checksum.and(part.digests.checksum) {
                checksum::put_element(&mut document, &checksum, 0);
            }
            Ok(document)
        })
        .await
    }

    /// The source as `BUCKET/KEY`, and its object, which meets the request's conditions.
    async fn source(&self) -> Result<(String, Object)> {
        let header = self.headers.text("x-amz-copy-source")?.unwrap_or_default();
        if header.contains("?versionId=") {
            return Err(Error::not_built("copying a version"));
        }
        let invalid = || {
            Code::InvalidArgument.because("x-amz-copy-source must be BUCKET/KEY, percent-encoded")
        };
        let path = decode_path(header).map_err(|_| invalid())?;
        let path = path.strip_prefix('/').unwrap_or(&path);
        let names =
            path.split_once('/').filter(|(bucket, key)| !bucket.is_empty() && !key.is_empty());
        let (bucket, key) = names.ok_or_else(invalid)?;
        let object = self.open(bucket).await?.object(key.as_bytes()).await?;
        match conditions::COPY_SOURCE.evaluate(self.headers, &object.info)? {
            Verdict::Proceed => Ok((path.into(), object)),
            Verdict::NotModified(name) => Err(conditions::failed(name)),
        }
    }

    async fn transfer(&self, source: &Object, range: Range<u64>) -> Result<Transfer> {
        let length = range.end - range.start;
        if length > PIECE_BYTES_MAX {
            let why = format!("one request copies at most {PIECE_BYTES_MAX} bytes; copy in parts");
            return Err(Code::InvalidRequest.because(why));
        }
        let _room = self.gateway.room(2, Some(length)).await?;
        Ok(Transfer {
            host: self.gateway.host.clone(),
            reader: source.reader(range),
            length,
            _room,
        })
    }

    /// Like AWS, answers a long copy with 200 and spaces until it ends. The document that follows may
    /// then be an error, which the SDKs look for.
    async fn answer_patiently(
        &self,
        copy: impl Future<Output = Result<Document>> + 'static,
    ) -> Result<Response> {
        let (host, mut copy) = (self.gateway.host.clone(), copy.boxed_local());
        let silence_max = self.gateway.limits.copy_silence_max;
        if let Ok(outcome) = host.timeout(silence_max, &mut copy).await {
            return outcome.map(response::xml);
        }
        let (resource, id) = (self.resource.to_owned(), self.id.to_owned());
        let ending = copy.map(move |outcome| {
            let document = outcome.unwrap_or_else(|error| {
                error.log(&resource, &id);
                error.document(&resource, &id)
            });
            document.finish().slice(DECLARATION.len()..)
        });
        let rest = stream::unfold(Some((host, ending)), move |state| async move {
            let (host, mut ending) = state?;
            Some(match host.timeout(silence_max, &mut ending).await {
                Ok(document) => (document, None),
                Err(_) => (Bytes::from_static(b" "), Some((host, ending))),
            })
        });
        let body = stream::iter([Bytes::from_static(DECLARATION.as_bytes())]).chain(rest);
        Ok(response::xml_body(Body::Stream(body.map(Ok).boxed_local())))
    }
}
