//! Ranges of bytes.

use std::ops::Range;

use crate::limits::{RANGE_OVERLAPS_MAX, RANGES_MAX};
use crate::request::number;

pub enum Selection {
    Whole,
    /// At least one, and none is empty.
    Ranges(Vec<Range<u64>>),
    Unsatisfiable,
}

/// One of `3-7`, `3-` and `-5`. It is `None` if malformed, and empty if it lies beyond the end.
pub fn parse_one(text: &str, size: u64) -> Option<Range<u64>> {
    let (first, last) = text.split_once('-').map(|(first, last)| (first.trim(), last.trim()))?;
    if first.is_empty() {
        return Some(size.saturating_sub(number(last)?)..size);
    }
    let (first, last) = (number(first)?, if last.is_empty() { u64::MAX } else { number(last)? });
    (first <= last).then(|| first.min(size)..last.saturating_add(1).min(size))
}

/// A malformed `Range` header is ignored, as HTTP asks.
pub fn select(header: &str, size: u64) -> Selection {
    let list = header.split_once('=').filter(|(unit, _)| unit.trim().eq_ignore_ascii_case("bytes"));
    let Some((_, list)) = list else { return Selection::Whole };
    let ranges = list.split(',').map(|text| parse_one(text, size)).collect::<Option<Vec<_>>>();
    let Some(mut ranges) = ranges else { return Selection::Whole };
    // The end of an empty object is all of it, and no Content-Range can say so.
    if size == 0
        && list.split(',').any(|text| text.trim().strip_prefix('-').and_then(number) > Some(0))
    {
        return Selection::Whole;
    }
    ranges.retain(|range| !range.is_empty());
    if ranges.is_empty() || ranges.len() > RANGES_MAX || overlaps(&ranges) > RANGE_OVERLAPS_MAX {
        return Selection::Unsatisfiable;
    }
    Selection::Ranges(ranges)
}

fn overlaps(ranges: &[Range<u64>]) -> usize {
    let earlier = |(place, one): (usize, &Range<u64>)| {
        ranges[..place]
            .iter()
            .filter(|other| other.start < one.end && one.start < other.end)
            .count()
    };
    ranges.iter().enumerate().map(earlier).sum()
}

pub fn content_range(range: &Range<u64>, size: u64) -> String {
    format!("bytes {}-{}/{size}", range.start, range.end - 1)
}
