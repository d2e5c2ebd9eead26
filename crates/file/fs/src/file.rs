//! An open file or directory.

use std::rc::Rc;

use shoal_mds::protocol::Level;

use crate::cache::Node;
use crate::{Durability, Fs, Ino, Result, Time};

/// For so long after a write, its writer is expected to go on.
const LIVELY_SECONDS: u64 = 10;

/// It keeps its inode, also once that has no name. Dropping it waits for nothing: sync it first to
/// learn of a failure.
pub struct File {
    pub(crate) fs: Fs,
    pub(crate) node: Rc<Node>,
    losses_seen: u64,
    failures_seen: u64,
}

impl Fs {
    pub async fn open(&self, ino: Ino) -> Result<File> {
        let node = self.node(ino);
        // A busy directory may not be cached, but may be kept.
        let mut wanted = Level::Shared;
        while !self.holds(&node, Level::Open) {
            self.regain(&node, std::mem::replace(&mut wanted, Level::Open)).await?;
        }
        let mut state = node.state.borrow_mut();
        state.handles += 1;
        let (losses_seen, failures_seen) = (state.losses.0, state.failures);
        Ok(File { fs: self.clone(), node: node.clone(), losses_seen, failures_seen })
    }
}

impl File {
    pub fn ino(&self) -> Ino {
        self.node.ino
    }

    /// Fails for good once a write to the file, or a lock on it, has been lost while this was open.
    pub(crate) fn check(&self) -> Result<()> {
        let (losses, fault) = self.node.state.borrow().losses;
        if losses == self.losses_seen { Ok(()) } else { Err(fault) }
    }

    /// Whether a write has been lost while this was open, other than with a session.
    pub fn has_failed_writes(&self) -> bool {
        self.node.state.borrow().failures != self.failures_seen
    }

    /// A guess: the file is empty, or another client may have just written it.
    pub fn is_likely_to_grow(&self) -> bool {
        let (state, now) = (self.node.state.borrow(), Time::from(self.fs.host.wall()));
        let is_recent = now.seconds.abs_diff(state.inode.modified.seconds) <= LIVELY_SECONDS;
        state.level < Level::Shared
            || state.size() == 0
            || (state.level == Level::Shared && is_recent)
    }

    /// Makes every earlier write of this client to the file durable.
    pub async fn sync(&self, durability: Durability) -> Result<()> {
        let synced = self.fs.sync(&self.node, durability).await;
        self.check().and(synced)
    }
}

impl Drop for File {
    fn drop(&mut self) {
        let mut state = self.node.state.borrow_mut();
        state.handles -= 1;
        state.ahead = Default::default();
        drop(state);
        self.fs.let_go_if_unused(&self.node);
    }
}
