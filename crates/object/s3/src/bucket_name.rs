//! AWS's rules for the name of a new bucket, which keep it usable in DNS.

use std::net::Ipv4Addr;

pub const BUCKET_NAME_RULE: &str = "a bucket's name has 3 to 63 lower-case letters, digits, \
    hyphens and dots, with a letter or digit at each end and beside each dot, and is not an IP \
    address";

pub fn is_bucket_name(name: &str) -> bool {
    let is_label = |label: &str| {
        let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
        !label.is_empty() && label.trim_matches('-') == label && label.bytes().all(is_allowed)
    };
    (3..=63).contains(&name.len())
        && name.split('.').all(is_label)
        && name.parse::<Ipv4Addr>().is_err()
}
