//! Starting a multipart upload, listing its parts, and giving it up.

use http::{HeaderMap, HeaderValue, StatusCode};
use shoal_buckets::limits::PARTS_MAX;
use shoal_buckets::{ChecksumAlgorithm, ChecksumKind, Upload};

use super::Call;
use super::list::{Encoding, page_size};
use crate::error::{Code, Error, Result};
use crate::request::Headers;
use crate::response::{self, Response};
use crate::xml::Document;
use crate::{checksum, metadata, time};

fn bad_part_number() -> Error {
    Code::InvalidArgument.because(format!("partNumber must be from 1 to {PARTS_MAX}"))
}

/// How the finished object's checksum is to be made, if the client says.
fn checksum_method(headers: &HeaderMap) -> Result<Option<(ChecksumAlgorithm, ChecksumKind)>> {
    use ChecksumKind::{Composite, FullObject};
    let algorithm = headers.text(checksum::ALGORITHM_HEADER)?.map(checksum::named).transpose()?;
    let why = match (algorithm, checksum::kind_in_headers(headers)?) {
        (None, None) => return Ok(None),
        (None, Some(_)) => "x-amz-checksum-type needs x-amz-checksum-algorithm",
        (Some(ChecksumAlgorithm::Crc64Nvme), Some(Composite)) => "a CRC64NVME is never COMPOSITE",
        (Some(it), Some(FullObject)) if !checksum::is_crc(it) => "only a CRC can be FULL_OBJECT",
        (Some(it @ ChecksumAlgorithm::Crc64Nvme), _) => return Ok(Some((it, FullObject))),
        (Some(it), kind) => return Ok(Some((it, kind.unwrap_or(Composite)))),
    };
    Err(Code::InvalidRequest.because(why))
}

impl Call<'_> {
    pub(super) fn upload_id(&self) -> &str {
        self.target.query.text("uploadId")
    }

    pub(super) fn part_number(&self) -> Result<Option<u32>> {
        let parse = |text| {
            let number = crate::request::number(text).and_then(|it| u32::try_from(it).ok());
            number.filter(|number| (1..=PARTS_MAX).contains(number)).ok_or_else(bad_part_number)
        };
        self.target.query.get("partNumber").map(parse).transpose()
    }

    pub(super) fn required_part_number(&self) -> Result<u32> {
        self.part_number()?.ok_or_else(bad_part_number)
    }

    pub(super) async fn create_upload(&self) -> Result<Response> {
        let (metadata, method) =
            (metadata::from_headers(self.headers)?, checksum_method(self.headers)?);
        let upload = self.bucket().await?.create_upload(self.key(), metadata, method).await?;
        let mut document = Document::new("InitiateMultipartUploadResult");
        document
            .text("Bucket", self.target.bucket())
            .prose("Key", self.target.key())
            .text("UploadId", &upload.id);
        let mut response = response::xml(document);
        if let Some((algorithm, kind)) = method {
            let name = HeaderValue::from_static(checksum::name(algorithm));
            response.headers_mut().insert(checksum::ALGORITHM_HEADER, name);
            checksum::put_kind_header(response.headers_mut(), kind);
        }
        Ok(response)
    }

    pub(super) async fn abort_upload(&self) -> Result<Response> {
        self.bucket().await?.abort_upload(self.key(), self.upload_id()).await?;
        Ok(response::empty(StatusCode::NO_CONTENT))
    }

    pub(super) async fn list_parts(&self) -> Result<Response> {
        let query = &self.target.query;
        let (limit, encoding) = (page_size(query, "max-parts")?, Encoding::of(query)?);
        let after = query.number("part-number-marker")?.unwrap_or(0);
        let bucket = self.bucket().await?;
        let listing = bucket.list_parts(self.key(), self.upload_id(), after, limit).await?;
        let mut document = Document::new("ListPartsResult");
        document.text("Bucket", self.target.bucket()).text("Key", encoding.apply(self.key()));
        encoding.declare(&mut document);
        self.describe_upload(&mut document, &listing.upload);
        document
            .text("PartNumberMarker", after)
            .text("NextPartNumberMarker", listing.parts.last().map_or(after, |part| part.number))
            .text("MaxParts", limit)
            .text("IsTruncated", listing.more && limit > 0);
        for part in &listing.parts {
            document.element("Part", |item| {
                item.text("PartNumber", part.number)
                    .text("LastModified", time::iso(part.modified))
                    .etag(&part.digests.etag)
                    .text("Size", part.size);
                if let Some(checksum) = listing.upload.checksum.and(part.digests.checksum.as_ref())
                {
                    checksum::put_element(item, checksum, 0);
                }
            });
        }
        Ok(response::xml(document))
    }

    pub(super) fn describe_upload(&self, document: &mut Document, upload: &Upload) {
        document
            .text("UploadId", &upload.id)
            .element("Initiator", |initiator| self.identify(initiator))
            .element("Owner", |owner| self.identify(owner))
            .text("StorageClass", "STANDARD");
        if let Some((algorithm, kind)) = upload.checksum {
            document
                .text("ChecksumAlgorithm", checksum::name(algorithm))
                .text("ChecksumType", checksum::kind_name(kind));
        }
    }
}
