//! A disk dies with the only copy of some groups, and the operator removes it by force.
//!
//! Those groups belong to a pool of one copy that is made for the purpose. They must be reported,
//! and begin again empty. Every other group, of any pool, must keep all that it has.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use shoal_client::Namespace;
use shoal_monitor::{Error, Force};
use shoal_placement::{ClusterMap, Layout, OsdId, PgId};

use super::{Nemesis, name_hash};
use crate::plan::PoolPlan;
use crate::workload::pattern;

const POOL: PoolPlan = PoolPlan::plain("scratch", Layout { k: 1, m: 0 });
const NAMESPACE: &str = "forfeit";
const OBJECTS: usize = 24;
const OBJECT_BYTES: usize = 100;
/// Longer than an OSD that flaps is kept down.
const CHANGE_TIME_MAX: Duration = Duration::from_secs(90);

/// What each object of the pool must hold, by its number. `None` if it must not exist.
pub(super) type Remains = Vec<Option<Bytes>>;

impl Nemesis<'_> {
    fn scratch(&self) -> Namespace {
        self.operator.client.namespace(self.cluster.pool(POOL.name), NAMESPACE)
    }

    async fn write_scratch(&self, number: usize) -> Option<Bytes> {
        let data = pattern(self.rng().u64(..), OBJECT_BYTES);
        let written = self.scratch().write(number.to_string(), 0, data.clone()).await;
        written.unwrap_or_else(|error| panic!("scratch {number} cannot be written: {error}"));
        Some(data)
    }

    pub(super) async fn force_remove(&self) {
        let (cluster, admin, mut rng) = (self.cluster, &self.cluster.admin, self.rng());
        // Full OSDs would refuse the pool's objects.
        let doomed = self.doomed_drive().filter(|_| !cluster.plan.is_cramped());
        let Some((node, drive)) = doomed else { return };
        let osd = drive.osd.get().expect("a doomed disk has registered");
        let is_up = self.await_map(CHANGE_TIME_MAX, |map| map.is_up(osd).then_some(())).await;
        is_up.expect("a running OSD comes up");
        let map = cluster.watch.current();
        let home = map.osd(osd).map(|it| it.node);
        if !map.osds().any(|it| it.is_up && Some(it.node) != home) {
            return;
        }
        let (pool, epoch) = admin.create_pool(&POOL.spec()).await.expect("one OSD is enough");
        cluster.watch.at_least(epoch).await;
        let mut remains = join_all((0..OBJECTS).map(|number| self.write_scratch(number))).await;

        if rng.bool() {
            tracing::info!("osd.{osd} is marked out, so that learners have a part of its data");
            admin.mark_out(&[osd]).await.expect("the OSD exists");
            cluster.world.sleep(Duration::from_millis(rng.u64(..150))).await;
        }
        tracing::info!("osd.{osd} is destroyed, and removed by force");
        node.destroy_drive(&drive);
        node.start();
        let is_down = self.await_map(CHANGE_TIME_MAX, |map| (!map.is_up(osd)).then_some(())).await;
        is_down.expect("a destroyed OSD is marked down");
        let map = admin.latest_map().await.expect("the operator may ask");
        let held = map.pgs().filter(|(pg, it)| pg.pool == pool && it.position_of(osd).is_some());
        let lost: Vec<PgId> = held.map(|(pg, _)| pg).collect();
        self.give_up(osd, &lost).await;
        self.write_off(&drive);
        node.plug_drive(drive.options.clone());

        for (number, data) in remains.iter_mut().enumerate() {
            let hash = name_hash(NAMESPACE, &number.to_string());
            if lost.iter().any(|pg| pg.hashes().contains(&hash)) {
                *data = if rng.bool() { self.write_scratch(number).await } else { None };
            }
        }
        self.check_remains(&remains).await;
        self.remains.replace(remains);
    }

    /// The monitors must ask for force, and then count exactly the groups that are `lost`.
    async fn give_up(&self, osd: OsdId, lost: &[PgId]) {
        let (admin, watch) = (&self.cluster.admin, &self.cluster.watch);
        if !lost.is_empty() {
            match admin.remove_osds(&[osd], Force::No).await {
                Err(Error::Conflict(why)) if why.contains(POOL.name) => {}
                outcome => panic!("the loss of {lost:?} is not foretold: {outcome:?}"),
            }
        }
        let removal = admin.remove_osds(&[osd], Force::AcceptLoss).await.expect("the OSD is down");
        // Groups may split at any moment.
        let parts = |map: &ClusterMap| {
            let is_part =
                |pg: &PgId, of: &PgId| pg.pool == of.pool && of.hashes().contains(&pg.start);
            map.pgs().filter(|(pg, _)| lost.iter().any(|of| is_part(pg, of))).count()
        };
        let expected = lost.len()..=parts(&*watch.at_least(removal.epoch).await);
        let emptied = removal.emptied_pgs as usize;
        assert!(expected.contains(&emptied), "{emptied} groups are reported lost, for {lost:?}");
    }

    async fn check_remains(&self, remains: &Remains) {
        for (number, data) in remains.iter().enumerate() {
            let found = match self.scratch().read(number.to_string(), 0, 1 << 20).await {
                Err(error) if error.is_not_found() => None,
                read => Some(read.unwrap_or_else(|error| panic!("scratch {number}: {error}"))),
            };
            assert_eq!(found, *data, "scratch {number}, after a removal by force");
        }
    }

    /// Groups have moved since, perhaps to an OSD that once held a part of what was lost.
    pub(super) async fn verify_remains(&self) {
        let remains = self.remains.take();
        if !remains.is_empty() {
            self.check_remains(&remains).await;
            self.operator.delete_all(self.scratch()).await;
        }
    }
}
