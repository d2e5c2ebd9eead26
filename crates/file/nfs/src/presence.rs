//! Knowing that a client is still there, before a change of its is carried out.
//!
//! One that has moved to another gateway has sent the change again there, and may have overwritten it
//! since. So a change begins only while its client has just been heard. Otherwise the gateway hangs
//! up, and a client that is still there sends it again.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use shoal_io::{Host, Instant};

/// Of a client whose change is to begin, and of the gateway itself.
pub const SILENCE_MAX: Duration = Duration::from_secs(4);
const BEAT_INTERVAL: Duration = Duration::from_millis(500);
/// For turning away the connections that the kernel has taken for a frozen gateway.
const BACKLOG_TIME: Duration = Duration::from_millis(500);

/// Notices that the gateway was frozen. What it finds in its sockets then may be of any age.
pub struct Pulse {
    host: Host,
    beaten: Cell<Instant>,
    steady_since: Cell<Instant>,
}

impl Pulse {
    pub fn start(host: &Host) -> Rc<Self> {
        let (beaten, steady_since) = (Cell::new(host.now()), Cell::new(host.now()));
        let pulse = Rc::new(Self { host: host.clone(), beaten, steady_since });
        let (weak, clock) = (Rc::downgrade(&pulse), host.clone());
        let beat = async move {
            while weak.upgrade().map(|pulse| pulse.beat()).is_some() {
                clock.sleep(BEAT_INTERVAL).await;
            }
        };
        host.spawn(beat).detach();
        pulse
    }

    fn beat(&self) {
        let now = self.host.now();
        if now - self.beaten.replace(now) > SILENCE_MAX {
            self.steady_since.set(now + BACKLOG_TIME);
        }
    }

    pub fn is_steady_since(&self, moment: Instant) -> bool {
        self.beat();
        self.steady_since.get() <= moment
    }
}

/// Of the client of one connection.
pub struct Presence {
    host: Host,
    /// None once the connection has ended.
    heard: Cell<Option<Instant>>,
}

impl Presence {
    pub fn new(host: &Host) -> Self {
        Self { host: host.clone(), heard: Cell::new(Some(host.now())) }
    }

    pub fn hear(&self) {
        self.heard.set(Some(self.host.now()));
    }

    pub fn end(&self) {
        self.heard.set(None);
    }

    pub fn is_certain(&self) -> bool {
        self.heard.get().is_some_and(|heard| self.host.now() - heard <= SILENCE_MAX)
    }
}
