//! Refusing writes beyond the quota of a bucket or of its owner.
//!
//! A gateway goes by its last count and its own writes since. Those of other gateways show with the
//! next count, so together they can overshoot by a few seconds of writing.

use std::rc::Rc;
use std::time::Duration;

use crate::usage::{Count, Holder, Tally};
use crate::{Bucket, Error};

const COUNT_LIFETIME: Duration = Duration::from_secs(5);

/// Every version counts, and the parts of unfinished uploads. This is also the stored record.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub struct Quota {
    #[prost(uint64, optional, tag = "1")]
    pub bytes_max: Option<u64>,
    #[prost(uint64, optional, tag = "2")]
    pub objects_max: Option<u64>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Growth {
    pub objects: u64,
    pub bytes: u64,
}

impl Growth {
    pub fn object(bytes: u64) -> Self {
        Self { objects: 1, bytes }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            objects: self.objects + other.objects,
            bytes: self.bytes.saturating_add(other.bytes),
        }
    }

    pub fn less(self, other: Self) -> Self {
        Self {
            objects: self.objects - other.objects,
            bytes: self.bytes.saturating_sub(other.bytes),
        }
    }
}

/// Room that a write holds under each quota until it ends. Then the next count has it, or it failed.
#[must_use]
pub(crate) struct Charge {
    tallies: Vec<Rc<Tally>>,
    growth: Growth,
}

impl Charge {
    fn add(&mut self, tally: Rc<Tally>) {
        tally.held.update(|held| held.plus(self.growth));
        self.tallies.push(tally);
    }

    /// For a write that was never tried.
    fn withdraw(mut self) {
        for tally in self.tallies.drain(..) {
            tally.held.update(|held| held.less(self.growth));
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        for tally in &self.tallies {
            tally.held.update(|held| held.less(self.growth));
            tally.added.update(|added| added.plus(self.growth));
        }
    }
}

impl Quota {
    fn check(&self, whose: &str, count: Count, growth: Growth) -> Result<(), Error> {
        let used =
            Growth { objects: count.usage.total_objects(), bytes: count.usage.total_bytes() };
        let total = used.plus(growth);
        let limits =
            [(self.bytes_max, total.bytes, "bytes"), (self.objects_max, total.objects, "objects")];
        match limits.into_iter().find(|(most, total, _)| most.is_some_and(|most| *total > most)) {
            Some((Some(most), _, unit)) => {
                Err(Error::QuotaExceeded(format!("{whose} may hold {most} {unit}")))
            }
            _ => Ok(()),
        }
    }
}

impl Bucket {
    /// Fails if there is no room.
    pub(crate) async fn admit(&self, growth: Growth) -> Result<(), Error> {
        self.charge(growth).await.map(Charge::withdraw)
    }

    /// The same, for a write that is about to be committed.
    pub(crate) async fn charge(&self, growth: Growth) -> Result<Charge, Error> {
        let profile = self.profile();
        let (owner, tallies) = (&profile.rules.owner, &self.gateway().tallies);
        let of_user =
            self.buckets().recent_user(owner).await?.map(|user| user.quota).unwrap_or_default();
        let (of_bucket, mut charge) =
            (profile.configuration().quota, Charge { tallies: Vec::new(), growth });
        if of_bucket != Quota::default() {
            let tally = tallies.of(Holder::Bucket(profile.record.id));
            Box::pin(self.fit("the bucket", of_bucket, &tally, growth, self.count())).await?;
            charge.add(tally);
        }
        if of_user != Quota::default() {
            let (tally, recount) =
                (tallies.of(Holder::User(owner.clone())), self.buckets().count_of(owner));
            Box::pin(self.fit("the bucket's owner", of_user, &tally, growth, recount)).await?;
            charge.add(tally);
        }
        Ok(charge)
    }

    /// It counts again before it refuses, since something may have been deleted.
    async fn fit(
        &self,
        whose: &str,
        quota: Quota,
        tally: &Tally,
        growth: Growth,
        recount: impl Future<Output = Result<Count, Error>>,
    ) -> Result<(), Error> {
        let now = self.gateway().host.now();
        let check = |count| {
            quota.check(whose, count, tally.added.get().plus(tally.held.get()).plus(growth))
        };
        match tally.count.get() {
            Some(count) if now < count.stands_until + COUNT_LIFETIME && check(count).is_ok() => {
                Ok(())
            }
            _ => check(recount.await?),
        }
    }
}
