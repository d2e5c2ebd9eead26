//! The bucket that a request's host name gives.

use http::request::Parts;

use crate::Options;

pub enum Hosting {
    /// The bucket is in the path.
    None,
    Bucket(String),
    Website(String),
}

impl Hosting {
    /// The longest domain that fits decides, so one may lie under another.
    pub fn of(head: &Parts, options: &Options) -> Self {
        let host = head.headers.get("host").and_then(|host| host.to_str().ok()).unwrap_or_default();
        let host = host.split(':').next().unwrap_or_default().trim_end_matches('.');
        let front = |domain: &String| {
            let (front, back) = host.split_at_checked(host.len().checked_sub(domain.len())?)?;
            let front = if front.is_empty() { front } else { front.strip_suffix('.')? };
            back.eq_ignore_ascii_case(domain).then_some(front)
        };
        let shortest =
            |domains: &[String]| domains.iter().filter_map(front).min_by_key(|it| it.len());
        let is_name = |name: &str| !name.is_empty() && !name.contains('/');
        match (shortest(&options.domains), shortest(&options.website_domains)) {
            (api, Some(site)) if api.is_none_or(|api| site.len() < api.len()) => {
                match is_name(site) {
                    true => Self::Website(site.to_ascii_lowercase()),
                    false => Self::None,
                }
            }
            (Some(bucket), _) if is_name(bucket) => Self::Bucket(bucket.to_ascii_lowercase()),
            _ => Self::None,
        }
    }
}
