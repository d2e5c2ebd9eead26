//! Reduces an entry's edits, which may overlap in any way, to what becomes of each block.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use shoal_io::BLOCK_BYTES;
use shoal_ops::Edit;
use smallvec::SmallVec;

use crate::BLOCK;

#[derive(Debug)]
pub(crate) enum Stroke {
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

    /// Removes and returns the first `len` bytes.
    fn split_to(&mut self, len: u64) -> Self {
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

/// What becomes of some consecutive blocks.
pub(crate) enum Span {
    Whole {
        first: u32,
        data: Bytes,
    },
    Hole(Range<u32>),
    Lost(Range<u32>),
    /// Strokes at offsets within one block, in order.
    Patched {
        block: u32,
        patches: Vec<(usize, Stroke)>,
    },
}

impl Span {
    pub fn blocks(&self) -> Range<u32> {
        match self {
            Self::Whole { first, data } => *first..first + (data.len() / BLOCK_BYTES) as u32,
            Self::Hole(blocks) | Self::Lost(blocks) => blocks.clone(),
            Self::Patched { block, .. } => *block..block + 1,
        }
    }
}

/// The bytes of an object that edits have set. Those past its size are kept zero.
pub(crate) struct Canvas {
    pub size: u64,
    /// By offset. They do not overlap.
    strokes: BTreeMap<u64, Stroke>,
}

impl Canvas {
    /// None of the edits is a delete.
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

    /// In the order of their blocks.
    pub fn into_spans(self) -> SmallVec<[Span; 2]> {
        let mut spans = SmallVec::new();
        for (mut offset, mut stroke) in self.strokes {
            while stroke.len() > 0 {
                let (block, within) = ((offset / BLOCK) as u32, offset % BLOCK);
                let whole = if within == 0 { stroke.len() / BLOCK } else { 0 };
                let len = if whole > 0 { whole * BLOCK } else { stroke.len().min(BLOCK - within) };
                match (stroke.split_to(len), spans.last_mut()) {
                    (Stroke::Data(data), _) if whole > 0 => {
                        spans.push(Span::Whole { first: block, data });
                    }
                    (Stroke::Lost(_), _) if whole > 0 => {
                        spans.push(Span::Lost(block..block + whole as u32))
                    }
                    (_, _) if whole > 0 => spans.push(Span::Hole(block..block + whole as u32)),
                    (patch, Some(Span::Patched { block: last, patches })) if *last == block => {
                        patches.push((within as usize, patch));
                    }
                    (patch, _) => {
                        spans
                            .push(Span::Patched { block, patches: vec![(within as usize, patch)] });
                    }
                }
                offset += len;
            }
        }
        spans
    }
}
