//! How many requests each operation sends to the cluster.

use std::time::Duration;

use shoal_buckets::{Condition, Settings};
use shoal_client::model::Calls;
use shoal_io::sim;

use crate::rig::{BLOBBY, BUCKET, Rig, USER, everything, get, put};

#[test]
fn small_operations_take_the_fewest_requests() {
    sim::run(0, async |world| {
        let rig = Rig::new(world, Settings::default()).await;
        let buckets = rig.open("a").await;
        put(&buckets.bucket(BUCKET, USER).await.unwrap(), b"warm", 0, BLOBBY).await.unwrap();
        rig.model.take_calls();
        let took = |reads, writes| assert_eq!(rig.model.take_calls(), Calls { reads, writes });
        let bucket = buckets.bucket(BUCKET, USER).await.unwrap();
        took(0, 0);
        for (size, put_reads, put_writes, get_reads) in [(BLOBBY - 1, 0, 1, 1), (BLOBBY, 1, 3, 2)] {
            for tag in 0..2 {
                put(&bucket, b"key", tag, size).await.unwrap();
                took(put_reads, put_writes);
            }
            get(&bucket, b"key").await.unwrap();
            took(get_reads, 0);
            for writes in [1, 0] {
                bucket.delete(b"key", &Condition::Always).await.unwrap();
                took(1, writes);
            }
        }
        bucket.list(&everything()).await.unwrap();
        took(1, 0);
    });
}

#[test]
fn an_idle_collector_writes_nothing_and_reads_the_same_however_many_shards_there_are() {
    sim::run(0, async |world| {
        let rig =
            Rig::new(world.clone(), Settings { shard_rows_max: 8, ..Settings::default() }).await;
        let bucket = rig.gateway("a").await.bucket;
        for tag in 0..100 {
            put(&bucket, &[tag as u8 % 50], tag, BLOBBY).await.unwrap();
        }
        world.sleep(rig.settings.grace * 2).await;
        assert!(rig.pair_counts("shard.").len() > 10);
        rig.model.take_calls();
        world.sleep(Duration::from_secs(30 * 60)).await;
        let Calls { reads, writes } = rig.model.take_calls();
        assert!(writes == 0 && reads <= 30 * 13, "{reads} reads and {writes} writes");
    });
}
