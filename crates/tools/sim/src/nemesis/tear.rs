//! Power fails amid a write, so that just k members of an erasure group have it.

use std::rc::Rc;
use std::time::Duration;

use shoal_io::BLOCK_BYTES;
use shoal_io::sim::Fault;

use super::tails::{LARGE_BLOCKS, NAMESPACE};
use super::{Nemesis, name_hash};
use crate::node::DATA_FILE;
use crate::workload::pattern;

/// Long enough for the members whose disks work to prepare the write.
const WRITE_TIME: Duration = Duration::from_millis(150);
const STALL: Duration = Duration::from_millis(200);
/// Long enough for the next term to begin.
const UNREADABLE_TIME: Duration = Duration::from_secs(3);

impl Nemesis<'_> {
    /// In half the cases one of the k then cannot read its shard, and the write must be dropped.
    pub(super) async fn tear(&self) {
        let (cluster, mut rng, world) = (self.cluster, self.rng(), &self.cluster.world);
        let Some((holder, drive)) = self.doomed_drive() else { return };
        let Some(name) = drive.osd.get().and_then(|osd| self.name_held_by(NAMESPACE, osd)) else {
            return;
        };
        let (map, objects) = (cluster.watch.current(), self.operator.data(NAMESPACE));
        let (pg, record) = map.locate(objects.pool(), name_hash(NAMESPACE, &name)).expect("a pool");
        let k = usize::from(map.shape(pg).expect("a group has a shape").layout.k);
        let nodes = record.osds().filter_map(|(_, osd)| Some(cluster.drive_of(osd)?.0));
        let mut victims: Vec<_> = nodes.filter(|node| !Rc::ptr_eq(node, &holder)).collect();
        rng.shuffle(&mut victims);
        victims.truncate(record.osds().count().saturating_sub(k));
        if k == 1 || holder.has_bad_disks.replace(true) {
            return;
        }

        let data = pattern(rng.u64(..), k * LARGE_BLOCKS * BLOCK_BYTES + rng.usize(..BLOCK_BYTES));
        victims.iter().for_each(|node| world.stall_disks(&node.host(), STALL));
        let strike = async {
            world.sleep(WRITE_TIME).await;
            tracing::info!("power fails amid a write to {name}, on {} nodes", victims.len());
            victims.iter().for_each(|node| node.cut_power());
            if rng.bool() {
                let path = format!("{}/{DATA_FILE}", drive.path);
                world.fail_io(&holder.host(), path, Fault::Read, u64::MAX);
            }
            victims.iter().for_each(|node| node.start());
            world.sleep(UNREADABLE_TIME).await;
            world.clear_faults(&holder.host());
            holder.has_bad_disks.set(false);
        };
        match tokio::join!(objects.write(&name, 0, data.clone()), strike).0 {
            Ok(_) => self.tails.borrow_mut().push((name, data)),
            Err(error) => tracing::debug!("the torn write fails: {error}"),
        }
    }
}
