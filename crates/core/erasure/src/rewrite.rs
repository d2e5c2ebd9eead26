//! Turns edits of an object into absolute edits of each of its shards.
//!
//! Every shard's list has the same form: what is *common* to all (a deletion, attributes, pairs,
//! and rows that become holes), one [`Edit::Truncate`], and then its bytes in the *recoded* rows.
//! So the lists of any k shards tell what the others must have been.

use std::ops::Range;

use bytes::Bytes;
use shoal_io::Buffer;
use shoal_ops::canvas::{Canvas, Stroke};
use shoal_ops::{Edit, Refusal, limits};
use shoal_placement::Position;

use crate::coding::{Few, padded};
use crate::{BLOCK, Extent, Striping};

/// Each is a piece of data in some shard's message.
const PLACES_MAX: usize = 2048;

/// New bytes in one data shard; `None` is zeros.
struct Patch {
    range: Range<u64>,
    data: Option<Bytes>,
}

/// Whole rows in which the edits treat each data shard alike. The sets are bits, by shard number.
struct Band {
    rows: Range<u64>,
    touched: u32,
    /// The shards whose old bytes are fetched. With parity among them, the band is a delta.
    sources: u32,
}

pub struct Rewrite {
    striping: Striping,
    /// `None` if the edits need no coding: they delete or share all, or the shards are copies.
    size: Option<u64>,
    common: Vec<Edit>,
    /// For each data shard, in order.
    patches: Few<Vec<Patch>>,
    bands: Vec<Band>,
}

fn members(set: u32) -> impl Iterator<Item = usize> {
    (0..u32::BITS as usize - set.leading_zeros() as usize).filter(move |at| set >> at & 1 == 1)
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    let start = a.start.max(b.start);
    start..a.end.min(b.end).max(start)
}

fn length(range: &Range<u64>) -> u64 {
    range.end - range.start
}

fn zero(range: &Range<u64>) -> Edit {
    Edit::Zero { offset: range.start, length: length(range) }
}

impl Rewrite {
    /// Plans for the fewest fetches, and avoids shards that are not present. Parity that is not
    /// present is never fetched. The edits are a client's, so none is an [`Edit::Lose`].
    pub fn new(
        striping: Striping,
        old_size: u64,
        edits: &[Edit],
        is_present: impl Fn(Position) -> bool,
    ) -> Result<Self, Refusal> {
        let mut this =
            Self { striping, size: None, common: Vec::new(), patches: Few::new(), bands: vec![] };
        let deletion = edits.iter().rposition(|edit| *edit == Edit::Delete);
        let edits = &edits[deletion.unwrap_or(0)..];
        if !striping.is_coded() || matches!(edits, [Edit::Delete | Edit::Share(_)]) {
            return Ok(Self { common: edits.to_vec(), ..this });
        }
        let old_size = if deletion.is_some() { 0 } else { old_size };
        this.common.extend(edits.iter().filter(|edit| !edit.is_of_data()).cloned());

        let canvas = Canvas::new(old_size, edits);
        this.size = Some(canvas.size);
        this.patches = (0..striping.k).map(|_| Vec::new()).collect();
        canvas.into_strokes().for_each(|(offset, stroke)| this.scatter(offset, &stroke));
        let absent = (0..striping.width).filter(|shard| !is_present(striping.position(*shard)));
        this.cut_bands(old_size, absent.map(|shard| 1 << shard).sum());

        let each = |count: fn(&Band) -> u32| {
            this.bands.iter().map(|it| length(&it.rows) as usize * count(it) as usize).sum()
        };
        let what = "in an erasure-coded pool, the number of separate places written";
        let places = this.patches.iter().map(Vec::len).fold(this.bands.len(), Ord::max);
        limits::at_most(what, places, PLACES_MAX)?;
        let what = "in an erasure-coded pool, the size of the stripes written in part";
        let bytes = usize::max(each(|_| 1), each(|band| band.sources.count_ones()));
        limits::at_most(what, bytes, limits::DATA_BYTES_MAX)?;
        Ok(this)
    }

    fn scatter(&mut self, offset: u64, stroke: &Stroke) {
        let whole = offset..offset + stroke.len();
        let within = |run: Range<u64>| (run.start - offset) as usize..(run.end - offset) as usize;
        for (shard, patches) in self.patches.iter_mut().enumerate() {
            let range = self.striping.part(shard, &whole);
            let mut runs = self.striping.runs(shard, range.clone()).map(within).peekable();
            let Some(first) = runs.peek().cloned() else { continue };
            let data = match stroke {
                Stroke::Data(data) if first.len() as u64 == length(&range) => {
                    Some(data.slice(first))
                }
                Stroke::Data(data) => {
                    let (mut buffer, mut at) = (Buffer::new(length(&range) as usize), 0);
                    for run in runs {
                        buffer[at..][..run.len()].copy_from_slice(&data[run.clone()]);
                        at += run.len();
                    }
                    Some(buffer.freeze())
                }
                Stroke::Zeros(_) | Stroke::Lost(_) => None,
            };
            patches.push(Patch { range, data });
        }
    }

    fn patches_in(&self, shard: usize, rows: &Range<u64>) -> &[Patch] {
        let all = &self.patches[shard];
        let rest = &all[all.partition_point(|patch| patch.range.end <= rows.start)..];
        &rest[..rest.partition_point(|patch| patch.range.start < rows.end)]
    }

    fn cut_bands(&mut self, old_size: u64, absent: u32) {
        let Striping { k, width, .. } = self.striping;
        let old_ends: Few<u64> = (0..k).map(|at| self.striping.before(at, old_size)).collect();
        let edges = self.patches.iter().flatten().flat_map(|it| [it.range.start, it.range.end]);
        let edges = edges.chain(old_ends.iter().copied());
        let mut cuts: Vec<_> =
            edges.flat_map(|edge| [edge - edge % BLOCK, edge.next_multiple_of(BLOCK)]).collect();
        cuts.sort_unstable();
        cuts.dedup();

        let parity = (1 << width) - (1 << k);
        for rows in cuts.windows(2).map(|cut| cut[0]..cut[1]) {
            // The shards that had bytes here, and those of which some bytes stay.
            let (mut touched, mut filled, mut kept, mut has_data) = (0, 0, 0, false);
            for (shard, old_end) in old_ends.iter().enumerate() {
                let (old, patches) =
                    (overlap(&rows, &(0..*old_end)), self.patches_in(shard, &rows));
                let covered: u64 = patches.iter().map(|it| length(&overlap(&it.range, &old))).sum();
                touched |= u32::from(!patches.is_empty()) << shard;
                filled |= u32::from(!old.is_empty()) << shard;
                kept |= u32::from(covered < length(&old)) << shard;
                has_data |= patches.iter().any(|patch| patch.data.is_some());
            }
            if touched != 0 && (has_data || kept != 0) {
                let cost = |set: u32| (set & absent != 0, set.count_ones());
                let delta = touched & filled | parity;
                let is_delta = delta & absent == 0 && cost(delta) < cost(kept);
                self.bands.push(Band {
                    rows,
                    touched,
                    sources: if is_delta { delta } else { kept },
                });
            } else if touched & filled != 0 {
                match self.common.last_mut() {
                    Some(Edit::Zero { offset, length }) if *offset + *length == rows.start => {
                        *length = rows.end - *offset;
                    }
                    _ => self.common.push(zero(&rows)),
                }
            }
        }
    }

    /// The memory for old bytes and parity, beyond what is in proportion to the data written.
    pub fn overhead_bytes(&self) -> u64 {
        let m = (self.striping.width - self.striping.k) as u32;
        let each = |band: &Band| length(&band.rows) * u64::from(band.sources.count_ones() + m);
        let data = self.patches.iter().flatten().filter(|patch| patch.data.is_some());
        let data: u64 = data.map(|patch| length(&patch.range)).sum();
        let in_proportion = data * u64::from(m) / self.striping.k as u64;
        self.bands.iter().map(each).sum::<u64>().saturating_sub(in_proportion)
    }

    /// The rows whose old bytes are needed, and of which shards.
    pub fn wants(&self) -> impl Iterator<Item = (Range<u64>, Vec<Position>)> {
        let positions = |set| members(set).map(|shard| self.striping.position(shard)).collect();
        let partial = self.bands.iter().filter(|band| band.sources != 0);
        partial.map(move |band| (band.rows.clone(), positions(band.sources)))
    }

    /// The same, as one extent for each shard.
    pub fn wanted_extents(&self) -> impl Iterator<Item = Extent> {
        self.wants().flat_map(|(range, positions)| {
            positions.into_iter().map(move |position| Extent { position, range: range.clone() })
        })
    }

    /// Each position's edits. `old` has what was wanted, in order; short where a shard ended.
    pub fn finish(self, old: impl IntoIterator<Item = Bytes>) -> Vec<Vec<Edit>> {
        let (striping, mut old) = (self.striping, old.into_iter());
        let mut edits = vec![self.common.clone(); striping.width];
        let Some(size) = self.size else { return edits };
        for (position, edits) in striping.positions().zip(&mut edits) {
            edits.push(Edit::Truncate(striping.length(position, size)));
        }
        let mut push = |shard, edit| edits[usize::from(striping.position(shard).0)].push(edit);
        for (shard, patches) in self.patches.iter().enumerate() {
            for Patch { range, data } in patches {
                if let Some(data) = data {
                    push(shard, Edit::Write { offset: range.start, data: data.clone() });
                }
            }
        }
        for band in &self.bands {
            for shard in members(band.touched) {
                let holes =
                    self.patches_in(shard, &band.rows).iter().filter(|it| it.data.is_none());
                holes.for_each(|hole| push(shard, zero(&overlap(&hole.range, &band.rows))));
            }
            let rows = overlap(&band.rows, &(0..striping.span(size)));
            for (shard, mut parity) in (striping.k..).zip(self.parity(band, &mut old)) {
                parity.truncate(length(&rows) as usize);
                let edit = match parity.iter().all(|byte| *byte == 0) {
                    true => zero(&band.rows),
                    false => Edit::Write { offset: rows.start, data: parity.freeze() },
                };
                push(shard, edit);
            }
        }
        edits
    }

    fn parity(&self, band: &Band, fetched: &mut impl Iterator<Item = Bytes>) -> Few<Buffer> {
        let (Striping { k, width, .. }, count) = (self.striping, length(&band.rows) as usize);
        let fetch = |shard: usize| match band.sources >> shard & 1 {
            1 => fetched.next().expect("all that was wanted is given"),
            _ => Bytes::new(),
        };
        let old: Few<Bytes> = (0..width).map(fetch).collect();
        if band.sources >> k == 0 {
            let new: Few<_> = (0..k).map(|at| self.patched(at, &band.rows, &old[at])).collect();
            return self.striping.encode(&new);
        }
        let mut parity: Few<_> = old[k..].iter().map(|old| padded(old, count)).collect();
        for shard in members(band.touched) {
            self.striping.toggle(shard, &padded(&old[shard], count), &mut parity);
            self.striping.toggle(shard, &self.patched(shard, &band.rows, &old[shard]), &mut parity);
        }
        parity
    }

    /// The new bytes of a data shard in some rows.
    fn patched(&self, shard: usize, rows: &Range<u64>, old: &Bytes) -> Bytes {
        let from = |start: u64, range: &Range<u64>| {
            (range.start - start) as usize..(range.end - start) as usize
        };
        match self.patches_in(shard, rows) {
            [] if old.len() as u64 == length(rows) => old.clone(),
            [Patch { range, data: Some(data) }] if overlap(range, rows) == *rows => {
                data.slice(from(range.start, rows))
            }
            patches => {
                let mut new = padded(old, length(rows) as usize);
                for Patch { range, data } in patches {
                    let both = overlap(range, rows);
                    let into = &mut new[from(rows.start, &both)];
                    match data {
                        Some(data) => into.copy_from_slice(&data[from(range.start, &both)]),
                        None => into.fill(0),
                    }
                }
                new.freeze()
            }
        }
    }
}

/// The part of one shard's edits that every shard has.
pub fn common_edits(edits: &[Edit]) -> &[Edit] {
    let end = edits.iter().position(|edit| matches!(edit, Edit::Truncate(_)));
    &edits[..end.unwrap_or(edits.len())]
}

/// From the edits of any k shards: the rows outside which no shard has more than the common edits.
pub fn recoded_rows<'a>(shards: impl IntoIterator<Item = &'a [Edit]>) -> Vec<Range<u64>> {
    let own = shards.into_iter().flat_map(|edits| &edits[common_edits(edits).len()..]);
    let ranges = own.filter_map(|edit| match edit {
        Edit::Write { offset, data } => Some((*offset, data.len() as u64)),
        Edit::Zero { offset, length } | Edit::Lose { offset, length } => Some((*offset, *length)),
        _ => None,
    });
    let mut rows: Vec<_> =
        ranges.map(|(at, count)| at - at % BLOCK..(at + count).next_multiple_of(BLOCK)).collect();
    rows.sort_unstable_by_key(|rows| rows.start);
    rows.dedup_by(|later, earlier| {
        let joins = later.start <= earlier.end;
        earlier.end = if joins { earlier.end.max(later.end) } else { earlier.end };
        joins
    });
    rows
}
