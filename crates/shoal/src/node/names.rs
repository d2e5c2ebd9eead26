//! The names that a gateway goes by: its region, and its domains.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

const LABEL_BYTES_MAX: usize = 63;
const DOMAIN_BYTES_MAX: usize = 253;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Region(pub String);

/// In lower case, with no dot at either end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Domain(pub String);

fn is_label(text: &str) -> bool {
    (1..=LABEL_BYTES_MAX).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

impl FromStr for Region {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let region = is_label(text.trim()).then(|| Self(text.trim().into()));
        region.ok_or("a region is up to 63 letters, digits and hyphens, as in eu-west-1")
    }
}

impl FromStr for Domain {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name = text.trim().trim_start_matches("*.").trim_matches('.');
        let is_address = name.parse::<std::net::IpAddr>().is_ok();
        if is_address || name.len() > DOMAIN_BYTES_MAX || !name.split('.').all(is_label) {
            return Err("write a domain's name with no scheme or port, as in s3.example.com");
        }
        Ok(Self(name.to_ascii_lowercase()))
    }
}

impl TryFrom<String> for Region {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl TryFrom<String> for Domain {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_domain_reads_as_it_stands_in_a_zone_or_a_certificate() {
        for text in ["s3.example.com", "S3.Example.COM.", "*.s3.example.com", " .s3.example.com"] {
            assert_eq!(text.parse(), Ok(Domain("s3.example.com".into())));
        }
    }

    #[test]
    fn what_no_request_could_name_is_refused() {
        for text in ["", ".", "a..b", "https://a.b", "a.b:7480", "10.0.0.1", "a b", "é.fr"] {
            assert!(text.parse::<Domain>().is_err(), "{text}");
        }
        for text in ["", "eu/west", "eu west", "a\r\nb", &"a".repeat(64)] {
            assert!(text.parse::<Region>().is_err(), "{text}");
        }
    }
}
