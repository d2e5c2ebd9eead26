//! What the leader does by itself.

use shoal_io::sim::{self, World};
use shoal_monitor::{Force, Health, MonitorCount, Setting, Status, Switch};
use shoal_placement::{ClusterMap, OsdId, Standing};

use crate::cluster::pool;
use crate::fakes::{Farm, GROUP_BYTES, SECOND};

fn standing(map: &ClusterMap, osd: u32) -> Standing {
    map.osd(OsdId(osd)).unwrap().standing
}

pub fn codes(status: &Status) -> String {
    assert!(status.messages.iter().all(|message| !message.remedy.is_empty()));
    status.messages.iter().map(|it| it.code.as_str()).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_down_osd_goes_out_after_ten_minutes_and_comes_in_when_it_boots() {
    sim::run(0, async |world| {
        let farm = Farm::healthy(world.clone(), 4, "3x").await;
        let began = world.elapsed();
        farm.stop(&[2]).await;
        let status = farm.until(|status| status.pgs.active == 32).await;
        assert_eq!(
            (status.health, codes(&status).as_str()),
            (Health::Warn, "pg_degraded osd_down")
        );
        let recovery = status.recovery;
        assert_eq!((status.pgs.degraded, recovery.degraded_objects), (24, 24 * 32));
        assert_eq!((recovery.degraded_bytes, recovery.progress_permille), (48 * GROUP_BYTES, None));

        let quiet = farm.map().await.next_epoch();
        let map = farm.until_map(|map| standing(map, 2) == Standing::TimedOut).await;
        assert!((600 * SECOND..602 * SECOND).contains(&(world.elapsed() - began)));
        assert_eq!(map.epoch(), quiet, "the map changed while nothing happened");
        let status = farm.until_clean().await;
        assert_eq!((status.health, codes(&status).as_str()), (Health::Ok, "osd_out"));

        farm.run(OsdId(2));
        farm.until(|status| status.osds[1].pgs == 24 && status.osds[1].primary_pgs >= 7).await;
    });
}

#[test]
fn noout_maintenance_and_an_outage_keep_down_osds_in() {
    sim::run(0, async |world| {
        let farm = Farm::healthy(world.clone(), 6, "3x").await;
        let admin = &farm.admin;
        admin.configure(Setting::OutAfter(5 * SECOND)).await.unwrap();
        let stays_in = async |code: &str| {
            world.sleep(20 * SECOND).await;
            assert_eq!(standing(&*farm.map().await, 1), Standing::In);
            assert!(codes(&admin.status().await.unwrap()).contains(code));
        };
        admin.set_noout(Switch::On).await.unwrap();
        farm.stop(&[1]).await;
        stays_in("noout").await;
        admin.set_maintenance("node-2", Switch::On).await.unwrap();
        admin.set_noout(Switch::Off).await.unwrap();
        stays_in("maintenance").await;
        farm.stop(&[2, 3]).await;
        admin.set_maintenance("node-2", Switch::Off).await.unwrap();
        stays_in("outage").await;
        farm.run(OsdId(3));
        farm.until_map(|map| [1, 2].map(|osd| standing(map, osd)) == [Standing::TimedOut; 2]).await;
    });
}

#[test]
fn groups_below_min_size_serve_again_long_before_anything_goes_out() {
    sim::run(0, async |world| {
        let farm = Farm::healthy(world, 5, "3x").await;
        farm.model.borrow_mut().is_frozen = true;
        farm.stop(&[1, 2]).await;
        let status = farm.until(|status| status.health == Health::Error).await;
        assert!(status.messages[0].remedy.contains("bring back osd."), "{status:?}");
        farm.model.borrow_mut().is_frozen = false;
        let status = farm.until(|status| status.pgs.active == status.pgs.total).await;
        assert!(status.osds.iter().all(|osd| osd.is_in));
    });
}

#[test]
fn a_new_osd_is_filled_while_health_stays_ok_and_progress_is_shown() {
    sim::run(0, async |world| {
        let mut farm = Farm::healthy(world, 6, "3x").await;
        farm.model.borrow_mut().is_frozen = true;
        farm.add().await;
        let status = farm.until(|status| status.pgs.misplaced > 0 && status.pgs.active == 64).await;
        assert_eq!((status.health, codes(&status).as_str()), (Health::Ok, "pg_misplaced"));
        let recovery = status.recovery;
        assert_eq!([recovery.misplaced_bytes, recovery.remaining_bytes], [27 * GROUP_BYTES; 2]);
        assert_eq!((recovery.progress_permille, recovery.remaining_s), (Some(0), None));

        farm.model.borrow_mut().is_frozen = false;
        farm.until_map(|map| map.pgs_of(OsdId(7)).count() >= 9).await;
        farm.model.borrow_mut().is_frozen = true;
        farm.world.sleep(3 * SECOND).await;
        let status = farm.admin.status().await.unwrap();
        let (done, recovery) = (status.osds[6].pgs, status.recovery);
        assert_eq!(recovery.progress_permille, Some((done * 1000 / 27) as u16));
        assert!((1..30).contains(&recovery.remaining_s.unwrap()), "{recovery:?}");

        farm.model.borrow_mut().is_frozen = false;
        let status = farm.until_clean().await;
        assert_eq!((farm.model.borrow().swaps, status.recovery.progress_permille), (27, None));
    });
}

#[test]
fn a_pool_made_early_says_what_it_lacks_and_then_widens_and_splits() {
    sim::run(0, async |world| {
        let mut farm = Farm::start(world, MonitorCount::One, 1).await;
        farm.admin.create_pool(&pool("data", "3x")).await.unwrap();
        let status = farm.admin.status().await.unwrap();
        assert_eq!(
            (status.pgs.total, codes(&status).as_str()),
            (8, "pg_waiting pg_degraded pool_short")
        );
        for _ in 0..4 {
            farm.add().await;
        }
        let is_even = |status: &Status| status.osds.iter().all(|osd| (38..=39).contains(&osd.pgs));
        let status = farm.until(|status| status.pgs.clean == 64 && is_even(status)).await;
        assert_eq!((status.health, status.pools[0].objects), (Health::Ok, 1024));
    });
}

#[test]
fn an_emptied_disk_is_replaced_at_once_and_nothing_else_moves() {
    sim::run(0, async |world| {
        let mut farm = Farm::healthy(world, 6, "3x").await;
        let before = farm.map().await;
        let new = farm.replace(OsdId(3)).await;
        farm.until_map(|map| map.osd(OsdId(3)).is_none()).await;
        farm.until_clean().await;
        farm.world.sleep(5 * SECOND).await;
        let pgs = |map: &ClusterMap, osd| map.pgs_of(osd).map(|(pg, _)| pg).collect::<Vec<_>>();
        assert_eq!(pgs(&*farm.map().await, new), pgs(&before, OsdId(3)));
        assert_eq!(farm.model.borrow().swaps, 32);
    });
}

/// Faults of OSDs and monitors, and an operator's whims. The fakes check every record on the way.
async fn scenario(world: World) -> ClusterMap {
    let mut farm = Farm::start(world.clone(), MonitorCount::Three, 4).await;
    let admin = farm.admin.clone();
    admin.configure(Setting::OutAfter(8 * SECOND)).await.unwrap();
    admin.create_pool(&pool("data", "3x")).await.unwrap();
    for _ in 0..25 {
        let osds = farm.osds();
        let osd = osds[world.random_below(osds.len() as u64) as usize];
        let monitor = 1 + world.random_below(3) as u32;
        let is_sound = async || admin.status().await.is_ok_and(|it| it.pgs.clean == it.pgs.total);
        // A command may be refused, and then changes nothing.
        match world.random_below(16) {
            0 => farm.kill(osd),
            1 | 2 => farm.stop(&[osd.0]).await,
            3..=5 => farm.run(osd),
            6 => drop(admin.mark_out(&[osd]).await),
            7 => drop(admin.drain(&[osd]).await),
            8 => drop(admin.mark_in(&[osd]).await),
            9 => drop(admin.reweight(osd, 700 + world.random_below(600) as u32).await),
            10 => _ = farm.add().await,
            11 if is_sound().await => _ = farm.replace(osd).await,
            12 if osds.len() > 4 && admin.remove_osds(&[osd], Force::No).await.is_ok() => {
                farm.discard(osd)
            }
            13 => world.partition_one_way(&farm.cluster.host(monitor), &farm.host(osd)),
            14 => {
                world.crash(&farm.cluster.host(monitor));
                farm.cluster.start(monitor);
            }
            _ => world.heal_all(),
        }
        world.sleep(SECOND / 1000 * world.random_below(3000) as u32).await;
    }
    world.heal_all();
    admin.mark_in(&farm.osds()).await.unwrap();
    farm.osds().into_iter().for_each(|osd| farm.run(osd));
    for _ in 0..10 {
        let status = farm.until(|it| it.pgs.clean == it.pgs.total && it.messages.is_empty()).await;
        world.sleep(5 * SECOND).await;
        let map = farm.map().await;
        if map.epoch() == status.epoch {
            assert_eq!(map.osds().map(|osd| osd.id).collect::<Vec<_>>(), farm.osds());
            assert_eq!(status.pools[0].objects, 1024);
            return ClusterMap::clone(&map);
        }
    }
    panic!("the map never comes to rest");
}

#[test]
fn members_hold_every_write_through_faults_and_the_cluster_comes_to_rest() {
    for seed in sim::seeds(3) {
        sim::run(seed, scenario);
    }
}

#[test]
fn one_seed_gives_one_map() {
    assert_eq!(sim::run(1, scenario), sim::run(1, scenario));
}
