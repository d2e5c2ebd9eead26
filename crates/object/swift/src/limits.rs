//! The bounds on requests. `/info` and `docs/swift.md` state them for users.

use std::time::Duration;

pub const TOKEN_LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// What one PUT or copy stores.
pub const OBJECT_BYTES_MAX: u64 = 5 << 30;

pub const META_NAME_BYTES_MAX: usize = 128;
pub const META_VALUE_BYTES_MAX: usize = 256;
pub const META_ITEMS_MAX: usize = 90;
pub const META_BYTES_MAX: usize = 4096;
/// The value of a header that is kept, such as an access list or a content type.
pub const HEADER_BYTES_MAX: usize = 8192;

pub const LISTED_MAX: usize = 10_000;
/// Tables are read forwards only, so a reversed page reads all the names that lead up to it.
pub const REVERSED_MAX: usize = 100_000;

pub const RANGES_MAX: usize = 50;
pub const RANGE_OVERLAPS_MAX: usize = 2;

pub const MANIFEST_SEGMENTS_MAX: usize = 1000;
pub const MANIFEST_BYTES_MAX: u64 = 2 << 20;
pub const DELETIONS_MAX: usize = 10_000;
pub const DELETIONS_BYTES_MAX: u64 = 16 << 20;

/// The objects or containers that one request works on at once.
pub const IN_FLIGHT_MAX: usize = 16;
/// How often a change to a versioned container starts over because another got in first.
pub const ATTEMPTS_MAX: usize = 100;
