//! Creating, changing, listing and deleting containers.

use bytes::Bytes;
use http::header::LAST_MODIFIED;
use http::{Method, StatusCode};
use shoal_access::Action;
use shoal_buckets::Error::{BucketAlreadyYours, QuotaExceeded};
use shoal_buckets::{Bucket, Configuration, ListQuery, ObjectInfo, STANDARD_CLASS};
use shoal_http::{Response, time};

use super::Call;
use crate::address::Address;
use crate::caller::Subject;
use crate::error::{Error, Result};
use crate::listing::{Batch, Field, Format, Window};
use crate::request::Headers;
use crate::response::{self, set};
use crate::settings::{self, Changes};
use crate::{etag, media};

const META_PREFIX: &str = "x-container-meta-";

impl Call<'_> {
    pub(super) async fn put_container(&self) -> Result<Response> {
        let Address { account, container, .. } = self.at;
        self.caller.must_be(account)?;
        if self
            .headers()
            .filled("x-storage-policy")?
            .is_some_and(|it| !it.eq_ignore_ascii_case(STANDARD_CLASS))
        {
            return Err(Error::bad(format!("the only storage policy is {STANDARD_CLASS}")));
        }
        let mut configuration = Configuration::default();
        Changes::of_container(self.headers(), container)?.apply(&mut configuration.documents)?;
        match self.gateway.buckets.create_bucket(container, account, configuration).await {
            Ok(_) => Ok(response::empty(StatusCode::CREATED)),
            Err(BucketAlreadyYours) => {
                self.post_container().await.map(|_| response::empty(StatusCode::ACCEPTED))
            }
            Err(error @ QuotaExceeded(_)) => Err(Error::forbidden(&error.to_string())),
            Err(error) => Err(error.into()),
        }
    }

    /// Only for the owner, since the keys of temporary URLs give an owner's rights.
    pub(super) async fn post_container(&self) -> Result<Response> {
        self.caller.must_be(&self.at.account)?;
        let changes = Changes::of_container(self.headers(), &self.at.container)?;
        let actions = [
            (changes.has_lists(), Action::PutBucketAcl),
            (changes.has_archive(), Action::PutBucketVersioning),
            (changes.has_metadata(), Action::PutBucketTagging),
        ];
        let change = self.visit(self.at, async |bucket| {
            let profile = bucket.profile();
            for (_, action) in actions.into_iter().filter(|(applies, _)| *applies) {
                self.caller.authorize(&profile, action, Subject::Container)?;
            }
            if profile.rules.block.block_acls && changes.has_public_list() {
                return Err(Error::forbidden(
                    "the container's block on public access forbids this list",
                ));
            }
            let mut configuration = profile.configuration().clone();
            changes.apply(&mut configuration.documents)?;
            Ok(bucket.configure(configuration).await?)
        });
        change.await.map(super::no_content)
    }

    pub(super) async fn delete_container(&self, at: &Address) -> Result<()> {
        let delete = self.visit(at, async |bucket| {
            self.caller.authorize(&bucket.profile(), Action::DeleteBucket, Subject::Container)?;
            Ok(bucket.remove().await?)
        });
        delete.await
    }

    pub(super) async fn get_container(&self) -> Result<Response> {
        let (window, format) =
            (Window::parse(self.query)?, Format::choose(self.query, self.headers())?);
        let subject = Subject::Listing { prefix: &window.prefix, delimiter: window.delimiter };
        let list = self.visit(self.at, async |bucket| {
            self.caller.authorize(&bucket.profile(), Action::ListBucket, subject)?;
            if self.head.method == Method::HEAD {
                return Ok((String::new(), self.describe(bucket).await?));
            }
            let page =
                window.page(async |after, limit| read(bucket, &window, after, limit).await).await?;
            Ok((
                format.write(["container", "object"], &self.at.container, &page, fields),
                self.describe(bucket).await?,
            ))
        });
        let (text, response) = list.await?;
        self.send_listing(response, format, text).await
    }

    async fn describe(&self, bucket: &Bucket) -> Result<Response> {
        let (usage, profile) = (bucket.usage().await?, bucket.profile());
        let mut response = response::empty(StatusCode::NO_CONTENT);
        let headers = response.headers_mut();
        headers.insert("x-container-object-count", usage.objects.into());
        headers.insert("x-container-bytes-used", usage.bytes.into());
        headers.insert(LAST_MODIFIED, time::http(profile.created()));
        response::set_timestamp(&mut response, profile.created());
        set(&mut response, "x-storage-policy", STANDARD_CLASS);
        settings::show(&mut response, META_PREFIX, &profile.configuration().documents);
        if self.caller.is(&self.at.account) {
            settings::show_private(&mut response, META_PREFIX, &profile.configuration().documents);
        }
        Ok(response)
    }
}

fn text(bytes: &Bytes) -> String {
    String::from_utf8_lossy(bytes).into()
}

fn fields(info: &ObjectInfo) -> [(&'static str, Field); 4] {
    let content_type =
        if info.content_type.is_empty() { media::UNKNOWN.into() } else { text(&info.content_type) };
    [
        ("hash", Field::Text(etag::of(info).into())),
        ("bytes", Field::Number(info.size)),
        ("content_type", Field::Text(content_type)),
        ("last_modified", Field::Time(info.modified)),
    ]
}

async fn read(
    bucket: &Bucket,
    window: &Window<'_>,
    after: String,
    limit: usize,
) -> Result<Batch<ObjectInfo>> {
    let (prefix, delimiter) = (window.prefix.clone().into(), window.delimiter.to_owned().into());
    let listing = bucket.list(&ListQuery { prefix, delimiter, after: after.into(), limit }).await?;
    let mut entries: Vec<_> =
        listing.items.into_iter().map(|(key, info)| (text(&key), Some(info))).collect();
    for common in listing.common_prefixes {
        if !window.is_path {
            entries.push((text(&common), None));
            continue;
        }
        // A path's listing has the objects that stand for its folders.
        let first = bucket
            .list(&ListQuery { prefix: common.clone(), limit: 1, ..ListQuery::default() })
            .await?;
        let marker = first.items.into_iter().find(|(key, _)| *key == common);
        entries.extend(marker.map(|(key, info)| (text(&key), Some(info))));
    }
    entries.retain(|(name, _)| !window.is_path || *name != window.prefix);
    entries.sort_by(|one, other| one.0.cmp(&other.0));
    Ok((entries, listing.next.as_ref().map(text)))
}
