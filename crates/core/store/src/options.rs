//! What an operator chooses for a store.

/// Sizes on disk are fixed by formatting; opening ignores them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    /// A data file grows as it fills, up to this size. A device is used whole.
    pub capacity_bytes: u64,
    /// The absolute path of an existing device or file for data, in place of a file in the
    /// directory. Formatting records it; give it again only if the device has been renamed.
    pub data_path: Option<String>,
    /// The same for the log.
    pub log_path: Option<String>,
    pub log_bytes: u64,
    /// Covers dirty metadata and blocks, writes in flight, and all caches.
    pub memory_bytes: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            capacity_bytes: 1 << 40,
            data_path: None,
            log_path: None,
            log_bytes: 64 << 20,
            memory_bytes: 256 << 20,
        }
    }
}
