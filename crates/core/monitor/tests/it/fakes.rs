//! Fake OSDs, which report, testify and propose as real ones do, but hold no data. A plain model
//! says who would hold every acknowledged write, and each record that a primary meets must obey it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use shoal_io::sim::World;
use shoal_io::{Address, Host};
use shoal_monitor::{
    Error, GroupReport, Health, Incarnation, MonitorCount, Monitors, OsdBoot, OsdReport, OsdSpec,
    PgState, Proposal, Status, Testimony,
};
use shoal_placement::{
    Candidacy, ClusterMap, DeviceClass, Generation, OsdId, PgId, PgRecord, Position, Term, Uuid,
};
use shoal_wire::Identity;

use crate::cluster::{Cluster, GIB};

pub const SECOND: Duration = Duration::from_secs(1);
pub const GROUP_BYTES: u64 = 4 << 20;
/// The model follows each range of hashes of this depth.
const DEPTH: u8 = 9;

/// Each OSD runs by itself, and belongs to a node of its own that is not a monitor.
pub struct Farm {
    pub cluster: Cluster,
    pub world: World,
    pub admin: Monitors,
    pub model: Rc<RefCell<Model>>,
    disks: BTreeMap<OsdId, (u32, Uuid)>,
}

type Shard = (Generation, (Position, OsdId));

#[derive(Default)]
pub struct Model {
    /// By pool and range: the latest term that began, and who has all the writes.
    holders: BTreeMap<(u32, u32), (Term, BTreeSet<Shard>)>,
    /// Nothing is copied or scrubbed.
    pub is_frozen: bool,
    /// How many proposals of learners were taken.
    pub swaps: u64,
    /// What primaries say of these groups, in place of the usual.
    pub stories: BTreeMap<PgId, GroupReport>,
    /// What these OSDs say is halted.
    pub halts: BTreeMap<OsdId, PgId>,
}

impl Model {
    /// A primary begins a term, in which it fills `learners`, which may be heirs, and writes.
    fn serve(&mut self, pg: PgId, record: &PgRecord, learners: &[Shard]) {
        let members: BTreeSet<Shard> = record.osds().map(|it| (pg.generation, it)).collect();
        for range in pg.start.0 >> (32 - DEPTH)..=pg.hashes().end().0 >> (32 - DEPTH) {
            let first = (record.term, members.clone());
            let (term, holders) = self.holders.entry((pg.pool.0, range)).or_insert(first);
            if record.term >= *term {
                assert!(members.is_subset(holders), "{pg}: {record:?} is not within {holders:?}");
                if record.term > *term {
                    (*term, *holders) = (record.term, members.clone());
                }
                holders.extend(learners);
            }
        }
    }

    /// For data that has been given up.
    pub fn forget(&mut self) {
        self.holders.clear();
    }
}

impl Farm {
    pub async fn start(world: World, monitors: MonitorCount, osds: u32) -> Self {
        let cluster = Cluster::grown(world.clone(), monitors).await;
        let admin = cluster.admin.clone();
        let mut farm = Self { cluster, world, admin, model: Rc::default(), disks: BTreeMap::new() };
        for _ in 0..osds {
            farm.add().await;
        }
        farm.until(|status| status.health == Health::Ok).await;
        farm
    }

    /// With one monitor, and a pool `data`.
    pub async fn healthy(world: World, osds: u32, layout: &str) -> Self {
        let farm = Self::start(world, MonitorCount::One, osds).await;
        farm.admin.create_pool(&crate::cluster::pool("data", layout)).await.unwrap();
        farm.until_clean().await;
        farm
    }

    pub async fn add(&mut self) -> OsdId {
        let node = self.cluster.join(Candidacy::Never).await;
        let spec = self.new_disk();
        let osd = self.node(node).register_osd(&spec).await.unwrap();
        self.disks.insert(osd, (node, spec.uuid));
        self.run(osd);
        osd
    }

    /// Empties the disk of an OSD, and starts another in its place.
    pub async fn replace(&mut self, old: OsdId) -> OsdId {
        self.kill(old);
        let (node, spec) = (self.disks.remove(&old).unwrap().0, self.new_disk());
        let osd = self.node(node).replace_osd(&spec, old).await.unwrap();
        self.disks.insert(osd, (node, spec.uuid));
        self.run(osd);
        osd
    }

    pub fn discard(&mut self, osd: OsdId) {
        self.kill(osd);
        self.disks.remove(&osd);
    }

    pub fn osds(&self) -> Vec<OsdId> {
        self.disks.keys().copied().collect()
    }

    pub fn node_of(&self, osd: OsdId) -> u32 {
        self.disks[&osd].0
    }

    pub fn node(&self, node: u32) -> Monitors {
        self.cluster.as_node(node).with_patience(Duration::MAX)
    }

    pub fn host(&self, osd: OsdId) -> Host {
        self.world.host(&format!("osd-{osd}"))
    }

    pub fn boot_of(&self, osd: OsdId) -> OsdBoot {
        let (node, uuid) = self.disks[&osd];
        OsdBoot { osd, uuid, address: Address::new(self.cluster.address(node).socket, 1) }
    }

    pub fn run(&self, osd: OsdId) {
        self.kill(osd);
        let identity = Identity::Node(self.node_of(osd));
        let endpoint = self.cluster.endpoint(&format!("osd-{osd}"), identity);
        let addresses = self.admin.addresses();
        let monitors =
            Monitors::new(endpoint.host(), &endpoint, addresses).with_patience(3 * SECOND);
        let host = self.host(osd);
        host.spawn(fake(host.clone(), monitors, self.boot_of(osd), self.model.clone())).detach();
    }

    pub fn kill(&self, osd: OsdId) {
        self.world.kill(&self.host(osd));
    }

    /// Returns once they are down in the map.
    pub async fn stop(&self, osds: &[u32]) {
        osds.iter().for_each(|&osd| self.kill(OsdId(osd)));
        for osd in osds.iter().copied().map(OsdId) {
            let stopped = vec![Incarnation::of(self.map().await.osd(osd).unwrap())];
            let testimony = Testimony { stopped, ..Testimony::default() };
            self.node(self.node_of(osd)).testify(&testimony).await.unwrap();
            self.until_map(|map| !map.is_up(osd)).await;
        }
    }

    pub async fn map(&self) -> Rc<ClusterMap> {
        self.admin.latest_map().await.unwrap()
    }

    pub async fn until_map(&self, condition: impl Fn(&ClusterMap) -> bool) -> Rc<ClusterMap> {
        let watch = self.admin.subscribe();
        let wait = async {
            let mut map = self.map().await;
            while !condition(&map) {
                map = watch.changed(map.epoch()).await;
            }
            map
        };
        self.world.host("admin").timeout(700 * SECOND, wait).await.expect("it never came about")
    }

    pub async fn until(&self, condition: impl Fn(&Status) -> bool) -> Status {
        let deadline = self.world.elapsed() + 120 * SECOND;
        loop {
            let status = self.admin.status().await.unwrap();
            if condition(&status) {
                return status;
            }
            assert!(self.world.elapsed() < deadline, "it never came about: {status:#?}");
            self.world.sleep(SECOND / 2).await;
        }
    }

    pub async fn until_clean(&self) -> Status {
        self.until(|status| status.pgs.clean == status.pgs.total).await
    }

    pub fn new_disk(&self) -> OsdSpec {
        let mut uuid = Uuid([0; 16]);
        self.world.host("admin").fill_random(&mut uuid.0);
        OsdSpec { uuid, class: DeviceClass::Ssd, device: None, capacity_bytes: GIB }
    }
}

async fn fake(host: Host, monitors: Monitors, boot: OsdBoot, model: Rc<RefCell<Model>>) {
    let watch = monitors.subscribe();
    loop {
        let booted = match monitors.boot_osds(&[boot]).await {
            Ok(epoch) => epoch,
            Err(Error::Unavailable { .. }) => continue,
            Err(Error::NotFound(_)) => return,
            Err(error) => panic!("{error}"),
        };
        let me = Incarnation { osd: boot.osd, booted };
        let (mut map, mut recovered_bytes) = (watch.at_least(booted).await, 0);
        while me.find(&map).is_some() {
            let (report, proposals) = work(&map, boot.osd, &mut model.borrow_mut());
            let _ =
                monitors.testify(&Testimony { running: vec![me], ..Testimony::default() }).await;
            let _ = monitors.report(vec![OsdReport { recovered_bytes, ..report }]).await;
            if !proposals.is_empty() {
                // Long enough for the record to change meanwhile.
                host.sleep(Duration::from_millis(host.random_u64() % 500)).await;
                if let Ok(epoch) = monitors.propose(proposals.clone()).await {
                    map = watch.at_least(epoch).await;
                    let is_taken = |it: &&Proposal| {
                        map.record(it.pg).is_some_and(|new| new.members == it.members)
                    };
                    let swaps = proposals.iter().filter(is_taken).count() as u64;
                    recovered_bytes += swaps * GROUP_BYTES;
                    model.borrow_mut().swaps += swaps;
                    continue;
                }
            }
            map = host.timeout(2 * SECOND, watch.changed(map.epoch())).await.unwrap_or(map);
        }
    }
}

fn work(map: &ClusterMap, osd: OsdId, model: &mut Model) -> (OsdReport, Vec<Proposal>) {
    let mut report =
        OsdReport { osd, epoch: map.epoch(), total_bytes: GIB, ..OsdReport::default() };
    report.inactive.extend(model.halts.get(&osd).map(|&pg| (pg, PgState::Halted("lost".into()))));
    let mut proposals = Vec::new();
    for (pg, record) in map.pgs_of(osd) {
        let stored_bytes = (GROUP_BYTES * 64) >> pg.depth;
        report.used_bytes += stored_bytes / u64::from(map.shape(pg).unwrap().layout.k);
        if record.primary_osd() != osd {
            continue;
        }
        let mut members = record.members.clone();
        let mut learners = Vec::new();
        // A few at a time, so that recovery has a course.
        let has_turn = !model.is_frozen && proposals.len() < 3;
        for (position, osd) in record.learners().filter(|it| has_turn && map.is_up(it.1)) {
            members[usize::from(position.0)] = Some(osd);
            learners.push((pg.generation, (position, osd)));
        }
        let hands_over = has_turn && !record.heirs.is_empty();
        learners
            .extend(record.heir_osds().filter(|_| hands_over).map(|it| (pg.heir().generation, it)));
        model.serve(pg, record, &learners);
        if !learners.is_empty() {
            proposals.push(Proposal { pg, term: record.term, members, primary: None, hands_over });
        }
        let scrubbed = if model.is_frozen { Default::default() } else { map.scrub_requested() };
        let usual = GroupReport {
            objects: 1024 >> pg.depth,
            stored_bytes,
            scrubbed,
            ..GroupReport::default()
        };
        report.groups.insert(pg, model.stories.get(&pg).cloned().unwrap_or(usual));
    }
    (report, proposals)
}
