//! Reading an object, a range of it, or one of its parts.

use std::ops::Range;

use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::{ACCEPT_RANGES, CACHE_CONTROL, CONTENT_LENGTH, CONTENT_RANGE};
use http::header::{ETAG, EXPIRES, LAST_MODIFIED};
use http::{HeaderMap, HeaderValue, StatusCode};
use shoal_access::Action;
use shoal_buckets::{Checksum, Object, ObjectInfo, Part, VersionId};
use shoal_http::Broken;

use super::describe::{STORAGE_CLASS, put_expiration};
use crate::access::Subject;
use crate::call::Visit;
use crate::conditions::{self, Verdict};
use crate::error::{Code, Error, Result};
use crate::request::Headers;
use crate::response::{self, Body, Response, ascii};
use crate::{checksum, lock, metadata, range, time};

/// The bytes that a request wants, and their checksum if one is known.
struct Selection<'a> {
    /// `None` for the whole.
    range: Option<Range<u64>>,
    checksum: Option<&'a Checksum>,
}

impl Visit<'_> {
    pub async fn head_object(&self) -> Result<Response> {
        Ok(self.describe().await?.0)
    }

    pub async fn get_object(&self) -> Result<Response> {
        let (mut response, object, range) = self.describe().await?;
        let length = range.end - range.start;
        let room = self.gateway.memory.room(1, Some(length)).await?;
        let mut reader = object.reader(range);
        // Until the head is sent, a failure can still be an error that the client understands.
        let first = room.lodge(reader.next().await?.unwrap_or_default());
        if first.len() as u64 == length {
            *response.body_mut() = Body::Whole(first);
            return Ok(response);
        }
        let rest = stream::try_unfold((reader, room), async |(mut reader, room)| {
            Ok(reader.next().await?.map(|data| (room.lodge(data), (reader, room))))
        });
        let (resource, id) = (self.resource.to_owned(), self.id.to_owned());
        let rest = rest.map_err(move |error: Error| {
            error.log(&resource, &id);
            Broken
        });
        *response.body_mut() = Body::Stream(stream::iter([Ok(first)]).chain(rest).boxed_local());
        Ok(response)
    }

    /// The answer without its body, and the bytes that belong in that.
    async fn describe(&self) -> Result<(Response, Object, Range<u64>)> {
        let (part_number, range) = (self.part_number()?, self.headers.text("range")?);
        if part_number.is_some() && range.is_some() {
            return Err(Code::InvalidRequest.because("give either Range or partNumber, not both"));
        }
        let (bucket, key, version) = (self.bucket, self.key(), self.version()?);
        let found = async {
            match part_number {
                Some(_) => bucket.version_with_parts(key, version).await,
                None => bucket.version(key, version).await,
            }
        };
        let mut object = self.admit(Action::GetObject, version, found).await?;
        object.unlock(self.reading_key()?.as_ref()).await?;
        object.join(|| self.warden()).await?;
        let parts = &object.parts;
        let info = &object.info;
        let mut headers = HeaderMap::with_capacity(16);
        headers.insert(ETAG, response::etag(&info.digests.etag));
        headers.insert(LAST_MODIFIED, time::http(info.modified));
        metadata::put_headers(&mut headers, &object.metadata);
        self.put_standing(&mut headers, &object, version);
        if self.signer.is_none()
            && self.target.query.iter().any(|(name, _)| name.starts_with("response-"))
        {
            return Err(
                Code::InvalidRequest.because("an anonymous request cannot override headers")
            );
        }
        metadata::override_headers(&mut headers, &self.target.query)?;
        if let Verdict::NotModified(_) = conditions::READ.evaluate(self.headers, info)? {
            return Ok((not_modified(headers), object, 0..0));
        }

        let selection = match (part_number, range) {
            (Some(number), _) => select_part(info, parts, number)?,
            (_, Some(range)) if conditions::range_applies(self.headers, info)? => {
                let range = range::of_read(range, info.size)?;
                let is_whole = range.as_ref().is_none_or(|range| *range == (0..info.size));
                Selection { range, checksum: info.digests.checksum.as_ref().filter(|_| is_whole) }
            }
            _ => Selection { range: None, checksum: info.digests.checksum.as_ref() },
        };
        let mode = self.headers.text("x-amz-checksum-mode")?;
        if let (Some(checksum), Some(whole)) = (selection.checksum, &info.digests.checksum)
            && mode.is_some_and(|mode| mode.eq_ignore_ascii_case("ENABLED"))
        {
            checksum::put_header(&mut headers, checksum, info.part_count);
            checksum::put_kind_header(&mut headers, whole.kind);
        }
        if !parts.is_empty() {
            headers.insert("x-amz-mp-parts-count", info.part_count.into());
        }
        let mut response = response::empty(StatusCode::OK);
        // No Content-Range can describe an empty part.
        if let Some(Range { start, end }) = selection.range.clone().filter(|it| !it.is_empty()) {
            *response.status_mut() = StatusCode::PARTIAL_CONTENT;
            headers
                .insert(CONTENT_RANGE, ascii(format!("bytes {start}-{}/{}", end - 1, info.size)));
        }
        let range = selection.range.unwrap_or(0..info.size);
        headers.insert(ACCEPT_RANGES, HeaderValue::from_static("bytes"));
        headers.insert(CONTENT_LENGTH, (range.end - range.start).into());
        *response.headers_mut() = headers;
        Ok((response, object, range))
    }

    /// The headers on how an object is kept. Some need a right of their own.
    fn put_standing(&self, headers: &mut HeaderMap, object: &Object, version: Option<VersionId>) {
        let Object { info, metadata, .. } = object;
        let subject = Subject { version, existing: Some(metadata), ..self.subject() };
        let may = |action| self.permit_on(action, subject).is_ok();
        self.put_version(headers, info.version);
        self.put_encryption(headers, object.encryption);
        if version.is_none() {
            put_expiration(headers, self.bucket, self.key(), info, &metadata.tags);
        }
        if !info.class.is_empty() {
            headers.insert(STORAGE_CLASS, response::printable(&info.class));
        }
        if !metadata.tags.is_empty() && may(Action::GetObjectTagging) {
            headers.insert("x-amz-tagging-count", metadata.tags.len().into());
        }
        if let Some(retention) = metadata.lock.retention.filter(|_| may(Action::GetObjectRetention))
        {
            lock::put_retention_headers(headers, retention);
        }
        if let Some(is_on) = metadata.lock.legal_hold.filter(|_| may(Action::GetObjectLegalHold)) {
            lock::put_hold_header(headers, is_on);
        }
    }
}

fn not_modified(mut headers: HeaderMap) -> Response {
    let mut response = response::empty(StatusCode::NOT_MODIFIED);
    let kept = [ETAG, LAST_MODIFIED, CACHE_CONTROL, EXPIRES].into_iter();
    response
        .headers_mut()
        .extend(kept.filter_map(|name| Some(name.clone()).zip(headers.remove(name))));
    response
}

/// A finished object's parts count from 1 without gaps. One that was PUT whole has one part.
fn select_part<'a>(info: &'a ObjectInfo, parts: &'a [Part], number: u32) -> Result<Selection<'a>> {
    let place = number as usize - 1;
    let (size, digests) = match parts.get(place) {
        Some(part) => (part.size, &part.digests),
        None if place == 0 => (info.size, &info.digests),
        None => {
            let why = format!("the object's last part is number {}", parts.len().max(1));
            return Err(Code::InvalidPartNumber.because(why));
        }
    };
    let start: u64 = parts[..place].iter().map(|part| part.size).sum();
    Ok(Selection { range: Some(start..start + size), checksum: digests.checksum.as_ref() })
}
