//! Several gateways and their collectors against a map, through faults, crashes and dropped futures.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures_util::future::join_all;
use shoal_buckets::{Bucket, Condition, Error, ObjectInfo};
use shoal_io::sim;

use crate::fleet::Fleet;
use crate::rig::{BLOBBY, BUCKET, Multipart, Rig};
use crate::rig::{content, everything, hasty, insist, put_if, read, remove};

const CLIENTS: u64 = 5;
const STEPS: u64 = 70;
/// Any client writes this key, so only the wholeness of each version is known.
const SHARED: &[u8] = b"shared";

/// The tags that one key may have.
#[derive(Debug, Default)]
struct Possible {
    known: Option<u64>,
    /// Writes that failed in doubt. Each may land once, at any time.
    open: Vec<Option<u64>>,
}

impl Possible {
    fn observe(&mut self, found: Option<u64>) {
        if found != self.known {
            let place = self.open.iter().position(|open| *open == found);
            let place = place.unwrap_or_else(|| panic!("found {found:?}, but expected {self:?}"));
            self.known = self.open.swap_remove(place);
        }
    }
}

/// A tag's size sets its blob apart from all others. Every third is small enough to have none.
fn size(tag: u64) -> usize {
    tag as usize + if tag.is_multiple_of(3) { 0 } else { BLOBBY }
}

fn tag(info: &ObjectInfo) -> u64 {
    info.digests.etag.parse().unwrap()
}

/// Reads an object, and checks that it is one whole version.
async fn verified(bucket: &Bucket, key: &[u8]) -> Result<Option<u64>, Error> {
    let object = match bucket.object(key).await {
        Err(Error::NoSuchKey) => return Ok(None),
        object => object?,
    };
    let tag = tag(&object.info);
    assert!(read(&object, 0..u64::MAX).await? == content(tag, size(tag)), "{tag} is garbled");
    Ok(Some(tag))
}

/// The second part is replaced, and the third is not used.
async fn put_in_parts(bucket: &Bucket, key: &[u8], tag: u64) -> Result<(), Error> {
    let upload = Multipart::begin(bucket, key).await?;
    for (number, tag, size) in [(2, 1, 9), (3, 1, 8), (2, 0, 0), (1, tag, size(tag))] {
        upload.put(bucket, number, tag, size).await?;
    }
    upload.complete(bucket, &[1, 2]).await.map(drop)
}

struct Client<'a> {
    rig: &'a Rig,
    fleet: &'a Fleet,
    number: u64,
    keys: BTreeMap<Bytes, Possible>,
}

impl Client<'_> {
    async fn run(mut self) -> BTreeMap<Bytes, Possible> {
        let world = self.rig.world.clone();
        for step in 0..STEPS {
            self.rig.pause(300).await;
            let key = match world.random_below(12) {
                0 | 1 => SHARED.into(),
                place => Bytes::from(format!("{place}/{}", self.number)),
            };
            let tag = 2 + step * CLIENTS + self.number;
            match world.random_below(12) {
                0 => self.list().await,
                1..4 => self.get(key).await,
                4..6 => self.write(key, None).await,
                _ => self.write(key, Some(tag)).await,
            }
        }
        self.keys.remove(SHARED);
        self.keys
    }

    async fn write(&mut self, key: Bytes, tag: Option<u64>) {
        let known = self.keys.entry(key.clone()).or_default().known;
        let (style, name) = (self.rig.world.random_below(4), key.clone());
        let condition = match known {
            _ if style > 0 => Condition::Always,
            Some(known) => Condition::Matches(known.to_string()),
            None => Condition::Absent,
        };
        let write = async move |bucket: &Bucket| match tag {
            None => bucket.delete(&name, &condition).await.map(drop),
            Some(tag) if style == 1 => put_in_parts(bucket, &name, tag).await,
            Some(tag) => put_if(bucket, &name, tag, size(tag), &condition).await.map(drop),
        };
        let outcome = self.fleet.attempt(write).await;
        let possible = self.keys.get_mut(&key).unwrap();
        match outcome {
            Ok(()) => possible.known = tag,
            Err(Error::Unavailable(_)) => possible.open.push(tag),
            Err(Error::PreconditionFailed | Error::NoSuchKey) => {
                assert!(style == 0 && (key == SHARED || !possible.open.is_empty()))
            }
            Err(error) => panic!("{error}"),
        }
    }

    async fn get(&mut self, key: Bytes) {
        let name = key.clone();
        match self.fleet.attempt(async move |bucket| verified(bucket, &name).await).await {
            Ok(_) if key == SHARED => {}
            Ok(found) => self.keys.entry(key).or_default().observe(found),
            Err(error) => assert!(matches!(error, Error::Unavailable(_)), "{error}"),
        }
    }

    async fn list(&mut self) {
        let items = match self.fleet.attempt(async |bucket| bucket.list(&everything()).await).await
        {
            Ok(listing) => listing.items,
            Err(error) => return assert!(matches!(error, Error::Unavailable(_)), "{error}"),
        };
        assert!(items.is_sorted_by(|a, b| a.0 < b.0));
        let items = BTreeMap::from_iter(items);
        for (key, possible) in self.keys.iter_mut().filter(|(key, _)| *key != SHARED) {
            possible.observe(items.get(key).map(tag));
        }
    }
}

#[test]
fn a_bucket_behaves_as_a_map_and_ends_with_exactly_its_live_blobs() {
    for seed in sim::seeds(8) {
        sim::run(seed, async |world| {
            let rig = Rig::new(world.clone(), hasty()).await;
            let steady = rig.gateway("steady").await;
            let fleet = Fleet::launch(&rig).await;
            rig.model.set_faults_per_1000([0, 10, 30, 60][seed as usize % 4]);
            let client =
                |number| Client { rig: &rig, fleet: &fleet, number, keys: BTreeMap::new() }.run();
            let keys = join_all((0..CLIENTS).map(client)).await;
            fleet.sink();
            rig.settle().await;

            let bucket = &steady.bucket;
            for (key, mut possible) in keys.into_iter().flatten() {
                possible.observe(verified(bucket, &key).await.unwrap());
            }
            let (items, mut live) = (bucket.list(&everything()).await.unwrap().items, Vec::new());
            for (key, info) in &items {
                assert_eq!(verified(bucket, key).await, Ok(Some(tag(info))));
                live.extend(
                    (info.part_count > 0 || info.size >= BLOBBY as u64).then_some(info.size),
                );
            }
            for (key, upload) in bucket.list_uploads(&everything(), None).await.unwrap().items {
                let parts = bucket.list_parts(&key, &upload.id, 0, 10).await.unwrap().parts;
                live.extend(parts.iter().map(|part| part.size).filter(|size| *size > 0));
            }
            live.sort();
            assert_eq!(rig.blobs(), Vec::from_iter(live.into_iter().map(|size| size as usize)));
            assert!(rig.pair_counts("shard.").len() > 2, "the table hardly split");
            assert_eq!(rig.pair_counts("marks"), [0]);

            rig.model.set_faults_per_1000(seed % 4 * 10);
            for (key, _) in &items {
                insist(async || bucket.delete(key, &Condition::Always).await).await.unwrap();
            }
            let deleted = insist(async || remove(&steady.buckets, BUCKET).await).await;
            assert!(matches!(deleted, Ok(()) | Err(Error::NoSuchBucket)), "{deleted:?}");
            world.sleep(rig.settings.grace * 5).await;
            rig.settle().await;
            rig.assert_bare();
        });
    }
}
