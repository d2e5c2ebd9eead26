//! Requests about one inode.

use super::{Attempt, Result};
use crate::limits::{FILE_BYTES_MAX, NAME_BYTES_MAX, XATTRS_BYTES_MAX};
use crate::protocol::{Change, ChangeIf, Level, Replacing, Report, Reserve, SetXattr};
use crate::{Fault, Ino, Inode, Kind, OBJECT_BYTES, Span};

impl Attempt<'_> {
    /// The server holds it back for as long as the inode is contended.
    pub(super) fn acquire(&mut self, ino: Ino, level: Level) -> Result<()> {
        let mut inode = self.inode(ino)?;
        let is_exclusive = level == Level::Exclusive;
        if is_exclusive && inode.kind() != Kind::File {
            return Err(Fault::Invalid.into());
        }
        self.plan.needs.push((ino, if is_exclusive { Level::Open } else { Level::Shared }));
        self.plan.ragged = Some(ino).filter(|_| is_exclusive && inode.is_ragged);
        if is_exclusive && !inode.is_ragged {
            inode.is_ragged = true;
            self.store_inode(ino, inode);
        } else {
            self.show(ino, inode);
        }
        self.offer(ino, level);
        Ok(())
    }

    /// Its writer has left nothing beyond the size.
    pub(super) fn sign_off(&mut self, ino: Ino) -> Result<()> {
        let mut inode = self.inode(ino)?;
        if self.leases.above(ino, Level::Shared).next().is_none() && inode.links > 0 {
            inode.is_ragged = false;
            inode.clip_spans(inode.size.div_ceil(OBJECT_BYTES));
            self.store_inode(ino, inode);
        }
        Ok(())
    }

    fn written(&self, ino: Ino) -> Result<Inode> {
        let is_writer = self.leases.level(ino, self.session) == Level::Exclusive;
        if !is_writer {
            return Err(Fault::Io.into());
        }
        // A hello may claim a lease on anything.
        let inode = self.inode(ino)?;
        if inode.kind() == Kind::File { Ok(inode) } else { Err(Fault::Invalid.into()) }
    }

    pub(super) fn report(&mut self, &Report { ino, size, modified }: &Report) -> Result<()> {
        let inode = self.written(ino)?;
        if size > FILE_BYTES_MAX {
            return Err(Fault::TooLarge.into());
        }
        if inode.links > 0 {
            self.charge(inode.realm, size as i64 - inode.size as i64, 0)?;
        }
        self.store_inode(
            ino,
            Inode { size, modified, changed: inode.changed.max(modified), ..inode },
        );
        Ok(())
    }

    pub(super) fn reserve(&mut self, &Reserve { ino, span }: &Reserve) -> Result<()> {
        let mut inode = self.written(ino)?;
        let span = Span { end: span.end.min(FILE_BYTES_MAX / OBJECT_BYTES), ..span };
        if span.start >= span.end {
            return Err(Fault::Invalid.into());
        }
        inode.add_span(span);
        self.store_inode(ino, inode);
        Ok(())
    }

    pub(super) fn change(&mut self, change: &Change) -> Result<()> {
        let old = self.inode(change.ino)?;
        let new = Inode {
            permissions: change.permissions.unwrap_or(old.permissions) & 0o7777,
            uid: change.uid.unwrap_or(old.uid),
            gid: change.gid.unwrap_or(old.gid),
            accessed: change.accessed.unwrap_or(old.accessed),
            modified: change.modified.unwrap_or(old.modified),
            ..old
        };
        self.save(change.ino, new);
        Ok(())
    }

    /// A writer reports before it gives way, so the last attempt sees the time of its writes.
    pub(super) fn change_if(&mut self, ChangeIf { change, changed }: &ChangeIf) -> Result<()> {
        if self.inode(change.ino)?.changed != *changed {
            return Err(Fault::Interrupted.into());
        }
        self.change(change)
    }

    pub(super) fn set_xattr(&mut self, set: &SetXattr) -> Result<()> {
        let mut inode = self.inode(set.ino)?;
        if set.name.is_empty() || set.name.len() > NAME_BYTES_MAX || set.name.contains('\0') {
            return Err(Fault::Invalid.into());
        }
        let old = match &set.value {
            Some(value) => {
                self.check_room().map(|()| inode.xattrs.insert(set.name.clone(), value.clone()))?
            }
            None => Some(inode.xattrs.remove(&set.name).ok_or(Fault::NoAttribute)?),
        };
        match (set.replacing(), old) {
            (Replacing::Refused, Some(_)) => return Err(Fault::Exists.into()),
            (Replacing::Required, None) => return Err(Fault::NoAttribute.into()),
            _ => {}
        }
        if inode.xattrs.iter().map(|(name, value)| name.len() + value.len() + 8).sum::<usize>()
            > XATTRS_BYTES_MAX
        {
            return Err(Fault::NoSpace.into());
        }
        self.save(set.ino, inode);
        Ok(())
    }
}
