//! The model of an object with snapshots: `shoal_ops::model`, without versions and times.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::rc::Rc;

use shoal_ops::model::Timeline;
use shoal_ops::{Answer, Query, SnapshotId, Stat, Version, cover};
use xxhash_rust::xxh3::Xxh3Default;

use crate::history::Model;
use crate::object::{Operation, Response};

#[derive(Clone, Default)]
pub(crate) struct TimelineState {
    timeline: Rc<Timeline>,
    hash: u64,
}

/// With the snapshot that is read, or the newest that a writer knows.
pub(crate) struct Call(pub SnapshotId, pub Operation);

fn is_like(found: &Stat, expected: &Stat) -> bool {
    Stat { version: Version(0), modified_ns: 0, ..*found } == *expected
}

fn satisfies((found, expected): (&Answer, &Answer)) -> bool {
    match (found, expected) {
        (Answer::Stat(found), Answer::Stat(expected)) => is_like(found, expected),
        (Answer::Ranges(found), Answer::Ranges(least)) => cover::includes(found, least),
        _ => found == expected,
    }
}

impl TimelineState {
    fn gives(&self, at: SnapshotId, queries: &[Query], reply: &Response) -> bool {
        match (self.timeline.read(at, queries), reply) {
            (Ok(expected), Response::Read(found)) => found.iter().zip(&expected).all(satisfies),
            (Ok(_), Response::Exists) => true,
            (Err(expected), Response::Refused(found)) => expected == *found,
            _ => false,
        }
    }
}

impl Model for TimelineState {
    type Call = Call;
    type Reply = Response;

    fn step(&self, Call(snapshot, call): &Call, reply: Option<&Response>) -> Option<Self> {
        let transaction = match call {
            Operation::Read(queries) => {
                return reply
                    .is_none_or(|it| self.gives(*snapshot, queries, it))
                    .then(|| self.clone());
            }
            Operation::Write(transaction) => transaction,
        };
        let mut timeline = Timeline::clone(&self.timeline);
        let outcome = timeline.transact(*snapshot, transaction, |_| ());
        let fits = match (outcome, reply) {
            (_, None) | (Ok(None), Some(Response::Written(None))) => true,
            (Ok(Some(expected)), Some(Response::Written(Some(found)))) => is_like(found, &expected),
            (Err(expected), Some(Response::Refused(found))) => expected == *found,
            _ => false,
        };
        fits.then(|| {
            let mut hasher = Xxh3Default::new();
            timeline.hash(&mut hasher);
            Self { timeline: Rc::new(timeline), hash: hasher.finish() }
        })
    }

    fn fingerprint(&self) -> u64 {
        self.hash
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} with snapshot {}", self.1, self.0.0)
    }
}
