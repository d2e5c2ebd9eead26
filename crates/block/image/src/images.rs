//! The images of a cluster, by name.

use std::time::SystemTime;

use shoal_client::access::META_POOL;
use shoal_client::access::images::NAMESPACE;
use shoal_client::{Client, PoolId};
use shoal_io::Host;

use crate::catalog::{Catalog, Commit, Conflict};
use crate::gate::Purpose;
use crate::grid::Grid;
use crate::header::{Ancestor, Header, Lock};
use crate::image::State;
use crate::{Error, OBJECT_BYTES_DEFAULT, SIZE_MAX, Spec};

/// Each costs a round trip to a read that passes through it.
const ANCESTORS_MAX: usize = 32;

/// Cheap to clone. Its client is never fenced: each holder of a lock writes as another.
#[derive(Clone)]
pub struct Images {
    pub(crate) host: Host,
    pub(crate) client: Client,
    pub(crate) catalog: Catalog,
}

pub(crate) fn check_size(size: u64) -> Result<(), Error> {
    match size > SIZE_MAX {
        true => Err(Error::Invalid(format!("{size} bytes is above the largest image, 1 PiB"))),
        false => Ok(()),
    }
}

fn taken(spec: &Spec) -> Error {
    Error::Exists(format!("the image {spec} exists already; choose another name"))
}

impl Images {
    pub async fn new(host: Host, client: Client) -> Result<Self, Error> {
        let objects = client.namespace(client.pool_id(META_POOL).await?, NAMESPACE);
        Ok(Self { host, client, catalog: Catalog(objects) })
    }

    pub async fn create(&self, spec: &Spec, size: u64) -> Result<(), Error> {
        self.create_with(spec, size, OBJECT_BYTES_DEFAULT).await
    }

    pub async fn create_with(
        &self,
        spec: &Spec,
        size: u64,
        object_bytes: u64,
    ) -> Result<(), Error> {
        check_size(size)?;
        Grid::new(object_bytes)?;
        loop {
            let header = Header { size, object_bytes, ..self.blank(spec).await? };
            match self.catalog.commit(Commit::default().create(&header)).await? {
                Err(Conflict::Stale) => {}
                outcome => return outcome.map_err(|_| taken(spec)),
            }
        }
    }

    /// Makes an image that starts as the snapshot `parent`, and stores only its own changes.
    pub async fn create_clone(&self, parent: &Spec, spec: &Spec) -> Result<(), Error> {
        let Some(name) = &parent.snapshot else {
            return Err(Error::Invalid(format!("only a snapshot is cloned: write {parent}@SNAP")));
        };
        loop {
            let (blank, source) = (self.blank(spec).await?, self.find(parent).await?);
            let snapshot = source.snapshot_named(name)?;
            let (pool, image, overlap) = (source.pool, source.id, snapshot.overlap);
            let mut ancestors = vec![Ancestor { pool, image, snapshot: snapshot.id, overlap }];
            ancestors.extend(source.ancestors.iter().filter(|_| overlap > 0).cloned());
            if ancestors.len() > ANCESTORS_MAX {
                return Err(Error::Invalid(format!(
                    "{parent} is the last of {ANCESTORS_MAX} generations of clones: \
                     flatten the image, and clone a new snapshot of it"
                )));
            }
            let header = Header {
                size: snapshot.size,
                overlap: snapshot.size,
                object_bytes: source.object_bytes,
                ancestors,
                lock: Lock { fence_epoch: source.lock.fence_epoch, ..Lock::default() },
                ..blank
            };
            match self.catalog.commit(Commit::default().unchanged(&source).create(&header)).await? {
                Err(Conflict::Stale) => {}
                outcome => return outcome.map_err(|_| taken(spec)),
            }
        }
    }

    /// The names of a pool's images, in order.
    pub async fn list(&self, pool: &str) -> Result<Vec<String>, Error> {
        self.catalog.names(self.client.pool_id(pool).await?).await
    }

    /// What the image with this [id](crate::Info::id), or a snapshot of it, is called now.
    pub async fn locate(&self, id: u64, snapshot: Option<u64>) -> Result<Option<Spec>, Error> {
        let header = match self.catalog.header(id).await? {
            Some(header) if !header.is_removed && self.has_pool(&header).await? => header,
            _ => return Ok(None),
        };
        Ok(match snapshot {
            Some(id) => header.snapshot(id).map(|snapshot| header.spec().at(&snapshot.name)),
            None => Some(header.spec()),
        })
    }

    /// Within its pool. Handles that are open stay so.
    pub async fn rename(&self, spec: &Spec, name: &str) -> Result<(), Error> {
        spec.check_head()?;
        let target = Spec::new(&spec.pool, name);
        target.check()?;
        loop {
            let old = self.find(spec).await?;
            if old.name == name {
                return Err(taken(&target));
            }
            let new = Header { name: name.into(), revision: old.revision + 1, ..old.clone() };
            match self.catalog.commit(Commit::default().replace(&old, &new)).await? {
                Err(Conflict::Stale) => {}
                outcome => return outcome.map_err(|_| taken(&target)),
            }
        }
    }

    /// Refuses an image that is open, locked, or has snapshots. The name is free at once, and
    /// [the collector](Self::collect) frees the space.
    pub async fn remove(&self, spec: &Spec) -> Result<(), Error> {
        spec.check_head()?;
        let check = |header: &Header| {
            let (count, image) = (header.snapshots.len(), header.spec());
            if image != *spec {
                Err(Error::NotFound(format!("{spec} has just been renamed to {image}")))
            } else if count > 0 {
                let remedy = format!("`shoal image snap purge {spec}` removes them");
                Err(Error::Busy(format!("{spec} has snapshots ({count}); {remedy}")))
            } else if let Some(lock) = header.advisory_locks.first() {
                let remedy = format!("`shoal image lock ls {spec}` shows who holds it");
                Err(Error::Busy(format!("{spec} has the lock {:?}; {remedy}", lock.id)))
            } else {
                Ok(())
            }
        };
        let header = self.find(spec).await?;
        check(&header)?;
        let state = State::new(self, header, None, crate::Access::Write)?;
        if state.is_open_anywhere().await? {
            return Err(state.in_use());
        }
        let remove = async {
            let turn = state.exclusive(Purpose::Removal).await?;
            let mark = |header: &mut Header| check(header).map(|()| header.is_removed = true);
            turn.amend(mark).await
        };
        let outcome = remove.await;
        if outcome.is_err() {
            drop(state.release().await);
        }
        outcome
    }

    /// The clones of a snapshot, or of all an image's snapshots.
    pub async fn children(&self, spec: &Spec) -> Result<Vec<Spec>, Error> {
        let (header, mut children) = (self.find(spec).await?, Vec::new());
        let snapshots = match &spec.snapshot {
            Some(name) => std::slice::from_ref(header.snapshot_named(name)?),
            None => &header.snapshots,
        };
        for snapshot in snapshots {
            children.extend(self.children_of(header.id, snapshot.id).await?);
        }
        children.sort();
        Ok(children)
    }

    /// Forgets the clones that went with their pool.
    pub(crate) async fn children_of(&self, image: u64, snapshot: u64) -> Result<Vec<Spec>, Error> {
        let mut children = Vec::new();
        for id in self.catalog.children(image, snapshot).await? {
            let Some(child) = self.catalog.header(id).await? else { continue };
            if !self.has_pool(&child).await? {
                let _ = self.catalog.commit(Commit::default().erase(&child)).await?;
            } else if child.parent().is_some() {
                children.push(child.spec());
            }
        }
        Ok(children)
    }

    pub(crate) async fn has_pool(&self, header: &Header) -> Result<bool, Error> {
        match self.client.pool_id(&header.pool_name).await {
            Err(shoal_client::Error::NoSuchPool(_)) => Ok(false),
            pool => Ok(pool? == header.pool()),
        }
    }

    pub(crate) async fn find(&self, spec: &Spec) -> Result<Header, Error> {
        spec.check()?;
        let header = self.catalog.find(self.client.pool_id(&spec.pool).await?, &spec.name).await?;
        header.ok_or_else(|| {
            let (image, pool) = (spec.head(), &spec.pool);
            Error::NotFound(format!(
                "there is no image {image}; `shoal image ls {pool}` lists them"
            ))
        })
    }

    /// Only ever shown to people.
    pub(crate) fn wall_s(&self) -> u64 {
        self.host.wall().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
    }

    async fn blank(&self, spec: &Spec) -> Result<Header, Error> {
        spec.check_head()?;
        let PoolId(pool) = self.client.pool_id(&spec.pool).await?;
        Ok(Header {
            id: self.host.random_u64(),
            pool,
            pool_name: spec.pool.clone(),
            name: spec.name.clone(),
            created_s: self.wall_s(),
            ..Header::default()
        })
    }
}
