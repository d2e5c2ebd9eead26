//! openraft, fitted to our host, ledger and wire. Nothing of its own encoding is stored or sent.

mod channel;
mod codec;
mod contact;
mod history;
mod log;
mod machine;
mod network;
mod pledge;
mod runtime;
mod seat;
#[cfg(test)]
pub mod specimens;
mod state;
mod store;
pub mod succession;
#[cfg(test)]
mod suite;
mod vetting;

use std::rc::Rc;

use openraft::{BasicNode, Config, SnapshotPolicy};
use shoal_placement::Release;
use shoal_wire::Endpoint;

pub use self::contact::Contact;
pub use self::machine::{Applied, Machine};
#[cfg(test)]
pub use self::network::exchanges;
pub use self::network::serve_peer;
pub use self::runtime::{Moment, within};
pub use self::seat::{Era, Seat};
pub use self::state::{Counters, Receipt, Settings, State, Update};
pub use self::store::Store;
use crate::MonitorError;

openraft::declare_raft_types!(
    pub Types:
        D = Update,
        R = Applied,
        AsyncRuntime = runtime::HostRuntime,
);

pub type Raft = openraft::Raft<Types, Machine>;
pub type Metrics = openraft::RaftMetrics<Types>;
type Leader = openraft::impls::leader_id_adv::LeaderId<u64, u64>;
type Entry = openraft::Entry<Leader, openraft::EntryPayload<Update, u64, BasicNode>>;
type LogId = openraft::LogId<Leader>;
type Vote = openraft::Vote<Leader>;
type Membership = openraft::Membership<u64, BasicNode>;
type SnapshotMeta = openraft::SnapshotMeta<Leader, u64, BasicNode>;
type Snapshot = openraft::Snapshot<Leader, u64, BasicNode, bytes::Bytes>;

/// A follower stands for election after the leader's lease (the longest election timeout) and one
/// election timeout: at the first tick after 0.85 to 1 s of silence.
fn config() -> Config {
    Config {
        cluster_name: "shoal".into(),
        heartbeat_interval: 300,
        election_timeout_min: 350,
        election_timeout_max: 500,
        // Until `succession` has asked the others whether this group still exists.
        enable_elect: false,
        enable_pre_vote: Some(true),
        // A leader that hears no quorum falls silent, so that its followers look elsewhere.
        quorum_loss_probe_interval: Some(2000),
        // The commit index is not stored, so a restarted leader must win it back.
        enable_leader_restore: Some(false),
        // A lost store means a new seat, but one that is put back from an old copy keeps its own.
        // It votes either way, so the sooner it has the entries again, the safer they are.
        allow_log_reversion: Some(true),
        backoff: "20ms 40ms ...400ms".into(),
        snapshot_policy: SnapshotPolicy::LogsSinceLast(256),
        max_in_snapshot_log_to_keep: 64,
        api_channel_size: Some(1024),
        notification_channel_size: Some(1024),
        ..Config::default()
    }
}

/// Starts this node's member of the group from what its store holds. Call it [`within`] a host.
pub async fn start(
    seat: Seat,
    endpoint: &Endpoint,
    store: Store,
    release: &Release,
) -> Result<(Raft, Machine, Rc<Contact>), MonitorError> {
    let config = config().validate().expect("the constants are in order");
    let machine = Machine::open(store.clone()).await?;
    vetting::state(release, &machine.state())?;
    vetting::entries(release, &store.entries().await?)?;
    let log = log::Log::open(endpoint.host(), store).await?;
    let contact = Rc::new(Contact::new(seat, machine.clone(), pledge::Pledge::new(log.reader())));
    let network = network::Network::new(endpoint, contact.clone());
    let raft = Raft::new(seat.0, config.into(), network, log, machine.clone()).await;
    Ok((raft.map_err(|fatal| MonitorError::Stopped(fatal.to_string()))?, machine, contact))
}
