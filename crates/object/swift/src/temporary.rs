//! Temporary URLs: one method on one object or prefix, signed with a key of its account or container.

use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::Method;
use http::header::{CONTENT_DISPOSITION, EXPIRES};
use http::request::Parts;
use ipnet::IpNet;
use ring::hmac;
use shoal_buckets::Error::{NoSuchBucket, NoSuchUser};
use shoal_http::{Peer, Response, time};

use crate::Gateway;
use crate::address::{ACCOUNT_PREFIX, Address, Level};
use crate::caller::Reach;
use crate::error::{Error, Result};
use crate::request::{Query, encode_name, number};
use crate::response::set;
use crate::settings::{self, Documents};

pub const METHODS: [&str; 5] = ["GET", "HEAD", "PUT", "POST", "DELETE"];
pub const DIGESTS: [(&str, hmac::Algorithm); 3] = [
    ("sha1", hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY),
    ("sha256", hmac::HMAC_SHA256),
    ("sha512", hmac::HMAC_SHA512),
];

/// What a URL claims. It is good only once [`Self::verify`] says so.
pub struct TemporaryUrl {
    algorithm: hmac::Algorithm,
    signature: Vec<u8>,
    /// The signature may be of any of these.
    texts: Vec<String>,
    expiry: u64,
}

fn invalid() -> Error {
    Error::unauthorized("the temporary URL is not valid, or has expired")
}

/// In hexadecimal, or as the digest's name, a colon and base 64.
fn parse_signature(text: &str) -> Option<(hmac::Algorithm, Vec<u8>)> {
    let (name, signature) = match text.split_once(':') {
        None => (None, hex::decode(text).ok()?),
        Some((name, text)) => {
            let text = text.trim_end_matches('=').replace(['+', ' '], "-").replace('/', "_");
            (Some(name), URL_SAFE_NO_PAD.decode(text).ok()?)
        }
    };
    let fits = |(known, algorithm): &(&str, hmac::Algorithm)| {
        name.is_none_or(|name| name == *known)
            && algorithm.digest_algorithm().output_len() == signature.len()
    };
    let (_, algorithm) = DIGESTS.into_iter().find(fits)?;
    Some((algorithm, signature))
}

fn parse_expiry(text: &str) -> Option<u64> {
    number(text).or_else(|| text.parse::<jiff::Timestamp>().ok()?.as_second().try_into().ok())
}

fn admits(range: &str, address: IpAddr) -> bool {
    let network = range.parse::<IpNet>().or_else(|_| range.parse::<IpAddr>().map(IpNet::from));
    network.is_ok_and(|network| network.contains(&address))
}

impl TemporaryUrl {
    pub fn parse(
        head: &Parts,
        query: &Query,
        at: &Address,
        peer: Peer,
        now: SystemTime,
    ) -> Result<Option<Self>> {
        let (signature, expiry) = (query.get("temp_url_sig"), query.get("temp_url_expires"));
        if signature.is_none() && expiry.is_none() {
            return Ok(None);
        }
        let (algorithm, signature) = signature.and_then(parse_signature).ok_or_else(invalid)?;
        let expiry = expiry.and_then(parse_expiry).ok_or_else(invalid)?;
        let (prefix, range) = (query.get("temp_url_prefix"), query.get("temp_url_ip_range"));
        if at.level() != Level::Object
            || !METHODS.contains(&head.method.as_str())
            || expiry < time::since_1970(now).as_secs()
            || prefix.is_some_and(|prefix| !at.key.starts_with(prefix))
            || range.is_some_and(|range| !admits(range, peer.address))
        {
            return Err(invalid());
        }
        let (kind, name) = prefix.map_or(("", at.key.as_str()), |prefix| ("prefix:", prefix));
        let path = format!("{kind}/v1/{ACCOUNT_PREFIX}{}/{}/{name}", at.account, at.container);
        let range = range.map(|range| format!("ip={range}\n")).unwrap_or_default();
        let methods = match head.method {
            Method::HEAD => &["HEAD", "GET", "PUT", "POST"][..],
            _ => &[head.method.as_str()],
        };
        let texts =
            methods.iter().map(|method| format!("{range}{method}\n{expiry}\n{path}")).collect();
        // Each would let the holder at other objects than the one that was signed for.
        let is_write = !matches!(head.method, Method::GET | Method::HEAD);
        let names_others =
            ["x-object-manifest", "x-copy-from"].iter().any(|it| head.headers.contains_key(*it))
                || ["multipart-manifest", "bulk-delete"].iter().any(|it| query.has(it));
        if is_write && names_others {
            return Err(Error::bad(
                "a temporary URL cannot copy, write a manifest, or delete other objects",
            ));
        }
        Ok(Some(Self { algorithm, signature, texts, expiry }))
    }

    pub async fn verify(&self, gateway: &Gateway, at: &Address) -> Result<Reach> {
        let buckets = &gateway.buckets;
        let user = buckets.recent_user(&at.account).await?.ok_or_else(invalid)?;
        if self.is_signed_by(&user.documents) {
            return Ok(Reach::Account);
        }
        let profile = match buckets.bucket(&at.container).await {
            Err(NoSuchBucket) => None,
            bucket => Some(bucket?.profile()).filter(|profile| profile.rules.owner == at.account),
        };
        if profile.is_some_and(|profile| self.is_signed_by(&profile.configuration().documents)) {
            return Ok(Reach::Container(at.container.clone()));
        }
        // The key may have been set a moment ago, through another gateway.
        match buckets.user(&at.account).await {
            Ok(user) if self.is_signed_by(&user.documents) => Ok(Reach::Account),
            Ok(_) | Err(NoSuchUser) => Err(invalid()),
            Err(error) => Err(error.into()),
        }
    }

    fn is_signed_by(&self, documents: &Documents) -> bool {
        settings::SECRETS.iter().filter_map(|name| settings::meta(documents, name)).any(|secret| {
            let key = hmac::Key::new(self.algorithm, secret);
            self.texts
                .iter()
                .any(|text| hmac::verify(&key, text.as_bytes(), &self.signature).is_ok())
        })
    }

    /// Hides private metadata, and tells a browser what to do with a download.
    pub fn finish(&self, response: &mut Response, method: &Method, query: &Query, at: &Address) {
        let is_private = |name: &str| {
            name.starts_with("x-object-meta-") && !name.starts_with("x-object-meta-public-")
        };
        let private: Vec<_> =
            response.headers().keys().filter(|name| is_private(name.as_str())).cloned().collect();
        for name in private {
            response.headers_mut().remove(name);
        }
        if !matches!(*method, Method::GET | Method::HEAD) || !response.status().is_success() {
            return;
        }
        let named = |kind: &str, name: &str| {
            let encoded = encode_name(name);
            format!(
                "{kind}; filename=\"{}\"; filename*=UTF-8''{encoded}",
                encoded.replace("%20", " ")
            )
        };
        let own_name = at.key.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        match (query.get("filename").filter(|name| !name.is_empty()), query.has("inline")) {
            (Some(name), true) => set(response, CONTENT_DISPOSITION, named("inline", name)),
            (None, true) => set(response, CONTENT_DISPOSITION, "inline"),
            (Some(name), false) => set(response, CONTENT_DISPOSITION, named("attachment", name)),
            (None, false) if response.headers().contains_key(CONTENT_DISPOSITION) => {}
            (None, false) => set(response, CONTENT_DISPOSITION, named("attachment", own_name)),
        }
        if let Some(expiry) = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(self.expiry)) {
            response.headers_mut().insert(EXPIRES, time::http(expiry));
        }
    }
}
