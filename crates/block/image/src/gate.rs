//! The gate that writes pass while their handle holds the image's lock.
//!
//! It stands open on the data path, where it costs a counter. It shuts, and waits for the writes in
//! flight, whenever the lock or the image's layout must change.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use shoal_client::{Client, ClientId, Namespace, Refusal, SnapshotId};
use shoal_io::{Host, Instant};
use tokio::sync::{Mutex, MutexGuard, Notify};

use crate::Error;
use crate::header::{Header, Lock};
use crate::image::State;
use crate::view::View;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Write,
    /// Work that changes no byte, so a writer that it displaces can safely go on.
    Upkeep,
    Removal,
}

pub(crate) struct Gate {
    /// Names this handle in [`Lock::writer`].
    pub handle: u64,
    /// The latest, which may have ended.
    pub tenure: RefCell<Option<Rc<Tenure>>>,
    /// The identity that has asked for the next one.
    pub candidate: RefCell<Option<Client>>,
    pub has_written: Cell<bool>,
    /// The lock was taken from this handle, not given up.
    pub is_ousted: Cell<bool>,
    /// Held, in order of arrival, by whoever needs the gate shut.
    pub turn: Mutex<()>,
    is_shut: Cell<bool>,
    passes: Cell<usize>,
    drained: Notify,
    /// The objects that are being copied from the parent.
    pub copying: RefCell<BTreeSet<u64>>,
    pub copied: Notify,
    /// The snapshot of a write that outlasted its lease, and so may have come after the collector.
    pub straggler: Cell<SnapshotId>,
}

pub(crate) struct Tenure {
    pub client: Client,
    pub objects: Namespace,
    pub phase: Cell<Phase>,
    /// Whether the header names this handle as the writer.
    pub may_write: Cell<bool>,
    pub began: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    Held,
    /// A write may yet land, so it must be fenced before anything else is written.
    Doubtful,
    Yielded,
}

/// Lets one request write. The lock stays, and the header's layout too, until it is dropped.
pub(crate) struct Pass<'a> {
    pub state: &'a State,
    pub view: Rc<View>,
    /// Asked before each transaction is sent.
    pub is_wanted: &'a dyn Fn() -> bool,
    tenure: Rc<Tenure>,
}

/// Keeps the gate shut, with no other write in flight.
pub(crate) struct Turn<'a> {
    pub pass: Pass<'a>,
    _shut: Shut<'a>,
}

pub(crate) struct Shut<'a> {
    gate: &'a Gate,
    _turn: MutexGuard<'a, ()>,
}

/// Casts doubt on a tenure, unless it is forgotten first.
struct Doubt<'a>(&'a Tenure);

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        let gate = &self.state.gate;
        gate.passes.update(|count| count - 1);
        if gate.is_shut.get() && gate.passes.get() == 0 {
            gate.drained.notify_waiters();
        }
    }
}

impl Drop for Shut<'_> {
    fn drop(&mut self) {
        self.gate.is_shut.set(false);
    }
}

impl Drop for Doubt<'_> {
    fn drop(&mut self) {
        self.0.phase.set(Phase::Doubtful);
    }
}

impl Gate {
    pub fn new(host: &Host) -> Self {
        let (tenure, candidate, has_written, is_ousted, turn) = Default::default();
        let (is_shut, passes, drained, copying, copied, straggler) = Default::default();
        Self {
            handle: host.random_u64() | 1,
            tenure,
            candidate,
            has_written,
            is_ousted,
            turn,
            is_shut,
            passes,
            drained,
            copying,
            copied,
            straggler,
        }
    }

    pub fn tenure(&self) -> Option<Rc<Tenure>> {
        self.tenure.borrow().clone()
    }

    /// Whether the header names this handle as the holder.
    pub fn holds(&self, lock: &Lock) -> bool {
        lock.holder().is_some_and(|holder| self.is_mine(holder))
    }

    pub fn is_mine(&self, client: ClientId) -> bool {
        self.tenure().is_some_and(|tenure| tenure.client.id() == client)
            || self.candidate.borrow().as_ref().is_some_and(|it| it.id() == client)
    }

    pub fn held_since(&self) -> Instant {
        self.tenure().map_or(Instant::ZERO, |tenure| tenure.began)
    }

    /// Notices that the lock has been taken away.
    pub fn observe(&self, lock: &Lock) {
        let tenure = self.tenure().filter(|tenure| tenure.phase.get() != Phase::Yielded);
        if tenure.is_some() && !self.holds(lock) {
            self.is_ousted.set(true);
        }
    }

    pub async fn shut<'a>(&'a self, turn: MutexGuard<'a, ()>) -> Shut<'a> {
        let shut = Shut { gate: self, _turn: turn };
        self.is_shut.set(true);
        while self.passes.get() > 0 {
            self.drained.notified().await;
        }
        shut
    }
}

impl Pass<'_> {
    /// Every write to the image's objects goes through here. False if a check did not hold.
    pub async fn send<T>(
        &self,
        write: impl AsyncFnOnce(Namespace) -> Result<T, shoal_client::Error>,
    ) -> Result<bool, Error> {
        let state = self.state;
        // Work on many objects can outlast its lease, its snapshots, and even a fence.
        if !state.has_lease() {
            Box::pin(state.refresh()).await?;
        }
        let (newest, lease_end) = match &state.view().header {
            header if header.lock.holder() == Some(self.tenure.client.id()) => {
                (header.newest_snapshot(), state.lease_end.get())
            }
            _ => return Err(Error::Cluster(Refusal::Fenced.into())),
        };
        if !(self.is_wanted)() {
            return Err(Error::Unwanted);
        }
        let doubt = Doubt(&self.tenure);
        let outcome = write(self.tenure.objects.after(newest)).await;
        if newest != SnapshotId::NONE && state.host().now() >= lease_end {
            state.gate.straggler.update(|other| other.max(newest));
        }
        let Err(error) = outcome else {
            std::mem::forget(doubt);
            return Ok(true);
        };
        match error {
            shoal_client::Error::OutcomeUnknown(_) => {}
            shoal_client::Error::Refused(Refusal::Fenced) => self.state.gate.is_ousted.set(true),
            _ => std::mem::forget(doubt),
        }
        error.failed_check().map(|_| false).ok_or(error.into())
    }
}

impl Turn<'_> {
    /// Changes the header, if the lock is still held.
    pub async fn amend<T>(
        &self,
        change: impl Fn(&mut Header) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let Pass { state, tenure, .. } = &self.pass;
        // A change that landed late would go unseen by later writes. A new tenure rules that out.
        let doubt = Doubt(tenure);
        let as_holder = |header: &mut Header| match header.lock.holder() {
            Some(holder) if holder == tenure.client.id() => change(header),
            _ => Err(Error::Cluster(Refusal::Fenced.into())),
        };
        let outcome = state.amend(as_holder).await;
        if !matches!(outcome, Err(Error::Cluster(_))) {
            std::mem::forget(doubt);
        }
        outcome
    }
}

/// Whether the tenure has ended under a request, which can be made again in the next.
fn was_cut_short<T>(outcome: &Result<T, Error>) -> bool {
    matches!(outcome, Err(Error::Cluster(shoal_client::Error::Refused(Refusal::Fenced))))
}

impl State {
    /// Runs a request beside others, as the holder of the lock.
    pub async fn alongside<T>(
        &self,
        purpose: Purpose,
        is_wanted: &dyn Fn() -> bool,
        work: impl AsyncFn(&Pass) -> Result<T, Error>,
    ) -> Result<T, Error> {
        loop {
            self.check_writable()?;
            let mut pass = match self.try_pass(purpose).filter(|_| !self.gate.is_shut.get()) {
                Some(pass) => pass,
                None => Box::pin(self.queue(purpose)).await?,
            };
            pass.is_wanted = is_wanted;
            let outcome = work(&pass).await;
            if !was_cut_short(&outcome) {
                return outcome;
            }
        }
    }

    /// Runs a request with no other in flight, as the holder of the lock.
    pub async fn alone<T>(
        &self,
        purpose: Purpose,
        work: impl AsyncFn(&Turn) -> Result<T, Error>,
    ) -> Result<T, Error> {
        loop {
            let outcome = async { work(&self.exclusive(purpose).await?).await }.await;
            if !was_cut_short(&outcome) {
                return outcome;
            }
        }
    }

    fn try_pass(&self, purpose: Purpose) -> Option<Pass<'_>> {
        let (tenure, view) = (self.gate.tenure()?, self.view());
        let is_fit = tenure.phase.get() == Phase::Held
            && (tenure.may_write.get() || purpose != Purpose::Write)
            && view.header.lock.holder() == Some(tenure.client.id())
            && view.header.chore.is_none()
            && self.has_lease();
        is_fit.then(|| self.pass(tenure))
    }

    fn pass(&self, tenure: Rc<Tenure>) -> Pass<'_> {
        self.gate.passes.update(|count| count + 1);
        Pass { state: self, view: self.view(), is_wanted: &|| true, tenure }
    }

    async fn queue(&self, purpose: Purpose) -> Result<Pass<'_>, Error> {
        let turn = self.gate.turn.lock().await;
        self.check_writable()?;
        if let Some(pass) = self.try_pass(purpose) {
            return Ok(pass);
        }
        let mut shut = self.gate.shut(turn).await;
        loop {
            let (outcome, kept) = self.prepare(purpose, shut).await;
            if !was_cut_short(&outcome) {
                return outcome;
            }
            shut = kept;
        }
    }

    pub async fn exclusive(&self, purpose: Purpose) -> Result<Turn<'_>, Error> {
        let shut = self.gate.shut(self.gate.turn.lock().await).await;
        self.check_writable()?;
        let (pass, shut) = self.prepare(purpose, shut).await;
        Ok(Turn { pass: pass?, _shut: shut })
    }

    /// Takes the lock, and finishes what its last holder began.
    async fn prepare<'a>(
        &'a self,
        purpose: Purpose,
        shut: Shut<'a>,
    ) -> (Result<Pass<'a>, Error>, Shut<'a>) {
        let tenure = match self.acquire(purpose).await {
            Ok(tenure) => tenure,
            Err(error) => return (Err(error), shut),
        };
        let turn = Turn { pass: self.pass(tenure.clone()), _shut: shut };
        let finished = match purpose {
            Purpose::Removal => Ok(()),
            _ => Box::pin(turn.finish_chore()).await,
        };
        (finished.map(|()| self.pass(tenure)), turn._shut)
    }
}
