//! Writes, alone and in rivalry, and the removal of old versions.

use fastrand::Rng;
use futures_util::future::join;
use shoal_buckets::{Bucket, Buckets, Condition, Error, Governance, ListQuery, VersionId};

use super::{Fate, Gateways, configuration, everything, name, value};
use crate::register::{Access, Guard, Outcome};

#[derive(Clone, Copy)]
enum Write {
    Delete,
    Whole(u64),
    InParts(u64),
}

impl Gateways {
    fn draw_put(&self, rng: &mut Rng) -> Write {
        let value = self.draw_value(rng);
        if rng.u8(..5) == 0 { Write::InParts(value) } else { Write::Whole(value) }
    }

    pub(super) async fn set(
        &self,
        buckets: &Buckets,
        number: usize,
        rng: &mut Rng,
    ) -> Result<(), Error> {
        let write = if rng.u8(..4) == 0 { Write::Delete } else { self.draw_put(rng) };
        let guard = match (self.keys[number].seen.get(), write) {
            (None, Write::Delete) => Guard::Always,
            (seen, _) if rng.u8(..3) == 0 => Guard::Is(seen),
            _ => Guard::Always,
        };
        self.write(buckets, number, guard, write).await.map(drop)
    }

    /// Two gateways write at once, on one condition. The key's history tells whether both could win.
    pub(super) async fn duel(
        &self,
        [a, b]: &[Buckets; 2],
        number: usize,
        rng: &mut Rng,
    ) -> Result<(), Error> {
        let guard = Guard::Is(self.keys[number].seen.get());
        let write = |buckets, rng: &mut Rng| {
            Box::pin(self.write(buckets, number, guard, self.draw_put(rng)))
        };
        let (first, second) = join(write(a, rng), write(b, rng)).await;
        match first?.xor(second?) {
            Some(VersionId::NULL) => {
                tracing::trace!(target: "rare", "a conditional write beats its rival")
            }
            Some(_) => {
                tracing::trace!(target: "rare", "a conditional write beats its rival to a new version")
            }
            None => {}
        }
        Ok(())
    }

    /// The version that it made, if it took effect.
    async fn write(
        &self,
        buckets: &Buckets,
        number: usize,
        guard: Guard,
        write: Write,
    ) -> Result<Option<VersionId>, Error> {
        let (key, name) = (&self.keys[number], name(number));
        let condition = match guard {
            Guard::Always => Condition::Always,
            Guard::Is(seen) => {
                seen.map_or(Condition::Absent, |it| Condition::Matches(it.to_string()))
            }
        };
        let value = match write {
            Write::Delete => None,
            Write::Whole(value) | Write::InParts(value) => Some(value),
        };
        key.fates.borrow_mut().extend(value.map(|value| (value, Fate::Open)));
        let pending = key.history.begin(Access::Write(guard, value));
        let serve = async |bucket: &Bucket| {
            Ok(match write {
                Write::Delete => bucket.delete(&name, &condition).await?.unwrap_or(VersionId::NULL),
                Write::Whole(it) => value::put(bucket, &name, it, &condition).await?.version,
                Write::InParts(it) => {
                    value::put_in_parts(bucket, &name, it, &condition).await?.version
                }
            })
        };
        let refusal = match self.visit(buckets, serve).await {
            Ok(version) => {
                key.seen.set(value);
                pending.end(Outcome::Written);
                if let Some(value) = value
                    && version != VersionId::NULL
                    && !configuration::may_expire(&name)
                    && key.fates.borrow()[&value] == Fate::Open
                {
                    key.fates.borrow_mut().insert(value, Fate::Kept(version));
                }
                return Ok(Some(version));
            }
            Err(error @ Error::Unavailable(_)) => return Err(error),
            Err(refusal) => refusal,
        };
        key.fates.borrow_mut().retain(|other, _| Some(*other) != value);
        if let Error::PreconditionFailed | Error::NoSuchKey = refusal {
            pending.end(Outcome::GuardFailed);
            return Ok(None);
        }
        pending.withdraw();
        // A rule aborts uploads at midnight.
        if refusal == Error::NoSuchUpload { Ok(None) } else { Err(refusal) }
    }

    /// Removes a noncurrent version. The null one is spared, since it may become the latest again.
    pub(super) async fn prune(
        &self,
        buckets: &Buckets,
        number: usize,
        rng: &mut Rng,
    ) -> Result<(), Error> {
        let (query, choice) = (ListQuery { prefix: name(number), ..everything() }, rng.usize(..));
        let serve = async |bucket: &Bucket| {
            let mut old = bucket.list_versions(&query, None).await?.items;
            old.retain(|(_, it)| !it.is_latest && it.info.version != VersionId::NULL);
            let Some((key, victim)) = old.get(choice % old.len().max(1)) else { return Ok(()) };
            let note = |fate| {
                if !victim.info.is_marker {
                    let earlier =
                        self.keys[number].fates.borrow_mut().insert(value::of(&victim.info), fate);
                    assert!(
                        earlier.is_some(),
                        "key {number} has a version whose write was refused"
                    );
                }
            };
            note(Fate::Doomed);
            bucket
                .delete_version(key, victim.info.version, &Condition::Always, Governance::Heeded)
                .await?;
            note(Fate::Removed);
            Ok(())
        };
        self.visit(buckets, serve).await
    }
}
