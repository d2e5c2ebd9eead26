//! The `key=value` pairs of logins and text requests.

use std::fmt::Display;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

/// Of a request that is continued over several PDUs.
pub(crate) const TEXT_BYTES_MAX: usize = 64 << 10;
const PAIRS_MAX: usize = 256;

/// The pairs that are not yet answered.
pub(crate) struct Offer<'a>(Vec<(&'a str, &'a str)>);

#[derive(Default)]
pub(crate) struct Answer(pub Vec<u8>);

impl<'a> Offer<'a> {
    /// None if the text is malformed, or has a key twice.
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let mut pairs = Vec::new();
        for pair in str::from_utf8(text).ok()?.split('\0').filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once('=')?;
            if pairs.len() == PAIRS_MAX || pairs.iter().any(|(other, _)| *other == key) {
                return None;
            }
            pairs.push((key, value));
        }
        Some(Self(pairs))
    }

    pub fn peek(&self, key: &str) -> Option<&'a str> {
        self.0.iter().find(|(other, _)| *other == key).map(|(_, value)| *value)
    }

    pub fn take(&mut self, key: &str) -> Option<&'a str> {
        let place = self.0.iter().position(|(other, _)| *other == key)?;
        Some(self.0.remove(place).1)
    }

    pub fn rest(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.0.into_iter()
    }
}

impl Answer {
    pub fn put(&mut self, key: &str, value: impl Display) {
        self.0.extend(format!("{key}={value}\0").bytes());
    }

    pub fn put_binary(&mut self, key: &str, value: &[u8]) {
        self.put(key, format_args!("0x{}", hex::encode(value)));
    }
}

pub(crate) fn number(value: &str) -> Option<u32> {
    match value.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => u32::from_str_radix(digits, 16).ok(),
        _ => value.parse().ok(),
    }
}

pub(crate) fn binary(value: &str) -> Option<Vec<u8>> {
    match value.split_at_checked(2)? {
        ("0x" | "0X", digits) => hex::decode("0".repeat(digits.len() % 2) + digits).ok(),
        ("0b" | "0B", digits) => STANDARD_NO_PAD.decode(digits.trim_end_matches('=')).ok(),
        _ => None,
    }
}
