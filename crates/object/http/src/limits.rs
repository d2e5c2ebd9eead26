//! The bounds on connections and memory. `docs/s3.md` states them for users.

use std::time::Duration;

/// For one listener.
pub const CONNECTIONS_MAX: usize = 4096;
/// The request line and the headers.
pub const HEAD_BYTES_MAX: usize = 64 << 10;
pub const HEADERS_MAX: usize = 256;

/// The memory that one reactor's bodies may hold together.
pub const BUFFERED_BYTES_MAX: u32 = 2 << 30;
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
