//! The times that locks and leases run on. Each is measured on one host's monotonic clock.

use std::time::Duration;

/// How often an open image looks at its header, if no notice prompts it.
pub(crate) const POLL: Duration = Duration::from_millis(1500);
/// How long a header may be acted on, from when it was asked for.
pub(crate) const LEASE: Duration = Duration::from_secs(5);
/// How long data outlives the last header that needed it.
pub(crate) const GRACE: Duration = Duration::from_secs(6);
/// How long a holder may leave a request for the lock unanswered before it is fenced.
pub(crate) const SILENCE_MAX: Duration = Duration::from_secs(6);
/// How often a holder that cannot yet hand over shows that it is alive.
pub(crate) const PULSE: Duration = Duration::from_secs(1);
/// How long a holder keeps a lock that others want, so that contending writers get work done.
pub(crate) const TENURE_MIN: Duration = Duration::from_millis(20);
/// Far longer than the lease: a holder that wakes later looks at the header before it writes.
pub(crate) const FENCE_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);
/// How long a notice waits for the other handles.
pub(crate) const NOTICE_WAIT: Duration = Duration::from_secs(1);

const _: () = assert!(POLL.as_millis() * 3 < LEASE.as_millis());
const _: () = assert!(LEASE.as_millis() < GRACE.as_millis());
