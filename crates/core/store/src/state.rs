//! All that a store holds in memory, and the steps that both running and replaying take on it.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use shoal_pg::{EntryId, Index};
use shoal_placement::PoolId;

use crate::changes::Layer;
use crate::head::Head;
use crate::journal::Journal;
use crate::keys::Lineage;
use crate::record::Control;
use crate::shard::{Prepared, ShardLog};
use crate::space::Space;
use crate::supply::Growth;
use crate::{Fatal, Shard, Ticket};

/// How far checkpoints have come, and what the next must do.
#[derive(Default)]
pub(crate) struct Checkpoints {
    pub begun: u64,
    pub finished: u64,
    pub is_requested: bool,
    /// Whether there is anything for one to do.
    pub is_dirty: bool,
    /// Whether the tree may hold dead objects or shards.
    pub has_garbage: bool,
    /// The record numbers of the undecided entries that the tree holds, and their shards.
    pub saved: BTreeSet<(u64, Shard)>,
}

pub(crate) struct State {
    pub shards: BTreeMap<Shard, ShardLog>,
    pub active: Layer,
    /// The layer of the checkpoint under way.
    pub frozen: Option<Rc<Layer>>,
    pub journal: Journal,
    pub space: Space,
    pub growth: Growth,
    pub checkpoints: Checkpoints,
    /// The source of object ids and lineages.
    pub next_id: u64,
    pub last_ticket: Ticket,
    /// Tickets that are durable and not yet reported.
    pub durable: Vec<(Shard, Ticket)>,
    /// See [`Store::take_disputes`](crate::Store::take_disputes).
    pub disputes: Vec<(Shard, EntryId)>,
    /// The memory of entries from their submission until they are durable, and until they are decided.
    pub unlogged_bytes: usize,
    pub undecided_bytes: usize,
    pub compressed_pools: BTreeSet<PoolId>,
    pub stopped: Option<Fatal>,
}

impl State {
    pub fn new(journal: Journal, space: Space, growth: Growth, next_id: u64) -> Self {
        Self {
            shards: BTreeMap::new(),
            active: Layer::default(),
            frozen: None,
            journal,
            space,
            growth,
            checkpoints: Checkpoints::default(),
            next_id,
            last_ticket: Ticket::default(),
            durable: Vec::new(),
            disputes: Vec::new(),
            unlogged_bytes: 0,
            undecided_bytes: 0,
            compressed_pools: BTreeSet::new(),
            stopped: None,
        }
    }

    pub fn new_id(&mut self) -> u64 {
        self.next_id += 1;
        self.next_id - 1
    }

    /// The shard, unless it has been removed since it had this lineage.
    pub fn living(&mut self, shard: Shard, lineage: Lineage) -> Option<&mut ShardLog> {
        self.shards.get_mut(&shard).filter(|log| log.lineage == lineage)
    }

    /// The layers, newest first.
    pub fn layers(&self) -> impl DoubleEndedIterator<Item = &Layer> {
        std::iter::once(&self.active).chain(self.frozen.as_deref())
    }

    pub fn dirty_bytes(&self) -> usize {
        self.layers().map(|layer| layer.memory_bytes).sum()
    }

    /// The shard must exist, unless this creates it.
    pub fn control(&mut self, shard: Shard, control: Control) {
        if matches!(control, Control::Erase(..)) && self.shards.contains_key(&shard) {
            self.control(shard, Control::Remove);
        }
        if let Control::Create(lineage) | Control::Erase(lineage, _) = control {
            self.next_id = self.next_id.max(lineage.0 + 1);
            self.shards.insert(shard, ShardLog::new(lineage));
        }
        let log = self.shards.get_mut(&shard).expect("the shard exists");
        match control {
            Control::Create(_) => {}
            Control::Promise(term) => (log.promised, log.is_dirty) = (term, true),
            Control::Truncate(keep) => {
                let kept = log.prepared.partition_point(|entry| entry.id.index <= keep);
                log.prepared.split_off(kept).into_iter().for_each(|entry| self.abandon(entry));
            }
            Control::Note(note) | Control::Erase(_, note) => {
                (log.note, log.is_dirty) = (note, true)
            }
            Control::Reset { committed, receipts, note } => {
                assert!(log.prepared.is_empty(), "a shard is reset with undecided entries");
                (log.committed, log.receipts, log.note, log.is_dirty) =
                    (committed, receipts, note, true);
            }
            Control::Split => self.split(shard),
            Control::Remove => {
                let log = self.shards.remove(&shard).expect("the shard exists");
                let waiting_bytes: usize = log.waiting.iter().map(|waiting| waiting.charge).sum();
                self.unlogged_bytes -= waiting_bytes;
                self.undecided_bytes -= waiting_bytes;
                log.prepared.into_iter().for_each(|entry| self.abandon(entry));
                self.active.dead_shards.push((shard, log.lineage));
            }
        }
    }

    fn abandon(&mut self, entry: Prepared) {
        self.undecided_bytes -= entry.charge;
        if entry.number.is_none() {
            self.unlogged_bytes -= entry.charge;
        }
        // Extents that are still being written are given up when that ends.
        if let Some(effect) = entry.effect.as_ref().filter(|_| !entry.is_landing()) {
            self.active.abandoned.append(&effect.taken);
        }
    }

    /// Applies the logged entries up to `index`. Returns the shard's lineage if there were any.
    pub fn commit(&mut self, shard: Shard, index: Index) -> Option<Lineage> {
        let log = self.shards.get_mut(&shard).filter(|log| log.committed.index < index)?;
        while log.committed.index < index {
            let entry = log.prepared.pop_front().filter(|entry| entry.number.is_some());
            let entry = entry.expect("only durable entries are committed");
            log.committed = entry.id;
            self.undecided_bytes -= entry.charge;
            if let Some(receipt) = entry.receipt {
                log.receipts.record(receipt);
            }
            let Some(mut effect) = entry.effect else { continue };
            for mut effect in effect.sibling.take().map(|it| *it).into_iter().chain([effect]) {
                effect.renew_loan(&self.active, self.frozen.as_deref());
                let old = effect.old_usage;
                let new = effect.changes.head.as_ref().map(Head::usage).unwrap_or_default();
                log.usage.change(old, new);
                if let Some(recount) = &mut log.recount {
                    recount.note_change(&effect.key, old, new);
                }
                self.active.apply(effect);
            }
        }
        log.is_dirty = true;
        Some(log.lineage)
    }
}
