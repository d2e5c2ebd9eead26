//! What reads and writes cost the data file.

use shoal_io::{Flow, Traffic};

use crate::rig::{KIB, MIB, name, noise, simulate, small, write};

fn once(bytes: usize) -> Flow {
    Flow { calls: 1, bytes: bytes as u64 }
}

#[test]
fn a_large_write_is_one_write_to_the_data_file_in_however_many_edits() {
    let cuts: [&[usize]; 4] = [&[], &[512 * KIB], &[16 * KIB, 700 * KIB], &[1000, 300 * KIB + 7]];
    simulate(small(), async |_, mut rig| {
        // Enough of them to use up several growths of the file.
        for (number, cuts) in cuts.iter().cycle().take(80).enumerate() {
            let (object, data) = (name(number), noise(number as u64, MIB));
            let edges = [&[0], *cuts, &[MIB]].concat();
            let edits = edges.windows(2).map(|edge| write(edge[0], &data.slice(edge[0]..edge[1])));
            let before = rig.store.traffic();
            rig.apply(&object, edits.collect()).await;
            if number % 7 == 0 {
                rig.store.checkpoint().await.unwrap();
            }
            let cost = rig.store.traffic() - before;
            assert_eq!(cost.data, Traffic { writes: once(MIB), ..Traffic::default() }, "{number}");
            assert!((1..=16 << 10).contains(&cost.log.writes.bytes), "{cost:?}");
            assert!(rig.read(&object, 0, MIB).await.unwrap() == data);
        }
    });
}

#[test]
fn a_read_of_one_block_reads_one_block() {
    simulate(small(), async |_, mut rig| {
        let (object, data) = (name("a"), noise(1, MIB));
        rig.apply(&object, vec![write(0, &data)]).await;
        rig.store.checkpoint().await.unwrap();
        for offset in [0, 4 * KIB, 600 * KIB, MIB - 4 * KIB] {
            let before = rig.store.traffic();
            assert_eq!(rig.read(&object, offset, 4 * KIB).await.unwrap(), data[offset..][..4096]);
            let cost = rig.store.traffic() - before;
            assert_eq!(cost.data, Traffic { reads: once(4 * KIB), ..Traffic::default() });
        }
    });
}

#[test]
fn after_a_restart_a_small_object_costs_the_data_file_only_its_data() {
    simulate(small(), async |world, mut rig| {
        let sizes = [100, 4 * KIB, 10 * KIB, 64 * KIB, 200 * KIB];
        for size in sizes {
            rig.apply(&name(size), vec![write(0, &noise(1, size))]).await;
        }
        rig.store.checkpoint().await.unwrap();
        let rig = rig.restart(world).await;
        // Meanwhile the allocator reads its first bitmap from the tree.
        rig.store.audit().await.unwrap();
        for size in sizes {
            let before = rig.store.traffic();
            assert_eq!(rig.read(&name(size), 0, size).await.unwrap(), noise(1, size));
            let cost = rig.store.traffic() - before;
            let reads = once(size.next_multiple_of(4 * KIB));
            assert_eq!(cost.data, Traffic { reads, ..Traffic::default() });
            assert_eq!((cost.tree.reads.calls, cost.log), (1, Traffic::default()));
        }
    });
}
