//! Counts what plain requests cost a cluster that has no faults, in disk calls and network bytes.

use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use shoal_buckets::{Buckets, Condition, Digests, Metadata, NewUser, Settings, Storage};
use shoal_io::sim::World;
use shoal_placement::Layout;
use shoal_store::{Store, Traffic};

use crate::cluster::Cluster;
use crate::plan::Plan;
use crate::session::Session;
use crate::workload::pattern;

const MIB: usize = 1 << 20;
/// Long enough for every member to hear of a commit.
const COMMIT_TIME: Duration = Duration::from_millis(200);
const SMALL_OBJECTS: usize = 40;
const SMALL_OBJECT_BYTES: usize = 64 << 10;

/// What one request cost.
#[derive(Debug)]
pub struct Cost {
    /// For each OSD.
    pub disks: Vec<Traffic>,
    /// The OSDs that sent the client at least a block.
    pub senders: usize,
    /// Between any two hosts.
    pub network_bytes: u64,
}

#[derive(Debug)]
pub struct Costs {
    /// Of an aligned 4 KiB of an object.
    pub block_read: Cost,
    pub block_write: Cost,
    pub read_of_4_mib: Cost,
    /// Through the bucket layer, as are the rest.
    pub put_of_32_mib: Cost,
    /// With nothing in memory.
    pub get_of_64_kib: Cost,
    /// The raw space of 64 KiB objects, over their size.
    pub space_of_64_kib: f64,
}

/// On a cluster with one OSD on each host, and just enough of them for `layout`.
pub fn measure(layout: Layout) -> Costs {
    shoal_io::sim::run(0, |world: World| async move {
        let cluster = Cluster::build(world, Plan::calm(layout, &mut Rng::with_seed(0))).await;
        Box::pin(requests(&Session::of_operator(&cluster))).await
    })
}

fn stores(cluster: &Cluster) -> Vec<Store> {
    let drives = cluster.drives().into_iter();
    drives.map(|(_, drive)| drive.store.borrow().clone().expect("every OSD runs")).collect()
}

/// Leaves no write in memory.
async fn settle(cluster: &Cluster) {
    cluster.world.sleep(COMMIT_TIME).await;
    for store in stores(cluster) {
        store.checkpoint().await.expect("no disk fails");
    }
}

async fn cost_of(cluster: &Rc<Cluster>, request: impl Future<Output = ()>) -> Cost {
    let world = &cluster.world;
    let to_client = || {
        let nodes = cluster.nodes().into_iter();
        Vec::from_iter(nodes.map(|node| world.bytes_sent(&node.host(), cluster.operator())))
    };
    let traffic = || Vec::from_iter(stores(cluster).iter().map(Store::traffic));
    settle(cluster).await;
    let (disks, sent, all) = (traffic(), to_client(), world.all_bytes_sent());
    request.await;
    let senders = to_client().into_iter().zip(sent).filter(|(now, then)| now - then >= 4096);
    let (senders, network_bytes) = (senders.count(), world.all_bytes_sent() - all);
    settle(cluster).await;
    let disks = traffic().into_iter().zip(disks).map(|(now, then)| now - then).collect();
    Cost { disks, senders, network_bytes }
}

async fn requests(session: &Session) -> Costs {
    let (cluster, objects) = (&session.cluster, session.data("costs"));
    let data = pattern(1, 4 * MIB);
    objects.write("large", 0, data.clone()).await.expect("no fault");
    let read = async |offset: usize, length: usize| {
        let found = objects.read("large", offset as u64, length as u64).await.expect("no fault");
        assert!(found == data[offset..offset + length]);
    };
    let read_of_4_mib = cost_of(cluster, read(0, 4 * MIB)).await;
    let block_read = cost_of(cluster, read(37 * 4096, 4096)).await;
    let write =
        async { _ = objects.write("large", 8192, pattern(2, 4096)).await.expect("no fault") };
    let block_write = cost_of(cluster, write).await;

    let buckets = Buckets::open(session.host.clone(), session.client.clone(), Settings::default());
    let buckets = buckets.await.expect("no fault");
    buckets
        .create_user(NewUser { id: "user".into(), ..NewUser::default() })
        .await
        .expect("no fault");
    buckets.create_bucket("costs", "user", Default::default()).await.expect("no fault");
    let bucket = buckets.bucket("costs").await.expect("no fault");
    let put = async |key: usize, length: usize| {
        let (key, storage) = (key.to_be_bytes(), Storage::default());
        let mut writer =
            bucket.writer(&key, &storage, Some(length as u64)).await.expect("no fault");
        writer.write(pattern(3, length)).await.expect("no fault");
        let commit = writer.commit(Digests::default(), Metadata::default(), &Condition::Always);
        commit.await.expect("no fault");
    };
    let put_of_32_mib = cost_of(cluster, put(SMALL_OBJECTS, 32 * MIB)).await;

    let used = || stores(cluster).iter().map(|store| store.usage().used_bytes).sum::<u64>();
    let before = used();
    for key in 0..SMALL_OBJECTS {
        put(key, SMALL_OBJECT_BYTES).await;
    }
    settle(cluster).await;
    let space_of_64_kib = (used() - before) as f64 / (SMALL_OBJECTS * SMALL_OBJECT_BYTES) as f64;
    let get = async {
        let object = bucket.object(&0usize.to_be_bytes()).await.expect("no fault");
        let found = object.reader(0..u64::MAX).next().await.expect("no fault");
        assert!(found == Some(pattern(3, SMALL_OBJECT_BYTES)));
    };
    let get_of_64_kib = cost_of(cluster, get).await;
    Costs { block_read, block_write, read_of_4_mib, put_of_32_mib, get_of_64_kib, space_of_64_kib }
}
