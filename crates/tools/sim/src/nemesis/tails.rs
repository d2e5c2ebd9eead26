//! A member dies just after a write was acknowledged, and its only record of that write rots.

use std::rc::Rc;

use bytes::Bytes;
use shoal_io::BLOCK_BYTES;

use super::Nemesis;
use crate::node::{Drive, Node};
use crate::workload::pattern;

pub(super) const NAMESPACE: &str = "tails";
/// The fewest that go to a member's data file, and not through its log.
pub(super) const LARGE_BLOCKS: usize = 17;

impl Nemesis<'_> {
    /// Writes `blocks` to each member of a group of a doomed disk, and kills that disk's node once
    /// the write is acknowledged.
    async fn write_and_kill(&self, blocks: usize) -> Option<(Rc<Node>, Rc<Drive>, Bytes)> {
        let (node, drive) = self.doomed_drive()?;
        let name = self.name_held_by(NAMESPACE, drive.osd.get()?)?;
        let (map, objects) = (self.cluster.watch.current(), self.operator.data(NAMESPACE));
        let k = usize::from(map.pool(objects.pool())?.shape.layout.k);
        let data = pattern(self.rng().u64(..), k * blocks * BLOCK_BYTES);
        objects.write(&name, 0, data.clone()).await.ok()?;
        self.tails.borrow_mut().push((name, data.clone()));
        // It may have been destroyed meanwhile.
        self.cluster.drive_of(drive.osd.get()?)?;
        node.kill();
        Some((node, drive, data))
    }

    /// The member finds an undecided entry that it cannot read, and must be filled again.
    pub(super) async fn rot_entry(&self) {
        let Some((node, drive, data)) = self.write_and_kill(LARGE_BLOCKS).await else { return };
        let mut counts = data.chunks(BLOCK_BYTES).map(|block| node.rot_block(&drive, block));
        let count = counts.find(|count| *count > 0).unwrap_or(0);
        tracing::info!("{} is killed, and {count} blocks of its last write rot", node.name);
        self.endure(self.span() / 4).await;
        node.start();
    }

    /// The member takes the damage for a torn write, and so lacks an entry that it acknowledged.
    /// It cannot know that, so the other members must not be replaced meanwhile.
    pub(super) async fn rot_log(&self) {
        let Some((node, drive, _)) = self.write_and_kill(1).await else { return };
        tracing::info!("{} is killed, and the last batch of {} rots", node.name, drive.path);
        node.rot_last_batch(&drive);
        node.start();
    }

    pub(super) async fn verify_tails(&self) {
        let (objects, tails) = (self.operator.data(NAMESPACE), self.tails.take());
        for (name, data) in tails {
            let found = objects.read(&name, 0, 1 << 20).await;
            let found = found.unwrap_or_else(|error| panic!("tail {name} is lost: {error}"));
            assert!(found == data, "tail {name} holds bytes that nobody wrote");
        }
        self.operator.delete_all(objects).await;
    }
}
