//! One group's state on this OSD: its term, its undecided entries, and its receipts.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io;
use std::rc::Rc;

use bytes::Bytes;
use shoal_pg::{Entry, EntryId, Index, Receipt, Receipts};
use shoal_placement::{Generation, NameHash, PgId, PoolId, Position, Term};

use crate::changes::{Block, Effect};
use crate::codec::{Put, Reader, damaged};
use crate::keys::{Lineage, ObjectKey};
use crate::record::Control;
use crate::split::Recount;

/// One group's log and objects on this OSD.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Shard {
    pub pg: PgId,
    pub position: Position,
}

impl Shard {
    pub(crate) fn encode(self, out: &mut Vec<u8>) {
        out.number(self.pg.pool.0);
        out.number(self.pg.generation.0);
        out.word(self.pg.start.0);
        out.extend([self.pg.depth, self.position.0]);
    }

    pub(crate) fn decode(reader: &mut Reader) -> io::Result<Self> {
        let (pool, generation) = (PoolId(reader.number()?), Generation(reader.number()?));
        let (start, [depth, position]) = (NameHash(reader.word()?), reader.array()?);
        if depth > 32 || start.0.trailing_zeros() < u32::from(32 - depth) {
            return Err(damaged("a group is no range of hashes"));
        }
        Ok(Self { pg: PgId { pool, generation, start, depth }, position: Position(position) })
    }
}

/// Numbers the submissions to a store, from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub u64);

/// What a shard's group needs in order to carry on after a restart.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ShardState {
    pub promised: Term,
    pub committed: EntryId,
    /// The entries after `committed`, in order.
    pub prepared: Vec<Rc<Entry>>,
    /// See [`Store::annotate`](crate::Store::annotate).
    pub note: Bytes,
}

/// A shard's committed objects, and their sizes and pairs as clients see them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ShardUsage {
    pub objects: u64,
    pub bytes: u64,
    /// The part of `bytes` that is holes, and takes no space. Under an erasure code, this shard's
    /// proportion of holes stands for the whole object's.
    pub hole_bytes: u64,
    /// What the compressed units take on this disk, and what their blocks would take otherwise.
    pub compressed_bytes: u64,
    pub uncompressed_bytes: u64,
}

impl ShardUsage {
    /// Follows one object from what it added before to what it adds now.
    pub(crate) fn change(&mut self, old: Self, new: Self) {
        *self = self.combine(new, u64::saturating_add).combine(old, u64::saturating_sub);
    }

    /// Applies `rule` to each pair of counts.
    pub(crate) fn combine(self, other: Self, rule: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            objects: rule(self.objects, other.objects),
            bytes: rule(self.bytes, other.bytes),
            hole_bytes: rule(self.hole_bytes, other.hole_bytes),
            compressed_bytes: rule(self.compressed_bytes, other.compressed_bytes),
            uncompressed_bytes: rule(self.uncompressed_bytes, other.uncompressed_bytes),
        }
    }

    pub(crate) fn encode(self, out: &mut Vec<u8>) {
        let Self { objects, bytes, hole_bytes, compressed_bytes, uncompressed_bytes } = self;
        for number in [objects, bytes, hole_bytes, compressed_bytes, uncompressed_bytes] {
            out.number(number);
        }
    }

    pub(crate) fn decode(reader: &mut Reader) -> io::Result<Self> {
        Ok(Self {
            objects: reader.number()?,
            bytes: reader.number()?,
            hole_bytes: reader.number()?,
            compressed_bytes: reader.number()?,
            uncompressed_bytes: reader.number()?,
        })
    }
}

#[derive(Clone)]
pub(crate) enum Operation {
    Prepare(Rc<Entry>),
    Control(Box<Control>),
}

/// An operation that is yet to be planned.
#[derive(Clone)]
pub(crate) struct Submission {
    pub ticket: Ticket,
    pub operation: Operation,
    pub key: Option<ObjectKey>,
    /// The memory that it is taken to hold.
    pub charge: usize,
}

/// Set once an entry's data is durable in its fresh extents.
pub(crate) type Landed = Rc<Cell<bool>>;

/// An entry that is planned and undecided.
pub(crate) struct Prepared {
    pub id: EntryId,
    pub receipt: Option<Receipt>,
    pub effect: Option<Effect>,
    /// Its record in the log, without the blocks.
    pub record: Bytes,
    /// The record's number, once the journal has it.
    pub number: Option<u64>,
    pub landed: Option<Landed>,
    pub ticket: Ticket,
    pub charge: usize,
}

impl Prepared {
    pub fn is_landing(&self) -> bool {
        self.landed.as_ref().is_some_and(|landed| !landed.get())
    }

    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.effect.iter().flat_map(Effect::logged_blocks).map(|(_, block)| block)
    }
}

pub(crate) struct ShardLog {
    pub lineage: Lineage,
    pub promised: Term,
    pub committed: EntryId,
    pub usage: ShardUsage,
    /// Set while `usage` is only an estimate, after a split.
    pub recount: Option<Recount>,
    pub receipts: Receipts,
    pub note: Bytes,
    pub prepared: VecDeque<Prepared>,
    /// The first stays here while it is being planned. A planner runs exactly while there is one.
    pub waiting: VecDeque<Submission>,
    /// Whether the tree's copy is out of date.
    pub is_dirty: bool,
}

impl ShardLog {
    pub fn new(lineage: Lineage) -> Self {
        Self {
            lineage,
            promised: Term::default(),
            committed: EntryId::default(),
            usage: ShardUsage::default(),
            recount: None,
            receipts: Receipts::default(),
            note: Bytes::new(),
            prepared: VecDeque::new(),
            waiting: VecDeque::new(),
            is_dirty: true,
        }
    }

    /// The index that the next planned entry must have.
    pub fn next_index(&self) -> Index {
        self.prepared.back().map_or(self.committed, |last| last.id).index.next()
    }

    /// How many of the prepared entries the journal has. They are always the first.
    pub fn logged(&self) -> usize {
        self.prepared.partition_point(|entry| entry.number.is_some())
    }

    /// The planned entries that touch an object, oldest first.
    pub fn touching<'a>(
        &'a self,
        key: &'a ObjectKey,
    ) -> impl DoubleEndedIterator<Item = (&'a Prepared, &'a Effect)> {
        self.touching_akin(key).filter(move |(_, effect)| effect.key == *key)
    }

    /// The same for an object and all its siblings.
    pub fn touching_akin<'a>(
        &'a self,
        key: &'a ObjectKey,
    ) -> impl DoubleEndedIterator<Item = (&'a Prepared, &'a Effect)> {
        let effects =
            self.prepared.iter().filter_map(|entry| Some((entry, entry.effect.as_ref()?)));
        let akin = effects.filter(move |(_, effect)| effect.key.is_akin(key));
        akin.flat_map(|(entry, effect)| effect.parts().map(move |part| (entry, part)))
    }

    /// The last unplanned submission that could change the prepared state of an object or a sibling.
    pub fn last_waiting(&self, key: &ObjectKey) -> Option<Ticket> {
        let matters = |submission: &&Submission| {
            submission.key.as_ref().is_some_and(|other| other.is_akin(key))
                || matches!(&submission.operation, Operation::Control(control) if matches!(**control, Control::Truncate(_)))
        };
        self.waiting.iter().rfind(matters).map(|submission| submission.ticket)
    }

    pub fn encode(&self) -> Vec<u8> {
        let Self { lineage, promised, committed: EntryId { term, index }, usage, .. } = self;
        let mut out = Vec::new();
        for number in [lineage.0, promised.0, term.0, index.0] {
            out.number(number);
        }
        usage.encode(&mut out);
        out.blob(&self.receipts.encode());
        out.blob(&self.note);
        out.number(self.recount.is_some());
        out
    }

    pub fn decode(encoded: &[u8]) -> io::Result<Self> {
        let mut reader = Reader(encoded);
        let lineage = Lineage(reader.counter()?);
        Ok(Self {
            promised: Term(reader.number()?),
            committed: EntryId { term: Term(reader.number()?), index: Index(reader.counter()?) },
            usage: ShardUsage::decode(&mut reader)?,
            receipts: Receipts::decode(reader.blob()?).map_err(|error| damaged(error.0))?,
            note: reader.owned()?,
            recount: (reader.number::<u64>()? != 0).then(Recount::default),
            is_dirty: false,
            ..Self::new(lineage)
        })
    }
}
