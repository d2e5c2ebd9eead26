//! The bytes that a list of edits leaves, however the edits overlap.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;

use crate::Edit;

/// Zeros that reach an object's end go on to a multiple of this, so that a store can free the block.
const BLOCK: u64 = 4096;

#[derive(Debug)]
pub enum Stroke {
    Data(Bytes),
    Zeros(u64),
    Lost(u64),
}

impl Stroke {
    pub fn len(&self) -> u64 {
        match self {
            Self::Data(data) => data.len() as u64,
            Self::Zeros(len) | Self::Lost(len) => *len,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Removes and returns the first `len` bytes.
    pub fn split_to(&mut self, len: u64) -> Self {
        match self {
            Self::Data(data) => Self::Data(data.split_to(len as usize)),
            Self::Zeros(rest) => {
                *rest -= len;
                Self::Zeros(len)
            }
            Self::Lost(rest) => {
                *rest -= len;
                Self::Lost(len)
            }
        }
    }
}

/// The bytes of an object that edits have set. Those past its size are kept zero.
pub struct Canvas {
    pub size: u64,
    /// By offset. They do not overlap.
    strokes: BTreeMap<u64, Stroke>,
}

impl Canvas {
    /// Edits that are not of data are passed over, deletions too.
    pub fn new(size: u64, edits: &[Edit]) -> Self {
        let mut canvas = Self { size, strokes: BTreeMap::new() };
        for edit in edits {
            match edit {
                Edit::Write { offset, data } if !data.is_empty() => {
                    canvas.size = canvas.size.max(offset + data.len() as u64);
                    canvas.paint(*offset, Stroke::Data(data.clone()));
                }
                Edit::Zero { offset, length } => {
                    canvas.blank(*offset, offset + length, Stroke::Zeros)
                }
                Edit::Lose { offset, length } => {
                    canvas.blank(*offset, offset + length, Stroke::Lost)
                }
                Edit::Truncate(size) => {
                    canvas.blank(*size, u64::MAX, Stroke::Zeros);
                    canvas.size = *size;
                }
                _ => {}
            }
        }
        canvas
    }

    fn blank(&mut self, start: u64, end: u64, stroke: fn(u64) -> Stroke) {
        if start < end.min(self.size) {
            let end = if end >= self.size { self.size.next_multiple_of(BLOCK) } else { end };
            self.paint(start, stroke(end - start));
        }
    }

    fn paint(&mut self, start: u64, stroke: Stroke) {
        let end = start + stroke.len();
        self.cut(start);
        self.cut(end);
        while let Some((&covered, _)) = self.strokes.range(start..end).next() {
            self.strokes.remove(&covered);
        }
        self.strokes.insert(start, stroke);
    }

    /// Makes sure that no stroke straddles an offset.
    fn cut(&mut self, at: u64) {
        if let Some((&start, stroke)) = self.strokes.range_mut(..at).next_back()
            && start + stroke.len() > at
        {
            let front = stroke.split_to(at - start);
            let back = std::mem::replace(stroke, front);
            self.strokes.insert(at, back);
        }
    }

    /// Whether a write came through whole.
    pub fn shows(&self, offset: u64, data: &Bytes) -> bool {
        let stroke = self.strokes.get(&offset);
        matches!(stroke, Some(Stroke::Data(shown)) if std::ptr::eq::<[u8]>(&**shown, &**data))
    }

    /// The bytes below `old_size` that stay as they were, in blocks of which others change.
    pub fn margins(&self, old_size: u64) -> Vec<Range<u64>> {
        let painted = self.strokes.iter().map(|(start, stroke)| *start..start + stroke.len());
        let (mut margins, mut end) = (Vec::new(), 0u64);
        for next in painted.chain(std::iter::once(u64::MAX - BLOCK + 1..u64::MAX)) {
            let after = end.next_multiple_of(BLOCK).min(next.start);
            let before = (next.start - next.start % BLOCK).max(after);
            let both = [end..after.min(old_size), before..next.start.min(old_size)];
            margins.extend(both.into_iter().filter(|margin| margin.start < margin.end));
            end = next.end;
        }
        margins
    }

    /// By offset, ascending.
    pub fn into_strokes(self) -> impl Iterator<Item = (u64, Stroke)> {
        self.strokes.into_iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn margins(old_size: u64, edits: &[Edit]) -> Vec<(u64, u64)> {
        let margins = Canvas::new(old_size, edits).margins(old_size);
        margins.into_iter().map(|margin| (margin.start, margin.end)).collect()
    }

    #[test]
    fn margins_are_the_old_bytes_that_share_a_block_with_new_ones() {
        let write = |offset, length| Edit::Write { offset, data: vec![1; length].into() };
        assert_eq!(margins(20_000, &[write(4096, 8192)]), []);
        assert_eq!(margins(20_000, &[write(4000, 100)]), [(0, 4000), (4100, 8192)]);
        assert_eq!(margins(5000, &[write(5000, 10)]), [(4096, 5000)]);
        assert_eq!(margins(300, &[write(10, 10), write(30, 10)]), [(0, 10), (20, 30), (40, 300)]);
        assert_eq!(margins(9000, &[Edit::Truncate(5000)]), [(4096, 5000)]);
        assert_eq!(margins(9000, &[Edit::Truncate(0), write(0, 10)]), []);
    }
}
