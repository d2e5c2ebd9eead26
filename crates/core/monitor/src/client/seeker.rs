//! Knows where the monitors are, and tries them in turn until the leader answers.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use shoal_io::{Address, Host, Instant};
use shoal_placement::{ClusterMap, Epoch, LevelsV1, Reader, Release};
use shoal_wire::{Body, Caller, Callers, Credential, Endpoint, Identity, Service};

use crate::pieces::{Incoming, Misplaced};
use crate::protocol::{Failure, Maps, Refusal, kind, monitor_address};
use crate::raft::Era;
use crate::{Attempts, Error};

const ADDRESSES_MAX: usize = 64;
/// How long one monitor gets to answer. It doubles with each round in which one was silent.
pub const ANSWER_TIME_MIN: Duration = Duration::from_millis(1500);
pub const ANSWER_TIME_MAX: Duration = Duration::from_secs(12);
/// The last of that time, in which the connection is tested.
const PROBE_TIME: Duration = Duration::from_millis(500);
const PAUSE_MIN: Duration = Duration::from_millis(10);
const PAUSE_MAX: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Seeker {
    host: Host,
    callers: Callers,
    credential: Credential,
    release: Release,
    /// The likeliest leader first.
    addresses: RefCell<Vec<Address>>,
    /// Those whose last request went unanswered.
    silent: RefCell<BTreeSet<Address>>,
    /// Of the newest map, and the connections whose monitors are known to be of it.
    era: Cell<Era>,
    vetted: RefCell<BTreeMap<Address, Caller>>,
}

/// Why one monitor did not give the answer.
#[derive(Debug, thiserror::Error)]
pub enum Miss {
    #[error(transparent)]
    Verdict(Error),
    #[error(transparent)]
    NotAdmitted(shoal_wire::Error),
    #[error("it follows {0}")]
    Redirect(Address),
    #[error("{0}")]
    NotNow(String),
    #[error(transparent)]
    Unreachable(shoal_wire::Error),
    #[error("no answer")]
    Silent,
}

impl Seeker {
    pub fn new(
        host: &Host,
        endpoint: &Endpoint,
        addresses: impl IntoIterator<Item = Address>,
        release: Release,
    ) -> Self {
        let callers = Callers::new(endpoint.clone(), Service::Monitor);
        let seeker = Self {
            host: host.clone(),
            callers,
            credential: endpoint.credential(),
            release,
            addresses: RefCell::default(),
            silent: RefCell::default(),
            era: Cell::default(),
            vetted: RefCell::default(),
        };
        seeker.learn(addresses);
        seeker
    }

    pub fn host(&self) -> &Host {
        &self.host
    }

    pub fn release(&self) -> &Release {
        &self.release
    }

    pub fn reader(&self) -> Reader {
        match self.credential.identity() {
            Identity::Client(_) => Reader::Client,
            _ => Reader::Node,
        }
    }

    pub fn check_release(&self, levels: LevelsV1) -> Result<(), Error> {
        let fit = self.release.fits(&levels.into(), self.reader());
        fit.map_err(|mismatch| Error::Incompatible(mismatch.to_string()))
    }

    pub fn lapse_day(&self) -> Option<u32> {
        self.credential.latest().lapse_day()
    }

    pub async fn renew(&self, patience: Duration) -> Result<Credential, Error> {
        let bytes: Vec<u8> = self.ask_leader(kind::RENEW, &(), patience).await?;
        let renewal = Credential::from_bytes(&bytes).and_then(|it| self.credential.renew(it));
        renewal.map_err(super::malformed)?;
        Ok(self.credential.latest())
    }

    pub fn addresses(&self) -> Vec<Address> {
        self.addresses.borrow().clone()
    }

    pub fn was_silent(&self, address: Address) -> bool {
        self.silent.borrow().contains(&address)
    }

    /// Learns the monitors of a new map. Former ones are kept, since they give directions, but last.
    pub fn follow(&self, map: &ClusterMap) {
        let current: Vec<_> = map.monitors().map(monitor_address).collect();
        self.learn(current.iter().copied());
        self.addresses.borrow_mut().sort_by_key(|known| !current.contains(known));
        self.note_era(Era::of(map.epoch()));
    }

    pub fn note_era(&self, era: Era) {
        if era > self.era.get() {
            self.era.set(era);
            self.vetted.take();
        }
    }

    fn learn(&self, addresses: impl IntoIterator<Item = Address>) {
        let mut known = self.addresses.borrow_mut();
        for address in addresses {
            if !known.contains(&address) {
                known.truncate(ADDRESSES_MAX - 1);
                known.push(address);
            }
        }
    }

    pub async fn ask_leader<R: Message + Default>(
        &self,
        kind: u16,
        request: &impl Message,
        patience: Duration,
    ) -> Result<R, Error> {
        let mut attempts = Attempts::default();
        let rounds = self.rounds(kind, request.encode_to_vec().into(), &mut attempts);
        let outcome = self.host.timeout(patience, rounds).await;
        outcome.unwrap_or(Err(Error::Unavailable { patience, attempts }))
    }

    async fn rounds<R: Message + Default>(
        &self,
        kind: u16,
        head: Bytes,
        attempts: &mut Attempts,
    ) -> Result<R, Error> {
        let began = self.host.now();
        let mut limit = ANSWER_TIME_MIN;
        let mut admitted = false;
        loop {
            let mut tried = BTreeSet::new();
            let (mut silence, mut rejection) = (false, None);
            while let Some(address) = self.addresses().into_iter().find(|&next| tried.insert(next))
            {
                attempts.0.entry(address).or_insert_with(|| Miss::Silent.to_string());
                let miss = match self.ask(address, kind, head.clone(), limit).await {
                    Ok(reply) => {
                        self.prefer(address);
                        return Ok(reply);
                    }
                    Err(miss) => miss,
                };
                attempts.0.insert(address, miss.to_string());
                match miss {
                    Miss::Verdict(error) => return Err(error),
                    Miss::NotAdmitted(cause) => {
                        rejection = Some(Error::NotAdmitted { address, cause })
                    }
                    Miss::Redirect(leader) => {
                        admitted = true;
                        self.prefer(leader);
                    }
                    Miss::NotNow(_) => admitted = true,
                    Miss::Unreachable(_) => {}
                    Miss::Silent => silence = true,
                }
                self.demote(address);
            }
            // One refusal alone proves little: an old address may now be another cluster's.
            if let Some(error) = rejection.filter(|_| !admitted) {
                return Err(error);
            }
            if silence {
                limit = ANSWER_TIME_MAX.min(limit * 2);
            }
            self.pause(began).await;
        }
    }

    /// One try at one monitor.
    pub async fn ask<R: Message + Default>(
        &self,
        address: Address,
        kind: u16,
        head: Bytes,
        limit: Duration,
    ) -> Result<R, Miss> {
        let reply = self.exchange(address, kind, head, limit).await?;
        reply.decode().map_err(|error| Miss::Verdict(super::malformed(error)))
    }

    /// One try at getting what follows the map of `since`. Each piece of it has `limit` to arrive.
    pub async fn ask_maps(
        &self,
        address: Address,
        since: Epoch,
        limit: Duration,
    ) -> Result<Maps, Miss> {
        let reply =
            self.exchange(address, kind::MAPS, since.0.encode_to_vec().into(), limit).await?;
        let mut maps =
            Maps::from_reply(reply).map_err(|error| Miss::Verdict(super::malformed(error)))?;
        let Some(first) = maps.place.take() else { return Ok(maps) };
        let misplaced = |error: Misplaced| Miss::Verdict(super::malformed(error));
        let mut incoming = Incoming::default();
        incoming.add(first, &maps.map.take().unwrap_or_default()).map_err(misplaced)?;
        while let Some(place) = incoming.wanted() {
            let head = place.encode_to_vec().into();
            let reply = Box::pin(self.exchange(address, kind::MAP_PIECE, head, limit)).await?;
            let piece = reply.body.into_iter().next().unwrap_or_default();
            incoming.add(place, &piece).map_err(misplaced)?;
        }
        maps.map = Some(incoming.into_whole().map_err(misplaced)?);
        Ok(maps)
    }

    async fn exchange(
        &self,
        address: Address,
        kind: u16,
        head: Bytes,
        limit: Duration,
    ) -> Result<shoal_wire::Message, Miss> {
        use shoal_wire::Error::{NotAuthenticated, Rejected, TooLarge, Version};
        let Some(reply) = self.call_within(address, kind, head, limit).await else {
            self.silent.borrow_mut().insert(address);
            self.demote(address);
            return Err(Miss::Silent);
        };
        if reply.is_ok() {
            self.silent.borrow_mut().remove(&address);
        }
        let reply = reply.map_err(|error| match error {
            NotAuthenticated(_) | Version { .. } => Miss::NotAdmitted(error),
            Rejected(_) | TooLarge { .. } => Miss::Verdict(Error::Invalid(error.to_string())),
            _ => Miss::Unreachable(error),
        })?;
        let malformed =
            |cause: &dyn std::fmt::Display| Miss::Verdict(Error::Malformed(cause.to_string()));
        if reply.kind == kind {
            return Ok(reply);
        }
        let failure = reply.decode::<Failure>().ok().filter(|_| reply.kind == kind::FAILURE);
        Err(match failure.and_then(|failure| failure.refusal) {
            Some(Refusal::Redirect(leader)) => {
                let leader = leader.parse().map_err(|error| malformed(&error))?;
                self.learn([leader]);
                Miss::Redirect(leader)
            }
            Some(Refusal::NotNow(why)) => Miss::NotNow(why),
            other => other
                .and_then(Refusal::verdict)
                .map_or_else(|| malformed(&"unknown kind"), Miss::Verdict),
        })
    }

    /// Gives up the connection too, unless it shows itself alive: the monitor may only be waiting
    /// for a disk, and takes a node that hangs up for one whose OSDs are down.
    async fn call_within(
        &self,
        address: Address,
        kind: u16,
        head: Bytes,
        limit: Duration,
    ) -> Option<Result<shoal_wire::Message, shoal_wire::Error>> {
        let mut is_alive = false;
        let probe = async {
            self.host.sleep(limit - PROBE_TIME.min(limit)).await;
            let era = self.era.get().0.encode_to_vec().into();
            is_alive = self.call(address, kind::ERA, era).await.is_ok();
            std::future::pending().await
        };
        let call = async {
            tokio::select! {
                biased;
                reply = self.call(address, kind, head) => reply,
                never = probe => never,
            }
        };
        let reply = self.host.timeout(limit, call).await.ok();
        if reply.is_none() && !is_alive {
            self.callers.close(address);
        }
        reply
    }

    /// After a rebuild, each connection first names the era, which monitors left over refuse.
    async fn call(
        &self,
        address: Address,
        kind: u16,
        head: Bytes,
    ) -> Result<shoal_wire::Message, shoal_wire::Error> {
        let (caller, era) = (self.callers.get(address).await?, self.era.get());
        self.vetted.borrow_mut().retain(|_, caller| !caller.is_closed());
        if era > Era(0) && !self.vetted.borrow().contains_key(&address) {
            let reply = caller.call(kind::ERA, era.0.encode_to_vec().into(), Body::new()).await?;
            if reply.kind != kind::ERA {
                return Ok(reply);
            }
            if era == self.era.get() {
                self.vetted.borrow_mut().insert(address, caller.clone());
            }
        }
        caller.call(kind, head, Body::new()).await
    }

    /// Waits about an eighth of the time since trouble `began`, so an election adds little delay.
    pub async fn pause(&self, began: Instant) {
        let pause = ((self.host.now() - began) / 8).clamp(PAUSE_MIN, PAUSE_MAX);
        let percent = 50 + (self.host.random_u64() % 50) as u32;
        self.host.sleep(pause * percent / 100).await;
    }

    fn prefer(&self, address: Address) {
        self.learn([address]);
        self.addresses.borrow_mut().sort_by_key(|&known| known != address);
    }

    fn demote(&self, address: Address) {
        self.addresses.borrow_mut().sort_by_key(|&known| known == address);
    }
}
