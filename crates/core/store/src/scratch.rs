//! Free blocks of the data disk, lent out so that the disk can be measured without touching data.
//!
//! Nothing records a loan, so after a crash the blocks are simply free.

use std::io;
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;
use shoal_io::{DiskKind, Durability};

use crate::chunk::Runs;
use crate::engine::Engine;
use crate::state::State;
use crate::{BLOCK, Store};

/// The blocks go back to the store once this is dropped and its writes have ended.
pub struct Scratch(Rc<Loan>);

struct Loan {
    engine: Rc<Engine>,
    runs: Runs,
}

impl Drop for Loan {
    fn drop(&mut self) {
        let mut state = self.engine.state.borrow_mut();
        state.active.abandoned.append(&self.runs);
        self.engine.touch(&mut state);
    }
}

impl Store {
    /// Lends up to `bytes`, and never so much that the store would become full.
    pub async fn scratch(&self, bytes: u64) -> io::Result<Scratch> {
        let engine = self.engine();
        let take = |state: &mut State| match (bytes / BLOCK).min(state.spare_blocks() / 2) {
            0 => Some(None),
            blocks => engine.take(state, blocks).map(Some),
        };
        let runs = engine.until(&engine.signals.progress, take).await.map_err(io::Error::other)?;
        let full = || io::Error::new(io::ErrorKind::StorageFull, "it has no space to spare");
        Ok(Scratch(Rc::new(Loan { engine: engine.clone(), runs: runs.ok_or_else(full)? })))
    }
}

impl Scratch {
    /// The bytes of the disk that may be written.
    pub fn extents(&self) -> Vec<Range<u64>> {
        self.0.runs.iter().map(|run| run.start * BLOCK..run.end() * BLOCK).collect()
    }

    /// The size of the disk, if it is a device. Every read of one reaches the medium, whereas a
    /// file system answers by itself for what was never written.
    pub fn device_bytes(&self) -> Option<u64> {
        let data = &self.0.engine.data;
        (data.kind() == DiskKind::Device).then(|| data.size())
    }

    /// Reads anywhere on the disk, and discards what it finds.
    pub async fn read(&self, offset: u64, len: usize) -> io::Result<()> {
        self.0.engine.data.read(offset, len).await.map(drop)
    }

    /// Writes durably. `InvalidInput` outside the [extents](Self::extents).
    pub async fn write(&self, offset: u64, data: Bytes) -> io::Result<()> {
        let (loan, end) = (self.0.clone(), offset.saturating_add(data.len() as u64));
        if !loan.runs.iter().any(|run| run.start * BLOCK <= offset && end <= run.end() * BLOCK) {
            let text = format!("bytes {offset} to {end} of the disk were not lent");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, text));
        }
        let (sender, written) = tokio::sync::oneshot::channel();
        // The disk goes on with a write whose future is dropped, so the loan must outlive that.
        let write = async move {
            let _ =
                sender.send(loan.engine.data.write(offset, vec![data], Durability::Synced).await);
        };
        self.0.engine.host.spawn(write).detach();
        written.await.map_err(io::Error::other)?
    }
}
