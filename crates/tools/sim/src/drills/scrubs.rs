//! What a scrub must not pass over.

use shoal_monitor::{Health, Status};
use shoal_ops::{Edit, ObjectName, SnapshotId};
use shoal_pg::Update;
use shoal_store::Shard;

use super::{NAMESPACE, SECOND, follower, stage};
use crate::audit::{await_health, compare_members};
use crate::workload::pattern;

fn is_scrubbed(status: &Status) -> bool {
    status.health == Health::Ok && status.scrub.pending_pgs + status.scrub.partial_pgs == 0
}

pub fn absent_copy() {
    stage(3, 3, async |session| {
        let (cluster, data) = (&session.cluster, pattern(1, 1 << 20));
        session.data(NAMESPACE).write("a", 0, data.clone()).await.expect("no fault has begun");
        cluster.world.sleep(SECOND).await;
        let osd = follower(&cluster.group_of("a").1);
        cluster.store_of(osd).checkpoint().await.expect("no fault has begun");
        let (node, drive) = cluster.drive_of(osd).expect("the OSD exists");
        node.kill();
        assert!(node.rot_block(&drive, &data[..4096]) > 0);

        cluster.admin.scrub().await.expect("the operator may ask");
        let is_partial =
            |it: &Status| (it.scrub.pending_pgs, it.scrub.partial_pgs) == (0, it.pgs.total);
        cluster.await_status("the scrub passes for whole", is_partial).await;
        node.start();
        cluster.await_status("the scrub is not made up", is_scrubbed).await;
        assert_eq!(cluster.status().await.recovery.repaired_objects, 1);
        compare_members(cluster).await;
    });
}

pub fn lost_state(copies: u8, newest: SnapshotId) {
    stage(copies, 3, async |session| {
        let (cluster, objects) = (&session.cluster, session.data(NAMESPACE));
        objects.write("a", 0, pattern(1, 64 << 10)).await.expect("no fault has begun");
        cluster.world.sleep(SECOND).await;
        let (pg, record) = cluster.group_of("a");
        let (osd, object) = (follower(&record), ObjectName::new(NAMESPACE, "a"));
        let shard = Shard { pg, position: record.position_of(osd).expect("it is a member") };

        let (store, edits) = (cluster.store_of(osd), vec![Edit::Delete]);
        let deletion = Update { object: object.clone(), edits, ..Update::default() };
        cluster.tamper(osd, shard, deletion).await;

        let written = objects.after(newest).write("a", 0, pattern(2, 4096)).await;
        written.expect("a missing state stops no write");
        cluster.world.sleep(SECOND).await;
        let states = [object.sibling(newest), object];
        for state in &states {
            assert!(store.is_lost(shard, state).await, "{state} is not lost");
        }
        cluster.admin.scrub().await.expect("the operator may ask");
        cluster.await_status("the scrub leaves damage", is_scrubbed).await;
        await_health(cluster, "after the scrub, the cluster").await;
        compare_members(cluster).await;
        for state in &states {
            assert!(!store.is_lost(shard, state).await, "{state} is still lost");
        }
    });
}
