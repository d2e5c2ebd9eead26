//! What the catalog says of an image.

use shoal_client::ClientId;

use crate::header::{self, Header};
use crate::{Error, Image, Images, Spec};

/// An image, or a snapshot of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Info {
    pub id: u64,
    /// Of its objects, in its pool.
    pub namespace: String,
    pub size: u64,
    pub object_bytes: u64,
    /// Seconds since 1970.
    pub created_s: u64,
    pub parent: Option<Parent>,
    /// All that the image has, oldest first.
    pub snapshots: Vec<Snapshot>,
    pub holder: Option<Holder>,
    pub advisory_locks: Vec<AdvisoryLock>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parent {
    pub spec: Spec,
    /// How many of the first bytes may come from the parent.
    pub overlap: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    pub id: u64,
    pub name: String,
    pub size: u64,
    pub created_s: u64,
    pub is_protected: bool,
}

/// Who has the lock that writing needs. It may be dead: nobody asks until the lock is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holder(pub ClientId);

/// A lock that people and scripts agree to honour. It stops no write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AdvisoryLock {
    pub id: String,
    /// Tells apart those who share it.
    pub locker: u64,
    pub shared: Option<String>,
}

fn snapshots(header: &Header) -> Vec<Snapshot> {
    let describe = |it: &header::Snapshot| Snapshot {
        id: it.id,
        name: it.name.clone(),
        size: it.size,
        created_s: it.created_s,
        is_protected: it.is_protected,
    };
    header.snapshots.iter().map(describe).collect()
}

impl Images {
    pub async fn info(&self, spec: &Spec) -> Result<Info, Error> {
        let header = self.find(spec).await?;
        let snapshot =
            spec.snapshot.as_ref().map(|name| header.snapshot_named(name)).transpose()?;
        self.describe(&header, snapshot).await
    }

    async fn describe(
        &self,
        header: &Header,
        snapshot: Option<&header::Snapshot>,
    ) -> Result<Info, Error> {
        let (size, overlap) =
            snapshot.map_or((header.size, header.overlap), |it| (it.size, it.overlap));
        let mut parent = None;
        if let Some(ancestor) = header.ancestors.first().filter(|_| overlap > 0)
            && let Some(image) = self.catalog.header(ancestor.image).await?
            && let Some(snapshot) = image.snapshot(ancestor.snapshot)
        {
            parent = Some(Parent { spec: image.spec().at(&snapshot.name), overlap });
        }
        let lock = |it: &header::AdvisoryLock| AdvisoryLock {
            id: it.id.clone(),
            locker: it.locker,
            shared: it.shared.clone(),
        };
        Ok(Info {
            id: header.id,
            namespace: header::namespace(header.id),
            size,
            object_bytes: header.object_bytes,
            created_s: header.created_s,
            parent,
            snapshots: snapshots(header),
            holder: header.lock.holder().map(Holder),
            advisory_locks: header.advisory_locks.iter().map(lock).collect(),
        })
    }
}

impl Image {
    pub async fn info(&self) -> Result<Info, Error> {
        let state = self.state();
        state.check_open()?;
        let header = &state.refresh().await?.header;
        state.images.describe(header, state.snapshot.and_then(|id| header.snapshot(id))).await
    }

    /// Oldest first.
    pub async fn snapshots(&self) -> Result<Vec<Snapshot>, Error> {
        self.state().check_open()?;
        Ok(snapshots(&self.state().refresh().await?.header))
    }
}
