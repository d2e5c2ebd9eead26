//! Writes large objects until the OSDs refuse, then deletes some and goes on.

use std::cell::RefCell;
use std::rc::Rc;

use futures_util::future::{LocalBoxFuture, join_all};
use shoal_client::{Error, Namespace, Refusal, Transaction};

use super::{Workload, pattern};
use crate::history::{History, Moment};
use crate::register::{Access, Guard, Outcome, Register};
use crate::session::Session;

const NAMESPACE: &str = "filler";
const OBJECTS_MAX: usize = 80;

/// Object `n` only ever holds the bytes of [`contents`].
#[derive(Default)]
pub(super) struct Filler(RefCell<Vec<Rc<History<Register>>>>);

fn contents(number: usize) -> bytes::Bytes {
    pattern(number as u64, (64 << 10) + number * 37_501 % (256 << 10))
}

impl Filler {
    async fn set(
        &self,
        objects: &Namespace,
        number: usize,
        value: Option<u64>,
    ) -> Result<(), Error> {
        let history = self.0.borrow()[number].clone();
        let pending = history.begin(Access::Write(Guard::Always, value));
        let transaction = match value {
            Some(_) => Transaction::new().write(0, contents(number)),
            None => Transaction::new().delete(),
        };
        let outcome = objects.transact(number.to_string(), transaction).await;
        match &outcome {
            Ok(_) => pending.end(Outcome::Written),
            Err(Error::OutcomeUnknown(_)) => {}
            Err(Error::Refused(Refusal::Full(why))) if value.is_none() => {
                panic!("a full cluster refuses a deletion: {why}")
            }
            Err(_) => pending.withdraw(),
        }
        outcome.map(drop)
    }
}

impl Workload for Filler {
    fn run<'a>(&'a self, session: &'a Session) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            let objects = session.data(NAMESPACE);
            while session.next_turn().await && self.0.borrow().len() < OBJECTS_MAX {
                let number = self.0.borrow().len();
                self.0.borrow_mut().push(Rc::default());
                let outcome = self.set(&objects, number, Some(1)).await;
                if matches!(outcome, Err(Error::Refused(Refusal::Full(_)))) && session.rng().bool()
                {
                    session.count(self.set(&objects, session.rng().usize(..=number), None).await);
                }
                session.count(outcome);
            }
        })
    }

    /// Recovery needs room, so the cluster must take these deletions while it is still degraded.
    fn relent<'a>(&'a self, session: &'a Session) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            let (objects, count) = (session.data(NAMESPACE), self.0.borrow().len());
            let doomed = (0..count).filter(|number| number % 8 != 0);
            let deletions = doomed.map(async |number| {
                session.insist(async || self.set(&objects, number, None).await).await
            });
            for deleted in join_all(deletions).await {
                deleted.expect("a full cluster takes deletions");
            }
        })
    }

    fn verify<'a>(&'a self, session: &'a Session) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            let (objects, histories) = (session.data(NAMESPACE), self.0.borrow().clone());
            for (number, history) in histories.into_iter().enumerate() {
                let start = Moment::now();
                let value = match objects.read(number.to_string(), 0, 1 << 20).await {
                    Ok(data) if data == contents(number) => Some(1),
                    Ok(_) => panic!("filler {number} holds bytes that nobody wrote"),
                    Err(error) if error.is_not_found() => None,
                    Err(error) => panic!("filler {number} is lost: {error}"),
                };
                history.observe(start, Access::Read, Outcome::Value(value));
                history.check().unwrap_or_else(|why| panic!("filler {number}: {why}"));
            }
        })
    }

    fn clear<'a>(&'a self, session: &'a Session) -> LocalBoxFuture<'a, ()> {
        Box::pin(session.delete_all(session.data(NAMESPACE)))
    }
}
