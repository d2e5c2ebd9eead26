//! The bounds on names, files and sessions, and the times on which safety rests.

use std::time::Duration;

pub const NAME_BYTES_MAX: usize = 255;
pub const TARGET_BYTES_MAX: usize = 4095;
pub const FILE_BYTES_MAX: u64 = 1 << 60;
pub const LINKS_MAX: u32 = 65_000;
/// The names and values of one inode's extended attributes.
pub const XATTRS_BYTES_MAX: usize = 66 << 10;
/// Directories with quotas, one inside another.
pub const REALM_DEPTH_MAX: usize = 16;
/// Ranges that are locked in one file.
pub const FILE_LOCKS_MAX: usize = 10_000;
pub const SESSIONS_MAX: usize = 10_000;
/// Of one file system. As many again may have been removed and be waiting for their space to be freed.
pub const SNAPSHOTS_MAX: usize = 500;
pub(crate) const RECALLED_AT_ONCE_MAX: usize = 20_000;
/// The requests of one session that await an answer, and the changes among them.
pub const REQUESTS_MAX: usize = 4096;
pub const CHANGES_MAX: usize = 64;

/// A client trusts its leases for this long after it sent a ping that was answered.
pub const LEASE: Duration = Duration::from_secs(10);
pub const PING_INTERVAL: Duration = Duration::from_secs(1);
/// The silence after which a session that is in somebody's way is ended. It allows for drift.
pub(crate) const SILENCE_IN_THE_WAY_MAX: Duration = Duration::from_secs(11);
pub(crate) const SILENCE_MAX: Duration = Duration::from_secs(60);
pub(crate) const FENCE_LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// How often a server renews its seat, and the others look at it.
pub(crate) const PULSE: Duration = Duration::from_millis(400);
/// A server answers for this long after it sent a renewal that succeeded.
pub(crate) const AUTHORITY: Duration = Duration::from_millis(1500);
/// A seat is taken once so many looks in a row have found it unchanged, which takes longer than that.
pub(crate) const LOOKS_BEFORE_TAKING: u32 = 4;
