//! What each method does to an account, a container or an object.

mod account;
mod bulk;
mod container;
mod copy;
mod get;
mod manifest;
mod object;
mod store;
mod versions;

use bytes::Bytes;
use http::header::{ALLOW, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderMap, StatusCode};
use shoal_access::Action;
use shoal_buckets::Error::{DeleteMarker, NoSuchBucket, NoSuchKey};
use shoal_buckets::{Bucket, Object, Prefix};
use shoal_http::{Body, Inbound, Response};

use crate::address::{Address, Level};
use crate::caller::{Caller, Subject};
use crate::conditions::Change;
use crate::error::{Error, Result};
use crate::listing::Format;
use crate::request::{Headers, Query};
use crate::response::{self, set};
use crate::{Gateway, cors, token};

/// To pass over one of these would leave a client believing in something that is not so.
const UNSUPPORTED_HEADERS: [(&str, &str); 4] = [
    ("x-account-access-control", "access lists for accounts"),
    ("x-container-sync-to", "container synchronization"),
    ("x-symlink-target", "symbolic links"),
    ("x-versions-enabled", "X-Versions-Enabled; use X-History-Location"),
];

#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub gateway: &'a Gateway,
    pub caller: &'a Caller,
    pub head: &'a Parts,
    pub query: &'a Query,
    pub at: &'a Address,
    pub id: &'a str,
}

impl Call<'_> {
    /// The rarer operations are boxed, so that they do not swell every request's future.
    pub async fn perform(&self, body: &mut Inbound) -> Result<Response> {
        self.check_supported()?;
        let (level, manifest) = (self.at.level(), self.query.get("multipart-manifest"));
        match (level, self.head.method.as_str()) {
            (_, "POST" | "DELETE") if self.query.has("bulk-delete") => {
                Box::pin(self.bulk_delete(body)).await
            }
            (Level::Account, "GET" | "HEAD") => Box::pin(self.get_account()).await,
            (Level::Account, "POST") => Box::pin(self.post_account()).await,
            (Level::Container, "GET" | "HEAD") => Box::pin(self.get_container()).await,
            (Level::Container, "PUT") => Box::pin(self.put_container()).await,
            (Level::Container, "POST") => Box::pin(self.post_container()).await,
            (Level::Container, "DELETE") => {
                Box::pin(self.delete_container(self.at)).await.map(no_content)
            }
            (Level::Object, "GET" | "HEAD") => self.get_object().await,
            (Level::Object, "COPY") => Box::pin(self.copy_to(body)).await,
            (Level::Object, "PUT") if self.headers().contains_key("x-copy-from") => {
                Box::pin(self.copy_from(body)).await
            }
            (Level::Object, "PUT") if manifest == Some("put") => {
                Box::pin(self.put_manifest(body)).await
            }
            (Level::Object, "PUT") => Box::pin(self.put_object(body)).await,
            (Level::Object, "POST") => Box::pin(self.post_object()).await,
            (Level::Object, "DELETE") if manifest == Some("delete") => {
                Box::pin(self.delete_manifest()).await
            }
            (Level::Object, "DELETE") => {
                Box::pin(self.delete_object(self.at)).await.map(no_content)
            }
            _ => {
                let mut response =
                    Error::new(StatusCode::METHOD_NOT_ALLOWED, "the method is not allowed here")
                        .response();
                set(&mut response, ALLOW, cors::methods(level));
                Ok(response)
            }
        }
    }

    fn check_supported(&self) -> Result<()> {
        let missing =
            |what| Error::new(StatusCode::NOT_IMPLEMENTED, format!("Shoal does not have {what}"));
        for (name, what) in UNSUPPORTED_HEADERS {
            if self.headers().filled(name)?.is_some() {
                return Err(missing(what));
            }
        }
        if self.query.has("version-id") || self.query.has("versions") {
            return Err(missing("version ids in Swift; use S3"));
        }
        // Clients take this status to mean that a cluster lacks the feature.
        if self.query.has("extract-archive") {
            return Err(Error::forbidden("Shoal does not extract archives"));
        }
        let change = match (self.at.level(), self.head.method.as_str()) {
            (_, "GET" | "HEAD") => return Ok(()),
            (Level::Object, "COPY") => Change::Copy,
            (Level::Object, "PUT") if self.headers().contains_key("x-copy-from") => Change::Copy,
            (Level::Object, "PUT") => Change::Write,
            _ => Change::Other,
        };
        change.refuse_unheeded(self.headers())
    }

    fn headers(&self) -> &HeaderMap {
        &self.head.headers
    }

    /// As [`shoal_buckets::Buckets::visit`], for a container of an account that is in good standing.
    /// Only the account's user learns that a container does not exist.
    async fn visit<T>(
        &self,
        at: &Address,
        mut serve: impl AsyncFnMut(&Bucket) -> Result<T>,
    ) -> Result<T> {
        let buckets = &self.gateway.buckets;
        let owner = buckets.recent_user(&at.account).await?.ok_or_else(|| self.caller.refusal())?;
        token::check_active(&owner)?;
        let visit = buckets.visit(&at.container, async |bucket| {
            if bucket.profile().rules.owner != at.account {
                return Err(NoSuchBucket.into());
            }
            serve(bucket).await
        });
        match visit.await {
            Err(Error::Store(NoSuchBucket)) if !self.caller.is(&at.account) => {
                Err(self.caller.refusal())
            }
            outcome => outcome,
        }
    }

    /// An object that the caller may read. Its segments are not joined.
    async fn open(&self, at: &Address) -> Result<Object> {
        let find = self.visit(at, async |bucket| {
            let object = current(bucket, &at.key).await?;
            let subject = object
                .as_ref()
                .map_or(Subject::Key(&at.key), |it| Subject::Object(&at.key, &it.metadata));
            self.caller.authorize(&bucket.profile(), Action::GetObject, subject)?;
            Ok(object.ok_or(NoSuchKey)?)
        });
        let mut object = find.await?;
        object.unlock(None).await?;
        Ok(object)
    }

    /// Makes a large object read as its segments. If they cannot be listed, the answer is the listing's.
    async fn join(&self, object: &mut Object, account: &str) -> Result<()> {
        let Err(error) = object.join(|| self.caller.warden(account)).await else { return Ok(()) };
        if let Some(Prefix { bucket, prefix }) =
            object.metadata.manifest.as_ref().and_then(|it| it.prefix.as_ref())
        {
            let subject =
                Subject::Listing { prefix: &String::from_utf8_lossy(prefix), delimiter: "" };
            let may_list = async |bucket: &Bucket| {
                self.caller.authorize(&bucket.profile(), Action::ListBucket, subject)
            };
            Box::pin(self.visit(&Address::within(account, bucket)?, may_list)).await?;
        }
        Err(error.into())
    }

    /// Plain text that is empty has a status of its own.
    async fn send_listing(
        &self,
        mut response: Response,
        format: Format,
        text: String,
    ) -> Result<Response> {
        set(&mut response, CONTENT_TYPE, format!("{}; charset=utf-8", format.media_type()));
        if !text.is_empty() {
            let room = self.gateway.memory.room(1, Some(text.len() as u64)).await?;
            *response.status_mut() = StatusCode::OK;
            *response.body_mut() = Body::Whole(room.lodge(Bytes::from(text)));
        }
        Ok(response)
    }
}

fn no_content((): ()) -> Response {
    response::empty(StatusCode::NO_CONTENT)
}

/// It confirms the bucket.
async fn current(bucket: &Bucket, key: &str) -> Result<Option<Object>> {
    match bucket.object(key.as_bytes()).await {
        Err(NoSuchKey | DeleteMarker(..)) => Ok(None),
        object => Ok(Some(object?)),
    }
}
