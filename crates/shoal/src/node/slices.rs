//! Cutting one fast device into several OSDs, so that it is served by several cores.
//!
//! The slices have the directories `slice-1` and so on, side by side. Those of a raw device or a
//! file also have a range of it each.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use shoal_io::Host;
use shoal_placement::Uuid;
use shoal_store::{Options, Store};

use super::addition::is_same;
use super::disk::Disk;
use super::{DiskRequest, Records, random_uuid};
use crate::terminal::size;

const SLICES_MAX: u8 = 32;
const MIB: u64 = 1 << 20;
const SLICE_BYTES_MIN: u64 = 64 * MIB;

/// What a request has of its device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slice {
    /// How many share the device.
    pub count: u8,
    /// `None` if they share a file system.
    pub bytes: Option<Range<u64>>,
}

pub fn parse_slices(text: &str) -> Result<u8, String> {
    let count = text.trim().parse().ok().filter(|count| (1..=SLICES_MAX).contains(count));
    count.ok_or_else(|| format!("a device has 1 to {SLICES_MAX} slices"))
}

impl DiskRequest {
    /// One request for each OSD that it asks for.
    pub fn into_osds(self) -> Result<Vec<Self>> {
        let whole = self.housed();
        let Some(count) = whole.slices.filter(|count| *count > 1) else { return Ok(vec![whole]) };
        ensure!(whole.log.is_none(), "slices cannot share log=: give metadata=DIR instead");
        let device_bytes = whole.data.as_deref().map(|data| measure(data, count)).transpose()?;
        let slice = |index: u8| Self {
            path: whole.path.join(format!("slice-{}", index + 1)),
            size_bytes: whole.size_bytes.map(|bytes| bytes / u64::from(count)),
            slices: None,
            slice: Some(Slice { count, bytes: device_bytes.map(|bytes| cut(bytes, index, count)) }),
            ..whole.clone()
        };
        Ok((0..count).map(slice).collect())
    }
}

fn measure(path: &str, count: u8) -> Result<u64> {
    let bytes = File::open(path).and_then(|mut file| file.seek(SeekFrom::End(0)));
    let bytes = bytes.with_context(|| format!("cannot open {path}"))?;
    ensure!(
        bytes / u64::from(count) >= SLICE_BYTES_MIN,
        "{path} has {}, and a slice needs {}: ask for fewer, or give a file its size first",
        size(bytes),
        size(SLICE_BYTES_MIN)
    );
    Ok(bytes)
}

/// The last slice reaches the end of the device, where other programs leave their marks.
fn cut(device_bytes: u64, index: u8, count: u8) -> Range<u64> {
    let (step, block) = (device_bytes / u64::from(count) / MIB * MIB, shoal_io::BLOCK_BYTES as u64);
    let start = u64::from(index) * step;
    start..if index + 1 == count { device_bytes / block * block } else { start + step }
}

/// What a slice shares with the others of its device: theirs, if any is known yet.
pub(super) fn device_uuid<'a>(
    host: &Host,
    node: &Path,
    request: &DiskRequest,
    known: impl IntoIterator<Item = &'a Disk>,
) -> Option<Uuid> {
    request.slice.as_ref()?;
    let parent = |path: &Path| node.join(path).parent().unwrap_or(node).to_owned();
    let is_sibling = |disk: &&Disk| is_same(&parent(&disk.path), &parent(&request.path));
    let shared = known.into_iter().filter(is_sibling).find_map(|disk| disk.device);
    Some(shared.unwrap_or_else(|| random_uuid(host)))
}

/// Locks keep running stores apart. This does it for those that are stopped.
pub(super) fn check_unshared<'a>(
    disk: &Disk,
    others: impl IntoIterator<Item = &'a Disk>,
) -> Result<()> {
    let Some(data) = &disk.data else { return Ok(()) };
    let bytes = |disk: &Disk| disk.slice_bytes().unwrap_or(0..u64::MAX);
    for other in others.into_iter().filter(|other| !other.removed) {
        let (own, theirs) = (bytes(disk), bytes(other));
        if other.data.as_ref().is_some_and(|other| is_same(other.as_ref(), data.as_ref()))
            && own.start < theirs.end
            && theirs.start < own.end
        {
            bail!(
                "{data} is in use by the OSD in {}: remove that OSD and zero the device, or name \
                 another",
                other.path.display()
            );
        }
    }
    Ok(())
}

/// Looks at every new slice before any is written to, since a device's marks may lie in just one.
pub async fn check_blank(records: &Records, requests: &[DiskRequest]) -> Result<()> {
    for request in requests {
        let data_slice = request.slice.as_ref().and_then(|slice| slice.bytes.clone());
        if data_slice.is_some() && !request.has_store(&records.node)? {
            let options = Options { data_path: request.data.clone(), data_slice, ..<_>::default() };
            Store::check_blank(&records.open().await?, &options).await?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_cover_their_device_without_overlapping() {
        let ranges: Vec<_> = (0..3).map(|index| cut(200 * MIB + 5000, index, 3)).collect();
        assert_eq!(ranges, [0..66 * MIB, 66 * MIB..132 * MIB, 132 * MIB..200 * MIB + 4096]);
    }
}
