//! Uses a table in which one header, hint or mark is replaced.

use std::time::Duration;

use bytes::Bytes;
use shoal_client::model::Model;
use shoal_client::{KeyRange, Namespace, PoolId, Transaction};
use shoal_fuzz::Inputs;
use shoal_io::sim;

use crate::header::{HEADER, Header, Next, Offer, Split};
use crate::names::{self, MARKS, ShardId};
use crate::{Batch, Column, Error, Generation, Shape, Table, Tables};

const NAME: &str = "example";
const POOL: PoolId = PoolId(1);
const ROWS: Column = Column::new(0);
/// They are also the first places. Shard `n` starts at the key `10 * n`, and has two rows.
const SHARDS: u8 = 4;
const HINT: u8 = SHARDS;
const MARK: u8 = SHARDS + 1;

fn key(number: u8) -> Bytes {
    vec![number].into()
}

fn keys(shard: u8) -> [Bytes; 2] {
    [key(10 * shard + 1), key(10 * shard + 6)]
}

fn pointer(shard: u8) -> Next {
    Next { start: if shard == 0 { Bytes::new() } else { key(10 * shard) }, shard: shard.into() }
}

fn sound(shard: u8) -> Header {
    let next = (shard + 1 < SHARDS).then(|| pointer(shard + 1));
    Header { revision: 1, start: pointer(shard).start, next, ..Header::default() }
}

async fn build(objects: &Namespace, table: &Table, place: u8, value: Bytes) {
    for shard in 0..SHARDS {
        let stored = if shard == place { value.clone() } else { sound(shard).to_bytes() };
        let mut create = Transaction::new().set_attribute(HEADER, stored);
        for key in keys(shard) {
            create = create.set_pair(ROWS.pair_key(&key), "old");
        }
        objects.transact(table.object(ShardId(shard.into())), create).await.unwrap();
    }
    table.add_hint(&pointer(2)).await.unwrap();
    table.list_mark(ShardId(2)).await.unwrap();
    let object = match place {
        HINT => names::directory(NAME),
        MARK => MARKS.to_owned(),
        _ => return,
    };
    let (key, _) = objects.pairs(&object, KeyRange::default(), 1).await.unwrap().pairs.remove(0);
    objects.transact(&object, Transaction::new().set_pair(key, value)).await.unwrap();
}

/// Does all but remove rows. Returns the failures.
async fn exercise(tables: &Tables, table: &Table) -> Vec<Error> {
    let mut failures = Vec::new();
    failures.extend(tables.sweep(async |_| Ok::<_, Error>(true)).await.err());
    for shard in (0..SHARDS).rev() {
        let new = key(10 * shard + 8);
        failures.extend(table.get([(ROWS, &new)]).await.err());
        failures.extend(table.apply(&Batch::new().put(ROWS, &new, "new").mark()).await.err());
    }
    let mut scan = table.scan(ROWS, KeyRange::default(), 3);
    while let Some(row) = scan.next().await.transpose() {
        if let Err(error) = row {
            failures.push(error);
            break;
        }
    }
    for mark in tables.marks(None).await.unwrap() {
        failures.extend(table.marked_range(&mark).await.err());
        failures.extend(table.unmark(&mark, &[Column::new(1)]).await.err());
    }
    failures.extend(tables.table(NAME, Generation(1)).advance().await.err());
    failures
}

/// The failures, and how many of the rows are in no object afterwards.
fn try_out(place: u8, value: Bytes) -> (Vec<Error>, usize) {
    sim::run(0, async |world| {
        let (host, model) = (world.host("user"), Model::new(world.host("cluster")));
        let objects = model.client().namespace(POOL, "t");
        // Two rows are sparse, and three are not.
        let shape = Shape { shard_rows_max: 8, ..Shape::default() };
        let tables = Tables::new(host.clone(), objects.clone(), shape);
        let table = tables.table(NAME, Generation(0));
        build(&objects, &table, place, value).await;
        let work = host.timeout(Duration::from_secs(3600), exercise(&tables, &table));
        let failures = work.await.expect("the table hangs");
        // Splits and merges go on in the background.
        world.sleep(Duration::from_secs(5)).await;
        let stored = model.objects(POOL);
        let is_lost =
            |key: &Bytes| !stored.iter().any(|(_, it)| it.pairs.contains_key(&ROWS.pair_key(key)));
        (failures, (0..SHARDS).flat_map(keys).filter(is_lost).count())
    })
}

#[test]
fn no_stored_value_makes_a_table_panic_hang_or_drop_a_shard() {
    let split = |child, at| Some(Split { child, at: Some(key(at)), takeovers: 0 });
    let headers = [
        (0, sound(0)),
        (3, Header { marked: true, ..sound(3) }),
        (1, Header { split: split(9, 15), ..sound(1) }),
        (1, Header { split: split(2, 20), ..sound(1) }),
        (2, Header { offer: Some(Offer { heir: 1, revision: 1 }), ..sound(2) }),
        (1, Header { absorbed: Some(Next { start: key(15), shard: 9 }), ..sound(1) }),
        (2, Header { parent: Some(1), ..sound(2) }),
    ];
    let sample = |(place, header): (u8, Header)| [&[place][..], &header.to_bytes()[..]].concat();
    let mut samples = Vec::from(headers.map(sample));
    samples.extend([HINT, MARK].map(|place| vec![place, 1, 0, 0, 0, 0, 0, 0, 0, 2]));
    for input in Inputs::new(samples.clone(), 150) {
        let Some((place, value)) = input.split_first() else { continue };
        // An attribute has a limit.
        let (place, value) = (place % (MARK + 1), &value[..value.len().min(16 << 10)]);
        let (failures, lost) = try_out(place, Bytes::copy_from_slice(value));
        assert!(!samples.contains(&input) || failures.is_empty(), "{failures:?}");
        // Nothing else says which keys are a shard's own.
        let has_moved = |it: Header| it.start != sound(place).start || it.next != sound(place).next;
        assert!(lost == 0 || (place < SHARDS && Header::parse(value).is_ok_and(has_moved)));
    }
}

mod kept {
    use super::*;

    #[test]
    fn a_damaged_header_costs_no_shard_its_rows() {
        let absorbed = |start, shard| Some(Next { start: key(start), shard });
        let ceded = Some(Split { child: 2, at: None, takeovers: 0 });
        for (place, header) in [
            (1, Header { absorbed: Some(pointer(2)), ..sound(1) }),
            (1, Header { absorbed: absorbed(15, 3), ..sound(1) }),
            (1, Header { absorbed: absorbed(15, 1), ..sound(1) }),
            (2, Header { parent: Some(9), ..sound(2) }),
            (1, Header { split: ceded, next: Some(Next { start: key(15), shard: 2 }), ..sound(1) }),
        ] {
            assert_eq!(try_out(place, header.to_bytes()).1, 0, "{header:?}");
        }
    }

    #[test]
    fn an_offer_from_afar_is_declined() {
        sim::run(0, async |world| {
            let objects = Model::new(world.host("cluster")).client().namespace(POOL, "t");
            let tables = Tables::new(world.host("user"), objects.clone(), Shape::default());
            let table = tables.table(NAME, Generation(0));
            let header = Header { offer: Some(Offer { heir: 0, revision: 1 }), ..sound(2) };
            build(&objects, &table, 2, header.to_bytes()).await;
            table.advance().await.unwrap();
            for shard in 0..SHARDS {
                let header = &table.load(ShardId(shard.into())).await.unwrap().header;
                assert!(header.is_steady() && header.next == sound(shard).next);
            }
        });
    }

    #[test]
    fn a_chain_that_leads_back_is_damage() {
        sim::run(0, async |world| {
            let objects = Model::new(world.host("cluster")).client().namespace(POOL, "t");
            let tables = Tables::new(world.host("user"), objects.clone(), Shape::default());
            let table = tables.table(NAME, Generation(0));
            let next = Some(Next { start: key(30), shard: 2 });
            build(&objects, &table, 2, Header { next, ..sound(2) }.to_bytes()).await;
            // The last shard has no hint and is not cached, so only the chain leads there.
            let found = table.get([(ROWS, &key(31))]).await;
            assert!(matches!(found, Err(Error::Damaged(_))), "{found:?}");
        });
    }
}
