//! The bounds on requests. `docs/s3.md` states them for users.

use std::time::Duration;

/// The bounds that are too high for a test to reach.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// For every part of an object but the last.
    pub part_bytes_min: u64,
    /// How long a copy leaves its client without a byte.
    pub copy_silence_max: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self { part_bytes_min: 5 << 20, copy_silence_max: Duration::from_secs(10) }
    }
}

pub const PARAMETERS_MAX: usize = 256;
pub const USER_METADATA_BYTES_MAX: usize = 8 << 10;
/// One PUT, part or copy.
pub const PIECE_BYTES_MAX: u64 = 5 << 30;
/// Room for a thousand of the longest keys, with every character escaped.
pub const XML_BYTES_MAX: u64 = 8 << 20;
/// Keys, uploads or parts in one page, and keys in one DeleteObjects.
pub const PAGE_ITEMS_MAX: usize = 1000;
pub const PAGE_BUCKETS_MAX: usize = 10_000;

/// A bucket's setting, an access list or a set of tags. A lifecycle may be larger.
pub const SETTING_BYTES_MAX: u64 = 64 << 10;
pub const LIFECYCLE_BYTES_MAX: u64 = 400 << 10;
pub const LIFECYCLE_RULES_MAX: usize = 1000;
pub const CORS_RULES_MAX: usize = 100;
pub const ROUTING_RULES_MAX: usize = 50;
pub const RULE_ID_CHARS_MAX: usize = 255;
pub const GRANTS_MAX: usize = 100;
pub const OBJECT_TAGS_MAX: usize = 10;
pub const BUCKET_TAGS_MAX: usize = 50;
pub const TAG_KEY_CHARS_MAX: usize = 128;
pub const TAG_VALUE_CHARS_MAX: usize = 256;
pub const RETENTION_YEARS_MAX: u32 = 100;
/// All of a form that comes before its file.
pub const FORM_HEAD_BYTES_MAX: usize = 20 << 10;

pub const CLOCK_SKEW_S_MAX: i64 = 15 * 60;
pub const PRESIGNED_LIFETIME_S_MAX: i64 = 7 * 24 * 3600;
