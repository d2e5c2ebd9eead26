//! Names a member of the Raft group, and the group itself.

use shoal_io::Host;
use shoal_placement::{Epoch, NodeId};

/// A member's Raft id: its node, under 32 bits chosen when its store was begun. So a node that has
/// lost or erased its store is a stranger, and cannot cast the votes of the member that it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seat(pub u64);

impl Seat {
    pub fn fresh(host: &Host, node: NodeId) -> Self {
        Self(host.random_u64() << 32 | u64::from(node.0))
    }

    pub fn node(self) -> NodeId {
        NodeId(self.0 as u32)
    }
}

/// How often the quorum has been rebuilt. Monitors of an earlier era must not be listened to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Era(pub u64);

impl Era {
    pub fn of(epoch: Epoch) -> Self {
        Self(epoch.0 / Epoch::ERA)
    }

    /// The first epoch of the era after this one.
    pub fn end(self) -> Epoch {
        Epoch((self.0 + 1).saturating_mul(Epoch::ERA))
    }
}
