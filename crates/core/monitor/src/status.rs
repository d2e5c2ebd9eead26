//! The state of the cluster as the leader sees it: the data of `status`, `df` and `osd tree`.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use shoal_placement::{
    Compression, DeviceClass, Epoch, FailureDomain, Layout, NodeId, OsdId, PgId, PoolId, Standing,
    Subtree,
};

use crate::{SlowCounts, Traffic};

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
    /// Both leave out OSDs that are down and out.
    pub raw_used_bytes: u64,
    pub raw_total_bytes: u64,
    pub recovery: Recovery,
    pub scrub: ScrubStatus,
    /// Objects with no good copy of some bytes. At most [`Casualty::LISTED_MAX`].
    pub lost: Vec<Casualty>,
    /// Copies that cannot be repaired in place. At most [`Casualty::LISTED_MAX`].
    pub damaged: Vec<Casualty>,
    pub policy: PolicyStatus,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recovery {
    /// In groups that lack a member.
    pub degraded_objects: u64,
    /// Of the shards that are lacking.
    pub degraded_bytes: u64,
    /// In groups of which a member is to be relieved.
    pub misplaced_objects: u64,
    /// Of the shards that are to move.
    pub misplaced_bytes: u64,
    /// The most that is still to be copied to OSDs that run. One that returns needs far less.
    pub remaining_bytes: u64,
    /// Over the last ten seconds.
    pub bytes_per_s: u64,
    /// Since recovery began, or the leader did. `None` if no OSD is being filled.
    pub progress_permille: Option<u16>,
    /// `None` if no OSD is being filled, or nothing has moved lately.
    pub remaining_s: Option<u64>,
    /// Repaired by scrubs and reads, since each OSD booted.
    pub repaired_objects: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScrubStatus {
    /// The epoch of the last request; zero if there has been none.
    pub requested: Epoch,
    /// The groups not known to have been scrubbed since then, or that are scrubbed again for a
    /// member that was away. It is done at zero.
    pub pending_pgs: u64,
    /// Those of them that do not serve, and so cannot be scrubbed now.
    pub stalled_pgs: u64,
    /// The groups, besides those pending, whose last scrub lacked a member.
    pub partial_pgs: u64,
    /// The groups whose last scrub is more than two intervals and a day ago.
    pub overdue_pgs: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Casualty {
    pub pool: String,
    pub pg: PgId,
    /// A placeholder, unless an admin or a node has asked.
    pub object: String,
    /// Which copy is damaged. `None` if the object is lost.
    pub osd: Option<OsdId>,
}

impl Casualty {
    pub const LISTED_MAX: usize = 256;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PolicyStatus {
    pub out_after_s: u64,
    pub scrub_interval_s: u64,
    pub noout: bool,
    /// Hosts.
    pub maintenance: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    /// Every placement group has all its members, is active by fresh word from each or was a
    /// moment ago, and has nothing lost or damaged. A message of this severity only informs.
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
    /// What the slices of one device share.
    pub device: Option<String>,
    /// Where its data, log and metadata lie, as last reported.
    pub media: BTreeMap<String, String>,
    pub weight: u32,
    pub liveness: Liveness,
    #[serde(rename = "in")]
    pub is_in: bool,
    pub standing: Standing,
    /// As last reported; its capacity before that.
    pub total_bytes: u64,
    /// As last reported; zero before that.
    pub used_bytes: u64,
    pub full: bool,
    /// How many placement groups it is a member of.
    pub pgs: u64,
    /// How many it is the primary of.
    pub primary_pgs: u64,
    /// How many it is a target of.
    pub target_pgs: u64,
    /// As last reported; `None` before that.
    pub traffic: Option<Traffic>,
    pub performance: Performance,
}

/// Empty unless the OSD is up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Performance {
    pub slow_requests: SlowCounts,
    /// `None` if the disk has lately had too little to do.
    pub log: Option<DiskTime>,
    pub data: Option<DiskTime>,
}

impl Performance {
    pub fn is_slow(&self) -> bool {
        [self.log, self.data].iter().flatten().any(|disk| disk.slow)
    }
}

/// How long a disk has lately taken for one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiskTime {
    pub median_us: u64,
    /// The median of that figure over the other disks of its class. `None` if too few have one.
    pub peers_us: Option<u64>,
    /// It has been much slower than they are, for minutes.
    pub slow: bool,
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
    /// It has too few members, or one is down or out of another's reach.
    pub waiting: u64,
    pub halted: u64,
    /// Active, whole, unharmed and where it should be. From here on, the counts overlap the above.
    pub clean: u64,
    /// It has fewer running members than its layout.
    pub degraded: u64,
    /// A member is to be relieved by another OSD.
    pub misplaced: u64,
    /// A learner is being filled.
    pub recovering: u64,
    /// It has fewer running members than its data needs.
    pub unreadable: u64,
    /// Its heirs are being filled.
    pub converting: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PoolStatus {
    pub id: PoolId,
    pub name: String,
    /// This and what follows are what it is, or is being converted to.
    pub layout: Layout,
    /// `None` for copies.
    pub stripe_unit_bytes: Option<u32>,
    pub min_size: u8,
    pub failure_domain: FailureDomain,
    pub class: Option<DeviceClass>,
    pub under: Option<Subtree>,
    pub prefers_flash: bool,
    pub compression: Compression,
    pub conversion: Option<ConversionStatus>,
    pub pgs: PgCounts,
    pub objects: u64,
    /// Counted once, whatever the layout.
    pub stored_bytes: u64,
    /// What the part of `stored_bytes` that is compressed has shrunk to.
    pub compressed_bytes: u64,
    /// That part, as it was written.
    pub uncompressed_bytes: u64,
    /// About what its members' shards take, with copies and parity.
    pub raw_bytes: u64,
    /// About how much more it can store before the first of its OSDs is full.
    pub available_bytes: u64,
    /// How many more members its worst group can lose without losing data. `None` if a group is
    /// unreadable.
    pub spare_shards: Option<u8>,
}

/// A pool has groups of a former layout, or shards outside its class or subtree.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConversionStatus {
    /// `None` if the shards only move.
    pub former_layout: Option<Layout>,
    pub former_min_size: Option<u8>,
    pub remaining_pgs: u64,
    /// Counted once, whatever the layout.
    pub remaining_bytes: u64,
    /// Below 1000.
    pub progress_permille: u16,
    /// Why it cannot go on, for people.
    pub obstacle: Option<String>,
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
