//! Faults of disks.

use std::rc::Rc;
use std::time::Duration;

use shoal_io::sim::Fault;

use super::Nemesis;
use crate::node::{DATA_FILE, Drive, MONITOR_PATH, Node};
use crate::plan::pick;
use crate::tolerance;

/// Where object data begins in its file.
const DATA_START: u64 = 4096;
const FILE_SYSTEM_BYTES: u64 = 1 << 40;
/// A primary evicts a member that has held it back for 10 to 12 s.
const HANG: Duration = Duration::from_secs(15);

impl Nemesis<'_> {
    /// A disk that may be damaged. One that was destroyed counts until it has left the map.
    pub(super) fn doomed_drive(&self) -> Option<(Rc<Node>, Rc<Drive>)> {
        let mut drives = self.cluster.drives();
        drives.retain(|(_, drive)| drive.osd.get().is_some());
        let mut doomed = self.doomed.borrow_mut();
        let most = tolerance::doomed_disks_max(&self.cluster.watch.current());
        if doomed.len() >= if self.has_converted.get() { most.min(1) } else { most } {
            drives.retain(|(_, drive)| doomed.contains(&drive.uuid));
        }
        let (node, drive) = self.rng().choice(drives)?;
        if !doomed.contains(&drive.uuid) {
            doomed.push(drive.uuid);
        }
        Some((node, drive))
    }

    /// No group counts on this disk any more, so another may be doomed in its place.
    pub(super) fn write_off(&self, drive: &Drive) {
        self.doomed.borrow_mut().retain(|uuid| *uuid != drive.uuid);
    }

    pub(super) async fn rot(&self) {
        let Some((node, drive)) = self.doomed_drive() else { return };
        // Small writes reach the data file only with a checkpoint.
        if let Some(store) = drive.store.borrow().clone() {
            node.host().spawn(async move { store.checkpoint().await }).detach();
        }
        self.endure(self.span() / 8).await;
        let path = format!("{}/{DATA_FILE}", drive.path);
        for _ in 0..pick(&mut self.rng(), &[1, 4, 30]) {
            if let Some(offset) = self.cluster.world.rot(&node.host(), &path, DATA_START) {
                tracing::info!("byte {offset} of {:?} rots", drive.osd.get());
            }
        }
    }

    pub(super) async fn fail_io(&self, node: &Rc<Node>) {
        if node.has_bad_disks.replace(true) {
            return;
        }
        let mut rng = self.rng();
        let drives = node.drives.borrow().clone();
        let paths =
            drives.iter().flat_map(|it| [it.path.clone(), format!("{}/{DATA_FILE}", it.path)]);
        let paths: Vec<_> = paths.chain([MONITOR_PATH.into()]).collect();
        let path = &paths[rng.usize(..paths.len())];
        let fault = pick(&mut rng, &[Fault::Read, Fault::Write, Fault::Sync]);
        let count = pick(&mut rng, &[1, 1, 5, 1000]);
        tracing::info!("{count} of {fault:?} fail in {path} of {}", node.name);
        self.cluster.world.fail_io(&node.host(), path, fault, count);
        self.endure(self.span()).await;
        self.cluster.world.clear_faults(&node.host());
        mend(node);
    }

    pub(super) async fn stall(&self, node: &Node) {
        let span = self.span();
        tracing::info!("the disks of {} stall for {span:?}", node.name);
        self.cluster.world.stall_disks(&node.host(), span);
        self.endure(span).await;
    }

    pub(super) async fn hang(&self, node: &Node) {
        tracing::info!("the disks of {} hang for {HANG:?}", node.name);
        self.cluster.world.stall_disks(&node.host(), HANG);
        self.endure(HANG).await;
    }

    /// Something else takes the room on the file system that the stores grow in.
    pub(super) async fn fill_disk(&self, node: &Rc<Node>) {
        if node.has_bad_disks.replace(true) {
            return;
        }
        let (world, host) = (&self.cluster.world, node.host());
        let free_bytes = pick(&mut self.rng(), &[0, 8 << 10, 1 << 20]);
        tracing::info!("the file system of {} has {free_bytes} bytes left", node.name);
        world.limit_space(&host, world.used_bytes(&host) + free_bytes);
        self.endure(self.span()).await;
        world.limit_space(&host, FILE_SYSTEM_BYTES);
        mend(node);
    }
}

/// An OSD whose disk failed stays stopped until its node is started again, as the operator now does.
fn mend(node: &Rc<Node>) {
    tracing::info!("the disks of {} are mended", node.name);
    node.kill();
    node.has_bad_disks.set(false);
    node.start();
}
