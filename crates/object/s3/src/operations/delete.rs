//! Deleting one key or version, or many.

use std::collections::BTreeMap;

use futures_util::{StreamExt, stream};
use shoal_access::{Action, Verdict};
use shoal_buckets::{Condition, VersionId};

use crate::access::Subject;
use crate::call::{Visit, parse_version};
use crate::conditions;
use crate::error::{Code, DELETE_MARKER, Error, Result, VERSION_ID};
use crate::limits::{PAGE_ITEMS_MAX, XML_BYTES_MAX};
use crate::payload::{Expected, Payload};
use crate::request::Headers;
use crate::response::{self, Response, ascii};
use crate::xml::{Document, Element, malformed};

/// Enough to share the cluster's commits, and too few to crowd out other requests.
const DELETES_IN_FLIGHT: usize = 32;

/// The outcomes of keys that have been dealt with.
type Settled<'a> = BTreeMap<&'a str, std::result::Result<Option<VersionId>, shoal_buckets::Error>>;

struct Victim<'a> {
    key: &'a str,
    version: Option<&'a str>,
    etag: Option<&'a str>,
    condition: Condition,
}

impl Visit<'_> {
    /// Returns the delete marker that it made or removed.
    async fn delete(
        &self,
        Victim { key, version, etag, condition }: &Victim<'_>,
    ) -> Result<Option<VersionId>> {
        let (version, facts) = (version.map(parse_version).transpose()?, &[("s3:if-match", *etag)]);
        let subject = Subject { key, version, facts, ..Subject::default() };
        self.permit_on(Action::DeleteObject, subject)?;
        let Some(version) = subject.version else {
            return Ok(self.bucket.delete(key.as_bytes(), condition).await?);
        };
        let removed = self
            .bucket
            .delete_version(key.as_bytes(), version, condition, self.governance(subject))
            .await?;
        Ok(removed.filter(|info| info.is_marker).map(|_| version))
    }

    /// Deletes together the keys that are named once, with no version or condition, and that the
    /// caller may delete. Returns their outcomes.
    async fn delete_plain<'v>(&self, victims: &[Victim<'v>]) -> Settled<'v> {
        let mut mentions = BTreeMap::<&str, usize>::new();
        for victim in victims {
            *mentions.entry(victim.key).or_default() += 1;
        }
        let mut keys = Vec::new();
        for Victim { key, version, etag, condition } in victims {
            let facts = &[("s3:if-match", *etag)];
            let subject = Subject { key, facts, ..Subject::default() };
            if mentions[key] == 1
                && version.is_none()
                && *condition == Condition::Always
                && self.permit_on(Action::DeleteObject, subject).is_ok()
            {
                keys.push(*key);
            }
        }
        let raw = Vec::from_iter(keys.iter().copied().map(str::as_bytes));
        let outcomes = self.bucket.delete_each(&raw).await;
        keys.into_iter().zip(outcomes).collect()
    }

    async fn delete_unless(
        &self,
        settled: &Settled<'_>,
        victim: &Victim<'_>,
    ) -> Result<Option<VersionId>> {
        match settled.get(victim.key) {
            Some(outcome) => Ok(outcome.clone()?),
            None => self.delete(victim).await,
        }
    }

    pub(super) async fn delete_object(&self) -> Result<Response> {
        let (etag, size) =
            (self.headers.text("if-match")?, self.headers.number("x-amz-if-match-size")?);
        let condition = conditions::of_deletion(
            etag,
            size,
            self.headers.text("x-amz-if-match-last-modified-time")?,
        )?;
        let victim = Victim {
            key: self.target.key(),
            version: self.target.query.get("versionId"),
            etag,
            condition,
        };
        let (marker, mut response) = (self.delete(&victim).await?, response::no_content());
        if marker.is_some() {
            response.headers_mut().insert(DELETE_MARKER, ascii("true".into()));
        }
        if let Some(version) = marker.or(self.version()?) {
            response.headers_mut().insert(VERSION_ID, ascii(version.to_string()));
        }
        Ok(response)
    }

    pub(super) async fn delete_objects(&self, payload: &mut Payload<'_>) -> Result<Response> {
        // Each key is judged alone. But without a policy all fare alike, and the list need not be read.
        if self.profile.rules.policy.is_none()
            && self.verdict(Action::DeleteObject, self.subject()) != Verdict::Allowed
        {
            return Err(Error::denied());
        }
        self.bucket.confirm().await?;
        // A damaged list would delete the wrong keys.
        if Expected::new(self.headers)?.is_nothing() && !payload.is_signed() {
            let why = "DeleteObjects needs Content-MD5, an x-amz-checksum- header or a signed body";
            return Err(Code::InvalidRequest.because(why));
        }
        let request = Element::parse(&self.gather(payload, XML_BYTES_MAX).await?, "Delete")?;
        request.among(&["Object", "Quiet"])?;
        let is_quiet = request.flag("Quiet")?.unwrap_or_default();
        let victims: Vec<_> = request.all("Object").map(victim).collect::<Result<_>>()?;
        if !(1..=PAGE_ITEMS_MAX).contains(&victims.len()) {
            return Err(malformed(format_args!("it must name 1 to {PAGE_ITEMS_MAX} objects")));
        }

        let settled = self.delete_plain(&victims).await;
        // The versions of one key go in turn, since they would only undo each other's attempts.
        let runs = victims.chunk_by(|a, b| a.key == b.key).map(async |run| {
            stream::iter(run)
                .then(async |victim| (victim, self.delete_unless(&settled, victim).await))
                .collect::<Vec<_>>()
                .await
        });
        let mut outcomes = stream::iter(runs).buffered(DELETES_IN_FLIGHT).flat_map(stream::iter);
        let mut document = Document::new("DeleteResult");
        while let Some((Victim { key, version, .. }, outcome)) = outcomes.next().await {
            match outcome {
                Ok(_) if is_quiet => {}
                Ok(marker) => {
                    document.element("Deleted", |item| {
                        item.text("Key", key)
                            .optional("VersionId", *version)
                            .optional("DeleteMarker", marker.map(|_| true))
                            .optional("DeleteMarkerVersionId", marker);
                    });
                }
                Err(error) if error.code == Code::NoSuchBucket => return Err(error),
                Err(error) => {
                    error.log(self.resource, self.id);
                    document.element("Error", |item| {
                        item.text("Key", key)
                            .optional("VersionId", *version)
                            .text("Code", error.code.name())
                            .prose("Message", &error.message);
                    });
                }
            }
        }
        Ok(response::xml(document))
    }
}

fn victim(object: &Element) -> Result<Victim<'_>> {
    object.among(&["ETag", "Key", "LastModifiedTime", "Size", "VersionId"])?;
    let key = object.required("Key")?;
    if key.is_empty() {
        return Err(malformed("a key is empty"));
    }
    let given = |name| Ok::<_, Error>(object.field(name)?.map(str::trim_ascii));
    // An empty condition is refused, as in a header.
    let etag = given("ETag")?;
    let condition =
        conditions::of_deletion(etag, object.number("Size")?, given("LastModifiedTime")?)?;
    let version = given("VersionId")?.filter(|it| !it.is_empty());
    Ok(Victim { key, version, etag, condition })
}
