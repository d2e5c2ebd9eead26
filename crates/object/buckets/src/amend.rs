//! Changing the metadata of a version, and leaving its bytes.

use crate::format::{Body, decode, encode};
use crate::limits::ATTEMPTS_MAX;
use crate::replace::try_apply;
use crate::rows::{self, BODIES};
use crate::view::View;
use crate::{Bucket, Configuration, Error, Governance, Metadata, ObjectInfo, VersionId};

impl Bucket {
    /// Changes the latest version, or the one given. `change` runs again if that changes meanwhile.
    /// Of a locked version, only the tags, the access list and the lock itself can change.
    pub async fn amend<E: From<Error>>(
        &self,
        key: &[u8],
        version: Option<VersionId>,
        governance: Governance,
        mut change: impl FnMut(&ObjectInfo, &mut Metadata) -> Result<(), E>,
    ) -> Result<ObjectInfo, E> {
        let (group, gateway) = (rows::group(key)?, self.gateway());
        self.with_table(async |table| {
            let profile = self.profile_of(table)?;
            let configuration = profile.configuration();
            for _ in 0..ATTEMPTS_MAX {
                let versioning = configuration.versioning();
                let mut view =
                    View::read(table, versioning, &group, version.into(), &[BODIES]).await?;
                let found = view.object(version, gateway.wall_ms())?;
                let (mut entry, stored) = (found.entry, found.body.unwrap_or_default());
                let mut body: Body = decode(&stored)?;
                let old = entry.metadata(std::mem::take(&mut body.metadata))?;
                let mut new = old.clone();
                if let Err(refusal) = change(&entry.info()?, &mut new) {
                    return Ok(Err(refusal));
                }
                check(&old, &new, configuration, gateway.time_for(&old.lock).await?, governance)?;
                if new.expires.is_some() {
                    self.expect_expiries().await?;
                }
                body.metadata = entry.adopt(new);
                entry.revision = entry.revision.wrapping_add(1);
                let (mut batch, body) =
                    (view.rewrite(found.place, &entry, &gateway.host), encode(&body));
                // A hold may have to be lifted before a full cluster can be emptied.
                if body.len() <= stored.len() {
                    batch = batch.freeing();
                }
                if body != stored {
                    batch = batch.put(BODIES, &rows::content(&group, entry.version), body);
                }
                if try_apply(table, &batch).await? {
                    return entry.info().map(Ok);
                }
            }
            Err(Error::contended())
        })
        .await?
    }

    /// Has the collectors look for expired objects in this bucket from now on.
    pub(crate) async fn expect_expiries(&self) -> Result<(), Error> {
        let profile = self.profile();
        if profile.configuration().has_expiries {
            return Ok(());
        }
        self.confirm().await?;
        let enlist = async |bucket: &Bucket| {
            let old = bucket.profile().configuration().clone();
            bucket.configure(Configuration { has_expiries: true, ..old }).await
        };
        Box::pin(self.buckets().visit(&profile.rules.bucket, enlist)).await
    }
}

fn check(
    old: &Metadata,
    new: &Metadata,
    configuration: &Configuration,
    now_ms: u64,
    governance: Governance,
) -> Result<(), Error> {
    new.check()?;
    if new.lock != old.lock && configuration.lock.is_none() {
        return Err(Error::NoObjectLock);
    }
    let lists_segments = |it: &Metadata| {
        it.manifest.as_ref().is_some_and(|it| it.prefix.is_none() || !it.segments.is_empty())
    };
    if new.manifest != old.manifest && (lists_segments(old) || lists_segments(new)) {
        return Err(Error::Invalid("a list of segments comes only with a new object".into()));
    }
    let is_same = (&new.headers, &new.user) == (&old.headers, &old.user)
        && (&new.manifest, new.expires) == (&old.manifest, old.expires);
    if !is_same {
        old.lock.check_removal(now_ms, governance)?;
    }
    old.lock.check_change(&new.lock, now_ms, governance)
}
