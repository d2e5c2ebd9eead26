//! Elects a new leader as soon as the old one's process is gone, without waiting for a timeout.
//!
//! openraft refuses every vote while the leader's lease lasts. A follower that the leader's address
//! itself turns away gives up its own lease, and asks for pre-votes. Those succeed only where a
//! majority has seen the same, so a monitor that is cut off deposes nobody. Nothing here rests on
//! leases for safety: reads are confirmed with a quorum.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::raft::TransferLeaderRequest;
use openraft_rt::WatchReceiver;
use shoal_io::Host;
use shoal_wire::Endpoint;

use super::network::{Network, Peer, Standing};
use super::{Contact, Raft, Vote};

/// A dying process may still accept a connection, and then drop it.
const PROBE_PAUSES_MS: [u64; 6] = [0, 2, 5, 10, 20, 40];
const PROBE_TIME_MAX: Duration = Duration::from_millis(500);
const ROLL_CALL_TIME_MAX: Duration = Duration::from_millis(300);
/// Between the turns of the followers, so that they seldom stand at once.
const TURN: Duration = Duration::from_millis(15);
/// After these, the election timeout is about due anyway.
const BIDS_MAX: usize = 16;

pub async fn run(endpoint: &Endpoint, raft: &Raft, contact: &Rc<Contact>) -> Infallible {
    let network = Network::new(endpoint, contact.clone());
    let host = endpoint.host();
    call_the_roll(host, raft, &network).await;
    loop {
        contact.hang_up.notified().await;
        let metrics = raft.server_metrics().borrow_watched().clone();
        let (vote, leader) = (metrics.vote, metrics.vote.leader_id.node_id);
        let group = metrics.membership_config.membership();
        let mut followers = group.voter_ids().filter(|&voter| voter != leader);
        let (Some(node), Some(rank), true) =
            (group.get_node(&leader), followers.position(|it| it == metrics.id), vote.committed)
        else {
            continue;
        };
        let peer = network.peer(leader, node);
        if host.timeout(PROBE_TIME_MAX, is_gone(host, &peer)).await != Ok(true) {
            continue;
        }
        tracing::trace!(target: "rare", "leader refused a connection");
        // A transfer to another monitor does nothing here but end the lease of this very vote.
        let _ = raft.handle_transfer_leader(TransferLeaderRequest::new(vote, leader, None)).await;
        host.sleep(TURN * rank as u32).await;
        for _ in 0..BIDS_MAX {
            if current_vote(raft) != vote {
                break;
            }
            let _ = raft.trigger().elect(true).await;
            host.sleep(TURN * (group.voter_ids().count() as u32 - 1)).await;
        }
    }
}

/// Monitors that were left out of a rebuilt quorum learn so here, before they can elect each other.
async fn call_the_roll(host: &Host, raft: &Raft, network: &Network) {
    let group = raft.with_raft_state(|state| state.membership_state.effective().clone()).await;
    let own = raft.server_metrics().borrow_watched().id;
    let others = group.iter().flat_map(|group| group.nodes()).filter(|(seat, _)| **seat != own);
    let others: Vec<_> = others.map(|(seat, node)| network.peer(*seat, node)).collect();
    let _ = host.timeout(ROLL_CALL_TIME_MAX, join_all(others.iter().map(Peer::probe))).await;
    raft.runtime_config().elect(true);
}

fn current_vote(raft: &Raft) -> Vote {
    raft.server_metrics().borrow_watched().vote
}

async fn is_gone(host: &Host, leader: &Peer) -> bool {
    for pause in PROBE_PAUSES_MS {
        host.sleep(Duration::from_millis(pause)).await;
        match leader.probe().await {
            Standing::Leads => return false,
            Standing::Gone => return true,
            Standing::Unknown => {}
        }
    }
    false
}
