//! One OSD: its store, and its replicas of placement groups.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use shoal_io::{HashMap, Host, Task};
use shoal_ops::board::Board;
use shoal_pg::Envelope;
use shoal_placement::{OsdId, PgId, Uuid};
use shoal_store::{Fatal, Store};
use shoal_wire::Sender;
use tokio::sync::Notify;

use crate::adopt::adopt;
use crate::logbook;
use crate::note::LaterFormat;
use crate::odometer::Odometer;
use crate::peers::Space;
use crate::recovery::{self, Intake, Ledger, Suspects};
use crate::replica::Replica;
use crate::service::{Disk, Error, Service};
use crate::shards::{self, Rebuilds, Workspace};
use crate::timings::Timings;
use crate::write::Admission;

/// How long a commit index waits for a later write to carry it to the other members.
const ANNOUNCE_DELAY: Duration = Duration::from_millis(25);

pub(crate) struct Osd {
    pub id: OsdId,
    pub uuid: Uuid,
    pub store: Store,
    pub admission: Admission,
    replicas: RefCell<HashMap<PgId, Replica>>,
    /// What the store holds and no map has given a place yet.
    pub unplaced: RefCell<Vec<Replica>>,
    /// Heirs that were whole when the quorum was rebuilt, and may hold the only copy.
    pub orphans: RefCell<Vec<Replica>>,
    /// Groups that the map has split, whose writes here must become durable first.
    pub splitting: RefCell<Vec<PgId>>,
    /// What primaries sent to the halves of those meanwhile.
    pub early_fences: RefCell<BTreeMap<PgId, (Sender, Envelope)>>,
    pub board: RefCell<Board>,
    pub ledger: Ledger,
    pub intake: Intake,
    pub suspects: Suspects,
    pub rebuilds: Rebuilds,
    pub workspace: Workspace,
    pub odometer: Rc<Odometer>,
    pub log_timings: RefCell<Timings>,
    pub data_timings: RefCell<Timings>,
    pub recovered_bytes: Cell<u64>,
    pub repaired_objects: Cell<u64>,
    /// Groups whose latest commit some member has not been told.
    unannounced: RefCell<Vec<PgId>>,
    announce: Notify,
    /// What other OSDs were last told of this one's space.
    pub said_space: Cell<Space>,
    /// The timer that lets new terms begin once leases have ended.
    pub lease_timer: RefCell<Option<Task<()>>>,
}

impl Osd {
    pub async fn recover(host: &Host, Disk { id, uuid, store }: Disk) -> Result<Rc<Self>, Error> {
        let mut found = Vec::new();
        for shard in store.shards() {
            found.push(match store.recover(shard).await {
                Ok(state) => Replica::recovered(shard, state).map_err(|LaterFormat(version)| {
                    Error::Newer { osd: id, pg: shard.pg, version }
                })?,
                Err(damage) => {
                    tracing::error!("osd.{id} cannot read the log of group {}: {damage}", shard.pg);
                    Replica::ruined(shard, damage.to_string())
                }
            });
        }
        Ok(Rc::new(Self {
            id,
            uuid,
            said_space: Cell::default(),
            store,
            admission: Admission::new(),
            replicas: RefCell::default(),
            unplaced: RefCell::new(found),
            orphans: RefCell::default(),
            splitting: RefCell::default(),
            early_fences: RefCell::default(),
            board: RefCell::default(),
            ledger: Ledger::default(),
            intake: Intake::default(),
            suspects: Suspects::default(),
            rebuilds: Rebuilds::default(),
            workspace: Workspace::default(),
            odometer: Odometer::new(host, id),
            log_timings: RefCell::default(),
            data_timings: RefCell::default(),
            recovered_bytes: Cell::new(0),
            repaired_objects: Cell::new(0),
            unannounced: RefCell::default(),
            announce: Notify::new(),
            lease_timer: RefCell::default(),
        }))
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
        let state = replica.group.state();
        let result = input(replica);
        replica.drain(service, self);
        if replica.group.proposal().is_some() {
            service.proposal_made.notify_one();
        }
        if replica.group.state() != state {
            service.note_change();
        }
        if replica.unannounced.is_none() && replica.group.owes_commit() {
            replica.unannounced = Some(replica.group.committed());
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

    pub fn insert(&self, replica: Replica) {
        self.replicas.borrow_mut().insert(replica.shard.pg, replica);
    }

    /// Takes a replica out of service.
    pub fn retire(&self, service: &Service, pg: PgId) -> Option<Replica> {
        let mut replica = self.replicas.borrow_mut().remove(&pg)?;
        replica.withdraw(service.epoch());
        Some(replica)
    }

    /// Leaves every group, after the store has failed.
    pub fn abandon(&self, service: &Service) {
        self.lease_timer.take();
        self.survey(|_| Some(())).into_iter().for_each(|(pg, ())| drop(self.retire(service, pg)));
    }

    /// Passes the store's progress to the groups, until the store fails.
    pub async fn run(self: &Rc<Self>, service: &Rc<Service>) -> Fatal {
        let _announcer = service.host.spawn(self.clone().announce_commits(service.clone()));
        let _rebuilder = service.host.spawn(shards::run(service.clone(), self.clone()));
        let _observer = service.host.spawn(logbook::run(self.clone()));
        let _background = recovery::start(service, self);
        let mut durable = Vec::new();
        loop {
            if let Err(fatal) = self.store.next_durable(&mut durable).await {
                return fatal;
            }
            service.peers.share_space(self);
            for (shard, id) in self.store.take_disputes() {
                self.update(service, shard.pg, |replica| {
                    if replica.shard == shard {
                        replica.group.handle_dispute(id);
                    }
                });
            }
            for (shard, ticket) in durable.drain(..) {
                self.update(service, shard.pg, |replica| replica.handle_durable(ticket));
            }
            if self
                .splitting
                .borrow()
                .iter()
                .any(|pg| self.inspect(*pg, Replica::is_durable) == Some(true))
            {
                adopt(service, self, &service.map());
                service.note_change();
            }
        }
    }

    async fn announce_commits(self: Rc<Self>, service: Rc<Service>) {
        loop {
            self.announce.notified().await;
            service.host.sleep(ANNOUNCE_DELAY).await;
            for pg in self.unannounced.take() {
                // A group that has gone on committing has writes to carry the news. It is listed anew.
                self.update(&service, pg, |replica| {
                    if replica.unannounced.take() == Some(replica.group.committed()) {
                        replica.group.announce_commit();
                    }
                });
            }
        }
    }
}
