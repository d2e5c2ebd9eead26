//! Adding one disk to a node that may be running, perhaps in the place of one that was emptied.
//!
//! This process formats and enrols the disk. The node sees its record, and starts it.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use shoal_monitor::{Error, Monitors};
use shoal_placement::{OsdId, Standing};

use super::create::{Siting, check_apart, draw_up};
use super::disk::Disk;
use super::lock::Lock;
use super::records::Records;
use super::{DiskRequest, random_uuid, usable_bytes};

/// How long a running node gets to notice that a directory has been emptied.
const RELEASE_PATIENCE: Duration = Duration::from_secs(30);
const RELEASE_POLL_INTERVAL: Duration = Duration::from_millis(50);

pub struct Added {
    /// `None` if no monitor answered; the node then enrols it when it starts.
    pub id: Option<OsdId>,
    pub replaces: Option<OsdId>,
}

pub struct Addition<'a> {
    pub records: &'a Records,
    /// With the node's own credential.
    pub monitors: &'a Monitors,
    pub request: &'a DiskRequest,
    pub siting: Siting,
    /// For a request without a size. Otherwise it gets most of its file system.
    pub usual_bytes: Option<u64>,
}

/// Whether one of the node's disks is in this directory.
pub async fn has_disk_at(records: &Records, path: &Path) -> Result<bool> {
    let disks = records.all().await?;
    Ok(disks.iter().flatten().any(|disk| is_same(&records.node.join(&disk.path), path)))
}

impl Addition<'_> {
    /// A second try goes on from wherever the first stopped.
    pub async fn run(self) -> Result<Added> {
        let Self { records, monitors, request, .. } = self;
        let (host, node, path) = (&records.host, &records.node, &request.path);
        let _adding = records
            .try_begin_adding()
            .await?
            .context("another disk is being added to this node: wait for that, and try again")?;
        let known = records.all().await?.into_iter().collect::<Result<Vec<_>>>()?;
        let (here, others): (Vec<_>, Vec<_>) =
            known.into_iter().partition(|disk| is_same(&node.join(&disk.path), path));
        let others = others.iter().filter(|disk| !disk.removed);
        check_apart(node, path, others.map(|disk| &*disk.path))?;
        let unfinished = here.iter().find(|disk| disk.id.is_none());
        let old = here.iter().filter(|disk| disk.id.is_some()).max_by_key(|disk| disk.id);

        if let (None, Some(old)) = (unfinished, old)
            && old.has_store(node)?
        {
            return self.start_again(old).await;
        }
        let _old_stopped = match old {
            Some(old) => Some(self.await_release(old).await?),
            None => None,
        };
        let uuid = unfinished.map_or_else(|| random_uuid(host), |disk| disk.uuid);
        let mut disk = draw_up(node, request, uuid, self.siting)?;
        if let Some(earlier) = unfinished.or(old) {
            // A relative path stays so, and the node's directory can still be moved.
            disk.path.clone_from(&earlier.path);
            disk.memory_bytes = disk.memory_bytes.or(earlier.memory_bytes);
            if !earlier.removed {
                // Or the data would quietly go to the directory, which may be small and slow.
                disk.data = disk.data.or_else(|| earlier.data.clone());
                disk.log = disk.log.or_else(|| earlier.log.clone());
                disk.class = request.class.unwrap_or(earlier.class);
            }
            disk.replaces = old.map_or(earlier.replaces, |old| old.id);
        }
        disk.is_formatted(host, node).await?;
        let size_bytes = self.size(disk.replaces).await?;

        records.set(&disk).await?;
        let capacity_bytes = match disk.format(host, node, size_bytes).await {
            Ok(capacity_bytes) => capacity_bytes,
            Err(error) => {
                if unfinished.is_none() && !disk.has_store(node)? {
                    records.forget(&disk).await?;
                }
                return Err(error);
            }
        };
        disk.capacity_bytes = Some(capacity_bytes);
        records.set(&disk).await?;
        let replaces = disk.replaces;
        match records.enrol(monitors, disk, capacity_bytes).await {
            Ok(id) => Ok(Added { id: Some(id), replaces }),
            Err(error) => match error.downcast_ref() {
                Some(Error::Unavailable { .. }) if !Lock::is_held(node)? => {
                    Ok(Added { id: None, replaces })
                }
                _ => Err(error),
            },
        }
    }

    /// The directory is an OSD already. If that is down, as when its disk was mounted late, the
    /// node tries it again.
    async fn start_again(&self, disk: &Disk) -> Result<Added> {
        let Records { host, node } = self.records;
        let id = disk.id.expect("it has been named");
        let map = self.monitors.latest_map().await?;
        ensure!(
            map.osd(id).is_some_and(|osd| osd.standing != Standing::Replaced),
            "{} still holds osd.{id}, which has been removed: empty the directory, and try again",
            self.request.path.display()
        );
        if self.records.try_hold(disk)?.is_some() {
            disk.is_formatted(host, node).await?;
            self.records.set(&Disk { removed: false, ..disk.clone() }).await?;
        }
        Ok(Added { id: Some(id), replaces: disk.replaces })
    }

    /// While the old store runs, it could write into the new one's directory.
    async fn await_release(&self, old: &Disk) -> Result<Lock> {
        let host = &self.records.host;
        let deadline = host.now() + RELEASE_PATIENCE;
        while host.now() < deadline {
            if let Some(lock) = self.records.try_hold(old)? {
                return Ok(lock);
            }
            host.sleep(RELEASE_POLL_INTERVAL).await;
        }
        bail!("the node has not let go of {}: stop it, and try again", self.request.path.display())
    }

    /// A replacement is as large as what it replaces, since it may share its file system.
    async fn size(&self, replaces: Option<OsdId>) -> Result<u64> {
        if let Some(size_bytes) = self.request.size_bytes.or(self.usual_bytes) {
            return Ok(size_bytes);
        }
        let room_bytes = usable_bytes(&self.request.path)? >> 20 << 20;
        let Some(old) = replaces else { return Ok(room_bytes) };
        let map = self.monitors.latest_map().await.ok();
        let old_bytes = map.and_then(|map| Some(map.osd(old)?.capacity_bytes));
        Ok(old_bytes.map_or(room_bytes, |bytes| bytes.min(room_bytes)))
    }
}

/// Through links and `..`, even if the directory itself is gone.
fn is_same(a: &Path, b: &Path) -> bool {
    let resolve = |path: &Path| {
        let found =
            |base: &Path| Some(base.canonicalize().ok()?.join(path.strip_prefix(base).ok()?));
        path.ancestors().find_map(found)
    };
    a == b || resolve(a).is_some_and(|a| Some(a) == resolve(b))
}
