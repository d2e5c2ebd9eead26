//! The backend for a real cluster: what one client remembers, and the errand that each call makes.

mod errand;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use shoal_io::Host;
use shoal_monitor::{Clearance, MapWatch, Monitors};
use shoal_ops::request::{Action, ClientId, Reply, RequestId};
use shoal_ops::watch;
use shoal_ops::{Answer, ObjectName, Query, Refusal, SnapshotId, Stat, Transaction};
use shoal_placement::{ClusterMap, Epoch, NameHash, PgId, PoolId, Rights};
use shoal_wire::{Callers, Endpoint, Identity, Service};
use tokio::sync::Semaphore;

use crate::backend::{Backend, Call};
use crate::direct::Miss;
use crate::queues::Queues;
use crate::watch::WATCHES_MAX;
use crate::{Error, Options};

const LIST_PAGE_NAMES: u32 = 1000;

pub(crate) struct Cluster {
    host: Host,
    monitors: Monitors,
    watch: MapWatch,
    callers: Callers,
    queues: Queues,
    watch_slots: Arc<Semaphore>,
    options: Options,
    id: ClientId,
    sequence: Cell<u64>,
    /// The writes that are still waited for.
    unsettled: RefCell<BTreeSet<u64>>,
    /// Added to the wall clock, to keep stamps above what groups have forgotten.
    stamp_lead_ms: Cell<u64>,
    /// The latest epoch that fenced a predecessor. No OSD may serve this client by an older map.
    fence: Cell<Epoch>,
    /// The groups whose primaries have served a read since then. No write of the predecessor is
    /// under way in those, so their other members may serve this client again.
    cleared: RefCell<BTreeSet<PgId>>,
}

/// Settles a write however its future ends.
struct Unsettled<'a>(&'a Cluster, u64);

impl Drop for Unsettled<'_> {
    fn drop(&mut self) {
        self.0.unsettled.borrow_mut().remove(&self.1);
    }
}

fn of_monitors(error: shoal_monitor::Error) -> Error {
    use shoal_monitor::Error::{Denied, Incompatible, NotAdmitted};
    match error {
        NotAdmitted { .. } | Denied(_) | Incompatible(_) => Error::NotAdmitted(error.to_string()),
        error => Error::Unavailable(error.to_string()),
    }
}

impl Cluster {
    pub fn new(endpoint: Endpoint, monitors: Monitors, options: Options) -> Self {
        let (host, slots) = (endpoint.host().clone(), Semaphore::new(WATCHES_MAX).into());
        Self::over(host, Callers::new(endpoint, Service::Object), slots, monitors, options)
    }

    fn over(
        host: Host,
        callers: Callers,
        watch_slots: Arc<Semaphore>,
        monitors: Monitors,
        options: Options,
    ) -> Self {
        let id = ClientId(u128::from(host.random_u64()) << 64 | u128::from(host.random_u64()));
        let watch = monitors.subscribe();
        let monitors = monitors.with_patience(options.timeout);
        let (sequence, unsettled, stamp_lead_ms, fence, cleared) = Default::default();
        Self {
            host,
            monitors,
            watch,
            callers,
            queues: Queues::new(options.timeout),
            watch_slots,
            options,
            id,
            sequence,
            unsettled,
            stamp_lead_ms,
            fence,
            cleared,
        }
    }

    /// A map that is no older than this call.
    pub async fn latest_map(&self) -> Result<Rc<ClusterMap>, Error> {
        self.monitors.latest_map().await.map_err(of_monitors)
    }

    /// The map, fetched anew if it lacks the pool, which may be new.
    async fn map_with(&self, pool: PoolId) -> Result<Rc<ClusterMap>, Error> {
        let mut map = self.watch.current();
        if map.pool(pool).is_none() {
            map = Box::pin(self.latest_map()).await?;
        }
        map.pool(pool).ok_or_else(|| Error::NoSuchPool(pool.to_string()))?;
        Ok(map)
    }

    fn stamp(&self) -> u64 {
        let now = self.host.wall().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        (now.as_millis() as u64).saturating_add(self.stamp_lead_ms.get())
    }
}

impl Backend for Cluster {
    fn id(&self) -> ClientId {
        self.id
    }

    fn host(&self) -> &Host {
        &self.host
    }

    fn watch_slots(&self) -> &Arc<Semaphore> {
        &self.watch_slots
    }

    fn watch(
        &self,
        pool: PoolId,
        object: ObjectName,
        call: watch::Call,
    ) -> Call<'_, watch::Response> {
        Box::pin(async move {
            let (hash, patience) = (object.name_hash(), call.patience());
            let mut errand =
                self.errand(pool, hash, object, SnapshotId::NONE, Action::Watch(call)).await?;
            errand.deadline += patience;
            match self.run(&mut errand).await? {
                Reply::Watched(response) => Ok(response),
                _ => Err(errand.misanswered()),
            }
        })
    }

    fn fence(&self, client: ClientId, lifetime: Duration) -> Call<'_, ()> {
        Box::pin(async move {
            let fenced = self.monitors.fence(client.0, lifetime).await;
            let epoch = fenced.map_err(of_monitors)?;
            self.fence.set(self.fence.get().max(epoch));
            self.cleared.take();
            Ok(())
        })
    }

    fn another(&self) -> Rc<dyn Backend> {
        let (host, callers, monitors) =
            (self.host.clone(), self.callers.clone(), self.monitors.clone());
        let another = Self::over(host, callers, self.watch_slots.clone(), monitors, self.options);
        Rc::new(Self { stamp_lead_ms: self.stamp_lead_ms.clone(), ..another })
    }

    fn fence_epoch(&self) -> Epoch {
        self.fence.get()
    }

    fn heed_fence(&self, epoch: Epoch) {
        if epoch > self.fence.get() {
            self.fence.set(epoch);
            self.cleared.take();
        }
    }

    fn rights<'a>(&'a self, identity: &'a Identity) -> Call<'a, Rights> {
        Box::pin(async move {
            let mut clearance = Clearance::of(&self.watch.current(), identity);
            if let Clearance::Awaits(_) = clearance {
                clearance = Clearance::of(&*self.latest_map().await?, identity);
            }
            match clearance {
                Clearance::Cleared(rights) => Ok(rights),
                Clearance::Refused(why) => Err(Refusal::Denied(why).into()),
                Clearance::Awaits(epoch) => {
                    Err(Error::Unavailable(format!("the monitors do not have epoch {epoch}")))
                }
            }
        })
    }

    fn pool_id<'a>(&'a self, name: &'a str) -> Call<'a, PoolId> {
        Box::pin(async move {
            let id = self.latest_map().await?.pool_by_name(name).map(|pool| pool.id);
            id.ok_or_else(|| Error::NoSuchPool(format!("{name:?}")))
        })
    }

    fn read(
        &self,
        pool: PoolId,
        object: ObjectName,
        at: SnapshotId,
        queries: Vec<Query>,
    ) -> Call<'_, Vec<Answer>> {
        Box::pin(async move {
            let mut errand =
                self.errand(pool, object.name_hash(), object, at, Action::Read(queries)).await?;
            let fence = self.fence.get();
            match self.read_directly(&mut errand).await {
                Ok(answers) => return Ok(answers),
                Err(Miss::NotFound) => return Err(Refusal::NotFound.into()),
                Err(Miss::AskPrimary) => {}
            }
            match (self.run(&mut errand).await?, &errand.request.action) {
                (Reply::Read(answers), Action::Read(queries))
                    if Answer::all_fit(&answers, queries) =>
                {
                    if errand.request.has_fenced && self.fence.get() == fence {
                        self.cleared.borrow_mut().insert(errand.request.pg);
                    }
                    Ok(answers)
                }
                _ => Err(errand.misanswered()),
            }
        })
    }

    fn write(
        &self,
        pool: PoolId,
        object: ObjectName,
        newest: SnapshotId,
        transaction: Transaction,
    ) -> Call<'_, Option<Stat>> {
        Box::pin(async move {
            let sequence = self.sequence.replace(self.sequence.get() + 1);
            self.unsettled.borrow_mut().insert(sequence);
            let _unsettled = Unsettled(self, sequence);
            let settled_below = self.unsettled.borrow().first().copied().unwrap_or(sequence);
            let id = RequestId { client: self.id, sequence, stamp: self.stamp(), settled_below };
            let mut errand = self
                .errand(pool, object.name_hash(), object, newest, Action::Write(id, transaction))
                .await?;
            match (self.run(&mut errand).await?, &errand.request.action) {
                (Reply::Written(stat), Action::Write(_, asked))
                    if asked.may_yield(stat.as_ref()) =>
                {
                    Ok(stat)
                }
                (Reply::Forgotten { .. }, _) => {
                    Err(errand.give_up("its group no longer remembers it".into()))
                }
                _ => Err(errand.misanswered()),
            }
        })
    }

    fn list(&self, pool: PoolId, mut after: ObjectName, at: SnapshotId) -> Call<'_, Vec<Bytes>> {
        Box::pin(async move {
            let mut hash = if after.name.is_empty() { NameHash(0) } else { after.name_hash() };
            loop {
                let mut errand = self
                    .errand(pool, hash, after.clone(), at, Action::List { limit: LIST_PAGE_NAMES })
                    .await?;
                match self.run(&mut errand).await? {
                    Reply::Listed { names, .. } if !names.is_empty() => return Ok(names),
                    Reply::Listed { more: false, .. } => {}
                    _ => return Err(errand.misanswered()),
                }
                let Some(next) = errand.request.pg.hashes().end().0.checked_add(1) else {
                    return Ok(Vec::new());
                };
                (hash, after.name) = (NameHash(next), Bytes::new());
            }
        })
    }
}
