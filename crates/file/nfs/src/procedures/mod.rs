//! The NFS procedures. Each writes its results, and what it wrote is dropped if it fails.

mod contents;
mod creation;
mod file_system;
mod inodes;
mod listing;
mod names;

use std::rc::Rc;

use bytes::Bytes;
use shoal_fs::{Attributes, Fs, Ino, Kind, ROOT};

use crate::Listed;
use crate::caller::Caller;
use crate::handle::{HANDLE_BYTES, Handle, Seal};
use crate::presence::Presence;
use crate::request::Operation;
use crate::server::Gateway;
use crate::status::{OK, Outcome, Status};
use crate::volume::Volume;
use crate::watch::Watch;
use crate::xdr::Writer;

/// Of a directory below one that is exported.
const DEPTH_MAX: usize = 4096;

/// One call's stay in an export.
pub struct Visit<'a> {
    gateway: &'a Gateway,
    seal: Rc<Seal>,
    listed: Rc<Listed>,
    pub volume: Rc<Volume>,
    /// The volume's, on the condition that the client is still there.
    fs: Fs,
    caller: Caller,
}

/// An inode that the call may change, as it was before.
struct Subject<'a> {
    before: Attributes,
    watch: Watch<'a>,
}

impl<'a> Visit<'a> {
    pub async fn begin(
        gateway: &'a Gateway,
        seal: Rc<Seal>,
        listed: Rc<Listed>,
        caller: Caller,
    ) -> Outcome<Self> {
        let volume = gateway.volumes.of(&listed.export).await?;
        let caller = if listed.export.trusts_root { caller } else { caller.squashed() };
        Ok(Self { gateway, seal, listed, fs: volume.fs.clone(), volume, caller })
    }

    pub fn provided(self, client: Rc<Presence>) -> Self {
        Self { fs: self.fs.provided(Rc::new(move || client.is_certain())), ..self }
    }

    /// Returns the data of a read, which follows the other results.
    pub async fn run(&self, ino: Ino, operation: Operation, out: &mut Writer) -> Outcome<Bytes> {
        use Operation::*;
        if !matches!(operation, LookUp(_)) {
            out.u32(OK);
        }
        match operation {
            Read { offset, length } => return self.read(ino, offset, length, out).await,
            Write { offset, durability, data } => {
                self.write(ino, offset, data, durability, out).await
            }
            Commit => self.commit(ino, out).await,
            GetAttributes => self.get_attributes(ino, out).await,
            SetAttributes { settings, if_changed_at } => {
                self.set_attributes(ino, settings, if_changed_at, out).await
            }
            Access(asked) => self.access(ino, asked, out).await,
            ReadLink => self.read_link(ino, out).await,
            LookUp(name) => self.look_up(ino, name, out).await,
            // Boxed, so that the common calls do not pay for their size.
            Create(name, creation) => Box::pin(self.create(ino, name, creation, out)).await,
            Make(name, node) => Box::pin(self.make(ino, name, node, out)).await,
            Remove(name) => self.remove(ino, name, Kind::File, out).await,
            RemoveDirectory(name) => self.remove(ino, name, Kind::Directory, out).await,
            Rename(name, to) => Box::pin(self.rename(ino, name, to, out)).await,
            Link(to) => self.link(ino, to, out).await,
            List(listing) => self.list(ino, listing, out).await,
            Usage => self.usage(ino, out).await,
            Abilities => self.abilities(ino, out).await,
            Limits => self.limits(ino, out).await,
        }
        .map(|()| Bytes::new())
    }

    fn fs(&self) -> &Fs {
        &self.fs
    }

    pub fn handle(&self, ino: Ino) -> [u8; HANDLE_BYTES] {
        self.seal.close(Handle { export_id: self.listed.id, ino })
    }

    /// Of an inode that a handle names.
    pub async fn attributes(&self, ino: Ino) -> Outcome<Attributes> {
        let found = self.living(ino).await?;
        if found.inode.is_directory() && ![ROOT, ino].contains(&self.listed.export.root) {
            Box::pin(self.check_inside(found.inode.parent)).await?;
        }
        Ok(found)
    }

    async fn living(&self, ino: Ino) -> Outcome<Attributes> {
        let found = self.fs().attributes(ino).await?;
        if found.inode.links == 0 {
            self.volume.files.forget(ino);
            return Err(Status::Stale);
        }
        Ok(found)
    }

    /// Or a directory that has been moved out of the export would lead to all that is around it.
    async fn check_inside(&self, mut directory: Ino) -> Outcome {
        for _ in 0..DEPTH_MAX {
            match directory {
                _ if directory == self.listed.export.root => return Ok(()),
                0 | ROOT => break,
                _ => directory = self.fs().attributes(directory).await?.inode.parent,
            }
        }
        Err(Status::Stale)
    }

    async fn subject(&self, ino: Ino) -> Outcome<Subject<'_>> {
        let watch = self.volume.watches.watch(ino);
        Ok(Subject { before: self.attributes(ino).await?, watch })
    }

    fn show<'w>(&self, attributes: Option<&Attributes>, out: &'w mut Writer) -> &'w mut Writer {
        match attributes {
            Some(attributes) => out.present().attributes(self.listed.id, attributes),
            None => out.absent(),
        }
    }

    /// What the inode was before the call, if nothing else has changed it, and what it is now.
    async fn show_change(&self, Subject { before, watch }: &Subject<'_>, out: &mut Writer) {
        let after = self.living(before.ino).await.ok();
        // Without a lease, nobody would have said that it changed.
        match watch.is_disturbed() || before.good_for.is_zero() {
            true => out.absent(),
            false => out
                .present()
                .u64(before.inode.size)
                .time(before.inode.modified)
                .time(before.inode.changed),
        };
        self.show(after.as_ref(), out);
    }
}
