//! What a feed's learners still lack, and so which committed writes they must be sent. No I/O.
//!
//! A hash is first *unknown*. A survey compares its objects' versions on both sides, and those
//! that differ are *missing* until they have been copied. From then on every write is forwarded.
//! An object that is being copied gets its writes too, and bears version zero until it is whole.
//! What a write would make from a sibling that is missing becomes missing too.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use shoal_ops::{Edit, ObjectName, Stat, Version};
use shoal_pg::Index;
use shoal_placement::{NameHash, PgId};

use super::chunk;
use super::message::{ITEMS_MAX, Place};
use super::remote::Survey;
use super::tap::Parcel;
use crate::note::Progress;

/// One step reads about this much, of at most this many objects.
pub(super) const STEP_BYTES: u64 = 4 << 20;
pub(super) const STEP_OBJECTS: usize = 128;

pub(super) struct Backlog {
    pg: PgId,
    /// The hashes below the cursor that are unknown, because they were written in the learner's absence.
    dirty: BTreeSet<NameHash>,
    dirty_at_first: usize,
    /// Every hash from here on is unknown.
    cursor: u64,
    missing: BTreeMap<ObjectName, Missing>,
    /// How much is read for a chunk of a large object.
    chunk_bytes: u64,
    /// What the learners are to be sent, in order.
    pub outbox: Vec<Parcel>,
}

struct Missing {
    weight: u64,
    /// The next chunk, once the first has been sent.
    place: Option<Place>,
}

/// A chunk as it was read from the primary's store.
pub(super) struct Copied {
    /// `None` if the object was absent.
    pub stat: Option<Stat>,
    /// One list for each learner.
    pub edits: Vec<Vec<Edit>>,
    pub next: Option<Place>,
}

impl Backlog {
    /// `touched` has the hashes written since the learner's base, if they are known.
    pub fn new(
        pg: PgId,
        cursor: u64,
        touched: Option<impl Iterator<Item = NameHash>>,
        chunk_bytes: u64,
    ) -> Self {
        let (start, end) = (pg.start.0.into(), u64::from(pg.hashes().end().0) + 1);
        let cursor = if touched.is_some() { cursor.clamp(start, end) } else { start };
        let below = |hash: &NameHash| (start..cursor).contains(&hash.0.into());
        let dirty: BTreeSet<_> = touched.into_iter().flatten().filter(below).collect();
        Self {
            pg,
            dirty_at_first: dirty.len(),
            dirty,
            cursor,
            missing: BTreeMap::new(),
            chunk_bytes,
            outbox: Vec::new(),
        }
    }

    /// Whether some of the group must be compared whole, and not only where it was written.
    pub fn needs_scan(&self) -> bool {
        self.cursor <= u64::from(self.pg.hashes().end().0)
    }

    /// What to survey next. Empty when no hash is unknown.
    pub fn unknown(&self) -> Vec<RangeInclusive<NameHash>> {
        let last = *self.pg.hashes().end();
        match self.dirty.is_empty() {
            false => self.dirty.iter().take(ITEMS_MAX).map(|hash| *hash..=*hash).collect(),
            true if self.needs_scan() => vec![NameHash(self.cursor as u32)..=last],
            true => Vec::new(),
        }
    }

    /// The chunks to read next. Objects that are under way come first.
    pub fn wanted(&self) -> Vec<(ObjectName, Place)> {
        let mut bytes = 0;
        let fits = |(_, missing): &(&ObjectName, &Missing)| {
            bytes += missing.weight;
            bytes - missing.weight < STEP_BYTES
        };
        let some = self.missing.iter().take(STEP_OBJECTS).take_while(fits);
        some.map(|(object, missing)| (object.clone(), missing.place.clone().unwrap_or_default()))
            .collect()
    }

    /// What the learner may note once it has the outbox, with all writes up to `committed` taken.
    pub fn progress(&self, committed: Index) -> Option<Progress> {
        let is_level = self.dirty.is_empty() && self.missing.is_empty();
        is_level.then_some(Progress { cursor: self.cursor, base: committed.0 })
    }

    pub fn permille(&self) -> u16 {
        let (start, width) = (u64::from(self.pg.start.0), 1u64 << (32 - self.pg.depth));
        let scanned = (self.cursor - start) * 1000 / width;
        let pending = (self.dirty.len() as u64 * 1000).checked_div(self.dirty_at_first as u64);
        scanned.min(1000 - pending.unwrap_or(0)) as u16
    }

    /// Takes committed writes, in order.
    pub fn forward(&mut self, writes: Vec<(Index, Parcel)>) {
        for (_, mut parcel) in writes {
            self.divert(&mut parcel);
            match self.missing.get(&parcel.object) {
                Some(Missing { place: Some(_), .. }) => self.outbox.push(unfinished(parcel)),
                None if self.is_known(parcel.object.name_hash()) => self.outbox.push(parcel),
                _ => {}
            }
        }
    }

    /// Marks as missing, from their start, the states that a write shares from a missing one, or
    /// shares into one. Returns them.
    fn divert(&mut self, parcel: &mut Parcel) -> Vec<ObjectName> {
        let (object, source) = (&parcel.object, Edit::source(&parcel.edits[0]));
        let mut diverted = Vec::new();
        if self.missing.is_empty() {
            return diverted;
        }
        let mut miss = |target: ObjectName, source: &ObjectName, stat: Option<Stat>| {
            let is_lacking =
                self.missing.contains_key(source) || self.missing.contains_key(&target);
            if is_lacking {
                tracing::trace!(target: "rare", "a learner lacks a state that a write shares");
                let weight = chunk::weight(&stat.unwrap_or_default(), self.chunk_bytes);
                self.missing.insert(target.clone(), Missing { weight, place: None });
                diverted.push(target);
            }
            is_lacking
        };
        if let Some(source) = source {
            miss(object.clone(), &object.sibling(source), parcel.stat);
        }
        parcel.preserved.take_if(|it| miss(object.sibling(it.snapshot), object, it.stat));
        diverted
    }

    /// Whether this is still the next chunk of the object.
    pub fn awaits(&self, object: &ObjectName, place: &Place) -> bool {
        self.missing.get(object).is_some_and(|it| it.place.clone().unwrap_or_default() == *place)
    }

    /// Takes all sides' surveys of [`unknown`](Self::unknown), and every write since they began.
    pub fn compare(&mut self, own: Survey, learners: Vec<Survey>, meanwhile: Vec<(Index, Parcel)>) {
        let through = learners.iter().map(|survey| survey.through).fold(own.through, Ord::min);
        let (scans, parcels) = (self.dirty.is_empty(), meanwhile.iter().map(|(_, parcel)| parcel));
        let unknown = parcels.filter(|parcel| !self.is_known(parcel.object.name_hash()));
        let written: Vec<_> = unknown.flat_map(Parcel::states).collect();
        self.forward(meanwhile);
        match scans {
            true => self.cursor = u64::from(through.0) + 1,
            false => self.dirty.retain(|hash| *hash > through),
        }

        let differs = |(object, stat): &(&ObjectName, &Stat)| {
            learners.iter().any(|it| it.objects.get(object) != Some(stat))
        };
        let stale =
            own.objects.iter().filter(differs).map(|(object, stat)| (object.clone(), *stat));
        for (object, stat) in stale.chain(written) {
            if self.is_known(object.name_hash()) {
                self.missing.insert(
                    object,
                    Missing { weight: chunk::weight(&stat, self.chunk_bytes), place: None },
                );
            }
        }
        let count = learners.len();
        let held = learners.into_iter().flat_map(|survey| survey.objects.into_keys());
        for object in held.collect::<BTreeSet<_>>() {
            let is_gone = !own.objects.contains_key(&object) && !self.missing.contains_key(&object);
            if is_gone && self.is_known(object.name_hash()) {
                self.outbox.push(Parcel::deletion(object, count));
            }
        }
    }

    /// Takes chunks, and every write since their reads began. Each chunk goes to the learner at
    /// the place in the log at which it was read.
    pub fn absorb(
        &mut self,
        mut chunks: BTreeMap<ObjectName, Copied>,
        mut meanwhile: Vec<(Index, Parcel)>,
    ) {
        // What follows keeps the order of each state's writes, but not the order among siblings.
        for object in meanwhile.iter_mut().flat_map(|(_, parcel)| self.divert(parcel)) {
            chunks.remove(&object);
        }
        let mut read_at: BTreeMap<_, _> = chunks
            .iter()
            .map(|(object, chunk)| (object, chunk.stat.map(|stat| Index(stat.version.0))))
            .collect();
        // An object that was found absent is absent after its last deletion too.
        for (index, deletion) in meanwhile.iter().rev().filter(|(_, it)| it.stat.is_none()) {
            if let Some(read_at) = read_at.get_mut(&deletion.object) {
                read_at.get_or_insert(*index);
            }
        }
        let (before, after): (Vec<_>, Vec<_>) =
            meanwhile.into_iter().partition(|(index, parcel)| {
                Some(*index) <= read_at.get(&parcel.object).copied().flatten()
            });
        if !before.is_empty() {
            tracing::trace!(target: "rare", "an object is written while it is copied");
        }
        self.forward(before);
        for (object, Copied { stat, edits, next }) in chunks {
            let parcel =
                Parcel { object: object.clone(), stat, edits, preserved: None, existed: false };
            match (next, self.missing.get_mut(&object)) {
                (Some(next), Some(missing)) => {
                    tracing::trace!(target: "rare", "an object is copied in several chunks");
                    missing.place = Some(next);
                    self.outbox.push(unfinished(parcel));
                }
                _ => {
                    self.missing.remove(&object);
                    self.outbox.push(parcel);
                }
            }
        }
        self.forward(after);
    }

    fn is_known(&self, hash: NameHash) -> bool {
        u64::from(hash.0) < self.cursor && !self.dirty.contains(&hash)
    }
}

/// No write has index zero, so no later survey takes this for a whole object.
fn unfinished(mut parcel: Parcel) -> Parcel {
    parcel.stat.iter_mut().for_each(|stat| stat.version = Version(0));
    parcel
}

#[cfg(test)]
mod tests {
    use shoal_ops::SnapshotId;
    use shoal_pg::Sibling;
    use shoal_placement::{Generation, PoolId};

    use super::*;

    fn state(snapshot: u64) -> ObjectName {
        ObjectName::new("", "a").sibling(SnapshotId(snapshot))
    }

    fn stat(version: u64) -> Stat {
        Stat { version: Version(version), ..Stat::default() }
    }

    /// The object has one preserved state, and the learner lacks one of the two.
    fn lacking(lacked: u64) -> Backlog {
        let pg = PgId { pool: PoolId(1), generation: Generation(0), start: NameHash(0), depth: 0 };
        let survey = |states: &[u64]| Survey {
            objects: states.iter().map(|it| (state(*it), stat(1))).collect(),
            through: NameHash(u32::MAX),
        };
        let mut backlog = Backlog::new(pg, 0, None::<std::iter::Empty<_>>, 1 << 20);
        backlog.compare(survey(&[0, 1]), vec![survey(&[1 - lacked])], Vec::new());
        backlog
    }

    fn write(edit: Edit, preserved: Option<u64>) -> Vec<(Index, Parcel)> {
        let preserved =
            preserved.map(|it| Sibling { snapshot: SnapshotId(it), stat: Some(stat(5)) });
        vec![(
            Index(5),
            Parcel {
                object: state(0),
                stat: Some(stat(5)),
                edits: vec![vec![edit]],
                preserved,
                existed: true,
            },
        )]
    }

    fn whole(snapshot: u64, version: u64) -> BTreeMap<ObjectName, Copied> {
        [(state(snapshot), Copied { stat: Some(stat(version)), edits: vec![vec![]], next: None })]
            .into()
    }

    fn wanted(backlog: &Backlog) -> Vec<u64> {
        backlog.wanted().iter().map(|(object, _)| object.snapshot.0).collect()
    }

    #[test]
    fn a_scan_is_needed_unless_the_history_reaches_and_the_cursor_has_passed_the_group() {
        let start = NameHash(1 << 30);
        let pg = PgId { pool: PoolId(1), generation: Generation(0), start, depth: 2 };
        let needs_scan = |cursor: u64, touched: Option<NameHash>| {
            Backlog::new(pg, cursor, touched.map(std::iter::once), 1 << 20).needs_scan()
        };
        for cursor in [0, 1 << 30, (1 << 31) - 1] {
            assert!(needs_scan(cursor, Some(start)), "{cursor}");
        }
        // What a learner notes once it has been level, and what a returning member says.
        for cursor in [1 << 31, 1 << 32] {
            assert!(!needs_scan(cursor, Some(start)), "{cursor}");
            assert!(needs_scan(cursor, None), "{cursor}");
        }
    }

    #[test]
    fn a_step_takes_few_objects_that_have_many_small_pairs() {
        let pg = PgId { pool: PoolId(1), generation: Generation(0), start: NameHash(0), depth: 0 };
        let step = |pair_count: u64| {
            let stat = Stat { pair_count, pair_bytes: 32_000, ..stat(1) };
            let survey = |count: u64| Survey {
                objects: (0..count).map(|it| (state(it), stat)).collect(),
                through: NameHash(u32::MAX),
            };
            let mut backlog = Backlog::new(pg, 0, None::<std::iter::Empty<_>>, 1 << 20);
            backlog.compare(survey(100), vec![survey(0)], Vec::new());
            backlog.wanted().len()
        };
        assert_eq!((step(1), step(4000)), (100, 4));
    }

    #[test]
    fn a_learner_preserves_only_an_object_that_it_had_before_the_write() {
        let mut backlog = lacking(1);
        backlog.forward(write(Edit::Truncate(0), Some(2)));
        assert_eq!((wanted(&backlog), backlog.outbox[0].preserved.is_some()), (vec![1], true));

        // The chunk was read before the write, or after it.
        for version in [1, 5] {
            let mut backlog = lacking(0);
            backlog.absorb(whole(0, version), write(Edit::Truncate(0), Some(2)));
            assert_eq!(wanted(&backlog), [2]);
            assert!(backlog.outbox.iter().all(|parcel| parcel.preserved.is_none()));
        }
    }

    #[test]
    fn a_rollback_from_or_of_a_missing_state_has_the_object_copied_afresh() {
        for lacked in [0, 1] {
            let mut backlog = lacking(lacked);
            backlog.absorb(whole(lacked, 1), write(Edit::Share(SnapshotId(1)), None));
            assert_eq!(wanted(&backlog), [0]);
            assert!(backlog.outbox.iter().all(|parcel| parcel.object == state(1)));
        }
    }
}
