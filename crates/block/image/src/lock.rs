//! Taking and giving up an image's lock.
//!
//! Each tenure of the lock writes as a client of its own, so that a fence ends it and nothing else.
//! A tenure ends only once none of its writes can still land: all are answered, or it is fenced.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use shoal_client::{ClientId, Epoch, Refusal};

use crate::Error;
use crate::gate::{Phase, Purpose, Tenure};
use crate::header::{self, Claimant, Header, Lock};
use crate::image::State;
use crate::timing::{FENCE_LIFETIME, SILENCE_MAX};

const ASK_INTERVAL_MIN: Duration = Duration::from_millis(2);
const ASK_INTERVAL_MAX: Duration = Duration::from_millis(200);

impl State {
    /// The gate must be shut.
    pub async fn acquire(&self, purpose: Purpose) -> Result<Rc<Tenure>, Error> {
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
        if gate.tenure().is_none() && gate.candidate.borrow().is_none() {
            return Ok(());
        }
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
        self.amend(pass_on).await?;
        self.report_straggler().await
    }

    pub fn in_use(&self) -> Error {
        Error::Busy(format!("{} is in use; stop or unmap what has it open", self.spec()))
    }
}
