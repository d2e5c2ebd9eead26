//! What callers ask the monitors to make.

use std::net::SocketAddr;

use shoal_io::Address;
use shoal_placement::{
    Candidacy, DeviceClass, FailureDomain, Layout, Members, OsdId, PgId, Position, Term, Uuid,
};
use shoal_wire::Mode;

/// A new cluster.
#[derive(Clone, Debug)]
pub struct Founding {
    /// The first node, which becomes [`FOUNDER`](crate::FOUNDER) and the first monitor.
    pub node: NodeSpec,
    pub monitors: MonitorCount,
    /// For pools that name none.
    pub failure_domain: FailureDomain,
    /// What join tokens tell new nodes to use.
    pub mode: Mode,
}

/// How many monitors a cluster grows to as nodes join.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MonitorCount {
    /// For a cluster that will only ever be one machine.
    One = 1,
    #[default]
    Three = 3,
    Five = 5,
}

/// Names are ASCII letters, digits, `.`, `_` and `-`, and begin with a letter or a digit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeSpec {
    /// Chosen at random, and stored before joining, so that a second try finds the same node.
    pub uuid: Uuid,
    /// Unique in the cluster.
    pub name: String,
    pub host: String,
    pub rack: String,
    /// Where it listens. Its monitor, if it gets one, is on lane 0.
    pub address: SocketAddr,
    pub candidacy: Candidacy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OsdSpec {
    /// Chosen at random when the disk is formatted.
    pub uuid: Uuid,
    pub class: DeviceClass,
    pub capacity_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OsdBoot {
    pub osd: OsdId,
    pub uuid: Uuid,
    pub address: Address,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolSpec {
    pub name: String,
    pub layout: Layout,
    /// k+1, if none.
    pub min_size: Option<u8>,
    /// The cluster's, if none.
    pub failure_domain: Option<FailureDomain>,
    /// Any class, if none.
    pub class: Option<DeviceClass>,
}

impl PoolSpec {
    pub fn new(name: impl Into<String>, layout: Layout) -> Self {
        Self { name: name.into(), layout, min_size: None, failure_domain: None, class: None }
    }
}

/// What is `None` stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PoolChange {
    pub name: Option<String>,
    pub min_size: Option<u8>,
}

/// A primary's wish for the record of its placement group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proposal {
    pub pg: PgId,
    /// Unless the group has exactly this term, the proposal is ignored. Otherwise the term rises.
    pub term: Term,
    /// Taken only if each that is added is up and is the target at its position, and `min_size`
    /// of them are up.
    pub members: Members,
    /// Honoured if it is an up member.
    pub primary: Option<Position>,
}
