//! Moving one OSD's log and metadata, on a node that may be running.
//!
//! This process borrows the disk and does the work. However it ends, the node then starts the OSD.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use shoal_placement::OsdId;

use super::addition::is_same;
use super::create::{Siting, check_metadata_place};
use super::disk::Disk;
use super::lock::Lock;
use super::records::Records;

/// An OSD that does not run, and will once this is dropped.
pub struct Relocation<'a> {
    records: &'a Records,
    disk: Disk,
    to: Option<PathBuf>,
    _stopped: Lock,
    _changing: Lock,
}

pub async fn find_disk(records: &Records, id: OsdId) -> Result<Option<Disk>> {
    let disks = records.all().await?;
    Ok(disks.into_iter().flatten().find(|disk| disk.id == Some(id) && !disk.removed))
}

impl<'a> Relocation<'a> {
    /// Checks the place, and stops the OSD. `None` is the OSD's own directory.
    pub async fn begin(
        records: &'a Records,
        id: OsdId,
        to: Option<&Path>,
        siting: Siting,
    ) -> Result<Self> {
        let (node, _changing) = (&records.node, records.begin_changing().await?);
        let disk = find_disk(records, id).await?.context("the OSD has just been removed")?;
        let home = node.join(&disk.path);
        let to = to.filter(|to| !is_same(to, &home));
        match to {
            Some(to) => {
                let disks = records.all().await?.into_iter().flatten();
                let homes: Vec<_> = disks.filter(|it| !it.removed).map(|it| it.path).collect();
                check_metadata_place(node, to, homes.iter().map(|home| &**home))?;
                siting.check(to)?;
            }
            // Its data was let lie there.
            None if disk.data.is_none() => {}
            None => siting.check(&home)?,
        }
        records.borrow(&disk).await?;
        let _stopped = records.await_release(&disk).await?;
        Ok(Self { records, disk, to: to.map(Into::into), _stopped, _changing })
    }

    /// Gives the directory that now holds the log and the metadata.
    pub async fn run(self, progress: impl Fn(u64)) -> Result<PathBuf> {
        let Records { host, node } = self.records;
        let moved = Disk { metadata: self.to.clone(), ..self.disk.clone() };
        let outcome = self.disk.move_metadata(host, node, &moved, progress).await;
        // Each is removed only if it is empty: the old one after a move, the new after a failure.
        for annex in [&self.disk, &moved].into_iter().filter_map(|disk| disk.annex(node)) {
            let _ = std::fs::remove_dir(annex);
        }
        outcome?;
        self.records.set(&moved).await?;
        Ok(moved.annex(node).unwrap_or_else(|| node.join(&moved.path)))
    }
}
