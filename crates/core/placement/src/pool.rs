//! A pool: a layout, a rule for placing it, and its placement groups.

use crate::{DeviceClass, Generation, Groups, Layout, NameHash, Osd, PgId, PgRecord, PoolId};

/// What no two members of a placement group share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureDomain {
    Osd = 1,
    Host = 2,
    Rack = 3,
}

impl FailureDomain {
    /// The inverse of `domain as u32`, which is what formats hold.
    pub fn from_code(code: u32) -> Option<Self> {
        [Self::Osd, Self::Host, Self::Rack].into_iter().find(|domain| *domain as u32 == code)
    }
}

/// Which OSDs a pool may use, and how it spreads over them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    pub failure_domain: FailureDomain,
    /// Any class, if none.
    pub class: Option<DeviceClass>,
}

impl Rule {
    /// Whether `osd` is in, has weight and is of the class.
    pub fn admits(self, osd: &Osd) -> bool {
        osd.is_in() && osd.weight > 0 && self.class.is_none_or(|class| class == osd.class)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pool {
    pub id: PoolId,
    pub name: String,
    pub layout: Layout,
    pub generation: Generation,
    /// No record shrinks below this many members.
    pub min_size: u8,
    pub rule: Rule,
    pub groups: Groups,
}

impl Pool {
    /// The placement group that holds `hash`.
    pub fn locate(&self, hash: NameHash) -> (PgId, &PgRecord) {
        self.pg(self.groups.index_of(hash))
    }

    /// Every placement group, in hash order.
    pub fn pgs(&self) -> impl ExactSizeIterator<Item = (PgId, &PgRecord)> {
        (0..self.groups.count()).map(|index| self.pg(index))
    }

    /// Those of its placement groups whose ids come after `pg`, which may be of any pool.
    pub fn pgs_after(&self, pg: Option<PgId>) -> impl Iterator<Item = (PgId, &PgRecord)> {
        let first =
            pg.filter(|pg| pg.pool == self.id).map_or(0, |pg| self.groups.index_of(pg.start));
        let end = if pg.is_some_and(|pg| pg.pool > self.id) { 0 } else { self.groups.count() };
        (first..end).map(|index| self.pg(index)).skip_while(move |(id, _)| Some(*id) <= pg)
    }

    fn pg(&self, index: usize) -> (PgId, &PgRecord) {
        let (start, depth) = self.groups.range(index);
        let id = PgId { pool: self.id, generation: self.generation, start, depth };
        (id, self.groups.record(index))
    }
}
