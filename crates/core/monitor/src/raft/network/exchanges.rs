//! For the fuzz target: Raft's requests and answers. A check says whether the bytes were taken,
//! and they begin with their kind.
//!
//! A request goes to a monitor that has just been called up. Raft trusts its members not to
//! contradict what is committed, and this one has nothing that could be contradicted.

use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use openraft::network::RPCOption;
use openraft::raft::{AppendEntriesRequest, VoteRequest};
use openraft::{BasicNode, EntryPayload, RaftNetworkV2};
use prost::Message;
use shoal_io::Address;
use shoal_wire::{Body, Endpoint};

use super::{APPEND, PRE_VOTE, PROBE, SNAPSHOT, STRANGER, TRANSFER, VOTE};
use super::{AddressedV1, AppendV1, AppendedV1, BallotV1, InstallV1, TransferV1, VerdictV1};
use super::{Network, Standing, serve_peer};
use crate::raft::codec::{EntryV1, SnapshotV1, VoteV1};
use crate::raft::specimens::{Specimens, membership};
use crate::raft::{Contact, Entry, Leader, LogId, Raft, Seat, Snapshot, Store, Vote, start};
use crate::this_release;

/// Of the node 2. The other monitor is the node 1.
const SEAT: Seat = Seat(2);
const LEADER: Leader = Leader { term: 2, node_id: 1 };
const ELECTED: Vote = Vote { leader_id: LEADER, committed: true };
const PATIENCE: Duration = Duration::from_secs(60);
/// In which Raft stores and applies what it has taken.
const AFTERMATH: Duration = Duration::from_millis(50);

fn log_id(index: u64) -> LogId {
    LogId::new(LEADER, index)
}

fn lead(kind: u16, head: &impl Message) -> Vec<u8> {
    [vec![kind as u8], head.encode_to_vec()].concat()
}

fn ballot() -> BallotV1 {
    let vote = Vote { committed: false, ..ELECTED }.into();
    BallotV1 { vote, last: Some(log_id(1).into()), granted: true, transfer: true }
}

pub fn requests(specimens: &Specimens) -> [Vec<u8>; 6] {
    let (vote, last) = (VoteV1::from(ELECTED), Some(log_id(1).into()));
    let payloads = [EntryPayload::Membership(membership()), EntryPayload::Blank];
    let entries = (0..).zip(payloads).map(|(at, payload)| Entry { log_id: log_id(at), payload });
    let entries = entries.map(|entry| EntryV1::from(&entry)).collect();
    let snapshot = SnapshotV1::from(&specimens.whole_snapshot());
    [
        lead(APPEND, &AppendV1 { vote, previous: None, entries, committed: last }),
        lead(VOTE, &ballot()),
        lead(PRE_VOTE, &ballot()),
        lead(SNAPSHOT, &InstallV1 { vote, snapshot, place: None }),
        lead(TRANSFER, &TransferV1 { vote, successor: SEAT.0, last }),
        lead(PROBE, &()),
    ]
}

pub fn answers() -> [Vec<u8>; 5] {
    let (verdict, matched) = (Some(VerdictV1::Partial(())), Some(log_id(1).into()));
    [
        lead(APPEND, &AppendedV1 { verdict, matched, redirected: vec![3] }),
        lead(VOTE, &ballot()),
        lead(SNAPSHOT, &VoteV1::from(ELECTED)),
        lead(PROBE, &true),
        lead(STRANGER, &1_u64),
    ]
}

/// Use it [`within`](crate::raft::within) its host.
pub struct Recruit {
    endpoint: Endpoint,
    raft: Raft,
    contact: Rc<Contact>,
}

impl Recruit {
    pub async fn start(endpoint: Endpoint) -> Self {
        let volume = endpoint.host().volume("/recruit").await.unwrap();
        let store = Store::open(&volume).await.unwrap();
        store.claim(SEAT).await.unwrap();
        let (raft, _, contact) = start(SEAT, &endpoint, store, &this_release()).await.unwrap();
        Self { endpoint, raft, contact }
    }

    pub async fn stop(self) {
        self.endpoint.host().sleep(AFTERMATH).await;
        let _ = self.raft.shutdown().await;
    }

    pub async fn check_request(&self, kind: u16, head: &[u8]) -> bool {
        let addressed = AddressedV1 { seat: SEAT.0, request: Bytes::copy_from_slice(head) };
        let head = addressed.encode_to_vec().into();
        let request = shoal_wire::Message { kind, id: 1, head, body: Body::new() };
        let (host, release) = (self.endpoint.host(), this_release());
        let answer = serve_peer(host, &self.raft, &self.contact, &release, &request);
        // A transfer is refused by a monitor that does not follow its sender.
        host.timeout(PATIENCE, answer).await.expect("Raft answers").is_ok() || kind == TRANSFER
    }

    /// Asks the monitor at `address` what an answer of this kind is for.
    pub async fn check_answer(&self, kind: u16, address: Address, snapshot: Snapshot) -> bool {
        let network = Network::new(&self.endpoint, self.contact.clone());
        let mut peer = network.peer(LEADER.node_id, &BasicNode::new(address));
        let (option, last) = (RPCOption::new(PATIENCE), Some(log_id(1)));
        match kind {
            APPEND => {
                let request = AppendEntriesRequest {
                    vote: ELECTED,
                    prev_log_id: last,
                    entries: Vec::new(),
                    leader_commit: last,
                };
                peer.append_entries(request, option).await.is_ok()
            }
            VOTE | PRE_VOTE => peer.pre_vote(VoteRequest::new(ELECTED, last), option).await.is_ok(),
            SNAPSHOT => peer.full_snapshot(ELECTED, snapshot, pending(), option).await.is_ok(),
            _ => !matches!(peer.probe().await, Standing::Unknown),
        }
    }
}

/// Requests and answers with numbers that Raft would overflow at, or look for in vain.
pub fn impossible(specimens: &Specimens) -> ([Vec<u8>; 5], [Vec<u8>; 3]) {
    let vote = VoteV1::from(ELECTED);
    let latest = VoteV1::from(Vote { leader_id: Leader { term: u64::MAX, ..LEADER }, ..ELECTED });
    let entry = Entry { log_id: log_id(0), payload: EntryPayload::Blank };
    let committed = Some(LogId::new(Leader { term: 1, ..LEADER }, 9).into());
    let install = |last| {
        let mut snapshot = specimens.whole_snapshot();
        snapshot.meta.last_log_id = Some(log_id(last));
        lead(SNAPSHOT, &InstallV1 { vote, snapshot: (&snapshot).into(), place: None })
    };
    let previous = Some(log_id(u64::MAX).into());
    let requests = [
        lead(APPEND, &AppendV1 { vote, previous, entries: Vec::new(), committed: None }),
        lead(APPEND, &AppendV1 { vote, previous: None, entries: vec![(&entry).into()], committed }),
        lead(VOTE, &BallotV1 { vote: latest, ..ballot() }),
        install(u64::MAX),
        // It ends before its own membership.
        install(0),
    ];
    let (verdict, matched) = (Some(VerdictV1::Partial(())), Some(log_id(2).into()));
    let answers = [
        lead(APPEND, &AppendedV1 { verdict, matched, redirected: Vec::new() }),
        lead(VOTE, &BallotV1 { vote: latest, ..ballot() }),
        lead(SNAPSHOT, &latest),
    ];
    (requests, answers)
}
