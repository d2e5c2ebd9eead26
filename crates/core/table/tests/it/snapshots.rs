//! Snapshots of a table whose shards are splitting.

use bytes::Bytes;
use shoal_client::SnapshotId;
use shoal_client::limits::PRESERVED_PAIRS_MAX;
use shoal_io::sim;
use shoal_table::Generation;

use crate::rig::{NAME, Rig, SMALL, key, put, rows, shape};

#[test]
fn a_snapshot_keeps_its_rows_whatever_step_a_split_had_reached() {
    for seed in sim::seeds(20) {
        sim::run(seed, async |world| {
            let rig = Rig::new(world).await;
            let (writer, mut expected) = (rig.process("writer", shape(8)), Vec::new());
            for id in 1..=6 {
                for _ in 0..25 {
                    writer.table.apply(&put(rig.world.random_below(500))).await.unwrap();
                }
                writer.tables.preserve(SnapshotId(id));
                expected.push(rows(&writer.table, SMALL).await.unwrap());
            }
            for (id, expected) in (1..).zip(expected) {
                let past = || writer.tables.at(SnapshotId(id)).table(NAME, Generation(0));
                assert_eq!(rows(&past(), SMALL).await.unwrap(), expected);
                for (key, value) in expected {
                    assert_eq!(past().get([(SMALL, &key)]).await.unwrap(), [Some(value)]);
                }
                assert!(past().apply(&put(1)).await.is_err());
            }
        });
    }
}

#[test]
fn a_shard_too_large_to_preserve_is_split_first() {
    sim::run(0, async |world| {
        let rig = Rig::new(world).await;
        let count = PRESERVED_PAIRS_MAX as u64 + 1;
        let all = Vec::from_iter((0..count).map(|number| (key(number), Some(Bytes::new()))));
        let writer = rig.process("writer", shape(u64::MAX));
        writer.table.write_each(SMALL, &all).await.unwrap();
        writer.table.ready_for_snapshot().await.unwrap();
        writer.tables.preserve(SnapshotId(1));
        writer.table.apply(&put(0)).await.unwrap();
        writer.table.apply(&put(count - 1)).await.unwrap();
    });
}
