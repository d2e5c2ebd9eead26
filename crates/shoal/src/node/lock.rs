//! Locks between the processes of one host. The kernel frees them however their holder ends.

use std::fs::{File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};

/// Held until it is dropped.
pub struct Lock {
    _file: File,
}

impl Lock {
    /// Makes the file if it is missing. `None` if another holds it.
    pub fn try_take(path: &Path) -> Result<Option<Self>> {
        let file = File::options().append(true).create(true).mode(0o600).open(path);
        Self::on(file, path)
    }

    /// Whether a process has this directory open as a volume.
    pub fn is_held(directory: &Path) -> Result<bool> {
        Ok(Self::on(File::open(directory), directory)?.is_none())
    }

    fn on(file: std::io::Result<File>, path: &Path) -> Result<Option<Self>> {
        let lock = file.and_then(|file| match file.try_lock() {
            Ok(()) => Ok(Some(Self { _file: file })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        });
        lock.with_context(|| format!("cannot lock {}", path.display()))
    }
}
