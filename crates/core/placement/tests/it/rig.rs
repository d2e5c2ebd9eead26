//! A map, a helm, and OSDs that do at once what the targets ask.

use std::collections::{BTreeMap, BTreeSet};

use shoal_placement::*;

use crate::fleet::{THREE_COPIES, apply, boot, fleet, pool, rule};

pub const MIB: u64 = 1 << 20;

pub struct Rig {
    pub map: ClusterMap,
    pub helm: Helm,
    pub data: Data,
    pub moved_bytes: u64,
    pub moved_shards: u64,
}

#[derive(Default)]
pub struct Data {
    /// In hash order: each object's hash, and the bytes of all up to and with it.
    objects: Vec<(NameHash, u64)>,
    pub full: BTreeSet<OsdId>,
    /// Of OSDs that are not full. The others have not reported.
    pub spaces: BTreeMap<OsdId, Space>,
    pub is_silent: bool,
    pub is_blocked: bool,
}

impl Data {
    fn totals(&self, pg: PgId) -> (u64, u64) {
        let first = self.objects.partition_point(|it| it.0 < pg.start);
        let end = self.objects.partition_point(|it| it.0 <= *pg.hashes().end());
        let before = |index: usize| index.checked_sub(1).map_or(0, |last| self.objects[last].1);
        ((end - first) as u64, before(end) - before(first))
    }
}

impl Soundings for Data {
    fn group(&self, pg: PgId, _: &PgRecord) -> Option<GroupSounding> {
        let ((objects, stored_bytes), is_blocked) = (self.totals(pg), self.is_blocked);
        let sounding = GroupSounding { objects, stored_bytes, is_active: true, is_blocked };
        (!self.is_silent).then_some(sounding)
    }

    fn space(&self, osd: OsdId) -> Option<Space> {
        let full = Space { total_bytes: 1, used_bytes: 1, full: true };
        self.full.contains(&osd).then_some(full).or(self.spaces.get(&osd).copied())
    }
}

impl Rig {
    /// Three copies on different hosts, whose OSDs are all up.
    pub fn new(hosts: u32, sizes: &[u64]) -> Self {
        Self::with(fleet(hosts, sizes), THREE_COPIES, rule(FailureDomain::Host))
    }

    pub fn with(map: ClusterMap, layout: Layout, rule: Rule) -> Self {
        let map = apply(&map, map.osds().map(|osd| boot(osd.id.0)));
        let crush = Crush::partial(&map, layout, &rule).unwrap();
        let groups = crush.spread(PoolId(1), Generation(0), Term(0));
        let pool = Pool { shape: Shape::new(layout, rule), ..pool(groups) };
        Self::of(apply(&map, [Change::CreatePool(map.newborn(pool))]))
    }

    pub fn of(map: ClusterMap) -> Self {
        let mut rig = Self {
            map,
            helm: Helm::default(),
            data: Data::default(),
            moved_bytes: 0,
            moved_shards: 0,
        };
        rig.helm.repair(&rig.map, &rig.data);
        rig
    }

    pub fn fill(&mut self, seed: u64, objects: u64, size: impl Fn(u64) -> u64) {
        let hash = |n: u64| NameHash::of(&seed.to_le_bytes(), &n.to_le_bytes());
        self.data.objects = (0..objects).map(|n| (hash(n), size(n))).collect();
        self.data.objects.sort_unstable();
        for index in 1..self.data.objects.len() {
            self.data.objects[index].1 += self.data.objects[index - 1].1;
        }
    }

    pub fn change(&mut self, change: Change) {
        self.map = apply(&self.map, [change]);
    }

    pub fn edit(&mut self, osd: u32, edit: impl FnOnce(&mut Osd)) {
        let mut osd = self.map.osd(OsdId(osd)).unwrap().clone();
        edit(&mut osd);
        self.change(Change::SetOsd(osd));
    }

    pub fn down(&mut self, osds: &[u32]) {
        self.change(Change::MarkDown(osds.iter().copied().map(OsdId).collect()));
    }

    /// Adds a running OSD to a host, which may be new.
    pub fn add(&mut self, host: u32, size_gib: u64) -> OsdId {
        let id = OsdId(self.map.osds().last().unwrap().id.0 + 1);
        let node = fleet(host + 1, &[]).node(NodeId(host)).unwrap().clone();
        let osd = Osd::new(id, Uuid([0; 16]), node.id, DeviceClass::Ssd, size_gib << 30);
        self.map = apply(&self.map, [Change::SetNode(node), Change::SetOsd(osd), boot(id.0)]);
        id
    }

    /// Steers until there is nothing to change, with no data moving. Gives the number of batches.
    pub fn steer(&mut self) -> usize {
        for batches in 0..200 {
            let changes = self.helm.improve(&self.map, &self.data);
            if changes.is_empty() {
                return batches;
            }
            let before = self.map.clone();
            self.map = apply(&before, changes);
            self.check(&before);
        }
        panic!("steering never ends");
    }

    /// Makes every up target a member. False if there was none to make.
    pub fn recover(&mut self) -> bool {
        let mut assignments = Vec::new();
        for (pg, record) in self.map.pgs().filter(|(_, it)| self.map.is_up(it.primary_osd())) {
            let mut assignment = Assignment::of(pg, record);
            for (position, osd) in record.learners().filter(|it| self.map.is_up(it.1)) {
                assignment.members[usize::from(position.0)] = Some(osd);
                self.moved_bytes += self.data.totals(pg).1;
                self.moved_shards += 1;
            }
            assignments.extend((assignment.members != record.members).then_some(assignment));
        }
        let any = !assignments.is_empty();
        self.change(Change::Assign(assignments));
        any
    }

    /// Starts a conversion.
    pub fn convert(&mut self, layout: &str, rule: Rule) {
        let generation = Generation(self.pool().shape.generation.0 + 1);
        let shape = Shape { generation, ..Shape::new(layout.parse().unwrap(), rule) };
        self.change(Change::Reshape(PoolId(1), shape));
    }

    /// Hands over those of the groups with heirs that are `ready`. False if none has heirs.
    pub fn hand_over(&mut self, mut ready: impl FnMut() -> bool) -> bool {
        let converting = || self.map.pgs().filter(|(_, record)| !record.heirs.is_empty());
        let pgs: Vec<PgId> = converting().filter(|_| ready()).map(|(pg, _)| pg).collect();
        let any = converting().count() > 0;
        self.change(Change::HandOver(self.map.crown(&pgs)));
        any
    }

    pub fn pool(&self) -> &Pool {
        self.map.pool(PoolId(1)).unwrap()
    }

    pub fn settle(&mut self) {
        for _ in 0..20 {
            self.steer();
            if !self.recover() {
                return;
            }
        }
        panic!("the cluster never settles");
    }

    /// By targets.
    pub fn bytes(&self) -> BTreeMap<OsdId, u64> {
        self.tally(|pg| self.data.totals(pg).1)
    }

    /// By targets.
    pub fn shards(&self) -> BTreeMap<OsdId, u64> {
        self.tally(|_| 1)
    }

    fn tally(&self, measure: impl Fn(PgId) -> u64) -> BTreeMap<OsdId, u64> {
        let mut tally: BTreeMap<_, _> = self.map.osds().map(|osd| (osd.id, 0)).collect();
        for (pg, record) in self.map.pgs() {
            record.targets().for_each(|(_, osd)| *tally.get_mut(&osd).unwrap() += measure(pg));
        }
        tally
    }

    pub fn check_apart(&self, shape: &Shape, osds: &Members) {
        let domain = |osd: &Osd| match shape.rule.failure_domain {
            FailureDomain::Osd => osd.device.ok_or(osd.id.0),
            _ => Err(osd.node.0),
        };
        let osds: Vec<&Osd> = osds.iter().flatten().map(|&id| self.map.osd(id).unwrap()).collect();
        let domains: BTreeSet<_> = osds.iter().map(|osd| domain(osd)).collect();
        assert_eq!(domains.len(), osds.len(), "{osds:?}");
    }

    fn check(&self, before: &ClusterMap) {
        let mut changed = 0;
        for (pg, record) in self.map.pgs().filter(|(_, it)| it.term.0 == self.map.epoch().0) {
            let (parent, old) = before.locate(pg.pool, pg.start).unwrap();
            changed += usize::from(parent.start == pg.start);
            assert_eq!(record.members, old.members);
            assert!(record.targets().count() >= old.targets().count(), "{pg} was narrowed");
            self.check_apart(self.map.shape(pg).unwrap(), &record.target);
            self.check_apart(&self.pool().shape, &record.heirs);
        }
        assert!(changed <= BATCH_MAX);
    }
}
