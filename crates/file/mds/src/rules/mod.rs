//! What each request does. An attempt runs without waiting and changes nothing itself: it either ends
//! in a plan, or says what it must wait for, and is then made again from the start.

mod attributes;
mod names;
mod quotas;
mod snapshots;

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;

use crate::leases::{Leases, Ticket};
use crate::protocol::{Binding, Level, Op, Reply};
use crate::rows::{self, INODES, decode, encode};
use crate::snapshots::Snapshots;
use crate::store::Source;
use crate::{Error, Fault, Ino, Inode, Kind, Time};

pub enum Stop {
    Refused(Fault),
    /// This row must be loaded.
    Missing(Bytes),
    Failed(Error),
}

type Result<T> = std::result::Result<T, Stop>;

fn damaged(why: String) -> Stop {
    Stop::Failed(Error::Damaged(why))
}

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Self {
        Self::Refused(fault)
    }
}

#[derive(Default)]
pub struct Plan {
    pub rows: BTreeMap<Bytes, Option<Bytes>>,
    /// For the reply, the chief one first, with the level to grant.
    pub shown: Vec<(Ino, Inode, Level)>,
    /// On these inodes, other sessions must first come down to this level.
    pub needs: Vec<(Ino, Level)>,
    /// The file whose lease comes with the duty to trim it.
    pub ragged: Option<Ino>,
    pub has_orphan: bool,
    pub snapshots: Option<Snapshots>,
    pub reply: Reply,
}

pub struct Attempt<'a> {
    pub rows: Source<'a>,
    pub snapshots: &'a Snapshots,
    pub leases: &'a Leases,
    /// The file system's id, which seeds the hash of names.
    pub seed: u64,
    pub session: u128,
    pub ticket: Ticket,
    pub now: Time,
    pub plan: Plan,
}

impl Attempt<'_> {
    pub fn run(mut self, op: &Op) -> Result<Plan> {
        match op {
            Op::Acquire(lease) => self.acquire(lease.ino, lease.level())?,
            Op::Lookup(name) => self.look_up(name)?,
            Op::List(list) => self.open_directory(list.directory)?,
            Op::Create(create) => self.create(create)?,
            Op::Link(binding) => self.link(binding)?,
            Op::Unlink(name) => self.remove(name, Kind::File)?,
            Op::RemoveDirectory(name) => self.remove(name, Kind::Directory)?,
            Op::Rename(rename) => self.rename(rename)?,
            Op::Change(change) => self.change(change)?,
            Op::ChangeIf(guarded) => self.change_if(guarded)?,
            Op::SetXattr(set) => self.set_xattr(set)?,
            Op::Report(report) => self.report(report)?,
            Op::Reserve(reserve) => self.reserve(reserve)?,
            Op::Release(lease) => self.sign_off(lease.ino)?,
            Op::SetQuota(set) => self.set_quota(set)?,
            Op::Usage(ino) => self.usage(*ino)?,
            Op::TakeSnapshot(name) => self.take_snapshot(name)?,
            Op::RemoveSnapshot(name) => self.remove_snapshot(name)?,
            _ => return Err(Fault::Invalid.into()),
        }
        Ok(self.plan)
    }

    /// Answers a change that was made before, with its inodes as they are now.
    pub fn repeat(mut self, touched: &[Ino]) -> Result<Plan> {
        for ino in touched {
            let inode = self.stored_inode(*ino)?;
            self.plan.needs.push((*ino, Level::Shared));
            self.plan.shown.push((*ino, inode.unwrap_or_default(), Level::Nothing));
        }
        Ok(self.plan)
    }

    fn row<T: Message + Default>(&self, key: Bytes) -> Result<Option<T>> {
        let stored = self.plan.rows.get(&key).cloned().or_else(|| self.rows.get(&key));
        stored
            .ok_or(Stop::Missing(key))?
            .map(|stored| decode(&stored).map_err(Stop::Failed))
            .transpose()
    }

    fn put(&mut self, key: Bytes, record: &impl Message) {
        self.plan.rows.insert(key, Some(encode(record)));
    }

    fn stored_inode(&self, ino: Ino) -> Result<Option<Inode>> {
        let inode = self.row::<Inode>(rows::key(INODES, ino))?;
        inode.map(rows::check_bounds).transpose().map_err(Stop::Failed)
    }

    /// An inode without a name is there only for those who have kept it.
    fn inode(&self, ino: Ino) -> Result<Inode> {
        let inode = self.stored_inode(ino)?.ok_or(Fault::Stale)?;
        Kind::try_from(inode.kind).map_err(|_| Fault::Unsupported)?;
        let is_kept = inode.links > 0 || self.leases.level(ino, self.session) > Level::Nothing;
        if is_kept { Ok(inode) } else { Err(Fault::Stale.into()) }
    }

    /// Stores a change that others may have cached.
    fn save(&mut self, ino: Ino, mut inode: Inode) {
        inode.changed = self.now;
        self.plan.needs.push((ino, Level::Open));
        self.store_inode(ino, inode);
    }

    fn store_inode(&mut self, ino: Ino, inode: Inode) {
        self.put(rows::key(INODES, ino), &inode);
        self.show(ino, inode);
    }

    fn show(&mut self, ino: Ino, inode: Inode) {
        match self.plan.shown.iter_mut().find(|shown| shown.0 == ino) {
            Some(shown) => shown.1 = inode,
            None => self.plan.shown.push((ino, inode, Level::Nothing)),
        }
    }

    /// Grants a lease on an inode that is shown, if that gets in nobody's way. Hosts that all change
    /// one directory would take turns if they cached it, so for a while none may.
    fn offer(&mut self, ino: Ino, level: Level) {
        let Some(shown) = self.plan.shown.iter_mut().find(|shown| shown.0 == ino) else { return };
        let is_busy =
            level == Level::Shared && shown.1.is_directory() && self.leases.is_churning(ino);
        if self.leases.level(ino, self.session) < level
            && !self.leases.is_contended(ino, self.session, self.ticket)
            && !is_busy
        {
            shown.2 = level;
        }
    }

    fn bound(&mut self, binding: Binding) {
        self.plan.reply.bindings.push(binding);
    }

    fn check_room(&self) -> Result<()> {
        match self.rows {
            Source::Present(store) if !store.journal.is_full() => Ok(()),
            _ => Err(Fault::NoSpace.into()),
        }
    }
}
