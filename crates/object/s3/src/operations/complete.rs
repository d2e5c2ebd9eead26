//! Completing a multipart upload: holding the client's list of parts against those that are stored.

use http::HeaderMap;
use md5::{Digest, Md5};
use shoal_buckets::{Assembly, Checksum, ChecksumAlgorithm, ChecksumKind, Digests, Part, Upload};

use super::describe::put_fate;
use crate::call::Visit;
use crate::error::{Code, Result};
use crate::limits::XML_BYTES_MAX;
use crate::payload::{Bound, Expected, Payload};
use crate::request::{Headers, number};
use crate::response::{self, Response};
use crate::xml::{Document, Element, malformed};
use crate::{checksum, conditions, encryption};

/// What the client says of the object.
struct Manifest<'a> {
    parts: Vec<Listed<'a>>,
    size: Option<u64>,
    checksum: Option<(ChecksumAlgorithm, &'a str)>,
    kind: Option<ChecksumKind>,
}

struct Listed<'a> {
    number: u64,
    etag: &'a str,
    checksums: Vec<(ChecksumAlgorithm, &'a str)>,
}

impl Visit<'_> {
    pub(super) async fn complete_upload(&self, payload: &mut Payload<'_>) -> Result<Response> {
        // An upload that is gone may have been completed by an earlier copy of this request.
        let open = match self.open_upload().await {
            Err(error) if error.code == Code::NoSuchUpload => None,
            open => Some(open?),
        };
        // As on AWS, a client's key is needed only if the upload has a checksum.
        let key = self.customer_key(encryption::OWN)?;
        if let Some(open) =
            open.as_ref().filter(|open| key.is_some() || open.upload.checksum.is_some())
        {
            open.check_key(key.as_ref()).await?;
        }
        let (condition, bucket) = (conditions::of_write(self.headers)?, self.bucket);
        let (bound, expected) = (
            Bound(XML_BYTES_MAX, Code::MaxMessageLengthExceeded),
            Expected::md5_only(self.headers)?,
        );
        let (body, _) = payload.whole(&self.gateway.memory, bound, &expected).await?;
        let request = Element::parse(&body, "CompleteMultipartUpload")?;
        let manifest = Manifest::new(&request, self.headers)?;
        let part_bytes_min = self.gateway.options.limits.part_bytes_min;
        let mut encrypted = None;
        let assemble = |upload: &Upload, parts: &[Part]| {
            encrypted = upload.encryption;
            manifest.assemble(upload, parts, part_bytes_min)
        };
        let info =
            bucket.complete_upload(self.key(), self.upload_id(), &condition, assemble).await?;

        let mut document = Document::new("CompleteMultipartUploadResult");
        document
            .text("Location", self.url())
            .text("Bucket", self.target.bucket())
            .prose("Key", self.target.key())
            .etag(&info.digests.etag);
        if let Some(checksum) = &info.digests.checksum {
            checksum::put_element(&mut document, checksum, info.part_count);
            document.text("ChecksumType", checksum::kind_name(checksum.kind));
        }
        let mut response = response::xml(document);
        self.put_encryption(response.headers_mut(), encrypted);
        let tags = open.map(|open| open.metadata().tags).unwrap_or_default();
        put_fate(response.headers_mut(), bucket, self.key(), &info, &tags);
        Ok(response)
    }
}

impl<'a> Listed<'a> {
    fn new(part: &'a Element) -> Result<Self> {
        let algorithm = |name: &str| name.strip_prefix("Checksum").and_then(checksum::parse);
        // Some clients send back all that ListParts told them.
        let is_plain = |name: &str| matches!(name, "PartNumber" | "ETag" | "Size" | "LastModified");
        part.only(|name| is_plain(name) || algorithm(name).is_some())?;
        let checksums = part.children.iter().filter(|child| !child.text.is_empty());
        Ok(Self {
            number: number(part.required("PartNumber")?.trim_ascii())
                .ok_or_else(|| malformed("a part's number is not a number"))?,
            etag: conditions::bare(part.required("ETag")?),
            checksums: checksums
                .filter_map(|child| Some((algorithm(&child.name)?, child.text.trim_ascii())))
                .collect(),
        })
    }

    fn find<'p>(&self, stored: &'p [Part]) -> Result<&'p Part> {
        let invalid = |why| {
            let error = Code::InvalidPart.because(format!("part {} {why}", self.number));
            error.detail("PartNumber", self.number)
        };
        let place = stored.binary_search_by_key(&self.number, |part| part.number.into());
        let part = &stored[place.map_err(|_| invalid("has not been uploaded"))?];
        if !part.digests.etag.eq_ignore_ascii_case(self.etag) {
            return Err(invalid("has another ETag"));
        }
        let is_right = |(algorithm, text): &(ChecksumAlgorithm, &str)| {
            let stored = part.digests.checksum.as_ref();
            stored.is_some_and(|it| it.algorithm == *algorithm && checksum::text(it, 0) == *text)
        };
        if self.checksums.iter().all(is_right) {
            Ok(part)
        } else {
            Err(invalid("has another checksum"))
        }
    }
}

impl<'a> Manifest<'a> {
    fn new(request: &'a Element, headers: &'a HeaderMap) -> Result<Self> {
        request.only(|name| name == "Part")?;
        let parts: Vec<_> = request.all("Part").map(Listed::new).collect::<Result<_>>()?;
        if parts.is_empty() {
            return Err(malformed("it names no parts"));
        }
        if !parts.is_sorted_by(|a, b| a.number < b.number) {
            return Err(Code::InvalidPartOrder.because("the parts must be in ascending order"));
        }
        Ok(Self {
            parts,
            size: headers.number("x-amz-mp-object-size")?,
            checksum: checksum::in_headers(headers)?,
            kind: checksum::kind_in_headers(headers)?,
        })
    }

    fn assemble(&self, upload: &Upload, stored: &[Part], part_bytes_min: u64) -> Result<Assembly> {
        let parts: Vec<_> = self.parts.iter().map(|it| it.find(stored)).collect::<Result<_>>()?;
        if let Some(part) = parts[..parts.len() - 1].iter().find(|it| it.size < part_bytes_min) {
            let why = format!("every part but the last has at least {part_bytes_min} bytes");
            return Err(Code::EntityTooSmall.because(why).detail("PartNumber", part.number));
        }
        let size: u64 = parts.iter().map(|part| part.size).sum();
        if self.size.is_some_and(|claimed| claimed != size) {
            let why = format!("the parts have {size} bytes, which is not x-amz-mp-object-size");
            return Err(Code::InvalidRequest.because(why));
        }
        let mut md5 = Md5::new();
        for part in &parts {
            md5.update(hex::decode(&part.digests.etag).map_err(|_| {
                Code::InvalidPart.because(format!("part {} has no MD5", part.number))
            })?);
        }
        let etag = format!("{}-{}", hex::encode(md5.finalize()), parts.len());
        let digests = Digests { etag, checksum: self.checksum(upload, &parts)? };
        Ok(Assembly { numbers: parts.iter().map(|part| part.number).collect(), digests })
    }

    fn checksum(&self, upload: &Upload, parts: &[&Part]) -> Result<Option<Checksum>> {
        let method = upload.checksum.or_else(|| self.implied_method(parts[0]));
        let computed =
            method.and_then(|(algorithm, kind)| checksum::of_parts(algorithm, kind, parts));
        if self.kind.is_some_and(|kind| computed.as_ref().is_none_or(|it| it.kind != kind)) {
            return Err(Code::BadDigest.because("x-amz-checksum-type is not the upload's"));
        }
        let Some((algorithm, claimed)) = self.checksum else { return Ok(computed) };
        let name = checksum::name(algorithm);
        let computed = computed.filter(|it| it.algorithm == algorithm).ok_or_else(|| {
            Code::InvalidRequest.because(format!("the parts were not all uploaded with {name}"))
        })?;
        let text = checksum::text(&computed, parts.len() as u32);
        // The count of parts may be left off.
        if claimed != text && Some(claimed) != text.split('-').next() {
            return Err(Code::BadDigest.because(format!("the parts do not match the {name}")));
        }
        Ok(Some(computed))
    }

    /// An upload that chose no checksum gets the best that its parts' own checksums can give.
    fn implied_method(&self, first: &Part) -> Option<(ChecksumAlgorithm, ChecksumKind)> {
        let algorithm = first.digests.checksum.as_ref()?.algorithm;
        let claims_composite = self.checksum.is_some_and(|(_, text)| text.contains('-'));
        let natural = if checksum::is_crc(algorithm) && !claims_composite {
            ChecksumKind::FullObject
        } else {
            ChecksumKind::Composite
        };
        Some((algorithm, self.kind.unwrap_or(natural)))
    }
}
