//! One OSD: its store, and its replicas of placement groups.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use shoal_io::{HashMap, Task};
use shoal_ops::Refusal;
use shoal_placement::{ClusterMap, OsdId, PgId, PgRecord, Uuid};
use shoal_store::{Fatal, Shard, ShardState, Store};
use tokio::sync::Notify;

use crate::replica::{Effects, Replica};
use crate::service::{Disk, Service};
use crate::write::Admission;

/// How long a commit index waits for a later write to carry it to the other members.
const ANNOUNCE_DELAY: Duration = Duration::from_millis(25);

pub(crate) struct Osd {
    pub id: OsdId,
    pub uuid: Uuid,
    pub store: Store,
    pub admission: Admission,
    replicas: RefCell<HashMap<PgId, Replica>>,
    /// What the store found for shards that have no replica. Damaged ones stay here.
    dormant: RefCell<BTreeMap<Shard, Result<ShardState, Refusal>>>,
    /// Groups whose latest commit some member has not been told.
    unannounced: RefCell<Vec<PgId>>,
    announce: Notify,
    /// What other OSDs were last told of this one's space.
    pub said_full: Cell<bool>,
    /// The timer that lets new terms begin once leases have ended.
    lease_timer: RefCell<Option<Task<()>>>,
}

impl Osd {
    pub async fn recover(Disk { id, uuid, store }: Disk) -> Rc<Self> {
        let mut dormant = BTreeMap::new();
        for shard in store.shards() {
            let state = store.recover(shard).await;
            if let Err(damage) = &state {
                tracing::error!("osd.{id} cannot serve group {}: {damage}", shard.pg);
            }
            dormant.insert(shard, state);
        }
        Rc::new(Self {
            id,
            uuid,
            said_full: Cell::new(store.usage().full),
            store,
            admission: Admission::new(),
            replicas: RefCell::default(),
            dormant: RefCell::new(dormant),
            unannounced: RefCell::default(),
            announce: Notify::new(),
            lease_timer: RefCell::default(),
        })
    }

    /// Looks at the replica of a group, if there is one here.
    pub fn inspect<T>(&self, pg: PgId, look: impl FnOnce(&Replica) -> T) -> Option<T> {
        self.replicas.borrow().get(&pg).map(look)
    }

    /// Gives the replica of a group an input, and carries out what follows from it.
    pub fn update<T>(
        &self,
        service: &Service,
        pg: PgId,
        input: impl FnOnce(&mut Replica) -> T,
    ) -> Option<T> {
        let mut replicas = self.replicas.borrow_mut();
        let replica = replicas.get_mut(&pg)?;
        let (state, owed) = (replica.group.state(), replica.group.owes_commit());
        let result = input(replica);
        replica.drain(&Effects { service, osd: self.id, store: &self.store });
        if replica.group.state() != state {
            service.note_change();
        }
        if replica.group.owes_commit() && !owed {
            self.unannounced.borrow_mut().push(pg);
            self.announce.notify_one();
        }
        Some(result)
    }

    /// Maps every replica, in the order of their groups.
    pub fn survey<T>(&self, mut look: impl FnMut(&Replica) -> Option<T>) -> Vec<(PgId, T)> {
        let replicas = self.replicas.borrow();
        let mut found: Vec<_> =
            replicas.iter().filter_map(|(pg, replica)| Some((*pg, look(replica)?))).collect();
        found.sort_by_key(|(pg, _)| *pg);
        found
    }

    /// The shards whose logs could not be read.
    pub fn damaged(&self) -> Vec<(PgId, Refusal)> {
        let dormant = self.dormant.borrow();
        dormant
            .iter()
            .filter_map(|(shard, state)| Some((shard.pg, state.as_ref().err()?.clone())))
            .collect()
    }

    /// Brings the replicas in line with a new map.
    pub fn adopt(self: &Rc<Self>, service: &Rc<Service>, map: &ClusterMap) {
        self.drop_removed_pools(service, map);
        for (pg, record) in map.pgs_of(self.id) {
            if self.inspect(pg, |replica| replica.record.term) != Some(record.term) {
                let k = map.pool(pg.pool).expect("a group has a pool").layout.k;
                self.wake(pg, record);
                self.update(service, pg, |replica| replica.enter(record, k, map.epoch()));
            }
        }
        self.lease_timer
            .replace(Some(service.host.spawn(self.clone().outwait_leases(service.clone()))));
    }

    /// Gives a group a replica, unless it has one or its log is damaged.
    fn wake(&self, pg: PgId, record: &PgRecord) {
        let shard =
            Shard { pg, position: record.position_of(self.id).expect("this OSD is a member") };
        let (mut replicas, mut dormant) = (self.replicas.borrow_mut(), self.dormant.borrow_mut());
        if !replicas.contains_key(&pg) && dormant.get(&shard).is_none_or(Result::is_ok) {
            let state = dormant.remove(&shard).and_then(Result::ok).unwrap_or_default();
            replicas.insert(pg, Replica::new(shard, record.clone(), state));
        }
    }

    /// A pool that is absent from a map no older than the shard's last term has been removed.
    fn drop_removed_pools(&self, service: &Service, map: &ClusterMap) {
        let removed = |pg: PgId| map.pool(pg.pool).is_none();
        for (pg, shard) in self.survey(|replica| removed(replica.shard.pg).then_some(replica.shard))
        {
            self.retire(service, pg);
            self.store.remove(shard);
        }
        self.dormant.borrow_mut().retain(|shard, state| {
            let known = state.as_ref().is_ok_and(|state| state.promised.0 < map.epoch().0);
            let gone = known && removed(shard.pg);
            if gone {
                self.store.remove(*shard);
            }
            !gone
        });
    }

    fn retire(&self, service: &Service, pg: PgId) {
        if let Some(mut replica) = self.replicas.borrow_mut().remove(&pg) {
            replica.interrupt(service.epoch());
        }
    }

    /// Leaves every group, after the store has failed.
    pub fn abandon(&self, service: &Service) {
        self.lease_timer.take();
        self.survey(|_| Some(())).into_iter().for_each(|(pg, ())| self.retire(service, pg));
    }

    async fn outwait_leases(self: Rc<Self>, service: Rc<Service>) {
        let mut ends = self.survey(|replica| {
            let record = &replica.record;
            replica.is_peering().then(|| (service.leases.ended_at(record), record.term))
        });
        ends.sort_by_key(|(_, (end, _))| *end);
        for (pg, (end, term)) in ends {
            while service.host.now() < end {
                service.host.sleep_until(end).await;
            }
            self.update(&service, pg, |replica| replica.group.handle_leases_ended(term));
        }
    }

    /// Passes the store's progress to the groups, until the store fails.
    pub async fn run(self: &Rc<Self>, service: &Rc<Service>) -> Fatal {
        let _announcer = service.host.spawn(self.clone().announce_commits(service.clone()));
        let mut durable = Vec::new();
        loop {
            if let Err(fatal) = self.store.next_durable(&mut durable).await {
                return fatal;
            }
            service.peers.share_space(self);
            for (shard, ticket) in durable.drain(..) {
                self.update(service, shard.pg, |replica| replica.handle_durable(ticket));
            }
        }
    }

    async fn announce_commits(self: Rc<Self>, service: Rc<Service>) {
        loop {
            self.announce.notified().await;
            service.host.sleep(ANNOUNCE_DELAY).await;
            for pg in self.unannounced.take() {
                self.update(&service, pg, |replica| replica.group.announce_commit());
            }
        }
    }
}
