//! What an operator chooses for a store.

use std::ops::Range;

use crate::OpenError;

/// Sizes on disk are fixed by formatting; opening ignores them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    /// A data file grows as it fills, up to this size. A device is used whole.
    pub capacity_bytes: u64,
    /// The absolute path of an existing device or file for data, in place of a file in the
    /// directory. Formatting records it; give it again only if the device has been renamed.
    pub data_path: Option<String>,
    /// The bytes of `data_path` that the store has, if it shares that with others.
    pub data_slice: Option<Range<u64>>,
    /// The same as `data_path`, for the log.
    pub log_path: Option<String>,
    /// The absolute path of an empty or missing directory for the log and the tree. Formatting
    /// records it; opening looks here first, in case that disk has been mounted elsewhere.
    pub metadata_path: Option<String>,
    pub log_bytes: u64,
    /// Covers dirty metadata and blocks, writes in flight, and all caches.
    pub memory_bytes: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            capacity_bytes: 1 << 40,
            data_path: None,
            data_slice: None,
            log_path: None,
            metadata_path: None,
            log_bytes: 64 << 20,
            memory_bytes: 256 << 20,
        }
    }
}

pub(crate) const LOG_BYTES_MIN: u64 = 256 << 10;
const CAPACITY_BYTES_MIN: u64 = 1 << 20;
const MEMORY_BYTES_MIN: u64 = 256 << 10;

pub(crate) fn at_least(what: &str, bytes: u64, least: u64) -> Result<(), OpenError> {
    if bytes < least {
        return Err(OpenError::Invalid(format!("{what} is {bytes} bytes; the least is {least}")));
    }
    Ok(())
}

impl Options {
    pub(crate) fn check_for_opening(&self) -> Result<(), OpenError> {
        let mut paths = self.data_path.iter().chain(&self.log_path).chain(&self.metadata_path);
        if let Some(path) = paths.find(|path| !path.starts_with('/')) {
            return Err(OpenError::Invalid(format!("{path:?} is not an absolute path")));
        }
        if self.data_path.is_some() && self.data_path == self.log_path {
            return Err(OpenError::Invalid("the data and the log have the same path".into()));
        }
        at_least("the memory budget", self.memory_bytes, MEMORY_BYTES_MIN)
    }

    pub(crate) fn check_for_formatting(&self) -> Result<(), OpenError> {
        self.check_for_opening()?;
        if self.data_slice.is_some() && self.data_path.is_none() {
            return Err(OpenError::Invalid("a slice needs the path of its device".into()));
        }
        at_least("the log", self.log_bytes, LOG_BYTES_MIN)?;
        check_capacity(self.capacity_bytes)
    }
}

pub(crate) fn check_capacity(bytes: u64) -> Result<(), OpenError> {
    at_least("the room for data", bytes, CAPACITY_BYTES_MIN)
}

/// How the memory is shared out. The last eighth is left for receipts, the allocator, and what
/// the batch of a checkpoint holds besides pairs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    pub cache_bytes: u64,
    /// Committed changes that no checkpoint has finished with.
    pub dirty_bytes: usize,
    /// Entries from their submission until they are decided.
    pub entry_bytes: usize,
}

impl Budget {
    pub fn new(memory_bytes: u64) -> Self {
        let eighth = usize::try_from(memory_bytes).unwrap_or(usize::MAX) / 8;
        Self { cache_bytes: memory_bytes / 4, dirty_bytes: 2 * eighth, entry_bytes: 3 * eighth }
    }
}
