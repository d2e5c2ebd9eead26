//! CREATE, MKDIR, SYMLINK and MKNOD.

use bytes::Bytes;
use shoal_fs::{Attributes, Change, Ino, Inode, Kind, Name, Time};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::names::name_in;
use super::{Subject, Visit};
use crate::attributes::{self, Settings};
use crate::caller::{EXECUTE, SET_GROUP_ID, WRITE};
use crate::request::{Creation, Node};
use crate::status::{Outcome, Status};
use crate::xdr::Writer;

/// How often other hosts may make and remove a name under a call that wants it either way.
const RACES_MAX: usize = 16;

impl Visit<'_> {
    pub(super) async fn create(
        &self,
        directory: Ino,
        name: Bytes,
        creation: Creation,
        out: &mut Writer,
    ) -> Outcome {
        let (name, subject) =
            (name_in(directory, name, Status::Exists)?, self.subject(directory).await?);
        let directory = &subject.before.inode;
        let ino = match creation {
            Creation::Guarded(settings) => {
                self.add(directory, &name, blank(Kind::File), settings).await?
            }
            Creation::Unchecked(settings) => self.add_or_open(directory, &name, settings).await?,
            Creation::Exclusive { verifier } => self.add_once(directory, &name, verifier).await?,
        };
        self.show_new(ino, &subject, out).await;
        Ok(())
    }

    pub(super) async fn make(
        &self,
        directory: Ino,
        name: Bytes,
        node: Node,
        out: &mut Writer,
    ) -> Outcome {
        let (name, directory) =
            (name_in(directory, name, Status::Exists)?, self.subject(directory).await?);
        let (inode, settings) = match node {
            Node::Directory(settings) => (blank(Kind::Directory), settings),
            Node::Channel(kind, settings) => (blank(kind), settings),
            Node::Symlink(settings, target) => {
                Status::Invalid.unless(!target.is_empty() && !target.contains(&0))?;
                (
                    Inode { target, ..blank(Kind::Symlink) },
                    Settings { permissions: Some(0o777), ..settings },
                )
            }
            Node::Device { kind, settings, major, minor } => {
                Status::NotOwner.unless(self.caller.is_root())?;
                let device = attributes::device(major, minor).ok_or(Status::Invalid)?;
                (Inode { device, ..blank(kind) }, settings)
            }
            Node::Other => return Err(Status::BadType),
        };
        let ino = self
            .add(&directory.before.inode, &name, inode, Settings { size: None, ..settings })
            .await?;
        self.show_new(ino, &directory, out).await;
        Ok(())
    }

    /// An owner or group that the caller cannot give it is ignored: a squashed root asks for its own.
    async fn add(
        &self,
        directory: &Inode,
        name: &Name,
        mut inode: Inode,
        asked: Settings,
    ) -> Outcome<Ino> {
        let caller = &self.caller;
        caller.check_directory(WRITE | EXECUTE, directory)?;
        let gid = asked.gid.filter(|gid| caller.acts_for_group(*gid));
        let inherited = (directory.permissions & SET_GROUP_ID != 0).then_some(directory.gid);
        inode.uid = asked.uid.filter(|_| caller.is_root()).unwrap_or(caller.uid);
        inode.gid = inherited.or(gid).unwrap_or(caller.gid);
        inode.permissions = asked.permissions.unwrap_or(inode.permissions);
        if !caller.acts_for_group(inode.gid) {
            inode.permissions &= !SET_GROUP_ID;
        }
        let made = self.fs().create(name, inode).await?.attributes;
        let rest = Settings {
            gid: gid.filter(|gid| *gid != made.inode.gid),
            size: asked.size.filter(|size| *size > 0),
            permissions: None,
            uid: None,
            ..asked
        };
        // A repeat would find the name taken, so it is finished however late, unless that cuts data.
        let fs = if rest.size.is_some() { self.fs() } else { &self.volume.fs };
        self.apply(fs, rest, &made).await.map(|()| made.ino)
    }

    /// Of a file that exists, only the size is set.
    async fn add_or_open(&self, directory: &Inode, name: &Name, asked: Settings) -> Outcome<Ino> {
        self.caller.check_directory(EXECUTE, directory)?;
        for _ in 0..RACES_MAX {
            if let Some(found) = self.entry(name).await? {
                Status::Exists.unless(found.inode.kind() == Kind::File)?;
                // This is an open, so even the owner needs the right.
                Status::Denied
                    .unless(asked.size.is_none() || self.caller.may(WRITE, &found.inode))?;
                let _watch = self.volume.watches.watch(found.ino);
                self.apply(self.fs(), Settings { size: asked.size, ..Settings::default() }, &found)
                    .await?;
                return Ok(found.ino);
            }
            match self.add(directory, name, blank(Kind::File), asked).await {
                Err(Status::Exists) => {}
                outcome => return outcome,
            }
        }
        Err(Status::Exists)
    }

    /// The verifier is kept in the file's times, which the client sets next. A new inode cannot be
    /// given those, so until it has them its owner is a hash of the verifier. A repeat then knows its
    /// own file through any gateway, wherever the first try was cut off.
    async fn add_once(&self, directory: &Inode, name: &Name, verifier: u64) -> Outcome<Ino> {
        let caller = &self.caller;
        caller.check_directory(WRITE | EXECUTE, directory)?;
        let [accessed, modified] = [verifier >> 32, verifier & u64::from(u32::MAX)]
            .map(|half| Time { seconds: half as i64, nanoseconds: 0 });
        // Among the ids that systems leave unused.
        let token = xxh3_64_with_seed(&verifier.to_be_bytes(), caller.uid.into()) as u32 | 1 << 31;
        let draft = Inode { uid: token, gid: caller.gid, permissions: 0, ..blank(Kind::File) };
        let Attributes { ino, inode, .. } =
            match self.fs().create(name, draft).await.map_err(Status::from) {
                Err(Status::Exists) => self.entry(name).await?.ok_or(Status::Exists)?,
                made => made?.attributes,
            };
        Status::Exists.unless(inode.kind() == Kind::File && inode.size == 0)?;
        if (inode.uid, inode.accessed, inode.modified) == (caller.uid, accessed, modified) {
            return Ok(ino);
        }
        Status::Exists.unless((inode.uid, inode.permissions) == (token, 0))?;
        let (permissions, uid) = (Some(blank(Kind::File).permissions), Some(caller.uid));
        let change = Change {
            ino,
            permissions,
            uid,
            gid: None,
            accessed: Some(accessed),
            modified: Some(modified),
        };
        Ok(self.fs().change(change).await?.ino)
    }

    async fn show_new(&self, ino: Ino, directory: &Subject<'_>, out: &mut Writer) {
        let made = self.living(ino).await.ok();
        self.show(made.as_ref(), out.present().opaque(&self.handle(ino)));
        self.show_change(directory, out).await;
    }
}

/// It is its owner's alone, unless the client gives a mode.
fn blank(kind: Kind) -> Inode {
    let permissions = if kind == Kind::Directory { 0o700 } else { 0o600 };
    Inode { kind: kind.into(), permissions, ..Inode::default() }
}
