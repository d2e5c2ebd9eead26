//! Taking and giving up an image's lock, and the gate that writes pass while it is held.
//!
//! Each tenure of the lock writes as a client of its own, so that a fence ends it and nothing else.
//! A tenure ends only once none of its writes can still land: all are answered, or it is fenced.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use shoal_client::{Client, ClientId, Epoch, Namespace, Refusal};
use shoal_io::{Host, Instant};
use tokio::sync::{Mutex, MutexGuard, Notify};

use crate::Error;
use crate::header::{self, Claimant, Header, Lock};
use crate::image::State;
use crate::timing::{FENCE_LIFETIME, SILENCE_MAX};
use crate::view::View;

const ASK_INTERVAL_MIN: Duration = Duration::from_millis(2);
const ASK_INTERVAL_MAX: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Write,
    /// Work that changes no byte, so a writer that it displaces can safely go on.
    Upkeep,
    Removal,
}

pub(crate) struct Gate {
    /// Names this handle in [`Lock::writer`].
    handle: u64,
    /// The latest, which may have ended.
    tenure: RefCell<Option<Rc<Tenure>>>,
    /// The identity that has asked for the next one.
    candidate: RefCell<Option<Client>>,
    has_written: Cell<bool>,
    /// The lock was taken from this handle, not given up.
    is_ousted: Cell<bool>,
    /// Held, in order of arrival, by whoever needs the gate shut.
    turn: Mutex<()>,
    is_shut: Cell<bool>,
    passes: Cell<usize>,
    drained: Notify,
    /// The objects that are being copied from the parent.
    pub copying: RefCell<BTreeSet<u64>>,
    pub copied: Notify,
}

pub(crate) struct Tenure {
    client: Client,
    objects: Namespace,
    phase: Cell<Phase>,
    /// Whether the header names this handle as the writer.
    may_write: Cell<bool>,
    began: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Held,
    /// A write may yet land, so it must be fenced before anything else is written.
    Doubtful,
    Yielded,
}

/// Lets one request write. The lock stays, and the header's layout too, until it is dropped.
pub(crate) struct Pass<'a> {
    pub state: &'a State,
    pub view: Rc<View>,
    tenure: Rc<Tenure>,
}

/// Keeps the gate shut, with no other write in flight.
pub(crate) struct Turn<'a> {
    pub pass: Pass<'a>,
    _shut: Shut<'a>,
}

struct Shut<'a> {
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
        let (is_shut, passes, drained, copying, copied) = Default::default();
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
        }
    }

    fn tenure(&self) -> Option<Rc<Tenure>> {
        self.tenure.borrow().clone()
    }

    /// Whether the header names this handle as the holder.
    pub fn holds(&self, lock: &Lock) -> bool {
        lock.holder().is_some_and(|holder| self.is_mine(holder))
    }

    fn is_mine(&self, client: ClientId) -> bool {
        self.tenure().is_some_and(|tenure| tenure.client.id() == client)
            || self.candidate.borrow().as_ref().is_some_and(|it| it.id() == client)
    }

    pub fn held_since(&self) -> Instant {
        self.tenure().map_or(Instant::ZERO, |tenure| tenure.began)
    }

    /// Notices that the lock has been taken away.
    fn observe(&self, lock: &Lock) {
        let tenure = self.tenure().filter(|tenure| tenure.phase.get() != Phase::Yielded);
        if tenure.is_some() && !self.holds(lock) {
            self.is_ousted.set(true);
        }
    }

    async fn shut<'a>(&'a self, turn: MutexGuard<'a, ()>) -> Shut<'a> {
        let shut = Shut { gate: self, _turn: turn };
        self.is_shut.set(true);
        while self.passes.get() > 0 {
            self.drained.notified().await;
        }
        shut
    }
}

impl Pass<'_> {
    /// The image's objects, for writing.
    pub fn objects(&self) -> Namespace {
        self.tenure.objects.after(self.view.header.newest_snapshot())
    }

    /// Every write to the image's objects goes through here. False if a check did not hold.
    pub async fn send<T>(
        &self,
        write: impl Future<Output = Result<T, shoal_client::Error>>,
    ) -> Result<bool, Error> {
        let doubt = Doubt(&self.tenure);
        let Err(error) = write.await else {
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
        work: impl AsyncFn(&Pass) -> Result<T, Error>,
    ) -> Result<T, Error> {
        loop {
            self.check_writable()?;
            let pass = match self.try_pass(purpose).filter(|_| !self.gate.is_shut.get()) {
                Some(pass) => pass,
                None => Box::pin(self.queue(purpose)).await?,
            };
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
        Pass { state: self, view: self.view(), tenure }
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

    async fn acquire(&self, purpose: Purpose) -> Result<Rc<Tenure>, Error> {
        let gate = &self.gate;
        let lock = self.refresh().await?.header.lock.clone();
        let is_sound = |it: &Rc<Tenure>| {
            it.phase.get() == Phase::Held && lock.holder() == Some(it.client.id())
        };
        let tenure = match gate.tenure().filter(is_sound) {
            Some(tenure) => tenure,
            None => self.contend(purpose).await?,
        };
        if purpose == Purpose::Write && !tenure.may_write.get() {
            let sign = |header: &mut Header| match header.lock.holder() {
                Some(holder) if holder == tenure.client.id() => {
                    header.lock.writer = gate.handle;
                    Ok(())
                }
                _ => Err(Error::Cluster(Refusal::Fenced.into())),
            };
            self.amend(sign).await?;
            tenure.may_write.set(true);
            gate.has_written.set(true);
        }
        Ok(tenure)
    }

    /// Asks for the lock, and waits until it is given, or its holder has been silent for too long.
    async fn contend(&self, purpose: Purpose) -> Result<Rc<Tenure>, Error> {
        let (gate, host) = (&self.gate, self.host());
        let client =
            gate.candidate.borrow_mut().get_or_insert_with(|| self.images.client.another()).clone();
        let me = Claimant::new(client.id(), purpose == Purpose::Removal);
        let (mut heard, mut silence, mut pause) = (None, Duration::ZERO, ASK_INTERVAL_MIN);
        let (mut fenced, mut notice) = (None, None);
        let lock = loop {
            let began = host.now();
            self.check_open()?;
            let lock = self.amend(|header| self.bid(&mut header.lock, me, purpose, fenced)).await?;
            let holder = lock.holder().expect("a bid takes a lock that is free");
            if holder == client.id() {
                break lock;
            }
            if heard.replace((holder, lock.pulse)) != Some((holder, lock.pulse)) {
                silence = Duration::ZERO;
            }
            if gate.is_mine(holder) || silence >= SILENCE_MAX {
                tracing::trace!(target: "rare", "the holder of an image's lock is fenced");
                fenced = Some((holder, self.fence(holder).await?));
                continue;
            }
            if notice.as_ref().is_none_or(|(told, _)| *told != holder) {
                notice = Some((holder, host.spawn(self.announcement())));
            }
            host.sleep(pause).await;
            pause = ASK_INTERVAL_MAX.min(pause + pause / 2);
            // While the catalog is out of reach, the holder cannot answer either.
            silence += (host.now() - began).min(2 * ASK_INTERVAL_MAX);
        };
        client.heed_fence(Epoch(lock.fence_epoch));
        let header = &self.view().header;
        let tenure = Rc::new(Tenure {
            objects: client.namespace(header.pool(), header::namespace(self.id)),
            client,
            phase: Cell::new(Phase::Held),
            may_write: Cell::new(lock.writer == gate.handle),
            began: host.now(),
        });
        gate.has_written.update(|has| has || tenure.may_write.get());
        gate.is_ousted.set(false);
        gate.candidate.take();
        gate.tenure.replace(Some(tenure.clone()));
        Ok(tenure)
    }

    /// Takes the lock if it can be taken, and otherwise asks for it.
    fn bid(
        &self,
        lock: &mut Lock,
        me: Claimant,
        purpose: Purpose,
        fenced: Option<(ClientId, Epoch)>,
    ) -> Result<Lock, Error> {
        let gate = &self.gate;
        gate.observe(lock);
        // Its user believes that nobody else has written, and would ruin what they wrote.
        if gate.is_ousted.get() && gate.has_written.get() && lock.writer != gate.handle {
            return Err(Error::Fenced(self.spec().to_string()));
        }
        if lock.refused == Some(me) {
            return Err(self.in_use());
        }
        if let Some((_, epoch)) = fenced.filter(|(client, _)| lock.holder() == Some(*client)) {
            (lock.holder, lock.fence_epoch) = (None, lock.fence_epoch.max(epoch.0));
        }
        if lock.holder().is_none_or(|holder| holder == me.client()) {
            lock.holder = Some(me);
            lock.request.take_if(|request| request.client() == me.client());
            if purpose == Purpose::Write {
                lock.writer = gate.handle;
            }
        } else if !gate.holds(lock) {
            lock.request.get_or_insert(me);
        }
        Ok(lock.clone())
    }

    pub async fn fence(&self, client: ClientId) -> Result<Epoch, Error> {
        self.images.client.fence(client, FENCE_LIFETIME).await?;
        Ok(self.images.client.fence_epoch())
    }

    /// Waits for the writes in flight, and passes the lock on, if it is held.
    pub async fn release(&self) -> Result<(), Error> {
        let gate = &self.gate;
        let _shut = gate.shut(gate.turn.lock().await).await;
        let lock = self.refresh().await?.header.lock.clone();
        gate.observe(&lock);
        let mut epoch = Epoch(0);
        if let Some(tenure) = gate.tenure() {
            if tenure.phase.get() == Phase::Doubtful && lock.holder() == Some(tenure.client.id()) {
                self.fence(tenure.client.id()).await?;
            }
            tenure.phase.set(Phase::Yielded);
            // An earlier attempt may have fenced it, and failed to say so.
            epoch = self.images.client.fence_epoch();
        }
        let pass_on = |header: &mut Header| {
            let lock = &mut header.lock;
            lock.request.take_if(|request| gate.is_mine(request.client()));
            if gate.holds(lock) {
                lock.fence_epoch = lock.fence_epoch.max(epoch.0);
                lock.pass_on();
            }
            Ok(())
        };
        self.amend(pass_on).await
    }

    pub fn in_use(&self) -> Error {
        Error::Busy(format!("{} is in use; stop or unmap what has it open", self.spec()))
    }
}
