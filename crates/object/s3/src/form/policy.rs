//! The signed policy of a form, which says what its fields may be.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::parts::Fields;
use crate::error::{Code, Error, Result};
use crate::time;

/// Every other field needs a condition, or whoever holds the form could add it.
const FREE: [&str; 4] = ["awsaccesskeyid", "policy", "signature", "x-amz-signature"];

fn invalid(why: &str) -> Error {
    Code::InvalidPolicyDocument.because(format!("the form's policy is invalid: {why}"))
}

fn refused(why: impl std::fmt::Display) -> Error {
    Code::AccessDenied.because(format!("Invalid according to Policy: {why}"))
}

/// Returns the sizes that the file may have.
pub fn check(encoded: &str, fields: &Fields, now: SystemTime) -> Result<RangeInclusive<u64>> {
    let encoded = encoded.replace(|it: char| it.is_ascii_whitespace(), "");
    let json = BASE64_STANDARD.decode(encoded).map_err(|_| invalid("it is not base64"))?;
    let policy: Value =
        serde_json::from_slice(&json).map_err(|error| invalid(&error.to_string()))?;
    let expiration =
        policy["expiration"].as_str().filter(|it| it.contains('T')).and_then(time::parse_iso);
    let expiration = expiration.ok_or_else(|| invalid("it needs an expiration in ISO 8601"))?;
    let conditions =
        policy["conditions"].as_array().ok_or_else(|| invalid("it needs conditions"))?;
    let (mut sizes, mut tests) = (0..=u64::MAX, Vec::new());
    for condition in conditions {
        let size = |it: &Value| it.as_u64().or_else(|| it.as_str()?.parse().ok());
        match condition {
            Value::Object(pairs) if !pairs.is_empty() => {
                tests.extend(
                    pairs.iter().map(|(name, value)| ("eq".to_owned(), name.as_str(), value)),
                );
            }
            Value::Array(items) => match &items[..] {
                [Value::String(kind), least, most]
                    if kind.eq_ignore_ascii_case("content-length-range") =>
                {
                    let (least, most) =
                        size(least).zip(size(most)).ok_or_else(|| invalid("a size is not one"))?;
                    sizes = least.max(*sizes.start())..=most.min(*sizes.end());
                }
                [Value::String(kind), Value::String(name), value] if name.starts_with('$') => {
                    tests.push((kind.to_ascii_lowercase(), &name[1..], value));
                }
                _ => return Err(invalid("a condition is not an operator, a $field and a value")),
            },
            _ => return Err(invalid("a condition is neither a list nor a pair")),
        }
    }
    if now >= expiration {
        return Err(refused("Policy expired."));
    }
    let mut covered = BTreeSet::from(FREE.map(String::from));
    for (kind, name, value) in tests {
        let name = name.to_ascii_lowercase();
        let found = fields.get(&name).map_or("", String::as_str);
        let wanted = value.as_str().map_or_else(|| value.to_string(), String::from);
        let holds = match kind.as_str() {
            "eq" => found == wanted,
            // A browser takes the last of several types.
            "starts-with" if name == "content-type" => {
                found.split(',').all(|it| it.trim().starts_with(&wanted))
            }
            "starts-with" => found.starts_with(&wanted),
            _ => return Err(invalid("a condition's operator is unknown")),
        };
        if !holds {
            return Err(refused(format_args!(
                "Policy Condition failed: [{kind:?}, \"${name}\", {wanted:?}]"
            )));
        }
        covered.insert(name);
    }
    match fields.keys().find(|name| !covered.contains(*name) && !name.starts_with("x-ignore-")) {
        Some(name) => Err(refused(format_args!("Extra input fields: {name}"))),
        None => Ok(sizes),
    }
}
