//! Quotas and usage, as `shoal user` and `shoal bucket` read and print them.

use clap::Args;
use shoal_buckets::{Quota, Usage};

use crate::terminal::{counted, parse_size, size};

/// A flag's value. `None` lifts the limit.
#[derive(Clone, Copy)]
pub struct Limit<T>(pub Option<T>);

#[derive(Args)]
pub struct Limits {
    /// The most bytes, with old versions and unfinished uploads
    #[arg(long, value_name = "SIZE|none", value_parser = |text: &str| parse_limit(text, parse_size))]
    size: Option<Limit<u64>>,
    /// The most objects, with old versions
    #[arg(long, value_name = "COUNT|none", value_parser = parse_count::<u64>)]
    objects: Option<Limit<u64>>,
}

impl Limits {
    /// What no flag names stays.
    pub fn applied_to(&self, quota: Quota) -> Quota {
        Quota {
            bytes_max: self.size.map_or(quota.bytes_max, |limit| limit.0),
            objects_max: self.objects.map_or(quota.objects_max, |limit| limit.0),
        }
    }
}

pub fn parse_limit<T>(
    text: &str,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<Limit<T>, String> {
    if text.trim().eq_ignore_ascii_case("none") {
        return Ok(Limit(None));
    }
    let limit = parse(text.trim()).map_err(|why| format!("{why}; `none` lifts the limit"))?;
    Ok(Limit(Some(limit)))
}

pub fn parse_count<T: TryFrom<u64>>(text: &str) -> Result<Limit<T>, String> {
    parse_limit(text, |text| {
        let count: u64 = text.parse().map_err(|_| "write a whole number, such as 1000")?;
        count.try_into().map_err(|_| "it is too large".into())
    })
}

pub fn describe_quota(quota: Quota, buckets_max: Option<u32>) -> String {
    let limits = [
        quota.bytes_max.map(size),
        quota.objects_max.map(|count| counted(count, "object")),
        buckets_max.map(|count| counted(count, "bucket")),
    ];
    let limits: Vec<_> = limits.into_iter().flatten().collect();
    if limits.is_empty() { "none".into() } else { limits.join(", ") }
}

pub fn describe_usage(usage: Usage) -> String {
    let mut text = format!("{} in {}", size(usage.bytes), counted(usage.objects, "object"));
    if usage.noncurrent_objects > 0 {
        let versions = counted(usage.noncurrent_objects, "old version");
        text += &format!(", {} in {versions}", size(usage.noncurrent_bytes));
    }
    if usage.upload_bytes > 0 {
        text += &format!(", {} in unfinished uploads", size(usage.upload_bytes));
    }
    text
}
