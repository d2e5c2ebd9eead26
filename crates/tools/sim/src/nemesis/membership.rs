//! What an operator does in the midst of the faults.

use std::rc::Rc;
use std::time::Duration;

use shoal_monitor::{Error, Force};
use shoal_placement::OsdId;

use super::Nemesis;
use crate::node::Node;
use crate::plan::pick;
use crate::tolerance;

/// How far a cluster grows, unless its widest layout leaves it no OSD or node to spare.
const OSDS_MAX: usize = 10;
const NODES_MAX: usize = 6;
const LOOK_INTERVAL: Duration = Duration::from_millis(300);

impl Nemesis<'_> {
    /// Adds a disk to a node, or a new node with one.
    pub(super) async fn add(&self, node: &Rc<Node>) {
        let Ok(_turn) = self.operator_turn.try_lock() else { return };
        let (cluster, mut rng) = (self.cluster, self.rng());
        let roomy = tolerance::width_max(&cluster.watch.current()) + 1;
        if cluster.drives().len() >= OSDS_MAX.max(roomy) {
            return;
        }
        let is_new = rng.bool() && cluster.nodes().len() < NODES_MAX.max(roomy);
        let node = if is_new { cluster.join().await } else { node.clone() };
        let mut options = cluster.plan.store.clone();
        options.capacity_bytes *= pick(&mut rng, &[1, 1, 2]);
        let drive = node.plug_drive(options);
        tracing::info!("{} gets a new disk, {}", node.name, drive.path);
        if is_new {
            node.start();
        }
    }

    /// Groups split when the cluster outgrows them, which is when its OSDs pass a power of two.
    pub(super) async fn split(&self, node: &Rc<Node>) {
        let at_first: usize = self.cluster.plan.nodes.iter().map(Vec::len).sum();
        for _ in self.cluster.drives().len()..=at_first.next_power_of_two() {
            self.add(node).await;
        }
    }

    pub(super) fn any_osd(&self, node: &Node) -> Option<OsdId> {
        self.rng().choice(node.drives.borrow().iter())?.osd.get()
    }

    /// It comes in again, so the cluster converges even if the widest layout cannot do without it.
    pub(super) async fn take_out(&self, node: &Node) {
        let Ok(_turn) = self.operator_turn.try_lock() else { return };
        let Some(osd) = self.any_osd(node) else { return };
        tracing::info!("osd.{osd} is marked out");
        self.cluster.admin.mark_out(&[osd]).await.expect("the OSD exists");
        self.endure(self.span()).await;
        self.bring_in(osd).await;
    }

    async fn bring_in(&self, osd: OsdId) {
        tracing::info!("osd.{osd} is marked in");
        self.cluster.admin.mark_in(&[osd]).await.expect("the OSD exists");
    }

    pub(super) async fn reweight(&self, node: &Node) {
        let Ok(_turn) = self.operator_turn.try_lock() else { return };
        let Some(osd) = self.any_osd(node) else { return };
        let usual = (self.cluster.plan.store.capacity_bytes >> 20) as u32;
        let weight = pick(&mut self.rng(), &[usual / 4, usual / 2, usual, usual * 2]);
        tracing::info!("osd.{osd} gets the weight {weight}");
        self.cluster.admin.reweight(osd, weight).await.expect("the OSD exists");
    }

    /// Takes the monitors at their word: the disk is erased the moment that they call it safe.
    pub(super) async fn remove(&self, node: &Rc<Node>) {
        let Ok(_turn) = self.operator_turn.try_lock() else { return };
        let (Some(osd), admin) = (self.any_osd(node), &self.cluster.admin) else { return };
        match admin.drain(&[osd]).await {
            Err(Error::Conflict(why)) => return tracing::info!("{why}"),
            drained => drained.expect("the OSD exists"),
        };
        tracing::info!("osd.{osd} is being drained");
        while !admin.safe_to_destroy(&[osd]).await.expect("the OSD exists").ok {
            if self.time_left().is_zero() {
                return self.bring_in(osd).await;
            }
            self.cluster.world.sleep(LOOK_INTERVAL).await;
        }
        tracing::info!("osd.{osd} is safe to destroy, and is destroyed");
        let (_, drive) = self.cluster.drive_of(osd).expect("only the operator removes disks");
        node.destroy_drive(&drive);
        node.start();
        admin.remove_osds(&[osd], Force::No).await.expect("what is safe to destroy can be removed");
        assert!(tolerance::is_placeable(self.cluster), "some pool cannot do without osd.{osd}");
        self.write_off(&drive);
    }

    pub(super) async fn wipe(&self) {
        let Ok(turn) = self.operator_turn.try_lock() else { return };
        let Some((node, drive)) = self.doomed_drive() else { return };
        let Some(osd) = drive.osd.get() else { return };
        tracing::info!("osd.{osd} is wiped, and replaced");
        node.destroy_drive(&drive);
        node.insert_drive(drive.lane, drive.options.clone()).replaces.set(Some(osd));
        drop(turn);
        self.endure(self.span() / 2).await;
        node.start();
        // Until it has left the map, some group may count on it.
        while self.cluster.watch.current().osd(osd).is_some() {
            if self.time_left().is_zero() {
                return;
            }
            self.cluster.world.sleep(LOOK_INTERVAL).await;
        }
        self.write_off(&drive);
    }

    pub(super) async fn scrub(&self) {
        tracing::info!("the operator asks for a scrub");
        self.cluster.admin.scrub().await.expect("the operator may ask for a scrub");
    }
}
