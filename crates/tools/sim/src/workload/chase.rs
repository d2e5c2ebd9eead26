//! Writes and deletes objects of several chunks just while recovery copies them.
//!
//! The objects are sparse and their model is three numbers, so that their size costs little.

use std::cell::Cell;

use bytes::Bytes;
use fastrand::Rng;
use futures_util::future::{LocalBoxFuture, join_all};
use shoal_client::{Answer, Error, Namespace, Query, Transaction};
use tokio::sync::Mutex;

use super::Workload;
use crate::history::{History, Model, Moment};
use crate::session::Session;
use crate::trace;

const NAMESPACE: &str = "chase";
const OBJECTS: usize = 3;
const DOUBTS_MAX: usize = 4;
/// Recovery copies this much data, and 4,000 pairs, at a time.
const CHUNK_BYTES: u64 = 1 << 20;
const BALLAST_PAIRS: usize = 4100;
/// The ballast's keys lie between the first and the others.
const SLOT_KEYS: [&str; 3] = ["a", "y", "z"];
/// Recovery rests between chunks while there are clients, so a chase must last.
const ROUNDS: usize = 6;
/// So that one write can commit while the learner is sent another.
const WRITERS_PER_OBJECT: usize = 2;
const CHASES_MAX: u32 = 6;

/// The tag that was last written to each slot, or zero. A slot is a place in one chunk, and a pair.
#[derive(Clone, Debug, Default, PartialEq)]
struct Slots([u64; SLOT_KEYS.len()]);

#[derive(Debug)]
enum Call {
    Stamp { slot: usize, tag: u64 },
    Delete,
    Read,
}

impl Model for Slots {
    type Call = Call;
    /// What a read found.
    type Reply = Option<Slots>;

    fn step(&self, call: &Call, reply: Option<&Self::Reply>) -> Option<Self> {
        let mut after = self.clone();
        match call {
            Call::Stamp { slot, tag } => after.0[*slot] = *tag,
            Call::Delete => after = Self::default(),
            Call::Read if reply.is_some_and(|found| found.as_ref() != Some(self)) => return None,
            Call::Read => {}
        }
        Some(after)
    }

    fn fingerprint(&self) -> u64 {
        self.0.iter().fold(0, |hash, tag| hash.rotate_left(21) ^ tag)
    }
}

pub(super) struct Chase {
    histories: [History<Slots>; OBJECTS],
    /// Object 0 then has more pairs than a chunk, and is never deleted.
    has_ballast: bool,
    chases: Cell<u32>,
    /// Held by the one client that gives chase.
    chaser: Mutex<()>,
}

impl Chase {
    pub fn new(rng: &mut Rng) -> Self {
        let (histories, chases, chaser) = Default::default();
        Self { histories, has_ballast: rng.u8(..8) == 0, chases, chaser }
    }

    async fn write(&self, objects: &Namespace, number: usize, call: Call) -> Result<(), Error> {
        let transaction = match call {
            Call::Stamp { slot, tag } => {
                let tag = Bytes::copy_from_slice(&tag.to_le_bytes());
                let written = Transaction::new().write(slot as u64 * CHUNK_BYTES, tag.clone());
                written.set_pair(SLOT_KEYS[slot], tag)
            }
            _ => Transaction::new().delete(),
        };
        let pending = self.histories[number].begin(call);
        let outcome = objects.transact(number.to_string(), transaction).await;
        match outcome {
            Ok(_) => pending.end(None),
            Err(Error::OutcomeUnknown(_)) => {}
            Err(_) => pending.withdraw(),
        }
        outcome.map(drop)
    }

    async fn read(&self, objects: &Namespace, number: usize) -> Result<(), Error> {
        let queries = SLOT_KEYS.into_iter().zip(0..).flat_map(|(key, slot)| {
            [Query::Data { offset: slot * CHUNK_BYTES, length: 8 }, Query::Pair(key.into())]
        });
        let (start, mut slots) = (Moment::now(), Slots::default());
        let answers = match objects.query(number.to_string(), Vec::from_iter(queries)).await {
            Err(error) if error.is_not_found() => Vec::new(),
            answers => answers?,
        };
        let tag = |bytes: &[u8]| bytes.try_into().map_or(0, u64::from_le_bytes);
        for (slot, answers) in slots.0.iter_mut().zip(answers.chunks(2)) {
            let [Answer::Data(data), Answer::Value(value)] = answers else {
                panic!("the answers do not fit the queries: {answers:?}")
            };
            *slot = tag(data);
            assert_eq!(*slot, value.as_deref().map_or(0, tag), "chased {number} has half a write");
        }
        self.histories[number].observe(start, Call::Read, Some(slots));
        Ok(())
    }

    async fn act(&self, session: &Session, objects: &Namespace, number: usize) {
        let mut rng = session.rng();
        let may_write = self.histories[number].doubts() < DOUBTS_MAX;
        let call = match rng.u8(..12) {
            0 if may_write && !(self.has_ballast && number == 0) => Call::Delete,
            1..11 if may_write => Call::Stamp { slot: rng.usize(..3), tag: rng.u64(1..) },
            _ => return session.count(self.read(objects, number).await),
        };
        session.count(self.write(objects, number, call).await);
    }
}

impl Workload for Chase {
    fn prepare<'a>(&'a self, session: &'a Session) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            let objects = session.data(NAMESPACE);
            for number in 0..OBJECTS {
                let stamp = Call::Stamp { slot: 2, tag: 1 };
                self.write(&objects, number, stamp).await.expect("no fault has begun");
            }
            for half in (0..2).filter(|_| self.has_ballast) {
                let keys = (0..BALLAST_PAIRS / 2).map(|key| format!("m{half}{key}"));
                let ballast = keys.fold(Transaction::new(), |all, key| all.set_pair(key, "x"));
                objects.transact("0", ballast).await.expect("no fault has begun");
            }
        })
    }

    fn run<'a>(&'a self, session: &'a Session) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            let objects = session.data(NAMESPACE);
            loop {
                tokio::select! {
                    biased;
                    () = trace::chunk_copied(), if self.chases.get() < CHASES_MAX => {
                        let Ok(_chaser) = self.chaser.try_lock() else { continue };
                        self.chases.update(|count| count + 1);
                        let chase = async |number| {
                            for _ in 0..ROUNDS {
                                self.act(session, &objects, number).await;
                            }
                        };
                        join_all((0..OBJECTS * WRITERS_PER_OBJECT).map(|n| chase(n % OBJECTS))).await;
                    }
                    is_due = session.next_turn() => match is_due {
                        true => self.act(session, &objects, session.rng().usize(..OBJECTS)).await,
                        false => return,
                    },
                }
            }
        })
    }

    fn verify<'a>(&'a self, session: &'a Session) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            for (number, history) in self.histories.iter().enumerate() {
                let read = self.read(&session.data(NAMESPACE), number).await;
                read.unwrap_or_else(|error| panic!("chased {number} is lost: {error}"));
                history.check().unwrap_or_else(|why| panic!("chased {number}: {why}"));
            }
        })
    }

    fn clear<'a>(&'a self, session: &'a Session) -> LocalBoxFuture<'a, ()> {
        Box::pin(session.delete_all(session.data(NAMESPACE)))
    }
}
