//! Writers that each append to a journal of their own, and fence one another.
//!
//! What a successor first reads of a journal, after its fence, must be final.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use shoal_client::{Client, Error, Namespace, Refusal};
use shoal_ops::request::ClientId;

use super::Workload;
use crate::session::Session;

const NAMESPACE: &str = "fencing";
/// Each has connections of its own.
const WRITERS_MAX: usize = 8;
/// Longer than any run.
const FENCE_LIFETIME: Duration = Duration::from_secs(3600);

/// Lengths are in appends, of one byte each.
struct Journal {
    name: String,
    writer: ClientId,
    acknowledged: Cell<u64>,
    /// All that were begun, and not refused.
    possible: Cell<u64>,
    /// Somebody has asked for a fence, which may or may not stand.
    is_threatened: Cell<bool>,
    sealed: Cell<Option<u64>>,
}

#[derive(Default)]
pub(super) struct Fencing(RefCell<Vec<Rc<Journal>>>);

impl Journal {
    async fn append(&self, objects: &Namespace) -> Result<(), Error> {
        self.possible.update(|count| count + 1);
        let outcome = objects.append(&self.name, "x").await;
        match outcome {
            Ok(_) => self.acknowledged.update(|count| count + 1),
            Err(Error::OutcomeUnknown(_)) => {}
            Err(_) => self.possible.update(|count| count - 1),
        }
        outcome.map(drop)
    }

    /// Only for one who has fenced the writer, or once that has gone.
    async fn seal(&self, objects: &Namespace) -> Result<(), Error> {
        let (name, length) = match objects.stat(&self.name).await {
            Err(error) if error.is_not_found() => (&self.name, 0),
            stat => (&self.name, stat?.size),
        };
        let bounds = self.acknowledged.get()..=self.possible.get();
        assert!(bounds.contains(&length), "journal {name} has {length} appends, not {bounds:?}");
        if let Some(sealed) = self.sealed.replace(Some(length)) {
            assert_eq!(length, sealed, "journal {name} changed after its writer was fenced");
        }
        Ok(())
    }
}

impl Fencing {
    fn enrol(&self, session: &Session) -> Option<(Client, Rc<Journal>)> {
        let mut journals = self.0.borrow_mut();
        let client = (journals.len() < WRITERS_MAX).then(|| session.another_client())?;
        let (name, writer) = (journals.len().to_string(), client.id());
        let (acknowledged, possible, is_threatened, sealed) = Default::default();
        let journal =
            Rc::new(Journal { name, writer, acknowledged, possible, is_threatened, sealed });
        journals.push(journal.clone());
        Some((client, journal))
    }

    /// One writer's life. It returns when the writer is fenced, or the faults have ended.
    async fn serve(&self, session: &Session, client: &Client, own: &Journal) {
        let objects = client.namespace(session.cluster.pool("data"), NAMESPACE);
        while session.next_turn().await {
            let mut rng = session.rng();
            let other = rng.choice(self.0.borrow().iter().rev().take(3)).cloned();
            let outcome = match other.filter(|it| it.writer != own.writer && rng.u8(..8) == 0) {
                Some(other) => {
                    other.is_threatened.set(true);
                    match client.fence(other.writer, FENCE_LIFETIME).await {
                        Ok(()) => other.seal(&objects).await,
                        failed => failed,
                    }
                }
                None => own.append(&objects).await,
            };
            if outcome == Err(Error::Refused(Refusal::Fenced)) && own.is_threatened.get() {
                return session.count(Ok(()));
            }
            session.count(outcome);
        }
    }
}

impl Workload for Fencing {
    fn run<'a>(&'a self, session: &'a Session) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            while session.next_turn().await
                && let Some((client, journal)) = self.enrol(session)
            {
                self.serve(session, &client, &journal).await;
            }
        })
    }

    fn verify<'a>(&'a self, session: &'a Session) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            let journals = self.0.borrow().clone();
            for journal in journals {
                let sealed = journal.seal(&session.data(NAMESPACE)).await;
                sealed.unwrap_or_else(|error| panic!("journal {} is lost: {error}", journal.name));
            }
        })
    }

    fn clear<'a>(&'a self, session: &'a Session) -> LocalBoxFuture<'a, ()> {
        Box::pin(session.delete_all(session.data(NAMESPACE)))
    }
}
