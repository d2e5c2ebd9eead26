//! Reading a range of an object from its shards.

use std::ops::Range;

use bytes::Bytes;
use shoal_io::Buffer;
use shoal_ops::limits::OBJECT_BYTES_MAX;
use shoal_placement::Position;

use crate::coding::Few;
use crate::{Extent, Striping};

/// The least that must be fetched for one range: the shards that hold it, or else k to decode from.
#[derive(Debug)]
pub struct Reading {
    striping: Striping,
    range: Range<u64>,
    extents: Few<Extent>,
    /// The data shards to decode. If there are any, all the extents are the same rows.
    missing: Few<Position>,
}

impl Reading {
    /// `None` if too few shards are present.
    pub fn new(
        striping: Striping,
        offset: u64,
        length: u64,
        is_present: impl Fn(Position) -> bool,
    ) -> Option<Self> {
        let range =
            offset.min(OBJECT_BYTES_MAX)..offset.saturating_add(length).min(OBJECT_BYTES_MAX);
        let extent = |shard| Extent {
            position: striping.position(shard),
            range: striping.part(shard, &range),
        };
        let mut extents: Few<_> =
            (0..striping.k).map(extent).filter(|extent| !extent.range.is_empty()).collect();
        let holders: Few<_> = extents.iter().map(|extent| extent.position).collect();
        let missing: Few<_> = holders.iter().copied().filter(|at| !is_present(*at)).collect();
        if !missing.is_empty() {
            let ranges = || extents.iter().map(|extent| &extent.range);
            let rows = ranges().map(|it| it.start).min()?..ranges().map(|it| it.end).max()?;
            let others = striping.positions().filter(|at| !holders.contains(at));
            let sources = holders.iter().copied().chain(others).filter(|at| is_present(*at));
            let sources = sources.map(|position| Extent { position, range: rows.clone() });
            extents = Some(sources.take(striping.k).collect::<Few<_>>())
                .filter(|sources| sources.len() == striping.k)?;
        }
        Some(Self { striping, range, extents, missing })
    }

    /// What to fetch. No two have the same position.
    pub fn extents(&self) -> &[Extent] {
        &self.extents
    }

    /// The bytes of the range that lie within an object of `size` bytes, from the bytes of each
    /// extent. `None` unless those are as long as that size makes them.
    pub fn assemble(&self, size: u64, fetched: impl IntoIterator<Item = Bytes>) -> Option<Bytes> {
        let Self { striping, extents, missing, .. } = self;
        let mut shards: Few<_> = extents.iter().map(|it| it.position).zip(fetched).collect();
        let fits = |(extent, (_, bytes)): (&Extent, &(Position, Bytes))| {
            let end = extent.range.end.min(striping.length(extent.position, size));
            bytes.len() as u64 == end.saturating_sub(extent.range.start)
        };
        if shards.len() < extents.len() || !extents.iter().zip(&shards).all(fits) {
            return None;
        }
        let range = self.range.start.min(size)..self.range.end.min(size);
        if range.is_empty() {
            return Some(Bytes::new());
        }
        if !missing.is_empty() {
            let rows = &extents[0].range;
            let length = rows.end.min(striping.span(size)).saturating_sub(rows.start);
            let decoded = striping.decode(&shards, missing, length as usize);
            shards.extend(missing.iter().copied().zip(decoded));
        }

        let length = (range.end - range.start) as usize;
        let mut whole = None;
        for (place, (position, bytes)) in shards.iter().enumerate() {
            let (shard, start) =
                (striping.shard(*position), extents.get(place).unwrap_or(&extents[0]).range.start);
            let part = if shard < striping.k { striping.part(shard, &range) } else { 0..0 };
            let mut from = part.start.saturating_sub(start) as usize;
            for run in striping.runs(shard, part) {
                let count = (run.end - run.start) as usize;
                if count == length {
                    return Some(bytes.slice(from..from + count));
                }
                let whole = whole.get_or_insert_with(|| Buffer::new(length));
                whole[(run.start - range.start) as usize..][..count]
                    .copy_from_slice(&bytes[from..from + count]);
                from += count;
            }
        }
        whole.map(Buffer::freeze)
    }
}
