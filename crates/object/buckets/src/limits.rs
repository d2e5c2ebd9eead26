//! The bounds on users, buckets and objects. A protocol may set tighter ones.

/// A user's id, display name or email, an access key, a secret key, or a bucket's name.
pub const NAME_BYTES_MAX: usize = 256;
pub const KEY_BYTES_MAX: usize = 1024;
/// The names and values of an object's content headers and user metadata.
pub const METADATA_BYTES_MAX: usize = 32 << 10;
pub const ETAG_BYTES_MAX: usize = 48;
pub const CHECKSUM_BYTES_MAX: usize = 32;
pub const OBJECT_BYTES_MAX: u64 = 5 << 40;
/// Parts are numbered from 1 to this.
pub const PARTS_MAX: u32 = 10_000;
/// The most that one page of a listing holds, whatever is asked for.
pub const LISTED_MAX: usize = 10_000;
/// An object up to this size sits in its bucket's table.
pub const INLINE_BYTES_MAX: usize = 4096;

/// How often an operation starts over because another got in first.
pub(crate) const ATTEMPTS_MAX: usize = 1000;
