//! Makes a new store. An interrupted attempt leaves nothing that the next one cannot replace.

use std::ops::Range;

use bytes::Bytes;
use shoal_io::{BLOCK_BYTES, Batch, Buffer, Disk, DiskKind, Durability, Host, Open, Volume};

use crate::annex::Site;
use crate::bitmap::{Bit, Bitmap};
use crate::checkpoint::Summary;
use crate::chunk::Run;
use crate::journal::Position;
use crate::label::{Role, SUPERBLOCK_NAME, Stage, StoreId, Superblock, TREE_NAME, open_disk};
use crate::{BLOCK, OpenError, Options, keys, options};

/// Partition tables, file systems and arrays all leave their marks this near to an end.
const INSPECTED_BYTES: u64 = 1 << 20;
/// A synced write to a part of a file that was never written also has to change the file system's
/// own records. This much of the log is written at once; the rest pays that price for one lap.
const WRITTEN_THROUGH_BYTES_MAX: u64 = 16 << 20;
const ZEROS_BYTES: u64 = 1 << 20;

pub(crate) async fn format(
    host: &Host,
    volume: &Volume,
    identity: Bytes,
    options: &Options,
) -> Result<(), OpenError> {
    options.check_for_formatting()?;
    let id = choose_id(host, volume).await?;
    let name = |path: &Option<String>, role: Role| path.clone().unwrap_or(role.name().into());
    let mut superblock = Superblock {
        stage: Stage::Formatting,
        id,
        capacity_bytes: options.capacity_bytes / BLOCK * BLOCK,
        log_bytes: options.log_bytes / BLOCK * BLOCK,
        data_name: name(&options.data_path, Role::Data),
        log_name: name(&options.log_path, Role::Log),
        identity,
        data_slice: options.data_slice.clone(),
        site: Site::new(host, options.metadata_path.as_deref()),
        spare: None,
    };
    // Nothing is written until all have been found fit.
    let data = claim(volume, options.data_path.as_deref(), options.data_slice.clone(), id).await?;
    let log = claim(volume, options.log_path.as_deref(), None, id).await?;
    if let Some(device) = data.as_ref().filter(|disk| disk.kind() == DiskKind::Device) {
        superblock.capacity_bytes = device.size() / BLOCK * BLOCK;
        options::check_capacity(superblock.capacity_bytes)?;
    }
    if let Some(device) = log.as_ref().filter(|disk| disk.kind() == DiskKind::Device) {
        options::at_least("the log's device", device.size(), superblock.log_bytes)?;
    }
    let metadata = superblock.site.inspect(host, volume, id).await?;
    superblock.write(volume).await?;
    superblock.site.occupy(&metadata, &superblock).await?;

    let data = or_create(volume, data, Role::Data).await?;
    // A slice counts as a device, which never runs out of room, and may be part of a sparse file.
    data.allocate(0, if options.data_slice.is_some() { data.size() } else { BLOCK }).await?;
    data.write(0, vec![Role::Data.label(id)], Durability::Synced).await?;
    let log = or_create(&metadata, log, Role::Log).await?;
    prepare_log(&log, &superblock).await?;

    let data_blocks = if data.kind() == DiskKind::Device { data.size() / BLOCK } else { 1 };
    let summary = Summary { store: id, replay_from: Position::default(), next_id: 1, data_blocks };
    let (mut batch, mut bitmap) = (Batch::new(), Bitmap::empty());
    batch.put(keys::CHECKPOINT, summary.encode());
    bitmap.set(Run { start: 0, len: 1 }, Bit::Used)?;
    bitmap.write_to(0, &mut batch);
    metadata.open_tree(TREE_NAME, 0).await?.commit(batch).await?;
    superblock.stage = Stage::Ready;
    Ok(superblock.write(volume).await?)
}

/// Whether a new store could have the device that the options name for data. It writes nothing.
pub(crate) async fn check_blank(volume: &Volume, options: &Options) -> Result<(), OpenError> {
    let (path, nobody) = (options.data_path.as_deref(), StoreId([0; _]));
    claim(volume, path, options.data_slice.clone(), nobody).await.map(drop)
}

/// Clears away an interrupted attempt, and keeps its id, by which its disks are known again.
async fn choose_id(host: &Host, volume: &Volume) -> Result<StoreId, OpenError> {
    let Some(earlier) = Superblock::read(volume).await? else {
        let mut id = StoreId([0; _]);
        host.fill_random(&mut id.0);
        return Ok(id);
    };
    if earlier.stage == Stage::Ready {
        return Err(OpenError::AlreadyFormatted(volume.path().into()));
    }
    let own = [Role::Data.name(), Role::Log.name(), TREE_NAME];
    let is_foreign = |name: &String| name != SUPERBLOCK_NAME && !own.contains(&name.as_str());
    if let Some(name) = volume.list().await?.into_iter().find(is_foreign) {
        let found = format!("the file {name:?}");
        return Err(OpenError::Foreign { path: volume.path().into(), found });
    }
    for name in own {
        volume.remove(name).await?;
    }
    Ok(earlier.id)
}

/// Opens a disk outside the directory, unless it holds something.
async fn claim(
    volume: &Volume,
    path: Option<&str>,
    slice: Option<Range<u64>>,
    id: StoreId,
) -> Result<Option<Disk>, OpenError> {
    let Some(path) = path else { return Ok(None) };
    let disk = open_disk(volume, path, slice.clone()).await?;
    let foreign = |found: String| Err(OpenError::Foreign { path: path.into(), found });
    let size = disk.size() / BLOCK * BLOCK;
    if disk.kind() == DiskKind::File && size != disk.size() {
        return foreign(format!("{} bytes, which are not whole blocks", disk.size()));
    }
    let len = size.min(INSPECTED_BYTES);
    for start in [0, size - len] {
        let bytes = disk.read(start, len as usize).await?;
        for (block, offset) in bytes.chunks(BLOCK_BYTES).zip((start..).step_by(BLOCK_BYTES)) {
            let is_own = |role: Role| offset == 0 && *block == *role.label(id);
            if block.iter().all(|byte| *byte == 0) || is_own(Role::Data) || is_own(Role::Log) {
                continue;
            }
            return foreign(match block[1..].starts_with(b"shoal ") {
                true => "part of another store".into(),
                false => {
                    let offset = offset + slice.map_or(0, |slice| slice.start);
                    format!("the block at byte {offset} is not zero")
                }
            });
        }
    }
    Ok(Some(disk))
}

async fn or_create(volume: &Volume, claimed: Option<Disk>, role: Role) -> std::io::Result<Disk> {
    match claimed {
        Some(disk) => Ok(disk),
        None => volume.open_disk(role.name(), Open::OrCreate).await,
    }
}

pub(crate) async fn prepare_log(log: &Disk, superblock: &Superblock) -> std::io::Result<()> {
    log.allocate(0, superblock.log_bytes).await?;
    if log.kind() == DiskKind::File {
        let zeros = Buffer::zeroed(ZEROS_BYTES as usize).freeze();
        let end = superblock.log_bytes.min(WRITTEN_THROUGH_BYTES_MAX);
        for offset in (0..end).step_by(8 * ZEROS_BYTES as usize) {
            let starts = (offset..end).step_by(ZEROS_BYTES as usize).take(8);
            let pieces = starts.map(|at| zeros.slice(..ZEROS_BYTES.min(end - at) as usize));
            log.write(offset, pieces.collect(), Durability::Buffered).await?;
        }
        log.sync().await?;
    }
    log.write(0, vec![Role::Log.label(superblock.id)], Durability::Synced).await
}
