//! Where the bytes of one object lie.

use std::ops::Range;

use shoal_placement::{Layout, NameHash, Position};

/// Bytes of one shard.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent {
    pub position: Position,
    pub range: Range<u64>,
}

/// An object's units go to its k data shards in turn. Shards are numbered from the first that has
/// data to the last that has parity, and the object's hash says at which position they start, so
/// that every member of a group holds its share of each kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Striping {
    pub(crate) k: usize,
    pub(crate) width: usize,
    unit: u64,
    first: usize,
}

impl Striping {
    /// The unit is a whole number of blocks.
    pub fn new(layout: Layout, unit_bytes: u32, object: NameHash) -> Self {
        let (k, width) = (layout.k.into(), layout.width());
        Self { k, width, unit: unit_bytes.into(), first: object.0 as usize % width }
    }

    /// How many shards give the object back.
    pub fn k(&self) -> usize {
        self.k
    }

    /// False for copies, each of which is the whole object.
    pub fn is_coded(&self) -> bool {
        self.k > 1
    }

    pub fn positions(&self) -> impl Iterator<Item = Position> + use<> {
        (0..self.width as u8).map(Position)
    }

    /// The length of the shard at `position` of an object of `size` bytes. Nothing is padded.
    pub fn length(&self, position: Position, size: u64) -> u64 {
        self.before(Some(self.shard(position)).filter(|shard| *shard < self.k).unwrap_or(0), size)
    }

    /// The length of the longest shards: the first, and those with parity.
    pub fn span(&self, size: u64) -> u64 {
        self.before(0, size)
    }

    /// The ranges of the object that an extent of a data shard holds, in order.
    pub fn origins(&self, extent: &Extent) -> impl Iterator<Item = Range<u64>> + use<> {
        self.runs(self.shard(extent.position), extent.range.clone())
    }

    /// The positions of the shards that hold data.
    pub fn data_positions(self) -> impl Iterator<Item = Position> {
        (0..self.k).map(move |shard| self.position(shard))
    }

    /// The rows of all the stripes that a range of the object touches.
    pub fn rows(&self, range: &Range<u64>) -> Range<u64> {
        let stripe = self.unit * self.k as u64;
        range.start / stripe * self.unit..range.end.div_ceil(stripe) * self.unit
    }

    pub(crate) fn shard(&self, position: Position) -> usize {
        (usize::from(position.0) + self.width - self.first) % self.width
    }

    pub(crate) fn position(&self, shard: usize) -> Position {
        Position(((shard + self.first) % self.width) as u8)
    }

    /// How many of the object's bytes before `offset` lie in a data shard.
    pub(crate) fn before(&self, shard: usize, offset: u64) -> u64 {
        let stripe = self.unit * self.k as u64;
        let within = (offset % stripe).saturating_sub(shard as u64 * self.unit);
        offset / stripe * self.unit + within.min(self.unit)
    }

    /// The part of a range of the object that lies in a data shard, as a range of that shard.
    pub(crate) fn part(&self, shard: usize, range: &Range<u64>) -> Range<u64> {
        self.before(shard, range.start)..self.before(shard, range.end)
    }

    /// The inverse of [`part`](Self::part): one range of the object for each unit.
    pub(crate) fn runs(
        &self,
        shard: usize,
        mut part: Range<u64>,
    ) -> impl Iterator<Item = Range<u64>> + use<> {
        let (unit, k) = (self.unit, self.k as u64);
        std::iter::from_fn(move || {
            let (row, within) = (part.start / unit, part.start % unit);
            let length = part.end.saturating_sub(part.start).min(unit - within);
            let start = (row * k + shard as u64) * unit + within;
            part.start += length;
            (length > 0).then_some(start..start + length)
        })
    }
}
