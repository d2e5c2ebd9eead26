//! Objects at the sizes that the crash test does not reach.

use shoal_ops::limits::{OBJECT_BYTES_MAX, PAGE_BYTES_MAX};
use shoal_ops::{Answer, Edit, KeyRange, ObjectName, Query, Stat};
use shoal_pg::{Base, Update};
use shoal_store::View;

use crate::rig::{KIB, MIB, name, noise, prose, shard, simulate, small, write};

#[test]
fn a_small_object_takes_less_than_a_block_beyond_its_size() {
    simulate(small(), async |_, mut rig| {
        let mut expected = 0;
        for len in [0, 1, 4096, 4097, 65_537] {
            rig.apply(&name(len), vec![write(0, &noise(1, len))]).await;
            expected += len.next_multiple_of(4096) as u64;
            assert_eq!(rig.store.audit().await.unwrap().data_bytes, expected);
        }
    });
}

#[test]
fn the_largest_object_is_sparse() {
    simulate(small(), async |world, mut rig| {
        let (object, end, data) = (name("a"), OBJECT_BYTES_MAX as usize, noise(1, 10));
        rig.apply(&object, vec![write(end - 10, &data)]).await;
        let mut rig = rig.restart(world).await;
        assert_eq!(rig.store.audit().await.unwrap().data_bytes, 4096);
        assert_eq!(rig.read(&object, end - 12, 100).await.unwrap(), [&[0, 0], &data[..]].concat());
        assert_eq!(rig.read(&object, usize::MAX, 100).await.unwrap(), "");
        rig.apply(&object, vec![Edit::Truncate(1)]).await;
        assert_eq!(rig.store.audit().await.unwrap().data_bytes, 0);
    });
}

#[test]
fn an_entry_beyond_the_limits_never_reaches_the_log() {
    simulate(small(), async |world, mut rig| {
        rig.apply(&name("a"), vec![write(0, &noise(1, 10))]).await;
        rig.submit(shard(1), &name("a"), vec![write(usize::MAX, &noise(2, 10))]);
        let fatal = rig.store.next_durable(&mut Vec::new()).await.unwrap_err();
        assert!(fatal.to_string().contains("past the largest object"), "{fatal}");
        let rig = rig.restart(world).await;
        assert_eq!(rig.read(&name("a"), 0, 20).await.unwrap(), noise(1, 10));
    });
}

#[test]
fn a_listing_is_complete_and_in_hash_order_across_memory_and_the_tree() {
    simulate(small(), async |_, mut rig| {
        let object =
            |number: usize| ObjectName { namespace: ["x", "y"][number % 2].into(), ..name(number) };
        let mut submit_all = async |numbers: std::ops::Range<usize>, edits: &[Edit]| {
            for number in numbers {
                rig.submit(shard(1), &object(number), edits.to_vec());
            }
            rig.apply(&name("elsewhere"), vec![]).await;
            if edits.is_empty() && rig.store.shard_usage(shard(1)).objects == 1001 {
                rig.store.checkpoint().await.unwrap();
            }
        };
        submit_all(0..1000, &[]).await;
        submit_all(0..300, &[Edit::Delete]).await;
        submit_all(1000..1200, &[]).await;

        let mut expected: Vec<_> = (300..1200).step_by(2).map(object).collect();
        expected.sort_by_key(ObjectName::name_hash);
        let (mut found, mut more) = (Vec::new(), true);
        while more {
            let page = rig
                .store
                .list(shard(1), b"x", found.last(), Default::default(), 170)
                .await
                .unwrap();
            found.extend(page.0.into_iter().map(|name| ObjectName::new("x", name)));
            more = page.1;
        }
        assert_eq!(found, expected);
    });
}

#[test]
fn a_page_of_pairs_ends_at_its_size_limit() {
    simulate(small(), async |_, mut rig| {
        for key in 0..5 {
            let pair = Edit::SetPair { key: vec![key].into(), value: noise(1, PAGE_BYTES_MAX / 3) };
            rig.apply(&name("a"), vec![pair]).await;
        }
        let query = [Query::Pairs { range: KeyRange::default(), limit: 100 }];
        let answers = rig.store.read(shard(1), &name("a"), View::Committed, &query).await.unwrap();
        assert!(matches!(&answers[0], Answer::Page(page) if page.more && page.pairs.len() == 3));
    });
}

#[test]
fn more_garbage_than_one_sweep_takes_is_all_cleared_across_a_crash() {
    simulate(small(), async |world, mut rig| {
        let pair =
            |key: u32| Edit::SetPair { key: key.to_be_bytes().to_vec().into(), value: "v".into() };
        for first in (0..40_000).step_by(4000) {
            rig.apply(&name("table"), (first..first + 4000).map(pair).collect()).await;
        }
        rig.apply(&name("data"), vec![write(0, &noise(1, MIB))]).await;
        rig.store.checkpoint().await.unwrap();
        rig.remove(shard(1));
        rig.apply(&name("data"), vec![write(0, &noise(2, KIB))]).await;
        rig.store.checkpoint().await.unwrap();
        let rig = rig.restart(world).await;
        let audit = rig.store.audit().await.unwrap();
        assert_eq!((audit.objects, audit.data_bytes), (1, 4096));
        assert_eq!(rig.read(&name("data"), 0, MIB).await.unwrap(), noise(2, KIB));
        assert!(rig.store.usage().used_bytes < 16 << 10);
    });
}

#[test]
fn holes_are_counted_apart_and_scaled_from_a_shard_to_its_object() {
    let kib = |count: u64| count << 10;
    simulate(small(), async |world, mut rig| {
        let at = |offset_kib: usize, data: bytes::Bytes| write(offset_kib * KIB, &data);
        for (edit, size_kib, hole_kib) in [
            (at(1020, noise(1, 4096)), 1024, 1020),
            (at(0, prose(2, 512 * KIB)), 1024, 508),
            (at(4, noise(3, 10)), 1024, 508),
            (Edit::Zero { offset: kib(240), length: kib(32) }, 1024, 540),
            (Edit::Truncate(kib(256)), 256, 16),
            // As one of four shards.
            (Edit::Truncate(kib(256)), 1024, 64),
            (Edit::Truncate(kib(5)), 5, 0),
        ] {
            rig.store.compress_pools([shard(1).pg.pool]);
            let stat = Some(Stat { size: kib(size_kib), ..Stat::default() });
            let update = Update {
                object: name("a"),
                sibling: None,
                base: Base::Any,
                stat,
                edits: vec![edit],
            };
            let (ticket, _) = rig.submit_update(shard(1), update);
            rig.await_durable(shard(1), ticket).await;
            rig = rig.restart(world).await;
            let usage = rig.store.shard_usage(shard(1));
            assert_eq!((usage.bytes, usage.hole_bytes), (kib(size_kib), kib(hole_kib)));
            rig.store.audit().await.unwrap();
        }
    });
}
