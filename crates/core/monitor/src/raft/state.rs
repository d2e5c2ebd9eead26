//! What the monitors replicate, and the log entry that changes it.
//!
//! The log holds effects, not commands: the leader works a command out against one version of the
//! state, and the result applies only to that version. So monitors of different releases never
//! disagree over what a command means.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::{fmt, io};

use bytes::Bytes;
use prost::Message;
use shoal_placement::{ClusterMap, Delta, Epoch, OsdId, Uuid};

use super::store::{damaged, seal, unseal, unsupported};
use crate::{AUDIT_ENTRIES_MAX, AuditEntry};

/// A retry is recognised until this many other commands have followed it, and two more for each
/// OSD, since all may boot at once.
const RECEIPTS_MIN: usize = 1024;

#[derive(Clone)]
pub struct State {
    /// How many updates have been applied.
    pub sequence: u64,
    pub map: Rc<ClusterMap>,
    /// The cluster's certificate authority, with its secret key.
    pub authority_pem: String,
    pub settings: Settings,
    pub counters: Counters,
    receipts: Receipts,
    /// Oldest first.
    pub audit: VecDeque<AuditEntry>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Settings {
    #[prost(uint32, tag = "1")]
    pub monitors_wanted: u32,
    #[prost(uint32, tag = "2")]
    pub failure_domain: u32,
    #[prost(string, tag = "3")]
    pub wire_mode: String,
    #[prost(string, optional, tag = "50")]
    pub cluster_network: Option<String>,
}

/// The last id of each kind that was given out.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Counters {
    #[prost(uint32, tag = "1")]
    pub node: u32,
    #[prost(uint32, tag = "2")]
    pub osd: u32,
    #[prost(uint32, tag = "3")]
    pub pool: u32,
}

/// What a request was answered.
#[derive(Clone, PartialEq, Message)]
pub struct Receipt {
    #[prost(bytes, tag = "1")]
    pub request: Vec<u8>,
    #[prost(uint64, tag = "2")]
    pub epoch: u64,
    #[prost(uint32, tag = "3")]
    pub value: u32,
}

#[derive(Clone, Default)]
struct Receipts {
    by_request: BTreeMap<Vec<u8>, Receipt>,
    /// Oldest first.
    requests: VecDeque<Vec<u8>>,
}

impl Receipts {
    fn add(&mut self, receipt: Receipt) {
        if !receipt.request.is_empty() && !self.by_request.contains_key(&receipt.request) {
            self.requests.push_back(receipt.request.clone());
            self.by_request.insert(receipt.request.clone(), receipt);
        }
    }

    fn keep_last(&mut self, count: usize) {
        for request in self.requests.drain(..self.requests.len().saturating_sub(count)) {
            self.by_request.remove(&request);
        }
    }

    fn iter(&self) -> impl Iterator<Item = &Receipt> {
        self.requests.iter().map(|request| &self.by_request[request])
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct Update {
    /// The state's sequence when this was worked out. At any other, it does nothing.
    #[prost(uint64, tag = "1")]
    pub base: u64,
    #[prost(bytes = "bytes", optional, tag = "2")]
    pub delta: Option<Bytes>,
    #[prost(message, required, tag = "3")]
    pub counters: Counters,
    /// One for each of its commands that must not be carried out twice.
    #[prost(message, repeated, tag = "4")]
    pub receipts: Vec<Receipt>,
    #[prost(message, optional, boxed, tag = "5")]
    pub audit: Option<Box<AuditEntry>>,
}

impl fmt::Display for Update {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "update of state {}", self.base)
    }
}

#[derive(Message)]
#[prost(skip_debug)]
struct StateV1 {
    #[prost(uint64, tag = "1")]
    sequence: u64,
    #[prost(bytes, tag = "2")]
    map: Vec<u8>,
    #[prost(string, tag = "3")]
    authority_pem: String,
    #[prost(message, required, tag = "4")]
    settings: Settings,
    #[prost(message, required, tag = "5")]
    counters: Counters,
    #[prost(message, repeated, tag = "6")]
    receipts: Vec<Receipt>,
    #[prost(message, repeated, tag = "7")]
    audit: Vec<AuditEntry>,
}

impl State {
    pub fn new(cluster: Uuid, authority_pem: String, settings: Settings) -> Self {
        Self {
            sequence: 0,
            map: Rc::new(ClusterMap::new(cluster)),
            authority_pem,
            settings,
            counters: Counters::default(),
            receipts: Receipts::default(),
            audit: VecDeque::new(),
        }
    }

    /// Ids are never reused, so one that was given out and is not in the map has been removed.
    pub fn was_removed(&self, osd: OsdId) -> bool {
        (1..=self.counters.osd).contains(&osd.0) && self.map.osd(osd).is_none()
    }

    pub fn receipt(&self, request: &[u8]) -> Option<&Receipt> {
        self.receipts.by_request.get(request)
    }

    /// The first epoch that shows the effect of an update of this state.
    pub fn epoch_after(&self, update: &Update) -> Epoch {
        if update.delta.is_some() { self.map.next_epoch() } else { self.map.epoch() }
    }

    pub fn apply(&mut self, update: Update) -> io::Result<()> {
        assert_eq!(update.base, self.sequence, "an update applies only to its base");
        if let Some(delta) = &update.delta {
            let delta = Delta::decode(delta).map_err(damaged)?;
            self.map = Rc::new(self.map.apply(&delta).map_err(damaged)?);
        }
        self.sequence = self.sequence.wrapping_add(1);
        self.counters = update.counters;
        self.audit.extend(update.audit.map(|entry| *entry));
        if self.audit.len() > AUDIT_ENTRIES_MAX {
            self.audit.pop_front();
        }
        update.receipts.into_iter().for_each(|receipt| self.receipts.add(receipt));
        self.receipts.keep_last(RECEIPTS_MIN + 2 * self.map.osds().len());
        Ok(())
    }

    pub fn encode(&self) -> Bytes {
        seal(&StateV1 {
            sequence: self.sequence,
            map: self.map.encode(),
            authority_pem: self.authority_pem.clone(),
            settings: self.settings.clone(),
            counters: self.counters,
            receipts: self.receipts.iter().cloned().collect(),
            audit: self.audit.iter().cloned().collect(),
        })
    }

    pub fn decode(bytes: Bytes) -> io::Result<Self> {
        let state: StateV1 = unseal(bytes)?;
        let mut receipts = Receipts::default();
        state.receipts.into_iter().for_each(|receipt| receipts.add(receipt));
        Ok(Self {
            sequence: state.sequence,
            map: Rc::new(ClusterMap::decode(&state.map).map_err(unsupported)?),
            authority_pem: state.authority_pem,
            settings: state.settings,
            counters: state.counters,
            receipts,
            audit: state.audit.into(),
        })
    }
}
