//! Tells a request that waits its turn at a busy OSD from one that the OSD has left unanswered.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use shoal_io::{Address, Instant};

/// Progress is noted about this many times in one timeout, which bounds the notes.
const NOTES_PER_TIMEOUT: u32 = 64;

/// An attempt's place among those sent to one address.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    address: Address,
    number: u64,
}

pub(crate) struct Queues {
    timeout: Duration,
    last_number: Cell<u64>,
    /// Which attempt was served when. Both rise from front to back.
    served: RefCell<BTreeMap<Address, VecDeque<(u64, Instant)>>>,
}

impl Queues {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, last_number: Cell::new(0), served: RefCell::default() }
    }

    pub fn join(&self, address: Address) -> Place {
        self.last_number.update(|number| number + 1);
        Place { address, number: self.last_number.get() }
    }

    pub fn note_served(&self, place: Place, now: Instant) {
        let mut served = self.served.borrow_mut();
        let notes = served.entry(place.address).or_default();
        while notes.pop_back_if(|(number, _)| *number > place.number).is_some() {}
        while notes.pop_front_if(|(_, at)| now - *at > self.timeout).is_some() {}
        if notes.back().is_none_or(|(_, at)| now - *at >= self.timeout / NOTES_PER_TIMEOUT) {
            notes.push_back((place.number, now));
        }
    }

    /// When an attempt ahead of this one was last served. Those behind it prove nothing: the OSD
    /// may serve them for ever while this one is stuck.
    pub fn last_moved(&self, place: Place) -> Instant {
        let served = self.served.borrow();
        let mut notes = served.get(&place.address).into_iter().flatten();
        notes.rfind(|(number, _)| *number < place.number).map_or(Instant::ZERO, |(_, at)| *at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(64);

    fn address(lane: u16) -> Address {
        Address::new(([127, 0, 0, 1], 1).into(), lane)
    }

    fn at(seconds: u64) -> Instant {
        Instant::ZERO + Duration::from_secs(seconds)
    }

    #[test]
    fn a_queue_moves_only_for_those_behind_the_one_served() {
        let queues = Queues::new(TIMEOUT);
        let elsewhere = queues.join(address(1));
        let places = [(); 4].map(|()| queues.join(address(0)));
        let moved = || places.map(|place| queues.last_moved(place));
        queues.note_served(elsewhere, at(5));
        queues.note_served(places[2], at(10));
        assert_eq!(moved(), [0, 0, 0, 10].map(at));
        queues.note_served(places[0], at(20));
        assert_eq!(moved(), [0, 20, 20, 20].map(at));
        queues.note_served(places[3], at(30));
        assert_eq!(moved(), [0, 20, 20, 20].map(at));
    }

    #[test]
    fn the_notes_are_few_however_many_are_served() {
        let queues = Queues::new(TIMEOUT);
        for ms in 0..200_000 {
            queues.note_served(queues.join(address(0)), at(0) + Duration::from_millis(ms));
        }
        assert_eq!(queues.served.borrow()[&address(0)].len(), NOTES_PER_TIMEOUT as usize);
        assert_eq!(queues.last_moved(queues.join(address(0))), at(199));
    }
}
