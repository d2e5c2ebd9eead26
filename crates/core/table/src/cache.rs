//! The headers that this process has seen, for all its tables. Any of them may be out of date.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Bound;
use std::rc::Rc;

use bytes::Bytes;
use shoal_client::Check;
use shoal_io::Instant;

use crate::header::{HEADER, Header};
use crate::names::ShardId;

/// Room for about 100,000 shards with keys of ordinary length.
const CACHE_BYTES_MAX: usize = 48 << 20;
const ENTRY_OVERHEAD_BYTES: usize = 320;

/// One state of one shard.
pub(crate) struct Shard {
    pub id: ShardId,
    pub header: Header,
    pub stored: Bytes,
    /// When this process first saw the header's split.
    pub split_seen: Instant,
    pub notes: Rc<Notes>,
}

/// What this process is doing about a shard. It outlives changes of the header.
#[derive(Default)]
pub(crate) struct Notes {
    pub splitting: Cell<bool>,
    /// The child of the last split that this process worked on.
    pub child: Cell<Option<ShardId>>,
    /// No new split starts before this, because the last one came to nothing.
    pub rests_until: Cell<Instant>,
    /// Splits in a row that have failed.
    pub failures: Cell<u32>,
    /// When a writer that waits for a split last read the header, on behalf of all.
    pub polled: Cell<Instant>,
}

impl Shard {
    /// Holds for as long as the header is as seen here.
    pub fn unchanged(&self) -> Check {
        Check::Attribute { name: HEADER, value: Some(self.stored.clone()) }
    }

    fn weight(&self) -> usize {
        ENTRY_OVERHEAD_BYTES + 2 * self.stored.len()
    }
}

type Place = (Rc<str>, Bytes);

#[derive(Default)]
pub(crate) struct Cache {
    shards: BTreeMap<Place, Rc<Shard>>,
    bytes: usize,
    /// Eviction goes round in key order.
    last_evicted: Place,
}

impl Cache {
    /// The known shard that starts last at or before `key`.
    pub fn nearest(&self, table: &Rc<str>, key: &Bytes) -> Option<Rc<Shard>> {
        let ((name, _), shard) = self.shards.range(..=(table.clone(), key.clone())).next_back()?;
        (name == table).then(|| shard.clone())
    }

    /// Takes note of a header. One that is older than what is known is returned but not kept.
    pub fn record(&mut self, table: &Rc<str>, mut shard: Shard) -> Rc<Shard> {
        if shard.header.parent.is_some() {
            return Rc::new(shard);
        }
        let place = (table.clone(), shard.header.start.clone());
        if let Some(known) = self.shards.get(&place) {
            shard.notes = known.notes.clone();
            if known.header.child() == shard.header.child() {
                shard.split_seen = known.split_seen;
            }
            if known.header.revision >= shard.header.revision {
                return Rc::new(shard);
            }
            self.bytes -= known.weight();
        }
        self.bytes += shard.weight();
        let shard = Rc::new(shard);
        self.shards.insert(place, shard.clone());
        while self.bytes > CACHE_BYTES_MAX {
            self.evict();
        }
        shard
    }

    fn evict(&mut self) {
        let later = self.shards.range((Bound::Excluded(&self.last_evicted), Bound::Unbounded));
        let (place, shard) = later.chain(&self.shards).next().expect("a full cache has entries");
        self.bytes -= shard.weight();
        self.last_evicted = place.clone();
        self.shards.remove(&self.last_evicted);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_stays_within_its_budget_and_keeps_tables_apart() {
        let (mut cache, table) = (Cache::default(), Rc::from("a"));
        let stored = Bytes::from(vec![0; 1 << 20]);
        for number in 0..100 {
            let header = Header { start: vec![number].into(), ..Header::default() };
            let (id, stored) = (ShardId(number.into()), stored.clone());
            let (split_seen, notes) = Default::default();
            cache.record(&table, Shard { id, header, stored, split_seen, notes });
        }
        assert_eq!(cache.shards.len(), 23);
        assert_eq!(cache.nearest(&table, &vec![200].into()).unwrap().id, ShardId(99));
        assert!(cache.nearest(&Rc::from("b"), &vec![200].into()).is_none());
    }
}
