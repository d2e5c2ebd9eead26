//! A model cluster, and processes that use its images.

use std::time::Duration;

use bytes::Bytes;
use shoal_client::PoolId;
use shoal_client::model::Model;
use shoal_image::{Access, Image, Images, Spec};
use shoal_io::Host;
use shoal_io::sim::{self, World};

pub const OBJECT: u64 = 4096;
pub const META: PoolId = PoolId(1);
pub const DATA: PoolId = PoolId(2);
/// Longer than the model holds back any write.
pub const LATEST_WRITE: Duration = Duration::from_secs(40);

#[derive(Clone)]
pub struct Rig {
    pub world: World,
    pub model: Model,
    /// On a host that is never harmed.
    pub images: Images,
}

pub fn spec(text: &str) -> Spec {
    Spec::parse_in("data", text).unwrap()
}

pub fn filled(byte: u8, length: u64) -> Bytes {
    vec![byte; length as usize].into()
}

pub async fn contents(image: &Image) -> Bytes {
    image.read(0, image.size()).await.unwrap()
}

/// Runs a test under each seed, on a cluster that has the image `disk`, of four objects.
pub fn check(seeds: u64, test: impl AsyncFn(&Rig)) {
    for seed in sim::seeds(seeds) {
        let test = &test;
        sim::run(seed, |world| async move {
            let model = Model::new(world.host("cluster"));
            let images = Images::new(world.host("operator"), model.client()).await.unwrap();
            images.create_with(&spec("disk"), 4 * OBJECT, OBJECT).await.unwrap();
            test(&Rig { world, model, images }).await;
        });
    }
}

impl Rig {
    pub async fn process(&self, name: &str) -> (Host, Images) {
        let host = self.world.host(name);
        (host.clone(), Images::new(host, self.model.client()).await.unwrap())
    }

    pub async fn open(&self, name: &str) -> Image {
        let access = if name.contains('@') { Access::Read } else { Access::Write };
        self.images.open(&spec(name), access).await.unwrap()
    }

    /// A handle on `disk` in a process of its own, which holds the lock.
    pub async fn writer(&self, name: &str) -> (Host, Image) {
        let (host, images) = self.process(name).await;
        let image = images.open(&spec("disk"), Access::Write).await.unwrap();
        image.write(0, filled(1, 1)).await.unwrap();
        (host, image)
    }

    pub fn stored_bytes(&self) -> usize {
        self.model.objects(DATA).iter().map(|(_, object)| object.data.len()).sum()
    }

    pub fn assert_empty(&self) {
        for pool in [META, DATA] {
            assert_eq!(self.model.preserved(pool), []);
            for (name, object) in self.model.objects(pool) {
                assert!(name.name == "catalog" && object.pairs.is_empty(), "{name} is left");
            }
        }
    }
}
