//! The committed writes that a learner has yet to be sent.

use std::rc::Rc;

use shoal_ops::Edit;
use shoal_pg::{Entry, Update};

use crate::replica::Replica;

/// Beyond this, the group's writes wait for the learner.
const QUEUED_BYTES_MAX: usize = 16 << 20;

#[derive(Default)]
pub(crate) struct Tap {
    entries: Vec<Rc<Entry>>,
    bytes: usize,
    /// Writes wait while the learner is brought level with the log.
    is_shut: bool,
}

impl Tap {
    /// `entry` has an update.
    pub fn push(&mut self, entry: Rc<Entry>) {
        self.bytes += entry.update.as_ref().map_or(0, weight);
        self.entries.push(entry);
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn take(&mut self) -> Vec<Rc<Entry>> {
        self.bytes = 0;
        std::mem::take(&mut self.entries)
    }

    pub fn shut(&mut self) {
        self.is_shut = true;
    }
}

impl Replica {
    /// False while a learner holds writes back.
    pub fn admits_writes(&self) -> bool {
        self.tap.as_ref().is_none_or(|tap| !tap.is_shut && tap.bytes < QUEUED_BYTES_MAX)
    }
}

/// About how much memory an update takes.
pub(super) fn weight(update: &Update) -> usize {
    let of_edit = |edit: &Edit| match edit {
        Edit::Write { data, .. } => data.len(),
        Edit::SetPair { key, value } | Edit::SetAttribute { name: key, value } => {
            key.len() + value.len()
        }
        Edit::RemovePair(key) | Edit::RemoveAttribute(key) => key.len(),
        _ => 0,
    };
    256 + update.object.name.len()
        + update.edits.iter().map(|edit| 64 + of_edit(edit)).sum::<usize>()
}
