//! Read leases between OSDs.
//!
//! A member may read alone while it holds a lease from every other member. A grant made at epoch e
//! promises that the grantor begins no later term without the holder, until the lease has ended or
//! the holder has seen that term. Every new term needs one of the old members, so the holder's
//! copy cannot go stale behind its back.
//!
//! Times are readings of this host's monotonic clock. One value serves all OSDs that share a view
//! of the map.

use std::collections::BTreeMap;
use std::time::Duration;

use shoal_placement::{Epoch, OsdId, Term};

/// How long a holder relies on a lease, from the moment that it asked.
pub const LEASE: Duration = Duration::from_millis(500);
/// How long a grantor honours it. The margin covers clocks whose rates differ by a tenth.
const HONOURED: Duration = Duration::from_millis(550);

/// What a read may do about one other member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Held,
    /// Go ahead, and ask for a new lease meanwhile.
    Ending,
    /// Ask, and wait for the answer.
    Lapsed,
    /// The grantor knows a newer map: wait for it.
    NeedsMap,
}

pub struct Leases {
    /// What was granted before a restart is unknown, so it is all honoured until this time.
    forgotten_until: Duration,
    /// For each grantor: when its latest grant was asked for, and the epoch at which it was made.
    held: BTreeMap<OsdId, (Duration, Epoch)>,
    granted: BTreeMap<OsdId, Holder>,
}

#[derive(Default)]
struct Holder {
    seen: Epoch,
    /// The end of the last grant made at each epoch.
    grants: BTreeMap<Epoch, Duration>,
}

impl Leases {
    pub fn new(now: Duration) -> Self {
        Self { forgotten_until: now + HONOURED, held: BTreeMap::new(), granted: BTreeMap::new() }
    }

    /// Grants a lease at `epoch` to a holder that has `seen` a map.
    pub fn grant(&mut self, holder: OsdId, seen: Epoch, epoch: Epoch, now: Duration) {
        let holder = self.granted.entry(holder).or_default();
        holder.seen = holder.seen.max(seen);
        holder.grants.retain(|_, end| *end > now);
        holder.grants.insert(epoch, now + HONOURED);
    }

    /// When `term` may begin here. Its own members need no waiting for: it cannot begin until
    /// they have seen it.
    pub fn ended_at(&self, term: Term, is_member: impl Fn(OsdId) -> bool) -> Duration {
        let unaware =
            self.granted.iter().filter(|(osd, holder)| holder.seen.0 < term.0 && !is_member(**osd));
        let ends = unaware
            .flat_map(|(_, holder)| holder.grants.range(..Epoch(term.0)).map(|(_, end)| *end));
        ends.fold(self.forgotten_until, Duration::max)
    }

    /// Takes a grant that was asked for at `asked`.
    pub fn hold(&mut self, grantor: OsdId, epoch: Epoch, asked: Duration) {
        let held = self.held.entry(grantor).or_default();
        *held = (asked, epoch).max(*held);
    }

    /// For a read that came at `arrived`, to a holder that knows `epoch`.
    pub fn standing(&self, grantor: OsdId, epoch: Epoch, arrived: Duration) -> Standing {
        // The read may take effect at any moment after it came. A lease that had not ended by then
        // serves it, however slow the answer was: so a lapsed lease costs one round trip at most.
        match self.held.get(&grantor) {
            Some((asked, granted)) if arrived < *asked + LEASE => match () {
                () if *granted > epoch => Standing::NeedsMap,
                () if arrived < *asked + LEASE / 2 => Standing::Held,
                () => Standing::Ending,
            },
            _ => Standing::Lapsed,
        }
    }
}
