//! The bounds on connections, requests and memory. `docs/s3.md` states them for users.

use std::time::Duration;

/// The bounds that are too high for a test to reach. Each holds for one listener.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub connections_max: usize,
    /// The memory that bodies on their way may hold together.
    pub buffered_bytes_max: u32,
    /// For every part of an object but the last.
    pub part_bytes_min: u64,
    /// How long a copy leaves its client without a byte.
    pub copy_silence_max: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections_max: 4096,
            buffered_bytes_max: 2 << 30,
            part_bytes_min: 5 << 20,
            copy_silence_max: Duration::from_secs(10),
        }
    }
}

/// The request line and the headers.
pub const HEAD_BYTES_MAX: usize = 64 << 10;
pub const HEADERS_MAX: usize = 256;
pub const PARAMETERS_MAX: usize = 256;
pub const USER_METADATA_BYTES_MAX: usize = 8 << 10;
/// One PUT, part or copy.
pub const PIECE_BYTES_MAX: u64 = 5 << 30;
/// Room for a thousand of the longest keys, with every character escaped.
pub const XML_BYTES_MAX: u64 = 8 << 20;
/// Keys, uploads or parts in one page, and keys in one DeleteObjects.
pub const PAGE_ITEMS_MAX: usize = 1000;
pub const PAGE_BUCKETS_MAX: usize = 10_000;

/// What a stream to or from the cluster holds at most: three blobs in flight, and one at hand.
pub const STREAM_BYTES_MAX: u64 = 16 << 20;
/// A body up to this size never waits for memory.
pub const SMALL_BODY_BYTES: u64 = 64 << 10;
pub const MEMORY_WAIT_MAX: Duration = Duration::from_secs(30);

/// From a connection's start or last answer until the whole of the next head has arrived.
pub const IDLE_MAX: Duration = Duration::from_secs(60);
/// How far a request's body may fall behind [`BODY_BYTES_PER_S_MIN`].
pub const BODY_LAG_MAX: Duration = Duration::from_secs(60);
pub const BODY_BYTES_PER_S_MIN: u32 = 256;
/// Long, because the kernel reports a slow reader's progress only in steps of up to megabytes.
pub const SEND_STALL_MAX: Duration = Duration::from_secs(300);

pub const CLOCK_SKEW_S_MAX: i64 = 15 * 60;
pub const PRESIGNED_LIFETIME_S_MAX: i64 = 7 * 24 * 3600;
