//! One member's log: its undecided tail, and how much of it the disk has confirmed.

use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;

use shoal_ops::ObjectName;
use shoal_placement::{OsdId, PgId, Term};

use crate::{Entry, EntryId, Index, Message, Output, Remark, Report, Seat};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Log {
    promised: Term,
    committed: EntryId,
    /// The entries after `committed`.
    prepared: VecDeque<Rc<Entry>>,
    durable: Index,
    /// Writes that the store has not confirmed, oldest first: an entry's index, or `None` for a
    /// promise or a truncation.
    unconfirmed: VecDeque<Option<Index>>,
    /// How many of `unconfirmed` are `None`.
    barriers: usize,
    /// Whether every lease that could be in the way of the promised term has ended.
    leases_ended: bool,
    /// False while a learner is being filled. The entries are then its own, not the group's.
    is_whole: bool,
    /// The learners that entries of the promised term have named.
    named: Vec<OsdId>,
    /// The first entry that this member disputes. It acknowledges nothing until its log is next cut.
    pub disputed: Option<Index>,
    /// The objects whose writes this primary has dropped as disputed, until they are repaired.
    pub contested: BTreeSet<ObjectName>,
    pub outputs: VecDeque<Output>,
}

impl Log {
    pub fn new(promised: Term, committed: EntryId, prepared: Vec<Rc<Entry>>) -> Self {
        let indexes = prepared.iter().map(|entry| entry.id.index.0);
        assert!(indexes.eq((committed.index.0 + 1..).take(prepared.len())), "a log has a gap");
        Self {
            promised,
            committed,
            durable: Index(committed.index.0 + prepared.len() as u64),
            prepared: prepared.into(),
            unconfirmed: VecDeque::new(),
            barriers: 0,
            leases_ended: false,
            is_whole: true,
            named: Vec::new(),
            disputed: None,
            contested: BTreeSet::new(),
            outputs: VecDeque::new(),
        }
    }

    pub fn promised(&self) -> Term {
        self.promised
    }

    pub fn committed(&self) -> Index {
        self.committed.index
    }

    pub fn committed_id(&self) -> EntryId {
        self.committed
    }

    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    pub fn set_incomplete(&mut self) {
        self.is_whole = false;
    }

    pub fn named(&self) -> &[OsdId] {
        &self.named
    }

    pub fn inherited_by(&self, half: PgId) -> Self {
        assert!(self.outputs.is_empty() && self.is_durable());
        let prepared = self.prepared.iter().map(|entry| entry.inherited_by(half)).collect();
        let mut log = Self { prepared, ..self.clone() };
        // Nothing is committed in a half until the split itself is durable.
        log.barrier(Output::Promise(log.promised));
        log
    }

    pub fn last(&self) -> Index {
        Index(self.committed.index.0 + self.prepared.len() as u64)
    }

    pub fn prepared(&self) -> &VecDeque<Rc<Entry>> {
        &self.prepared
    }

    pub fn entry(&self, index: Index) -> Option<&Rc<Entry>> {
        self.prepared.get(index.0.checked_sub(self.committed.index.0 + 1)? as usize)
    }

    /// How far the log is durable. `None` while a crash could bring back a dropped tail.
    pub fn durable(&self) -> Option<Index> {
        (self.barriers == 0).then_some(self.durable)
    }

    pub fn is_durable(&self) -> bool {
        self.unconfirmed.is_empty()
    }

    /// Whether the term may begin here: everything is durable, and no lease is in the way.
    pub fn is_ready(&self) -> bool {
        self.is_durable() && self.leases_ended
    }

    /// `None` unless the copy is whole.
    pub fn report(&self) -> Option<Report> {
        self.is_whole.then(|| Report {
            committed: self.committed,
            prepared: self.prepared.iter().map(|entry| entry.id.term).collect(),
            disputed: self.disputed,
        })
    }

    pub fn send(&mut self, to: Seat, message: Message) {
        self.outputs.push_back(Output::Send { to, term: self.promised, message });
    }

    pub fn promise(&mut self, term: Term) {
        self.leases_ended = false;
        self.named.clear();
        self.promised = term;
        self.barrier(Output::Promise(term));
    }

    pub fn end_leases(&mut self) {
        self.leases_ended = true;
    }

    pub fn append(&mut self, entry: Rc<Entry>) {
        assert_eq!(entry.id.index, self.last().next());
        if let Some(Remark::Learner(osd)) = entry.remark
            && entry.id.term == self.promised
        {
            self.named.push(osd);
        }
        self.unconfirmed.push_back(Some(entry.id.index));
        self.prepared.push_back(entry.clone());
        self.outputs.push_back(Output::Prepare(entry));
    }

    /// Only a durable log is cut, so none of the dropped entries is still on its way to the disk.
    pub fn truncate(&mut self, keep: Index) {
        assert!(keep >= self.committed.index && self.unconfirmed.is_empty());
        // If the entry is kept, some member has committed it.
        self.disputed = None;
        if keep < self.last() {
            self.prepared.truncate((keep.0 - self.committed.index.0) as usize);
            self.durable = keep;
            self.barrier(Output::Truncate(keep));
        }
    }

    /// Commits as far towards `index` as this member's own disk allows.
    pub fn commit(&mut self, index: Index) {
        while self.committed.index < index.min(self.durable) {
            let entry = self.prepared.pop_front().expect("a durable entry is in the log");
            self.committed = entry.id;
            self.outputs.push_back(Output::Commit(entry));
        }
    }

    pub fn confirm(&mut self, writes: usize) {
        for write in self.unconfirmed.drain(..writes) {
            match write {
                Some(index) => self.durable = index,
                None => self.barriers -= 1,
            }
        }
    }

    fn barrier(&mut self, write: Output) {
        self.barriers += 1;
        self.unconfirmed.push_back(None);
        self.outputs.push_back(write);
    }
}
