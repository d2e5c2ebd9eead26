//! Makes a quorum of one monitor, when most of the others are lost for good.

use std::rc::Rc;

use shoal_io::{Host, Volume};
use shoal_placement::{Epoch, NodeId};

use super::Monitor;
use crate::MonitorError;
use crate::protocol::monitor_address;
use crate::raft::{Era, Seat, Store};

/// How many nodes, OSDs and pools the lost monitors may have added without the survivor's knowing.
const IDS_SKIPPED: u32 = 100_000;

/// What [`Monitor::rebuild`] did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rebuilt {
    /// The node of the one monitor.
    pub node: NodeId,
    /// The last epoch that it knew. Any later change of the map is lost.
    pub last_known: Epoch,
    /// The epoch from which the cluster goes on.
    pub epoch: Epoch,
    /// The nodes of the other monitors.
    pub dropped: Vec<NodeId>,
    /// The pools that were being converted, some of whose hand-overs may be among what is lost.
    pub converting: Vec<String>,
}

impl Monitor {
    /// Makes the stopped monitor in `volume` a quorum by itself, in one step, from all that its
    /// log holds. When its node runs again, the cluster grows new monitors. Do it to one survivor.
    pub async fn rebuild(host: &Host, volume: &Volume) -> Result<Rebuilt, MonitorError> {
        let empty = || MonitorError::NoMonitor(volume.path().into());
        if !Store::exists(volume).await? {
            return Err(empty());
        }
        let store = Store::open(volume).await?;
        let (seat, mut state) =
            store.owner().await?.zip(store.latest_state().await?).ok_or_else(empty)?;
        let (node, old) = (seat.node(), state.map.clone());
        let address = monitor_address(old.node(node).ok_or_else(empty)?);

        state.map = Rc::new(old.leap(Era::of(old.epoch()).end(), node));
        let counters = &mut state.counters;
        for counter in [&mut counters.node, &mut counters.osd, &mut counters.pool] {
            *counter = counter.saturating_add(IDS_SKIPPED);
        }
        store.found(Seat::fresh(host, node), address, &state).await?;
        tracing::trace!(target: "rare", "quorum rebuilt");
        let converting = old.pools().filter(|pool| pool.former.is_some());
        Ok(Rebuilt {
            node,
            last_known: old.epoch(),
            epoch: state.map.epoch(),
            dropped: old.monitors().map(|it| it.id).filter(|&other| other != node).collect(),
            converting: converting.map(|pool| pool.name.clone()).collect(),
        })
    }
}
