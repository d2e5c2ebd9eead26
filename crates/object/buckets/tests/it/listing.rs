//! Listings against a sorted set, while the table splits under them.

use std::cell::RefCell;
use std::collections::BTreeSet;

use bytes::Bytes;
use futures_util::future::{join, join_all};
use futures_util::stream::{self, StreamExt};
use shoal_buckets::{Bucket, ListQuery, Settings};
use shoal_io::sim::{self, World};

use crate::rig::{Multipart, Rig, everything, hasty, insist, put};

/// Drawn from the bytes that the encoding of keys, or the end of a prefix, treats specially.
fn word(world: &World, length_max: u64) -> Bytes {
    let letter = |_| b"\0\x01/ab\xff"[world.random_below(6) as usize];
    (0..world.random_below(length_max + 1)).map(letter).collect()
}

/// The keys and common prefixes that a query should give, in order.
fn expected(keys: &BTreeSet<Bytes>, query: &ListQuery) -> BTreeSet<Bytes> {
    let ListQuery { prefix, delimiter, after, .. } = query;
    let shorten = |key: &Bytes| {
        let mut ends = prefix.len() + delimiter.len()..=key.len();
        let end = ends.find(|end| !delimiter.is_empty() && key[..*end].ends_with(delimiter));
        key.slice(..end.unwrap_or(key.len()))
    };
    keys.iter()
        .filter(|key| key.starts_with(prefix))
        .map(shorten)
        .filter(|key| key > after)
        .collect()
}

async fn all_pages(bucket: &Bucket, mut query: ListQuery) -> BTreeSet<Bytes> {
    let mut listed = Vec::new();
    loop {
        let page = insist(async || bucket.list(&query).await).await.unwrap();
        let mut names = Vec::from_iter(page.items.into_iter().map(|(key, _)| key));
        assert!(names.is_sorted() && page.common_prefixes.is_sorted());
        names.extend(page.common_prefixes);
        names.sort();
        assert!(names.len() == query.limit || names.len() < query.limit && page.next.is_none());
        listed.extend(names);
        let Some(next) = page.next else { break };
        query.after = next;
    }
    assert!(listed.is_sorted_by(|a, b| a < b));
    listed.into_iter().collect()
}

#[test]
fn listings_are_complete_and_in_order_while_a_bucket_is_loaded() {
    for seed in sim::seeds(3) {
        sim::run(seed, async |world| {
            let rig = Rig::new(world.clone(), Settings { shard_rows_max: 64, ..hasty() }).await;
            let gateways = join_all(["a", "b", "c"].map(|name| rig.gateway(name))).await;
            let mut keys = Vec::from_iter((0..2000).map(|_| word(&world, 8)));
            keys.retain(|key| !key.is_empty());
            if seed % 2 == 1 {
                keys.sort();
            }
            let (all, loaded) = (BTreeSet::from_iter(keys.clone()), RefCell::new(BTreeSet::new()));
            rig.model.set_faults_per_1000(seed % 3 * 5);
            let load = stream::iter(keys).for_each_concurrent(8, async |key| {
                let bucket = &gateways[world.random_below(2) as usize].bucket;
                insist(async || put(bucket, &key, 0, 0).await).await.unwrap();
                loaded.borrow_mut().insert(key);
            });
            let list = async {
                let mut rounds_after = 0..30;
                while loaded.borrow().len() < all.len() || rounds_after.next().is_some() {
                    let [prefix, delimiter, after] = [2, 2, 3].map(|most| word(&world, most));
                    let limit = 1 << world.random_below(9);
                    let query = ListQuery { prefix, delimiter, after, limit };
                    let least = expected(&loaded.borrow(), &query);
                    let found = all_pages(&gateways[2].bucket, query.clone()).await;
                    assert!(found.is_superset(&least), "{query:?} misses a key");
                    assert!(found.is_subset(&expected(&all, &query)), "{query:?} lists too much");
                    rig.pause(100).await;
                }
            };
            join(load, list).await;
            let cold = rig.gateway("cold").await.bucket;
            assert_eq!(all_pages(&cold, ListQuery { limit: 1000, ..everything() }).await, all);
            assert!(rig.pair_counts("shard.").len() > 10);
        });
    }
}

#[test]
fn uploads_list_by_key_and_then_by_age_from_any_marker() {
    sim::run(0, async |world| {
        let rig = Rig::new(world.clone(), Settings { shard_rows_max: 4, ..hasty() }).await;
        let (bucket, mut begun) = (rig.gateway("a").await.bucket, Vec::new());
        for key in ["b", "a/1", "b", "c", "a/2", "b", "a", "c"] {
            world.sleep(std::time::Duration::from_millis(2)).await;
            begun.push((
                Bytes::from(key),
                Multipart::begin(&bucket, key.as_bytes()).await.unwrap().id,
            ));
        }
        begun.sort_by_key(|(key, _)| key.clone());
        for (place, (key, id)) in begun.iter().enumerate() {
            let query = ListQuery { after: key.clone(), ..everything() };
            let items = bucket.list_uploads(&query, Some(id)).await.unwrap().items;
            let listed = Vec::from_iter(items.into_iter().map(|(key, upload)| (key, upload.id)));
            assert_eq!(listed, begun[place + 1..]);
        }
        let query = ListQuery { delimiter: "/".into(), limit: 3, ..everything() };
        let page = bucket.list_uploads(&query, None).await.unwrap();
        assert_eq!((page.common_prefixes, page.next), (vec!["a/".into()], Some("b".into())));
    });
}
