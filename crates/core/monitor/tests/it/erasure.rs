//! What the monitors make of pools that need several shards to be read.

use shoal_io::sim;
use shoal_monitor::{Error, Force, Health, OsdReport, OsdSpec, PoolChange};
use shoal_placement::{Compression, OsdId, PoolId, Uuid};

use crate::cluster::GIB;
use crate::commands::refused;
use crate::fakes::{Farm, GROUP_BYTES};

#[test]
fn health_counts_what_redundancy_is_left_and_tells_frozen_groups_from_unreadable_ones() {
    sim::run(0, async |world| {
        let farm = Farm::healthy(world, 6, "4+2").await;
        let pool = farm.admin.status().await.unwrap().pools.remove(0);
        assert_eq!((pool.raw_bytes, pool.spare_shards), (pool.stored_bytes * 3 / 2, Some(2)));
        assert_eq!(pool.available_bytes, 4 * GIB - pool.stored_bytes);
        assert!(!farm.admin.ok_to_stop(&[OsdId(1), OsdId(2)]).await.unwrap().ok);

        for (osd, health, waiting, unreadable, spare, words) in [
            (1, Health::Warn, 0, 0, Some(1), "can lose 1 more"),
            (2, Health::Error, 64, 0, Some(0), "take no writes"),
            (3, Health::Error, 64, 64, None, "64 have too few shards up to be read"),
        ] {
            farm.stop(&[osd]).await;
            let status = farm.until(|status| status.pgs.active + waiting == 64).await;
            assert_eq!((status.health, status.pgs.waiting), (health, waiting));
            assert_eq!((status.pgs.unreadable, status.pools[0].spare_shards), (unreadable, spare));
            assert_eq!(status.recovery.degraded_bytes, u64::from(osd) * 16 * GROUP_BYTES);
            assert!(status.messages[0].summary.contains(words), "{:?}", status.messages);
        }
    });
}

#[test]
fn groups_with_only_k_shards_up_are_rebuilt_with_each_shard_in_its_position() {
    sim::run(0, async |world| {
        let farm = Farm::healthy(world, 8, "4+2").await;
        farm.stop(&[1, 2]).await;
        farm.until(|status| status.pgs.active == status.pgs.total).await;
        farm.admin.mark_out(&[OsdId(1), OsdId(2)]).await.unwrap();
        assert_eq!(farm.until_clean().await.pools[0].spare_shards, Some(2));
    });
}

#[test]
fn a_forced_removal_that_leaves_fewer_than_k_shards_starts_the_group_again_and_voids_its_shards() {
    sim::run(0, async |world| {
        let farm = Farm::healthy(world, 7, "4+2").await;
        farm.model.borrow_mut().is_frozen = true;
        farm.stop(&[1, 2, 3, 4]).await;
        let (before, gone) = (farm.map().await, [1, 2, 3, 4].map(OsdId));
        let remove = async |osds, force| farm.admin.remove_osds(osds, force).await;
        refused(remove(&gone[..3], Force::No).await, Error::Conflict, "destroys for good");
        refused(remove(&gone, Force::AcceptLoss).await, Error::Conflict, "too few OSDs");

        farm.osds().into_iter().for_each(|osd| farm.kill(osd));
        let removal = remove(&gone[..3], Force::AcceptLoss).await.unwrap();
        let (after, mut emptied) = (farm.map().await, 0);
        for ((pg, old), (_, new)) in before.pgs().zip(after.pgs()) {
            let is_lost = old.osds().filter(|(_, osd)| !gone[..3].contains(osd)).count() < 4;
            let kept = old.osds().filter(|&(at, osd)| new.member(at) == Some(osd)).count();
            assert!(new.osds().count() >= 4 && (is_lost || kept == 4), "{pg}: {old:?}, {new:?}");
            assert_eq!(
                new.emptied.0,
                if is_lost { removal.epoch.0 } else { old.emptied.0 },
                "{pg}"
            );
            emptied += u32::from(is_lost);
        }
        assert!(emptied == removal.emptied_pgs && emptied > 0);
    });
}

#[test]
fn compression_slices_and_media_reach_the_status() {
    sim::run(0, async |world| {
        let farm = Farm::healthy(world, 3, "2+1").await;
        let before = farm.map().await;
        let change = PoolChange { compression: Some(Compression::Zstd), ..PoolChange::default() };
        farm.admin.set_pool(PoolId(1), &change).await.unwrap();
        assert!(farm.map().await.pgs().eq(before.pgs()), "no group begins a term for it");

        let slice = || OsdSpec { device: Some(Uuid([9; 16])), ..farm.new_disk() };
        let (here, there) = (farm.node(farm.node_of(OsdId(1))), farm.node(farm.node_of(OsdId(2))));
        let osd = here.register_osd(&slice()).await.unwrap();
        here.register_osd(&slice()).await.unwrap();
        refused(there.register_osd(&slice()).await, Error::Conflict, "same device as osd.4");
        let media = (0..100).map(|n| (format!("part-{n}"), "x".repeat(1000))).collect();
        here.report(vec![OsdReport { osd, media, ..OsdReport::default() }]).await.unwrap();

        let status = farm.admin.status().await.unwrap();
        assert_eq!(status.pools[0].compression, Compression::Zstd);
        let (first, second) = (&status.osds[3], &status.osds[4]);
        assert!(first.device.is_some() && first.device == second.device);
        assert_eq!((first.media.len(), first.media["part-0"].len()), (OsdReport::MEDIA_MAX, 200));
    });
}
