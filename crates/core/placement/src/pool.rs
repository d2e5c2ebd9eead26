//! A pool: its shape, and its placement groups.

use std::ops::RangeInclusive;

use crate::{Generation, Groups, Layout, NameHash, PgId, PgRecord, PoolId, Rule};

/// The pool of the catalogs and tables: small, busy, and always in copies. It is found by this name.
pub const META_POOL: &str = "meta";
/// Where contents go unless another pool is named.
pub const DATA_POOL: &str = "data";

/// How a pool's objects are cut into shards, and where those may lie.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    pub generation: Generation,
    pub layout: Layout,
    /// How much of an object goes to one data shard, before the next. Copies have the default.
    pub stripe_unit_bytes: u32,
    /// No record shrinks below this many members.
    pub min_size: u8,
    pub rule: Rule,
}

impl Shape {
    /// One block, so that no shard of an object wastes more than that.
    pub const STRIPE_UNIT_BYTES_DEFAULT: u32 = 4 << 10;
    /// The powers of two among these.
    pub const STRIPE_UNITS_BYTES: RangeInclusive<u32> = 4 << 10..=256 << 10;

    /// Of a new pool, with the usual stripe unit and `min_size`.
    pub fn new(layout: Layout, rule: Rule) -> Self {
        Self {
            generation: Generation(0),
            layout,
            stripe_unit_bytes: Self::STRIPE_UNIT_BYTES_DEFAULT,
            min_size: layout.default_min_size(),
            rule,
        }
    }

    pub fn is_stripe_unit(bytes: u32) -> bool {
        bytes.is_power_of_two() && Self::STRIPE_UNITS_BYTES.contains(&bytes)
    }

    pub(crate) fn is_valid(&self) -> bool {
        let Layout { k, m } = self.layout;
        self.layout.is_valid()
            && (k..=k + m).contains(&self.min_size)
            && Self::is_stripe_unit(self.stripe_unit_bytes)
    }
}

/// What the store does to a pool's data as it is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compression {
    #[default]
    None = 0,
    Zstd = 1,
}

impl Compression {
    /// The inverse of `compression as u32`, which is what formats hold.
    pub fn from_code(code: u32) -> Option<Self> {
        [Self::None, Self::Zstd].into_iter().find(|it| *it as u32 == code)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pool {
    pub id: PoolId,
    pub name: String,
    /// What it is, or is being converted to.
    pub shape: Shape,
    /// The generation before, for as long as any group is of it.
    pub former: Option<Shape>,
    pub compression: Compression,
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

    /// Those of its placement groups that come after `pg`, which may be of any pool.
    pub fn pgs_after(&self, pg: Option<PgId>) -> impl Iterator<Item = (PgId, &PgRecord)> {
        let first =
            pg.filter(|pg| pg.pool == self.id).map_or(0, |pg| self.groups.index_of(pg.start));
        let end = if pg.is_some_and(|pg| pg.pool > self.id) { 0 } else { self.groups.count() };
        let place = |pg: PgId| (pg.pool, pg.start, pg.depth);
        let pgs = (first..end).map(|index| self.pg(index));
        pgs.skip_while(move |(id, _)| Some(place(*id)) <= pg.map(place))
    }

    /// The current shape, then the former if there is one.
    pub fn shapes(&self) -> impl Iterator<Item = &Shape> + Clone {
        std::iter::once(&self.shape).chain(&self.former)
    }

    /// The shape of one of its records.
    pub fn shape_of(&self, record: &PgRecord) -> &Shape {
        let former = self.former.as_ref().filter(|it| it.generation == record.generation);
        former.unwrap_or(&self.shape)
    }

    /// The placement groups that have one of its shapes, in hash order.
    pub(crate) fn pgs_in(
        &self,
        shape: &Shape,
    ) -> impl Iterator<Item = (PgId, &PgRecord)> + use<'_> {
        let generation = shape.generation;
        self.pgs().filter(move |(pg, _)| pg.generation == generation)
    }

    fn pg(&self, index: usize) -> (PgId, &PgRecord) {
        let ((start, depth), record) = (self.groups.range(index), self.groups.record(index));
        (PgId { pool: self.id, generation: record.generation, start, depth }, record)
    }
}
