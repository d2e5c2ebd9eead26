//! Requests that touch the same bytes take effect in the order in which they were submitted.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::rc::Rc;

use tokio::sync::Semaphore;

pub const EVERYTHING: Range<u64> = 0..u64::MAX;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    /// Waits for earlier writes, and holds nothing up.
    Flush,
}

/// What a request touches.
pub struct Claim {
    /// A hash of the image or object. A collision only makes a request wait.
    subject: u64,
    bytes: Range<u64>,
    access: Access,
}

impl Claim {
    pub fn new(subject: impl Hash, bytes: Range<u64>, access: Access) -> Self {
        let mut hasher = DefaultHasher::new();
        subject.hash(&mut hasher);
        Self { subject: hasher.finish(), bytes, access }
    }

    fn must_follow(&self, earlier: &Self) -> bool {
        let overlaps = self.bytes.start < earlier.bytes.end && earlier.bytes.start < self.bytes.end;
        let is_closing = self.access == Access::Write && self.bytes == EVERYTHING;
        overlaps
            && match earlier.access {
                Access::Write => true,
                Access::Read => self.access == Access::Write,
                Access::Flush => is_closing,
            }
    }
}

/// Never empty, so that a flush or a close waits for every request.
pub fn span(offset: u64, length: u64) -> Range<u64> {
    offset.min(u64::MAX - 1)..offset.saturating_add(length.max(1))
}

/// It has no permits, and is closed when its request ends.
type Gate = Rc<Semaphore>;
/// A subject, and the number of a request.
type Key = (u64, u64);

#[derive(Default)]
pub struct Order {
    /// Only a request that another waits for has a gate.
    running: RefCell<BTreeMap<Key, (Claim, Option<Gate>)>>,
    last_number: Cell<u64>,
}

/// A request's place, which it holds until this is dropped.
pub struct Turn {
    order: Rc<Order>,
    key: Key,
    ahead: Vec<Gate>,
}

impl Order {
    pub fn join(self: &Rc<Self>, claim: Claim) -> Turn {
        self.last_number.update(|number| number + 1);
        let (mut running, key) =
            (self.running.borrow_mut(), (claim.subject, self.last_number.get()));
        let mut ahead = Vec::new();
        for (_, (earlier, gate)) in running.range_mut((key.0, 0)..key).rev() {
            if claim.must_follow(earlier) {
                ahead.push(gate.get_or_insert_with(|| Rc::new(Semaphore::new(0))).clone());
                // That one waits for all the rest.
                let covers = earlier.bytes.start <= claim.bytes.start
                    && claim.bytes.end <= earlier.bytes.end;
                if covers && earlier.access == Access::Write {
                    break;
                }
            }
        }
        running.insert(key, (claim, None));
        Turn { order: self.clone(), key, ahead }
    }
}

impl Turn {
    pub async fn wait(&mut self) {
        for gate in std::mem::take(&mut self.ahead) {
            drop(gate.acquire().await);
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if let Some((_, Some(gate))) = self.order.running.borrow_mut().remove(&self.key) {
            gate.close();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Access::{Flush, Read, Write};
    use super::*;

    #[test]
    fn a_request_waits_only_for_earlier_ones_that_it_conflicts_with() {
        let order = Rc::<Order>::default();
        let requests = [
            ("a", 0..10, Write, 0),
            ("a", 10..20, Write, 0),
            ("b", 0..10, Write, 0),
            ("a", 5..15, Read, 2),
            ("a", 5..6, Read, 1),
            ("a", EVERYTHING, Flush, 2),
            ("a", 20..30, Write, 0),
            ("a", 14..15, Write, 2),
            ("a", EVERYTHING, Write, 7),
            ("a", 0..1, Read, 1),
            ("c", span(0, 0), Write, 0),
            ("c", span(u64::MAX, 1), Read, 0),
            ("c", EVERYTHING, Write, 2),
        ];
        let turns = requests.map(|(subject, bytes, access, expected)| {
            let turn = order.join(Claim::new(subject, bytes.clone(), access));
            assert_eq!(turn.ahead.len(), expected, "{bytes:?}");
            turn
        });
        let gate = turns[9].ahead[0].clone();
        assert!(!gate.is_closed());
        drop(turns);
        assert!(gate.is_closed() && order.running.borrow().is_empty());
    }
}
