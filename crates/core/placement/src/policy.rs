//! What the operator has told the cluster about looking after itself, and the clients it shuts out.

use std::collections::BTreeSet;
use std::num::NonZeroU8;
use std::time::Duration;

use crate::Epoch;

/// Durations are kept in whole milliseconds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    /// How long an OSD is down before it goes out.
    pub out_after: Duration,
    pub scrub_interval: Duration,
    /// No OSD goes out by itself.
    pub noout: bool,
    /// Hosts whose OSDs do not go out by themselves.
    pub maintenance: BTreeSet<String>,
    /// For tests, which are cheaper with few groups: how many a pool has for each OSD, in place of
    /// the figure that balances well. It is fixed at the founding, and no command sets it.
    pub groups_per_osd: Option<NonZeroU8>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            out_after: Duration::from_secs(10 * 60),
            scrub_interval: Duration::from_secs(7 * 24 * 60 * 60),
            noout: false,
            maintenance: BTreeSet::new(),
            groups_per_osd: None,
        }
    }
}

/// OSDs refuse a fenced client. The map has no clock: the leader lifts a fence once it has itself
/// seen it stand for its lifetime, so a wrong clock or an election can only make it last longer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fence {
    /// The epoch that last set it.
    pub since: Epoch,
    /// In whole milliseconds.
    pub lifetime: Duration,
}
