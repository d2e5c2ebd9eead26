//! What Swift keeps with an account or a container, as documents of the user or the bucket.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::HeaderMap;
use shoal_http::Response;

use crate::acl::{self, List};
use crate::error::{Error, Result};
use crate::limits::HEADER_BYTES_MAX;
use crate::metadata;
use crate::request::{Headers, decode, encode_name};
use crate::response::{set, set_stored};

pub type Documents = BTreeMap<String, Bytes>;

/// Before the name of each item of metadata.
const META: &str = "swift.meta.";
pub const READ: &str = "swift.read";
pub const WRITE: &str = "swift.write";
/// The container for old objects. At most one of the two is set.
pub const VERSIONS: &str = "swift.versions";
pub const HISTORY: &str = "swift.history";

/// The items of metadata that sign temporary URLs.
pub const SECRETS: [&str; 2] = ["temp-url-key", "temp-url-key-2"];

/// Each with its header, after `x-` or `x-remove-`.
const LISTS: [(&str, &str); 2] = [(READ, "container-read"), (WRITE, "container-write")];
const ARCHIVES: [(&str, &str); 2] =
    [(VERSIONS, "versions-location"), (HISTORY, "history-location")];

pub fn text<'a>(documents: &'a Documents, name: &str) -> Option<&'a str> {
    str::from_utf8(documents.get(name)?).ok()
}

pub fn meta<'a>(documents: &'a Documents, name: &str) -> Option<&'a Bytes> {
    documents.get(&[META, name].concat())
}

fn all_meta(documents: &Documents) -> impl Iterator<Item = (&str, &Bytes)> {
    documents.iter().filter_map(|(name, value)| Some((name.strip_prefix(META)?, value)))
}

/// New values for some documents. An empty one removes its document.
#[derive(Default)]
pub struct Changes(Documents);

impl Changes {
    pub fn of_account(headers: &HeaderMap) -> Result<Self> {
        Self::of_metadata(headers, "account-meta-")
    }

    pub fn of_container(headers: &HeaderMap, container: &str) -> Result<Self> {
        let mut changes = Self::of_metadata(headers, "container-meta-")?;
        let given = |header: &str| match headers.text(&format!("x-{header}"))? {
            Some(text) if text.len() > HEADER_BYTES_MAX => {
                Err(Error::bad(format!("x-{header} has at most {HEADER_BYTES_MAX} bytes")))
            }
            text => Ok(text.or(headers.contains_key(format!("x-remove-{header}")).then_some(""))),
        };
        for (name, header) in LISTS {
            let Some(list) = given(header)?.map(acl::clean).transpose()? else { continue };
            if name == WRITE && List(&list).has_referrers() {
                return Err(Error::bad("referrers cannot be given the right to write"));
            }
            changes.0.insert(name.into(), list.into());
        }
        let mut archive = None;
        for (name, header) in ARCHIVES {
            let Some(location) = given(header)? else { continue };
            changes.0.extend(ARCHIVES.map(|(name, _)| (name.into(), Bytes::new())));
            if !location.is_empty() && archive.replace((name, decode(location)?)).is_some() {
                return Err(Error::bad("give X-Versions-Location or X-History-Location, not both"));
            }
        }
        if let Some((name, location)) = archive {
            if location.contains('/') || location == container {
                return Err(Error::precondition(
                    "old objects need another container, whose name has no slash",
                ));
            }
            changes.0.insert(name.into(), location.into_owned().into());
        }
        Ok(changes)
    }

    fn of_metadata(headers: &HeaderMap, kind: &str) -> Result<Self> {
        let mut changes = Self::default();
        for header in headers.keys().map(|name| name.as_str()) {
            let after = |start| header.strip_prefix(start)?.strip_prefix(kind);
            if let Some(name) = after("x-") {
                let value = headers.joined(header);
                metadata::check_item(name, &value)?;
                changes.0.insert([META, name].concat(), value);
            } else if let Some(name) = after("x-remove-") {
                changes.0.entry([META, name].concat()).or_default();
            }
        }
        Ok(changes)
    }

    pub fn has_metadata(&self) -> bool {
        all_meta(&self.0).next().is_some()
    }

    pub fn has_lists(&self) -> bool {
        LISTS.iter().any(|(name, _)| self.0.contains_key(*name))
    }

    pub fn has_archive(&self) -> bool {
        self.0.contains_key(VERSIONS)
    }

    pub fn has_public_list(&self) -> bool {
        LISTS.iter().filter_map(|(name, _)| text(&self.0, name)).any(|list| List(list).is_public())
    }

    pub fn apply(&self, documents: &mut Documents) -> Result<()> {
        for (name, value) in &self.0 {
            if value.is_empty() {
                documents.remove(name);
            } else {
                documents.insert(name.clone(), value.clone());
            }
        }
        metadata::check_total(all_meta(documents))
    }
}

/// What all may see who can list it. `prefix` is such as `x-account-meta-`.
pub fn show(response: &mut Response, prefix: &str, documents: &Documents) {
    for (name, value) in all_meta(documents).filter(|(name, _)| !SECRETS.contains(name)) {
        set_stored(response, prefix, name, value);
    }
    for (name, header) in ARCHIVES {
        if let Some(location) = text(documents, name) {
            set_stored(response, "x-", header, encode_name(location).as_bytes());
        }
    }
    set(response, "accept-ranges", "bytes");
}

/// What only its owner may see.
pub fn show_private(response: &mut Response, prefix: &str, documents: &Documents) {
    for (name, value) in all_meta(documents).filter(|(name, _)| SECRETS.contains(name)) {
        set_stored(response, prefix, name, value);
    }
    for (name, header) in LISTS {
        if let Some(list) = documents.get(name) {
            set_stored(response, "x-", header, list);
        }
    }
}
