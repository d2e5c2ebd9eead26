//! A real file or block device, reached through the reactor's ring or else through threads.

use std::fs::File;
use std::io::{self, IoSlice, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::{FileExt, FileTypeExt, OpenOptionsExt};
use std::path::Path;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use rustix::fs::{FallocateFlags, OFlags, fallocate, fcntl_getfl, fcntl_setfl};
use rustix::io::{Errno, ReadWriteFlags, pwritev2};

use super::ring::{LazyRing, Ring};
use super::volume::{VolumeLock, patiently, pinned, sync_parent, try_lock};
use super::{share, workers};
use crate::disk::Medium;
use crate::{BLOCK_BYTES, Buffer, Completion, DiskKind, Durability, Open, ReadPart, lock};

/// `IOV_MAX`: the most pieces that one system call takes.
pub(super) const PIECES_MAX: usize = 1024;

/// How much of a disk is locked.
pub(super) enum Hold {
    Whole(Open),
    Range(Range<u64>),
}

/// Every operation holds this, so the disk stays locked until the last one ends.
pub(super) struct Opened {
    pub(super) path: Arc<Path>,
    pub(super) file: File,
    /// The same file, opened again. Linux tells each opening once that cached writes were lost, so
    /// a sync through `file` could succeed because a synced write or an allocation was told first.
    pub(super) syncing: File,
    kind: DiskKind,
    is_direct: bool,
    size: AtomicU64,
    resizing: Mutex<()>,
    _claim: Option<Arc<File>>,
    _volume: VolumeLock,
}

impl Opened {
    pub(super) fn new(
        path: &Path,
        shown: Arc<Path>,
        hold: &Hold,
        volume: VolumeLock,
    ) -> io::Result<Self> {
        let kind = match path.metadata().map(|metadata| metadata.file_type()) {
            Ok(found) if found.is_block_device() => DiskKind::Device,
            Ok(found) if !found.is_file() => {
                return Err(io::Error::new(
                    io::ErrorKind::InvalidInput,
                    "it is neither a file nor a block device",
                ));
            }
            _ => DiskKind::File,
        };
        let mut options = File::options();
        options.read(true).write(true);
        match (hold, kind) {
            (Hold::Range(_), _) => &mut options,
            // Also refuses a device that is mounted, or part of an array.
            (Hold::Whole(_), DiskKind::Device) => options.custom_flags(libc::O_EXCL),
            (Hold::Whole(open), DiskKind::File) => {
                options.create(*open == Open::OrCreate).mode(0o600)
            }
        };
        let (mut file, _claim) = patiently(|| {
            let file = options.open(path)?;
            let claim = match hold {
                Hold::Whole(_) => try_lock(&file).map(|()| None)?,
                Hold::Range(range) => {
                    share::lock_range(&file, range)?;
                    let is_device = kind == DiskKind::Device;
                    is_device.then(|| share::claim_device(path, &file)).transpose()?.flatten()
                }
            };
            Ok((file, claim))
        })?;
        if kind == DiskKind::Device {
            check_logical_block(rustix::fs::ioctl_blksszget(&file)?)?;
        }
        let syncing = File::options().write(true).open(pinned(&file))?;
        // What a killed process wrote and did not sync is about to be read and relied on.
        file.sync_all()?;
        if kind == DiskKind::File {
            sync_parent(path)?;
        }
        let is_direct = fcntl_setfl(&file, fcntl_getfl(&file)? | OFlags::DIRECT).is_ok();
        if !is_direct {
            tracing::info!(path = %shown.display(), "O_DIRECT is refused; using the page cache and threads");
        }
        let size = AtomicU64::new(file.seek(SeekFrom::End(0))?);
        Ok(Self {
            path: shown,
            file,
            syncing,
            kind,
            is_direct,
            size,
            resizing: Mutex::new(()),
            _claim,
            _volume: volume,
        })
    }

    fn write(&self, mut offset: u64, pieces: &[Bytes], durability: Durability) -> io::Result<()> {
        let mut slices: Vec<_> = pieces.iter().map(|piece| IoSlice::new(piece)).collect();
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            match pwritev2(
                &self.file,
                &rest[..rest.len().min(PIECES_MAX)],
                offset,
                write_flags(durability),
            ) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => {
                    offset += written as u64;
                    IoSlice::advance_slices(&mut rest, written);
                }
                Err(Errno::INTR) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(())
    }

    /// Lengthens the disk to `end`, reserving `reserved_bytes` before that.
    fn extend(&self, end: u64, reserved_bytes: u64) -> io::Result<()> {
        if self.kind == DiskKind::Device {
            let fits = end <= self.size.load(Ordering::Relaxed);
            return if fits { Ok(()) } else { Err(Errno::NOSPC.into()) };
        }
        let _resizing = lock(&self.resizing);
        let reserve =
            || fallocate(&self.file, FallocateFlags::empty(), end - reserved_bytes, reserved_bytes);
        match rustix::io::retry_on_intr(reserve) {
            Ok(()) | Err(Errno::OPNOTSUPP) => {}
            Err(errno) => return Err(errno.into()),
        }
        if self.file.metadata()?.len() < end {
            self.file.set_len(end)?;
        }
        // It may tell of lost writes, which must not pass for a mere lack of room.
        self.file.sync_all().map_err(io::Error::other)?;
        self.size.fetch_max(end, Ordering::Relaxed);
        Ok(())
    }
}

/// A write of one block would be refused by such a device, or could tear its neighbours.
fn check_logical_block(bytes: u32) -> io::Result<()> {
    if bytes as usize <= BLOCK_BYTES {
        return Ok(());
    }
    let why =
        format!("its logical blocks have {bytes} bytes, and Shoal needs {BLOCK_BYTES} or fewer");
    Err(io::Error::new(io::ErrorKind::Unsupported, why))
}

pub(super) fn write_flags(durability: Durability) -> ReadWriteFlags {
    match durability {
        Durability::Buffered => ReadWriteFlags::empty(),
        Durability::Synced => ReadWriteFlags::DSYNC,
    }
}

/// The same bytes, as pieces that are whole blocks in aligned memory. Copies only what it must.
fn align(pieces: Vec<Bytes>) -> Vec<Bytes> {
    let starts_block = |piece: &Bytes| {
        piece.as_ptr().addr().is_multiple_of(BLOCK_BYTES) && piece.len() >= BLOCK_BYTES
    };
    if pieces.iter().all(|piece| starts_block(piece) && piece.len().is_multiple_of(BLOCK_BYTES)) {
        return pieces;
    }
    let mut aligned = Vec::with_capacity(pieces.len());
    let (mut loose, mut loose_bytes) = (Vec::new(), 0usize);
    for mut piece in pieces {
        if starts_block(&piece) && loose_bytes.is_multiple_of(BLOCK_BYTES) {
            aligned.extend(gather(&mut loose, std::mem::take(&mut loose_bytes)));
            aligned.push(piece.split_to(piece.len() - piece.len() % BLOCK_BYTES));
        }
        loose_bytes += piece.len();
        loose.push(piece);
    }
    aligned.extend(gather(&mut loose, loose_bytes));
    aligned
}

fn gather(pieces: &mut Vec<Bytes>, len: usize) -> Option<Bytes> {
    let mut buffer = Buffer::new(len);
    let mut at = 0;
    for piece in pieces.drain(..) {
        buffer[at..][..piece.len()].copy_from_slice(&piece);
        at += piece.len();
    }
    (len > 0).then(|| buffer.freeze())
}

pub(super) struct RealDisk {
    opened: Arc<Opened>,
    ring: Option<Rc<Ring>>,
}

impl RealDisk {
    pub(super) fn new(opened: Opened, ring: &LazyRing) -> Self {
        let ring = opened.is_direct.then(|| ring.get()).flatten();
        Self { opened: Arc::new(opened), ring }
    }

    fn on_thread<T: Send + 'static>(
        &self,
        verb: &'static str,
        work: impl FnOnce(&Opened) -> io::Result<T> + Send + 'static,
    ) -> Completion<T> {
        let opened = self.opened.clone();
        workers::run(verb, &self.opened.path, move || work(&opened))
    }
}

impl Medium for RealDisk {
    fn path(&self) -> &Path {
        &self.opened.path
    }

    fn kind(&self) -> DiskKind {
        self.opened.kind
    }

    fn size(&self) -> u64 {
        self.opened.size.load(Ordering::Relaxed)
    }

    fn read(&self, mut buffer: Buffer, parts: &[ReadPart]) -> Completion<Buffer> {
        if let Some(ring) = &self.ring {
            return ring.read(&self.opened, buffer, parts);
        }
        let parts = parts.to_vec();
        self.on_thread("read", move |opened| {
            for part in parts {
                opened.file.read_exact_at(&mut buffer[part.at..][..part.len], part.offset)?;
            }
            Ok(buffer)
        })
    }

    fn write(&self, offset: u64, pieces: Vec<Bytes>, durability: Durability) -> Completion<()> {
        let pieces = align(pieces);
        match &self.ring {
            Some(ring) => ring.write(&self.opened, offset, pieces, durability),
            None => {
                self.on_thread("write", move |opened| opened.write(offset, &pieces, durability))
            }
        }
    }

    fn sync(&self) -> Completion<()> {
        match &self.ring {
            Some(ring) => ring.sync(&self.opened),
            None => self.on_thread("sync", |opened| opened.syncing.sync_data()),
        }
    }

    fn allocate(&self, offset: u64, len: u64) -> Completion<()> {
        self.on_thread("allocate space in", move |opened| opened.extend(offset + len, len))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_with_logical_blocks_above_4_kib_is_refused_with_the_cause() {
        assert!(check_logical_block(512).is_ok() && check_logical_block(4096).is_ok());
        let error = check_logical_block(8192).unwrap_err();
        assert!(error.to_string().contains("logical blocks have 8192 bytes"));
    }
}
