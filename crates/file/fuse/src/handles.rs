//! The requests about open files and directories.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::future::pending;
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;

use bytes::Bytes;
use fuser::{FileHandle, FileType, FopenFlags, Generation, ReplyCreate, ReplyDirectory};
use shoal_fs::{
    Durability, Fault, File, Ino, Inode, Listed, Lock, LockFamily, LockMode, Name, Patience,
};
use tokio::sync::{Mutex, Notify};

use crate::paths::{Path, Paths};
use crate::serve::{Mounted, Result};
use crate::translate::{self, errno};

#[derive(Default)]
pub struct Handles {
    open: BTreeMap<u64, Rc<Handle>>,
    last: u64,
    pub paths: Paths,
    /// By the kernel's numbers of the requests that wait for a lock.
    pub waits: BTreeMap<u64, Rc<Notify>>,
}

pub struct Handle {
    pub file: File,
    pub path: Path,
    pub has_written: Cell<bool>,
    /// Held by each append, in their order of arrival.
    pub appending: Mutex<()>,
    /// Those who have locked through it and not closed it since. The kernel says nothing when a lock
    /// of the open file itself should go.
    lockers: RefCell<BTreeSet<(LockFamily, u64)>>,
    page: RefCell<Option<Rc<Page>>>,
}

/// Entries of a directory, from one cookie to another.
struct Page {
    after: u64,
    entries: Vec<Listed>,
    next: Option<u64>,
}

impl Mounted {
    pub fn handle(&self, number: FileHandle) -> Result<Rc<Handle>> {
        self.handles.borrow().open.get(&number.0).cloned().ok_or(Fault::Invalid)
    }

    pub async fn open(&self, ino: Ino, flags: i32) -> Result<(FileHandle, FopenFlags)> {
        Ok(self.hand_out(self.fs.open(ino).await?, flags))
    }

    fn hand_out(&self, file: File, flags: i32) -> (FileHandle, FopenFlags) {
        let (ino, (has_written, appending, lockers, page)) = (file.ino(), Default::default());
        let mut handles = self.handles.borrow_mut();
        let chosen = handles.paths.open(ino, flags);
        let follows = handles.paths.may_read_past(flags) && file.is_likely_to_grow();
        let path = if follows { Path::Direct } else { chosen };
        let handle = Handle { file, path, has_written, appending, lockers, page };
        let number = handles.last + 1;
        handles.last = number;
        handles.open.insert(number, Rc::new(handle));
        let direct = match path {
            Path::Direct => FopenFlags::FOPEN_DIRECT_IO,
            Path::Cached => FopenFlags::empty(),
        };
        let kept =
            if self.kernel.open(ino) { FopenFlags::FOPEN_KEEP_CACHE } else { FopenFlags::empty() };
        (FileHandle(number), kept | direct)
    }

    pub async fn create(&self, name: Name, inode: Inode, flags: i32, reply: ReplyCreate) {
        let create = async {
            let mut found = self.fs.create(&name, inode).await?;
            let file = self.fs.open(found.attributes.ino).await?;
            // Opening may have waited for another client's writes.
            found.attributes = self.fs.attributes(file.ino()).await?;
            Ok((self.announce(&name, &found), self.hand_out(file, flags)))
        };
        match create.await {
            Ok(((_, name_for, attributes), (number, flags))) => {
                reply.created(&name_for, &attributes, Generation(0), number, flags);
            }
            // Another client was first. The kernel then looks the name up again, and opens that file.
            Err(Fault::Exists) if flags & libc::O_EXCL == 0 => reply.error(errno(Fault::Stale)),
            Err(fault) => reply.error(errno(fault)),
        }
    }

    pub async fn read(&self, number: FileHandle, offset: u64, length: u32) -> Result<Bytes> {
        let handle = self.handle(number)?;
        self.handles.borrow_mut().paths.note_read(handle.file.ino());
        handle.file.read(offset, length.into()).await
    }

    /// For each `close`.
    pub async fn flush(&self, number: FileHandle, owner: u64) -> Result<()> {
        let handle = self.handle(number)?;
        let synced =
            if handle.has_written.get() { handle.file.sync(Durability::All).await } else { Ok(()) };
        handle.lockers.borrow_mut().remove(&(LockFamily::Record, owner));
        synced.and(unlock(&handle.file, LockFamily::Record, owner).await)
    }

    pub async fn release(&self, number: FileHandle) {
        let Some(handle) = self.handles.borrow_mut().open.remove(&number.0) else { return };
        self.handles.borrow_mut().paths.close(handle.file.ino());
        // Nobody is left to hear of a failure, and a lock that fails so is gone.
        for (family, owner) in handle.lockers.take() {
            let _ = unlock(&handle.file, family, owner).await;
        }
        if handle.has_written.get() {
            let _ = handle.file.sync(Durability::All).await;
        }
    }

    pub async fn lock(
        &self,
        number: FileHandle,
        lock: Lock,
        patience: Patience,
        request: u64,
    ) -> Result<()> {
        let (handle, interruption) = (self.handle(number)?, Rc::new(Notify::new()));
        handle.lockers.borrow_mut().insert((lock.family(), lock.owner));
        self.handles.borrow_mut().waits.insert(request, interruption.clone());
        let attempt = async {
            match handle.file.lock(lock, Patience::Try, pending()).await {
                Err(Fault::Locked) if patience == Patience::Wait => {}
                outcome => return outcome,
            }
            // As on Linux, `flock` lets go before it waits, or two that both upgrade would wait for ever.
            if lock.family() == LockFamily::Whole {
                unlock(&handle.file, LockFamily::Whole, lock.owner).await?;
            }
            handle.file.lock(lock, Patience::Wait, interruption.notified()).await
        };
        let outcome = attempt.await;
        self.handles.borrow_mut().waits.remove(&request);
        if outcome.is_ok() && lock.mode() != LockMode::Unlocked {
            self.kernel.catch_up(handle.file.ino()).await;
        }
        outcome.map(drop)
    }

    pub async fn read_directory(
        &self,
        number: FileHandle,
        offset: u64,
        reply: &mut ReplyDirectory,
    ) -> Result<()> {
        let handle = self.handle(number)?;
        let ino = handle.file.ino();
        if offset < 2 {
            handle.page.take();
            let parent = self.fs.attributes(ino).await?.inode.parent;
            for (place, (name, ino)) in
                (1..).zip([(".", ino), ("..", parent)]).skip(offset as usize)
            {
                if reply.add(self.kernel.node(ino), place, FileType::Directory, name) {
                    return Ok(());
                }
            }
        }
        let covers =
            |page: &Rc<Page>| page.after <= offset && page.next.is_none_or(|next| offset < next);
        let kept = handle.page.take().filter(covers);
        let page = match kept {
            Some(page) => page,
            None => self
                .fs
                .list(ino, offset)
                .await
                .map(|(entries, next)| Rc::new(Page { after: offset, entries, next }))?,
        };
        for entry in &page.entries[page.entries.partition_point(|entry| entry.cookie <= offset)..] {
            let kind = translate::file_type(entry.kind());
            if reply.add(
                self.kernel.node(entry.ino),
                entry.cookie,
                kind,
                OsStr::from_bytes(&entry.name),
            ) {
                break;
            }
        }
        handle.page.replace(Some(page));
        Ok(())
    }

    pub async fn allocate(
        &self,
        number: FileHandle,
        offset: u64,
        length: u64,
        mode: i32,
    ) -> Result<()> {
        let (handle, end) = (self.handle(number)?, offset.saturating_add(length));
        handle.has_written.set(true);
        match mode & !libc::FALLOC_FL_KEEP_SIZE {
            0 => {}
            libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_ZERO_RANGE => {
                handle.file.punch(offset..end).await?
            }
            _ => return Err(Fault::Unsupported),
        }
        if mode & libc::FALLOC_FL_KEEP_SIZE == 0 { handle.file.extend(end).await } else { Ok(()) }
    }
}

async fn unlock(file: &File, family: LockFamily, owner: u64) -> Result<()> {
    let all = Lock {
        family: family.into(),
        mode: LockMode::Unlocked.into(),
        owner,
        first: 0,
        last: u64::MAX,
        pid: 0,
    };
    file.lock(all, Patience::Try, pending()).await.map(drop)
}
