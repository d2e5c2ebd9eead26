//! The latest deltas and a recent whole map, each encoded once for all subscribers.

use std::collections::VecDeque;

use bytes::Bytes;
use shoal_placement::{ClusterMap, Epoch};
use shoal_wire::BODY_BYTES_MAX;

use crate::pieces::PIECE_BYTES;
use crate::protocol::Maps;

/// A subscriber that is further behind gets a whole map.
const BYTES_MAX: usize = 8 << 20;
// The deltas go in one message with the first piece of a map.
const _: () = assert!(PIECE_BYTES + BYTES_MAX <= BODY_BYTES_MAX);
/// A delta counts as at least this: however short, it may have its subscriber read every record.
const DELTA_BYTES_MIN: usize = 8 << 10;
/// The whole map is encoded anew once more deltas than this would have to follow it.
const WHOLE_AGE_MAX: u64 = 16;

#[derive(Default)]
pub struct History {
    /// Those that led to the current map.
    deltas: VecDeque<Bytes>,
    bytes: usize,
    whole: Option<(Epoch, Bytes)>,
}

fn weight(delta: &Bytes) -> usize {
    delta.len().max(DELTA_BYTES_MIN)
}

impl History {
    pub fn push(&mut self, delta: Bytes) {
        self.bytes += weight(&delta);
        self.deltas.push_back(delta);
        while self.bytes > BYTES_MAX {
            self.bytes -= self.deltas.pop_front().as_ref().map_or(0, weight);
        }
    }

    /// What leads from the map of `since` to `current`.
    pub fn after(&mut self, since: Epoch, current: &ClusterMap) -> Maps {
        let age = |epoch: Epoch| current.epoch().0.saturating_sub(epoch.0);
        let levels = (age(since) > 0).then(|| current.levels().into());
        if let Some(deltas) = self.last(age(since)) {
            return Maps { map: None, place: None, deltas, levels };
        }
        if let Some((epoch, map)) = self.whole.as_ref().filter(|it| age(it.0) <= WHOLE_AGE_MAX)
            && let Some(deltas) = self.last(age(*epoch))
        {
            return Maps { map: Some(map.clone()), place: None, deltas, levels };
        }
        let map = Bytes::from(current.encode());
        self.whole = Some((current.epoch(), map.clone()));
        Maps { map: Some(map), place: None, deltas: Vec::new(), levels }
    }

    fn last(&self, count: u64) -> Option<Vec<Bytes>> {
        let first = (self.deltas.len() as u64).checked_sub(count)?;
        Some(self.deltas.range(first as usize..).cloned().collect())
    }
}

#[cfg(test)]
mod tests {
    use shoal_placement::{Change, Delta, Uuid};

    use super::*;

    fn advance(history: &mut History, map: &mut ClusterMap, epochs: u64) {
        for _ in 0..epochs {
            let epoch = map.next_epoch();
            let delta = Delta { epoch, changes: vec![Change::SetScrubRequested(epoch)] };
            *map = map.apply(&delta).unwrap();
            history.push(delta.encode().into());
        }
    }

    #[test]
    fn newcomers_share_one_encoded_map_until_it_is_old_and_deltas_bring_it_up_to_date() {
        let (mut history, mut map) = (History::default(), ClusterMap::new(Uuid([1; 16])));
        advance(&mut history, &mut map, 1025);
        assert_eq!(history.after(Epoch(1), &map).deltas.len(), 1024);
        let first = history.after(Epoch(0), &map).map.unwrap();

        advance(&mut history, &mut map, WHOLE_AGE_MAX);
        let later = history.after(Epoch(0), &map);
        assert_eq!(later.map.unwrap().as_ptr(), first.as_ptr());
        let apply = |map: ClusterMap, it: &Bytes| map.apply(&Delta::decode(it).unwrap()).unwrap();
        assert_eq!(later.deltas.iter().fold(ClusterMap::decode(&first).unwrap(), apply), map);

        advance(&mut history, &mut map, 1);
        let anew = history.after(Epoch(0), &map);
        assert_eq!(ClusterMap::decode(&anew.map.unwrap()).unwrap(), map);
        assert!(anew.deltas.is_empty());
    }
}
