//! A real directory, locked with `flock`.
//!
//! Its files are reached through the open directory, and never through its path: that may come to
//! name another directory, whose lock is someone else's.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::disk::{Hold, Opened, RealDisk};
use super::ledger::{Database, RealLedger};
use super::lsm::Lsm;
use super::ring::LazyRing;
use super::tree::RealTree;
use super::workers::{self, Serial};
use crate::volume::{Directory, LOCK_WAIT, busy};
use crate::{Completion, Disk, Ledger, Open, Space, Tree, Volume};

/// Ends the name of something that is being made or removed. It is never listed.
const PARTIAL_SUFFIX: &str = ".shoal-partial";

/// The open directory, which stays locked for as long as anything holds this.
pub(super) type VolumeLock = Arc<File>;

pub(super) fn open(path: &Path, ring: Rc<LazyRing>) -> Completion<Volume> {
    let path = Arc::<Path>::from(path);
    let own = path.clone();
    let lock = workers::run("open", &path, move || {
        create_directory(&std::path::absolute(&own)?)?;
        lock_directory(&own)
    });
    Box::pin(async move {
        let lock = Arc::new(lock.await?);
        Ok(Volume::new(RealVolume { path, lock, ring, changes: Serial::default() }))
    })
}

pub(super) fn create_directory(path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent().filter(|_| !path.exists()) else { return sync_found(path) };
    create_directory(parent)?;
    match fs::DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => sync_parent(path),
    }
}

/// A killed process may have made this directory, and not synced its parent. It synced all above.
fn sync_found(directory: &Path) -> io::Result<()> {
    use io::ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem};
    match File::open(directory.join("..")).and_then(|parent| parent.sync_all()) {
        // An operator may have made it, under a parent that cannot be read or synced.
        Err(error)
            if matches!(error.kind(), InvalidInput | PermissionDenied | ReadOnlyFilesystem) =>
        {
            Ok(())
        }
        outcome => outcome,
    }
}

pub(super) fn lock_directory(path: &Path) -> io::Result<File> {
    let directory = File::options().read(true).custom_flags(libc::O_DIRECTORY).open(path)?;
    patiently(|| try_lock(&directory))?;
    // A killed process may have renamed something, and not synced. Nothing may rest on that.
    directory.sync_all()?;
    if !pinned(&directory).try_exists()? {
        return Err(io::Error::new(io::ErrorKind::Unsupported, "/proc is not mounted"));
    }
    Ok(directory)
}

/// A path that leads to what is open, wherever that moves. Use it only while the descriptor lives.
pub(super) fn pinned(open: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", open.as_raw_fd()).into()
}

pub(super) fn try_lock(file: &File) -> io::Result<()> {
    file.try_lock().map_err(|error| match error {
        fs::TryLockError::WouldBlock => busy(),
        fs::TryLockError::Error(error) => error,
    })
}

/// Tries again for a while if the answer is "busy".
pub(super) fn patiently<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let deadline = Instant::now() + LOCK_WAIT;
    loop {
        match attempt() {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                if Instant::now() >= deadline {
                    return Err(busy());
                }
                std::thread::sleep(Duration::from_millis(10));
            }
            result => return result,
        }
    }
}

pub(super) fn sync_parent(path: &Path) -> io::Result<()> {
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    File::open(parent.unwrap_or(Path::new(".")))?.sync_all()
}

pub(super) fn create_private(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create_new(true).mode(0o600).open(path)
}

/// Has `make` build something durable under another name, then moves it to `path`.
pub(super) fn install(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let partial = partial(path);
    erase(&partial)?;
    make(&partial)
        .and_then(|()| fs::rename(&partial, path))
        .inspect_err(|_| drop(erase(&partial)))?;
    sync_parent(path)
}

fn partial(path: &Path) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(PARTIAL_SUFFIX);
    name.into()
}

fn erase(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}

struct RealVolume {
    path: Arc<Path>,
    lock: VolumeLock,
    ring: Rc<LazyRing>,
    changes: Serial,
}

impl RealVolume {
    /// The path by which people know a name.
    fn shown(&self, name: &str) -> Arc<Path> {
        self.path.join(name).into()
    }

    /// Does `work` on a name's path after the volume's earlier calls, with the volume still locked.
    fn in_turn<T: Send + 'static>(
        &self,
        verb: &'static str,
        name: &str,
        work: impl FnOnce(PathBuf, &VolumeLock) -> io::Result<T> + Send + 'static,
    ) -> Completion<T> {
        let (path, lock) = (pinned(&*self.lock).join(name), self.lock.clone());
        self.changes.run(verb, &self.shown(name), move || work(path, &lock))
    }

    fn disk(&self, name: &str, hold: Hold) -> Completion<Disk> {
        let shown = self.shown(name);
        let opened = self.in_turn("open", name, move |path, lock| {
            Opened::new(&path, shown, &hold, lock.clone())
        });
        let ring = self.ring.clone();
        Box::pin(async move { Ok(Disk::new(RealDisk::new(opened.await?, &ring))) })
    }
}

impl Directory for RealVolume {
    fn path(&self) -> &Path {
        &self.path
    }

    fn list(&self) -> Completion<Vec<String>> {
        self.in_turn("list", "", |path, _| {
            let names = fs::read_dir(path)?
                .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
            let mut names = names.collect::<io::Result<Vec<_>>>()?;
            names.retain(|name| name != "lost+found" && !name.ends_with(PARTIAL_SUFFIX));
            names.sort();
            Ok(names)
        })
    }

    fn read(&self, name: &str) -> Completion<Option<Bytes>> {
        self.in_turn("read", name, |path, _| {
            let file = match File::open(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
                file => file?,
            };
            if file.metadata()?.len() > Volume::FILE_BYTES_MAX as u64 {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            let mut contents = Vec::new();
            file.take(Volume::FILE_BYTES_MAX as u64).read_to_end(&mut contents)?;
            Ok(Some(contents.into()))
        })
    }

    fn replace(&self, name: &str, contents: Bytes) -> Completion<()> {
        self.in_turn("write", name, move |path, _| {
            install(&path, |partial| {
                let mut file = create_private(partial)?;
                file.write_all(&contents)?;
                file.sync_all()
            })
        })
    }

    fn remove(&self, name: &str) -> Completion<()> {
        self.in_turn("remove", name, |path, _| {
            // A tree is many files, and must go all at once.
            let partial = partial(&path);
            erase(&partial)?;
            match fs::rename(&path, &partial) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => sync_parent(&path)?,
            }
            erase(&partial)
        })
    }

    fn space(&self) -> Completion<Space> {
        let directory = self.lock.clone();
        workers::run("measure", &self.path, move || {
            let stats = rustix::fs::fstatvfs(&*directory)?;
            Ok(Space {
                free_bytes: stats.f_bavail * stats.f_frsize,
                total_bytes: stats.f_blocks * stats.f_frsize,
            })
        })
    }

    fn open_disk(&self, name: &str, open: Open) -> Completion<Disk> {
        self.disk(name, Hold::Whole(open))
    }

    fn open_shared(&self, path: &str, range: Range<u64>) -> Completion<Disk> {
        self.disk(path, Hold::Range(range))
    }

    fn open_tree(&self, name: &str, cache_bytes: u64) -> Completion<Tree> {
        let (row_bytes, block_bytes) = (cache_bytes / 4, cache_bytes - cache_bytes / 4);
        let shown = self.shown(name);
        let lsm = self.in_turn("open", name, move |path, lock| {
            Lsm::open(&path, shown, block_bytes, lock.clone())
        });
        Box::pin(async move { Ok(Tree::new(RealTree::new(lsm.await?, row_bytes))) })
    }

    fn open_ledger(&self, name: &str) -> Completion<Ledger> {
        let shown = self.shown(name);
        let database =
            self.in_turn("open", name, |path, lock| Database::open(path, shown, lock.clone()));
        Box::pin(async move { Ok(Tree::new(RealLedger::new(database.await?))) })
    }
}
