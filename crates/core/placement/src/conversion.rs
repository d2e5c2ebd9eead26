//! How a pool goes from one shape to the next, group by group.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::{ClusterMap, DeltaError, OsdId, PgId, PgRecord, Pool, PoolId, Position, Shape, Term};

impl Shape {
    /// Whether a group of this shape takes on `other` just by moving its shards.
    pub fn is_kin(&self, other: &Self) -> bool {
        let cut = |it: &Self| (it.layout, it.stripe_unit_bytes, it.rule.failure_domain);
        cut(self) == cut(other)
    }

    pub(crate) fn follows(&self, former: &Self) -> bool {
        former.generation.0.checked_add(1) == Some(self.generation.0)
    }
}

impl ClusterMap {
    /// For each of these groups, which have heirs: the heir that should lead it, since it leads
    /// the least of the new shape for what it holds.
    pub fn crown(&self, pgs: &[PgId]) -> Vec<(PgId, Position)> {
        let mut excess: BTreeMap<(PoolId, OsdId), i64> = BTreeMap::new();
        let pools: BTreeSet<PoolId> = pgs.iter().map(|pg| pg.pool).collect();
        let hashes = |pg: PgId| (1i64 << 32) >> pg.depth;
        for pool in pools.into_iter().filter_map(|pool| self.pool(pool)) {
            for (pg, record) in pool.pgs_in(&pool.shape) {
                *excess.entry((pool.id, record.primary_osd())).or_default() += hashes(pg);
                let part = hashes(pg) / record.osds().count() as i64;
                record.osds().for_each(|(_, it)| *excess.entry((pool.id, it)).or_default() -= part);
            }
        }
        let crown = |&pg: &PgId| {
            let record = self.record(pg)?;
            for (_, osd) in record.heir_osds() {
                *excess.entry((pg.pool, osd)).or_default() -=
                    hashes(pg) / record.heirs.len() as i64;
            }
            let (position, osd) = record.heir_osds().min_by_key(|it| excess[&(pg.pool, it.1)])?;
            *excess.entry((pg.pool, osd)).or_default() += hashes(pg);
            Some((pg, position))
        };
        pgs.iter().filter_map(crown).collect()
    }

    pub(crate) fn reshape(&mut self, id: PoolId, shape: &Shape) -> Result<(), DeltaError> {
        let pool = self.pool(id).ok_or(DeltaError::UnknownPool(id))?;
        if !shape.is_valid() {
            return Err(DeltaError::BadLayout(id));
        }
        let old = &pool.shape;
        let only_moves = (shape.generation, shape.min_size) == (old.generation, old.min_size)
            && shape.is_kin(old);
        if pool.former.is_some() || !only_moves && !shape.follows(old) {
            return Err(DeltaError::BadConversion(id));
        }
        let pool = self.pool_mut(id);
        let old = std::mem::replace(&mut pool.shape, shape.clone());
        pool.former = (!only_moves).then_some(old);
        Ok(())
    }

    pub(crate) fn hand_over(&mut self, groups: &[(PgId, Position)]) -> Result<(), DeltaError> {
        let term = Term(self.epoch.0);
        for &(pg, primary) in groups {
            let old = self.record(pg).ok_or(DeltaError::UnknownGroup(pg))?;
            if old.heirs.is_empty() {
                return Err(DeltaError::BadRecord(pg, "has no heirs"));
            }
            let new = PgRecord::settled(pg.heir().generation, term, primary, old.heirs.clone());
            let new = PgRecord { emptied: old.emptied, ..new };
            self.check_record(&self.pools[&pg.pool], pg.heir(), &new)?;
            self.pool_mut(pg.pool).groups.replace(pg.start, new);
        }
        for id in groups.iter().map(|(pg, _)| pg.pool).collect::<BTreeSet<_>>() {
            let pool: &mut Pool = self.pool_mut(id);
            if pool.pgs().all(|(pg, _)| pg.generation == pool.shape.generation) {
                pool.former = None;
            }
        }
        let mut displaced = Arc::unwrap_or_clone(std::mem::take(&mut self.displaced));
        displaced.retain(|&(pg, _), _| {
            self.locate(pg.pool, pg.start).is_some_and(|it| it.0.generation == pg.generation)
        });
        self.displaced = Arc::new(displaced);
        Ok(())
    }
}
