//! The list of a file system's snapshots, and freeing what only removed ones held.

use futures_util::{StreamExt, TryStreamExt, stream};
use prost::Message;
use shoal_client::{Namespace, SnapshotId};

use crate::Time;

const OBJECTS_AT_ONCE: usize = 8;

#[derive(Clone, PartialEq, Eq, Message)]
pub struct Snapshot {
    #[prost(string, tag = "1")]
    pub name: String,
    /// 0 until the writers have stopped for it.
    #[prost(uint64, tag = "2")]
    pub id: u64,
    #[prost(message, required, tag = "3")]
    pub taken: Time,
    /// The table holds it too, so it can be read.
    #[prost(bool, tag = "4")]
    pub is_ready: bool,
}

#[derive(Clone, PartialEq, Eq, Message)]
pub struct Snapshots {
    /// In the order in which they were asked for.
    #[prost(message, repeated, tag = "1")]
    pub all: Vec<Snapshot>,
    #[prost(uint64, tag = "2")]
    pub last_id: u64,
    /// The ids of removed ones, for which objects may still be preserved.
    #[prost(uint64, repeated, tag = "3")]
    pub unswept: Vec<u64>,
}

impl Snapshots {
    pub fn find(&self, name: &str) -> Option<&Snapshot> {
        self.all.iter().find(|snapshot| snapshot.name == name)
    }

    /// What a write to a file must preserve.
    pub fn newest(&self) -> SnapshotId {
        SnapshotId(self.all.iter().map(|snapshot| snapshot.id).max().unwrap_or(0))
    }

    /// What a write to the table must preserve.
    pub fn newest_ready(&self) -> SnapshotId {
        SnapshotId(self.all.iter().filter(|it| it.is_ready).map(|it| it.id).max().unwrap_or(0))
    }

    pub fn is_ready(&self, id: u64) -> bool {
        self.all.iter().any(|snapshot| snapshot.id == id && snapshot.is_ready)
    }

    pub fn remove(&mut self, name: &str) {
        let removed = self.all.extract_if(.., |snapshot| snapshot.name == name);
        self.unswept.extend(removed.map(|snapshot| snapshot.id).filter(|id| *id != 0));
    }

    /// Frees what a removed snapshot saw and none of these does. Later snapshots lose nothing by it.
    pub async fn sweep(
        &self,
        objects: &Namespace,
        removed: u64,
    ) -> Result<(), shoal_client::Error> {
        let kept = Vec::from_iter(self.all.iter().map(|snapshot| SnapshotId(snapshot.id)));
        let mut listing = objects.at(SnapshotId(removed)).list();
        while let Some(names) = listing.next_page().await? {
            let forget = |name| objects.forget(name, &kept, SnapshotId(self.last_id));
            let forgets = stream::iter(names).map(forget).buffer_unordered(OBJECTS_AT_ONCE);
            forgets.try_collect::<()>().await?;
        }
        Ok(())
    }
}
