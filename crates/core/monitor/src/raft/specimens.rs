//! For the fuzz target: Raft's stored forms, and what a monitor does with each. A check says
//! whether the bytes were taken.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::slice;

use bytes::Bytes;
use openraft::{BasicNode, EntryPayload, StoredMembership};
use prost::Message;
use shoal_io::crc32c;
use shoal_placement::{Change, ClusterMap, Delta, OsdId};

use super::codec::{EntryV1, SnapshotV1};
use super::{Entry, Leader, LogId, Membership, Receipt, Settings, Snapshot, SnapshotMeta};
use super::{State, Update, vetting};
use crate::{AuditEntry, this_release};

const CHECKSUM_BYTES: usize = 4;

pub struct Specimens(State);

fn log_id() -> LogId {
    LogId::new(Leader { term: 2, node_id: 1 }, 7)
}

pub(super) fn membership() -> Membership {
    let nodes = BTreeMap::from([(1_u64, BasicNode { addr: "10.0.0.1:6800".into() })]);
    Membership::new(vec![BTreeSet::from([1_u64])], nodes).unwrap()
}

fn update(state: &State) -> Update {
    let changes = vec![Change::MarkDown(vec![OsdId(1)])];
    Update {
        base: state.sequence,
        delta: Some(Delta { epoch: state.map.next_epoch(), changes }.encode().into()),
        counters: state.counters,
        receipts: vec![Receipt { request: vec![1; 16], epoch: 1, value: 1 }],
        audit: Some(Box::new(AuditEntry { number: 1, ..AuditEntry::default() })),
    }
}

impl Specimens {
    pub fn new(map: Rc<ClusterMap>) -> Self {
        let mut state = State::new(map.cluster(), String::new(), Settings::default());
        state.map = map;
        state.apply(update(&state)).unwrap();
        Self(state)
    }

    pub fn entries(&self) -> [Vec<u8>; 2] {
        let payloads =
            [EntryPayload::Normal(update(&self.0)), EntryPayload::Membership(membership())];
        payloads.map(|payload| EntryV1::from(&Entry { log_id: log_id(), payload }).encode_to_vec())
    }

    pub fn check_entry(&self, bytes: &[u8]) -> bool {
        let decode = |bytes: &[u8]| Entry::try_from(EntryV1::decode(bytes).ok()?).ok();
        let Some(entry) = decode(bytes) else { return false };
        let encoded = EntryV1::from(&entry).encode_to_vec();
        assert_eq!(EntryV1::from(&decode(&encoded).unwrap()).encode_to_vec(), encoded);
        if vetting::entries(&this_release(), slice::from_ref(&entry)).is_err() {
            return false;
        }
        let EntryPayload::Normal(update) = entry.payload else { return true };
        let mut state = self.0.clone();
        state.apply(Update { base: state.sequence, ..update }).is_ok() && check_use(state)
    }

    pub fn whole_snapshot(&self) -> Snapshot {
        let last_membership = StoredMembership::new(Some(log_id()), membership());
        let meta = SnapshotMeta { last_log_id: Some(log_id()), last_membership };
        Snapshot { meta, snapshot: self.0.encode() }
    }

    pub fn snapshot(&self) -> Vec<u8> {
        // The state has a format of its own, in which its checksum is repaired.
        SnapshotV1::from(&Snapshot { snapshot: Bytes::new(), ..self.whole_snapshot() })
            .encode_to_vec()
    }

    pub fn check_snapshot(bytes: &[u8]) -> bool {
        let decode = |bytes: &[u8]| Snapshot::try_from(SnapshotV1::decode(bytes).ok()?).ok();
        let Some(snapshot) = decode(bytes) else { return false };
        let encoded = SnapshotV1::from(&snapshot).encode_to_vec();
        assert_eq!(SnapshotV1::from(&decode(&encoded).unwrap()).encode_to_vec(), encoded);
        State::decode(snapshot.snapshot).into_iter().all(check_use)
    }

    /// Without its checksum.
    pub fn state(&self) -> Vec<u8> {
        let sealed = self.0.encode();
        sealed[..sealed.len() - CHECKSUM_BYTES].to_vec()
    }

    pub fn check_state(bytes: &[u8]) -> bool {
        let sealed = [bytes, &crc32c(bytes).to_le_bytes()[..]].concat();
        State::decode(sealed.into()).is_ok_and(check_use)
    }
}

/// A state that was taken can be stored, and carried on from.
fn check_use(mut state: State) -> bool {
    let sealed = state.encode();
    assert_eq!(State::decode(sealed.clone()).unwrap().encode(), sealed);
    state.apply(Update { delta: None, ..update(&state) }).unwrap();
    vetting::state(&this_release(), &state).is_ok()
}

#[test]
fn a_state_at_the_last_sequence_takes_an_update() {
    let mut state = State::new(shoal_placement::Uuid([1; 16]), String::new(), Settings::default());
    state.sequence = u64::MAX;
    assert!(check_use(state));
}
