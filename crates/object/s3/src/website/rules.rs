//! A bucket's website configuration.

use http::StatusCode;

use crate::error::{Code, Result};
use crate::limits::ROUTING_RULES_MAX;
use crate::xml::Element;

pub const ROOT: &str = "WebsiteConfiguration";
pub const DOCUMENT: &str = "s3.website";

#[derive(Default)]
pub struct Site<'a> {
    pub index: &'a str,
    pub error_key: Option<&'a str>,
    pub routes: Vec<Route<'a>>,
}

pub struct Route<'a> {
    pub prefix: &'a str,
    /// It applies only once the request has failed so.
    pub failure: Option<u16>,
    pub scheme: Option<&'a str>,
    pub host: Option<&'a str>,
    pub new_prefix: Option<&'a str>,
    pub new_key: Option<&'a str>,
    pub status: StatusCode,
}

fn invalid<T>(why: &'static str) -> Result<T> {
    Err(Code::InvalidArgument.because(why))
}

impl<'a> Site<'a> {
    pub fn parse(root: &'a Element) -> Result<Self> {
        root.among(&["ErrorDocument", "IndexDocument", "RedirectAllRequestsTo", "RoutingRules"])?;
        if let Some(redirect) = root.child("RedirectAllRequestsTo")? {
            redirect.among(&["HostName", "Protocol"])?;
            redirect.required("HostName")?;
            if root.children.len() > 1 {
                return invalid("RedirectAllRequestsTo goes with nothing else");
            }
            return Ok(Self { routes: vec![Route::parse(None, redirect)?], ..Self::default() });
        }
        let index = root.child("IndexDocument")?.map(|it| it.required("Suffix")).transpose()?;
        let Some(index) = index.filter(|suffix| !suffix.is_empty() && !suffix.contains('/')) else {
            return invalid("a website needs an IndexDocument whose Suffix has no slash");
        };
        let error_key = root.child("ErrorDocument")?.map(|it| it.required("Key")).transpose()?;
        let mut routes = Vec::new();
        for rule in root.child("RoutingRules")?.iter().flat_map(|rules| rules.all("RoutingRule")) {
            rule.among(&["Condition", "Redirect"])?;
            let redirect = rule.child("Redirect")?.ok_or_else(|| rule.lacks("Redirect"))?;
            routes.push(Route::parse(rule.child("Condition")?, redirect)?);
        }
        if routes.len() > ROUTING_RULES_MAX {
            return Err(Code::InvalidRequest
                .because(format!("a website has at most {ROUTING_RULES_MAX} rules")));
        }
        Ok(Self { index, error_key: error_key.filter(|key| !key.is_empty()), routes })
    }
}

impl<'a> Route<'a> {
    fn parse(condition: Option<&'a Element>, redirect: &'a Element) -> Result<Self> {
        let (mut prefix, mut failure) = (None, None);
        if let Some(condition) = condition {
            condition.among(&["HttpErrorCodeReturnedEquals", "KeyPrefixEquals"])?;
            (prefix, failure) = (
                condition.field("KeyPrefixEquals")?,
                condition.number("HttpErrorCodeReturnedEquals")?,
            );
        }
        redirect.among(&[
            "HostName",
            "HttpRedirectCode",
            "Protocol",
            "ReplaceKeyPrefixWith",
            "ReplaceKeyWith",
        ])?;
        let status = StatusCode::from_u16(redirect.number("HttpRedirectCode")?.unwrap_or(301)).ok();
        let Some(status) = status.filter(|it| it.is_redirection() && it.as_u16() != 300) else {
            return invalid("HttpRedirectCode must be from 301 to 399");
        };
        let (new_prefix, new_key) =
            (redirect.field("ReplaceKeyPrefixWith")?, redirect.field("ReplaceKeyWith")?);
        if new_prefix.is_some() && new_key.is_some() {
            return invalid("give either ReplaceKeyPrefixWith or ReplaceKeyWith");
        }
        if failure.is_some_and(|code| !(400..600).contains(&code)) {
            return invalid("HttpErrorCodeReturnedEquals must be from 400 to 599");
        }
        let scheme = redirect.word("Protocol", &[("http", "http"), ("https", "https")])?;
        let (prefix, host) =
            (prefix.unwrap_or_default(), redirect.field("HostName")?.map(str::trim_ascii));
        Ok(Self { prefix, failure, scheme, host, new_prefix, new_key, status })
    }
}
