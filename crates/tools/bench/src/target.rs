//! Where one thread's slots are stored: in objects, in an image, or behind S3.

use bytes::Bytes;
use shoal_client::{Client, Config, Namespace};
use shoal_image::{Access, Image, Images, Spec};
use shoal_io::Host;
use xxhash_rust::xxh3::xxh3_64;

use crate::job::Dataset;
use crate::s3::Bucket;
use crate::{Beforehand, Error, Kind, units};

pub(crate) struct Target {
    /// Unique to the run, the size and the thread.
    pub name: String,
    block_bytes: u64,
    place: Place,
}

enum Place {
    Objects(Namespace),
    Image { images: Images, spec: Spec, image: Image },
    S3(Box<Bucket>),
}

impl Target {
    pub async fn open(
        host: &Host,
        config: Option<&Config>,
        dataset: &Dataset,
        thread: u32,
    ) -> Result<Self, Error> {
        let Dataset { block_bytes, slots, pool, beforehand, .. } = dataset;
        let name = format!("{}-{}-{thread}", dataset.prefix(), units::short_size(*block_bytes));
        let missing = |what| Error::Invalid(format!("{} jobs need {what}", dataset.target));
        let connect = async || {
            let config = config.ok_or_else(|| missing("a cluster"))?;
            Ok::<_, Error>(Client::connect(host, config, Default::default()).await?)
        };
        let place = match dataset.target {
            Kind::Object => {
                let client = connect().await?;
                Place::Objects(client.namespace(client.pool_id(pool).await?, dataset.prefix()))
            }
            Kind::Image => {
                let images = Images::new(host.clone(), connect().await?).await?;
                let spec = Spec::new(pool, &name);
                if *beforehand == Beforehand::Empty {
                    images.create(&spec, slots * block_bytes).await?;
                }
                let image = images.open(&spec, Access::Write).await?;
                Place::Image { images, spec, image }
            }
            Kind::S3 => {
                let endpoint = dataset.s3.as_ref().ok_or_else(|| missing("an endpoint"))?;
                Place::S3(Bucket::open(host, endpoint, dataset.prefix()).await?.into())
            }
        };
        Ok(Self { name, block_bytes: *block_bytes, place })
    }

    /// Whether one write can cover several slots, and one removal all of them.
    pub fn is_contiguous(&self) -> bool {
        matches!(self.place, Place::Image { .. })
    }

    /// Scattered, as real names are.
    fn key(&self, slot: u64) -> String {
        format!("{}/{:08x}-{slot}", self.name, xxh3_64(&slot.to_le_bytes()) as u32)
    }

    pub async fn write(&self, slot: u64, data: Bytes) -> Result<(), Error> {
        match &self.place {
            Place::Objects(objects) => drop(objects.write_whole(self.key(slot), data).await?),
            Place::Image { image, .. } => image.write(slot * self.block_bytes, data).await?,
            Place::S3(bucket) => bucket.put(&self.key(slot), data).await?,
        }
        Ok(())
    }

    /// Reads a slot, and compares every byte.
    pub async fn check(&self, slot: u64, expected: &[u8]) -> Result<(), Error> {
        let length = self.block_bytes;
        let is_same = match &self.place {
            Place::Objects(objects) => objects.read(self.key(slot), 0, length).await? == expected,
            Place::Image { image, .. } => image.read(slot * length, length).await? == expected,
            Place::S3(bucket) => bucket.holds(&self.key(slot), expected).await?,
        };
        match (is_same, &self.place) {
            (true, _) => Ok(()),
            (false, Place::Image { .. }) => {
                Err(Error::Mismatch(format!("{} at offset {}", self.name, slot * length)))
            }
            (false, _) => Err(Error::Mismatch(self.key(slot))),
        }
    }

    /// Removes a slot that is an object, if it is there.
    pub async fn remove_slot(&self, slot: u64) -> Result<(), Error> {
        match &self.place {
            Place::Objects(objects) => match objects.delete(self.key(slot)).await {
                Err(error) if error.is_not_found() => Ok(()),
                outcome => Ok(outcome?),
            },
            Place::Image { .. } => Ok(()),
            Place::S3(bucket) => bucket.delete(&self.key(slot)).await,
        }
    }

    pub async fn close(&self) -> Result<(), Error> {
        match &self.place {
            Place::Image { image, .. } => Ok(image.close().await?),
            Place::Objects(_) | Place::S3(_) => Ok(()),
        }
    }

    /// Removes what held the slots.
    pub async fn remove(&self) -> Result<(), Error> {
        match &self.place {
            Place::Objects(_) => Ok(()),
            Place::Image { images, spec, .. } => {
                images.remove(spec).await?;
                // Otherwise the next job would compete with the freeing of the space.
                Ok(images.collect().await?)
            }
            Place::S3(bucket) => bucket.remove().await,
        }
    }
}
