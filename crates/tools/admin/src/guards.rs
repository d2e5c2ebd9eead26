//! What keeps other sites, and stored objects, out of the dashboard's origin.
//!
//! There are no cookies. A browser would send one to every port of the host, the S3 gateway's too,
//! where anybody's page may be stored. A token is sent only by the script that holds it.

use http::header::{self, HeaderName};
use http::{HeaderMap, HeaderValue};
use shoal_http::Peer;

/// Trusted types with no policy make every assignment of markup an error.
pub const PAGE_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";
/// For all else. Were it shown as a page, it would run nothing, and have an origin of its own.
const INERT_POLICY: &str = "default-src 'none'; frame-ancestors 'none'; sandbox allow-downloads";

pub fn harden(headers: &mut HeaderMap) {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, INERT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
        (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
        (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
    ] {
        headers.entry(name).or_insert(HeaderValue::from_static(value));
    }
}

/// Whether a browser sent it for a page of another origin. Programs send neither header.
pub fn is_cross_site(headers: &HeaderMap) -> bool {
    if let Some(site) = headers.get("sec-fetch-site") {
        return site != "same-origin" && site != "none";
    }
    headers.get(header::ORIGIN).is_some_and(|origin| {
        let host = origin.to_str().ok().and_then(|it| it.split_once("://")).map(|it| it.1);
        host.is_none() || host != headers.get(header::HOST).and_then(|it| it.to_str().ok())
    })
}

/// Whether passwords and tokens can cross this connection unseen.
pub fn is_private(peer: Peer) -> bool {
    peer.is_secure || peer.address.is_loopback()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_port_of_the_same_host_is_another_site() {
        for (name, value, expected) in [
            ("accept", "*/*", false),
            ("origin", "http://host:7000", false),
            ("origin", "http://host:7480", true),
            ("origin", "null", true),
            ("sec-fetch-site", "same-origin", false),
            ("sec-fetch-site", "same-site", true),
            ("sec-fetch-site", "cross-site", true),
        ] {
            let pair =
                |(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value));
            let headers = [("host", "host:7000"), (name, value)].map(pair).into_iter().collect();
            assert_eq!(is_cross_site(&headers), expected, "{name}: {value}");
        }
    }

    #[test]
    fn plain_http_is_private_only_on_loopback() {
        let peer = |address: &str| Peer { address: address.parse().unwrap(), is_secure: false };
        assert!(is_private(peer("::1")) && !is_private(peer("192.0.2.1")));
        assert!(is_private(Peer { is_secure: true, ..peer("192.0.2.1") }));
    }
}
