//! Makes background work yield to clients, and lets it run flat out when there are none.

use std::cell::Cell;
use std::time::Duration;

use shoal_io::Instant;

/// Clients count as present for this long after a request.
const PRESENCE: Duration = Duration::from_millis(200);
/// While they are, a reactor rests this many times as long as it worked.
const REST_RATIO: u32 = 4;
/// A step that took very long was waiting for something else than the disk.
const REST_MAX: Duration = Duration::from_secs(2);

pub(crate) struct Pace {
    clients_until: Cell<Instant>,
    /// The same for the OSDs that this reactor gives background work.
    remote_clients_until: Cell<Instant>,
    rest_until: Cell<Instant>,
}

impl Pace {
    pub fn new() -> Self {
        let never = || Cell::new(Instant::ZERO);
        Self { clients_until: never(), remote_clients_until: never(), rest_until: never() }
    }

    pub(super) fn note_remote_client(&self, now: Instant) {
        self.remote_clients_until.set(now + PRESENCE);
    }

    pub fn note_client(&self, now: Instant) {
        self.clients_until.set(now + PRESENCE);
    }

    pub fn has_clients(&self, now: Instant) -> bool {
        now < self.clients_until.get()
    }

    /// Accounts for a step of work, and returns when the next may begin.
    pub(super) fn after_step(&self, began: Instant, now: Instant) -> Instant {
        if now >= self.clients_until.get().max(self.remote_clients_until.get()) {
            return now;
        }
        let end = self.rest_until.get().max(now) + (now - began) * REST_RATIO;
        self.rest_until.set(end.min(now + REST_MAX));
        self.rest_until.get()
    }
}
