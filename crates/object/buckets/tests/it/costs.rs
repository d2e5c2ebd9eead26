//! How many requests each operation sends to the cluster.

use std::time::Duration;

use shoal_buckets::{Bucket, Condition, Error, ListQuery, Settings, Versioning};
use shoal_client::model::Calls;
use shoal_io::sim;

use crate::rig::{BLOBBY, BUCKET, Rig, everything, get, put, set_versioning};

#[derive(Clone, Copy, Debug)]
enum Request {
    Put(usize),
    Get,
    Delete,
    List,
    Nothing,
}

impl Request {
    async fn serve(self, bucket: &Bucket) -> Result<(), Error> {
        match self {
            // An even tag gives the size beforehand.
            Self::Put(size) => put(bucket, b"key", 0, size).await.map(drop),
            Self::Get => match get(bucket, b"key").await {
                Err(Error::NoSuchKey) => Ok(()),
                outcome => outcome.map(drop),
            },
            Self::Delete => bucket.delete(b"key", &Condition::Always).await.map(drop),
            Self::List => bucket.list(&everything()).await.map(drop),
            Self::Nothing => Ok(()),
        }
    }
}

#[test]
fn small_operations_take_the_fewest_requests() {
    sim::run(0, async |world| {
        let rig = Rig::new(world, Settings::default()).await;
        let buckets = rig.open("a").await;
        let took = async |reads, writes, request: Request| {
            buckets.visit(BUCKET, async |bucket| request.serve(bucket).await).await.unwrap();
            assert_eq!(rig.model.take_calls(), Calls { reads, writes }, "{request:?}");
        };
        put(&buckets.bucket(BUCKET).await.unwrap(), b"warm", 0, BLOBBY).await.unwrap();
        rig.model.take_calls();
        for (size, put_reads, put_writes, get_reads) in [(BLOBBY - 1, 0, 1, 1), (BLOBBY, 1, 3, 2)] {
            for _ in 0..2 {
                took(put_reads, put_writes, Request::Put(size)).await;
            }
            took(get_reads, 0, Request::Get).await;
            for writes in [1, 0] {
                took(1, writes, Request::Delete).await;
            }
            took(1, 0, Request::Get).await;
        }
        took(1, 0, Request::List).await;
        took(1, 0, Request::Nothing).await;

        set_versioning(&buckets, Versioning::Enabled).await;
        rig.model.take_calls();
        took(0, 1, Request::Put(1)).await;
        took(1, 2, Request::Put(1)).await;
        took(2, 0, Request::Get).await;
        took(1, 1, Request::Delete).await;
    });
}

#[test]
fn a_page_of_versions_reads_only_the_shards_that_it_lists() {
    sim::run(0, async |world| {
        let rig = Rig::new(world, Settings { shard_rows_max: 16, ..Settings::default() }).await;
        let buckets = rig.open("a").await;
        let bucket = buckets.bucket(BUCKET).await.unwrap();
        let first_page_is_cheap = async || {
            let query = ListQuery { limit: 2, ..everything() };
            rig.model.take_calls();
            assert_eq!(bucket.list_versions(&query, None).await.unwrap().items.len(), 2);
            let reads = rig.model.take_calls().reads;
            assert!(reads <= 4, "{reads} reads");
        };
        for key in 1..200 {
            put(&bucket, &[key], 0, 0).await.unwrap();
        }
        set_versioning(&buckets, Versioning::Enabled).await;
        bucket.list(&everything()).await.unwrap();
        rig.settle().await;
        first_page_is_cheap().await;
        for key in 1..200 {
            bucket.delete(&[key], &Condition::Always).await.unwrap();
        }
        rig.settle().await;
        first_page_is_cheap().await;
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
