//! How much of a pool each OSD should bear.

use super::chart::Device;

/// Shares follow weights, but a failure domain holds at most one shard of each group, and an OSD
/// that is down keeps what it has. `whole` is the cost of one shard of every group.
pub fn allot(devices: &mut [Device], domain_count: usize, whole: u64, width: usize) {
    let mut rest = u128::from(whole) * width as u128;
    let mut weights = vec![0; domain_count];
    let mut limits = vec![u128::from(whole); domain_count];
    for device in devices.iter().filter(|device| device.weight > 0) {
        if device.is_up {
            weights[device.domain] += u128::from(device.weight);
        } else {
            rest = rest.saturating_sub(device.load.into());
            limits[device.domain] = limits[device.domain].saturating_sub(device.load.into());
        }
    }
    // Those that reach their limit soonest come first, and the others share what they leave.
    let mut order: Vec<usize> = (0..domain_count).filter(|&it| weights[it] > 0).collect();
    order.sort_by(|&a, &b| (limits[a] * weights[b]).cmp(&(limits[b] * weights[a])));
    let mut rest_weight: u128 = weights.iter().sum();
    let mut shares = vec![0; domain_count];
    for domain in order {
        shares[domain] = (rest * weights[domain] / rest_weight).min(limits[domain]);
        rest -= shares[domain];
        rest_weight -= weights[domain];
    }
    for device in devices.iter_mut().filter(|device| device.is_open()) {
        let share = shares[device.domain] * u128::from(device.weight) / weights[device.domain];
        device.share = (share as u64).max(1);
    }
}
