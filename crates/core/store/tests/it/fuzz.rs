//! Opens and uses a store in which one stored value is replaced, and still passes its checksums.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use shoal_fuzz::Inputs;
use shoal_io::sim::{self, World};
use shoal_io::{BLOCK_BYTES, Batch, Buffer, Disk, Durability, Host, Limit, Open, Volume, crc32c};
use shoal_ops::{Edit, Era, KeyRange, Query, Role, SnapshotId, Stat, Version};
use shoal_pg::{Base, Entry, EntryId, Index, Sibling, Update};
use shoal_placement::{PoolId, Term};
use shoal_store::{Options, Store, View};

use crate::rig::{self, DIRECTORY, KIB, Rig, name, noise, shard, write};

const BATCH_MAGIC: &[u8] = b"\x01SLB";
const FRAME_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";
/// Within a batch's header.
const BODY_BYTES_AT: usize = 44;
const BODY_CHECKSUM_AT: usize = 52;
const HEADER_BYTES: usize = 60;

#[derive(Clone, PartialEq)]
enum Place {
    Superblock,
    Tree(Bytes),
    /// The marks and records of the batch at this offset of the log.
    Batch(usize),
    /// The compressed unit at this offset of the data.
    Frame(usize),
}

fn options() -> Options {
    Options { capacity_bytes: 8 << 20, log_bytes: 256 << 10, ..Options::default() }
}

/// Leaves each kind of value in the tree, and some records in the log. Returns the restarted host.
async fn build(world: &World) -> Host {
    let host = world.host("a");
    let store = rig::format(&host, &options()).await.unwrap();
    store.compress_pools([PoolId(1)]);
    let mut rig = Rig::new(host, store, &options());
    let (short, text) = (noise(1, 100), Bytes::from("some text ".repeat(6554)).slice(..64 * KIB));
    let pair = Edit::SetPair { key: "key".into(), value: "value".into() };
    let attribute = Edit::SetAttribute { name: "name".into(), value: "value".into() };
    let edits = vec![write(0, &noise(2, 8 * KIB)), write(300 * KIB, &short), pair.clone()];
    rig.apply(&name("plain"), [edits, vec![attribute]].concat()).await;
    rig.apply(&name("packed"), vec![write(0, &text)]).await;
    rig.apply(&name("doomed"), vec![write(0, &short), pair]).await;
    preserve(&mut rig, 1).await;
    rig.prepare(shard(2), &name("undecided"), vec![write(0, &short)]).await;
    rig.store.checkpoint().await.unwrap();

    rig.apply(&name("doomed"), vec![Edit::Delete]).await;
    rig.apply(&name("plain"), vec![write(10, &short)]).await;
    preserve(&mut rig, 2).await;
    let ticket = rig.store.promise(shard(2), Term(2));
    rig.await_durable(shard(2), ticket).await;
    world.restart(&rig.host)
}

/// The first write after a snapshot.
async fn preserve(rig: &mut Rig, snapshot: u64) {
    let stat =
        |after, role| Stat { era: Era { after: SnapshotId(after), role }, ..Stat::default() };
    let kept = stat(snapshot - 1, Role::Preserved(Version(snapshot)));
    let update = Update {
        object: name("plain"),
        sibling: Some(Sibling { snapshot: SnapshotId(snapshot), stat: Some(kept) }),
        base: Base::Any,
        stat: Some(stat(snapshot, Role::Current)),
        edits: vec![write(4 * KIB, &noise(snapshot, 10))],
    };
    let (ticket, _) = rig.submit_update(shard(1), update);
    rig.await_durable(shard(1), ticket).await;
    rig.commit(shard(1));
}

async fn disk(volume: &Volume, file: &str) -> Disk {
    volume.open_disk(file, Open::Existing).await.unwrap()
}

async fn rows(volume: &Volume) -> Vec<(Bytes, Bytes)> {
    let tree = volume.open_tree("tree", 0).await.unwrap();
    tree.scan(.., Limit { count: 1000, bytes: 1 << 20 }).await.unwrap().entries
}

/// The blocks of a file that begin so, with their offsets.
async fn blocks(volume: &Volume, file: &str, magic: &[u8]) -> Vec<(usize, Vec<u8>)> {
    let disk = disk(volume, file).await;
    let bytes = disk.read(0, disk.size() as usize).await.unwrap();
    let all = (0..).step_by(BLOCK_BYTES).zip(bytes.chunks(BLOCK_BYTES));
    all.filter(|(_, it)| it.starts_with(magic)).map(|(at, it)| (at, it.to_vec())).collect()
}

/// Each place, and what it holds.
async fn survey(world: &World) -> Vec<(Place, Vec<u8>)> {
    let volume = build(world).await.volume(DIRECTORY).await.unwrap();
    let superblock = volume.read("store").await.unwrap().unwrap();
    let mut places = vec![(Place::Superblock, superblock[..superblock.len() - 4].to_vec())];
    let values = rows(&volume).await.into_iter();
    places.extend(values.map(|(key, value)| (Place::Tree(key), value.to_vec())));
    // The earlier ones are not replayed.
    for (at, block) in blocks(&volume, "log", BATCH_MAGIC).await.into_iter().rev().take(4) {
        let len = u32::from_le_bytes(*block[BODY_BYTES_AT..].first_chunk().unwrap());
        places.push((Place::Batch(at), block[HEADER_BYTES..][..len as usize].to_vec()));
    }
    let (at, mut frame) = blocks(&volume, "data", FRAME_MAGIC).await.remove(0);
    frame.truncate(frame.iter().rposition(|byte| *byte != 0).unwrap() + 1);
    places.push((Place::Frame(at), frame));
    places
}

/// Returns the checksums of the block before and after.
async fn edit_block(disk: &Disk, at: usize, edit: impl FnOnce(&mut [u8])) -> [[u8; 4]; 2] {
    let old = disk.read(at as u64, BLOCK_BYTES).await.unwrap();
    let mut new = Buffer::copy_from(&old);
    edit(&mut new[..]);
    let sums = [crc32c(&old), crc32c(&new)].map(u32::to_le_bytes);
    disk.write(at as u64, vec![new.freeze()], Durability::Synced).await.unwrap();
    sums
}

/// Pads with zeros, or cuts short. Returns the length that was taken.
fn fill(room: &mut [u8], value: &[u8]) -> usize {
    let len = value.len().min(room.len());
    room.fill(0);
    room[..len].copy_from_slice(&value[..len]);
    len
}

async fn replace(world: &World, host: Host, place: &Place, value: &[u8]) -> Host {
    let (volume, mut batch) = (host.volume(DIRECTORY).await.unwrap(), Batch::new());
    match place {
        Place::Superblock => {
            let sum = crc32c(value).to_le_bytes();
            volume.replace("store", [value, &sum[..]].concat()).await.unwrap();
        }
        Place::Tree(key) => batch.put(key.clone(), value.to_vec()),
        Place::Batch(at) => {
            let edit = |block: &mut [u8]| {
                let (header, body) = block.split_at_mut(HEADER_BYTES);
                let len = fill(body, value);
                for (at, word) in
                    [(BODY_BYTES_AT, len as u32), (BODY_CHECKSUM_AT, crc32c(&body[..len]))]
                {
                    header[at..][..4].copy_from_slice(&word.to_le_bytes());
                }
                let (fields, sum) = header.split_at_mut(HEADER_BYTES - 4);
                sum.copy_from_slice(&crc32c(fields).to_le_bytes());
            };
            edit_block(&disk(&volume, "log").await, *at, edit).await;
        }
        Place::Frame(at) => {
            let edit = |block: &mut [u8]| _ = fill(block, value);
            let [old, new] = edit_block(&disk(&volume, "data").await, *at, edit).await;
            for (key, value) in rows(&volume).await {
                if let Some(at) = value.windows(4).position(|word| *word == old) {
                    batch.put(key, [&value[..at], &new[..], &value[at + 4..]].concat());
                }
            }
        }
    }
    if !batch.is_empty() {
        // The tree may still be open from the look at its rows.
        let host = world.restart(&host);
        let volume = host.volume(DIRECTORY).await.unwrap();
        volume.open_tree("tree", 0).await.unwrap().commit(batch).await.unwrap();
        return world.restart(&host);
    }
    world.restart(&host)
}

/// Does what an OSD would. Returns the failures.
async fn exercise(store: &Store) -> Vec<String> {
    let (mut failures, length) = (Vec::new(), 512 << 10);
    let queries = [
        Query::Stat,
        Query::Data { offset: 1, length },
        Query::Attributes,
        Query::Pairs { range: KeyRange::default(), limit: 10 },
        Query::Extents { offset: 0, length },
        Query::Changes { since: SnapshotId(1), offset: 0, length },
        Query::Preserved,
    ];
    for found in store.shards() {
        let state = match store.recover(found).await {
            Ok(state) => state,
            Err(refusal) => {
                failures.push(refusal.to_string());
                continue;
            }
        };
        let mut index = Index(state.committed.index.0 + state.prepared.len() as u64);
        store.commit(found, index);
        let listing = store.list(found, b"space", None, SnapshotId::NONE, 10).await;
        failures.extend(listing.err().map(|it| it.to_string()));
        if found != shard(1) {
            continue;
        }
        for object in [name("plain"), name("packed")] {
            for query in &queries {
                let read = store.read(found, &object, View::Committed, std::slice::from_ref(query));
                failures.extend(read.await.err().map(|it| it.to_string()));
            }
            for edit in [write(4000, &noise(3, 200)), Edit::Truncate(5000), Edit::Delete] {
                index = index.next();
                let stat = (edit != Edit::Delete).then(Stat::default);
                let (object, edits) = (object.clone(), vec![edit]);
                let update = Some(Update { object, sibling: None, base: Base::Any, stat, edits });
                let id = EntryId { term: Term(1), index };
                let ticket =
                    store.prepare(found, Rc::new(Entry { id, update, ..Entry::default() }));
                let mut durable = Vec::new();
                while !durable.contains(&(found, ticket)) {
                    if let Err(fatal) = store.next_durable(&mut durable).await {
                        failures.push(fatal.to_string());
                        return failures;
                    }
                }
                store.commit(found, index);
            }
        }
    }
    failures.extend(store.audit().await.err().map(|it| it.to_string()));
    failures.extend(store.close().await.err().map(|it| it.to_string()));
    failures
}

/// The failures of a store that has this value in this place.
fn try_out(place: &Place, value: &[u8]) -> Vec<String> {
    sim::run(0, async |world| {
        let host = replace(&world, build(&world).await, place, value).await;
        let store = match rig::open(&host, &options()).await {
            Ok(store) => store,
            Err(error) => return vec![error.to_string()],
        };
        host.timeout(Duration::from_secs(600), exercise(&store)).await.unwrap_or_else(|_| {
            assert!(store.usage().full, "only a full store may keep a write waiting");
            vec!["it is full".into()]
        })
    })
}

fn places() -> Vec<(Place, Vec<u8>)> {
    sim::run(0, async |world| survey(&world).await)
}

#[test]
fn no_stored_value_makes_a_store_panic_or_hang() {
    let places = places();
    let samples =
        (0u8..).zip(&places).map(|(number, (_, value))| [&[number][..], &value[..]].concat());
    for input in Inputs::new(samples, 120) {
        let Some((number, value)) = input.split_first() else { continue };
        let (place, sound) = &places[usize::from(*number) % places.len()];
        let failures = try_out(place, value);
        assert!(value != sound.as_slice() || failures.is_empty(), "{failures:?}");
    }
}

mod kept {
    use super::*;

    const LARGEST: &[u8] = b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01";

    #[track_caller]
    fn check(is_meant: impl Fn(&Place) -> bool, change: impl Fn(&[u8]) -> Vec<u8>, fault: &str) {
        let meant = places().into_iter().filter(|(place, _)| is_meant(place));
        let failures =
            Vec::from_iter(meant.flat_map(|(place, old)| try_out(&place, &change(&old))));
        assert!(failures.iter().any(|it| it.contains(fault)), "{failures:?}");
    }

    fn is_row(place: &Place, kind: u8) -> bool {
        matches!(place, Place::Tree(key) if key[0] == kind)
    }

    #[test]
    fn the_metadata_is_not_removed_as_its_own_spare() {
        let with_spare = |old: &[u8]| [&old[..old.len() - 1], &[1, 0][..]].concat();
        check(|place| *place == Place::Superblock, with_spare, "its own spare");
    }

    #[test]
    fn a_counter_at_its_end_is_damage() {
        let last_generation = |old: &[u8]| [&old[..16], LARGEST, &old[17..]].concat();
        check(|place| is_row(place, b'!'), last_generation, "out of range");
        check(
            |place| is_row(place, b'C'),
            |_| b"\x80\x04\xff\xff\xff\xff\x0f".into(),
            "out of range",
        );
    }

    #[test]
    fn a_chunk_with_two_places_for_a_block_is_damage() {
        let is_chunk =
            |place: &Place| matches!(place, Place::Tree(key) if key[0] == b'O' && key[9] == b'c');
        check(is_chunk, |old| old.repeat(2), "two places");
    }

    #[test]
    fn a_region_is_not_taken_for_empty_on_the_word_of_its_count() {
        check(|place| is_row(place, b'U'), |_| vec![0], "belies its count");
    }

    #[test]
    fn a_group_that_cannot_be_halved_is_damage() {
        // No mark, and the split of a whole pool that starts in the middle of its hashes.
        let split = |_: &[u8]| vec![0, 10, 8, 1, 0, 0, 0, 0, 0x80, 0, 0, 0, 0];
        check(|place| matches!(place, Place::Batch(_)), split, "no range of hashes");
    }
}
