//! The model of a file system's names.

use std::collections::BTreeMap;

use shoal_fs::Replacing;
use xxhash_rust::xxh3::xxh3_64;

use crate::history::Model;

/// Stands for an inode, which carries it as its owner. Those of directories are odd.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Tag(pub u32);

impl Tag {
    pub const TOP: Self = Self(1);

    pub fn is_directory(self) -> bool {
        self.0 % 2 == 1
    }
}

/// A name in a directory.
pub(super) type Slot = (Tag, u8);

#[derive(Clone, Copy, Debug)]
pub(super) enum Call {
    Make(Slot, Tag),
    Link(Slot, Tag),
    Unlink(Slot),
    RemoveDirectory(Slot),
    Rename(Slot, Slot, Replacing),
    LookUp(Slot),
    List(Tag),
    CountLinks(Tag),
    Snapshot,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Reply {
    Done,
    Refused,
    Found(Option<Tag>),
    Names(Vec<u8>),
    Links(usize),
    Entries(BTreeMap<Slot, Tag>),
}

#[derive(Clone, Default)]
pub(super) struct Tree(BTreeMap<Slot, Tag>);

impl Tree {
    fn entries(&self, directory: Tag) -> impl Iterator<Item = (u8, Tag)> {
        self.0.range((directory, 0)..=(directory, u8::MAX)).map(|(slot, tag)| (slot.1, *tag))
    }

    fn links(&self, tag: Tag) -> usize {
        let names = self.0.values().filter(|it| **it == tag).count() + usize::from(tag == Tag::TOP);
        let subdirectories = self.entries(tag).filter(|(_, it)| it.is_directory()).count();
        if tag.is_directory() && names > 0 { 2 + subdirectories } else { names }
    }

    fn holds(&self, outer: Tag, inner: Tag) -> bool {
        outer == inner || self.entries(outer).any(|(_, entry)| self.holds(entry, inner))
    }

    fn is_empty(&self, tag: Tag) -> bool {
        self.entries(tag).next().is_none()
    }

    /// This and the next two give `None` for a refusal, and may have changed the tree even so.
    fn bind(&mut self, slot: Slot, tag: Tag) -> Option<()> {
        (self.links(slot.0) > 0 && self.0.insert(slot, tag).is_none()).then_some(())
    }

    fn remove(&mut self, slot: Slot, like: Tag) -> Option<()> {
        let gone = self.0.remove(&slot)?;
        (gone.is_directory() == like.is_directory() && self.is_empty(gone)).then_some(())
    }

    fn rename(&mut self, from: Slot, to: Slot, replacing: Replacing) -> Option<()> {
        let (moved, other) = (*self.0.get(&from)?, self.0.get(&to).copied());
        match (replacing, other) {
            (Replacing::Refused, Some(_)) | (Replacing::Required, None) => return None,
            _ if other == Some(moved) => return Some(()),
            _ if self.holds(moved, to.0) => return None,
            (Replacing::Required, Some(other)) => {
                let is_loop = self.holds(other, from.0);
                self.0.extend([(from, other), (to, moved)]);
                return (!is_loop).then_some(());
            }
            (_, Some(_)) => self.remove(to, moved)?,
            (_, None) => {}
        }
        self.0.remove(&from);
        self.bind(to, moved)
    }
}

impl Model for Tree {
    type Call = Call;
    type Reply = Reply;

    fn step(&self, call: &Call, reply: Option<&Reply>) -> Option<Self> {
        let mut after = self.clone();
        let verdict = |change: Option<()>| change.map_or(Reply::Refused, |()| Reply::Done);
        let due = match *call {
            Call::Link(_, tag) if self.links(tag) == 0 => Reply::Refused,
            Call::Make(slot, tag) | Call::Link(slot, tag) => verdict(after.bind(slot, tag)),
            Call::Unlink(slot) => verdict(after.remove(slot, Tag(0))),
            Call::RemoveDirectory(slot) => verdict(after.remove(slot, Tag::TOP)),
            Call::Rename(from, to, replacing) => verdict(after.rename(from, to, replacing)),
            Call::LookUp(slot) => Reply::Found(self.0.get(&slot).copied()),
            Call::List(tag) => Reply::Names(self.entries(tag).map(|(name, _)| name).collect()),
            Call::Snapshot => Reply::Entries(self.0.clone()),
            Call::CountLinks(tag) => Reply::Links(self.links(tag)),
        };
        let after = if due == Reply::Done { after } else { self.clone() };
        reply.is_none_or(|reply| *reply == due).then_some(after)
    }

    fn fingerprint(&self) -> u64 {
        let numbers = self.0.iter().flat_map(|(slot, tag)| [slot.0.0, slot.1.into(), tag.0]);
        xxh3_64(&Vec::from_iter(numbers.flat_map(u32::to_le_bytes)))
    }
}
