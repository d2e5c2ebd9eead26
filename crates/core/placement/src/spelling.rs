//! How people write layouts, placement groups, classes, and the like.

use std::fmt;
use std::str::FromStr;

use crate::{
    Compression, DeviceClass, FailureDomain, Generation, Layout, NameHash, PgId, PoolId, Subtree,
};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {expected}")]
pub struct ParseError {
    text: String,
    expected: &'static str,
}

impl ParseError {
    fn new(text: &str, expected: &'static str) -> Self {
        Self { text: text.to_owned(), expected }
    }
}

impl Layout {
    pub const COPIES_MAX: u8 = 8;
    pub const DATA_SHARDS_MAX: u8 = 16;
    pub const PARITY_SHARDS_MAX: u8 = 4;

    /// Whether a pool may have this layout: `1x` to `8x`, or `2+1` to `16+4`.
    pub fn is_valid(self) -> bool {
        match self.k {
            1 => self.m < Self::COPIES_MAX,
            2..=Self::DATA_SHARDS_MAX => (1..=Self::PARITY_SHARDS_MAX).contains(&self.m),
            _ => false,
        }
    }

    /// One shard more than the data needs, where the layout has one.
    pub fn default_min_size(self) -> u8 {
        self.k + self.m.min(1)
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.k {
            1 => f.pad(&format!("{}x", self.width())),
            k => f.pad(&format!("{k}+{}", self.m)),
        }
    }
}

impl FromStr for Layout {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let number = |digits: &str| {
            let digits = digits.trim();
            digits.parse::<u8>().ok().filter(|_| !digits.starts_with('+'))
        };
        let parse = || match text.trim().strip_suffix(['x', 'X']) {
            Some(copies) => Some(Self { k: 1, m: number(copies)?.checked_sub(1)? }),
            None => {
                let (k, m) = text.split_once('+')?;
                Some(Self { k: number(k)?, m: number(m)? })
            }
        };
        parse().filter(|layout| layout.is_valid()).ok_or_else(|| {
            let expected = "a layout: write copies as 3x (1x to 8x), \
                            or an erasure code as 4+2 (2+1 to 16+4)";
            ParseError::new(text, expected)
        })
    }
}

impl FromStr for PgId {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let parse = || {
            let (pool, rest) = text.trim().split_once('.')?;
            let (generation, rest) = rest.split_once('.')?;
            let (start, depth) = rest.split_once('/')?;
            Some(Self {
                pool: PoolId(pool.parse().ok()?),
                generation: Generation(generation.parse().ok()?),
                start: NameHash(u32::from_str_radix(start, 16).ok()?),
                depth: depth.parse().ok().filter(|&depth| depth <= 32)?,
            })
        };
        parse().ok_or_else(|| {
            ParseError::new(
                text,
                "a placement group: write it as `shoal pg ls` does, 2.0.c0000000/6",
            )
        })
    }
}

impl fmt::Display for Subtree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match self {
            Self::Rack(name) => format!("rack={name}"),
            Self::Host(name) => format!("host={name}"),
        })
    }
}

impl FromStr for Subtree {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let parse = || {
            let (level, name) = text.split_once('=')?;
            let name = Some(name.trim()).filter(|name| !name.is_empty())?.to_owned();
            match level.parse().ok()? {
                FailureDomain::Rack => Some(Self::Rack(name)),
                FailureDomain::Host => Some(Self::Host(name)),
                FailureDomain::Osd => None,
            }
        };
        let expected = "a part of the cluster: write rack=NAME or host=NAME";
        parse().ok_or_else(|| ParseError::new(text, expected))
    }
}

macro_rules! keywords {
    ($name:ident, $expected:literal, $($variant:ident = $word:literal),+) => {
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self {
                    $(Self::$variant => $word),+
                })
            }
        }

        impl FromStr for $name {
            type Err = ParseError;

            fn from_str(text: &str) -> Result<Self, ParseError> {
                match text.trim().to_ascii_lowercase().as_str() {
                    $($word => Ok(Self::$variant),)+
                    _ => Err(ParseError::new(text, $expected)),
                }
            }
        }
    };
}

keywords!(
    DeviceClass,
    "a device class: write hdd, ssd or nvme",
    Hdd = "hdd",
    Ssd = "ssd",
    Nvme = "nvme"
);
keywords!(
    FailureDomain,
    "a failure domain: write osd, host or rack",
    Osd = "osd",
    Host = "host",
    Rack = "rack"
);
keywords!(Compression, "a kind of compression: write zstd or none", None = "none", Zstd = "zstd");

macro_rules! serialize_as_text {
    ($($name:ident),+) => {$(
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    )+};
}

serialize_as_text!(Layout, PgId, DeviceClass, FailureDomain, Subtree, Compression);
