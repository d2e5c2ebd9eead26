//! LOOKUP, REMOVE, RMDIR, RENAME and LINK.

use bytes::Bytes;
use shoal_fs::limits::NAME_BYTES_MAX;
use shoal_fs::{Attributes, Fault, Ino, Kind, Name, Replacing};

use super::Visit;
use crate::caller::{EXECUTE, WRITE};
use crate::request::Place;
use crate::status::{OK, Outcome, Status};
use crate::xdr::Writer;

/// `for_dots` is the answer to `.` and `..`, which no directory stores.
pub(super) fn name_in(directory: Ino, name: Bytes, for_dots: Status) -> Outcome<Name> {
    Status::NameTooLong.unless(name.len() <= NAME_BYTES_MAX)?;
    Status::Denied.unless(!name.is_empty() && !name.contains(&b'/') && !name.contains(&0))?;
    for_dots.unless(!matches!(&name[..], b"." | b".."))?;
    Ok(Name { directory, name })
}

impl Visit<'_> {
    pub async fn find(&self, directory: &Attributes, name: Bytes) -> Outcome<Attributes> {
        self.caller.check_directory(EXECUTE, &directory.inode)?;
        match &name[..] {
            b"." => Ok(directory.clone()),
            b".." => self.living(self.parent(directory)).await,
            _ => self
                .entry(&name_in(directory.ino, name, Status::Invalid)?)
                .await?
                .ok_or(Status::NotFound),
        }
    }

    /// An export's root is its own.
    pub(super) fn parent(&self, directory: &Attributes) -> Ino {
        if directory.ino == self.listed.export.root {
            directory.ino
        } else {
            directory.inode.parent
        }
    }

    pub(super) async fn entry(&self, name: &Name) -> Outcome<Option<Attributes>> {
        match self.fs().look_up(name).await {
            Err(Fault::NotFound) => Ok(None),
            found => Ok(Some(found?.attributes)),
        }
    }

    /// It writes its own status, since a client that is told of an absent name needs the directory's
    /// attributes to remember that.
    pub(super) async fn look_up(&self, directory: Ino, name: Bytes, out: &mut Writer) -> Outcome {
        let directory = self.attributes(directory).await?;
        match self.find(&directory, name).await {
            Ok(found) => self.show(Some(&found), out.u32(OK).opaque(&self.handle(found.ino))),
            Err(status) => out.u32(status as u32),
        };
        self.show(Some(&directory), out);
        Ok(())
    }

    /// `kind` says only whether it must be a directory.
    pub(super) async fn remove(
        &self,
        directory: Ino,
        name: Bytes,
        kind: Kind,
        out: &mut Writer,
    ) -> Outcome {
        let (name, directory) =
            (name_in(directory, name, Status::Invalid)?, self.subject(directory).await?);
        let doomed = self.removable(&directory.before, &name).await?.ok_or(Status::NotFound)?;
        match kind {
            Kind::Directory => self.fs().remove_directory(&name).await?,
            _ => self.fs().unlink(&name).await?,
        }
        self.release(&doomed).await;
        self.show_change(&directory, out).await;
        Ok(())
    }

    pub(super) async fn rename(
        &self,
        directory: Ino,
        name: Bytes,
        to: Place,
        out: &mut Writer,
    ) -> Outcome {
        let (from, to) =
            (name_in(directory, name, Status::Invalid)?, self.place(to, Status::Invalid)?);
        let source = self.subject(from.directory).await?;
        let other = match to.directory == from.directory {
            true => None,
            false => Some(self.subject(to.directory).await?),
        };
        let target = other.as_ref().unwrap_or(&source);
        let moved = self.removable(&source.before, &from).await?.ok_or(Status::NotFound)?;
        let replaced = self.removable(&target.before, &to).await?;
        let changes_parent = other.is_some() && moved.inode.is_directory();
        Status::Denied.unless(!changes_parent || self.caller.may(WRITE, &moved.inode))?;
        self.fs().rename(&from, &to, Replacing::Allowed).await?;
        if let Some(replaced) = replaced {
            self.release(&replaced).await;
        }
        self.show_change(&source, out).await;
        self.show_change(target, out).await;
        Ok(())
    }

    pub(super) async fn link(&self, ino: Ino, to: Place, out: &mut Writer) -> Outcome {
        let name = self.place(to, Status::Exists)?;
        let (file, directory) = (self.subject(ino).await?, self.subject(name.directory).await?);
        self.caller.check_directory(WRITE | EXECUTE, &directory.before.inode)?;
        let linked = self.fs().link(&name, file.before.ino).await?;
        self.show(Some(&linked.attributes), out);
        self.show_change(&directory, out).await;
        Ok(())
    }

    /// Of a call's second handle, which must be of the same export as its first.
    fn place(&self, Place { directory, name }: Place, for_dots: Status) -> Outcome<Name> {
        let handle = self.seal.open(&directory)?;
        Status::CrossesDevices.unless(handle.export_id == self.listed.id)?;
        name_in(handle.ino, name, for_dots)
    }

    /// What has the name, if the caller may take the name from it.
    async fn removable(&self, directory: &Attributes, name: &Name) -> Outcome<Option<Attributes>> {
        self.caller.check_directory(WRITE | EXECUTE, &directory.inode)?;
        let found = self.entry(name).await?;
        found.iter().try_for_each(|it| self.caller.check_removal(&directory.inode, &it.inode))?;
        Ok(found)
    }

    /// Closes a file if it has just lost its last name.
    async fn release(&self, unlinked: &Attributes) {
        if self.volume.files.has(unlinked.ino) {
            let _ = self.living(unlinked.ino).await;
        }
    }
}
