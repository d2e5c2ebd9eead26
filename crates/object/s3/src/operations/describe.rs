//! What a request says of the object that it makes, and what the answer says of it.

use http::HeaderMap;
use percent_encoding::utf8_percent_encode;
use shoal_access::{Action, Ownership, Verdict};
use shoal_buckets::{Bucket, Metadata, ObjectInfo, STANDARD_CLASS, Storage, Tag, VersionId};

use crate::access::Subject;
use crate::call::Visit;
use crate::error::{Code, Error, Result, VERSION_ID};
use crate::request::{Headers, QUERY_ESCAPED};
use crate::response::ascii;
use crate::{acl, encryption, lock, metadata, tags, time};

pub const STORAGE_CLASS: &str = "x-amz-storage-class";

pub fn class_name(class: &str) -> &str {
    if class.is_empty() { STANDARD_CLASS } else { class }
}

impl Visit<'_> {
    /// The headers, the user's metadata and the tags that the request gives.
    pub(super) fn content(&self) -> Result<Metadata> {
        Ok(Metadata {
            tags: tags::in_headers(self.headers)?,
            ..metadata::from_headers(self.headers)?
        })
    }

    /// Adds the owner, the access list and the lock, if the caller may make such an object.
    pub(super) async fn permit_creation(
        &self,
        mut metadata: Metadata,
    ) -> Result<(Metadata, Storage)> {
        let rules = &self.profile.rules;
        metadata.lock = lock::in_headers(self.headers, self.gateway.host.wall())?;
        let subject = Subject { proposed: Some(&metadata), ..self.subject() };
        self.permit_on(Action::PutObject, subject)?;
        let given = self.acl_in_headers().await?;
        // Whoever makes an object may label it, unless that is forbidden. A lock binds the bucket's owner.
        let is_denied = |action| self.verdict(action, subject) == Verdict::Denied;
        if given.is_some() && is_denied(Action::PutObjectAcl)
            || !metadata.tags.is_empty() && is_denied(Action::PutObjectTagging)
        {
            return Err(Error::denied());
        }
        if metadata.lock.retention.is_some() {
            self.permit_on(Action::PutObjectRetention, subject)?;
        }
        if metadata.lock.legal_hold.is_some() {
            self.permit_on(Action::PutObjectLegalHold, subject)?;
        }

        let hands_over = given.as_ref().is_some_and(|it| it.hands_over_to(&rules.owner));
        let owner = match rules.ownership {
            Ownership::BucketOwnerEnforced if given.is_some() && !hands_over => {
                return Err(acl::not_supported());
            }
            Ownership::BucketOwnerEnforced => &rules.owner,
            Ownership::BucketOwnerPreferred if hands_over => &rules.owner,
            _ => self.user().unwrap_or(&rules.owner),
        };
        if let Some(given) = given {
            metadata.acl = acl::settle(given.acl(owner, &rules.owner)?, owner, rules)?;
        }
        if owner != rules.owner {
            metadata.owner = owner.into();
        }
        let documents = &self.profile.configuration().documents;
        if self.headers.contains_key(encryption::CUSTOMER_ALGORITHM)
            && documents.contains_key(encryption::BLOCKS_CUSTOMER_KEYS)
        {
            return Err(
                Code::AccessDenied.because("the bucket blocks encryption with a client's key")
            );
        }
        let class = self.headers.text(STORAGE_CLASS)?.filter(|class| *class != STANDARD_CLASS);
        Ok((
            metadata,
            Storage { class: class.unwrap_or_default().into(), secrecy: self.secrecy()? },
        ))
    }
}

/// The version of an object that has just been written, and when it will expire.
pub fn put_fate(
    headers: &mut HeaderMap,
    bucket: &Bucket,
    key: &[u8],
    info: &ObjectInfo,
    tags: &[Tag],
) {
    if info.version != VersionId::NULL {
        headers.insert(VERSION_ID, ascii(info.version.to_string()));
    }
    put_expiration(headers, bucket, key, info, tags);
}

pub fn put_expiration(
    headers: &mut HeaderMap,
    bucket: &Bucket,
    key: &[u8],
    info: &ObjectInfo,
    tags: &[Tag],
) {
    if let Some((at, rule)) = bucket.expiry(key, info.size, info.modified, tags) {
        let (date, rule) = (time::http(at), utf8_percent_encode(&rule, QUERY_ESCAPED));
        let date = date.to_str().unwrap_or_default();
        headers.insert(
            "x-amz-expiration",
            ascii(format!("expiry-date=\"{date}\", rule-id=\"{rule}\"")),
        );
    }
}
