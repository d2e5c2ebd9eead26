//! Serving a bucket as a static website: anonymous reads, index and error pages, and redirects.

mod rules;

use http::header::{CONTENT_TYPE, LOCATION};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use percent_encoding::utf8_percent_encode;

use crate::call::Call;
use crate::error::{Code, Error, Result};
use crate::metadata::REDIRECT;
use crate::request::{PATH_ESCAPED, Target};
use crate::response::{self, Body, Response, printable};
use crate::xml::{Element, escaped};
use rules::Route;
pub use rules::{DOCUMENT, ROOT, Site};

pub async fn serve(call: &Call<'_>, method: &Method) -> Response {
    attempt(call, method).await.unwrap_or_else(|error| {
        error.log(call.resource, call.id);
        error_page(&error, call.id)
    })
}

async fn attempt(call: &Call<'_>, method: &Method) -> Result<Response> {
    if ![Method::GET, Method::HEAD].contains(method) {
        return Err(Code::MethodNotAllowed.because("a website takes only GET and HEAD"));
    }
    let profile = call.gateway.buckets.bucket(call.target.bucket()).await?.profile();
    let absent = || Code::NoSuchWebsiteConfiguration.because("the bucket is not a website");
    let root =
        Element::parse(profile.configuration().documents.get(DOCUMENT).ok_or_else(absent)?, ROOT)?;
    let (site, key) = (Site::parse(&root)?, call.target.key());
    let route =
        |failure| site.routes.iter().find(|it| it.failure == failure && key.starts_with(it.prefix));
    if let Some(route) = route(None) {
        return Ok(follow(call, route));
    }
    let is_folder = key.is_empty() || key.ends_with('/');
    let page = format!("{key}{}", if is_folder { site.index } else { "" });
    let error = match fetch(call, method, &page).await {
        Ok(response) => {
            let elsewhere = response.headers().get(REDIRECT).cloned();
            return Ok(elsewhere.map_or(response, |to| redirect(StatusCode::MOVED_PERMANENTLY, to)));
        }
        Err(error) => error,
    };
    // The conditions and the range were meant for another object.
    let mut headers: HeaderMap = call.headers.clone();
    for name in ["if-match", "if-modified-since", "if-none-match", "if-unmodified-since", "range"] {
        headers.remove(name);
    }
    let (plain, status) = (Call { headers: &headers, ..*call }, error.code.status());
    let is_missing = matches!(error.code, Code::NoSuchKey | Code::AccessDenied);
    if is_missing
        && !is_folder
        && fetch(&plain, &Method::HEAD, &format!("{key}/{}", site.index)).await.is_ok()
    {
        // Two slashes would make a browser read the key as a host.
        let path = utf8_percent_encode(key, PATH_ESCAPED).to_string();
        let path = path.strip_prefix('/').map_or(path.clone(), |rest| format!("%2F{rest}"));
        return Ok(redirect(StatusCode::FOUND, printable(&format!("/{path}/"))));
    }
    if let Some(route) = route(Some(status.as_u16())) {
        return Ok(follow(call, route));
    }
    let Some(error_key) = site.error_key.filter(|_| is_missing) else { return Err(error) };
    let mut response = fetch(&plain, method, error_key).await.map_err(|_| error)?;
    *response.status_mut() = status;
    Ok(response)
}

async fn fetch(call: &Call<'_>, method: &Method, key: &str) -> Result<Response> {
    let target = Target::of(call.target.bucket(), key);
    let call = Call { target: &target, ..*call };
    call.visit(
        async |it| {
            if method == Method::HEAD { it.head_object().await } else { it.get_object().await }
        },
    )
    .await
}

fn follow(call: &Call<'_>, route: &Route<'_>) -> Response {
    let rest = &call.target.key()[route.prefix.len()..];
    let key = route
        .new_key
        .map_or(format!("{}{rest}", route.new_prefix.unwrap_or(route.prefix)), String::from);
    let own_host = call.headers.get("host").and_then(|host| host.to_str().ok());
    let (scheme, host) =
        (route.scheme.unwrap_or(call.peer.scheme()), route.host.or(own_host).unwrap_or_default());
    // An owner's replacement may hold a fragment or a query, which pages use for routing.
    let escaped =
        const { &PATH_ESCAPED.remove(b'#').remove(b'!').remove(b'?').remove(b'=').remove(b'&') };
    let own = route.new_key.or(route.new_prefix).map_or(0, str::len);
    let (own, theirs) =
        (utf8_percent_encode(&key[..own], escaped), utf8_percent_encode(&key[own..], PATH_ESCAPED));
    redirect(route.status, printable(&format!("{scheme}://{host}/{own}{theirs}")))
}

fn redirect(status: StatusCode, to: HeaderValue) -> Response {
    let mut response = response::empty(status);
    response.headers_mut().insert(LOCATION, to);
    response
}

fn error_page(error: &Error, request_id: &str) -> Response {
    let (status, code, message) = (error.code.status(), error.code.name(), escaped(&error.message));
    let page = format!(
        "<!doctype html>\n<title>{status}</title>\n<h1>{status}</h1>\n<ul>\n<li>Code: {code}</li>\n\
         <li>Message: {message}</li>\n<li>RequestId: {request_id}</li>\n</ul>\n"
    );
    let mut response = Response::new(Body::Whole(page.into()));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8"));
    response
}
