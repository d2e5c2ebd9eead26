//! Writes, rollbacks and forgetting under rising snapshots, and reads at any of them, checked for
//! linearizability. No writer waits for a snapshot, so some know only an older one.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use fastrand::Rng;
use futures_util::future::{LocalBoxFuture, join_all};
use shoal_client::{Answer, Change, Check, Error, Namespace, Query, Refusal, SnapshotId};
use shoal_client::{Transaction, Version};

use super::transactions::{Style, everything};
use super::{Workload, pattern};
use crate::history::{History, Moment};
use crate::object::{Operation, Response};
use crate::session::{Session, list};
use crate::timeline::{Call, TimelineState};

const NAMESPACE: &str = "snapshots";
/// An object with this many writes in doubt gives its place to a new one.
const DOUBTS_MAX: usize = 3;
/// Every state is recovered, scrubbed and compared whole, which is what a seed costs.
const SNAPSHOTS_MAX: u64 = 12;
/// Recovery copies such an object in two chunks. Most of it is a hole.
const LARGE_BYTES: u64 = 1100 << 10;

struct Subject {
    name: String,
    span: u64,
    history: History<TimelineState>,
}

pub(super) struct Snapshots {
    all: RefCell<Vec<Rc<Subject>>>,
    /// Those in use.
    places: RefCell<Vec<Rc<Subject>>>,
    newest: Cell<u64>,
}

fn view(objects: &Namespace, at: u64) -> Namespace {
    if at == 0 { objects.clone() } else { objects.at(SnapshotId(at)) }
}

impl Snapshots {
    pub fn new(rng: &mut Rng) -> Self {
        let (all, places, newest) = Default::default();
        let snapshots = Self { all, places, newest };
        let count = [1, 3, 8][rng.usize(..3)];
        snapshots.places.replace((0..count).map(|_| snapshots.add(rng)).collect());
        snapshots
    }

    fn add(&self, rng: &mut Rng) -> Rc<Subject> {
        let mut all = self.all.borrow_mut();
        let name = format!("{}-{:04x}", all.len(), rng.u16(..));
        let span = [12 << 10, 12 << 10, 96 << 10, 96 << 10, 300 << 10, LARGE_BYTES][rng.usize(..6)];
        all.push(Rc::new(Subject { name, span, history: History::default() }));
        all[all.len() - 1].clone()
    }

    fn choose(&self, rng: &mut Rng) -> Rc<Subject> {
        let mut places = self.places.borrow_mut();
        let among = places.len();
        let place = &mut places[rng.usize(..among)];
        if place.history.doubts() >= DOUBTS_MAX {
            *place = self.add(rng);
        }
        place.clone()
    }

    async fn act(&self, session: &Session, objects: &Namespace) {
        let mut rng = session.rng();
        if rng.u8(..10) == 0 {
            self.newest.set(SNAPSHOTS_MAX.min(self.newest.get() + 1));
        }
        let (subject, newest) = (self.choose(&mut rng), self.newest.get());
        let (any, known) =
            (rng.u64(..=newest), if rng.u8(..12) == 0 { rng.u64(..=newest) } else { newest });
        let only = |change| Transaction::new().change(change);
        let outcome = match rng.u8(..20) {
            0..7 => {
                subject.read(objects, any, subject.queries(&mut rng, any, newest)).await.map(drop)
            }
            7 => subject.read(objects, 0, vec![Query::Preserved]).await.map(drop),
            8..10 if any > 0 => {
                subject.write(objects, known, only(Change::RollBack(SnapshotId(any)))).await
            }
            10..12 if any > 0 => {
                subject.write(objects, known, only(Change::Forget(SnapshotId(any)))).await
            }
            _ => subject.write(objects, known, subject.transaction(&mut rng)).await,
        };
        session.count(outcome);
    }

    /// A listing says of each object whether it was at that snapshot, at some time while it ran.
    async fn survey(&self, objects: &Namespace, at: u64) -> Result<(), Error> {
        let (start, subjects) = (Moment::now(), self.all.borrow().clone());
        let names = list(&view(objects, at)).await?;
        assert_eq!(BTreeSet::from_iter(&names).len(), names.len(), "a listing repeats a name");
        for subject in subjects {
            let response = match names.iter().any(|name| *name == subject.name) {
                true => Response::Exists,
                false => Response::Refused(Refusal::NotFound),
            };
            subject.history.observe(
                start,
                Call(SnapshotId(at), Operation::Read(Vec::new())),
                response,
            );
        }
        Ok(())
    }
}

impl Subject {
    fn transaction(&self, rng: &mut Rng) -> Transaction {
        let mut transaction = Style::Mixed(self.span.min(300 << 10)).transaction(rng, Version(0));
        transaction.checks.retain(|check| !matches!(check, Check::Version(_)));
        if self.span == LARGE_BYTES && rng.u8(..3) == 0 {
            let offset = rng.u64(1000 << 10..LARGE_BYTES);
            transaction = transaction.write(offset, pattern(rng.u64(..), 5000));
        }
        transaction
    }

    fn queries(&self, rng: &mut Rng, at: u64, newest: u64) -> Vec<Query> {
        let (offset, length) = match rng.bool() {
            true => (0, u64::MAX),
            false => (rng.u64(..self.span), rng.u64(..self.span)),
        };
        let since = SnapshotId(rng.u64(..=if at == 0 { newest } else { at }));
        match rng.u8(..6) {
            0 => vec![Query::Stat, Query::Extents { offset, length }],
            1 | 2 => vec![Query::Changes { since, offset, length }],
            _ => Style::Mixed(self.span).queries(rng),
        }
    }

    /// The answers are none if it was absent.
    async fn read(
        &self,
        objects: &Namespace,
        at: u64,
        queries: Vec<Query>,
    ) -> Result<Vec<Answer>, Error> {
        let start = Moment::now();
        let (response, answers) = match view(objects, at).query(&self.name, queries.clone()).await {
            Ok(answers) => (Response::Read(answers.clone()), answers),
            Err(error) if error.is_not_found() => {
                (Response::Refused(Refusal::NotFound), Vec::new())
            }
            Err(error) => return Err(error),
        };
        let call = Call(SnapshotId(at), Operation::Read(queries));
        tracing::trace!("{}: {call:?} => {response:?}", self.name);
        self.history.observe(start, call, response);
        Ok(answers)
    }

    async fn write(
        &self,
        objects: &Namespace,
        known: u64,
        transaction: Transaction,
    ) -> Result<(), Error> {
        let call = Call(SnapshotId(known), Operation::Write(transaction.clone()));
        tracing::trace!("{}: begins {call:?}", self.name);
        let pending = self.history.begin(call);
        match objects.after(SnapshotId(known)).transact(&self.name, transaction).await {
            Ok(stat) => pending.end(Response::Written(stat)),
            Err(Error::Refused(refusal @ Refusal::CheckFailed(_))) => {
                pending.end(Response::Refused(refusal))
            }
            Err(error @ Error::OutcomeUnknown(_)) => return Err(error),
            Err(error) => {
                pending.withdraw();
                return Err(error);
            }
        }
        Ok(())
    }

    /// Reads every state, and checks that a snapshot's summary is the same once it is preserved.
    async fn read_back(&self, objects: &Namespace, newest: u64) -> Result<(), Error> {
        let current = self.read(objects, 0, everything()).await?;
        self.write(objects, newest + 1, Transaction::new().delete()).await?;
        let preserved = self.read(objects, newest + 1, everything()).await?;
        assert!(preserved == current, "object {} changes when it is preserved", self.name);
        if let [Answer::Preserved(states)] =
            &self.read(objects, 0, vec![Query::Preserved]).await?[..]
        {
            for state in states {
                self.read(objects, state.through.0, everything()).await?;
            }
        }
        Ok(())
    }
}

/// The history accepts any cover, but a healthy cluster gives the least.
async fn check_least_covers(objects: &Namespace) -> Result<(), Error> {
    let (name, first) = ("sparse", SnapshotId(1));
    let block = |number: u64| number * 4096..(number + 1) * 4096;
    let fill = |it: Transaction, number| it.write(block(number).start, pattern(number, 4096));
    objects.transact(name, [3, 40, 77].into_iter().fold(Transaction::new(), fill)).await?;
    let change = fill(Transaction::new(), 9).zero(block(40).start, 4096);
    objects.after(first).transact(name, change).await?;
    assert_eq!(objects.extents(name, 0, u64::MAX).await?, [3, 9, 77].map(block));
    assert_eq!(objects.changes(name, first, 0, u64::MAX).await?, [9, 40].map(block));
    objects.delete(name).await?;
    assert_eq!(objects.changes(name, first, 0, u64::MAX).await?, [3, 40, 77].map(block));
    objects.forget(name, &[first], first).await?;
    assert_eq!(objects.preserved(name).await?.len(), 1);
    objects.forget(name, &[], first).await
}

impl Workload for Snapshots {
    fn prepare<'a>(&'a self, session: &'a Session) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            let checked = check_least_covers(&session.data(NAMESPACE)).await;
            checked.expect("a healthy cluster keeps snapshots");
        })
    }

    fn run<'a>(&'a self, session: &'a Session) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            let objects = session.data(NAMESPACE);
            while session.next_turn().await {
                let at = session.rng().u64(..=self.newest.get());
                match session.rng().u8(..48) {
                    0 => session.count(self.survey(&objects, at).await),
                    1..8 => drop(join_all((0..3).map(|_| self.act(session, &objects))).await),
                    _ => self.act(session, &objects).await,
                }
            }
        })
    }

    fn verify<'a>(&'a self, session: &'a Session) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            let (objects, all) = (session.data(NAMESPACE), self.all.borrow().clone());
            self.survey(&objects, 0).await.expect("a healed cluster lists its objects");
            for subject in all {
                let name = &subject.name;
                let read = subject.read_back(&objects, self.newest.get()).await;
                read.unwrap_or_else(|error| panic!("object {name} is lost: {error}"));
                subject.history.check().unwrap_or_else(|why| panic!("object {name}: {why}"));
            }
        })
    }

    fn clear<'a>(&'a self, session: &'a Session) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            let (objects, all) = (session.data(NAMESPACE), self.all.borrow().clone());
            session.delete_all(objects.clone()).await;
            let forget = all.iter().map(|it| objects.forget(&it.name, &[], SnapshotId(u64::MAX)));
            for forgotten in join_all(forget).await {
                forgotten.expect("a healed cluster forgets, even if it is full");
            }
        })
    }
}
