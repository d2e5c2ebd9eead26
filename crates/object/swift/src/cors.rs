//! Requests from web pages, as a container's `Access-Control-*` metadata allows them.

use std::rc::Rc;

use http::header::*;
use http::{HeaderMap, StatusCode};
use shoal_buckets::Profile;
use shoal_http::Response;

use crate::Gateway;
use crate::address::{Address, Level};
use crate::error::{Error, Result};
use crate::request::Headers;
use crate::response::{self, set};
use crate::settings;

pub fn methods(level: Level) -> &'static str {
    match level {
        Level::Account => "GET, HEAD, POST, OPTIONS",
        Level::Container => "GET, HEAD, PUT, POST, DELETE, OPTIONS",
        Level::Object => "GET, HEAD, PUT, POST, DELETE, COPY, OPTIONS",
    }
}

/// A container's consent to one origin.
pub struct Consent {
    profile: Rc<Profile>,
    /// The origin, or `*`.
    allowed: String,
}

fn setting<'a>(profile: &'a Profile, name: &str) -> Option<&'a str> {
    str::from_utf8(settings::meta(&profile.configuration().documents, name)?).ok()
}

impl Gateway {
    pub(crate) async fn consent(
        &self,
        headers: &HeaderMap,
        at: &Address,
    ) -> Result<Option<Consent>> {
        let Some(origin) = headers.filled("origin")?.filter(|_| at.level() != Level::Account)
        else {
            return Ok(None);
        };
        let profile = match Box::pin(self.buckets.bucket(&at.container)).await {
            Err(shoal_buckets::Error::NoSuchBucket) => return Ok(None),
            bucket => bucket?.profile(),
        };
        let origins = setting(&profile, "access-control-allow-origin")
            .filter(|_| profile.rules.owner == at.account);
        let allowed =
            origins.unwrap_or_default().split_whitespace().find(|it| *it == origin || *it == "*");
        Ok(allowed.map(String::from).map(|allowed| Consent { profile, allowed }))
    }
}

/// The answer to `OPTIONS`.
pub fn preflight(headers: &HeaderMap, level: Level, consent: Option<&Consent>) -> Result<Response> {
    let mut response = response::empty(StatusCode::OK);
    set(&mut response, ALLOW, methods(level));
    if !headers.contains_key(ORIGIN) {
        return Ok(response);
    }
    let method = headers.text("access-control-request-method")?;
    let consent = consent.filter(|_| methods(level).split(", ").any(|it| Some(it) == method));
    let consent = consent
        .ok_or_else(|| Error::unauthorized("the container does not allow this origin or method"))?;
    set(&mut response, ACCESS_CONTROL_ALLOW_METHODS, methods(level));
    if let Some(age) = setting(&consent.profile, "access-control-max-age") {
        set(&mut response, ACCESS_CONTROL_MAX_AGE, age);
    }
    if let Some(wanted) = headers.get(ACCESS_CONTROL_REQUEST_HEADERS) {
        set(&mut response, ACCESS_CONTROL_ALLOW_HEADERS, wanted);
    }
    set(&mut response, ACCESS_CONTROL_ALLOW_ORIGIN, &consent.allowed);
    set(&mut response, VARY, "Origin, Access-Control-Request-Headers");
    Ok(response)
}

impl Consent {
    /// Lets the page read any other answer.
    pub fn grant(&self, response: &mut Response) {
        let is_metadata = |name: &&str| {
            name.starts_with("x-object-meta-") || name.starts_with("x-container-meta-")
        };
        let metadata = response.headers().keys().map(|name| name.as_str()).filter(is_metadata);
        let chosen = setting(&self.profile, "access-control-expose-headers").unwrap_or_default();
        let usual = ["etag", "x-timestamp", "x-trans-id", "x-openstack-request-id"].into_iter();
        let exposed =
            usual.chain(metadata).chain(chosen.split_whitespace()).collect::<Vec<_>>().join(", ");
        set(response, ACCESS_CONTROL_EXPOSE_HEADERS, exposed);
        set(response, ACCESS_CONTROL_ALLOW_ORIGIN, &self.allowed);
        response.headers_mut().append(VARY, HeaderValue::from_static("Origin"));
    }
}
