//! An account's containers, counts and metadata. Only its user has access.

use futures_util::{StreamExt, TryStreamExt, stream};
use http::{Method, StatusCode};
use shoal_buckets::{BucketInfo, Usage};
use shoal_http::Response;

use super::Call;
use crate::address::ACCOUNT_PREFIX;
use crate::error::Result;
use crate::limits::IN_FLIGHT_MAX;
use crate::listing::{Entry, Field, Format, Window};
use crate::response;
use crate::settings::{self, Changes};

const META_PREFIX: &str = "x-account-meta-";

impl Call<'_> {
    pub(super) async fn get_account(&self) -> Result<Response> {
        let (buckets, id) = (&self.gateway.buckets, &self.at.account);
        self.caller.must_be(id)?;
        let (window, format) =
            (Window::parse(self.query)?, Format::choose(self.query, self.headers())?);
        let (user, usage) = (buckets.user(id).await?, buckets.usage_of(id).await?);
        let containers = buckets.buckets_of(id, "", "", usize::MAX).await?;

        let mut response = response::empty(StatusCode::NO_CONTENT);
        let headers = response.headers_mut();
        headers.insert("x-account-container-count", containers.len().into());
        headers.insert("x-account-object-count", usage.objects.into());
        headers.insert("x-account-bytes-used", usage.bytes.into());
        // No time of creation is kept for a user.
        let oldest = containers.iter().map(|it| it.created).min();
        response::set_timestamp(&mut response, oldest.unwrap_or(self.gateway.host.wall()));
        settings::show(&mut response, META_PREFIX, &user.documents);
        settings::show_private(&mut response, META_PREFIX, &user.documents);
        if self.head.method == Method::HEAD {
            return self.send_listing(response, format, String::new()).await;
        }

        let named = || containers.iter().map(|it| (it.name.clone(), it.clone()));
        let page =
            window.page(async |after, _| Ok((window.roll_up(named(), &after), None))).await?;
        let counted = stream::iter(page).map(|entry| self.count(entry, format));
        let page: Vec<_> = counted.buffered(IN_FLIGHT_MAX).try_collect().await?;
        let text = format.write(
            ["account", "container"],
            &format!("{ACCOUNT_PREFIX}{id}"),
            &page,
            |(info, usage)| {
                [
                    ("count", Field::Number(usage.objects)),
                    ("bytes", Field::Number(usage.bytes)),
                    ("last_modified", Field::Time(info.created)),
                ]
            },
        );
        self.send_listing(response, format, text).await
    }

    async fn count(
        &self,
        (name, info): Entry<BucketInfo>,
        format: Format,
    ) -> Result<Entry<(BucketInfo, Usage)>> {
        let Some(info) = info.filter(|_| format != Format::Plain) else { return Ok((name, None)) };
        let usage = match async { self.gateway.buckets.bucket(&name).await?.usage().await }.await {
            // It has just been deleted. To leave it out would make the page look like the last.
            Err(shoal_buckets::Error::NoSuchBucket) => Usage::default(),
            usage => usage?,
        };
        Ok((name, Some((info, usage))))
    }

    pub(super) async fn post_account(&self) -> Result<Response> {
        self.caller.must_be(&self.at.account)?;
        let changes = Changes::of_account(self.headers())?;
        self.gateway
            .buckets
            .change_user(&self.at.account, |user| changes.apply(&mut user.documents))
            .await?;
        Ok(response::empty(StatusCode::NO_CONTENT))
    }
}
