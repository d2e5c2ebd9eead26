//! FSSTAT, FSINFO and PATHCONF.

use shoal_fs::Ino;
use shoal_fs::limits::{FILE_BYTES_MAX, LINKS_MAX, NAME_BYTES_MAX};

use super::Visit;
use crate::TRANSFER_BYTES_MAX;
use crate::request::LISTING_BYTES_MAX;
use crate::status::{Outcome, Status};
use crate::xdr::Writer;

/// Where no quota limits them.
const INODES_FREE: u64 = 1 << 32;
const TRANSFER_MULTIPLE_BYTES: u32 = 4096;
/// Hard links, symbolic links, the same limits everywhere, and times that can be set.
const PROPERTIES: u32 = 0x01 | 0x02 | 0x08 | 0x10;

impl Visit<'_> {
    pub(super) async fn usage(&self, ino: Ino, out: &mut Writer) -> Outcome {
        let found = self.attributes(ino).await?;
        let (realm, space) = tokio::join!(biased; self.fs().usage(ino), (self.gateway.options.space)(self.fs().data_pool()));
        let (realm, space) = (realm?, space.ok_or(Status::TryLater)?);
        let (used, free) = match realm.quota.bytes_max {
            Some(most) => {
                (realm.bytes, space.available_bytes.min(most.saturating_sub(realm.bytes)))
            }
            None => (space.stored_bytes, space.available_bytes),
        };
        let inodes_free =
            realm.quota.inodes_max.map_or(INODES_FREE, |most| most.saturating_sub(realm.inodes));
        self.show(Some(&found), out).u64(used.saturating_add(free)).u64(free).u64(free);
        let unchanging_seconds = 0;
        out.u64(realm.inodes.saturating_add(inodes_free))
            .u64(inodes_free)
            .u64(inodes_free)
            .u32(unchanging_seconds);
        Ok(())
    }

    pub(super) async fn abilities(&self, ino: Ino, out: &mut Writer) -> Outcome {
        let (most, time_step) = (TRANSFER_BYTES_MAX as u32, [0, 1]);
        let transfers = [most, most, TRANSFER_MULTIPLE_BYTES];
        self.show(Some(&self.attributes(ino).await?), out).words(&transfers).words(&transfers);
        out.u32(LISTING_BYTES_MAX as u32).u64(FILE_BYTES_MAX).words(&time_step).u32(PROPERTIES);
        Ok(())
    }

    pub(super) async fn limits(&self, ino: Ino, out: &mut Writer) -> Outcome {
        let (refuses_long_names, restricts_chown, ignores_case, keeps_case) = (1, 1, 0, 1);
        self.show(Some(&self.attributes(ino).await?), out)
            .words(&[LINKS_MAX, NAME_BYTES_MAX as u32]);
        out.words(&[refuses_long_names, restricts_chown, ignores_case, keeps_case]);
        Ok(())
    }
}
