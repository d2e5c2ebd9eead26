//! The bounds on users, buckets and objects. A protocol may set tighter ones.

/// A user's id, display name or email, an access key, a secret key, or a bucket's name.
pub const NAME_BYTES_MAX: usize = 256;
pub const KEY_BYTES_MAX: usize = 1024;
/// The names and values of an object's content headers and user metadata.
pub const METADATA_BYTES_MAX: usize = 32 << 10;
pub const ETAG_BYTES_MAX: usize = 48;
pub const CHECKSUM_BYTES_MAX: usize = 64;
pub const OBJECT_BYTES_MAX: u64 = 5 << 40;
/// Parts are numbered from 1 to this.
pub const PARTS_MAX: u32 = 10_000;
/// The most that one page of a listing holds, whatever is asked for.
pub const LISTED_MAX: usize = 10_000;
/// An object up to this size sits in its bucket's table.
pub const INLINE_BYTES_MAX: usize = 4096;

/// As much of an object's content type as a listing shows.
pub const LISTED_TYPE_BYTES_MAX: usize = 256;
/// An object's access list and tags, as stored.
pub const LABELS_BYTES_MAX: usize = 64 << 10;
/// The list of the objects that a large one is made of, as stored.
pub const MANIFEST_BYTES_MAX: usize = 640 << 10;
/// The objects under the prefix of a large one, and how deep large objects nest.
pub const SEGMENTS_MAX: usize = 100_000;
pub const NESTING_MAX: usize = 10;
/// A bucket's configuration, or a user's record, as stored.
pub const CONFIGURATION_BYTES_MAX: usize = 960 << 10;
pub const USER_KEYS_MAX: usize = 16;

/// How often an operation starts over because another got in first.
pub(crate) const ATTEMPTS_MAX: usize = 1000;
