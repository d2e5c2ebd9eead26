//! Values that read as the same flags do, so that a bad one is named with its line.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::commands::quota::parse_limit;
use crate::terminal::{parse_duration, parse_size, size, span};

/// Parsed from a string, or from a whole number's digits.
#[derive(Clone, Copy)]
pub struct Typed<T>(pub T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Typed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "write a string in quotes, or a whole number")]
        enum Raw {
            Text(String),
            Number(i64),
        }
        let text = match Raw::deserialize(deserializer)? {
            Raw::Text(text) => text,
            Raw::Number(number) => number.to_string(),
        };
        text.parse().map(Self).map_err(D::Error::custom)
    }
}

/// The value of a key, if the file gives it.
pub fn given<T: Clone>(key: &Option<Typed<T>>) -> Option<T> {
    key.as_ref().map(|typed| typed.0.clone())
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_size(text).map(Self)
    }
}

/// Exactly, so that two sizes that differ never look alike in a plan.
impl Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match size(self.0) {
            short if parse_size(&short) == Ok(self.0) => f.write_str(&short),
            _ => write!(f, "{} B", self.0),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct Seconds(pub u64);

impl FromStr for Seconds {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match parse_duration(text)? {
            time if time.subsec_nanos() == 0 => Ok(Self(time.as_secs())),
            _ => Err(format!("{text:?} is not a whole number of seconds")),
        }
    }
}

impl Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&span(self.0))
    }
}

/// A limit, or the word `none`.
#[derive(Clone, Copy, PartialEq)]
pub struct OrNone<T>(pub Option<T>);

impl<T: FromStr<Err: Display>> FromStr for OrNone<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = |text: &str| text.parse().map_err(|error: T::Err| error.to_string());
        parse_limit(text, parse).map(|limit| Self(limit.0))
    }
}

impl<T: Display> Display for OrNone<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(limit) => limit.fmt(f),
            None => f.write_str("none"),
        }
    }
}

/// For a list whose order means nothing.
pub fn set_of(items: &[String]) -> String {
    let items: std::collections::BTreeSet<_> = items.iter().map(String::as_str).collect();
    format!("[{}]", Vec::from_iter(items).join(", "))
}
