//! A locked directory: small files, disks, trees and ledgers.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use bytes::Bytes;

use crate::slice::Slice;
use crate::{Completion, Disk, Ledger, Open, Tree, done};

/// How long a lock is waited for. A killed process holds its locks until its last I/O ends.
pub(crate) const LOCK_WAIT: std::time::Duration = std::time::Duration::from_secs(2);

pub(crate) fn busy() -> io::Error {
    io::Error::new(io::ErrorKind::ResourceBusy, "it is in use by another process")
}

/// Room on a file system.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Space {
    pub free_bytes: u64,
    pub total_bytes: u64,
}

pub(crate) trait Directory {
    fn path(&self) -> &Path;
    fn list(&self) -> Completion<Vec<String>>;
    fn read(&self, name: &str) -> Completion<Option<Bytes>>;
    fn replace(&self, name: &str, contents: Bytes) -> Completion<()>;
    fn remove(&self, name: &str) -> Completion<()>;
    fn space(&self) -> Completion<Space>;
    fn open_disk(&self, name: &str, open: Open) -> Completion<Disk>;
    /// The whole disk, with only a range of it locked.
    fn open_shared(&self, path: &str, range: Range<u64>) -> Completion<Disk>;
    fn open_tree(&self, name: &str, cache_bytes: u64) -> Completion<Tree>;
    fn open_ledger(&self, name: &str) -> Completion<Ledger>;
}

/// Cheap to clone. Names are single path components. Whatever is created is durably there.
#[derive(Clone)]
pub struct Volume(Rc<dyn Directory>);

impl Volume {
    /// The most that [`read`](Self::read) and [`replace`](Self::replace) handle.
    pub const FILE_BYTES_MAX: usize = 256 << 20;

    pub(crate) fn new(directory: impl Directory + 'static) -> Self {
        Self(Rc::new(directory))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// The names in the directory, sorted. A fresh volume has none; `lost+found` is left out.
    pub fn list(&self) -> Completion<Vec<String>> {
        self.0.list()
    }

    /// The whole of a small file, or `None` if there is none.
    pub fn read(&self, name: &str) -> Completion<Option<Bytes>> {
        self.named(name, || self.0.read(name))
    }

    /// Creates or replaces a small file (mode 0600), atomically and durably.
    pub fn replace(&self, name: &str, contents: impl Into<Bytes>) -> Completion<()> {
        let contents = contents.into();
        if contents.len() > Self::FILE_BYTES_MAX {
            let path = self.path().join(name);
            let attempt = format_args!("write {}", path.display());
            return done(Err(crate::failed(attempt, io::ErrorKind::FileTooLarge)));
        }
        self.named(name, || self.0.replace(name, contents))
    }

    /// Durably removes a file, disk, tree or ledger that is not open. A missing one is no error.
    pub fn remove(&self, name: &str) -> Completion<()> {
        self.named(name, || self.0.remove(name))
    }

    pub fn space(&self) -> Completion<Space> {
        self.0.space()
    }

    /// Opens and locks a file of this volume, or the file or block device at an absolute path.
    pub fn open_disk(&self, name: &str, open: Open) -> Completion<Disk> {
        if name.starts_with('/') {
            return self.0.open_disk(name, open);
        }
        self.named(name, || self.0.open_disk(name, open))
    }

    /// Opens a range of the file or block device at an absolute path, as a device of its own. Others
    /// may have ranges that do not overlap it, and nobody the whole.
    pub fn open_slice(&self, path: &str, range: Range<u64>) -> Completion<Disk> {
        if let Err(error) = Slice::check(path, &range) {
            return done(Err(error));
        }
        let whole = self.0.open_shared(path, range.clone());
        Box::pin(async move { Slice::of(whole.await?, range) })
    }

    /// Opens a metadata tree, creating it if the name is missing.
    pub fn open_tree(&self, name: &str, cache_bytes: u64) -> Completion<Tree> {
        self.named(name, || self.0.open_tree(name, cache_bytes))
    }

    /// Opens a ledger, creating it if the name is missing.
    pub fn open_ledger(&self, name: &str) -> Completion<Ledger> {
        self.named(name, || self.0.open_ledger(name))
    }

    fn named<T: 'static>(
        &self,
        name: &str,
        start: impl FnOnce() -> Completion<T>,
    ) -> Completion<T> {
        if matches!(name, "" | "." | "..") || name.contains(['/', '\0']) {
            let message = format!("{name:?} is not a file name in {}", self.path().display());
            return done(Err(io::Error::new(io::ErrorKind::InvalidInput, message)));
        }
        start()
    }
}

impl std::fmt::Debug for Volume {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Volume({})", self.path().display())
    }
}
