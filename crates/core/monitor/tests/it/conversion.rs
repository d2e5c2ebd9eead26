//! Pools that change their layout, class or subtree.

use shoal_io::sim::{self, World};
use shoal_monitor::{
    ConversionStatus, Error, Force, GroupReport, Health, Monitor, MonitorCount, PgFilter,
    PoolChange, PoolConversion, PoolSpec, Proposal, Setting, Status,
};
use shoal_placement::{ClusterMap, DeviceClass, OsdId, PgId, PgRecord, PoolId, Term};

use crate::cluster::{VOLUME, pool};
use crate::commands::refused;
use crate::fakes::{Farm, SECOND};
use crate::steering::codes;

const DATA: PoolId = PoolId(1);

fn to(layout: &str) -> PoolConversion {
    PoolConversion::to(layout.parse().unwrap())
}

fn is_done(status: &Status) -> bool {
    status.pools[0].conversion.is_none() && status.pgs.clean == status.pgs.total
}

/// A conversion from 3x to 4+2 whose heirs are never filled, and one of its groups that has them.
async fn held(world: World) -> (Farm, PgId, PgRecord) {
    let farm = Farm::healthy(world, 7, "3x").await;
    farm.model.borrow_mut().is_frozen = true;
    farm.admin.convert_pool(DATA, &to("4+2")).await.unwrap();
    farm.until(|status| status.pgs.converting > 0 && status.pgs.active == status.pgs.total).await;
    let map = farm.map().await;
    let (pg, record) = map.pgs().find(|(_, record)| !record.heirs.is_empty()).unwrap();
    (farm, pg, record.clone())
}

/// Asks for the status often, until all is done. It must be healthy, and count every object.
async fn watch(farm: &Farm) -> Vec<u16> {
    let mut progress = Vec::new();
    for _ in 0..5000 {
        let status = farm.admin.status().await.unwrap();
        assert_eq!((status.health, status.pools[0].objects), (Health::Ok, 1024), "{status:#?}");
        if is_done(&status) {
            progress.dedup();
            assert!(progress.is_sorted(), "{progress:?}");
            return progress;
        }
        progress.extend(status.pools[0].conversion.as_ref().map(|it| it.progress_permille));
        farm.world.sleep(SECOND / 50).await;
    }
    panic!("it never ends");
}

#[test]
fn a_pool_converts_there_and_back_in_good_health_with_rising_progress() {
    sim::run(0, async |world| {
        let farm = Farm::healthy(world, 7, "3x").await;
        let wide = PoolConversion { stripe_unit_bytes: Some(64 << 10), ..to("4+2") };
        for (conversion, unit, min_size, halves) in
            [(wide, Some(64 << 10), 5, 3), (to("2x"), None, 2, 4)]
        {
            farm.admin.convert_pool(DATA, &conversion).await.unwrap();
            assert!(watch(&farm).await.len() > 8);
            let pool = farm.admin.status().await.unwrap().pools.remove(0);
            assert_eq!(Some(pool.layout), conversion.layout);
            assert_eq!((pool.stripe_unit_bytes, pool.min_size), (unit, min_size));
            assert_eq!(pool.raw_bytes, pool.stored_bytes * halves / 2);
        }
        assert!(farm.map().await.pgs().all(|(pg, _)| pg.generation.0 == 2));
    });
}

#[test]
fn health_is_ok_all_through_a_rebalance() {
    sim::run(0, async |world| {
        let mut farm = Farm::healthy(world, 4, "3x").await;
        let new = farm.add().await;
        farm.until(|status| status.osds.last().unwrap().target_pgs > 0).await;
        watch(&farm).await;
        assert!(farm.map().await.pgs_of(new).count() > 0);
    });
}

#[test]
fn a_second_conversion_is_refused_unless_it_is_the_same() {
    sim::run(0, async |world| {
        let (farm, ..) = held(world).await;
        let epoch = farm.map().await.epoch();
        assert_eq!(farm.admin.convert_pool(DATA, &to("4+2")).await, Ok(epoch));
        let on_disks = PoolConversion { class: Some(Some(DeviceClass::Ssd)), ..to("4+2") };
        for other in [to("3x"), to("5+2"), on_disks] {
            let refusal = farm.admin.convert_pool(DATA, &other).await;
            refused(refusal, Error::Conflict, "still being converted from 3x to layout 4+2");
        }
        let change = PoolChange { former_min_size: Some(1), ..PoolChange::default() };
        farm.admin.set_pool(DATA, &change).await.unwrap();
        let pool = farm.admin.status().await.unwrap().pools.remove(0);
        assert_eq!((pool.min_size, pool.conversion.unwrap().former_min_size), (5, Some(1)));
    });
}

#[test]
fn a_conversion_that_cannot_be_placed_or_does_not_fit_is_refused() {
    sim::run(0, async |world| {
        let farm = Farm::healthy(world, 4, "2+2").await;
        let convert = async |to| farm.admin.convert_pool(DATA, &to).await;
        refused(convert(to("4+2")).await, Error::Conflict, "needs 6 OSDs, and the cluster has 4");
        let on_disks = PoolConversion { class: Some(Some(DeviceClass::Hdd)), ..to("2+2") };
        refused(convert(on_disks).await, Error::Conflict, "needs 4 hdd OSDs");
        refused(farm.node(1).convert_pool(DATA, &to("3x")).await, Error::Denied, "admin");
        refused(farm.admin.convert_pool(PoolId(9), &to("3x")).await, Error::NotFound, "no pool 9");

        // Four copies of one group fit, but only once it is compressed.
        let pg = farm.map().await.pgs().next().unwrap().0;
        let large = GroupReport { stored_bytes: 700 << 20, ..GroupReport::default() };
        farm.model.borrow_mut().stories.insert(pg, large.clone());
        farm.until(|status| status.pools[0].stored_bytes > 700 << 20).await;
        refused(convert(to("4x")).await, Error::Conflict, "add a disk");
        let (uncompressed_bytes, compressed_bytes) = (700 << 20, 100 << 20);
        let packed = GroupReport { uncompressed_bytes, compressed_bytes, ..large };
        farm.model.borrow_mut().stories.insert(pg, packed);
        farm.until(|status| status.pools[0].compressed_bytes == compressed_bytes).await;
        convert(to("4x")).await.unwrap();
    });
}

#[test]
fn a_hand_over_counts_only_in_its_term_and_while_the_heirs_stand() {
    sim::run(0, async |world| {
        let (farm, pg, record) = held(world).await;
        let hand_over = async |pg, term| {
            let primary = farm.map().await.record(pg).unwrap().primary_osd();
            let (members, hands_over) = (Default::default(), true);
            let proposal = Proposal { pg, term, members, primary: None, hands_over };
            farm.node(farm.node_of(primary)).propose(vec![proposal]).await.unwrap()
        };
        farm.osds().into_iter().for_each(|osd| farm.kill(osd));
        let map = farm.map().await;
        assert_eq!(hand_over(pg, Term(record.term.0 - 1)).await, map.epoch());

        let (idle, before) = map.pgs().filter(|(_, it)| it.heirs.is_empty()).last().unwrap();
        let term = Term(hand_over(idle, before.term).await.0);
        assert_eq!(farm.map().await.record(idle), Some(&PgRecord { term, ..before.clone() }));

        let term = Term(hand_over(pg, record.term).await.0);
        let new = farm.map().await.record(pg.heir()).unwrap().clone();
        let settled = PgRecord::settled(pg.heir().generation, term, new.primary, record.heirs);
        assert_eq!(new, PgRecord { emptied: record.emptied, ..settled });
    });
}

#[test]
fn inquiries_drains_and_removals_know_of_heirs() {
    sim::run(0, async |world| {
        let (farm, pg, record) = held(world).await;
        let admin = &farm.admin;
        let heir = record.heir_osds().find(|it| record.position_of(it.1).is_none()).unwrap().1;
        let state = Some("converting".into());
        let filter = PgFilter { osd: Some(heir), state, ..PgFilter::default() };
        assert!(admin.list_pgs(&filter).await.unwrap().pgs.iter().any(|it| it.pg == pg));
        let detail = admin.query_pg(pg).await.unwrap();
        assert_eq!((detail.min_size, detail.osds.iter().filter(|it| it.is_heir).count()), (2, 6));
        let verdict = admin.ok_to_stop(&[heir]).await.unwrap();
        assert!(verdict.ok && verdict.reasons[0].contains("would begin again"), "{verdict:?}");
        refused(admin.drain(&[OsdId(1), OsdId(2)]).await, Error::Conflict, "4+2 needs 6 OSDs");

        let story = GroupReport { obstacle: Some("a bad block".into()), ..GroupReport::default() };
        farm.model.borrow_mut().stories.insert(pg, story);
        let status = farm.until(|status| codes(status) == "conversion_blocked").await;
        assert!(status.messages[0].summary.contains("a bad block"));
        farm.model.borrow_mut().stories.clear();

        farm.stop(&[heir.0]).await;
        farm.until(|status| status.pgs.active == status.pgs.total).await;
        admin.remove_osds(&[heir], Force::No).await.unwrap();
        farm.model.borrow_mut().is_frozen = false;
        farm.until(is_done).await;
    });
}

#[test]
fn a_conversion_says_which_osd_it_waits_for() {
    sim::run(0, async |world| {
        let farm = Farm::healthy(world, 6, "3x").await;
        farm.stop(&[6]).await;
        farm.admin.convert_pool(DATA, &to("4+2")).await.unwrap();
        let status = farm.admin.status().await.unwrap();
        let obstacle = status.pools[0].conversion.clone().unwrap().obstacle;
        assert_eq!(obstacle.unwrap(), "it waits for what is down: osd.6");
        farm.run(OsdId(6));
        farm.until(is_done).await;
    });
}

#[test]
fn after_a_rebuild_of_the_quorum_no_group_is_converted_over_what_an_heir_may_have_been_handed() {
    sim::run(0, async |world| {
        let (farm, pg, record) = held(world.clone()).await;
        let heir = record.heir_osds().find(|it| record.position_of(it.1).is_none()).unwrap().1;
        world.crash(&farm.cluster.host(1));
        let host = farm.cluster.host(1);
        let rebuilt = Monitor::rebuild(&host, &host.volume(VOLUME).await.unwrap()).await.unwrap();
        assert_eq!(rebuilt.converting, ["data"]);
        farm.model.borrow_mut().halts.insert(heir, pg);
        farm.model.borrow_mut().is_frozen = false;
        farm.cluster.start(1);

        let is_last = |it: &ConversionStatus| it.remaining_pgs == 1;
        farm.until(|status| status.pools[0].conversion.as_ref().is_some_and(is_last)).await;
        world.sleep(10 * SECOND).await;
        assert!(farm.map().await.record(pg).unwrap().heirs.is_empty());
        let status = farm.admin.status().await.unwrap();
        assert_eq!((status.health, codes(&status).as_str()), (Health::Error, "pg_halted"));
        farm.model.borrow_mut().halts.clear();
        farm.until(is_done).await;
    });
}

#[test]
fn a_change_of_class_moves_the_shards_without_a_new_generation_and_meta_follows_flash() {
    sim::run(0, async |world| {
        let farm = Farm::start(world, MonitorCount::One, 6).await;
        let (admin, osds) = (&farm.admin, farm.osds());
        admin.set_class(&osds[3..], DeviceClass::Hdd).await.unwrap();
        let on_flash = PoolSpec { class: Some(DeviceClass::Ssd), ..pool("data", "2+1") };
        admin.create_pool(&on_flash).await.unwrap();
        farm.until_clean().await;
        let class = Some(Some(DeviceClass::Hdd));
        admin.convert_pool(DATA, &PoolConversion { class, ..Default::default() }).await.unwrap();
        assert!(watch(&farm).await.len() > 2);
        let lies_on = |map: &ClusterMap, pool, osds: &[OsdId]| {
            let mut pgs = map.pool(pool).unwrap().pgs();
            pgs.all(|(pg, it)| pg.generation.0 == 0 && it.named().all(|osd| osds.contains(&osd)))
        };
        assert!(lies_on(&*farm.map().await, DATA, &osds[3..]));

        let (meta, _) = admin.create_pool(&pool("meta", "3x")).await.unwrap();
        assert!(lies_on(&*farm.map().await, meta, &osds[..3]));
        admin.set_class(&osds[..3], DeviceClass::Hdd).await.unwrap();
        admin.set_class(&osds[3..], DeviceClass::Nvme).await.unwrap();
        farm.until_map(|map| lies_on(map, meta, &osds[3..]) && lies_on(map, DATA, &osds[..3]))
            .await;
    });
}

async fn scenario(world: World) {
    let mut farm = Farm::start(world.clone(), MonitorCount::Three, 7).await;
    let admin = farm.admin.clone();
    admin.configure(Setting::OutAfter(8 * SECOND)).await.unwrap();
    admin.create_pool(&pool("data", "3x")).await.unwrap();
    farm.until_clean().await;
    admin.convert_pool(DATA, &to("4+2")).await.unwrap();
    for _ in 0..25 {
        let osds = farm.osds();
        let osd = osds[world.random_below(osds.len() as u64) as usize];
        let monitor = 1 + world.random_below(3) as u32;
        // A command may be refused, and then changes nothing.
        match world.random_below(14) {
            0 => farm.kill(osd),
            1 | 2 => farm.stop(&[osd.0]).await,
            3..=6 => farm.run(osd),
            7 => drop(admin.drain(&[osd]).await),
            8 => drop(admin.mark_in(&[osd]).await),
            9 => _ = farm.add().await,
            10 => drop(admin.convert_pool(DATA, &to("2+2")).await),
            11 => world.partition_one_way(&farm.cluster.host(monitor), &farm.host(osd)),
            12 => {
                world.crash(&farm.cluster.host(monitor));
                farm.cluster.start(monitor);
            }
            _ => world.heal_all(),
        }
        world.sleep(SECOND / 1000 * world.random_below(1500) as u32).await;
    }
    world.heal_all();
    admin.mark_in(&farm.osds()).await.unwrap();
    farm.osds().into_iter().for_each(|osd| farm.run(osd));
    let status = farm.until(|status| is_done(status) && status.messages.is_empty()).await;
    assert_eq!((status.pools[0].objects, status.pools[0].spare_shards), (1024, Some(2)));
    assert_eq!(farm.map().await.pool(DATA).unwrap().former, None);
}

#[test]
fn members_of_both_shapes_hold_every_write_through_faults_and_the_conversion_ends() {
    for seed in sim::seeds(3) {
        sim::run(seed, scenario);
    }
}
