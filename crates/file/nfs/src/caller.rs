//! Who a client says is calling, and what POSIX lets them do.

use shoal_fs::{Inode, Kind};

use crate::attributes::{NewTime, Settings};
use crate::status::{Outcome, Status};

pub const READ: u32 = 4;
pub const WRITE: u32 = 2;
pub const EXECUTE: u32 = 1;
pub const SET_GROUP_ID: u32 = 0o2000;
const SET_USER_ID: u32 = 0o4000;
const STICKY: u32 = 0o1000;
const NOBODY: u32 = 65_534;

pub struct Caller {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

impl Caller {
    pub const NOBODY: Self = Self { uid: NOBODY, gid: NOBODY, groups: Vec::new() };

    /// With nobody in place of root's user and group.
    pub fn squashed(mut self) -> Self {
        let ids = [&mut self.uid, &mut self.gid].into_iter().chain(&mut self.groups);
        ids.filter(|id| **id == 0).for_each(|id| *id = NOBODY);
        self
    }

    pub fn is_root(&self) -> bool {
        self.uid == 0
    }

    pub fn owns(&self, inode: &Inode) -> bool {
        self.is_root() || self.uid == inode.uid
    }

    pub fn acts_for_group(&self, gid: u32) -> bool {
        self.is_root() || self.gid == gid || self.groups.contains(&gid)
    }

    pub fn may(&self, rights: u32, inode: &Inode) -> bool {
        let granted = match inode.permissions {
            mode if self.is_root() && (inode.is_directory() || mode & 0o111 != 0) => 7,
            _ if self.is_root() => READ | WRITE,
            mode if self.uid == inode.uid => mode >> 6,
            mode if self.acts_for_group(inode.gid) => mode >> 3,
            mode => mode,
        };
        granted & rights == rights
    }

    pub fn check_directory(&self, rights: u32, directory: &Inode) -> Outcome {
        Status::NotDirectory.unless(directory.is_directory())?;
        Status::Denied.unless(self.may(rights, directory))
    }

    /// The owner always may, since the mode may have been another when the client opened the file.
    /// A client must read a program to run it.
    pub fn check_contents(&self, right: u32, file: &Inode) -> Outcome {
        Status::Invalid.unless(file.kind() == Kind::File)?;
        let may_run = right == READ && self.may(EXECUTE, file);
        Status::Denied.unless(self.owns(file) || self.may(right, file) || may_run)
    }

    pub fn check_removal(&self, directory: &Inode, entry: &Inode) -> Outcome {
        let is_sticky = directory.permissions & STICKY != 0;
        Status::NotOwner.unless(!is_sticky || self.owns(directory) || self.owns(entry))
    }

    /// What must be set if the caller asks for this, which may cost the inode its privileges.
    pub fn vet(&self, mut asked: Settings, inode: &Inode) -> Outcome<Settings> {
        let is_owner = self.owns(inode);
        if asked.size.is_some() {
            self.check_contents(WRITE, inode)?;
        }
        let times = [asked.accessed, asked.modified];
        let names_time = times.iter().any(|time| matches!(time, Some(NewTime::At(_))));
        Status::NotOwner.unless(
            (is_owner || asked.permissions.is_none() && !names_time)
                && asked.uid.is_none_or(|uid| self.is_root() || is_owner && uid == inode.uid)
                && asked
                    .gid
                    .is_none_or(|gid| is_owner && (gid == inode.gid || self.acts_for_group(gid))),
        )?;
        Status::Denied.unless(times == [None; 2] || is_owner || self.may(WRITE, inode))?;
        let changes_hands = (asked.uid.is_some() || asked.gid.is_some()) && !inode.is_directory();
        asked.permissions = match asked.permissions {
            Some(mode) if self.acts_for_group(asked.gid.unwrap_or(inode.gid)) => Some(mode),
            Some(mode) => Some(mode & !SET_GROUP_ID),
            None if changes_hands => unprivileged(inode),
            None => asked.size.and_then(|_| self.mode_after_write(inode)),
        };
        Ok(asked)
    }

    /// If it differs.
    pub fn mode_after_write(&self, file: &Inode) -> Option<u32> {
        unprivileged(file).filter(|_| !self.is_root())
    }
}

/// Its mode without the bits that lend a program an identity, if it has any.
fn unprivileged(inode: &Inode) -> Option<u32> {
    let mode = inode.permissions;
    let lent = if mode & 0o010 != 0 { SET_USER_ID | SET_GROUP_ID } else { SET_USER_ID };
    (mode & lent != 0).then_some(mode & !lent)
}
