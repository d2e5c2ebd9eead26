//! Taking, listing and removing snapshots of the whole file system.

use shoal_mds::protocol::Op;

use crate::{Fs, Result, Snapshot};

impl Fs {
    /// It holds every write that any client had finished, synced or not. Writers pause for it.
    pub async fn take_snapshot(&self, name: &str) -> Result<()> {
        self.ask(Op::TakeSnapshot(name.into())).await.map(drop)
    }

    /// Its readers' calls soon fail, and its space is freed in the background.
    pub async fn remove_snapshot(&self, name: &str) -> Result<()> {
        self.ask(Op::RemoveSnapshot(name.into())).await.map(drop)
    }

    /// Oldest first.
    pub async fn snapshots(&self) -> Result<Vec<Snapshot>> {
        Ok(self.ask(Op::Snapshots(())).await?.snapshots)
    }
}
