//! Evens out who leads. It moves no data, but each change interrupts a group for a moment.

use super::chart::{Chart, WHOLE};
use crate::Assignment;

/// An OSD should lead its part of the hashes that it is a member for.
pub fn even(chart: &Chart, budget: usize) -> Vec<Assignment> {
    let mut shares = vec![0; chart.devices.len()];
    let mut excess = vec![0; chart.devices.len()];
    for group in &chart.groups {
        let hashes = (WHOLE >> group.pg.depth) as i64;
        let part = hashes / group.record.osds().count() as i64;
        excess[chart.index(group.record.primary_osd())] += hashes;
        for (_, osd) in group.record.osds() {
            shares[chart.index(osd)] += part;
            excess[chart.index(osd)] -= part;
        }
    }
    let clean = chart.groups.iter().filter(|group| {
        group.record.members == group.record.target
            && group.record.members.iter().all(|it| it.is_some_and(|it| chart.device(it).is_up))
            && group.sounding.is_some_and(|it| it.is_active)
    });
    let changes = clean.filter_map(|group| {
        let from = chart.index(group.record.primary_osd());
        let members = group.record.osds().map(|(position, osd)| (position, chart.index(osd)));
        let (position, to) = members.min_by_key(|&(_, device)| excess[device])?;
        // A gap of one group would only change sides.
        let hashes = (WHOLE >> group.pg.depth) as i64;
        if excess[from] - excess[to] <= hashes + (hashes / 2).max(shares[from] / 20) {
            return None;
        }
        excess[from] -= hashes;
        excess[to] += hashes;
        Some(Assignment { primary: Some(position), ..Assignment::of(group.pg, group.record) })
    });
    changes.take(budget).collect()
}
