//! A request whose signer is known, and its visit to a bucket.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::rc::Rc;

use bytes::Bytes;
use http::HeaderMap;
use shoal_buckets::{Bucket, Profile, VersionId, Versioning};
use shoal_http::Peer;

use crate::auth::Signer;
use crate::error::{Code, Error, Result, VERSION_ID};
use crate::gateway::Gateway;
use crate::payload::{Bound, Expected, Payload};
use crate::request::{Headers, Target};
use crate::response::ascii;
use crate::xml::Document;

#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub gateway: &'a Gateway,
    /// `None` is anonymous.
    pub signer: Option<&'a Signer>,
    pub peer: Peer,
    pub id: &'a str,
    /// The path as it was sent.
    pub resource: &'a str,
    pub target: &'a Target<'a>,
    pub headers: &'a HeaderMap,
}

/// One attempt at a request, under one configuration of its bucket.
pub struct Visit<'a> {
    call: Call<'a>,
    pub bucket: &'a Bucket,
    pub profile: Rc<Profile>,
}

impl<'a> Deref for Visit<'a> {
    type Target = Call<'a>;

    fn deref(&self) -> &Call<'a> {
        &self.call
    }
}

impl<'a> Call<'a> {
    /// Every way into a bucket leads through here. See [`shoal_buckets::Buckets::visit`] for when
    /// `serve` is run again. The header `expected` may name the bucket's owner.
    pub async fn visit_as<T>(
        &self,
        expected: &str,
        mut serve: impl AsyncFnMut(&Visit<'_>) -> Result<T>,
    ) -> Result<T> {
        let buckets = &self.gateway.buckets;
        let attempt = async |bucket: &Bucket| {
            let profile = bucket.profile();
            let owner = &profile.rules.owner;
            if self.headers.text(expected)?.is_some_and(|expected| expected != owner) {
                return Err(Code::AccessDenied.because(format!("{expected} is not the owner")));
            }
            if self.user() != Some(owner)
                && buckets.recent_user(owner).await?.is_some_and(|it| it.is_suspended)
            {
                return Err(Code::AllAccessDisabled.because("the bucket's owner is suspended"));
            }
            serve(&Visit { call: *self, bucket, profile }).await
        };
        buckets.visit(self.target.bucket(), attempt).await
    }

    pub async fn visit<T>(&self, serve: impl AsyncFnMut(&Visit<'_>) -> Result<T>) -> Result<T> {
        self.visit_as("x-amz-expected-bucket-owner", serve).await
    }

    pub fn user(&self) -> Option<&'a str> {
        self.signer.map(|signer| signer.user.id.as_str())
    }

    pub fn signed_in(&self) -> Result<&'a Signer> {
        self.signer.ok_or_else(|| Code::AccessDenied.because("the request is not signed"))
    }

    pub fn key(&self) -> &'a [u8] {
        self.target.key().as_bytes()
    }

    pub fn version(&self) -> Result<Option<VersionId>> {
        self.target.query.get("versionId").map(parse_version).transpose()
    }

    /// The URL that the request was sent to, without its parameters.
    pub fn url(&self) -> String {
        let host = self.headers.get("host").and_then(|host| host.to_str().ok()).unwrap_or_default();
        format!("{}://{host}{}", self.peer.scheme(), self.resource)
    }

    /// A whole, checked body that is meant to be a document.
    pub async fn gather(&self, payload: &mut Payload<'_>, bytes_max: u64) -> Result<Bytes> {
        let bound = Bound(bytes_max, Code::MaxMessageLengthExceeded);
        Ok(payload.whole(&self.gateway.memory, bound, &Expected::new(self.headers)?).await?.0)
    }

    pub async fn names<'i>(&self, ids: impl IntoIterator<Item = &'i str>) -> Result<Names> {
        let mut names = BTreeMap::new();
        for id in ids {
            if !names.contains_key(id) {
                let user = self.gateway.buckets.recent_user(id).await?;
                names.insert(id.to_owned(), user.map(|user| user.display_name.clone()));
            }
        }
        Ok(Names(names))
    }
}

impl Visit<'_> {
    /// Whether answers name this version.
    pub fn shows(&self, version: VersionId) -> bool {
        version != VersionId::NULL || self.profile.configuration().versioning() != Versioning::Off
    }

    pub fn put_version(&self, headers: &mut HeaderMap, version: VersionId) {
        if self.shows(version) {
            headers.insert(VERSION_ID, ascii(version.to_string()));
        }
    }
}

pub fn parse_version(text: &str) -> Result<VersionId, Error> {
    VersionId::parse(text)
        .ok_or_else(|| Code::InvalidArgument.because("Invalid version id specified"))
}

/// The display names of some users. One that has been removed has none.
pub struct Names(BTreeMap<String, Option<String>>);

impl Names {
    pub fn identify(&self, document: &mut Document, id: &str) {
        document.text("ID", id).optional("DisplayName", self.0.get(id).and_then(Option::as_ref));
    }
}
