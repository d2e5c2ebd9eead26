//! Listing a bucket's objects, its versions and its uploads.

use std::fmt::{self, Display};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use percent_encoding::percent_encode;
use shoal_access::Action;
use shoal_buckets::{ListQuery, Listing, ObjectInfo, Version};

use super::describe::class_name;
use crate::call::{Names, Visit, parse_version};
use crate::error::{Code, Result};
use crate::limits::PAGE_ITEMS_MAX;
use crate::request::{PATH_ESCAPED, Query};
use crate::response::{self, Response};
use crate::xml::Document;
use crate::{checksum, time};

/// How keys are written in an answer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Encoding {
    Plain,
    Url,
}

impl Encoding {
    pub fn of(query: &Query<'_>) -> Result<Self> {
        match query.text("encoding-type") {
            "" => Ok(Self::Plain),
            name if name.eq_ignore_ascii_case("url") => Ok(Self::Url),
            _ => Err(Code::InvalidArgument.because("encoding-type must be url")),
        }
    }

    /// A space becomes `%20`, which reads the same whether or not a client decodes `+`.
    pub fn apply(self, key: &(impl AsRef<[u8]> + ?Sized)) -> impl Display {
        fmt::from_fn(move |f| match self {
            Self::Plain => f.write_str(&String::from_utf8_lossy(key.as_ref())),
            Self::Url => percent_encode(key.as_ref(), PATH_ESCAPED).fmt(f),
        })
    }

    pub fn declare(self, document: &mut Document) {
        document.optional("EncodingType", (self == Self::Url).then_some("url"));
    }
}

/// The size of a page, by the parameter of this name.
pub(super) fn page_size(query: &Query<'_>, name: &str) -> Result<usize> {
    Ok(query.number(name)?.map_or(PAGE_ITEMS_MAX, |size| PAGE_ITEMS_MAX.min(size as usize)))
}

/// What the listings have in common.
struct Page {
    query: ListQuery,
    encoding: Encoding,
}

impl Page {
    fn new(query: &Query<'_>, size_name: &str, after: &[u8]) -> Result<Self> {
        let bytes = |name| Bytes::copy_from_slice(query.text(name).as_bytes());
        let (prefix, delimiter) = (bytes("prefix"), bytes("delimiter"));
        let (after, limit) = (Bytes::copy_from_slice(after), page_size(query, size_name)?);
        let encoding = Encoding::of(query)?;
        Ok(Self { query: ListQuery { prefix, delimiter, after, limit }, encoding })
    }

    fn finish<T>(
        &self,
        mut document: Document,
        listing: &Listing<T>,
        item_name: impl Fn(&T) -> &'static str,
        describe: impl Fn(&mut Document, &T),
    ) -> Response {
        let Self { query: ListQuery { prefix, delimiter, .. }, encoding } = self;
        document
            .text("Prefix", encoding.apply(prefix))
            .optional("Delimiter", (!delimiter.is_empty()).then(|| encoding.apply(delimiter)))
            .text("IsTruncated", listing.next.is_some());
        encoding.declare(&mut document);
        for (key, item) in &listing.items {
            document
                .element(item_name(item), |it| describe(it.text("Key", encoding.apply(key)), item));
        }
        for prefix in &listing.common_prefixes {
            document.element("CommonPrefixes", |item| {
                item.text("Prefix", encoding.apply(prefix));
            });
        }
        response::xml(document)
    }
}

fn describe_object(item: &mut Document, info: &ObjectInfo) {
    item.text("LastModified", time::iso(info.modified)).etag(&info.digests.etag);
    if let Some(checksum) = &info.digests.checksum {
        item.text("ChecksumAlgorithm", checksum::name(checksum.algorithm))
            .text("ChecksumType", checksum::kind_name(checksum.kind));
    }
    item.text("Size", info.size).text("StorageClass", class_name(&info.class));
}

impl Visit<'_> {
    pub(super) async fn list_objects(&self) -> Result<Response> {
        self.permit(Action::ListBucket)?;
        let marker = self.target.query.text("marker");
        let page = Page::new(&self.target.query, "max-keys", marker.as_bytes())?;
        let listing = self.bucket.list(&page.query).await?;
        let names = self.owners(listing.items.iter().map(|(_, info)| info)).await?;
        let mut document = Document::new("ListBucketResult");
        document
            .text("Name", self.target.bucket())
            .text("Marker", page.encoding.apply(marker))
            .optional("NextMarker", listing.next.as_ref().map(|key| page.encoding.apply(key)))
            .text("MaxKeys", page.query.limit);
        Ok(page.finish(
            document,
            &listing,
            |_| "Contents",
            |item, info| {
                describe_object(item, info);
                item.element("Owner", |it| names.identify(it, self.profile.owner_of(&info.owner)));
            },
        ))
    }

    pub(super) async fn list_objects_v2(&self) -> Result<Response> {
        self.permit(Action::ListBucket)?;
        let query = &self.target.query;
        if query.text("list-type") != "2" {
            return Err(Code::InvalidArgument.because("list-type must be 2"));
        }
        // A token is the last key or common prefix of the page before.
        let after = match query.text("continuation-token") {
            "" => query.text("start-after").into(),
            token => BASE64_URL_SAFE_NO_PAD.decode(token).map_err(|_| {
                Code::InvalidArgument.because("the continuation token is not from a listing")
            })?,
        };
        let page = Page::new(query, "max-keys", &after)?;
        let listing = self.bucket.list(&page.query).await?;
        let next = listing.next.as_ref().map(|key| BASE64_URL_SAFE_NO_PAD.encode(key));
        let mut document = Document::new("ListBucketResult");
        document
            .text("Name", self.target.bucket())
            .optional("StartAfter", query.get("start-after").map(|key| page.encoding.apply(key)))
            .optional("ContinuationToken", query.get("continuation-token"))
            .optional("NextContinuationToken", next)
            .text("KeyCount", listing.items.len() + listing.common_prefixes.len())
            .text("MaxKeys", page.query.limit);
        let wants_owner = query.text("fetch-owner").eq_ignore_ascii_case("true");
        let names =
            self.owners(listing.items.iter().map(|(_, info)| info).filter(|_| wants_owner)).await?;
        Ok(page.finish(
            document,
            &listing,
            |_| "Contents",
            |item, info| {
                describe_object(item, info);
                if wants_owner {
                    item.element("Owner", |it| {
                        names.identify(it, self.profile.owner_of(&info.owner))
                    });
                }
            },
        ))
    }

    pub(super) async fn list_versions(&self) -> Result<Response> {
        self.permit(Action::ListBucketVersions)?;
        let query = &self.target.query;
        let (key_marker, id_marker) = (query.text("key-marker"), query.text("version-id-marker"));
        let page = Page::new(query, "max-keys", key_marker.as_bytes())?;
        let after_version =
            Some(id_marker).filter(|id| !id.is_empty()).map(parse_version).transpose()?;
        if after_version.is_some() && key_marker.is_empty() {
            return Err(Code::InvalidArgument.because("version-id-marker needs key-marker"));
        }
        let listing = self.bucket.list_versions(&page.query, after_version).await?;
        let names = self.owners(listing.items.iter().map(|(_, version)| &version.info)).await?;
        let mut document = Document::new("ListVersionsResult");
        document
            .text("Name", self.target.bucket())
            .text("KeyMarker", page.encoding.apply(key_marker))
            .text("VersionIdMarker", id_marker)
            .text("MaxKeys", page.query.limit);
        if let Some(next) = &listing.next {
            // The page may end in a common prefix instead.
            let last = listing.items.last().filter(|(key, _)| key == next);
            document
                .text("NextKeyMarker", page.encoding.apply(next))
                .optional("NextVersionIdMarker", last.map(|(_, version)| version.info.version));
        }
        let name =
            |version: &Version| if version.info.is_marker { "DeleteMarker" } else { "Version" };
        Ok(page.finish(document, &listing, name, |item, Version { info, is_latest }| {
            item.text("VersionId", info.version).text("IsLatest", is_latest);
            if info.is_marker {
                item.text("LastModified", time::iso(info.modified));
            } else {
                describe_object(item, info);
            }
            item.element("Owner", |it| names.identify(it, self.profile.owner_of(&info.owner)));
        }))
    }

    async fn owners<'i>(&'i self, objects: impl Iterator<Item = &'i ObjectInfo>) -> Result<Names> {
        self.names(objects.map(|info| self.profile.owner_of(&info.owner))).await
    }

    pub(super) async fn list_uploads(&self) -> Result<Response> {
        self.permit(Action::ListBucketMultipartUploads)?;
        let query = &self.target.query;
        let (key_marker, id_marker) = (query.text("key-marker"), query.text("upload-id-marker"));
        let page = Page::new(query, "max-uploads", key_marker.as_bytes())?;
        let after_upload = Some(id_marker).filter(|id| !id.is_empty() && !key_marker.is_empty());
        let listing = self.bucket.list_uploads(&page.query, after_upload).await?;
        let names =
            self.names(listing.items.iter().flat_map(|(_, upload)| self.people_of(upload))).await?;
        let mut document = Document::new("ListMultipartUploadsResult");
        document
            .text("Bucket", self.target.bucket())
            .text("KeyMarker", page.encoding.apply(key_marker))
            .text("UploadIdMarker", id_marker)
            .text("MaxUploads", page.query.limit);
        if let Some(next) = &listing.next {
            // The page may end in a common prefix instead.
            let last = listing.items.last().filter(|(key, _)| key == next);
            document
                .text("NextKeyMarker", page.encoding.apply(next))
                .text("NextUploadIdMarker", last.map_or("", |(_, upload)| &upload.id));
        }
        Ok(page.finish(
            document,
            &listing,
            |_| "Upload",
            |item, upload| {
                self.describe_upload(item, upload, &names);
                item.text("Initiated", time::iso(upload.created));
            },
        ))
    }
}
