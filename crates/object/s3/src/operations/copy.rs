//! Copying an object into another, or into a part.

use std::ops::Range;
use std::time::SystemTime;

use bytes::Bytes;
use http::HeaderMap;
use shoal_access::Action;
use shoal_buckets::{ChecksumAlgorithm, Condition, Digests, Error as Refusal, Object, Reader};
use shoal_buckets::{Secrecy, VersionId, Versioning};
use shoal_http::Room;
use shoal_io::Host;

use super::describe::{STORAGE_CLASS, put_fate};
use crate::access::Subject;
use crate::call::{Call, Visit, parse_version};
use crate::checksum::{self, Digester};
use crate::conditions::{self, Verdict};
use crate::error::{Code, Result};
use crate::limits::PIECE_BYTES_MAX;
use crate::request::{Headers, Target, decode_path};
use crate::response::{Response, ascii};
use crate::xml::Document;
use crate::{encryption, metadata, range, time};

const OF_METADATA: &str = "x-amz-metadata-directive";
const OF_TAGS: &str = "x-amz-tagging-directive";
/// Hashing this much takes under a millisecond. Then the reactor's other work gets a turn.
const HASHED_AT_ONCE_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Directive {
    Copy,
    Replace,
}

struct Source {
    object: Object,
    /// What the answer says of it.
    headers: HeaderMap,
    kinship: Kinship,
}

/// What the source is to the key that is written.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kinship {
    None,
    Latest,
    Version(VersionId),
}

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

impl Visit<'_> {
    pub(super) async fn copy_object(&self) -> Result<Response> {
        // The answer may outlive the visit.
        self.bucket.confirm().await?;
        let (mut content, directives) =
            (self.content()?, [self.directive(OF_METADATA)?, self.directive(OF_TAGS)?]);
        let chosen =
            self.headers.text(checksum::ALGORITHM_HEADER)?.map(checksum::named).transpose()?;
        let condition = conditions::of_write(self.headers)?;
        // Somebody who may not write learns nothing of the source. Its tags may yet change the verdict.
        if self.profile.rules.policy.is_none() {
            self.permit(Action::PutObject)?;
        }
        let source = self.source(directives[1]).await?;
        if directives[0] == Directive::Copy {
            let is_redirect = |field: &(String, Bytes)| field.0 == metadata::REDIRECT;
            content.headers.retain(is_redirect);
            content.headers.extend(
                source.object.metadata.headers.iter().filter(|it| !is_redirect(it)).cloned(),
            );
            content.user.clone_from(&source.object.metadata.user);
        }
        if directives[1] == Directive::Copy {
            content.tags.clone_from(&source.object.metadata.tags);
        }
        let (metadata, storage) = self.permit_creation(content).await?;
        let mut changing = [STORAGE_CLASS, metadata::REDIRECT, encryption::MANAGED]
            .into_iter()
            .chain(encryption::OWN);
        if source.kinship == Kinship::Latest
            && directives == [Directive::Copy; 2]
            && chosen.is_none()
            && !changing.any(|name| self.headers.contains_key(name))
            && !self.profile.configuration().encrypts
        {
            let why = "copying an object to itself needs x-amz-metadata-directive: REPLACE";
            return Err(Code::InvalidRequest.because(why));
        }
        let pinned = self.pin(&source, &condition).await?;
        let inherited =
            source.object.info.digests.checksum.as_ref().map(|checksum| checksum.algorithm);
        let algorithm = chosen.or(inherited).unwrap_or(checksum::DEFAULT);
        let mut transfer = self.transfer(&source.object, 0..source.object.info.size).await?;
        let mut writer = self.bucket.writer(self.key(), &storage, Some(transfer.length)).await?;
        let mut headers = source.headers;
        self.put_encryption(&mut headers, writer.encryption());
        let secret = if let Secrecy::Customer(key) = storage.secrecy { Some(key) } else { None };
        let (bucket, key) = (self.bucket.clone(), self.key().to_vec());
        self.answer_patiently(headers, async move {
            let digests = transfer.pour(algorithm, async |data| writer.write(data).await).await?;
            let (digests, tags) =
                (encryption::veil(digests, secret.as_ref(), chosen), metadata.tags.clone());
            let info =
                match writer.commit(digests, metadata, pinned.as_ref().unwrap_or(&condition)).await
                {
                    Err(Refusal::PreconditionFailed | Refusal::NoSuchKey) if pinned.is_some() => {
                        let why = "the object changed while it was copied onto itself; try again";
                        return Err(Code::ServiceUnavailable.because(why));
                    }
                    committed => committed?,
                };
            let mut document = result("CopyObjectResult", info.modified, &info.digests);
            if let Some(checksum) = &info.digests.checksum {
                checksum::put_element(&mut document, checksum, 0);
                document.text("ChecksumType", checksum::kind_name(checksum.kind));
            }
            let mut headers = HeaderMap::new();
            put_fate(&mut headers, &bucket, &key, &info, &tags);
            Ok((document, headers))
        })
        .await
    }

    /// If a write to the key would take the source's place, the condition that none overtakes the copy.
    /// The copy would undo it.
    async fn pin(&self, source: &Source, condition: &Condition) -> Result<Option<Condition>> {
        let keeps_null = self.profile.configuration().versioning() == Versioning::Enabled;
        let of_source = || Some(source.object.info.clone());
        let latest = match source.kinship {
            Kinship::Latest => of_source(),
            Kinship::Version(VersionId::NULL) if !keeps_null => {
                match self.bucket.object(self.key()).await {
                    Ok(latest) if latest.info.version != VersionId::NULL => Some(latest.info),
                    Err(Refusal::DeleteMarker(version, _)) if version != VersionId::NULL => None,
                    Ok(_) | Err(Refusal::DeleteMarker(..) | Refusal::NoSuchKey) => of_source(),
                    Err(refusal) => return Err(refusal.into()),
                }
            }
            Kinship::Version(_) | Kinship::None => return Ok(None),
        };
        Ok(Some(condition.pinned_to(latest.as_ref())?))
    }

    pub(super) async fn upload_part_copy(&self) -> Result<Response> {
        let (number, open) = (self.required_part_number()?, self.open_upload().await?);
        let Source { object, mut headers, .. } = self.source(Directive::Replace).await?;
        let range = match self.headers.text("x-amz-copy-source-range")? {
            Some(header) => range::of_copy(header, object.info.size)?,
            None => 0..object.info.size,
        };
        let (mut transfer, key) =
            (self.transfer(&object, range).await?, self.customer_key(encryption::OWN)?);
        let mut writer = open.part_writer(number, key.as_ref(), Some(transfer.length)).await?;
        let chosen = open.upload.checksum.map(|(algorithm, _)| algorithm);
        self.put_encryption(&mut headers, open.upload.encryption);
        self.answer_patiently(headers, async move {
            let algorithm = chosen.unwrap_or(checksum::DEFAULT);
            let digests = transfer.pour(algorithm, async |data| writer.write(data).await).await?;
            let part = writer.commit(encryption::veil(digests, key.as_ref(), chosen)).await?;
            let mut document = result("CopyPartResult", part.modified, &part.digests);
            if let Some(checksum) = chosen.and(part.digests.checksum) {
                checksum::put_element(&mut document, &checksum, 0);
            }
            Ok((document, HeaderMap::new()))
        })
        .await
    }

    fn directive(&self, name: &str) -> Result<Directive> {
        match self.headers.text(name)? {
            None | Some("COPY") => Ok(Directive::Copy),
            Some("REPLACE") => Ok(Directive::Replace),
            Some(_) => {
                Err(Code::InvalidArgument.because(format!("{name} must be COPY or REPLACE")))
            }
        }
    }

    /// The source, which the caller may read and which meets the request's conditions.
    async fn source(&self, tags: Directive) -> Result<Source> {
        let header = self.headers.text("x-amz-copy-source")?.unwrap_or_default();
        let (path, version) =
            header.rsplit_once("?versionId=").map_or((header, None), |(a, b)| (a, Some(b)));
        let version = version.map(parse_version).transpose()?;
        let invalid = || {
            Code::InvalidArgument.because("x-amz-copy-source must be BUCKET/KEY, percent-encoded")
        };
        let path = decode_path(path).map_err(|_| invalid())?;
        let names = path.strip_prefix('/').unwrap_or(&path).split_once('/');
        let (bucket, key) = names
            .filter(|(bucket, key)| !bucket.is_empty() && !key.is_empty())
            .ok_or_else(invalid)?;
        let target = Target::of(bucket, key);
        let read = async |visit: &Visit<'_>| {
            let found = visit.bucket.version(visit.key(), version);
            let mut object = visit.admit(Action::GetObject, version, found).await.map_err(
                |error| match error.code {
                    Code::MethodNotAllowed => {
                        Code::InvalidRequest.because("the source is a delete marker")
                    }
                    Code::NoSuchKey => Code::NoSuchKey.because(error.message),
                    _ => error,
                },
            )?;
            if tags == Directive::Copy && !object.metadata.tags.is_empty() {
                let subject =
                    Subject { version, existing: Some(&object.metadata), ..visit.subject() };
                visit.permit_on(Action::GetObjectTagging, subject)?;
            }
            object.unlock(self.customer_key(encryption::OF_SOURCE)?.as_ref()).await?;
            object.join(|| visit.warden()).await?;
            let mut headers = HeaderMap::new();
            if visit.shows(object.info.version) {
                headers
                    .insert("x-amz-copy-source-version-id", ascii(object.info.version.to_string()));
            }
            let kinship = match version {
                _ if target.path != self.target.path => Kinship::None,
                None => Kinship::Latest,
                Some(version) => Kinship::Version(version),
            };
            Ok(Source { object, headers, kinship })
        };
        let source = Call { target: &target, ..**self }
            .visit_as("x-amz-source-expected-bucket-owner", read)
            .await?;
        match conditions::COPY_SOURCE.evaluate(self.headers, &source.object.info)? {
            Verdict::Proceed => Ok(source),
            Verdict::NotModified(name) => Err(conditions::failed(name)),
        }
    }

    async fn transfer(&self, source: &Object, range: Range<u64>) -> Result<Transfer> {
        let length = range.end - range.start;
        if length > PIECE_BYTES_MAX {
            let why = format!("one request copies at most {PIECE_BYTES_MAX} bytes; copy in parts");
            return Err(Code::InvalidRequest.because(why));
        }
        let _room = self.gateway.memory.room(2, Some(length)).await?;
        Ok(Transfer {
            host: self.gateway.host.clone(),
            reader: source.reader(range),
            length,
            _room,
        })
    }
}
