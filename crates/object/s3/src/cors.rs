//! Which pages of other origins a browser lets at a bucket.

use http::header::{ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_REQUEST_METHOD, ORIGIN, VARY};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method};

use crate::error::{Code, Result};
use crate::gateway::Gateway;
use crate::limits::{CORS_RULES_MAX, RULE_ID_CHARS_MAX};
use crate::request::Headers;
use crate::response::{self, Response, printable};
use crate::xml::{Element, malformed};

pub const ROOT: &str = "CORSConfiguration";
pub const DOCUMENT: &str = "s3.cors";
const METHODS: [&str; 5] = ["GET", "PUT", "HEAD", "POST", "DELETE"];
const VARIES_WITH: &str = "Origin, Access-Control-Request-Headers, Access-Control-Request-Method";

pub fn check(root: &Element) -> Result<()> {
    root.among(&["CORSRule"])?;
    if !(1..=CORS_RULES_MAX).contains(&root.all("CORSRule").count()) {
        return Err(malformed(format_args!("it must have 1 to {CORS_RULES_MAX} rules")));
    }
    for rule in root.all("CORSRule") {
        rule.among(&[
            "ID",
            "AllowedHeader",
            "AllowedMethod",
            "AllowedOrigin",
            "ExposeHeader",
            "MaxAgeSeconds",
        ])?;
        rule.number::<u32>("MaxAgeSeconds")?;
        for name in ["AllowedMethod", "AllowedOrigin"] {
            rule.all(name).next().ok_or_else(|| rule.lacks(name))?;
        }
        let mut patterns = rule.texts("AllowedOrigin").chain(rule.texts("AllowedHeader"));
        let why = if let Some(method) = rule.texts("AllowedMethod").find(|it| !METHODS.contains(it))
        {
            format!("CORS has no method {method:?}")
        } else if let Some(pattern) = patterns.find(|it| it.matches('*').count() > 1) {
            format!("{pattern:?} has more than one wildcard")
        } else if rule.field("ID")?.is_some_and(|id| id.chars().count() > RULE_ID_CHARS_MAX) {
            format!("a rule's ID has at most {RULE_ID_CHARS_MAX} characters")
        } else {
            continue;
        };
        return Err(Code::InvalidRequest.because(why));
    }
    Ok(())
}

fn matches(pattern: &str, text: &str) -> bool {
    match pattern.split_once('*') {
        Some((start, end)) => text.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => pattern == text,
    }
}

async fn rules(gateway: &Gateway, bucket: &str) -> Result<Option<Element>> {
    let profile = gateway.buckets.bucket(bucket).await?.profile();
    profile.configuration().documents.get(DOCUMENT).map(|it| Element::parse(it, ROOT)).transpose()
}

/// Adds the headers of the first rule that fits. False if none does.
fn allow(
    rules: &Element,
    request: &HeaderMap,
    method: &str,
    answer: &mut HeaderMap,
) -> Result<bool> {
    let origin = request.text(ORIGIN.as_str())?.unwrap_or_default();
    let lists = request.get_all(ACCESS_CONTROL_REQUEST_HEADERS).iter();
    let asked =
        Vec::from_iter(lists.map(|list| String::from_utf8_lossy(list.as_bytes()).to_lowercase()))
            .join(",");
    let asked =
        Vec::from_iter(asked.split(',').map(str::trim_ascii).filter(|name| !name.is_empty()));
    answer.insert(VARY, HeaderValue::from_static(VARIES_WITH));
    let fits = |rule: &&Element| {
        let takes =
            |name: &&str| rule.texts("AllowedHeader").any(|it| matches(&it.to_lowercase(), name));
        rule.texts("AllowedOrigin").any(|it| matches(it, origin))
            && rule.texts("AllowedMethod").any(|it| it == method)
            && asked.iter().all(takes)
    };
    let Some(rule) = rules.all("CORSRule").find(fits) else { return Ok(false) };
    let is_named = rule.texts("AllowedOrigin").any(|it| it != "*" && matches(it, origin));
    let list = |name| Vec::from_iter(rule.texts(name)).join(", ");
    for (name, value) in [
        ("access-control-allow-origin", if is_named { origin } else { "*" }),
        ("access-control-allow-credentials", if is_named { "true" } else { "" }),
        ("access-control-allow-methods", &list("AllowedMethod")),
        ("access-control-allow-headers", &asked.join(", ")),
        ("access-control-expose-headers", &list("ExposeHeader")),
        ("access-control-max-age", &list("MaxAgeSeconds")),
    ] {
        if !value.is_empty() {
            answer.insert(name, printable(value));
        }
    }
    Ok(true)
}

pub async fn preflight(gateway: &Gateway, bucket: &str, request: &HeaderMap) -> Result<Response> {
    let method = request.text(ACCESS_CONTROL_REQUEST_METHOD.as_str())?;
    let method =
        method.filter(|_| request.contains_key(ORIGIN) && !bucket.is_empty()).ok_or_else(|| {
            Code::BadRequest
                .because("OPTIONS needs a bucket, Origin and Access-Control-Request-Method")
        })?;
    let mut response = response::ok();
    match rules(gateway, bucket).await? {
        Some(rules) if allow(&rules, request, method, response.headers_mut())? => Ok(response),
        _ => Err(Code::AccessForbidden.because("no CORS rule of the bucket allows this request")),
    }
}

pub fn is_shared(head: &Parts) -> bool {
    head.headers.contains_key(ORIGIN) && head.method != Method::OPTIONS
}

/// On any trouble the answer goes without, and the browser keeps it from the page.
pub async fn share(gateway: &Gateway, bucket: &str, head: &Parts, answer: &mut HeaderMap) {
    let asked = head.headers.text(ACCESS_CONTROL_REQUEST_METHOD.as_str()).unwrap_or_default();
    if let Ok(Some(rules)) = rules(gateway, bucket).await {
        let _ = allow(&rules, &head.headers, asked.unwrap_or(head.method.as_str()), answer);
    }
}
