//! A model cluster with one user and one bucket, its gateways, and what a protocol would do with them.

use std::time::Duration;

use bytes::Bytes;
use shoal_buckets::limits::INLINE_BYTES_MAX;
use shoal_buckets::{Assembly, Bucket, Buckets, Condition, Digests, Error, ListQuery, Metadata};
use shoal_buckets::{NewUser, Object, ObjectInfo, Part, Settings};
use shoal_client::PoolId;
use shoal_client::model::Model;
use shoal_io::Host;
use shoal_io::sim::World;

pub const USER: &str = "ann";
pub const BUCKET: &str = "pail";
/// The smallest object that has a blob.
pub const BLOBBY: usize = INLINE_BYTES_MAX + 1;
pub const BLOB: usize = 4 << 20;
const META: PoolId = PoolId(1);
const DATA: PoolId = PoolId(2);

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
    Settings { grace: Duration::from_secs(3), shard_rows_max: 24 }
}

impl Rig {
    pub async fn new(world: World, settings: Settings) -> Self {
        let rig = Self { model: Model::new(world.host("cluster")), world, settings };
        let buckets = rig.open("founder").await;
        buckets.create_user(NewUser { id: USER.into(), ..NewUser::default() }).await.unwrap();
        buckets.create_bucket(BUCKET, USER).await.unwrap();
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
        let bucket = insist(async || buckets.bucket(BUCKET, USER).await).await.unwrap();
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
        let mut sizes = Vec::from_iter(self.model.objects(DATA).iter().map(|o| o.1.data.len()));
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
        assert_eq!(self.blobs(), [0; 0]);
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
    let mut writer = bucket.writer(key, tag.is_multiple_of(2).then_some(size as u64))?;
    let data = content(tag, size);
    writer.write(data.slice(..size / 3)).await?;
    writer.write(data.slice(size / 3..)).await?;
    writer.commit(etag(tag), Metadata::default(), condition).await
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
    read(&bucket.object(key).await?, 0..u64::MAX).await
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
        let id = bucket.create_upload(key, Metadata::default(), None).await?.id;
        Ok(Self { key: key.into(), id })
    }

    pub async fn put(
        &self,
        bucket: &Bucket,
        number: u32,
        tag: u64,
        size: usize,
    ) -> Result<Part, Error> {
        let (_, mut writer) =
            bucket.part_writer(&self.key, &self.id, number, Some(size as u64)).await?;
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
