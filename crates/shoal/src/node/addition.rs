//! Adding one disk to a node that may be running, perhaps in the place of one that was emptied.
//!
//! This process formats and enrols the disk. The node sees its record, and starts it.

use std::path::Path;

use anyhow::{Result, ensure};
use shoal_monitor::{Error, Monitors};
use shoal_placement::{Osd, OsdId, Standing};

use super::create::{Siting, check_apart, check_metadata_place, check_siting, draw_up};
use super::disk::Disk;
use super::lock::Lock;
use super::records::Records;
use super::slices::{check_blank, check_unshared, device_uuid};
use super::{DiskRequest, random_uuid, usable_bytes};

#[derive(Clone, Copy)]
pub struct Added {
    /// `None` if no monitor answered; the node then enrols it when it starts.
    pub id: Option<OsdId>,
    pub replaces: Option<OsdId>,
}

pub struct Addition<'a> {
    pub records: &'a Records,
    /// With the node's own credential.
    pub monitors: &'a Monitors,
    pub siting: Siting,
    /// For a request without a size. Otherwise it gets most of its file system.
    pub usual_bytes: Option<u64>,
}

/// Whether one of the node's disks is in this directory.
pub async fn has_disk_at(records: &Records, path: &Path) -> Result<bool> {
    let disks = records.all().await?;
    Ok(disks.iter().flatten().any(|disk| is_same(&records.node.join(&disk.path), path)))
}

/// An OSD on its way.
enum Stage {
    Done(Added),
    Formatted(Box<Disk>),
}

impl Addition<'_> {
    /// Gives one OSD for each slice. A second try goes on from wherever the first stopped.
    pub async fn run(self, request: DiskRequest) -> Result<Vec<Added>> {
        let _changing = self.records.begin_changing().await?;
        let mut requests = request.into_osds()?;
        requests.iter_mut().for_each(|it| it.path = self.records.node.join(&it.path));
        check_blank(self.records, &requests).await?;
        // Measured once, since each slice's files take some of it.
        let room_bytes = usable_bytes(&requests[0].path)?;
        // None starts before all are formatted, so that the node is alone in opening the device.
        let (mut stages, mut added) = (Vec::new(), Vec::new());
        for request in &requests {
            stages.push(self.format(request, room_bytes).await?);
        }
        for stage in stages {
            added.push(match stage {
                Stage::Done(done) => done,
                Stage::Formatted(disk) => self.enrol(*disk).await?,
            });
        }
        Ok(added)
    }

    async fn format(&self, request: &DiskRequest, room_bytes: u64) -> Result<Stage> {
        let records = self.records;
        let (host, node, path) = (&records.host, &records.node, &request.path);
        let known = records.all().await?.into_iter().collect::<Result<Vec<_>>>()?;
        let device = device_uuid(host, node, request, &known);
        let (here, others): (Vec<_>, Vec<_>) =
            known.into_iter().partition(|disk| is_same(&node.join(&disk.path), path));
        let others = others.iter().filter(|disk| !disk.removed);
        let homes = others.clone().map(|disk| &*disk.path);
        check_apart(node, path, homes.clone())?;
        if let Some(metadata) = &request.metadata {
            check_metadata_place(node, metadata, homes.chain([&**path]))?;
        }
        let unfinished = here.iter().find(|disk| disk.id.is_none());
        let old = here.iter().filter(|disk| disk.id.is_some()).max_by_key(|disk| disk.id);

        if let (None, Some(old)) = (unfinished, old)
            && old.has_store(node)?
        {
            return self.start_again(request, old).await.map(Stage::Done);
        }
        // While the old store runs, it could write into the new one's directory.
        let _old_stopped = match old {
            Some(old) => Some(records.await_release(old).await?),
            None => None,
        };
        let uuid = unfinished.map_or_else(|| random_uuid(host), |disk| disk.uuid);
        let mut disk = Disk { device, ..draw_up(node, request, uuid)? };
        if let Some(earlier) = unfinished.or(old) {
            // A relative path stays so, and the node's directory can still be moved.
            disk.path.clone_from(&earlier.path);
            disk.memory_bytes = disk.memory_bytes.or(earlier.memory_bytes);
            if !earlier.removed {
                // Or the data would quietly go to the directory, which may be small and slow.
                if disk.data.is_none() {
                    (disk.data, disk.slice) = (earlier.data.clone(), earlier.slice);
                }
                disk.metadata = disk.metadata.or_else(|| earlier.metadata.clone());
                disk.log = disk.log.or_else(|| earlier.log.clone());
                let class = self.look_up(earlier.id).await.map_or(earlier.class, |osd| osd.class);
                disk.class = request.class.unwrap_or(class);
            }
            disk.device = disk.device.or(earlier.device);
            disk.replaces = old.map_or(earlier.replaces, |old| old.id);
        }
        check_siting(node, &disk, self.siting)?;
        check_unshared(&disk, others)?;
        disk.is_formatted(host, node).await?;
        let size_bytes = self.size(request, disk.replaces, room_bytes).await;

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
        Ok(Stage::Formatted(Box::new(disk)))
    }

    async fn enrol(&self, disk: Disk) -> Result<Added> {
        let Self { records, monitors, .. } = self;
        let (node, replaces) = (&records.node, disk.replaces);
        let capacity_bytes = disk.capacity_bytes.expect("it has been formatted");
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
    async fn start_again(&self, request: &DiskRequest, disk: &Disk) -> Result<Added> {
        let Records { host, node } = self.records;
        let id = disk.id.expect("it has been named");
        let map = self.monitors.latest_map().await?;
        ensure!(
            map.osd(id).is_some_and(|osd| osd.standing != Standing::Replaced),
            "{} still holds osd.{id}, which has been removed: empty the directory, and try again",
            request.path.display()
        );
        let (asked, shown) = (draw_up(node, request, disk.uuid)?, request.path.display());
        let is_same_data = |data: &String| {
            disk.data.as_ref().is_some_and(|own| is_same(own.as_ref(), data.as_ref()))
        };
        ensure!(
            asked.data.as_ref().is_none_or(|data| is_same_data(data) && asked.slice == disk.slice),
            "{shown} is osd.{id} already, with other data or slices: remove that OSD first, or \
             write DIR,data=DEVICE with an empty directory"
        );
        ensure!(
            asked.metadata.is_none() || asked.metadata == disk.metadata,
            "{shown} is osd.{id} already: move its metadata with `shoal osd move-metadata`"
        );
        ensure!(
            request.class.is_none() || request.class == map.osd(id).map(|osd| osd.class),
            "{shown} is osd.{id} already: change its class with `shoal osd set-class`"
        );
        if self.records.try_hold(disk)?.is_some() {
            disk.is_formatted(host, node).await?;
            self.records.set(&Disk { removed: false, ..disk.clone() }).await?;
        }
        Ok(Added { id: Some(id), replaces: disk.replaces })
    }

    /// `None` also if no monitor answers.
    async fn look_up(&self, id: Option<OsdId>) -> Option<Osd> {
        let id = id?;
        self.monitors.latest_map().await.ok()?.osd(id).cloned()
    }

    /// A replacement is as large as what it replaces, since it may share its file system.
    async fn size(&self, request: &DiskRequest, replaces: Option<OsdId>, room_bytes: u64) -> u64 {
        let sharers = request.slice.as_ref().map_or(1, |slice| u64::from(slice.count));
        if let Some(bytes) = request.size_bytes.or(self.usual_bytes.map(|bytes| bytes / sharers)) {
            return bytes;
        }
        let room_bytes = (room_bytes / sharers) >> 20 << 20;
        self.look_up(replaces).await.map_or(room_bytes, |old| old.capacity_bytes.min(room_bytes))
    }
}

/// Through links and `..`, even if the directory itself is gone.
pub(super) fn is_same(a: &Path, b: &Path) -> bool {
    let resolve = |path: &Path| {
        let found =
            |base: &Path| Some(base.canonicalize().ok()?.join(path.strip_prefix(base).ok()?));
        path.ancestors().find_map(found)
    };
    a == b || resolve(a).is_some_and(|a| Some(a) == resolve(b))
}
