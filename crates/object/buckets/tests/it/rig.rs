//! A model cluster with one user and one bucket, its gateways, and what a protocol would do with them.

use std::time::Duration;

use bytes::Bytes;
use shoal_buckets::limits::INLINE_BYTES_MAX;
use shoal_buckets::{Assembly, Bucket, Buckets, Condition, Digests, Error, ListQuery, Metadata};
use shoal_buckets::{Configuration, Governance, NewUpload, NewUser, Object, ObjectInfo, Part};
use shoal_buckets::{Settings, Storage, Version, VersionId, Versioning};
use shoal_client::PoolId;
use shoal_client::model::Model;
use shoal_io::Host;
use shoal_io::sim::World;

pub const USER: &str = "ann";
pub const BUCKET: &str = "pail";
/// The smallest object that has a blob.
pub const BLOBBY: usize = INLINE_BYTES_MAX + 1;
pub const BLOB: usize = 4 << 20;
pub const META: PoolId = PoolId(1);
pub const DATA: PoolId = PoolId(2);
pub const COLD: PoolId = PoolId(3);

#[derive(Clone)]
pub struct Rig {
    pub world: World,
    pub model: Model,
    pub settings: Settings,
}

#[derive(Clone)]
pub struct Gateway {
    pub host: Host,
    pub buckets: Buckets,
    pub bucket: Bucket,
}

/// Collectors run during even a short test, and shards split after a few keys.
pub fn hasty() -> Settings {
    Settings { grace: Duration::from_secs(3), shard_rows_max: 24, day: Duration::from_secs(96) }
}

impl Rig {
    pub async fn new(world: World, settings: Settings) -> Self {
        let rig = Self { model: Model::new(world.host("cluster")), world, settings };
        let buckets = rig.open("founder").await;
        buckets.create_user(NewUser { id: USER.into(), ..NewUser::default() }).await.unwrap();
        buckets.create_bucket(BUCKET, USER, Default::default()).await.unwrap();
        rig
    }

    /// A gateway with no collector.
    pub async fn open(&self, name: &str) -> Buckets {
        let (host, settings) = (self.world.host(name), self.settings.clone());
        Buckets::open(host, self.model.client(), settings).await.unwrap()
    }

    pub async fn gateway(&self, name: &str) -> Gateway {
        let (host, buckets) = (self.world.host(name), self.open(name).await);
        host.spawn(buckets.clone().run_collector()).detach();
        let bucket = insist(async || buckets.bucket(BUCKET).await).await.unwrap();
        Gateway { host, buckets, bucket }
    }

    pub async fn pause(&self, below_ms: u64) {
        self.world.sleep(Duration::from_millis(self.world.random_below(below_ms))).await;
    }

    /// Ends the faults, and outlasts the latest write, the wait for stragglers and the next sweep.
    pub async fn settle(&self) {
        self.model.set_faults_per_1000(0);
        self.world.sleep(Duration::from_secs(40) + self.settings.grace * 110).await;
    }

    /// The size of each blob, ascending.
    pub fn blobs(&self) -> Vec<usize> {
        self.blobs_in(DATA)
    }

    pub fn blobs_in(&self, pool: PoolId) -> Vec<usize> {
        let mut sizes = Vec::from_iter(self.model.objects(pool).iter().map(|o| o.1.data.len()));
        sizes.sort();
        sizes
    }

    /// The number of pairs in each object of the meta pool whose name starts so.
    pub fn pair_counts(&self, prefix: &str) -> Vec<usize> {
        let objects = self.model.objects(META).into_iter();
        let named = objects.filter(|(name, _)| name.name.starts_with(prefix.as_bytes()));
        named.map(|(_, object)| object.pairs.len()).collect()
    }

    /// No blob, no table, no mark or pin: only the user and its key.
    pub fn assert_bare(&self) {
        assert_eq!([self.blobs(), self.blobs_in(COLD)].concat(), [0; 0]);
        assert_eq!([self.pair_counts("shard."), self.pair_counts("directory.")].concat(), [0; 0]);
        assert_eq!(self.pair_counts("").iter().sum::<usize>(), 2);
    }
}

/// Repeats what the cluster fails to answer.
pub async fn insist<T>(attempt: impl AsyncFn() -> Result<T, Error>) -> Result<T, Error> {
    loop {
        match attempt().await {
            Err(Error::Unavailable(_)) => {}
            outcome => return outcome,
        }
    }
}

pub async fn remove(buckets: &Buckets, name: &str) -> Result<(), Error> {
    buckets.visit(name, async |bucket| bucket.remove().await).await
}

pub async fn configure(
    buckets: &Buckets,
    change: impl Fn(&mut Configuration),
) -> Result<(), Error> {
    let serve = async |bucket: &Bucket| {
        let mut configuration = bucket.profile().configuration().clone();
        change(&mut configuration);
        bucket.configure(configuration).await
    };
    buckets.visit(BUCKET, serve).await
}

pub async fn set_versioning(buckets: &Buckets, versioning: Versioning) {
    configure(buckets, |it| it.set_versioning(versioning)).await.unwrap();
}

/// Bytes that differ for each tag. The period is odd, so they differ in each blob too.
pub fn content(tag: u64, size: usize) -> Bytes {
    let pattern = [&tag.to_le_bytes()[..], b"..."].concat();
    Bytes::from(pattern.repeat(size / pattern.len() + 1)).slice(..size)
}

pub fn etag(tag: u64) -> Digests {
    Digests { etag: tag.to_string(), checksum: None }
}

pub async fn put_if(
    bucket: &Bucket,
    key: &[u8],
    tag: u64,
    size: usize,
    condition: &Condition,
) -> Result<ObjectInfo, Error> {
    Put { condition: condition.clone(), ..Put::default() }.run(bucket, key, tag, size).await
}

/// All that a write can ask for.
#[derive(Clone, Debug, Default)]
pub struct Put {
    pub storage: Storage,
    pub metadata: Metadata,
    pub condition: Condition,
}

impl Put {
    pub fn with(metadata: Metadata) -> Self {
        Self { metadata, ..Self::default() }
    }

    pub async fn run(
        &self,
        bucket: &Bucket,
        key: &[u8],
        tag: u64,
        size: usize,
    ) -> Result<ObjectInfo, Error> {
        let size_hint = tag.is_multiple_of(2).then_some(size as u64);
        let (mut writer, data) =
            (bucket.writer(key, &self.storage, size_hint).await?, content(tag, size));
        writer.write(data.slice(..size / 3)).await?;
        writer.write(data.slice(size / 3..)).await?;
        writer.commit(etag(tag), self.metadata.clone(), &self.condition).await
    }
}

pub async fn put(bucket: &Bucket, key: &[u8], tag: u64, size: usize) -> Result<ObjectInfo, Error> {
    put_if(bucket, key, tag, size, &Condition::Always).await
}

pub async fn read(object: &Object, range: std::ops::Range<u64>) -> Result<Bytes, Error> {
    let (mut reader, mut data) = (object.reader(range), Vec::new());
    while let Some(piece) = reader.next().await? {
        data.extend_from_slice(&piece);
    }
    Ok(data.into())
}

pub async fn get(bucket: &Bucket, key: &[u8]) -> Result<Bytes, Error> {
    get_version(bucket, key, None).await
}

pub async fn get_version(
    bucket: &Bucket,
    key: &[u8],
    version: Option<VersionId>,
) -> Result<Bytes, Error> {
    let mut object = bucket.version(key, version).await?;
    object.unlock(None).await?;
    read(&object, 0..u64::MAX).await
}

pub async fn purge(
    bucket: &Bucket,
    key: &[u8],
    version: VersionId,
) -> Result<Option<ObjectInfo>, Error> {
    bucket.delete_version(key, version, &Condition::Always, Governance::Heeded).await
}

pub async fn amend(
    bucket: &Bucket,
    key: &[u8],
    version: Option<VersionId>,
    change: impl Fn(&mut Metadata),
) -> Result<ObjectInfo, Error> {
    let change = |_: &_, metadata: &mut _| {
        change(metadata);
        Ok(())
    };
    bucket.amend(key, version, Governance::Heeded, change).await
}

/// The versions and the common prefixes of all pages.
pub async fn all_versions(
    bucket: &Bucket,
    mut query: ListQuery,
) -> (Vec<(Bytes, Version)>, Vec<Bytes>) {
    let (mut items, mut prefixes, mut after_version) = (Vec::new(), Vec::new(), None);
    loop {
        let page =
            insist(async || bucket.list_versions(&query, after_version).await).await.unwrap();
        assert!(page.items.len() + page.common_prefixes.len() <= query.limit);
        items.extend(page.items);
        prefixes.extend(page.common_prefixes);
        let Some(next) = page.next else { return (items, prefixes) };
        after_version = items.last().filter(|(key, _)| *key == next).map(|(_, it)| it.info.version);
        query.after = next;
    }
}

/// The ETag of each version of a key, latest first. A delete marker's is empty.
pub async fn etags(bucket: &Bucket, key: &'static str) -> Vec<String> {
    let (items, _) = all_versions(bucket, ListQuery { prefix: key.into(), ..everything() }).await;
    items.into_iter().map(|(_, version)| version.info.digests.etag).collect()
}

pub fn everything() -> ListQuery {
    ListQuery { limit: usize::MAX, ..ListQuery::default() }
}

/// One multipart upload.
pub struct Multipart {
    pub key: Vec<u8>,
    pub id: String,
}

impl Multipart {
    pub async fn begin(bucket: &Bucket, key: &[u8]) -> Result<Self, Error> {
        let id = bucket.create_upload(key, NewUpload::default()).await?.id;
        Ok(Self { key: key.into(), id })
    }

    pub async fn put(
        &self,
        bucket: &Bucket,
        number: u32,
        tag: u64,
        size: usize,
    ) -> Result<Part, Error> {
        let upload = bucket.upload(&self.key, &self.id).await?;
        let mut writer = upload.part_writer(number, None, Some(size as u64)).await?;
        writer.write(content(tag, size)).await?;
        writer.commit(etag(tag)).await
    }

    /// The object's tag is the sum of its parts' tags.
    pub async fn complete(&self, bucket: &Bucket, numbers: &[u32]) -> Result<ObjectInfo, Error> {
        let assemble = |_: &_, parts: &[Part]| {
            let chosen = parts.iter().filter(|part| numbers.binary_search(&part.number).is_ok());
            let tag = chosen.map(|part| part.digests.etag.parse::<u64>().unwrap()).sum();
            Ok(Assembly { numbers: numbers.into(), digests: etag(tag) })
        };
        bucket.complete_upload(&self.key, &self.id, &Condition::Always, assemble).await
    }

    pub async fn abort(&self, bucket: &Bucket) -> Result<(), Error> {
        bucket.abort_upload(&self.key, &self.id).await
    }
}
