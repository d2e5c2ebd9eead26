//! Passing each of the kernel's requests to the reactor, in their order.

use std::ffi::OsStr;
use std::future::pending;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::time::SystemTime;

use bytes::Bytes;
use fuser::*;
use futures_util::future::LocalBoxFuture;
use shoal_fs::{Change, Durability, Inode, Kind, LockFamily, Patience, Replacing};
use tokio::sync::mpsc::UnboundedSender;

use crate::serve::{Mounted, done};
use crate::terms;
use crate::translate::{self, bytes, errno, patience, template, time, xattr_name};
use crate::writing::Write;

const WHOLE_FILE: (u64, u64) = (0, i64::MAX as u64);

type Job = Box<dyn FnOnce(Rc<Mounted>) -> LocalBoxFuture<'static, ()> + Send>;

pub struct Dispatcher(pub UnboundedSender<Job>);

impl Dispatcher {
    /// If the reactor has gone, the reply is dropped, which answers with an error.
    fn run(&self, job: impl AsyncFnOnce(&Mounted) + Send + 'static) {
        let _ = self.0.send(Box::new(move |mounted| Box::pin(async move { job(&mounted).await })));
    }

    fn make(&self, parent: INodeNo, name: &OsStr, inode: Inode, reply: ReplyEntry) {
        let name = bytes(name);
        self.run(async move |it| {
            let name = it.name(parent, name);
            it.entry(reply, &name, it.fs.create(&name, inode).await);
        });
    }

    fn change_xattr(
        &self,
        node: INodeNo,
        name: &OsStr,
        value: Option<Bytes>,
        replacing: Replacing,
        reply: ReplyEmpty,
    ) {
        match xattr_name(name) {
            Ok(name) => self.run(async move |it| {
                done(reply, it.fs.set_xattr(it.kernel.ino(node), name, value, replacing).await)
            }),
            Err(fault) => reply.error(errno(fault)),
        }
    }
}

impl Filesystem for Dispatcher {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        if config.capabilities().contains(InitFlags::FUSE_DIRECT_IO_ALLOW_MMAP) {
            self.run(async |it| it.handles.borrow_mut().paths.allow_direct());
        }
        terms::negotiate(config)
    }

    /// Only a wait for a lock ends early. The request is ahead of this in the reactor's queue.
    fn interrupt(&self, _: &Request, request: RequestId) -> Result<(), Errno> {
        self.run(async move |it| {
            it.handles.borrow().waits.get(&request.0).into_iter().for_each(|wait| wait.notify_one())
        });
        Ok(())
    }

    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let name = bytes(name);
        self.run(async move |it| {
            let name = it.name(parent, name);
            it.entry(reply, &name, it.fs.look_up(&name).await);
        });
    }

    fn forget(&self, _: &Request, node: INodeNo, lookups: u64) {
        self.run(async move |it| it.kernel.forget(it.kernel.ino(node), lookups));
    }

    fn getattr(&self, _: &Request, node: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        self.run(async move |it| {
            it.attributes(reply, it.get_attributes(it.kernel.ino(node)).await)
        });
    }

    fn setattr(
        &self,
        _: &Request,
        node: INodeNo,
        permissions: Option<u32>,
        uid: Option<u32>,
        gid: Option<u32>,
        size: Option<u64>,
        accessed: Option<TimeOrNow>,
        modified: Option<TimeOrNow>,
        _: Option<SystemTime>,
        number: Option<FileHandle>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        _: bool,
        reply: ReplyAttr,
    ) {
        // Truncating sets the time anyway.
        let modified = modified.filter(|time| size.is_none() || !matches!(time, TimeOrNow::Now));
        let (accessed, modified) = (accessed.map(time), modified.map(time));
        self.run(async move |it| {
            let change =
                Change { ino: it.kernel.ino(node), permissions, uid, gid, accessed, modified };
            it.changed_attributes(reply, it.set_attributes(change, size, number).await);
        });
    }

    fn readlink(&self, _: &Request, node: INodeNo, reply: ReplyData) {
        self.run(async move |it| match it.fs.attributes(it.kernel.ino(node)).await {
            Ok(attributes) => reply.data(&attributes.inode.target),
            Err(fault) => reply.error(errno(fault)),
        });
    }

    fn mknod(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        device: u32,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        self.make(
            parent,
            name,
            Inode { device, ..template(translate::kind(mode), mode, owner) },
            reply,
        );
    }

    fn mkdir(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        self.make(parent, name, template(Kind::Directory, mode, owner), reply);
    }

    fn symlink(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        target: &Path,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        self.make(
            parent,
            name,
            Inode { target: bytes(target.as_os_str()), ..template(Kind::Symlink, 0o777, owner) },
            reply,
        );
    }

    fn unlink(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let name = bytes(name);
        self.run(async move |it| done(reply, it.fs.unlink(&it.name(parent, name)).await));
    }

    fn rmdir(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let name = bytes(name);
        self.run(async move |it| {
            let name = it.name(parent, name);
            done(reply, it.fs.remove_directory(&name).await.map(|()| _ = it.kernel.unname(&name)));
        });
    }

    fn rename(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        new_parent: INodeNo,
        new_name: &OsStr,
        flags: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        let Some(replacing) = translate::renaming(flags) else { return reply.error(Errno::EINVAL) };
        let (name, new_name) = (bytes(name), bytes(new_name));
        self.run(async move |it| {
            done(
                reply,
                it.rename(it.name(parent, name), it.name(new_parent, new_name), replacing).await,
            )
        });
    }

    fn link(&self, _: &Request, node: INodeNo, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let name = bytes(name);
        self.run(async move |it| {
            let name = it.name(parent, name);
            it.linked(reply, &name, it.fs.link(&name, it.kernel.ino(node)).await);
        });
    }

    fn open(&self, _: &Request, node: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        self.run(async move |it| match it.open(it.kernel.ino(node), flags.0).await {
            Ok((number, flags)) => reply.opened(number, flags),
            Err(fault) => reply.error(errno(fault)),
        });
    }

    fn opendir(&self, _: &Request, node: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        self.run(async move |it| match it.open(it.kernel.ino(node), 0).await {
            Ok((number, _)) => reply.opened(number, FopenFlags::empty()),
            Err(fault) => reply.error(errno(fault)),
        });
    }

    fn create(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        flags: i32,
        _: bool,
        owner: Owner,
        reply: ReplyCreate,
    ) {
        let name = bytes(name);
        self.run(async move |it| {
            it.create(it.name(parent, name), template(Kind::File, mode, owner), flags, reply).await
        });
    }

    fn read(
        &self,
        _: &Request,
        _: INodeNo,
        number: FileHandle,
        offset: u64,
        length: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        self.run(async move |it| match it.read(number, offset, length).await {
            Ok(data) => reply.data(&data),
            Err(fault) => reply.error(errno(fault)),
        });
    }

    fn write(
        &self,
        _: &Request,
        _: INodeNo,
        number: FileHandle,
        offset: u64,
        data: &[u8],
        manner: WriteFlags,
        flags: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let (length, write) = (data.len() as u32, Write::new(offset, data, manner, flags));
        self.run(async move |it| match it.write(number, write).await {
            Ok(()) => reply.written(length),
            Err(fault) => reply.error(errno(fault)),
        });
    }

    fn flush(
        &self,
        _: &Request,
        _: INodeNo,
        number: FileHandle,
        owner: LockOwner,
        reply: ReplyEmpty,
    ) {
        self.run(async move |it| done(reply, it.flush(number, owner.0).await));
    }

    fn release(
        &self,
        _: &Request,
        _: INodeNo,
        number: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        self.run(async move |it| {
            it.release(number).await;
            reply.ok();
        });
    }

    fn releasedir(
        &self,
        _: &Request,
        _: INodeNo,
        number: FileHandle,
        _: OpenFlags,
        reply: ReplyEmpty,
    ) {
        self.run(async move |it| {
            it.release(number).await;
            reply.ok();
        });
    }

    fn fsync(
        &self,
        _: &Request,
        _: INodeNo,
        number: FileHandle,
        only_data: bool,
        reply: ReplyEmpty,
    ) {
        let durability = if only_data { Durability::Data } else { Durability::All };
        self.run(async move |it| {
            done(reply, async { it.handle(number)?.file.sync(durability).await }.await)
        });
    }

    /// Every change to a directory is durable when it returns.
    fn fsyncdir(&self, _: &Request, _: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        reply.ok();
    }

    fn syncfs(&self, _: &Request, _: INodeNo, reply: ReplyEmpty) {
        self.run(async move |it| done(reply, it.fs.sync_all().await));
    }

    fn readdir(
        &self,
        _: &Request,
        _: INodeNo,
        number: FileHandle,
        offset: u64,
        mut reply: ReplyDirectory,
    ) {
        self.run(async move |it| match it.read_directory(number, offset, &mut reply).await {
            Ok(()) => reply.ok(),
            Err(fault) => reply.error(errno(fault)),
        });
    }

    fn statfs(&self, _: &Request, node: INodeNo, reply: ReplyStatfs) {
        self.run(async move |it| it.statfs(node, reply).await);
    }

    fn setxattr(
        &self,
        _: &Request,
        node: INodeNo,
        name: &OsStr,
        value: &[u8],
        flags: i32,
        _: u32,
        reply: ReplyEmpty,
    ) {
        let replacing = translate::xattr_setting(flags);
        self.change_xattr(node, name, Some(Bytes::copy_from_slice(value)), replacing, reply);
    }

    fn removexattr(&self, _: &Request, node: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.change_xattr(node, name, None, Replacing::Allowed, reply);
    }

    fn getxattr(&self, _: &Request, node: INodeNo, name: &OsStr, room: u32, reply: ReplyXattr) {
        match xattr_name(name) {
            Ok(name) => self.run(async move |it| it.get_xattr(node, Some(name), room, reply).await),
            Err(fault) => reply.error(errno(fault)),
        }
    }

    fn listxattr(&self, _: &Request, node: INodeNo, room: u32, reply: ReplyXattr) {
        self.run(async move |it| it.get_xattr(node, None, room, reply).await);
    }

    fn getlk(
        &self,
        _: &Request,
        _: INodeNo,
        number: FileHandle,
        owner: LockOwner,
        first: u64,
        last: u64,
        kind: i32,
        pid: u32,
        reply: ReplyLock,
    ) {
        let lock = translate::lock(LockFamily::Record, owner.0, (first, last), kind, pid);
        self.run(async move |it| {
            match async { it.handle(number)?.file.lock(lock, Patience::Test, pending()).await }
                .await
            {
                Ok(Some(held)) => {
                    reply.locked(held.first, held.last, translate::lock_type(held.mode()), held.pid)
                }
                Ok(None) => reply.locked(first, last, libc::F_UNLCK, 0),
                Err(fault) => reply.error(errno(fault)),
            }
        });
    }

    fn setlk(
        &self,
        request: &Request,
        _: INodeNo,
        number: FileHandle,
        owner: LockOwner,
        first: u64,
        last: u64,
        kind: i32,
        pid: u32,
        sleep: bool,
        reply: ReplyEmpty,
    ) {
        let (lock, request) = (
            translate::lock(LockFamily::Record, owner.0, (first, last), kind, pid),
            request.request_id().0,
        );
        self.run(async move |it| {
            done(reply, it.lock(number, lock, patience(sleep), request).await)
        });
    }

    fn flock(
        &self,
        request: &Request,
        _: INodeNo,
        number: FileHandle,
        owner: LockOwner,
        kind: i32,
        pid: u32,
        sleep: bool,
        reply: ReplyEmpty,
    ) {
        let (lock, request) = (
            translate::lock(LockFamily::Whole, owner.0, WHOLE_FILE, kind, pid),
            request.request_id().0,
        );
        self.run(async move |it| {
            done(reply, it.lock(number, lock, patience(sleep), request).await)
        });
    }

    fn fallocate(
        &self,
        _: &Request,
        _: INodeNo,
        number: FileHandle,
        offset: u64,
        length: u64,
        mode: i32,
        reply: ReplyEmpty,
    ) {
        self.run(async move |it| done(reply, it.allocate(number, offset, length, mode).await));
    }
}
