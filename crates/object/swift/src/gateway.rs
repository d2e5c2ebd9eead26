//! Which requests are Swift's, and the course of each.

use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{Method, StatusCode};
use shoal_buckets::Buckets;
use shoal_http::{Memory, Request, Response, time};
use shoal_io::Host;

use crate::address::Address;
use crate::caller::{Caller, Reach};
use crate::error::{Error, Result};
use crate::operations::Call;
use crate::request::Query;
use crate::response::set;
use crate::temporary::TemporaryUrl;
use crate::{cors, info, token};

pub struct Gateway {
    pub(crate) host: Host,
    pub(crate) buckets: Buckets,
    pub(crate) memory: Memory,
}

enum Door {
    Storage,
    Auth,
    Info,
}

/// Whether a request is Swift's, on the port that it shares with S3. No S3 bucket is called `v1`, but
/// one may be called `auth` or `info`.
pub fn claims(head: &Parts) -> bool {
    door(head).is_some()
}

fn door(head: &Parts) -> Option<Door> {
    let path = head.uri.path();
    if path == "/v1" || path.starts_with("/v1/") {
        return Some(Door::Storage);
    }
    if head.headers.contains_key(AUTHORIZATION)
        || !matches!(head.method, Method::GET | Method::HEAD)
    {
        return None;
    }
    let names_user = || token::USER_HEADERS.iter().any(|name| head.headers.contains_key(*name));
    let mut parameters = head.uri.query().unwrap_or_default().split('&');
    match path {
        "/auth" | "/auth/" | "/auth/v1.0" | "/auth/v1.0/" | "/auth/1.0" if names_user() => {
            Some(Door::Auth)
        }
        "/info" if parameters.all(|it| it.is_empty() || it.starts_with("swiftinfo_")) => {
            Some(Door::Info)
        }
        _ => None,
    }
}

impl Gateway {
    pub fn new(host: Host, buckets: Buckets, memory: Memory) -> Self {
        Self { host, buckets, memory }
    }

    pub async fn answer(&self, mut request: Request<'_>) -> Response {
        let id =
            format!("tx{:021x}-{:010x}", self.host.random_u64(), time::seconds(self.host.wall()));
        let outcome = match door(&request.head) {
            Some(Door::Storage) => self.serve(&mut request, &id).await,
            Some(Door::Auth) => Box::pin(self.sign_in(&request.head, request.peer)).await,
            Some(Door::Info) => Ok(info::answer()),
            None => Err(Error::new(StatusCode::NOT_FOUND, "Swift has no such path")),
        };
        let mut response = settle(outcome, &request.head, &id);
        set(&mut response, "x-trans-id", &id);
        set(&mut response, "x-openstack-request-id", &id);
        response
    }

    async fn serve(&self, request: &mut Request<'_>, id: &str) -> Result<Response> {
        let at = Address::parse(request.head.uri.path())?;
        let consent = self.consent(&request.head.headers, &at).await?;
        if request.head.method == Method::OPTIONS {
            return cors::preflight(&request.head.headers, at.level(), consent.as_ref());
        }
        let outcome = self.attempt(request, &at, id).await;
        let mut response = settle(outcome, &request.head, id);
        if let Some(consent) = consent {
            consent.grant(&mut response);
        }
        Ok(response)
    }

    async fn attempt(&self, request: &mut Request<'_>, at: &Address, id: &str) -> Result<Response> {
        let (head, peer, now) = (&request.head, request.peer, self.host.wall());
        let query = &Query::parse(head.uri.query())?;
        let url = TemporaryUrl::parse(head, query, at, peer, now)?;
        let (user, reach) = match &url {
            Some(url) => (Some(at.account.clone()), Box::pin(url.verify(self, at)).await?),
            None => (self.bearer(head).await?.map(|user| user.id.clone()), Reach::Account),
        };
        let caller = &Caller::new(user, reach, &head.headers, peer, now);
        let call = Call { gateway: self, caller, head, query, at, id };
        let mut response = call.perform(request.body).await?;
        if let Some(url) = url {
            url.finish(&mut response, &head.method, query, at);
        }
        Ok(response)
    }
}

fn settle(outcome: Result<Response>, head: &Parts, id: &str) -> Response {
    outcome.unwrap_or_else(|error| {
        error.log(head.uri.path(), id);
        error.response()
    })
}
