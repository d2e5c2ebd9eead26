//! One entry of a group's log, as one member holds it.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::rc::Rc;

use bytes::Bytes;
use shoal_ops::codec::{EncodedStat, Malformed, Operation, decode_all, encode_all};
use shoal_ops::{Edit, ObjectName, Refusal, SnapshotId, Stat, Version, limits};
use shoal_placement::{OsdId, PgId, Term};

use crate::receipts::{EncodedReceipt, Receipt};

/// No object has more pairs, or bytes of them, and sums of such figures do not overflow.
const PAIR_FIGURE_MAX: u64 = 1 << 48;

/// A place in a group's log. The first entry is at 1; 0 stands before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Index(pub u64);

impl Index {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl fmt::Display for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Names one write for good: a term has one primary, which gives out each index once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EntryId {
    pub term: Term,
    pub index: Index,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    pub id: EntryId,
    /// The client's request and its outcome.
    pub receipt: Option<Receipt>,
    /// `None` when the entry changes no object on this member.
    pub update: Option<Update>,
    pub remark: Option<Remark>,
}

/// What the primary tells the other members about the group itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Remark {
    /// This OSD may become a member in the next term, so reads need its lease from now on.
    Learner(OsdId),
    /// What scrubs and repairs have found so far, in the OSD's encoding.
    Findings(Bytes),
}

/// What an entry does to one member's shard of one object.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Update {
    pub object: ObjectName,
    /// What is done first to a sibling of the object. It is the same on every member.
    pub sibling: Option<Sibling>,
    pub base: Base,
    /// The whole object afterwards, as the primary worked it out. `None` when it is deleted, and
    /// then the last edit is [`Edit::Delete`].
    pub stat: Option<Stat>,
    /// Offsets are within the shard. For copies, the shard is the object.
    pub edits: Vec<Edit>,
}

/// What a member should hold of an update's object beforehand. A tombstone counts as an object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Base {
    /// As for recovery's chunks, and repairs.
    #[default]
    Any,
    /// As for a write that is forwarded to a learner, whose copy may be unfinished.
    Present,
    Absent,
    At(Version),
}

impl Base {
    /// Whether a member that has `held` is behind the primary, level with it, or ahead of it.
    pub fn fit(self, held: Option<Version>) -> Ordering {
        match self {
            Self::Any => Ordering::Equal,
            Self::Present => held.map_or(Ordering::Less, |_| Ordering::Equal),
            Self::Absent => held.map_or(Ordering::Equal, |_| Ordering::Greater),
            Self::At(version) => held.cmp(&Some(version)),
        }
    }
}

impl Update {
    /// Refuses what no primary makes. A store stops at such an update, with all its groups.
    pub fn check(&self) -> Result<(), Refusal> {
        limits::check_name(&self.object)?;
        let misfit = |what: &str| Err(Refusal::Invalid(format!("the update {what}")));
        let is_other = |id: SnapshotId| id != SnapshotId::NONE && id != self.object.snapshot;
        if self.sibling.is_some_and(|sibling| !is_other(sibling.snapshot)) {
            return misfit("has a sibling that is not a preserved state");
        }
        self.edits.iter().try_for_each(|edit| match edit {
            Edit::Write { offset, data } => limits::check_extent(*offset, data.len() as u64),
            Edit::Zero { offset, length } | Edit::Lose { offset, length } => {
                limits::check_extent(*offset, *length)
            }
            Edit::Truncate(size) => limits::check_extent(0, *size),
            Edit::SetPair { key, .. } | Edit::RemovePair(key) => {
                limits::at_most("a key's length", key.len(), limits::KEY_BYTES_MAX)
            }
            Edit::SetAttribute { .. } | Edit::RemoveAttribute(_) | Edit::Delete => Ok(()),
            Edit::Share(source) => {
                let is_sound = self.edits.len() == 1
                    && self.stat.is_some()
                    && is_other(*source)
                    && self.sibling.is_none_or(|sibling| sibling.snapshot != *source);
                if is_sound { Ok(()) } else { misfit("shares from what it may not") }
            }
        })
    }
}

/// A preserved state that an update makes from its object as it was before, or deletes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sibling {
    pub snapshot: SnapshotId,
    /// `None` deletes it.
    pub stat: Option<Stat>,
}

impl Sibling {
    /// The same, as an update of its own.
    pub fn update(self, object: &ObjectName) -> Update {
        let edit = self.stat.map_or(Edit::Delete, |_| Edit::Share(object.snapshot));
        let object = object.sibling(self.snapshot);
        Update { object, sibling: None, base: Base::Any, stat: self.stat, edits: vec![edit] }
    }
}

/// An [`Entry`] without its data, which goes beside it.
#[derive(Clone, PartialEq, prost::Message)]
pub struct EncodedEntry {
    #[prost(uint64, tag = "1")]
    term: u64,
    #[prost(uint64, tag = "2")]
    index: u64,
    #[prost(message, optional, tag = "3")]
    receipt: Option<EncodedReceipt>,
    #[prost(message, optional, tag = "4")]
    update: Option<EncodedUpdate>,
    #[prost(uint32, optional, tag = "5")]
    learner: Option<u32>,
    #[prost(bytes = "bytes", optional, tag = "6")]
    findings: Option<Bytes>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct EncodedUpdate {
    #[prost(bytes = "bytes", tag = "1")]
    namespace: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    name: Bytes,
    #[prost(uint64, tag = "3")]
    snapshot: u64,
    #[prost(message, optional, tag = "4")]
    stat: Option<EncodedStat>,
    #[prost(message, repeated, tag = "5")]
    edits: Vec<Operation>,
    #[prost(uint64, optional, tag = "6")]
    sibling: Option<u64>,
    #[prost(message, optional, tag = "7")]
    sibling_stat: Option<EncodedStat>,
    #[prost(bool, tag = "8")]
    existed: bool,
    /// Zero if the object was absent.
    #[prost(uint64, optional, tag = "9")]
    base: Option<u64>,
}

/// Equal entries have equal ids.
impl Hash for Entry {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

impl Entry {
    /// The entry as one half of a split group inherits it: with the update only if its object
    /// lies in that half. So each half decides the fate of its own writes.
    pub fn inherited_by(self: &Rc<Self>, half: PgId) -> Rc<Self> {
        match &self.update {
            Some(update) if !half.hashes().contains(&update.object.name_hash()) => {
                Rc::new(Self { update: None, ..Self::clone(self) })
            }
            _ => self.clone(),
        }
    }

    /// The entry as another copy should hold it. An update without a receipt repairs one member,
    /// and is not for the others.
    pub fn for_another(self: &Rc<Self>) -> Rc<Self> {
        match self.receipt {
            None => Rc::new(Self { update: None, ..Self::clone(self) }),
            Some(_) => self.clone(),
        }
    }

    /// Refuses a peer's entry whose object is not of `pg`, or is larger than any can be.
    pub fn check_for(&self, pg: PgId) -> Result<(), Malformed> {
        let Some(Update { object, stat, sibling, .. }) = &self.update else { return Ok(()) };
        if !pg.hashes().contains(&object.name_hash()) {
            return Err(Malformed(format!("{object} is not of group {pg}")));
        }
        let is_too_large = |stat: Stat| {
            stat.size > limits::OBJECT_BYTES_MAX
                || stat.pair_count.max(stat.pair_bytes) > PAIR_FIGURE_MAX
        };
        if [*stat, sibling.and_then(|it| it.stat)].into_iter().flatten().any(is_too_large) {
            return Err(Malformed(format!("{object} is larger than an object can be")));
        }
        Ok(())
    }

    /// Adds the data of each [`Edit::Write`] to `pieces`, in order.
    pub fn encode(&self, pieces: &mut impl Extend<Bytes>) -> EncodedEntry {
        let (learner, findings) = match &self.remark {
            None => (None, None),
            Some(Remark::Learner(osd)) => (Some(osd.0), None),
            Some(Remark::Findings(findings)) => (None, Some(findings.clone())),
        };
        EncodedEntry {
            learner,
            findings,
            term: self.id.term.0,
            index: self.id.index.0,
            receipt: self.receipt.as_ref().map(Into::into),
            update: self.update.as_ref().map(|update| EncodedUpdate {
                namespace: update.object.namespace.clone(),
                name: update.object.name.clone(),
                snapshot: update.object.snapshot.0,
                sibling: update.sibling.map(|it| it.snapshot.0),
                sibling_stat: update.sibling.and_then(|it| it.stat).map(Into::into),
                existed: update.base == Base::Present,
                base: match update.base {
                    Base::Any | Base::Present => None,
                    Base::Absent => Some(0),
                    Base::At(version) => Some(version.0),
                },
                stat: update.stat.map(Into::into),
                edits: encode_all(&update.edits, pieces),
            }),
        }
    }

    /// Its update has passed [`Update::check`].
    pub fn decode(
        entry: EncodedEntry,
        pieces: &mut impl Iterator<Item = Bytes>,
    ) -> Result<Self, Malformed> {
        let update = match entry.update {
            None => None,
            Some(update) => Some(Update {
                object: ObjectName {
                    namespace: update.namespace,
                    name: update.name,
                    snapshot: SnapshotId(update.snapshot),
                },
                sibling: update.sibling.map(|snapshot| Sibling {
                    snapshot: SnapshotId(snapshot),
                    stat: update.sibling_stat.map(Into::into),
                }),
                base: match update.base {
                    None if update.existed => Base::Present,
                    None => Base::Any,
                    Some(0) => Base::Absent,
                    Some(version) => Base::At(Version(version)),
                },
                stat: update.stat.map(Into::into),
                edits: decode_all(update.edits, pieces)?,
            }),
        };
        if let Some(update) = &update {
            update.check().map_err(|refusal| Malformed(refusal.to_string()))?;
        }
        let id = EntryId { term: Term(entry.term), index: Index(entry.index) };
        let learner = entry.learner.map(|osd| Remark::Learner(OsdId(osd)));
        let remark = learner.or(entry.findings.map(Remark::Findings));
        Ok(Self { id, receipt: entry.receipt.map(Into::into), update, remark })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_encoded_update_tells_its_base() {
        for base in [Base::Any, Base::Present, Base::Absent, Base::At(Version(7))] {
            let update =
                Some(Update { object: ObjectName::new("", "a"), base, ..Update::default() });
            let entry = Entry { update, ..Entry::default() };
            let encoded = entry.encode(&mut Vec::<Bytes>::new());
            assert_eq!(Entry::decode(encoded, &mut std::iter::empty()).ok(), Some(entry));
        }
    }
}
