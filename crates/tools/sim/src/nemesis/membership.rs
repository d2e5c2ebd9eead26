//! What an operator does in the midst of the faults.

use std::rc::Rc;

use super::Nemesis;
use crate::node::Node;
use crate::plan::pick;

const OSDS_MAX: usize = 10;
const NODES_MAX: usize = 6;

impl Nemesis<'_> {
    /// Adds a disk to a node, or a new node with one.
    pub(super) async fn add(&self, node: &Rc<Node>) {
        let Ok(_turn) = self.operator_turn.try_lock() else { return };
        let (cluster, mut rng) = (self.cluster, self.rng());
        if cluster.drives().len() >= OSDS_MAX {
            return;
        }
        let is_new = rng.bool() && cluster.nodes().len() < NODES_MAX;
        let node = if is_new { cluster.join().await } else { node.clone() };
        let mut options = cluster.plan.store.clone();
        options.capacity_bytes *= pick(&mut rng, &[1, 1, 2]);
        let drive = node.plug_drive(options);
        tracing::info!("{} gets a new disk, {}", node.name, drive.path);
        if is_new {
            node.start();
        }
    }

    pub(super) async fn scrub(&self) {
        tracing::info!("the operator asks for a scrub");
        self.cluster.admin.scrub().await.expect("the operator may ask for a scrub");
    }
}
