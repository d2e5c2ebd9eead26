//! The requests about names and attributes. Nothing waits between taking a lifetime and replying with it.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use fuser::{
    Errno, FileHandle, Generation, INodeNo, ReplyAttr, ReplyEmpty, ReplyEntry, ReplyStatfs,
    ReplyXattr,
};
use shoal_fs::limits::NAME_BYTES_MAX;
use shoal_fs::{Attributes, Change, Fault, Found, Fs, Ino, Name, Replacing};

use crate::handles::Handles;
use crate::translate::{self, errno};
use crate::{Kernel, Options};

pub type Result<T> = std::result::Result<T, Fault>;

const BLOCK_BYTES: u64 = 4096;
/// What `df -i` shows as free without a quota.
const INODES_FREE: u64 = 1 << 40;

pub struct Mounted {
    pub fs: Fs,
    pub kernel: Rc<Kernel>,
    pub handles: RefCell<Handles>,
    options: Options,
}

pub fn done(reply: ReplyEmpty, outcome: Result<()>) {
    match outcome {
        Ok(()) => reply.ok(),
        Err(fault) => reply.error(errno(fault)),
    }
}

impl Mounted {
    pub fn new(fs: Fs, kernel: Rc<Kernel>, options: Options) -> Self {
        Self { fs, kernel, handles: RefCell::default(), options }
    }

    pub fn name(&self, directory: INodeNo, name: Bytes) -> Name {
        Name { directory: self.kernel.ino(directory), name }
    }

    /// With the lifetimes of the attributes and the name.
    pub fn announce(&self, name: &Name, found: &Found) -> (Duration, Duration, fuser::FileAttr) {
        let (attributes_for, name_for) = self.kernel.tell(name, found);
        (
            attributes_for,
            name_for,
            translate::attributes(self.kernel.node(found.attributes.ino), &found.attributes.inode),
        )
    }

    pub fn entry(&self, reply: ReplyEntry, name: &Name, found: Result<Found>) {
        match found.map(|found| self.announce(name, &found)) {
            Ok((attributes_for, name_for, attributes)) => {
                reply.entry_with_ttls(&attributes_for, &name_for, &attributes, Generation(0))
            }
            Err(fault) => reply.error(errno(fault)),
        }
    }

    pub fn attributes(&self, reply: ReplyAttr, attributes: Result<Attributes>) {
        match attributes {
            Ok(it) => reply.attr(
                &self.kernel.show(&it),
                &translate::attributes(self.kernel.node(it.ino), &it.inode),
            ),
            Err(fault) => reply.error(errno(fault)),
        }
    }

    /// For the answers that the kernel takes even if a notice has passed them, so it may not keep them.
    pub fn changed_attributes(&self, reply: ReplyAttr, attributes: Result<Attributes>) {
        match attributes {
            Ok(it) => reply
                .attr(&Duration::ZERO, &translate::attributes(self.kernel.node(it.ino), &it.inode)),
            Err(fault) => reply.error(errno(fault)),
        }
    }

    pub fn linked(&self, reply: ReplyEntry, name: &Name, found: Result<Found>) {
        match found.map(|found| self.announce(name, &found)) {
            Ok((_, _, attributes)) => reply.entry(&Duration::ZERO, &attributes, Generation(0)),
            Err(fault) => reply.error(errno(fault)),
        }
    }

    pub async fn get_attributes(&self, ino: Ino) -> Result<Attributes> {
        let _question = self.kernel.question(ino);
        match self.fs.attributes(ino).await {
            Err(Fault::Stale) => self.kernel.remains(ino).ok_or(Fault::Stale),
            found => found,
        }
    }

    /// The kernel takes the time in this answer without dropping any page.
    pub async fn set_attributes(
        &self,
        change: Change,
        size: Option<u64>,
        number: Option<FileHandle>,
    ) -> Result<Attributes> {
        let attributes = self.apply(change, size, number).await?;
        self.kernel.catch_up(change.ino).await;
        Ok(attributes)
    }

    async fn apply(
        &self,
        change: Change,
        size: Option<u64>,
        number: Option<FileHandle>,
    ) -> Result<Attributes> {
        let Some(size) = size else { return self.fs.change(change).await };
        // When a write with `O_DIRECT` fails, the kernel cuts the file back to the size that it knows,
        // through the same handle. That would take away what other hosts have written since.
        match number {
            Some(number) => self.handle(number)?.file.truncate(size).await?,
            None => self.fs.truncate(change.ino, size).await?,
        }
        let is_all = change == Change { ino: change.ino, ..Change::default() };
        if is_all { self.fs.attributes(change.ino).await } else { self.fs.change(change).await }
    }

    pub async fn rename(&self, from: Name, to: Name, replacing: Replacing) -> Result<()> {
        self.fs.rename(&from, &to, replacing).await?;
        for (was_kept, now) in [(self.kernel.unname(&from), &to), (self.kernel.unname(&to), &from)]
        {
            if was_kept {
                self.kernel.expire(now);
            }
        }
        Ok(())
    }

    /// One value, or with no name the list of names.
    pub async fn get_xattr(
        &self,
        node: INodeNo,
        name: Option<String>,
        room: u32,
        reply: ReplyXattr,
    ) {
        let bytes = self.fs.attributes(self.kernel.ino(node)).await.and_then(
            |Attributes { inode, .. }| match name {
                Some(name) => {
                    inode.xattrs.get(&name).map(|value| value.to_vec()).ok_or(Fault::NoAttribute)
                }
                None => Ok(inode.xattrs.keys().flat_map(|name| name.bytes().chain([0])).collect()),
            },
        );
        match bytes {
            Ok(bytes) if room == 0 => reply.size(bytes.len() as u32),
            Ok(bytes) if bytes.len() > room as usize => reply.error(Errno::ERANGE),
            Ok(bytes) => reply.data(&bytes),
            Err(fault) => reply.error(errno(fault)),
        }
    }

    /// Under a quota, it shows that.
    pub async fn statfs(&self, node: INodeNo, reply: ReplyStatfs) {
        let (realm, space) =
            tokio::join!(self.fs.usage(self.kernel.ino(node)), (self.options.space)());
        let (Ok(realm), Some((stored, available))) = (realm, space) else {
            return reply.error(Errno::EIO);
        };
        let (used, free) = match realm.quota.bytes_max {
            Some(most) => (realm.bytes, available.min(most.saturating_sub(realm.bytes))),
            None => (stored, available),
        };
        let inodes_free =
            realm.quota.inodes_max.map_or(INODES_FREE, |most| most.saturating_sub(realm.inodes));
        let (blocks, free, size) =
            (used.saturating_add(free) / BLOCK_BYTES, free / BLOCK_BYTES, BLOCK_BYTES as u32);
        reply.statfs(
            blocks,
            free,
            free,
            realm.inodes.saturating_add(inodes_free),
            inodes_free,
            size,
            NAME_BYTES_MAX as u32,
            size,
        );
    }
}
