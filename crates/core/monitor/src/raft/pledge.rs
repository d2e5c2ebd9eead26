//! Lets a follower answer heartbeats while its disk is slow.
//!
//! openraft answers a heartbeat only once every entry before it is durable, so one slow sync at the
//! followers would cost the leader its lease. Yet the answer says just two things: that the log is
//! durable up to an entry that the heartbeat names, and that the follower has voted for nobody since.
//! If it has said the first to this leader already, it can say both at once.

use std::cell::Cell;
use std::time::Duration;

use shoal_io::Instant;

use super::log::Reader;
use super::{LogId, Vote};

/// After this the disk is not slow but stuck, and the leader should know.
const AGE_MAX: Duration = Duration::from_secs(10);

pub struct Pledge {
    log: Reader,
    /// The leader, the last entry that it has been told is durable, and when Raft last told it so.
    given: Cell<Option<(Vote, Option<LogId>, Instant)>>,
}

impl Pledge {
    pub fn new(log: Reader) -> Self {
        Self { log, given: Cell::default() }
    }

    /// Raft has accepted this leader's log up to `last`, durably.
    pub fn note(&self, leader: Vote, last: Option<LogId>, now: Instant) {
        let earlier = self.given.get().filter(|(vote, ..)| *vote == leader);
        self.given.set(Some((leader, last.max(earlier.and_then(|(_, last, _)| last)), now)));
    }

    /// Whether an append that ends at `last` asks for nothing new.
    pub fn covers(&self, leader: Vote, last: Option<LogId>, now: Instant) -> bool {
        // The log has a new vote before any other monitor hears of it.
        self.log.vote() == Some(leader)
            && self.given.get().is_some_and(|(vote, durable, at)| {
                vote == leader && last <= durable && now - at < AGE_MAX
            })
    }
}
