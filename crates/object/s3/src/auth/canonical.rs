//! The one spelling of a request that both sides sign.

use std::borrow::Cow;

use http::request::Parts;
use percent_encoding::utf8_percent_encode;

use super::claim::{Claim, SIGNATURE};
use crate::request::{PATH_ESCAPED, QUERY_ESCAPED, Query};

pub fn path(decoded: &str) -> Cow<'_, str> {
    utf8_percent_encode(decoded, PATH_ESCAPED).into()
}

pub fn request(head: &Parts, path: &str, query: &Query<'_>, claim: &Claim<'_>) -> Vec<u8> {
    let mut text = Vec::with_capacity(768);
    for line in [head.method.as_str(), path] {
        text.extend_from_slice(line.as_bytes());
        text.push(b'\n');
    }

    let encode = |text| Cow::from(utf8_percent_encode(text, QUERY_ESCAPED));
    let signed = query.iter().filter(|(name, _)| *name != SIGNATURE);
    let mut pairs: Vec<_> = signed.map(|(name, value)| (encode(name), encode(value))).collect();
    pairs.sort_unstable();
    join(&mut text, b'&', pairs, |text, (name, value)| {
        text.extend_from_slice(name.as_bytes());
        text.push(b'=');
        text.extend_from_slice(value.as_bytes());
    });
    text.push(b'\n');

    for name in claim.signed_headers() {
        text.extend_from_slice(name.as_bytes());
        text.push(b':');
        join(&mut text, b',', head.headers.get_all(name), |text, value| {
            let words = value.as_bytes().split(u8::is_ascii_whitespace);
            join(text, b' ', words.filter(|word| !word.is_empty()), Vec::extend_from_slice);
        });
        text.push(b'\n');
    }
    for line in [claim.header_list, claim.payload_hash] {
        text.push(b'\n');
        text.extend_from_slice(line.as_bytes());
    }
    text
}

fn join<T>(
    text: &mut Vec<u8>,
    separator: u8,
    items: impl IntoIterator<Item = T>,
    write: impl Fn(&mut Vec<u8>, T),
) {
    for (place, item) in items.into_iter().enumerate() {
        if place > 0 {
            text.push(separator);
        }
        write(text, item);
    }
}
