//! Creating, finding, listing and deleting buckets.

use http::header::LOCATION;
use http::{HeaderValue, StatusCode};
use shoal_access::{Acl, Action, Ownership};
use shoal_buckets::{Configuration, Error as Refusal, LockSettings, Versioning};

use crate::call::{Call, Visit};
use crate::error::{Code, Result};
use crate::limits::{BUCKET_TAGS_MAX, PAGE_BUCKETS_MAX, SETTING_BYTES_MAX};
use crate::payload::Payload;
use crate::request::Headers;
use crate::response::{self, Response, ascii};
use crate::settings::{OWNERSHIPS, check_ownership};
use crate::xml::{Document, Element};
use crate::{BUCKET_NAME_RULE, DEFAULT_REGION, is_bucket_name, tags, time};

impl Call<'_> {
    pub(super) async fn create_bucket(&self, payload: &mut Payload<'_>) -> Result<Response> {
        let (name, owner) = (self.target.bucket(), &self.signed_in()?.user.id);
        if !is_bucket_name(name) {
            return Err(Code::InvalidBucketName.because(BUCKET_NAME_RULE));
        }
        let (body, mut configuration) =
            (self.gather(payload, SETTING_BYTES_MAX).await?, self.configuration(owner).await?);
        if !body.is_empty() {
            let root = Element::parse(&body, "CreateBucketConfiguration")?;
            self.check_location(&root)?;
            let tags = root.all("Tags").flat_map(|it| it.all("Tag")).map(tags::of);
            configuration.tags = tags::checked(tags.collect::<Result<_>>()?, BUCKET_TAGS_MAX)?;
        }
        let buckets = &self.gateway.buckets;
        match buckets.create_bucket(name, owner, configuration.clone()).await {
            // AWS lets an owner create a bucket again in this region only. It would also reset the
            // access list; here that is refused, since a 200 must not hide that a setting differs.
            Err(Refusal::BucketAlreadyYours) if self.gateway.options.region == DEFAULT_REGION => {
                if !has_all(buckets.bucket(name).await?.profile().configuration(), &configuration) {
                    return Err(Code::BucketAlreadyOwnedByYou
                        .because("you have this bucket already, with other settings"));
                }
            }
            Err(Refusal::QuotaExceeded(why)) => return Err(Code::TooManyBuckets.because(why)),
            outcome => drop(outcome?),
        }
        let mut response = response::ok();
        response.headers_mut().insert(LOCATION, ascii(format!("/{name}")));
        Ok(response)
    }

    /// Of a new bucket, from the headers.
    async fn configuration(&self, owner: &str) -> Result<Configuration> {
        let acl = self.acl_in_headers().await?.map(|given| given.acl(owner, owner)).transpose()?;
        let mut new = Configuration {
            acl: acl.filter(|acl| *acl != Acl::private(owner)),
            ..Default::default()
        };
        if let Some(name) = self.headers.text("x-amz-object-ownership")? {
            let unknown =
                || Code::InvalidArgument.because(format!("there is no object ownership {name:?}"));
            new.set_ownership(
                OWNERSHIPS.iter().find(|(word, _)| *word == name).ok_or_else(unknown)?.1,
            );
        }
        if self.headers.is_true("x-amz-bucket-object-lock-enabled") {
            new.lock = Some(LockSettings::default());
            new.set_versioning(Versioning::Enabled);
        }
        check_ownership(&new).map(|()| new)
    }

    fn check_location(&self, configuration: &Element) -> Result<()> {
        configuration.among(&["LocationConstraint", "Tags"])?;
        let location = configuration.field("LocationConstraint")?.unwrap_or_default().trim_ascii();
        if location.is_empty() || self.is_this_region(location) {
            return Ok(());
        }
        let why = format!("the only region here is {:?}", self.gateway.options.region);
        Err(Code::InvalidLocationConstraint.because(why))
    }

    /// The region that a client signs for is its name for this one.
    fn is_this_region(&self, name: &str) -> bool {
        name == self.gateway.options.region
            || self.signer.is_some_and(|signer| name == signer.region)
    }

    pub(super) async fn list_buckets(&self) -> Result<Response> {
        let (user, query) = (&self.signed_in()?.user, &self.target.query);
        let limit = query.number("max-buckets")?.map_or(PAGE_BUCKETS_MAX, |limit| limit as usize);
        if !(1..=PAGE_BUCKETS_MAX).contains(&limit) {
            let why = format!("max-buckets must be from 1 to {PAGE_BUCKETS_MAX}");
            return Err(Code::InvalidArgument.because(why));
        }
        let (prefix, after) = (query.text("prefix"), query.text("continuation-token"));
        let mut buckets = Vec::new();
        if query.get("bucket-region").is_none_or(|region| self.is_this_region(region)) {
            buckets = self.gateway.buckets.buckets_of(&user.id, prefix, after, limit + 1).await?;
        }
        let mut document = Document::new("ListAllMyBucketsResult");
        document.element("Owner", |it| {
            _ = it.text("ID", &user.id).text("DisplayName", &user.display_name)
        });
        document.element("Buckets", |list| {
            for bucket in buckets.iter().take(limit) {
                list.element("Bucket", |item| {
                    item.text("Name", &bucket.name)
                        .text("CreationDate", time::iso(bucket.created))
                        .text("BucketRegion", &self.gateway.options.region);
                });
            }
        });
        let next = (buckets.len() > limit).then(|| &buckets[limit - 1].name);
        document.optional("ContinuationToken", next).optional("Prefix", query.get("prefix"));
        Ok(response::xml(document))
    }
}

impl Visit<'_> {
    pub(super) async fn delete_bucket(&self) -> Result<Response> {
        self.permit(Action::DeleteBucket)?;
        self.bucket.remove().await?;
        Ok(response::empty(StatusCode::NO_CONTENT))
    }

    pub(super) fn head_bucket(&self) -> Result<Response> {
        self.permit(Action::ListBucket)?;
        let mut response = response::empty(StatusCode::OK);
        if let Ok(region) = HeaderValue::try_from(&self.gateway.options.region) {
            response.headers_mut().insert("x-amz-bucket-region", region);
        }
        Ok(response)
    }

    pub(super) fn get_bucket_location(&self) -> Result<Response> {
        self.permit(Action::GetBucketLocation)?;
        let mut document = Document::new("LocationConstraint");
        if self.gateway.options.region != DEFAULT_REGION {
            document.content(&self.gateway.options.region);
        }
        Ok(response::xml(document))
    }
}

/// Whether a bucket is as a request to create it asks.
fn has_all(existing: &Configuration, asked: &Configuration) -> bool {
    existing.acl == asked.acl
        && (asked.lock.is_none() || existing.lock.is_some())
        && (asked.ownership() == Ownership::Unset || existing.ownership == asked.ownership)
        && asked.tags.iter().all(|tag| existing.tags.contains(tag))
}
