//! What each directory with a quota holds.

use super::{Attempt, Result, damaged};
use crate::limits::REALM_DEPTH_MAX;
use crate::protocol::SetQuota;
use crate::rows::{self, REALMS};
use crate::{Fault, Ino, Realm};

impl Attempt<'_> {
    /// That realm and those around it, from the inside out.
    fn realms(&self, mut ino: Ino) -> Result<Vec<(Ino, Realm)>> {
        let mut realms = Vec::new();
        while ino != 0 || realms.is_empty() {
            let realm = self
                .row::<Realm>(rows::key(REALMS, ino))?
                .filter(|_| realms.len() <= REALM_DEPTH_MAX);
            let realm =
                realm.ok_or_else(|| damaged(format!("the quota of inode {ino} is lost")))?;
            realms.push((ino, realm));
            ino = realm.outer;
        }
        Ok(realms)
    }

    pub(super) fn charge(&mut self, realm: Ino, bytes: i64, inodes: i64) -> Result<()> {
        if (bytes, inodes) == (0, 0) {
            return Ok(());
        }
        for (ino, mut realm) in self.realms(realm)? {
            // Sparse files can add up to more than any count holds.
            realm.bytes = realm.bytes.wrapping_add_signed(bytes);
            realm.inodes = realm.inodes.wrapping_add_signed(inodes);
            let exceeds = |growth: i64, total: u64, most: Option<u64>| {
                growth > 0 && most.is_some_and(|most| total > most)
            };
            if exceeds(bytes, realm.bytes, realm.quota.bytes_max)
                || exceeds(inodes, realm.inodes, realm.quota.inodes_max)
            {
                return Err(Fault::OverQuota.into());
            }
            self.put(rows::key(REALMS, ino), &realm);
        }
        Ok(())
    }

    /// A directory's first quota must come while it is empty, since each inode names its realm.
    pub(super) fn set_quota(&mut self, &SetQuota { ino, quota }: &SetQuota) -> Result<()> {
        let mut inode = self.directory(ino)?;
        let realms = self.realms(inode.realm)?;
        let realm = match realms[0] {
            (own, realm) if own == ino => realm,
            _ if inode.size > 0 => return Err(Fault::NotEmpty.into()),
            _ if realms.len() > REALM_DEPTH_MAX => return Err(Fault::TooManyLinks.into()),
            (outer, _) => Realm { outer, ..Realm::default() },
        };
        self.put(rows::key(REALMS, ino), &Realm { quota, ..realm });
        inode.realm = ino;
        self.save(ino, inode);
        Ok(())
    }

    pub(super) fn usage(&mut self, ino: Ino) -> Result<()> {
        self.plan.reply.realm = Some(self.realms(self.inode(ino)?.realm)?[0].1);
        Ok(())
    }
}
