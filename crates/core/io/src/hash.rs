//! Hash tables that iterate in the same order on every run. Make one with `default()`.
//!
//! The seed is public, so keys that a stranger chooses freely belong in a `BTreeMap`.

#![expect(clippy::disallowed_types, reason = "the seed is fixed")]

pub type Hasher = foldhash::fast::FixedState;
pub type HashMap<K, V> = std::collections::HashMap<K, V, Hasher>;
pub type HashSet<K> = std::collections::HashSet<K, Hasher>;
