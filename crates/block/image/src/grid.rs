//! How an image is cut into objects, and work over many of them.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use futures_util::{StreamExt, stream};
use shoal_client::{Namespace, limits};

use crate::Error;
use crate::view::Layer;

pub const OBJECT_BYTES_DEFAULT: u64 = 4 << 20;
const OBJECT_BYTES_MIN: u64 = 4096;
pub const SIZE_MAX: u64 = 1 << 50;
/// Of one read or write. A discard has no limit.
pub const REQUEST_BYTES_MAX: u64 = 256 << 20;
/// Above this, listing the objects that exist beats asking for each that might.
const PROBES_MAX: u64 = 2048;
const OBJECTS_IN_FLIGHT: usize = 16;

#[derive(Clone, Copy)]
pub(crate) struct Grid {
    pub object_bytes: u64,
}

/// The part of a request that falls in one object.
#[derive(Clone, Copy)]
pub(crate) struct Piece {
    pub index: u64,
    /// Where the object starts in the image.
    pub base: u64,
    pub offset: u64,
    pub length: u64,
}

impl Grid {
    pub fn new(object_bytes: u64) -> Result<Self, Error> {
        let allowed = OBJECT_BYTES_MIN..=limits::DATA_BYTES_MAX as u64;
        if !object_bytes.is_power_of_two() || !allowed.contains(&object_bytes) {
            return Err(Error::Invalid(format!(
                "an object size is a power of two from 4 KiB to 16 MiB, not {object_bytes} bytes"
            )));
        }
        Ok(Self { object_bytes })
    }

    pub fn indexes(self, range: &Range<u64>) -> Range<u64> {
        match range.is_empty() {
            true => 0..0,
            false => range.start / self.object_bytes..range.end.div_ceil(self.object_bytes),
        }
    }

    /// The object must meet the range.
    pub fn piece(self, index: u64, range: &Range<u64>) -> Piece {
        let base = index * self.object_bytes;
        let (start, end) = (range.start.max(base), range.end.min(base + self.object_bytes));
        Piece { index, base, offset: start - base, length: end - start }
    }

    pub fn pieces(self, range: Range<u64>) -> impl Iterator<Item = Piece> {
        self.indexes(&range).map(move |index| self.piece(index, &range))
    }

    /// The pieces of `range`, in order, perhaps without those whose object is in no layer.
    pub async fn candidates(
        self,
        layers: &[&[Layer]],
        range: Range<u64>,
    ) -> Result<impl ExactSizeIterator<Item = Piece> + use<>, Error> {
        let (wanted, mut indexes) = (self.indexes(&range), Vec::new());
        if wanted.end - wanted.start <= PROBES_MAX {
            indexes.extend(wanted);
        } else {
            for Layer { head, .. } in layers.iter().copied().flatten() {
                indexes.extend(list(head).await?.into_iter().filter(|it| wanted.contains(it)));
                indexes.sort_unstable();
                indexes.dedup();
            }
        }
        Ok(indexes.into_iter().map(move |index| self.piece(index, &range)))
    }
}

impl Piece {
    pub fn name(&self) -> [u8; 16] {
        object_name(self.index)
    }

    /// In the image.
    pub fn range(&self) -> Range<u64> {
        self.base + self.offset..self.base + self.offset + self.length
    }

    /// The part that lies in the image's first `limit` bytes, if any.
    pub fn within(self, limit: u64) -> Option<Self> {
        let length = self.length.min(limit.saturating_sub(self.range().start));
        (length > 0).then_some(Self { length, ..self })
    }
}

pub(crate) fn object_name(index: u64) -> [u8; 16] {
    std::array::from_fn(|place| b"0123456789abcdef"[(index >> (60 - 4 * place)) as usize & 15])
}

/// The indexes of the objects that exist now. No snapshot has one that is not among them.
pub(crate) async fn list(objects: &Namespace) -> Result<Vec<u64>, Error> {
    let (mut listing, mut indexes) = (objects.list(), Vec::new());
    while let Some(names) = listing.next_page().await? {
        let index = |name: &[u8]| u64::from_str_radix(str::from_utf8(name).ok()?, 16).ok();
        indexes.extend(names.iter().filter_map(|name| index(name)));
    }
    Ok(indexes)
}

/// Runs several at a time. After an error it starts no more, but lets the others end, since a write
/// that is dropped leaves its outcome in doubt.
pub(crate) async fn for_each<T>(
    items: impl IntoIterator<Item = T>,
    work: impl AsyncFn(T) -> Result<(), Error>,
) -> Result<(), Error> {
    let (has_failed, outcome) = (Cell::new(false), RefCell::new(Ok(())));
    let items = items.into_iter().take_while(|_| !has_failed.get());
    let run = async |item| {
        if let Err(error) = work(item).await
            && !has_failed.replace(true)
        {
            *outcome.borrow_mut() = Err(error);
        }
    };
    stream::iter(items).for_each_concurrent(OBJECTS_IN_FLIGHT, run).await;
    outcome.into_inner()
}

/// What is left of `data` without those blocks of `block_bytes` that are all zeros.
pub fn data_runs(data: &[u8], block_bytes: usize) -> Vec<Range<usize>> {
    const ZEROS: [u8; 1024] = [0; 1024];
    let mut runs: Vec<Range<usize>> = Vec::new();
    for (block, start) in data.chunks(block_bytes).zip((0..).step_by(block_bytes)) {
        if block.chunks(ZEROS.len()).all(|part| *part == ZEROS[..part.len()]) {
            continue;
        }
        match runs.last_mut() {
            Some(last) if last.end == start => last.end += block.len(),
            _ => runs.push(start..start + block.len()),
        }
    }
    runs
}

/// Sorts ranges, and joins those that touch.
pub(crate) fn merged(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.retain(|range| !range.is_empty());
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        if touches {
            last.end = last.end.max(next.end);
        }
        touches
    });
    ranges
}
