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
use super::{Contact, Raft, Vote, within};

/// A dying process may still accept a connection, and then drop it.
const PROBE_PAUSES_MS: [u64; 6] = [0, 2, 5, 10, 20, 40];
const PROBE_TIME_MAX: Duration = Duration::from_millis(500);
const ROLL_CALL_TIME_MAX: Duration = Duration::from_millis(300);
/// Between the turns of the followers, so that they seldom stand at once.
const TURN: Duration = Duration::from_millis(15);
/// After this, the election timeout is due anyway.
const BIDDING_TIME_MAX: Duration = Duration::from_millis(800);

pub async fn run(endpoint: &Endpoint, raft: &Raft, contact: &Rc<Contact>) -> Infallible {
    let network = Network::new(endpoint, contact.clone());
    let host = endpoint.host();
    call_the_roll(host, raft, &network).await;
    let mut _bidding = None;
    loop {
        contact.hang_up.notified().await;
        // Not the metrics, which may not yet show the leader's last message.
        let view = raft.with_raft_state(|state| {
            (*state.vote_ref(), state.membership_state.effective().membership().clone())
        });
        let Ok((vote, group)) = view.await else { continue };
        let (leader, own) = (vote.leader_id.node_id, contact.seat.0);
        let Some(node) = group.get_node(&leader).filter(|_| vote.committed && leader != own) else {
            continue;
        };
        let peer = network.peer(leader, node);
        if host.timeout(PROBE_TIME_MAX, is_gone(host, &peer)).await != Ok(true) {
            continue;
        }
        tracing::trace!(target: "rare", "leader refused a connection");
        // A transfer to another monitor does nothing here but end the lease of this very vote.
        let _ = raft.handle_transfer_leader(TransferLeaderRequest::new(vote, leader, None)).await;
        // A learner's bids do nothing, but it may be a voter in the log of another.
        let followers = || group.nodes().map(|(seat, _)| *seat).filter(|&seat| seat != leader);
        let rank = followers().position(|seat| seat == own).unwrap_or(0);
        let (own_host, raft, count) = (host.clone(), raft.clone(), followers().count().max(1));
        _bidding = Some(host.spawn(within(host, async move {
            // To the end: the winner of a close race may yet be unseated by the loser's term.
            let bids = bid(&own_host, &raft, vote, rank as u32, count as u32);
            let _ = own_host.timeout(BIDDING_TIME_MAX, bids).await;
        })));
    }
}

/// Asks for pre-votes whenever it is this follower's turn, and no election is under way.
async fn bid(host: &Host, raft: &Raft, fallen: Vote, rank: u32, followers: u32) -> Infallible {
    host.sleep(TURN * rank).await;
    let (mut seen, mut patience) = (fallen, TURN * followers.max(4));
    loop {
        let vote = current_vote(raft);
        if vote.committed && vote != fallen {
            host.sleep(TURN * followers).await;
        } else if vote == seen {
            let _ = raft.trigger().elect(true).await;
            host.sleep(TURN * followers).await;
        } else {
            // The vote may be split, or only slow to reach the disks.
            seen = vote;
            host.sleep(patience).await;
            patience *= 2;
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
