//! One test of one key in a statement's `Condition`.

use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use ipnet::IpNet;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use super::Malformed;
use super::inquiry::Inquiry;
use super::parse::malformed;
use super::pattern::{Dialect, Pattern};

/// The keys that say who asks, or from where. Clients choose the others freely.
const CONFINING_KEYS: [&str; 12] = [
    "aws:principalaccount",
    "aws:principalarn",
    "aws:principalorgid",
    "aws:sourceaccount",
    "aws:sourcearn",
    "aws:sourceip",
    "aws:sourceowner",
    "aws:sourcevpc",
    "aws:sourcevpce",
    "aws:userid",
    "aws:username",
    "s3:dataaccesspointarn",
];

#[derive(Debug)]
pub struct Condition {
    key: String,
    /// A value passes if it meets any of these.
    tests: Vec<Test>,
    is_negated: bool,
    quantifier: Option<Quantifier>,
    passes_if_absent: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Quantifier {
    All,
    Any,
}

#[derive(Debug)]
enum Test {
    Text(Pattern),
    TextInAnyCase(Pattern),
    Bytes(Vec<u8>),
    Number(&'static [Ordering], f64),
    Time(&'static [Ordering], Timestamp),
    Network(IpNet),
    IsAbsent(bool),
}

impl Condition {
    pub fn parse(
        operator: &str,
        key: &str,
        values: &[String],
        dialect: Dialect,
    ) -> Result<Self, Malformed> {
        let (quantifier, name) = match operator.split_once(':') {
            Some(("ForAllValues", name)) => (Some(Quantifier::All), name),
            Some(("ForAnyValue", name)) => (Some(Quantifier::Any), name),
            _ => (None, operator),
        };
        let bare = name.strip_suffix("IfExists").filter(|bare| *bare != "Null");
        let (passes_if_absent, name) = (bare.is_some(), bare.unwrap_or(name));
        let positive = name.replacen("Not", "", 1);
        let is_negated = positive != name;
        let has_opposite = ["Equals", "EqualsIgnoreCase", "Like"].iter().any(|end| {
            ["String", "Arn", "Numeric", "Date"].iter().any(|it| name == format!("{it}Not{end}"))
        });
        if is_negated && !has_opposite && name != "NotIpAddress" {
            return malformed(format!("the operator {operator:?} is unknown"));
        }
        let key = key.to_lowercase();
        if !key.starts_with("aws:") && !key.starts_with("s3:") {
            return malformed(format!("the condition key {key:?} must start with aws: or s3:"));
        }
        // A source may be written with a slash before its bucket. The fact has none.
        let is_source = key == "s3:x-amz-copy-source";
        let values =
            values.iter().map(|it| it.strip_prefix('/').filter(|_| is_source).unwrap_or(it));
        let tests = values.map(|value| Test::parse(&positive, value, dialect));
        let tests = tests.collect::<Result<_, _>>()?;
        Ok(Self { key, tests, is_negated, quantifier, passes_if_absent })
    }

    pub fn holds(&self, inquiry: &Inquiry<'_>) -> bool {
        let values = inquiry.values(&self.key);
        if let [Test::IsAbsent(_), ..] = self.tests[..] {
            let fits = |test: &Test| matches!(test, Test::IsAbsent(it) if *it == values.is_empty());
            return self.tests.iter().any(fits);
        }
        if values.is_empty() && self.passes_if_absent {
            return true;
        }
        let passes = |value: &String| {
            self.tests.iter().any(|test| test.takes(value, inquiry)) != self.is_negated
        };
        let implied = if self.is_negated { Quantifier::All } else { Quantifier::Any };
        match self.quantifier.unwrap_or(implied) {
            Quantifier::All => values.iter().all(passes),
            Quantifier::Any => values.iter().any(passes),
        }
    }

    /// Whether only named users or a narrow network can meet it.
    pub fn confines(&self) -> bool {
        let is_narrow = |test: &Test| match test {
            Test::Text(pattern) | Test::TextInAnyCase(pattern) => {
                pattern.is_fixed()
                    && !pattern.matches_in_any_case("anonymous", &Inquiry::new(&|_| Vec::new()))
            }
            Test::Network(IpNet::V4(network)) => network.prefix_len() >= 8,
            Test::Network(IpNet::V6(network)) => network.prefix_len() >= 32,
            _ => false,
        };
        CONFINING_KEYS.contains(&self.key.as_str())
            && !(self.is_negated || self.passes_if_absent)
            && self.quantifier != Some(Quantifier::All)
            && self.tests.iter().all(is_narrow)
    }
}

impl Test {
    fn parse(operator: &str, value: &str, dialect: Dialect) -> Result<Self, Malformed> {
        let order = |family| order(operator.strip_prefix(family)?);
        let flag = || value.to_ascii_lowercase().parse::<bool>().ok();
        let test = match (operator, order("Numeric"), order("Date")) {
            ("StringEquals", ..) => Some(Self::Text(Pattern::exact(value, dialect)?)),
            ("BinaryEquals", ..) => BASE64_STANDARD.decode(value).ok().map(Self::Bytes),
            ("StringEqualsIgnoreCase", ..) => {
                Some(Self::TextInAnyCase(Pattern::exact(value, dialect)?))
            }
            ("StringLike" | "ArnLike" | "ArnEquals", ..) => {
                Some(Self::Text(Pattern::wild(value, dialect)?))
            }
            ("Bool", ..) => flag().and(Some(Self::TextInAnyCase(Pattern::exact(value, dialect)?))),
            ("Null", ..) => flag().map(Self::IsAbsent),
            ("IpAddress", ..) => {
                let single = || value.parse::<IpAddr>().ok().map(IpNet::from);
                value.parse().ok().or_else(single).map(Self::Network)
            }
            (_, Some(order), _) => number(value).map(|number| Self::Number(order, number)),
            (_, _, Some(order)) => time(value).map(|time| Self::Time(order, time)),
            _ => return malformed(format!("the operator {operator:?} is unknown")),
        };
        test.map_or_else(|| malformed(format!("{operator} cannot take {value:?}")), Ok)
    }

    fn takes(&self, value: &str, inquiry: &Inquiry<'_>) -> bool {
        match self {
            Self::Text(pattern) => pattern.matches(value, inquiry),
            Self::TextInAnyCase(pattern) => pattern.matches_in_any_case(value, inquiry),
            _ if !inquiry.spend(value.len()) => false,
            Self::Bytes(bytes) => bytes == value.as_bytes(),
            Self::Number(order, bound) => number(value)
                .and_then(|it| it.partial_cmp(bound))
                .is_some_and(|it| order.contains(&it)),
            Self::Time(order, bound) => {
                time(value).is_some_and(|it| order.contains(&it.cmp(bound)))
            }
            Self::Network(network) => {
                value.parse::<IpAddr>().is_ok_and(|it| network.contains(&it.to_canonical()))
            }
            Self::IsAbsent(_) => false,
        }
    }
}

fn order(name: &str) -> Option<&'static [Ordering]> {
    Some(match name {
        "Equals" => &[Equal],
        "LessThan" => &[Less],
        "LessThanEquals" => &[Less, Equal],
        "GreaterThan" => &[Greater],
        "GreaterThanEquals" => &[Greater, Equal],
        _ => return None,
    })
}

fn number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

/// Seconds since 1970, an ISO 8601 time, or a day.
fn time(text: &str) -> Option<Timestamp> {
    let day = || Some(text.parse::<Date>().ok()?.to_zoned(TimeZone::UTC).ok()?.timestamp());
    match text.parse() {
        Ok(seconds) => Timestamp::from_second(seconds).ok(),
        Err(_) => text.parse().ok().or_else(day),
    }
}
