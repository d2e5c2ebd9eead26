//! How long rows have stood unchanged, by one collector's own clock.
//!
//! Nothing stored holds a time, so no two clocks are ever compared. A collector that restarts only
//! waits longer.

use std::hash::BuildHasher;
use std::time::Duration;

use shoal_io::{HashMap, Hasher, Instant};

use crate::format::Id;

/// Further rows wait until these have been dealt with. They take about 30 MiB.
const SIGHTINGS_MAX: usize = 450_000;
/// A row that so many rounds have missed is taken to be gone.
const MISSED_ROUNDS_MAX: u32 = 8;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Subject {
    Intent(Id),
    Garbage(Id),
    Pin(Id),
    Chore(Id),
}

struct Sighting {
    fingerprint: u64,
    since: Instant,
    missed_rounds: u32,
    freed_once: bool,
}

#[derive(Default)]
pub(crate) struct Sightings(HashMap<Subject, Sighting>);

impl Sightings {
    /// Takes note of a row that was read before `now`, and returns since when it has had this value.
    pub fn see(&mut self, subject: Subject, value: &[u8], now: Instant) -> Instant {
        let fingerprint = Hasher::default().hash_one(value);
        let new = Sighting { fingerprint, since: now, missed_rounds: 0, freed_once: false };
        let has_room = self.0.len() < SIGHTINGS_MAX;
        match self.0.get_mut(&subject) {
            Some(known) if known.fingerprint == fingerprint => {
                known.missed_rounds = 0;
                return known.since;
            }
            Some(known) => *known = new,
            None if has_room => drop(self.0.insert(subject, new)),
            None => {}
        }
        now
    }

    /// Whether blobs that may be yet to land should be deleted now: at first, and after `wait`.
    pub fn is_due(&self, subject: Subject, age: Duration, wait: Duration) -> bool {
        age >= wait || self.0.get(&subject).is_some_and(|known| !known.freed_once)
    }

    pub fn note_freed(&mut self, subject: Subject) {
        if let Some(known) = self.0.get_mut(&subject) {
            known.freed_once = true;
        }
    }

    pub fn forget(&mut self, subject: Subject) {
        self.0.remove(&subject);
    }

    pub fn end_round(&mut self) {
        self.0.retain(|_, known| {
            known.missed_rounds += 1;
            known.missed_rounds <= MISSED_ROUNDS_MAX
        });
        self.0.shrink_to(2 * self.0.len());
    }
}
