//! The committed writes that a feed's learners have yet to be sent.

use shoal_ops::{Edit, ObjectName, Stat};
use shoal_pg::{Base, Index, Sibling, Update};
use shoal_placement::Position;

use crate::replica::Replica;
use crate::shards::Shares;

/// Beyond this, the group's writes wait for the learners.
const QUEUED_BYTES_MAX: usize = 16 << 20;

/// Whom a feed fills.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Audience {
    Learner(Position),
    /// One OSD for each position of the group's next layout.
    Heirs,
}

/// A change to one object, for all of a feed's learners.
pub(super) struct Parcel {
    pub object: ObjectName,
    pub stat: Option<Stat>,
    /// One list for each learner.
    pub edits: Vec<Vec<Edit>>,
    /// The state that is first preserved of the object.
    pub preserved: Option<Sibling>,
    /// Whether the primary found the object. A write is forwarded only to learners that should have it.
    pub existed: bool,
}

pub(crate) struct Tap {
    audience: Audience,
    writes: Vec<(Index, Parcel)>,
    bytes: usize,
    /// Writes wait while the learners are brought level with the log.
    is_shut: bool,
}

impl Parcel {
    pub fn deletion(object: ObjectName, learners: usize) -> Self {
        Self {
            object,
            stat: None,
            edits: vec![vec![Edit::Delete]; learners],
            preserved: None,
            existed: false,
        }
    }

    /// The name and summary of each state that it writes.
    pub fn states(&self) -> impl Iterator<Item = (ObjectName, Stat)> + use<> {
        let sibling = self.preserved.map(|it| (self.object.sibling(it.snapshot), it.stat));
        let states = sibling.into_iter().chain([(self.object.clone(), self.stat)]);
        states.map(|(name, stat)| (name, stat.unwrap_or_default()))
    }

    pub fn weight(&self) -> usize {
        self.edits.iter().map(|edits| weight_of(&self.object, edits)).sum()
    }
}

impl Tap {
    pub(super) fn new(audience: Audience) -> Self {
        Self { audience, writes: Vec::new(), bytes: 0, is_shut: false }
    }

    /// `own` is what the write did to the primary's shard.
    pub fn push(&mut self, index: Index, own: &Update, mut shares: Shares) {
        let edits = match self.audience {
            Audience::Heirs => shares.heirs,
            Audience::Learner(_) if shares.members.is_empty() => vec![own.edits.clone()],
            Audience::Learner(position) => vec![shares.members.swap_remove(position.0.into())],
        };
        let mut preserved = own.sibling;
        if let Some(forgotten) = preserved.take_if(|sibling| sibling.stat.is_none()) {
            let object = own.object.sibling(forgotten.snapshot);
            self.writes.push((index, Parcel::deletion(object, edits.len())));
        }
        let parcel = Parcel {
            object: own.object.clone(),
            stat: own.stat,
            edits,
            preserved,
            existed: matches!(own.base, Base::Present | Base::At(_)),
        };
        self.bytes += parcel.weight();
        self.writes.push((index, parcel));
    }

    pub fn is_empty(&self) -> bool {
        self.writes.is_empty()
    }

    pub(super) fn take(&mut self) -> Vec<(Index, Parcel)> {
        self.bytes = 0;
        std::mem::take(&mut self.writes)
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
    weight_of(&update.object, &update.edits)
}

pub(super) fn weight_of(object: &ObjectName, edits: &[Edit]) -> usize {
    let of_edit = |edit: &Edit| match edit {
        Edit::Write { data, .. } => data.len(),
        Edit::SetPair { key, value } | Edit::SetAttribute { name: key, value } => {
            key.len() + value.len()
        }
        Edit::RemovePair(key) | Edit::RemoveAttribute(key) => key.len(),
        _ => 0,
    };
    256 + object.name.len() + edits.iter().map(|edit| 64 + of_edit(edit)).sum::<usize>()
}
