//! What requests cost in an erasure-coded pool.

use shoal_io::{Flow, Traffic};
use shoal_placement::Layout;
use shoal_sim::costs::{Cost, measure};

/// The calls and bytes on each data disk that has any.
fn flows(cost: &Cost, of: fn(Traffic) -> Flow) -> Vec<(u64, u64)> {
    let flows = cost.disks.iter().map(|disk| of(disk.data));
    flows.filter(|flow| flow.calls > 0).map(|flow| (flow.calls, flow.bytes)).collect()
}

#[test]
fn requests_in_4_plus_2_touch_only_the_shards_and_blocks_that_they_need() {
    let costs = measure(Layout { k: 4, m: 2 });
    let (reads, writes) = (|it: Traffic| it.reads, |it: Traffic| it.writes);

    assert_eq!(flows(&costs.block_read, reads), [(1, 4096)]);
    assert_eq!(costs.block_read.senders, 1);
    assert!(costs.block_read.network_bytes < 2 * 4096, "{:?}", costs.block_read);

    assert_eq!(flows(&costs.block_write, reads), [(1, 4096); 3]);
    assert_eq!(flows(&costs.block_write, writes), [(1, 4096); 3]);

    assert_eq!(flows(&costs.read_of_4_mib, reads), [(1, 1 << 20); 4]);
    let moved = costs.read_of_4_mib.network_bytes as f64 / f64::from(4 << 20);
    assert!((1.0..=1.05).contains(&moved), "{moved}");

    assert_eq!(flows(&costs.put_of_32_mib, writes), [(8, 8 << 20); 6]);
    assert_eq!(flows(&costs.put_of_32_mib, reads), []);

    assert_eq!(flows(&costs.get_of_64_kib, reads), [(1, 16 << 10); 4]);
    assert_eq!(flows(&costs.get_of_64_kib, writes), []);
    assert!((1.5..=1.6).contains(&costs.space_of_64_kib), "{}", costs.space_of_64_kib);
    println!("a large read moves {moved:.4}, and 64 KiB objects take {:.4}", costs.space_of_64_kib);
}
