//! A bucket against a list of versions for each key, while its configuration changes, its versions
//! move between classes, and its gateways crash.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use futures_util::future::{join, join_all};
use shoal_buckets::{Bucket, Condition, Configuration, Deadline, Error, ListQuery, Metadata, Rule};
use shoal_buckets::{Secrecy, Settings, Step, Storage, Tag, Version, VersionId, Versioning};
use shoal_io::sim;

use crate::fleet::Fleet;
use crate::rig::{
    BLOBBY, BUCKET, COLD, Multipart, Put, Rig, all_versions, amend, configure, content,
};
use crate::rig::{everything, get_version, hasty, insist, purge, remove};

const CLIENTS: u64 = 4;
const STEPS: u64 = 50;
/// No write of the model lands later.
const LATEST_LANDING: Duration = Duration::from_secs(34);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Kept {
    version: VersionId,
    /// `None` for a delete marker.
    tag: Option<u64>,
    label_count: usize,
}

#[derive(Clone, Copy, Debug)]
enum Change {
    Put(u64),
    Delete,
    Purge(VersionId),
    Label(Option<VersionId>),
}

/// A tag's size sets its blob apart from all others. Every third is small enough to have none.
fn size(tag: u64) -> usize {
    20 * (tag as usize / 3) + [0, BLOBBY, 2 * BLOBBY][tag as usize % 3]
}

impl Change {
    /// Returns the version that it has made.
    async fn make(self, bucket: &Bucket, key: &[u8]) -> Result<Option<VersionId>, Error> {
        match self {
            Self::Put(tag) if tag % 7 == 0 => {
                let upload = Multipart::begin(bucket, key).await?;
                upload.put(bucket, 2, 1, 8).await?;
                upload.put(bucket, 1, tag, size(tag)).await?;
                Ok(Some(upload.complete(bucket, &[1]).await?.version))
            }
            Self::Put(tag) => {
                let secrecy = if tag % 5 == 0 { Secrecy::Managed } else { Secrecy::Usual };
                let put =
                    Put { storage: Storage { secrecy, ..Storage::default() }, ..Put::default() };
                Ok(Some(put.run(bucket, key, tag, size(tag)).await?.version))
            }
            Self::Delete => bucket.delete(key, &Condition::Always).await,
            Self::Purge(version) => purge(bucket, key, version).await.map(|_| None),
            Self::Label(version) => {
                let label = |it: &mut Metadata| it.tags.push(Tag::default());
                amend(bucket, key, version, label).await.map(|_| None)
            }
        }
    }

    fn applied(self, mut versions: Vec<Kept>, made: Option<VersionId>) -> Vec<Kept> {
        match self {
            Self::Put(_) | Self::Delete => {
                let tag = if let Self::Put(tag) = self { Some(tag) } else { None };
                versions.retain(|it| it.version != made.unwrap_or(VersionId::NULL));
                versions.splice(..0, made.map(|version| Kept { version, tag, label_count: 0 }));
            }
            Self::Purge(version) => versions.retain(|it| it.version != version),
            Self::Label(version) => {
                let is_named = |it: &&mut Kept| version.is_none_or(|version| version == it.version);
                versions.iter_mut().find(is_named).unwrap().label_count += 1;
            }
        }
        versions
    }
}

/// Every version of a key, each checked against its bytes.
async fn stored(bucket: &Bucket, key: &Bytes) -> Vec<Kept> {
    let mut kept = Vec::new();
    for (_, Version { info, .. }) in
        all_versions(bucket, ListQuery { prefix: key.clone(), ..everything() }).await.0
    {
        let (version, tag, mut label_count) = (info.version, info.digests.etag.parse().ok(), 0);
        if let Some(tag) = tag {
            let data = insist(async || get_version(bucket, key, Some(version)).await).await;
            assert!(data.unwrap() == content(tag, size(tag)), "{tag} is garbled");
            let object = insist(async || bucket.version(key, Some(version)).await).await;
            label_count = object.unwrap().metadata.tags.len();
        }
        kept.push(Kept { version, tag, label_count });
    }
    kept
}

struct Client<'a> {
    rig: &'a Rig,
    fleet: &'a Fleet,
    steady: &'a Bucket,
    /// How often it has changed, and what it is unless it is changing.
    versioning: &'a Cell<(u32, Option<Versioning>)>,
    number: u64,
    keys: BTreeMap<Bytes, Vec<Kept>>,
}

impl Client<'_> {
    async fn run(mut self) -> BTreeMap<Bytes, Vec<Kept>> {
        let draw = |below: usize| self.rig.world.random_below(below as u64) as usize;
        for step in 0..STEPS {
            self.rig.pause(300).await;
            let key = Bytes::from(format!("{}/{}", self.number, ["a", "d/1", "d/2", "e"][draw(4)]));
            let versions = self.keys.entry(key.clone()).or_default();
            match (draw(14), versions.get(draw(versions.len().max(1))).copied()) {
                (0 | 1, _) => self.list(1 + draw(5), ["", "/"][draw(2)]).await,
                (2 | 3, _) => self.get(key).await,
                (4 | 5, _) => self.change(key, Change::Delete).await,
                (6 | 7, Some(any)) => self.change(key, Change::Purge(any.version)).await,
                (8, Some(Kept { version, tag: Some(_), .. })) => {
                    let named = Some(version).filter(|it| *it != versions[0].version);
                    self.change(key, Change::Label(named)).await
                }
                _ => self.change(key, Change::Put(2 + step * CLIENTS + self.number)).await,
            }
        }
        self.keys
    }

    async fn change(&mut self, key: Bytes, change: Change) {
        let (before, versioning, name) =
            (self.keys[&key].clone(), self.versioning.get(), key.clone());
        let after = match self
            .fleet
            .attempt(async move |bucket| change.make(bucket, &name).await)
            .await
        {
            Ok(made) => {
                if let (Change::Put(_) | Change::Delete, (_, Some(now))) = (change, versioning)
                    && versioning == self.versioning.get()
                {
                    let is_named = made.is_some_and(|version| version != VersionId::NULL);
                    assert_eq!(is_named, now == Versioning::Enabled, "{change:?} under {now:?}");
                }
                change.applied(before, made)
            }
            Err(Error::Unavailable(_)) => {
                self.rig.world.sleep(LATEST_LANDING).await;
                let found = stored(self.steady, &key).await;
                let applied = change.applied(before.clone(), found.first().map(|it| it.version));
                assert!(
                    found == before || found == applied,
                    "{change:?} turns {before:?} into {found:?}"
                );
                found
            }
            Err(error) => panic!("{change:?}: {error}"),
        };
        self.keys.insert(key, after);
    }

    async fn get(&self, key: Bytes) {
        let expected = match self.keys[&key].first() {
            None => Err(Error::NoSuchKey),
            Some(&Kept { version, tag, .. }) => tag
                .map(|tag| content(tag, size(tag)))
                .ok_or(Error::DeleteMarker(version, UNIX_EPOCH)),
        };
        let found =
            self.fleet.attempt(async move |bucket| get_version(bucket, &key, None).await).await;
        // The model keeps no times.
        let found = found.map_err(|error| match error {
            Error::DeleteMarker(version, _) => Error::DeleteMarker(version, UNIX_EPOCH),
            error => error,
        });
        assert!(found == expected || matches!(found, Err(Error::Unavailable(_))));
    }

    async fn list(&self, limit: usize, delimiter: &'static str) {
        let prefix = Bytes::from(format!("{}/", self.number));
        let (mut items, mut prefixes, mut current) = (Vec::new(), Vec::new(), Vec::new());
        for (key, versions) in self.keys.iter().filter(|(_, versions)| !versions.is_empty()) {
            current.extend(versions[0].tag.map(|tag| (key.clone(), tag.to_string())));
            if !delimiter.is_empty() && key[2] == b'd' {
                prefixes = vec![key.slice(..4)];
            } else {
                items.extend(
                    (0..)
                        .zip(versions)
                        .map(|(place, it)| (key.clone(), it.version, it.tag, place == 0)),
                );
            }
        }
        let query = ListQuery {
            prefix: prefix.clone(),
            delimiter: delimiter.into(),
            limit,
            ..everything()
        };
        let (found, common) = all_versions(self.steady, query).await;
        let brief = |(key, it): (_, Version)| {
            (key, it.info.version, it.info.digests.etag.parse().ok(), it.is_latest)
        };
        assert_eq!((found.into_iter().map(brief).collect(), common), (items, prefixes));
        let query = ListQuery { prefix, ..everything() };
        let found = insist(async || self.steady.list(&query).await).await.unwrap().items;
        assert_eq!(
            Vec::from_iter(found.into_iter().map(|(key, it)| (key, it.digests.etag))),
            current
        );
    }
}

fn move_all(class: &str) -> Rule {
    let steps =
        vec![Step { deadline: Some(Deadline::Date(0)), class: Some(class.into()), spared: 0 }];
    Rule { current: steps.clone(), noncurrent: steps, ..Rule::default() }
}

async fn reconfigure(rig: &Rig, fleet: &Fleet, state: &Cell<(u32, Option<Versioning>)>) {
    for round in 1..=12 {
        rig.pause(20_000).await;
        let draw = |below| rig.world.random_below(below) as usize;
        let new = Configuration {
            versioning: [Versioning::Enabled, Versioning::Enabled, Versioning::Suspended][draw(3)]
                .into(),
            encrypts: draw(2) == 0,
            lifecycle: Vec::from_iter(["", "COLD"].get(draw(3)).map(|class| move_all(class))),
            ..Configuration::default()
        };
        state.set((round, None));
        let attempt = async || {
            let new = new.clone();
            fleet.attempt(async move |bucket| bucket.configure(new.clone()).await).await
        };
        insist(attempt).await.unwrap();
        state.set((round, Some(new.versioning())));
    }
}

#[test]
fn a_versioned_bucket_keeps_every_version_and_ends_with_exactly_their_blobs() {
    for seed in sim::seeds(4) {
        sim::run(seed, async |world| {
            let rig =
                Rig::new(world.clone(), Settings { grace: Duration::from_secs(12), ..hasty() })
                    .await;
            let (steady, fleet) = (rig.gateway("steady").await, Fleet::launch(&rig).await);
            steady.buckets.add_class("COLD", "cold").await.unwrap();
            rig.model.set_faults_per_1000([0, 5, 15, 40][seed as usize % 4]);
            let (bucket, versioning) = (&steady.bucket, &Cell::new((0, Some(Versioning::Off))));
            let client = |number| {
                Client {
                    rig: &rig,
                    fleet: &fleet,
                    steady: bucket,
                    versioning,
                    number,
                    keys: BTreeMap::new(),
                }
                .run()
            };
            let (keys, ()) =
                join(join_all((0..CLIENTS).map(client)), reconfigure(&rig, &fleet, versioning))
                    .await;
            fleet.sink();
            rig.model.set_faults_per_1000(0);
            let last = Rule { abort_uploads_after_days: Some(0), ..move_all("COLD") };
            configure(&steady.buckets, |it| it.lifecycle = vec![last.clone()]).await.unwrap();
            world.sleep(rig.settings.day * 2).await;
            configure(&steady.buckets, |it| it.lifecycle.clear()).await.unwrap();
            rig.settle().await;

            let (keys, mut live) = (Vec::from_iter(keys.into_iter().flatten()), Vec::new());
            for (key, versions) in &keys {
                assert_eq!(stored(bucket, key).await, *versions);
                for Kept { version, .. } in versions.iter().filter(|it| it.tag.is_some()) {
                    let object = bucket.version(key, Some(*version)).await.unwrap();
                    let size = object.info.size as usize + object.encryption.map_or(0, |_| 16);
                    let has_blob =
                        object.info.size > 0 && (object.info.part_count > 0 || size >= BLOBBY);
                    live.extend(has_blob.then_some(size));
                }
            }
            live.sort();
            assert_eq!((rig.blobs(), rig.blobs_in(COLD)), (vec![], live));

            for (key, versions) in &keys {
                for Kept { version, .. } in versions {
                    purge(bucket, key, *version).await.unwrap().unwrap();
                }
            }
            world.sleep(rig.settings.grace * 2).await;
            assert!(rig.pair_counts("shard.").iter().all(|rows| *rows == 0));
            remove(&steady.buckets, BUCKET).await.unwrap();
            assert_eq!(rig.blobs_in(COLD), [0; 0]);
        });
    }
}
