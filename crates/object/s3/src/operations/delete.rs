//! Deleting one key, or many.

use futures_util::{StreamExt, stream};
use http::StatusCode;
use shoal_buckets::Condition;

use super::Call;
use crate::conditions;
use crate::error::{Code, Error, Result};
use crate::limits::PAGE_ITEMS_MAX;
use crate::payload::{Expected, Payload};
use crate::response::{self, Response};
use crate::xml::{Document, Element, malformed};

/// Enough to share the cluster's commits, and too few to crowd out other requests.
const DELETES_IN_FLIGHT: usize = 32;

impl Call<'_> {
    pub(super) async fn delete_object(&self) -> Result<Response> {
        let condition = conditions::of_write(self.headers)?;
        self.bucket().await?.delete(self.key(), &condition).await?;
        Ok(response::empty(StatusCode::NO_CONTENT))
    }

    pub(super) async fn delete_objects(&self, payload: Payload<'_>) -> Result<Response> {
        let (expected, bucket) = (Expected::new(self.headers)?, self.bucket().await?);
        // A damaged list would delete the wrong keys.
        if expected.is_nothing() && !payload.is_signed() {
            let why = "DeleteObjects needs Content-MD5, an x-amz-checksum- header or a signed body";
            return Err(Code::InvalidRequest.because(why));
        }
        let (body, _room) = self.gather(payload, &expected).await?;
        let request = Element::parse(&body, "Delete")?;
        request.only(|name| matches!(name, "Object" | "Quiet"))?;
        let is_quiet = request.field("Quiet")?.is_some_and(|text| {
            text.trim_ascii().eq_ignore_ascii_case("true") || text.trim_ascii() == "1"
        });
        let victims: Vec<_> = request.all("Object").map(victim).collect::<Result<_>>()?;
        if !(1..=PAGE_ITEMS_MAX).contains(&victims.len()) {
            return Err(malformed(format_args!("it must name 1 to {PAGE_ITEMS_MAX} objects")));
        }

        let deletes = victims.iter().map(|(key, condition)| {
            let bucket = &bucket;
            async move { (key, bucket.delete(key.as_bytes(), condition).await) }
        });
        let mut outcomes = stream::iter(deletes).buffered(DELETES_IN_FLIGHT);
        let mut document = Document::new("DeleteResult");
        while let Some((key, outcome)) = outcomes.next().await {
            match outcome.map_err(Error::from) {
                Ok(()) if is_quiet => {}
                Ok(()) => {
                    document.element("Deleted", |item| {
                        item.text("Key", key);
                    });
                }
                // These are about the bucket, so every other key would meet them too.
                Err(error) if matches!(error.code, Code::NoSuchBucket | Code::AccessDenied) => {
                    return Err(error);
                }
                Err(error) => {
                    error.log(self.resource, self.id);
                    document.element("Error", |item| {
                        item.text("Key", key)
                            .text("Code", error.code.name())
                            .prose("Message", &error.message);
                    });
                }
            }
        }
        Ok(response::xml(document))
    }
}

fn victim(object: &Element) -> Result<(&str, Condition)> {
    object.only(|name| matches!(name, "Key" | "ETag"))?;
    let key = object.required("Key")?;
    if key.is_empty() {
        return Err(malformed("a key is empty"));
    }
    let etag = object.field("ETag")?.map(str::trim_ascii).filter(|etag| !etag.is_empty());
    Ok((key, etag.map_or(Ok(Condition::Always), conditions::matching)?))
}
