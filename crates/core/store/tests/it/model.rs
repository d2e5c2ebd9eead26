//! The states in which a crash may leave a shard, and the shards that it may leave of a split.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::rc::Rc;

use shoal_ops::Role;
use shoal_store::{Shard, ShardState, Ticket, View};

use crate::script::{History, Objects};

/// Entries are counted from the base of the history.
#[derive(Default)]
pub struct Model {
    pub now: History,
    pub committed: usize,
    /// The entries that may be committed, and those whose commits no crash may undo.
    pub durable: usize,
    pub checkpointed: usize,
    /// The state after the last durable submission and each later one, with its life.
    possible: VecDeque<(Ticket, usize, History)>,
    /// For each life that a removal, an erasure or a reset ended, how far it may be found committed.
    ended: Vec<RangeInclusive<usize>>,
}

impl Model {
    pub fn new(now: History, committed: usize) -> Self {
        let mut model =
            Self { now, committed, durable: committed, checkpointed: committed, ..Self::default() };
        model.submitted(Ticket(0));
        model
    }

    pub fn submitted(&mut self, ticket: Ticket) {
        // The tickets made up for several removals in a row may have run ahead of the store's.
        self.possible.iter_mut().for_each(|(earlier, ..)| *earlier = ticket.min(*earlier));
        self.possible.push_back((ticket, self.ended.len(), self.now.clone()));
    }

    pub fn is_durable(&self) -> bool {
        self.possible.len() == 1
    }

    pub fn begin_life(&mut self, history: History, ticket: Ticket) {
        self.ended.push(self.checkpointed..=self.committed);
        (self.now, self.committed, self.durable, self.checkpointed) = (history, 0, 0, 0);
        self.submitted(ticket);
    }

    /// A removal has no ticket, and is durable with any that follows it.
    pub fn removed(&mut self) {
        let last = self.possible.back().unwrap().0;
        self.begin_life(History::default(), Ticket(last.0 + 1));
    }

    fn confirm(&mut self, ticket: Ticket) {
        while self.possible.get(1).is_some_and(|(next, ..)| *next <= ticket) {
            self.possible.pop_front();
        }
        let (_, life, history) = &self.possible[0];
        if *life == self.ended.len() {
            // A truncation may be on its way, and new entries behind it.
            let pairs = history.log.iter().zip(&self.now.log);
            self.durable = pairs.take_while(|(a, b)| Rc::ptr_eq(&a.0, &b.0)).count();
        }
    }

    /// Goes on from the state that the store was found in, if it is an allowed one.
    pub fn recovered(&self, found: &ShardState) -> Option<Self> {
        self.possible.iter().find_map(|(_, life, history)| {
            let committed = history.log.len().checked_sub(found.prepared.len())?;
            let living = self.checkpointed..=self.committed;
            let fits = self.ended.get(*life).unwrap_or(&living).contains(&committed)
                && history.promised == found.promised
                && history.note == found.note
                && history.id(committed) == found.committed
                && history.log[committed..].iter().map(|(entry, _)| entry).eq(&found.prepared);
            let durable = history.log.len();
            fits.then(|| Self { durable, ..Self::new(history.clone(), committed) })
        })
    }

    pub fn objects(&self, view: View) -> Rc<Objects> {
        self.now.objects(if view == View::Committed { self.committed } else { self.now.log.len() })
    }

    /// The objects and their bytes. An audit checks the counts of compression.
    pub fn usage(&self) -> (u64, u64) {
        let objects = self.objects(View::Committed);
        let current = objects.values().filter(|(stat, _)| stat.era.role == Role::Current);
        let bytes = current.map(|(stat, _)| stat.size + stat.pair_bytes).sum();
        (objects.len() as u64, bytes)
    }
}

#[derive(Default)]
pub struct Models {
    pub living: BTreeMap<Shard, Model>,
    /// Shards whose split is not known to be durable.
    parents: BTreeMap<Shard, Model>,
}

fn covers(parent: Shard, shard: Shard) -> bool {
    parent.pg.pool == shard.pg.pool
        && parent.pg.depth <= shard.pg.depth
        && parent.pg.hashes().contains(&shard.pg.start)
}

impl Models {
    pub fn of(&mut self, shard: Shard) -> &mut Model {
        self.living.get_mut(&shard).unwrap()
    }

    pub fn confirm(&mut self, news: Vec<(Shard, Ticket)>) {
        for (shard, ticket) in news {
            self.of(shard).confirm(ticket);
            self.parents.retain(|parent, _| !covers(*parent, shard));
        }
    }

    pub fn checkpointed(&mut self) {
        self.living.values_mut().for_each(|model| model.checkpointed = model.committed);
        self.parents.clear();
    }

    /// If the halves outlast a crash, so do all the commits of their parent.
    pub fn split(&mut self, shard: Shard) {
        let parent = self.living.remove(&shard).unwrap();
        for pg in shard.pg.halves() {
            let half = Model::new(parent.now.inherited_by(pg), parent.committed);
            self.living.insert(Shard { pg, ..shard }, half);
        }
        self.parents.insert(shard, parent);
    }

    /// Undoes the splits that a crash has undone.
    pub fn found(&mut self, shards: &[Shard]) {
        for (parent, model) in std::mem::take(&mut self.parents) {
            if shards.contains(&parent) {
                self.living.retain(|shard, _| !covers(parent, *shard));
                self.living.insert(parent, model);
            }
        }
        for shard in shards {
            assert!(self.living.contains_key(shard), "{shard:?} cannot exist");
        }
    }
}
