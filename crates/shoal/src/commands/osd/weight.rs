//! An OSD's weight, as people type it.

use std::str::FromStr;

use crate::terminal::parse_size;

/// Above it, a bare number is more likely a size without its unit.
const FACTOR_MAX: f64 = 10.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Weight {
    OfCapacity(f64),
    Bytes(u64),
}

impl Weight {
    /// Only zero gives zero, which would drain the OSD. `None` if the map cannot hold it.
    pub fn in_mib(self, capacity_bytes: u64) -> Option<u32> {
        let bytes = match self {
            Self::OfCapacity(factor) => (capacity_bytes as f64 * factor).ceil() as u64,
            Self::Bytes(bytes) => bytes,
        };
        (bytes >> 20).max(bytes.min(1)).try_into().ok()
    }
}

impl FromStr for Weight {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let factor = match text.strip_suffix('%') {
            Some(percent) => percent.trim_end().parse().map(|percent: f64| percent / 100.0),
            None => text.parse(),
        };
        let weight = match factor {
            Ok(factor) => (0.0..=FACTOR_MAX).contains(&factor).then_some(Self::OfCapacity(factor)),
            Err(_) => parse_size(text).ok().map(Self::Bytes),
        };
        weight.ok_or("write a part of the capacity from 0 to 10, as 0.8 or 80%, or a size, as 2T")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_weight_is_a_part_of_the_capacity_or_a_size() {
        for (text, mib) in
            [("1", 1024), ("0.5", 512), ("25%", 256), ("2G", 2048), ("0", 0), ("1k", 1)]
        {
            assert_eq!(text.parse::<Weight>().unwrap().in_mib(1 << 30), Some(mib), "{text}");
        }
        for text in ["", "-1", "4096", "nan", "inf", "2G%", "half"] {
            assert!(text.parse::<Weight>().is_err(), "{text}");
        }
    }
}
