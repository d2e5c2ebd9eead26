//! Every operation on a few hot objects and many cold ones, checked for linearizability.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use bytes::Bytes;
use fastrand::Rng;
use futures_util::future::{LocalBoxFuture, join_all};
use shoal_client::{Answer, Error, Namespace, Query, Refusal, Transaction, Version};

use super::Workload;
use super::transactions::{Style, everything};
use crate::history::{History, Moment};
use crate::object::{ObjectState, Operation, Response};
use crate::session::{Session, list};

const NAMESPACE: &str = "objects";
/// An object with this many writes in doubt gives its place to a new one.
const DOUBTS_MAX: usize = 4;

struct Subject {
    name: String,
    style: Style,
    seen: Cell<Version>,
    history: History<ObjectState>,
}

pub(super) struct Objects {
    all: RefCell<Vec<Rc<Subject>>>,
    /// Those in use. The first are the hottest.
    places: RefCell<Vec<Rc<Subject>>>,
    read_percent: u8,
}

impl Objects {
    pub fn new(rng: &mut Rng) -> Self {
        let (all, places) = Default::default();
        let objects = Self { all, places, read_percent: rng.u8(20..70) };
        let count = [2, 6, 16, 48][rng.usize(..4)];
        objects.places.replace((0..count).map(|_| objects.add(rng)).collect());
        objects
    }

    fn add(&self, rng: &mut Rng) -> Rc<Subject> {
        let mut all = self.all.borrow_mut();
        let name = format!("{}-{:04x}", all.len(), rng.u16(..));
        let (seen, history) = Default::default();
        all.push(Rc::new(Subject { name, style: Style::draw(rng), seen, history }));
        all[all.len() - 1].clone()
    }

    fn choose(&self, rng: &mut Rng) -> Rc<Subject> {
        let mut places = self.places.borrow_mut();
        let among = if rng.bool() { places.len() } else { 2 };
        let place = &mut places[rng.usize(..among)];
        if place.history.doubts() >= DOUBTS_MAX {
            *place = self.add(rng);
        }
        place.clone()
    }

    async fn act(&self, session: &Session, objects: &Namespace) {
        let mut rng = session.rng();
        let subject = self.choose(&mut rng);
        let outcome = if rng.u8(..100) < self.read_percent {
            subject.read(objects, subject.style.queries(&mut rng)).await
        } else {
            subject.write(objects, subject.style.transaction(&mut rng, subject.seen.get())).await
        };
        session.count(outcome);
    }

    /// A listing says of each object whether it existed, at some time while it ran.
    async fn survey(&self, objects: &Namespace) -> Result<(), Error> {
        let (start, subjects) = (Moment::now(), self.all.borrow().clone());
        let names = list(objects).await?;
        let distinct: BTreeSet<&Bytes> = names.iter().collect();
        assert_eq!(distinct.len(), names.len(), "a listing repeats a name: {names:?}");
        for subject in subjects {
            let response = match names.iter().any(|name| *name == subject.name) {
                true => Response::Exists,
                false => Response::Refused(Refusal::NotFound),
            };
            subject.history.observe(start, Operation::Read(Vec::new()), response);
        }
        let all = self.all.borrow();
        let stranger = names.iter().find(|name| all.iter().all(|subject| subject.name != **name));
        assert_eq!(stranger, None, "a listing has a name that nobody wrote");
        Ok(())
    }
}

impl Subject {
    async fn read(&self, objects: &Namespace, queries: Vec<Query>) -> Result<(), Error> {
        let start = Moment::now();
        let response = match objects.query(&self.name, queries.clone()).await {
            Ok(answers) => Response::Read(answers),
            Err(error) if error.is_not_found() => Response::Refused(Refusal::NotFound),
            Err(error) => return Err(error),
        };
        tracing::trace!("{}: read {queries:?} => {response:?}", self.name);
        if let Response::Read(answers) = &response
            && let Some(Answer::Stat(stat)) = answers.first()
        {
            self.seen.set(stat.version);
        }
        self.history.observe(start, Operation::Read(queries), response);
        Ok(())
    }

    async fn write(&self, objects: &Namespace, transaction: Transaction) -> Result<(), Error> {
        let operation = Operation::Write(transaction.clone());
        tracing::trace!("{}: begins {operation:?}", self.name);
        let pending = self.history.begin(operation);
        let outcome = objects.transact(&self.name, transaction).await;
        tracing::trace!("{}: a write ends with {outcome:?}", self.name);
        match outcome {
            Ok(stat) => {
                self.seen.set(stat.map_or(self.seen.get(), |stat| stat.version));
                pending.end(Response::Written(stat));
            }
            Err(Error::Refused(refusal @ Refusal::CheckFailed(_))) => {
                pending.end(Response::Refused(refusal));
            }
            Err(error @ Error::OutcomeUnknown(_)) => return Err(error),
            Err(error) => {
                pending.withdraw();
                return Err(error);
            }
        }
        Ok(())
    }
}

impl Workload for Objects {
    fn run<'a>(&'a self, session: &'a Session) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            let objects = session.data(NAMESPACE);
            while session.next_turn().await {
                match session.rng().u8(..64) {
                    0 => session.count(self.survey(&objects).await),
                    1..8 => drop(join_all((0..4).map(|_| self.act(session, &objects))).await),
                    _ => self.act(session, &objects).await,
                }
            }
        })
    }

    fn verify<'a>(&'a self, session: &'a Session) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            let (objects, all) = (session.data(NAMESPACE), self.all.borrow().clone());
            self.survey(&objects).await.expect("a healed cluster lists its objects");
            for subject in all {
                let name = &subject.name;
                let read = subject.read(&objects, everything()).await;
                read.unwrap_or_else(|error| panic!("object {name} is lost: {error}"));
                subject.history.check().unwrap_or_else(|why| panic!("object {name}: {why}"));
            }
        })
    }

    fn clear<'a>(&'a self, session: &'a Session) -> LocalBoxFuture<'a, ()> {
        Box::pin(session.delete_all(session.data(NAMESPACE)))
    }
}
