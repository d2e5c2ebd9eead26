//! A node's records of its disks. They have locks of their own, so that another process can add
//! one while the node runs.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use shoal_io::{Host, Volume};
use shoal_monitor::{Monitors, OsdSpec};
use shoal_placement::OsdId;

use super::directory::DISKS;
use super::disk::Disk;
use super::lock::Lock;
use crate::toml_file;

const ADDING: &str = "adding.lock";

#[derive(Clone)]
pub struct Records {
    pub host: Host,
    /// The node's directory.
    pub node: PathBuf,
}

/// One writing of one record.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp {
    name: String,
    inode: u64,
    modified: SystemTime,
}

impl Records {
    pub fn of(host: &Host, node: &Path) -> Self {
        Self { host: host.clone(), node: node.into() }
    }

    /// One damaged record leaves the others readable.
    pub async fn all(&self) -> Result<Vec<Result<Disk>>> {
        let (volume, mut disks) = (self.open().await?, Vec::new());
        for name in volume.list().await?.iter().filter(|name| name.ends_with(".toml")) {
            disks.extend(toml_file::read(&volume, name).await.transpose());
        }
        Ok(disks)
    }

    /// Cheap enough to poll. What cannot be seen is left out.
    pub fn stamps(&self) -> BTreeSet<Stamp> {
        let entries = std::fs::read_dir(self.node.join(DISKS)).into_iter().flatten().flatten();
        let stamps = entries.filter_map(|entry| {
            let name = entry.file_name().into_string().ok().filter(|it| it.ends_with(".toml"))?;
            let metadata = entry.metadata().ok()?;
            Some(Stamp { name, inode: metadata.ino(), modified: metadata.modified().ok()? })
        });
        stamps.collect()
    }

    pub async fn read(&self, stamp: &Stamp) -> Result<Option<Disk>> {
        toml_file::read(&self.open().await?, &stamp.name).await
    }

    pub async fn set(&self, disk: &Disk) -> Result<()> {
        toml_file::write(&self.open().await?, &record_name(disk), disk).await
    }

    /// Unless the record is gone, notes that the cluster no longer has the disk.
    pub async fn mark_removed(&self, disk: &Disk) -> Result<()> {
        let (volume, name) = (self.open().await?, record_name(disk));
        let Some(disk) = toml_file::read(&volume, &name).await? else { return Ok(()) };
        toml_file::write(&volume, &name, &Disk { removed: true, ..disk }).await
    }

    pub async fn forget(&self, disk: &Disk) -> Result<()> {
        let volume = self.open().await?;
        volume.remove(&record_name(disk)).await?;
        Ok(volume.remove(&lock_name(disk)).await?)
    }

    /// Held while the disk is served. The store's own lock is lost if its directory is deleted.
    pub fn try_hold(&self, disk: &Disk) -> Result<Option<Lock>> {
        Lock::try_take(&self.node.join(DISKS).join(lock_name(disk)))
    }

    /// Held by whoever makes or finishes a record, unless it holds the node's directory.
    pub async fn try_begin_adding(&self) -> Result<Option<Lock>> {
        Lock::try_take(&self.open().await?.path().join(ADDING))
    }

    /// Has the monitors name a formatted disk. From then on the node serves it.
    pub async fn enrol(
        &self,
        monitors: &Monitors,
        disk: Disk,
        capacity_bytes: u64,
    ) -> Result<OsdId> {
        let spec = OsdSpec { uuid: disk.uuid, class: disk.class, device: None, capacity_bytes };
        let id = match disk.replaces {
            Some(old) => monitors.replace_osd(&spec, old).await,
            None => monitors.register_osd(&spec).await,
        };
        let id = id.with_context(|| format!("cannot add the OSD in {}", disk.path.display()))?;
        if disk.replaces.is_some() {
            for old in self.all().await?.iter().flatten().filter(|old| old.id == disk.replaces) {
                self.forget(old).await?;
            }
        }
        self.set(&Disk { id: Some(id), capacity_bytes: None, ..disk }).await?;
        Ok(id)
    }

    /// Its lock is held only for a moment.
    async fn open(&self) -> Result<Volume> {
        Ok(self.host.volume(self.node.join(DISKS)).await?)
    }
}

fn record_name(disk: &Disk) -> String {
    format!("{}.toml", disk.uuid)
}

fn lock_name(disk: &Disk) -> String {
    format!("{}.lock", disk.uuid)
}
