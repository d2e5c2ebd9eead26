//! How much harm the pools of a map must survive. Every fault that destroys something asks here.

use shoal_placement::{ClusterMap, FailureDomain, Pool, Shape};

use crate::cluster::Cluster;

/// How many disks may be rotten or wiped at once, with no loss to excuse.
///
/// That is the smallest m at most. A record may have shrunk to `min_size` members, and k of those
/// must stay sound.
pub(crate) fn doomed_disks_max(map: &ClusterMap) -> usize {
    let spare = |shape: &Shape| shape.layout.m.min(shape.min_size - shape.layout.k);
    map.pools().flat_map(Pool::shapes).map(spare).min().unwrap_or(0).into()
}

/// The most members that any group wants.
pub(crate) fn width_max(map: &ClusterMap) -> usize {
    map.pools().flat_map(Pool::shapes).map(|shape| shape.layout.width()).max().unwrap_or(0)
}

/// Whether the disks that are plugged in can hold every position of every pool's groups apart.
pub(crate) fn is_placeable(cluster: &Cluster) -> bool {
    let hosts = cluster.nodes().iter().filter(|node| !node.drives.borrow().is_empty()).count();
    cluster.watch.current().pools().all(|pool| {
        let domains = match pool.shape.rule.failure_domain {
            FailureDomain::Osd => cluster.drives().len(),
            FailureDomain::Host => hosts,
            FailureDomain::Rack => 1,
        };
        domains >= pool.shape.layout.width()
    })
}
