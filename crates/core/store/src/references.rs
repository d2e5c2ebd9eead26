//! How many objects have each shared block, as of the last checkpoint.
//!
//! Only a checkpoint reads or writes these counts. A write never needs them, because a chunk marks
//! the blocks that may be shared.

use std::collections::BTreeMap;
use std::io;

use shoal_io::{Batch, Tree};

use crate::chunk::{Freed, Run, Runs};
use crate::codec::{Put, Reader, damaged};
use crate::keys;

/// One key counts for this many blocks.
pub(crate) const SPAN_BLOCKS: u64 = 512;
/// Far more than an object has siblings, and far from what a count holds.
const REFERENCES_MAX: u64 = 1 << 30;

/// For each block of a span, its references beyond the first.
pub(crate) struct Counts(pub [u32; SPAN_BLOCKS as usize]);

impl Counts {
    pub fn decode(encoded: &[u8]) -> io::Result<Self> {
        let (mut counts, mut reader) = (Self([0; _]), Reader(encoded));
        let mut rest = &mut counts.0[..];
        while !reader.0.is_empty() {
            let run = rest.split_off_mut(..reader.number::<usize>()?);
            let run = run.ok_or_else(|| damaged("references lie outside their span"))?;
            run.fill(reader.within(..=REFERENCES_MAX)? as u32);
        }
        Ok(counts)
    }

    fn write_to(&self, span: u64, batch: &mut Batch) {
        let (key, mut out) = (keys::numbered(keys::REFERENCES, span), Vec::new());
        let Some(last) = self.0.iter().rposition(|count| *count > 0) else {
            return batch.delete(key);
        };
        for run in self.0[..=last].chunk_by(|a, b| a == b) {
            out.count(run.len());
            out.number(run[0]);
        }
        batch.put(key, out);
    }
}

#[derive(Clone, Copy)]
enum Step {
    Add,
    Drop,
}

/// Adds to `batch` the counts that change. Returns the blocks that no object has any more.
pub(crate) async fn update(
    tree: &Tree,
    shared: &Runs,
    freed: Freed,
    batch: &mut Batch,
) -> io::Result<Runs> {
    let mut spans = BTreeMap::new();
    // No block is used again within a checkpoint, so all gains may be counted before any loss.
    for (runs, step) in [(shared, Step::Add), (&freed.shared, Step::Drop)] {
        for run in runs.iter() {
            for span in run.start / SPAN_BLOCKS..run.end().div_ceil(SPAN_BLOCKS) {
                let load = || (tree.get(&keys::numbered(keys::REFERENCES, span)), Vec::new());
                let (first, (_, steps)) =
                    (span * SPAN_BLOCKS, spans.entry(span).or_insert_with(load));
                steps.push((run.start.max(first)..run.end().min(first + SPAN_BLOCKS), step));
            }
        }
    }
    let mut unused = freed.own;
    for (span, (stored, steps)) in spans {
        let mut counts = Counts::decode(&stored.await?.unwrap_or_default())?;
        for (addresses, step) in steps {
            for start in addresses {
                match (step, &mut counts.0[(start % SPAN_BLOCKS) as usize]) {
                    (Step::Add, count) => *count += 1,
                    (Step::Drop, 0) => unused.push(Run { start, len: 1 }),
                    (Step::Drop, count) => *count -= 1,
                }
            }
        }
        counts.write_to(span, batch);
    }
    Ok(unused)
}
