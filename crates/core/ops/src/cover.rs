//! Ranges of bytes that cover something, and may cover more.

use std::ops::Range;

use crate::limits::RANGES_MAX;

/// Adds a range that starts no earlier than the last. Once there are [`RANGES_MAX`], the last
/// grows over all that follow.
pub fn extend(cover: &mut Vec<Range<u64>>, range: Range<u64>) {
    let is_full = cover.len() >= RANGES_MAX;
    match cover.last_mut() {
        _ if range.is_empty() => {}
        Some(last) if is_full || range.start <= last.end => last.end = last.end.max(range.end),
        _ => cover.push(range),
    }
}

/// The parts of some ranges, given in any order, that lie within `bounds`: ascending and apart.
pub fn of(ranges: impl IntoIterator<Item = Range<u64>>, bounds: &Range<u64>) -> Vec<Range<u64>> {
    let clip = |range: Range<u64>| range.start.max(bounds.start)..range.end.min(bounds.end);
    let (mut ranges, mut cover): (Vec<_>, _) = (ranges.into_iter().map(clip).collect(), Vec::new());
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.into_iter().for_each(|range| extend(&mut cover, range));
    cover
}

/// Whether a cover has every byte of some ranges.
pub fn includes(cover: &[Range<u64>], ranges: &[Range<u64>]) -> bool {
    let holds =
        |range: &Range<u64>| cover.iter().any(|it| it.start <= range.start && range.end <= it.end);
    ranges.iter().all(holds)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_clipped_and_joined_and_the_last_takes_what_does_not_fit() {
        assert_eq!(of([8..20, 0..3, 3..4, 6..9, 30..40], &(1..15)), [1..4, 6..15]);
        let count = RANGES_MAX as u64;
        let cover = of((0..count + 5).map(|at| 2 * at..2 * at + 1), &(0..u64::MAX));
        assert_eq!((cover.len(), &cover[0]), (RANGES_MAX, &(0..1)));
        assert_eq!(cover[RANGES_MAX - 1], 2 * count - 2..2 * count + 9);
    }
}
