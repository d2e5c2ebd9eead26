//! The bytes that a list of edits leaves, however the edits overlap.

use std::collections::BTreeMap;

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

    /// By offset, ascending.
    pub fn into_strokes(self) -> impl Iterator<Item = (u64, Stroke)> {
        self.strokes.into_iter()
    }
}
