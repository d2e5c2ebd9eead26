//! A quorum that is rebuilt from a monitor which missed a split.

use shoal_monitor::PoolSpec;
use shoal_placement::{DeviceClass, Layout};

use super::quorum::{cut_off, following_monitor, holdings, rebuild_from};
use super::{NAMESPACE, stage};
use crate::audit::{await_health, eventually};
use crate::workload::pattern;

const OBJECTS: u64 = 16;

pub fn lost_split() {
    stage(2, 5, async |session| {
        let (cluster, admin) = (&session.cluster, &session.cluster.admin);
        let mut members: Vec<_> = cluster.watch.current().osds().map(|osd| osd.id).collect();
        let others = members.split_off(2);
        admin.set_class(&others, DeviceClass::Hdd).await.expect("the OSDs exist");
        admin.remove_pool(cluster.pool("data")).await.expect("the pool exists");
        let anywhere = PoolSpec::new("data", Layout { k: 1, m: 1 });
        let on_flash = PoolSpec { class: Some(DeviceClass::Ssd), ..anywhere };
        let (_, epoch) = admin.create_pool(&on_flash).await.expect("two OSDs are enough");
        cluster.watch.at_least(epoch).await;
        await_health(cluster, "with the pool on flash, the cluster").await;
        let write = async |number: u64| {
            let data = session.data(NAMESPACE);
            let written = data.write(number.to_string(), 0, pattern(number, 100)).await;
            written.expect("the members serve");
        };
        for number in 0..OBJECTS {
            write(number).await;
        }
        let (parent, _) = cluster.group_of("0");

        // More OSDs make the pool split. They hear of no map, so nothing can move to them.
        let survivor = following_monitor(cluster).await;
        survivor.kill();
        cut_off(cluster, &others);
        admin.set_class(&others, DeviceClass::Ssd).await.expect("the OSDs exist");
        let is_split = async || match &holdings(cluster, &members, parent)[..] {
            [None, None] => Ok(()),
            held => Err(format!("they hold {held:?}")),
        };
        eventually(cluster, "the members do not split the group", is_split).await;
        for number in OBJECTS..2 * OBJECTS {
            write(number).await;
        }

        rebuild_from(cluster, &survivor, &members).await;
        await_health(cluster, "after the rebuild, the cluster").await;
        for number in 0..2 * OBJECTS {
            let found = session.data(NAMESPACE).read(number.to_string(), 0, 100).await;
            assert!(found.expect("the cluster is healthy") == pattern(number, 100));
        }
    });
}
