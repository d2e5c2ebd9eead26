//! READ, WRITE and COMMIT.

use bytes::Bytes;
use shoal_fs::limits::FILE_BYTES_MAX;
use shoal_fs::{Change, Durability, Ino, Kind};

use super::Visit;
use crate::caller::{READ, WRITE};
use crate::status::{Outcome, Status};
use crate::xdr::Writer;

impl Visit<'_> {
    pub(super) async fn read(
        &self,
        ino: Ino,
        offset: u64,
        length: usize,
        out: &mut Writer,
    ) -> Outcome<Bytes> {
        // From before the read: with later ones, a client would take old data for current.
        let file = self.attributes(ino).await?;
        self.caller.check_contents(READ, &file.inode)?;
        let data = self.volume.files.read(ino, offset, length as u64).await?;
        let (count, end) = (data.len() as u32, offset.saturating_add(length as u64));
        // The file may have grown meanwhile.
        let is_at_end = data.len() < length
            || end >= file.inode.size && end >= self.living(ino).await?.inode.size;
        self.show(Some(&file), out).words(&[count, is_at_end.into(), count]);
        Ok(data)
    }

    pub(super) async fn write(
        &self,
        ino: Ino,
        offset: u64,
        data: Bytes,
        durability: Option<Durability>,
        out: &mut Writer,
    ) -> Outcome {
        let (file, length) = (self.subject(ino).await?, data.len() as u32);
        self.caller.check_contents(WRITE, &file.before.inode)?;
        Status::TooLarge.unless(offset.saturating_add(length.into()) <= FILE_BYTES_MAX)?;
        if let permissions @ Some(_) =
            self.caller.mode_after_write(&file.before.inode).filter(|_| length > 0)
        {
            self.fs().change(Change { ino, permissions, ..Change::default() }).await?;
        }
        let is_wanted = || self.fs().is_wanted();
        let verifier = self.volume.files.write(ino, offset, data, durability, is_wanted).await?;
        self.show_change(&file, out).await;
        let stability = match durability {
            None => 0,
            Some(Durability::Data) => 1,
            Some(Durability::All) => 2,
        };
        out.words(&[length, stability]).u64(verifier);
        Ok(())
    }

    /// Of the whole file, whatever range was asked for. It needs no right, as the mode may have changed.
    pub(super) async fn commit(&self, ino: Ino, out: &mut Writer) -> Outcome {
        let file = self.subject(ino).await?;
        Status::Invalid.unless(file.before.inode.kind() == Kind::File)?;
        let verifier = self.volume.files.commit(ino).await?;
        self.show_change(&file, out).await;
        out.u64(verifier);
        Ok(())
    }
}
