//! An object in bounded pieces: reading one, summing it up, and saving what is left of a damaged one.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use shoal_erasure::{Striping, fold};
use shoal_io::BLOCK_BYTES;
use shoal_ops::{Answer, Edit, KeyRange, ObjectName, Query, Refusal, Stat, limits};
use shoal_placement::Position;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::message::{Digest, Place};
use super::remote::Remote;
use crate::tenure::Setback;

pub(super) const DATA_BYTES: u64 = 1 << 20;
/// A disk may fail a read and then manage it.
pub(crate) const READ_ATTEMPTS: u32 = 3;
const BLOCK: u64 = BLOCK_BYTES as u64;
/// What a pair takes on its way beyond its key and value: as an answer, an edit and an operation.
const PAIR_OVERHEAD_BYTES: u64 = 256;

/// Some of one shard's data and a page of its pairs, all of one version.
pub(super) struct Chunk {
    pub stat: Stat,
    /// Of the shard.
    length: u64,
    /// The same for all shards, so some may end before these do.
    rows: Range<u64>,
    /// Only the first chunk has them.
    attributes: Vec<(Bytes, Bytes)>,
    pairs: Vec<(Bytes, Bytes)>,
    data: Bytes,
    pub next: Option<Place>,
}

/// The blocks of a chunk that could be read, by offset.
pub(super) type Blocks = BTreeMap<u64, Bytes>;

/// About how much memory a chunk of such an object takes.
pub(super) fn weight(stat: &Stat, chunk_bytes: u64) -> u64 {
    stat.size.min(chunk_bytes)
        + stat.pair_bytes.min(limits::PAGE_BYTES_MAX as u64)
        + stat.pair_count.min(limits::OPERATIONS_MAX as u64) * PAIR_OVERHEAD_BYTES
}

impl Chunk {
    /// `None` if the object is absent.
    pub async fn read(
        from: &Remote<'_>,
        object: &ObjectName,
        place: &Place,
    ) -> Result<Option<Self>, Setback> {
        Self::read_up_to(from, object, place, DATA_BYTES).await
    }

    pub async fn read_metadata(
        from: &Remote<'_>,
        object: &ObjectName,
        place: &Place,
    ) -> Result<Option<Self>, Setback> {
        Self::read_up_to(from, object, place, 0).await
    }

    async fn read_up_to(
        from: &Remote<'_>,
        object: &ObjectName,
        place: &Place,
        length: u64,
    ) -> Result<Option<Self>, Setback> {
        let answers = match from.read(object, &Self::queries(place, length)).await {
            Err(Setback::Refused(Refusal::NotFound)) => return Ok(None),
            answers => answers?,
        };
        let striping = from.tenure.striping(object)?;
        let chunk = Self::new(place, answers, DATA_BYTES, |size| striping.span(size));
        Ok(Some(chunk.for_position(&striping, from.seat.position)))
    }

    pub fn queries(place: &Place, length: u64) -> [Query; 4] {
        let range = KeyRange { start: place.key.clone(), end: None };
        let limit = if place.is_past_pairs { 0 } else { limits::OPERATIONS_MAX as u32 };
        let data = Query::Data { offset: place.offset, length };
        [Query::Stat, data, Query::Pairs { range, limit }, Query::Attributes]
    }

    /// From answers to [`queries`](Self::queries) that are of the object itself, not of a shard.
    pub fn of_object(place: &Place, answers: Vec<Answer>, length: u64) -> Self {
        Self::new(place, answers, length, |size| size)
    }

    fn new(place: &Place, answers: Vec<Answer>, step: u64, span: impl Fn(u64) -> u64) -> Self {
        let Ok(
            [Answer::Stat(stat), Answer::Data(data), Answer::Page(page), Answer::Page(attributes)],
        ) = <[Answer; 4]>::try_from(answers)
        else {
            unreachable!("answers fit their queries")
        };
        let last = page.pairs.last().filter(|_| page.more);
        let key = last.map(|(key, _)| KeyRange::default().after(key).start);
        let (offset, end, length) =
            (place.offset, place.offset.saturating_add(step), span(stat.size));
        let next = (end < length || key.is_some()).then(|| Place {
            offset: end,
            is_past_pairs: key.is_none(),
            key: key.unwrap_or_default(),
        });
        let attributes = if offset == 0 { attributes.pairs } else { Vec::new() };
        let rows = offset..end.min(length).max(offset);
        Self { stat, length, rows, attributes, pairs: page.pairs, data, next }
    }

    /// With the length of the shard at `position`. The data stays as it is.
    pub fn for_position(self, striping: &Striping, position: Position) -> Self {
        Self { length: striping.length(position, self.stat.size), ..self }
    }

    pub fn rows(&self) -> Range<u64> {
        self.rows.clone()
    }

    /// Edits that add this chunk to those before it. The first one starts the object afresh.
    pub fn into_edits(self) -> Vec<Edit> {
        let start = [Edit::Delete, Edit::Truncate(self.length)]
            .into_iter()
            .filter(|_| self.rows.start == 0);
        let attributes =
            self.attributes.into_iter().map(|(name, value)| Edit::SetAttribute { name, value });
        let pairs = self.pairs.into_iter().map(|(key, value)| Edit::SetPair { key, value });
        let writes = overwrite(self.rows.start, &self.data)
            .into_iter()
            .filter(|edit| matches!(edit, Edit::Write { .. }));
        start.chain(attributes).chain(writes).chain(pairs).collect()
    }

    /// Edits that put this chunk's data in place of whatever is there.
    pub fn data_edits(&self) -> Vec<Edit> {
        overwrite(self.rows.start, &self.data)
    }

    /// The offset and length of each block that this chunk spans.
    pub fn blocks(&self) -> impl Iterator<Item = (u64, u64)> + use<> {
        let end = self.rows.end;
        self.rows().step_by(BLOCK_BYTES).map(move |offset| (offset, BLOCK.min(end - offset)))
    }

    /// Adds the blocks that `from` can read, and `found` lacks. It halves each range that fails.
    pub async fn salvage(
        &self,
        from: &Remote<'_>,
        object: &ObjectName,
        found: &mut Blocks,
    ) -> Result<(), Setback> {
        let blocks: Vec<_> = self.blocks().collect();
        let (mut ranges, mut failures) = (vec![&blocks[..]], BTreeMap::new());
        while let Some(range) = ranges.pop() {
            if range.iter().all(|(offset, _)| found.contains_key(offset)) {
                continue;
            }
            let (offset, length) = (range[0].0, range.iter().map(|(_, length)| length).sum());
            match from.read(object, &[Query::Stat, Query::Data { offset, length }]).await.as_deref()
            {
                Ok([Answer::Stat(stat), Answer::Data(data)])
                    if *stat == self.stat && data.len() as u64 == length =>
                {
                    let pieces = data.chunks(BLOCK_BYTES).map(|block| data.slice_ref(block));
                    found.extend(range.iter().map(|(offset, _)| *offset).zip(pieces));
                }
                Ok(_) => {
                    return Err(Setback::Failed(format!("{object} changed while it was read")));
                }
                Err(Setback::Refused(Refusal::Damaged(_))) if range.len() == 1 => {
                    let failures =
                        failures.entry(offset).and_modify(|count| *count += 1).or_insert(1);
                    ranges.extend((*failures < READ_ATTEMPTS).then_some(range));
                }
                Err(Setback::Refused(Refusal::Damaged(_))) => {
                    ranges.extend(<[_; 2]>::from(range.split_at(range.len() / 2)))
                }
                Err(setback) => return Err(setback.clone()),
            }
        }
        Ok(())
    }
}

/// Writes for the runs of blocks that hold something, and holes for the rest.
pub(crate) fn overwrite(offset: u64, data: &Bytes) -> Vec<Edit> {
    let blank: Vec<bool> =
        data.chunks(BLOCK_BYTES).map(|block| *block == [0; BLOCK_BYTES][..block.len()]).collect();
    let mut start = 0;
    let edit = |run: &[bool]| {
        let range = start..data.len().min(start + run.len() * BLOCK_BYTES);
        let offset = offset + std::mem::replace(&mut start, range.end) as u64;
        match run[0] {
            true => Edit::Zero { offset, length: range.len() as u64 },
            false => Edit::Write { offset, data: data.slice(range) },
        }
    };
    blank.chunk_by(|a, b| a == b).map(edit).collect()
}

/// Reads a chunk, which verifies its checksums, and sums it up for comparing.
pub(super) async fn digest(
    from: &Remote<'_>,
    object: &ObjectName,
    place: &Place,
) -> Result<Digest, Setback> {
    let (chunk, is_whole) = match Chunk::read(from, object, place).await {
        Err(Setback::Refused(Refusal::Damaged(_))) => {
            (Chunk::read_metadata(from, object, place).await, false)
        }
        chunk => (chunk, true),
    };
    let chunk = match chunk {
        Ok(Some(chunk)) => chunk,
        Ok(None) => return Ok(Digest::new(None, 0, Some(0), None)),
        Err(Setback::Refused(Refusal::Damaged(_))) => {
            let is_lost = from.tenure.osd.store.is_lost(from.tenure.shard, object).await;
            return Ok(if is_lost { Digest::lost() } else { Digest::default() });
        }
        Err(setback) => return Err(setback),
    };
    let mut metadata = Xxh3::new();
    for list in [&chunk.attributes, &chunk.pairs] {
        metadata.update(&(list.len() as u64).to_le_bytes());
        for bytes in list.iter().flat_map(|(key, value)| [key, value]) {
            metadata.update(&(bytes.len() as u64).to_le_bytes());
            metadata.update(bytes);
        }
    }
    let sum = if from.tenure.striping(object)?.is_coded() { fold } else { xxh3_64 };
    let data = is_whole.then(|| sum(&chunk.data));
    Ok(Digest::new(Some(chunk.stat), metadata.digest(), data, chunk.next))
}
