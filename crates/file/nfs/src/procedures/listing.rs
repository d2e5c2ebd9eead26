//! READDIR and READDIRPLUS.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use shoal_fs::{Attributes, Ino, Kind, Listed};

use super::Visit;
use crate::attributes::ATTRIBUTES_BYTES;
use crate::caller::{EXECUTE, READ};
use crate::handle::HANDLE_BYTES;
use crate::request::{Detail, Listing};
use crate::status::{Outcome, Status};
use crate::xdr::Writer;

/// The directory's attributes, the verifier, and the two words at the end.
const FRAME_BYTES: usize = 4 + ATTRIBUTES_BYTES + 8 + 8;
/// Of an entry, beside its name.
const ENTRY_BYTES: usize = 4 + 8 + 4 + 8;
const DETAIL_BYTES: usize = 4 + ATTRIBUTES_BYTES + 8 + HANDLE_BYTES;
const LOOKS_IN_FLIGHT: usize = 64;

#[derive(PartialEq)]
enum Rest {
    More,
    Nothing,
}

impl Visit<'_> {
    pub(super) async fn list(&self, ino: Ino, listing: Listing, out: &mut Writer) -> Outcome {
        let directory = self.attributes(ino).await?;
        self.caller.check_directory(READ, &directory.inode)?;
        let (entries, rest) = self.gather(&directory, &listing).await?;
        Status::TooSmall.unless(
            listing.bytes_max >= FRAME_BYTES && (rest == Rest::Nothing || !entries.is_empty()),
        )?;
        // A handle is what a lookup gives, and so needs the same right.
        let is_detailed =
            listing.detail == Detail::WithAttributes && self.caller.may(EXECUTE, &directory.inode);
        let look = async |entry: Listed| {
            let found = if is_detailed { self.living(entry.ino).await.ok() } else { None };
            (entry, found)
        };
        let mut entries = stream::iter(entries).map(look).buffered(LOOKS_IN_FLIGHT);
        self.show(Some(&directory), out).u64(0);
        while let Some((entry, found)) = entries.next().await {
            out.present().u64(entry.ino).opaque(&entry.name).u64(entry.cookie);
            if listing.detail == Detail::WithAttributes {
                match self.show(found.as_ref(), out) {
                    out if found.is_some() => out.present().opaque(&self.handle(entry.ino)),
                    out => out.absent(),
                };
            }
        }
        out.absent().u32((rest == Rest::Nothing).into());
        Ok(())
    }

    /// As many entries as fit.
    async fn gather(
        &self,
        directory: &Attributes,
        listing: &Listing,
    ) -> Outcome<(Vec<Listed>, Rest)> {
        // The cookies of stored names are all above these two.
        let dots = [(1, ".", directory.ino), (2, "..", self.parent(directory))];
        let dot = |(cookie, name, ino)| Listed {
            name: Bytes::from(name),
            ino,
            kind: Kind::Directory.into(),
            cookie,
        };
        let mut page = Vec::from_iter(dots.into_iter().filter(|it| it.0 > listing.after).map(dot));
        let detail_bytes = if listing.detail == Detail::Names { 0 } else { DETAIL_BYTES };
        let (mut entries, mut names_bytes, mut next) = (Vec::new(), 0, Some(listing.after));
        loop {
            for entry in page {
                names_bytes += ENTRY_BYTES + entry.name.len().next_multiple_of(4);
                if FRAME_BYTES + names_bytes + (entries.len() + 1) * detail_bytes
                    > listing.bytes_max
                    || names_bytes > listing.names_bytes_max && !entries.is_empty()
                {
                    return Ok((entries, Rest::More));
                }
                entries.push(entry);
            }
            let Some(after) = next else { return Ok((entries, Rest::Nothing)) };
            (page, next) = self.fs().list(directory.ino, after).await?;
        }
    }
}
