//! The state of the cluster as the leader sees it: the data of `status`, `df` and `osd tree`.

use std::fmt;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use shoal_placement::{DeviceClass, Epoch, FailureDomain, Layout, NodeId, OsdId, PoolId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub cluster: String,
    pub epoch: Epoch,
    /// The worst of `messages`.
    pub health: Health,
    /// The worst first.
    pub messages: Vec<HealthMessage>,
    pub monitors: Vec<MonitorStatus>,
    pub osds: Vec<OsdStatus>,
    pub pgs: PgCounts,
    pub pools: Vec<PoolStatus>,
    pub raw_used_bytes: u64,
    pub raw_total_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    /// Every placement group is active in its current term, by fresh word from every member.
    Ok,
    Warn,
    /// Some data cannot be read or written.
    Error,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HealthMessage {
    pub severity: Health,
    /// A fixed word for scripts, such as `osd_down`.
    pub code: String,
    pub summary: String,
    pub remedy: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MonitorStatus {
    pub node: NodeId,
    pub name: String,
    pub address: SocketAddr,
    pub role: MonitorRole,
    /// It votes, and has lately answered the leader.
    pub in_quorum: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MonitorRole {
    Leader,
    Follower,
    /// It gets a vote once it has caught up, and another joins it to keep the number odd.
    Learner,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OsdStatus {
    pub id: OsdId,
    pub node: NodeId,
    pub node_name: String,
    pub host: String,
    pub rack: String,
    pub class: DeviceClass,
    pub weight: u32,
    pub liveness: Liveness,
    #[serde(rename = "in")]
    pub is_in: bool,
    /// As last reported; its capacity before that.
    pub total_bytes: u64,
    /// As last reported; zero before that.
    pub used_bytes: u64,
    pub full: bool,
    /// How many placement groups it is a member of.
    pub pgs: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Liveness {
    /// Heard from lately.
    Up,
    /// It or the leader has only just started, and its first report is not yet overdue.
    Unknown,
    Down,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PgCounts {
    pub total: u64,
    pub active: u64,
    /// A member has yet to report.
    pub unknown: u64,
    pub peering: u64,
    /// A member is down, or out of another's reach.
    pub waiting: u64,
    pub halted: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PoolStatus {
    pub id: PoolId,
    pub name: String,
    pub layout: Layout,
    pub min_size: u8,
    pub failure_domain: FailureDomain,
    pub class: Option<DeviceClass>,
    pub pgs: PgCounts,
    pub objects: u64,
    /// Counted once, whatever the layout.
    pub stored_bytes: u64,
    /// About how much more it can store before the first of its OSDs is full.
    pub available_bytes: u64,
}

macro_rules! display_as_word {
    ($($name:ident),+) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&format!("{self:?}").to_lowercase())
            }
        }
    )+};
}

display_as_word!(Health, MonitorRole, Liveness);
