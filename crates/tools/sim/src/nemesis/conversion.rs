//! The operator changes a pool's layout while it serves, and while other faults go on.

use shoal_monitor::{Error, PoolConversion};
use shoal_placement::FailureDomain;

use super::Nemesis;
use crate::WorkloadKind;
use crate::plan::{draw_copies, draw_layout, draw_stripe_unit};

impl Nemesis<'_> {
    pub(super) async fn convert(&self) {
        let Ok(_turn) = self.operator_turn.try_lock() else { return };
        let (cluster, mut rng) = (self.cluster, self.rng());
        // A conversion rightly waits for a lost object to be deleted.
        let would_wait = cluster.plan.workloads.contains(&WorkloadKind::Loss);
        let pool = rng.choice(cluster.plan.pools()).expect("there is a data pool");
        let layout =
            if pool.name == "meta" { draw_copies(&mut rng) } else { draw_layout(&mut rng) };
        // Its `min_size` leaves one shard to spare.
        if would_wait || self.doomed.borrow().len() > 1 || layout.width() > cluster.drives().len() {
            return;
        }
        let conversion = PoolConversion {
            stripe_unit_bytes: draw_stripe_unit(&mut rng, layout),
            min_size: Some(layout.default_min_size()),
            failure_domain: Some(FailureDomain::Osd),
            ..PoolConversion::to(layout)
        };
        tracing::info!("pool {} is converted: {conversion:?}", pool.name);
        self.has_converted.set(true);
        match cluster.admin.convert_pool(cluster.pool(pool.name), &conversion).await {
            Ok(epoch) => drop(cluster.watch.at_least(epoch).await),
            Err(Error::Conflict(why)) => tracing::info!("{why}"),
            Err(error) => panic!("a sound conversion is refused: {error}"),
        }
    }
}
