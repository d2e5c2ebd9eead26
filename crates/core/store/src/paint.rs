//! What an entry's edits make of each block.

use std::ops::Range;

use bytes::Bytes;
use shoal_io::BLOCK_BYTES;
use shoal_ops::canvas::{Canvas, Stroke};
use smallvec::SmallVec;

use crate::BLOCK;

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

/// In the order of their blocks.
pub(crate) fn spans(canvas: Canvas) -> SmallVec<[Span; 2]> {
    let mut spans = SmallVec::new();
    for (mut offset, mut stroke) in canvas.into_strokes() {
        while !stroke.is_empty() {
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
                    spans.push(Span::Patched { block, patches: vec![(within as usize, patch)] });
                }
            }
            offset += len;
        }
    }
    spans
}
