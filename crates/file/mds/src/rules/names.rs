//! Requests about the entries of directories.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::{Attempt, Result, damaged};
use crate::limits::{LINKS_MAX, NAME_BYTES_MAX, TARGET_BYTES_MAX};
use crate::protocol::{Binding, Create, Level, Name, Rename, Replacing};
use crate::rows::{self, EntryRecord, NEXT_INO, ORPHANS, REALMS};
use crate::store::Source;
use crate::{Fault, Ino, Inode, Kind, ROOT, Span};

const SET_GROUP_ID: u32 = 0o2000;

fn one_less(names: u64) -> Result<u64> {
    names.checked_sub(1).ok_or_else(|| damaged("an inode counts too few names".into()))
}

impl Attempt<'_> {
    pub(super) fn directory(&self, ino: Ino) -> Result<Inode> {
        match self.inode(ino)? {
            inode if !inode.is_directory() => Err(Fault::NotDirectory.into()),
            inode if inode.links == 0 => Err(Fault::NotFound.into()),
            inode => Ok(inode),
        }
    }

    fn find(&self, at: &Name) -> Result<Option<Ino>> {
        let name = &at.name[..];
        if name.len() > NAME_BYTES_MAX {
            return Err(Fault::NameTooLong.into());
        }
        if matches!(name, b"" | b"." | b"..") || name.contains(&b'/') || name.contains(&0) {
            return Err(Fault::Invalid.into());
        }
        if self.directory(at.directory)?.size == 0 {
            return Ok(None);
        }
        Ok(self.row::<EntryRecord>(rows::entry(at, self.seed))?.map(|entry| entry.ino))
    }

    pub(super) fn open_directory(&mut self, ino: Ino) -> Result<()> {
        self.show(ino, self.directory(ino)?);
        self.offer(ino, Level::Shared);
        Ok(())
    }

    /// An absent name is no fault here, so that the client may remember it.
    pub(super) fn look_up(&mut self, name: &Name) -> Result<()> {
        let found = self.find(name)?;
        if let Some(ino) = found {
            self.acquire(ino, Level::Shared)?;
        }
        self.bound(Binding { name: name.clone(), ino: found.unwrap_or(0) });
        self.open_directory(name.directory)
    }

    fn attach(&mut self, name: &Name, ino: Ino, inode: &Inode) -> Result<()> {
        let mut directory = self.directory(name.directory)?;
        (directory.size, directory.modified) = (directory.size + 1, self.now);
        directory.links =
            directory.links.checked_add(inode.is_directory().into()).ok_or(Fault::TooManyLinks)?;
        self.save(name.directory, directory);
        self.put(rows::entry(name, self.seed), &EntryRecord { ino, kind: inode.kind });
        self.bound(Binding { name: name.clone(), ino });
        Ok(())
    }

    fn detach(&mut self, name: &Name, inode: &Inode) -> Result<()> {
        let mut directory = self.directory(name.directory)?;
        (directory.size, directory.modified) = (one_less(directory.size)?, self.now);
        directory.links -= u32::from(inode.is_directory());
        self.save(name.directory, directory);
        self.plan.rows.insert(rows::entry(name, self.seed), None);
        self.bound(Binding { name: name.clone(), ino: 0 });
        Ok(())
    }

    pub(super) fn create(&mut self, Create { name, inode: asked }: &Create) -> Result<()> {
        if self.find(name)?.is_some() {
            return Err(Fault::Exists.into());
        }
        self.check_room()?;
        let (directory, now) = (self.directory(name.directory)?, self.now);
        if matches!(self.rows, Source::Present(store) if store.is_misnumbered.get()) {
            return Err(damaged("the next inode number has been given out before".into()));
        }
        let ino = self.row::<u64>(NEXT_INO)?.ok_or(Fault::Io)?;
        self.put(NEXT_INO, &ino.checked_add(1).ok_or(Fault::NoSpace)?);
        let mut inode = Inode {
            kind: asked.kind,
            permissions: asked.permissions & 0o7777,
            uid: asked.uid,
            gid: if directory.permissions & SET_GROUP_ID != 0 { directory.gid } else { asked.gid },
            links: 1,
            accessed: now,
            modified: now,
            changed: now,
            born: now,
            realm: directory.realm,
            ..Inode::default()
        };
        match Kind::try_from(asked.kind).map_err(|_| Fault::Unsupported)? {
            // Its maker gets all that it needs to write a small file.
            Kind::File => (inode.is_ragged, inode.spans) = (true, vec![Span { start: 0, end: 1 }]),
            Kind::Directory => {
                (inode.links, inode.parent) = (2, name.directory);
                inode.permissions |= directory.permissions & SET_GROUP_ID;
            }
            Kind::Symlink if asked.target.len() > TARGET_BYTES_MAX => {
                return Err(Fault::NameTooLong.into());
            }
            Kind::Symlink => {
                (inode.target, inode.size) = (asked.target.clone(), asked.target.len() as u64)
            }
            Kind::CharacterDevice | Kind::BlockDevice => inode.device = asked.device,
            Kind::Fifo | Kind::Socket => {}
        }
        self.charge(inode.realm, 0, 1)?;
        self.store_inode(ino, inode.clone());
        self.offer(ino, if inode.kind() == Kind::File { Level::Exclusive } else { Level::Shared });
        self.attach(name, ino, &inode)
    }

    pub(super) fn link(&mut self, &Binding { ref name, ino }: &Binding) -> Result<()> {
        let mut inode = self.inode(ino)?;
        let refusal = match inode.links {
            _ if self.find(name)?.is_some() => Fault::Exists,
            _ if inode.is_directory() => Fault::NotPermitted,
            _ if inode.realm != self.directory(name.directory)?.realm => Fault::CrossesQuota,
            0 => Fault::NotFound,
            LINKS_MAX.. => Fault::TooManyLinks,
            _ => {
                self.check_room()?;
                inode.links += 1;
                self.save(ino, inode.clone());
                return self.attach(name, ino, &inode);
            }
        };
        Err(refusal.into())
    }

    /// `kind` says only whether it must be a directory.
    pub(super) fn remove(&mut self, name: &Name, kind: Kind) -> Result<()> {
        let ino = self.find(name)?.ok_or(Fault::NotFound)?;
        let mut inode = self.inode(ino)?;
        inode.links = match (kind == Kind::Directory, inode.is_directory()) {
            (true, false) => return Err(Fault::NotDirectory.into()),
            (false, true) => return Err(Fault::IsDirectory.into()),
            (true, true) if inode.size > 0 => return Err(Fault::NotEmpty.into()),
            (true, true) => 0,
            (false, false) => one_less(inode.links.into())? as u32,
        };
        if inode.links == 0 {
            let outer = self.directory(name.directory)?.realm;
            self.charge(outer, -(inode.charged_bytes() as i64), -1)?;
            if inode.realm == ino {
                self.plan.rows.insert(rows::key(REALMS, ino), None);
            }
            // It may outlive its realm.
            inode.realm = ROOT;
            self.plan.rows.insert(rows::key(ORPHANS, ino), Some(Bytes::new()));
            self.plan.has_orphan = true;
        }
        self.save(ino, inode.clone());
        self.detach(name, &inode)
    }

    pub(super) fn rename(&mut self, rename: &Rename) -> Result<()> {
        let Rename { from, to, .. } = rename;
        let (moved, other) = (self.find(from)?.ok_or(Fault::NotFound)?, self.find(to)?);
        match (rename.replacing(), other) {
            (Replacing::Refused, Some(_)) => return Err(Fault::Exists.into()),
            (Replacing::Required, None) => return Err(Fault::NotFound.into()),
            (_, Some(other)) if other == moved => return Ok(()),
            _ => {}
        }
        if self.directory(from.directory)?.realm != self.directory(to.directory)?.realm {
            return Err(Fault::CrossesQuota.into());
        }
        let mut moves = vec![(moved, from, to)];
        moves.extend(
            other
                .filter(|_| rename.replacing() == Replacing::Required)
                .map(|other| (other, to, from)),
        );
        for (ino, from, to) in &moves {
            if from.directory != to.directory && self.inode(*ino)?.is_directory() {
                self.check_outside(to.directory, *ino)?;
            }
        }
        if other.is_some() && moves.len() == 1 {
            self.remove(to, self.inode(moved)?.kind())?;
        }
        for (ino, from, _) in &moves {
            self.detach(from, &self.inode(*ino)?)?;
        }
        for (ino, _, to) in moves {
            let mut inode = self.inode(ino)?;
            inode.parent = if inode.is_directory() { to.directory } else { 0 };
            self.attach(to, ino, &inode)?;
            self.save(ino, inode);
        }
        Ok(())
    }

    /// A directory cannot move into itself.
    fn check_outside(&self, mut place: Ino, moved: Ino) -> Result<()> {
        let mut passed = BTreeSet::new();
        while place != ROOT {
            if !passed.insert(place) {
                return Err(damaged(format!("directory {place} lies within itself")));
            }
            if place == moved {
                return Err(Fault::Invalid.into());
            }
            place = self.directory(place)?.parent;
        }
        Ok(())
    }
}
