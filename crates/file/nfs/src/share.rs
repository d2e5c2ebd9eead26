//! One file system's share of the gateway's memory, so that one which is stuck leaves the rest to others.

use std::cell::Cell;
use std::pin::pin;
use std::time::Duration;

use shoal_io::{Host, Instant};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::status::{Outcome, Status};

/// Less than a connection's, since a client has one connection for all its mounts.
const SHARE_BYTES: usize = 48 << 20;
const STUCK_AFTER: Duration = Duration::from_secs(2);

pub struct Share {
    host: Host,
    memory: Semaphore,
    /// Since when calls have waited, and none of them has got its turn.
    full_since: Cell<Option<Instant>>,
}

impl Share {
    pub fn new(host: Host) -> Self {
        Self { host, memory: Semaphore::new(SHARE_BYTES), full_since: Cell::new(None) }
    }

    /// A call waits for its turn only while the queue moves.
    pub async fn take(&self, bytes: usize) -> Outcome<SemaphorePermit<'_>> {
        if let Ok(permit) = self.memory.try_acquire_many(bytes as u32) {
            if self.memory.available_permits() >= SHARE_BYTES / 2 {
                self.full_since.set(None);
            }
            return Ok(permit);
        }
        let mut turn = pin!(self.memory.acquire_many(bytes as u32));
        loop {
            let now = self.host.now();
            self.full_since.update(|since| since.or(Some(now)));
            let patience = self.full_since.get().unwrap_or(now) + STUCK_AFTER - now;
            Status::TryLater.unless(!patience.is_zero())?;
            if let Ok(permit) = self.host.timeout(patience, &mut turn).await {
                self.full_since.set(None);
                return Ok(permit.expect("it is never closed"));
            }
        }
    }
}
