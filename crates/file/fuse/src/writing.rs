//! The kernel's writes.

use bytes::Bytes;
use fuser::{FileHandle, OpenFlags, WriteFlags};
use shoal_fs::{Change, Durability, Fault, Ino, Replacing};
use shoal_io::Buffer;

use crate::paths::Path;
use crate::serve::{Mounted, Result};

const CAPABILITIES: &str = "security.capability";

pub struct Write {
    /// Of an append, where the kernel believes that the file ends.
    offset: u64,
    data: Bytes,
    manner: WriteFlags,
    /// Of the open file. A write from the page cache has none.
    flags: i32,
}

impl Write {
    pub fn new(offset: u64, data: &[u8], manner: WriteFlags, flags: OpenFlags) -> Self {
        let flags = if manner.contains(WriteFlags::FUSE_WRITE_CACHE) { 0 } else { flags.0 };
        let data = if data.len() < shoal_io::BLOCK_BYTES {
            Bytes::copy_from_slice(data)
        } else {
            Buffer::copy_from(data).freeze()
        };
        Self { offset, data, manner, flags }
    }
}

impl Mounted {
    pub async fn write(&self, number: FileHandle, write: Write) -> Result<()> {
        let (handle, Write { offset, data, manner, flags }) = (self.handle(number)?, write);
        let (ino, appends) = (handle.file.ino(), flags & libc::O_APPEND != 0);
        // Before any other wait, in which one piece of a long append could pass another.
        let turn = if appends { Some(handle.appending.lock().await) } else { None };
        if manner.contains(WriteFlags::FUSE_WRITE_KILL_SUIDGID) {
            self.drop_privileges(ino).await?;
        }
        if handle.path == Path::Direct && !manner.contains(WriteFlags::FUSE_WRITE_CACHE) {
            self.drop_capabilities(ino).await?;
        }
        handle.has_written.set(true);
        let may_be_cut = appends && handle.path == Path::Cached && fills_a_page(offset, &data);
        let bytes = data.len();
        let landed = handle.file.write((!appends).then_some(offset), data).await?;
        if may_be_cut {
            handle.file.expect_more();
        }
        drop(turn);
        if landed != offset {
            self.kernel.take_back(ino);
            // This cannot be put off: while appends go on, the kernel ignores the size and time that
            // would make it drop the pages itself.
            if self.handles.borrow_mut().paths.note_misplaced(ino, bytes) {
                self.kernel.drop_pages(ino);
            }
            self.kernel.until_told(ino).await;
        }
        match durability(flags) {
            Some(durability) => handle.file.sync(durability).await,
            None => Ok(()),
        }
    }

    /// The kernel leaves this to us for a write that passes its cache.
    async fn drop_privileges(&self, ino: Ino) -> Result<()> {
        let old = self.fs.attributes(ino).await?.inode.permissions;
        let new =
            old & !libc::S_ISUID & !(if old & libc::S_IXGRP != 0 { libc::S_ISGID } else { 0 });
        if new != old {
            self.fs.change(Change { ino, permissions: Some(new), ..Change::default() }).await?;
            self.kernel.take_back(ino);
            self.kernel.until_told(ino).await;
        }
        Ok(())
    }

    /// And this, which binds root too.
    async fn drop_capabilities(&self, ino: Ino) -> Result<()> {
        if !self.fs.attributes(ino).await?.inode.xattrs.contains_key(CAPABILITIES) {
            return Ok(());
        }
        match self.fs.set_xattr(ino, CAPABILITIES.into(), None, Replacing::Allowed).await {
            Err(Fault::NoAttribute) => Ok(()),
            outcome => outcome,
        }
    }
}

/// No `fsync` follows a write that passes the kernel's cache.
fn durability(flags: i32) -> Option<Durability> {
    match flags & libc::O_SYNC {
        0 => None,
        libc::O_DSYNC => Some(Durability::Data),
        _ => Some(Durability::All),
    }
}

/// The kernel sends the rest of a page that it has not read by itself, ahead of what follows.
fn fills_a_page(offset: u64, data: &[u8]) -> bool {
    let page = page_size::get() as u64;
    !offset.is_multiple_of(page) && offset % page + data.len() as u64 == page
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_synchronous_write_makes_the_time_durable_too() {
        assert!(durability(libc::O_WRONLY).is_none());
        assert!(matches!(durability(libc::O_WRONLY | libc::O_DSYNC), Some(Durability::Data)));
        assert!(matches!(durability(libc::O_WRONLY | libc::O_SYNC), Some(Durability::All)));
    }
}
