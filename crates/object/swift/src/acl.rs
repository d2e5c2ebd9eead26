//! A container's `X-Container-Read` and `X-Container-Write`.

use crate::error::{Error, Result};

/// A list as [`clean`] left it.
#[derive(Clone, Copy)]
pub struct List<'a>(pub &'a str);

const LISTINGS: &str = ".rlistings";
const SIGNED_IN: [&str; 2] = ["*", "*:*"];

/// Checks a list, and gives it its one spelling.
pub fn clean(text: &str) -> Result<String> {
    let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
    Ok(items.map(clean_item).collect::<Result<Vec<_>>>()?.join(","))
}

fn clean_item(item: &str) -> Result<String> {
    let Some((kind, host)) = item.split_once(':').filter(|_| item.starts_with('.')) else {
        return Ok(item.into());
    };
    if ![".r", ".ref", ".referer", ".referrer"].contains(&kind.trim()) {
        return Err(Error::bad(format!("{item:?} is no known kind of grant")));
    }
    let (sign, host) =
        host.trim().strip_prefix('-').map_or(("", host.trim()), |it| ("-", it.trim()));
    let host = host.strip_prefix('*').filter(|rest| !rest.is_empty()).map_or(host, str::trim);
    if host.is_empty() || host == "." {
        return Err(Error::bad(format!("{item:?} names no host")));
    }
    Ok(format!(".r:{sign}{host}"))
}

fn host_of(url: &str) -> Option<String> {
    let authority = url.split_once("://")?.1.split(['/', '?', '#']).next()?;
    Some(authority.rsplit('@').next()?.split(':').next()?.to_ascii_lowercase())
}

impl<'a> List<'a> {
    fn items(self) -> impl Iterator<Item = &'a str> {
        self.0.split(',')
    }

    fn referrers(self) -> impl Iterator<Item = &'a str> {
        self.items().filter_map(|item| item.strip_prefix(".r:"))
    }

    pub fn has_referrers(self) -> bool {
        self.referrers().next().is_some()
    }

    /// Anybody can claim any referrer.
    pub fn is_public(self) -> bool {
        self.admits_any_user() || self.referrers().any(|host| !host.starts_with('-'))
    }

    pub fn admits_any_user(self) -> bool {
        self.items().any(|item| SIGNED_IN.contains(&item))
    }

    /// As `ID`, `ID:anything` or `*:ID`.
    pub fn names(self, user: &str) -> bool {
        let grants =
            self.items().filter(|item| !item.starts_with('.') && !SIGNED_IN.contains(item));
        grants.into_iter().any(|item| match item.rsplit_once(':') {
            Some(("*", id)) => id == user,
            Some((id, _)) => id == user || item == user,
            None => item == user,
        })
    }

    /// The last item that matches decides.
    pub fn admits_referrer(self, referrer: Option<&str>) -> bool {
        let host = referrer.and_then(host_of).unwrap_or_default();
        let matches = |pattern: &str| {
            let pattern = pattern.to_ascii_lowercase();
            pattern == "*"
                || pattern == host
                || pattern.starts_with('.') && host.ends_with(&pattern)
        };
        let last = self.referrers().filter(|it| matches(it.strip_prefix('-').unwrap_or(it))).last();
        last.is_some_and(|it| !it.starts_with('-'))
    }

    pub fn lets_referrers_list(self) -> bool {
        self.items().any(|item| item == LISTINGS)
    }
}
