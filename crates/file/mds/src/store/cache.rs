//! Rows as the table has them, absent ones included.

use bytes::Bytes;
use shoal_io::HashMap;

use super::weight;

/// Two generations, each of half the budget. What is used moves to the young one.
pub struct Cache {
    young: HashMap<Bytes, Option<Bytes>>,
    old: HashMap<Bytes, Option<Bytes>>,
    young_bytes: usize,
    bytes_max: usize,
}

impl Cache {
    pub fn new(bytes_max: usize) -> Self {
        Self { young: HashMap::default(), old: HashMap::default(), young_bytes: 0, bytes_max }
    }

    pub fn get(&mut self, key: &Bytes) -> Option<Option<Bytes>> {
        if let Some(value) = self.young.get(key) {
            return Some(value.clone());
        }
        let (key, value) = self.old.remove_entry(key)?;
        self.keep(key, value.clone());
        Some(value)
    }

    /// It copies them, or they would hold on to a whole message.
    pub fn insert(&mut self, key: &[u8], value: Option<&Bytes>) {
        self.old.remove(key);
        self.keep(Bytes::copy_from_slice(key), value.map(|value| Bytes::copy_from_slice(value)));
    }

    pub fn remove(&mut self, key: &Bytes) {
        self.young.remove(key);
        self.old.remove(key);
    }

    fn keep(&mut self, key: Bytes, value: Option<Bytes>) {
        if self.young_bytes >= self.bytes_max / 2 {
            (self.old, self.young_bytes) = (std::mem::take(&mut self.young), 0);
        }
        // A hash table is half empty at times.
        self.young_bytes += weight(&key, &value) + size_of::<(Bytes, Bytes)>();
        self.young.insert(key, value);
    }
}
