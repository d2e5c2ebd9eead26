//! Turning away those whom the authority vouches for, but the cluster no longer does.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use crate::hello::Verdict;
use crate::{Connection, Identity, Sender, Service};

/// Who asks for which service.
#[derive(Clone, Copy, Debug)]
pub struct Visitor<'a> {
    pub identity: &'a Identity,
    pub service: Service,
    /// Of its certificate. None for a connection that is open already, which outlives that day.
    pub lapse_day: Option<u32>,
}

/// What a [screen](crate::Endpoint::screen) makes of a visitor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    Granted,
    /// It may try again.
    NotYet,
    Refused,
}

pub(crate) type Judge = Box<dyn Fn(Visitor<'_>) -> Admission>;

#[derive(Default)]
pub(crate) struct Screen {
    judge: RefCell<Option<Judge>>,
    admitted: RefCell<Vec<(Identity, Service, Sender)>>,
    /// How many were open when the closed ones were last dropped.
    open: Cell<usize>,
}

impl Screen {
    pub(crate) fn check(&self, visitor: Visitor<'_>) -> Result<(), Verdict> {
        match self.judge.borrow().as_ref().map_or(Admission::Granted, |judge| judge(visitor)) {
            Admission::Granted => Ok(()),
            Admission::NotYet => Err(Verdict::NotServed),
            Admission::Refused => Err(Verdict::Forbidden),
        }
    }

    /// Judges it once more, since the judge may have changed while the hello was answered.
    pub(crate) fn note(&self, connection: &Connection, service: Service) {
        let (identity, sender) = (connection.peer(), connection.sender());
        if self.check(Visitor { identity, service, lapse_day: None }) == Err(Verdict::Forbidden) {
            return sender.close();
        }
        let mut admitted = self.admitted.borrow_mut();
        if admitted.len() > 2 * self.open.get() {
            admitted.retain(|(.., sender)| !sender.is_closed());
            self.open.set(admitted.len());
        }
        admitted.push((identity.clone(), service, sender));
    }

    pub(crate) fn replace(&self, judge: Judge) {
        let mut expelled = BTreeSet::new();
        self.admitted.borrow_mut().retain(|(identity, service, sender)| {
            let visitor = Visitor { identity, service: *service, lapse_day: None };
            if !sender.is_closed() && judge(visitor) == Admission::Refused {
                expelled.insert(identity.clone());
                sender.close();
            }
            !sender.is_closed()
        });
        for identity in expelled {
            tracing::warn!("{identity} is no longer admitted, and loses its connections");
        }
        self.judge.replace(Some(judge));
    }
}
