//! Creating, finding, listing and deleting buckets.

use std::net::Ipv4Addr;

use http::header::LOCATION;
use http::{HeaderValue, StatusCode};

use super::Call;
use crate::error::{Code, Result};
use crate::limits::PAGE_BUCKETS_MAX;
use crate::payload::{Expected, Payload};
use crate::response::{self, Response, ascii};
use crate::xml::{Document, Element};
use crate::{DEFAULT_REGION, time};

/// AWS's rules, which keep a name usable in DNS.
fn check_name(name: &str) -> Result<()> {
    let is_label = |label: &str| {
        let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
        !label.is_empty() && label.trim_matches('-') == label && label.bytes().all(is_allowed)
    };
    if (3..=63).contains(&name.len())
        && name.split('.').all(is_label)
        && name.parse::<Ipv4Addr>().is_err()
    {
        return Ok(());
    }
    Err(Code::InvalidBucketName.because(
        "a bucket's name has 3 to 63 lower-case letters, digits, hyphens and dots, with a letter \
         or digit at each end and beside each dot, and is not an IP address",
    ))
}

impl Call<'_> {
    pub(super) async fn create_bucket(&self, payload: Payload<'_>) -> Result<Response> {
        let name = self.target.bucket();
        check_name(name)?;
        let (body, _room) = self.gather(payload, &Expected::new(self.headers)?).await?;
        if !body.is_empty() {
            self.check_location(&Element::parse(&body, "CreateBucketConfiguration")?)?;
        }
        match self.gateway.buckets.create_bucket(name, &self.user.id).await {
            // AWS lets an owner create a bucket again in this region only.
            Err(shoal_buckets::Error::BucketAlreadyYours)
                if self.gateway.region == DEFAULT_REGION => {}
            outcome => drop(outcome?),
        }
        let mut response = response::empty(StatusCode::OK);
        response.headers_mut().insert(LOCATION, ascii(format!("/{name}")));
        Ok(response)
    }

    fn check_location(&self, configuration: &Element) -> Result<()> {
        configuration.only(|name| name == "LocationConstraint")?;
        let location = configuration.field("LocationConstraint")?.unwrap_or_default().trim_ascii();
        if location.is_empty() || self.is_this_region(location) {
            return Ok(());
        }
        let why = format!("the only region here is {:?}", self.gateway.region);
        Err(Code::InvalidLocationConstraint.because(why))
    }

    /// The region that a client signs for is its name for this one.
    fn is_this_region(&self, name: &str) -> bool {
        name == self.gateway.region || name == self.signed_region
    }

    pub(super) async fn delete_bucket(&self) -> Result<Response> {
        self.gateway.buckets.delete_bucket(self.target.bucket(), &self.user.id).await?;
        Ok(response::empty(StatusCode::NO_CONTENT))
    }

    pub(super) async fn head_bucket(&self) -> Result<Response> {
        self.confirm_bucket().await?;
        let mut response = response::empty(StatusCode::OK);
        if let Ok(region) = HeaderValue::try_from(&self.gateway.region) {
            response.headers_mut().insert("x-amz-bucket-region", region);
        }
        Ok(response)
    }

    pub(super) async fn get_bucket_location(&self) -> Result<Response> {
        self.confirm_bucket().await?;
        let mut document = Document::new("LocationConstraint");
        if self.gateway.region != DEFAULT_REGION {
            document.content(&self.gateway.region);
        }
        Ok(response::xml(document))
    }

    pub(super) async fn list_buckets(&self) -> Result<Response> {
        let query = &self.target.query;
        let limit = query.number("max-buckets")?.map_or(PAGE_BUCKETS_MAX, |limit| limit as usize);
        if !(1..=PAGE_BUCKETS_MAX).contains(&limit) {
            let why = format!("max-buckets must be from 1 to {PAGE_BUCKETS_MAX}");
            return Err(Code::InvalidArgument.because(why));
        }
        let (prefix, after) = (query.text("prefix"), query.text("continuation-token"));
        let mut buckets = Vec::new();
        if query.get("bucket-region").is_none_or(|region| self.is_this_region(region)) {
            buckets =
                self.gateway.buckets.buckets_of(&self.user.id, prefix, after, limit + 1).await?;
        }
        let mut document = Document::new("ListAllMyBucketsResult");
        document.element("Owner", |owner| self.identify(owner));
        document.element("Buckets", |list| {
            for bucket in buckets.iter().take(limit) {
                list.element("Bucket", |item| {
                    item.text("Name", &bucket.name)
                        .text("CreationDate", time::iso(bucket.created))
                        .text("BucketRegion", &self.gateway.region);
                });
            }
        });
        let next = (buckets.len() > limit).then(|| &buckets[limit - 1].name);
        document.optional("ContinuationToken", next).optional("Prefix", query.get("prefix"));
        Ok(response::xml(document))
    }
}
