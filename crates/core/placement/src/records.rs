//! How records change. Every change gives a new term, and ends with the rule for down members.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::{
    ClusterMap, DeltaError, Epoch, Layout, Members, NodeId, Osd, OsdId, PgId, PgRecord, Pool,
    PoolId, Position, Term,
};

/// What a record is to become.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub pg: PgId,
    /// Unless this is an up member, the primary stays where it is if it can.
    pub primary: Option<Position>,
    pub members: Members,
    pub target: Members,
}

impl Assignment {
    /// Changes nothing but the term.
    pub fn of(pg: PgId, record: &PgRecord) -> Self {
        Self { pg, primary: None, members: record.members.clone(), target: record.target.clone() }
    }
}

/// Begins new terms, for the span of one change.
struct Succession {
    osds: Arc<BTreeMap<OsdId, Osd>>,
    term: Term,
    /// How many groups each OSD has taken over.
    inherited: BTreeMap<OsdId, u32>,
}

impl Succession {
    fn new(map: &ClusterMap) -> Self {
        Self { osds: map.osds.clone(), term: Term(map.epoch.0), inherited: BTreeMap::new() }
    }

    /// The first of `wishes` that is an up member becomes the primary.
    fn begin(&mut self, record: &mut PgRecord, min_size: u8, wishes: &[Option<Position>]) {
        let is_up = |osd: &OsdId| self.osds.get(osd).is_some_and(|osd| osd.is_up);
        record.term = self.term;
        if record.members.iter().flatten().filter(|osd| is_up(osd)).count() >= min_size.into() {
            record.members.iter_mut().for_each(|member| *member = member.filter(is_up));
        }
        let wished = || wishes.iter().flatten().filter_map(|&at| Some((at, record.member(at)?)));
        let heir = || {
            let up = record.osds().filter(|(_, osd)| is_up(osd));
            let heir = up.min_by_key(|(_, osd)| self.inherited.get(osd).copied())?;
            *self.inherited.entry(heir.1).or_default() += 1;
            Some(heir)
        };
        let primary = wished().find(|(_, osd)| is_up(osd)).or_else(heir);
        let primary = primary.or_else(|| wished().next_back()).or_else(|| record.osds().next());
        if let Some((position, _)) = primary {
            record.primary = position;
        }
    }
}

impl ClusterMap {
    /// Begins a term in each group that has one of `osds` as a member.
    pub(crate) fn renew_groups_of(&mut self, osds: &BTreeSet<OsdId>) {
        let mut succession = Succession::new(self);
        for pool in self.pools.values_mut() {
            let Pool { groups, min_size, .. } = Arc::make_mut(pool);
            groups.update(
                |record| record.osds().any(|(_, osd)| osds.contains(&osd)),
                |record| succession.begin(record, *min_size, &[Some(record.primary)]),
            );
        }
    }

    /// Begins a term in every group of a pool.
    pub(crate) fn renew_pool(&self, pool: &mut Pool) {
        let mut succession = Succession::new(self);
        let begin = |it: &mut PgRecord| succession.begin(it, pool.min_size, &[Some(it.primary)]);
        pool.groups.update(|_| true, begin);
    }

    /// The map with which `monitor` carries on alone: of a much later `epoch`, and with a new term
    /// in every group. No delta leads to it.
    pub fn leap(&self, epoch: Epoch, monitor: NodeId) -> Self {
        assert!(epoch > self.epoch && self.node(monitor).is_some());
        let mut next =
            Self { epoch, leapt_from: self.epoch, monitors: [monitor].into(), ..self.clone() };
        next.renew_groups_of(&self.osds.keys().copied().collect());
        next
    }

    /// The pool as it should be created in the next epoch: without its down members, wherever
    /// `min_size` allows.
    pub fn newborn(&self, mut pool: Pool) -> Pool {
        Self { epoch: self.next_epoch(), ..self.clone() }.renew_pool(&mut pool);
        pool
    }

    pub(crate) fn assign(&mut self, assignments: &[Assignment]) -> Result<(), DeltaError> {
        let mut succession = Succession::new(self);
        for Assignment { pg, primary, members, target } in assignments {
            let old = self.record(*pg).ok_or(DeltaError::UnknownGroup(*pg))?;
            let Pool { layout, min_size, .. } = *self.pools[&pg.pool];
            let (members, target) = (members.clone(), target.clone());
            let mut new = PgRecord { members, target, ..*old };
            self.check_osds(*pg, layout, &new)?;
            let incumbent = new.position_of(old.primary_osd());
            succession.begin(&mut new, min_size, &[*primary, incumbent]);
            self.check_record(*pg, layout, &new)?;
            self.pool_mut(pg.pool).groups.replace(pg.start, new);
        }
        Ok(())
    }

    pub(crate) fn split(&mut self, parents: &[PgId]) -> Result<(), DeltaError> {
        let mut starts: BTreeMap<PoolId, BTreeSet<_>> = BTreeMap::new();
        for &pg in parents {
            self.record(pg).ok_or(DeltaError::UnknownGroup(pg))?;
            if pg.depth == 32 {
                return Err(DeltaError::BadRecord(pg, "is too narrow to split"));
            }
            starts.entry(pg.pool).or_default().insert(pg.start);
        }
        let term = Term(self.epoch.0);
        for (pool, starts) in starts {
            self.pool_mut(pool).groups.split(&starts, term);
        }
        Ok(())
    }

    fn pool_mut(&mut self, pool: PoolId) -> &mut Pool {
        Arc::make_mut(self.pools.get_mut(&pool).expect("the pool of a known group"))
    }

    pub(crate) fn check_record(
        &self,
        pg: PgId,
        layout: Layout,
        record: &PgRecord,
    ) -> Result<(), DeltaError> {
        self.check_osds(pg, layout, record)?;
        if record.member(record.primary).is_none() {
            return Err(DeltaError::BadRecord(pg, "has no primary"));
        }
        if record.term.0 > self.epoch.0 {
            return Err(DeltaError::BadRecord(pg, "has a term beyond the map's epoch"));
        }
        Ok(())
    }

    fn check_osds(&self, pg: PgId, layout: Layout, record: &PgRecord) -> Result<(), DeltaError> {
        if [record.members.len(), record.target.len()] != [layout.width(); 2] {
            return Err(DeltaError::BadRecord(pg, "is not as wide as its layout"));
        }
        for (position, osd) in record.osds().chain(record.targets()) {
            self.osd(osd).ok_or(DeltaError::UnknownOsd(osd))?;
            let elsewhere = |found: Option<Position>| found.is_some_and(|found| found != position);
            if elsewhere(record.position_of(osd)) || elsewhere(record.target_position_of(osd)) {
                return Err(DeltaError::BadRecord(pg, "names an OSD twice"));
            }
        }
        Ok(())
    }
}
