//! An entry that the primary must make for another OSD, from the pieces of k that hold it.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::log::Log;
use crate::{Entry, EntryId, Message, Seat};

/// What there is of one entry.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pieces {
    /// Every member that has it undecided.
    pub holders: Vec<Seat>,
    /// The shards of k of them.
    pub shards: Vec<(Seat, Rc<Entry>)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Gap {
    pub id: EntryId,
    holders: Vec<Seat>,
    pieces: BTreeMap<Seat, Option<Rc<Entry>>>,
}

impl Gap {
    /// The primary, which is `me`, has its own piece at hand.
    pub fn new(log: &Log, me: Seat, k: usize, id: EntryId, holders: Vec<Seat>) -> Self {
        let piece = |holder| (holder, log.entry(id.index).filter(|_| holder == me).cloned());
        Self { id, pieces: holders.iter().copied().take(k).map(piece).collect(), holders }
    }

    pub fn awaits(&self, holder: Seat) -> bool {
        matches!(self.pieces.get(&holder), Some(None))
    }

    pub fn fetch(&self, log: &mut Log, holder: Seat) {
        if self.awaits(holder) {
            log.send(holder, Message::Fetch(self.id.index));
        }
    }

    pub fn take(&mut self, holder: Seat, entry: &Rc<Entry>) {
        if let Some(piece) = self.pieces.get_mut(&holder).filter(|_| entry.id == self.id) {
            *piece = Some(entry.clone());
        }
    }

    pub fn is_whole(&self) -> bool {
        self.pieces.values().all(Option::is_some)
    }

    /// `None` until all have come.
    pub fn pieces(&self) -> Option<Pieces> {
        let shards = self.pieces.iter().map(|(seat, piece)| Some((*seat, piece.clone()?)));
        Some(Pieces { shards: shards.collect::<Option<_>>()?, holders: self.holders.clone() })
    }
}
