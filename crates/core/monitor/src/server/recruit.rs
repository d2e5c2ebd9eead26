//! The leader brings the Raft group up to the map's monitors: learners first, then voters, two at
//! a time. An even number of voters survives no more failures than one fewer.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use openraft::{BasicNode, ChangeMembers, LogIdOptionExt, ServerState};
use openraft_rt::WatchReceiver;

use super::service::Server;
use crate::protocol::monitor_address;
use crate::raft::{Metrics, Types};

type Change = ChangeMembers<u64, <Types as openraft::RaftTypeConfig>::Node>;

const RETRY: Duration = Duration::from_millis(50);

enum Step {
    Change(Change),
    AwaitLearners,
    Rest,
}

pub async fn run(server: &Server) -> Infallible {
    let mut roles = server.raft.server_metrics();
    let mut epochs = server.machine.epochs();
    loop {
        drop(roles.borrow_and_update());
        epochs.mark_unchanged();
        match next_step(server, &server.metrics()) {
            Step::Change(change) => {
                tracing::info!(?change, "changing the monitors");
                if let Err(error) = server.raft.change_membership(change, true).await {
                    tracing::debug!(%error, "the monitors did not change");
                    server.host.sleep(RETRY).await;
                }
            }
            Step::AwaitLearners => server.host.sleep(RETRY).await,
            Step::Rest => tokio::select! {
                biased;
                Ok(()) = roles.changed() => {}
                _ = epochs.changed() => {}
            },
        }
    }
}

fn next_step(server: &Server, metrics: &Metrics) -> Step {
    if metrics.state != ServerState::Leader {
        return Step::Rest;
    }
    let group = metrics.membership_config.membership();
    if let [_, goal] = &group.get_joint_config()[..] {
        // An earlier leader got half way.
        return Step::Change(Change::ReplaceAllVoters(goal.clone()));
    }
    let map = server.machine.state().map.clone();
    if let Some(node) = map.monitors().find(|node| group.get_node(&node.id.0.into()).is_none()) {
        let learner = (node.id.0.into(), BasicNode::new(monitor_address(node)));
        return Step::Change(Change::AddNodes([learner].into()));
    }
    if group.learner_ids().count() < 2 {
        return Step::Rest;
    }
    let caught_up = |learner: &u64| {
        let matched = metrics.replication.as_ref().and_then(|all| *all.get(learner)?);
        matched.index() >= metrics.membership_config.log_id().index()
            && is_answering(server, metrics, *learner)
    };
    let pair: BTreeSet<u64> = group.learner_ids().filter(caught_up).take(2).collect();
    if pair.len() < 2 { Step::AwaitLearners } else { Step::Change(Change::AddVoterIds(pair)) }
}

/// Whether the leader has lately heard from a monitor.
pub fn is_answering(server: &Server, metrics: &Metrics, node: u64) -> bool {
    let heard = metrics.heartbeat.as_ref().and_then(|all| *all.get(&node)?);
    node == metrics.id || heard.is_some_and(|at| server.is_recent(*at))
}
