//! Small values of the tree that were read lately, so that a hot key costs one hash and no search.
//!
//! What it holds is always what the tree holds: a commit takes its keys out when it is called, and
//! nothing comes in from a read until every commit has ended.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use quick_cache::Weighter;
use quick_cache::unsync::Cache;

use crate::tree::Change;

/// Heads and chunks are smaller. Larger values are mostly users' data, which is read far less often.
const ROW_BYTES_MAX: usize = 1024;
/// The cache's own tables, and the allocator's rounding.
const ROW_OVERHEAD_BYTES: usize = 160;

#[derive(Clone)]
struct Size;

impl Weighter<Box<[u8]>, Bytes> for Size {
    fn weight(&self, key: &Box<[u8]>, value: &Bytes) -> u64 {
        (key.len() + value.len() + ROW_OVERHEAD_BYTES) as u64
    }
}

pub(super) struct Rows {
    cache: RefCell<Cache<Box<[u8]>, Bytes, Size>>,
    commits_begun: Cell<u64>,
    commits_ended: Arc<AtomicU64>,
}

/// Goes with a commit to its thread, and is dropped once the tree shows the outcome.
pub(super) struct Underway(Arc<AtomicU64>);

impl Drop for Underway {
    fn drop(&mut self) {
        self.0.fetch_add(1, Ordering::SeqCst);
    }
}

/// The new values of the keys that a commit took out.
pub(super) struct Successors {
    commit: u64,
    rows: Vec<(Bytes, Bytes)>,
}

impl Rows {
    pub(super) fn new(bytes: u64) -> Self {
        let cache = Cache::with_weighter(bytes as usize / 512, bytes, Size);
        Self { cache: cache.into(), commits_begun: Cell::new(0), commits_ended: Arc::default() }
    }

    pub(super) fn get(&self, key: &[u8]) -> Option<Bytes> {
        self.cache.borrow().get(key).cloned()
    }

    /// Ask before reading the tree: a value may be [kept](Self::keep) only if this held then.
    pub(super) fn is_settled(&self) -> bool {
        self.commits_ended.load(Ordering::SeqCst) == self.commits_begun.get()
    }

    pub(super) fn keep(&self, key: &[u8], value: &[u8]) {
        if key.len() + value.len() <= ROW_BYTES_MAX {
            self.cache.borrow_mut().insert(key.into(), Bytes::copy_from_slice(value));
        }
    }

    pub(super) fn begin_commit(&self, changes: &[Change]) -> (Underway, Successors) {
        let (mut cache, mut rows) = (self.cache.borrow_mut(), crate::HashMap::default());
        for change in changes {
            match change {
                Change::Put(key, value) => {
                    if cache.remove(&key[..]).is_some() || rows.contains_key(key) {
                        rows.insert(key, value);
                    }
                }
                Change::Delete(key) => {
                    cache.remove(&key[..]);
                    rows.remove(key);
                }
                Change::DeleteRange(range) => {
                    cache.retain(|key, _| !range.contains(key));
                    rows.retain(|key, _| !range.contains(key));
                }
            }
        }
        self.commits_begun.update(|count| count + 1);
        let rows = rows.into_iter().map(|(key, value)| (key.clone(), value.clone())).collect();
        let successors = Successors { commit: self.commits_begun.get(), rows };
        (Underway(self.commits_ended.clone()), successors)
    }

    /// After the commit has succeeded. A later one may have changed the keys again.
    pub(super) fn restore(&self, successors: Successors) {
        if successors.commit == self.commits_begun.get() {
            successors.rows.iter().for_each(|(key, value)| self.keep(key, value));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn put(key: &'static str, value: &'static str) -> Change {
        Change::Put(key.into(), value.into())
    }

    fn with(keys: &[&str]) -> Rows {
        let rows = Rows::new(1 << 20);
        keys.iter().for_each(|key| rows.keep(key.as_bytes(), b"old"));
        rows
    }

    #[test]
    fn a_commit_hides_its_keys_until_it_ends_and_its_last_change_wins() {
        let rows = with(&["a", "b", "c", "d", "e"]);
        let range = Change::DeleteRange((Bytes::from("c")..Bytes::from("e")).into());
        let changes = [
            put("a", "1"),
            put("a", "2"),
            put("b", "1"),
            Change::Delete("b".into()),
            put("c", "1"),
            range,
        ];
        let (underway, successors) = rows.begin_commit(&changes);
        let held = || ["a", "b", "c", "d", "e"].map(|key| rows.get(key.as_bytes()));
        assert_eq!(held(), [None, None, None, None, Some("old".into())]);
        assert!(!rows.is_settled());
        drop(underway);
        rows.restore(successors);
        assert_eq!(held(), [Some("2".into()), None, None, None, Some("old".into())]);
        assert!(rows.is_settled());
    }

    #[test]
    fn a_commit_that_another_has_followed_restores_nothing() {
        let rows = with(&["a"]);
        let (_, first) = rows.begin_commit(&[put("a", "1")]);
        drop(rows.begin_commit(&[put("a", "2")]));
        rows.restore(first);
        assert_eq!(rows.get(b"a"), None);
    }
}
