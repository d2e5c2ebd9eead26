//! How a row's column and key become the key of a pair.

use bytes::Bytes;
use shoal_client::KeyRange;

/// Leaves room for the directory's encoding within the limit on a pair's key.
pub const KEY_BYTES_MAX: usize = 3072;
const COLUMNS: u8 = 16;

/// One of a table's 16 key spaces. Splits look for the middle of a shard in the lowest columns, so
/// those should have the small rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Column(u8);

impl Column {
    pub const fn new(number: u8) -> Self {
        assert!(number < COLUMNS);
        Self(number)
    }

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        (0..COLUMNS).map(Self)
    }

    pub(crate) fn pair_key(self, key: &[u8]) -> Bytes {
        [&[self.0], key].concat().into()
    }

    pub(crate) fn pair_range(self, range: &KeyRange) -> KeyRange {
        let end = range.end.as_ref().map_or_else(|| vec![self.0 + 1].into(), |e| self.pair_key(e));
        KeyRange { start: self.pair_key(&range.start), end: Some(end) }
    }
}

/// The row's key within the key of a pair.
pub(crate) fn row_key(pair_key: &Bytes) -> Bytes {
    pair_key.slice(pair_key.len().min(1)..)
}
