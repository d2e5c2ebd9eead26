//! What a monitor learns from the traffic between monitors, beyond what Raft makes of it.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use shoal_io::Instant;
use shoal_placement::NodeId;
use tokio::sync::{Notify, watch};

use super::pledge::Pledge;
use super::{Era, Machine, Seat};
use crate::pieces::Incoming;

pub struct Contact {
    pub seat: Seat,
    machine: Machine,
    pub(super) pledge: Pledge,
    pub(super) leader_heard: Cell<Option<Instant>>,
    /// When another monitor last asked this one for a real vote.
    pub(super) canvassed: Cell<Option<Instant>>,
    /// At a follower: the nodes that it has sent on to the leader since it last answered that one.
    pub(super) redirected: RefCell<BTreeSet<NodeId>>,
    /// At the leader: which follower last told of each such node, and when.
    pub(super) strays: RefCell<BTreeMap<NodeId, (NodeId, Instant)>>,
    /// Another monitor's connection to this one has ended.
    pub hang_up: Notify,
    superseded: watch::Sender<bool>,
    /// Where each member is. Raft keeps its connections' first addresses when members move.
    pub(super) addresses: RefCell<BTreeMap<Seat, String>>,
    /// The state of a large snapshot, as far as it has come.
    pub(super) incoming: RefCell<Incoming>,
}

impl Contact {
    pub(super) fn new(seat: Seat, machine: Machine, pledge: Pledge) -> Self {
        Self {
            seat,
            machine,
            pledge,
            leader_heard: Cell::default(),
            canvassed: Cell::default(),
            redirected: RefCell::default(),
            strays: RefCell::default(),
            hang_up: Notify::new(),
            superseded: watch::Sender::new(false),
            addresses: RefCell::default(),
            incoming: RefCell::default(),
        }
    }

    /// When this monitor last accepted a leader's word.
    pub fn get(&self) -> Option<Instant> {
        self.leader_heard.get()
    }

    pub fn note_address(&self, seat: Seat, address: &str) {
        self.addresses.borrow_mut().insert(seat, address.into());
    }

    pub fn note_redirect(&self, node: NodeId) {
        self.redirected.borrow_mut().insert(node);
    }

    pub fn take_strays(&self) -> BTreeMap<NodeId, (NodeId, Instant)> {
        self.strays.take()
    }

    pub fn era(&self) -> Era {
        Era::of(self.machine.state().map.epoch())
    }

    /// Takes another node's word for the era. A monitor that has no state yet belongs to none.
    pub fn note_era(&self, era: Era) {
        if era > self.era() && self.machine.state().map.epoch().0 > 0 {
            self.superseded.send_replace(true);
        }
    }

    /// Waits until it is known that the quorum was rebuilt without this monitor.
    pub async fn superseded(&self) {
        let _ = self.superseded.subscribe().wait_for(|&superseded| superseded).await;
    }
}
