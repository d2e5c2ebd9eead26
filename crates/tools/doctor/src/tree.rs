//! The kernel's small files. One that is missing or unreadable is `None`.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::str::FromStr;

/// Only the routing table of a router is longer, and its end is then not seen.
const FILE_BYTES_MAX: u64 = 4 << 20;

#[derive(Clone)]
pub struct Tree(PathBuf);

impl Tree {
    pub fn at(path: &Path) -> Self {
        Self(path.into())
    }

    pub fn join(&self, path: &str) -> Self {
        Self(self.0.join(path.trim_start_matches('/')))
    }

    pub fn name(&self) -> String {
        self.0.file_name().unwrap_or_default().to_string_lossy().into()
    }

    pub fn has(&self, path: &str) -> bool {
        self.join(path).0.exists()
    }

    pub fn text(&self, path: &str) -> Option<String> {
        let mut bytes = Vec::new();
        File::open(self.join(path).0).ok()?.take(FILE_BYTES_MAX).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).trim().into())
    }

    pub fn is(&self, path: &str, word: &str) -> bool {
        self.text(path).is_some_and(|text| text == word)
    }

    pub fn number<T: FromStr>(&self, path: &str) -> Option<T> {
        self.text(path)?.parse().ok()
    }

    /// The first word after `label`, on the line that starts with it.
    pub fn field(&self, path: &str, label: &str) -> Option<String> {
        let text = self.text(path)?;
        let rest = text.lines().find_map(|line| line.strip_prefix(label))?;
        rest.split_whitespace().next().map(Into::into)
    }

    /// In the order of their names.
    pub fn children(&self, path: &str) -> Vec<Self> {
        let entries = std::fs::read_dir(self.join(path).0).into_iter().flatten().flatten();
        let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
        paths.sort();
        paths.into_iter().map(Self).collect()
    }
}
