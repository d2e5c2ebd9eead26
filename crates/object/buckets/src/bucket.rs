//! The handle on a bucket, and how a request comes to see its present configuration.
//!
//! A request starts from a cached profile. The first thing that it does to the table also confirms
//! that profile, at no cost, because the table refuses an older generation. If it is refused, nothing
//! has happened, and the request starts over. From then on it follows any change.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use shoal_table::Table;

use crate::gateway::Gateway;
use crate::limits::ATTEMPTS_MAX;
use crate::{Buckets, Error, Profile, Versioning};

/// Clones are the same handle.
#[derive(Clone)]
pub struct Bucket(Rc<Handle>);

struct Handle {
    buckets: Buckets,
    profile: RefCell<Rc<Profile>>,
    trust: Cell<Trust>,
    /// Operations that are under way, or that ended with no known outcome.
    doubts: Cell<u32>,
    /// Its last change of the configuration lost to another.
    is_overtaken: Cell<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Trust {
    /// The profile may be out of date.
    Cached,
    /// It was current at some moment of this handle's life.
    Confirmed,
    /// The handle fails once the profile is out of date.
    Fixed,
}

impl Buckets {
    /// The bucket as it is now. The handle follows later changes to its configuration.
    pub async fn bucket(&self, name: &str) -> Result<Bucket, Error> {
        Ok(self.handle(self.look_up(name).await?, Trust::Confirmed))
    }

    /// Serves a request to a bucket, usually without looking it up. Whatever `serve` returns was
    /// decided by a profile that was current during the call: otherwise it is run again. So until it
    /// has confirmed the bucket, it must do nothing that cannot be repeated. Any one operation on
    /// objects confirms it, and so does [`Bucket::confirm`]. After an operation that may or may not
    /// have taken effect, it is never run again.
    pub async fn visit<T, E: From<Error>>(
        &self,
        name: &str,
        mut serve: impl AsyncFnMut(&Bucket) -> Result<T, E>,
    ) -> Result<T, E> {
        let cached = self.0.profiles.borrow().get(name);
        let mut bucket = match cached {
            Some(profile) => self.handle(profile, Trust::Cached),
            None => Box::pin(self.bucket(name)).await?,
        };
        for _ in 0..ATTEMPTS_MAX {
            let outcome = serve(&bucket).await;
            let (is_in_doubt, is_overtaken) =
                (bucket.0.doubts.get() > 0, bucket.0.is_overtaken.get());
            let is_confirmed = bucket.0.trust.get() == Trust::Confirmed && !is_overtaken;
            if is_confirmed || is_in_doubt && outcome.is_err() {
                return outcome;
            }
            let fresh = Box::pin(self.bucket(name)).await?;
            if !is_overtaken && fresh.profile().stored == bucket.profile().stored {
                bucket.note_current();
                return outcome;
            }
            if is_in_doubt {
                return Err(Error::outdated().into());
            }
            tracing::trace!(target: "rare", "a request starts over under a new configuration");
            bucket = fresh;
        }
        Err(Error::contended().into())
    }

    pub(crate) fn handle(&self, profile: Rc<Profile>, trust: Trust) -> Bucket {
        let (profile, trust) = (RefCell::new(profile), Cell::new(trust));
        let (doubts, is_overtaken) = Default::default();
        Bucket(Rc::new(Handle { buckets: self.clone(), profile, trust, doubts, is_overtaken }))
    }
}

impl Bucket {
    pub fn profile(&self) -> Rc<Profile> {
        self.0.profile.borrow().clone()
    }

    pub fn buckets(&self) -> &Buckets {
        &self.0.buckets
    }

    /// Fails if the profile is out of date. It costs a read, unless that is known already.
    pub async fn confirm(&self) -> Result<(), Error> {
        if self.0.trust.get() == Trust::Confirmed {
            return Ok(());
        }
        self.with_table(async |table| Ok(table.get([]).await.map(drop)?)).await
    }

    pub(crate) fn gateway(&self) -> &Rc<Gateway> {
        &self.0.buckets.0
    }

    fn note_current(&self) {
        if self.0.trust.get() == Trust::Cached {
            self.0.trust.set(Trust::Confirmed);
        }
    }

    /// Begins an operation. It stays in doubt unless the result is called with a definite outcome.
    fn begin<T>(&self) -> impl FnOnce(Result<T, Error>) -> Result<T, Error> {
        self.0.doubts.update(|doubts| doubts + 1);
        |outcome| {
            if !matches!(outcome, Err(Error::Unavailable(_))) {
                self.0.doubts.update(|doubts| doubts - 1);
            }
            outcome
        }
    }

    /// Runs an operation on the catalog, which says whether it found the record of this profile there.
    pub(crate) async fn with_record(
        &self,
        operation: impl Future<Output = Result<bool, Error>>,
    ) -> Result<(), Error> {
        let end = self.begin();
        let is_current = end(operation.await)?;
        self.0.is_overtaken.set(!is_current);
        if is_current {
            self.note_current();
            return Ok(());
        }
        self.catch_up().await?;
        Err(Error::outdated())
    }

    /// Looks the bucket up again, if this handle follows changes.
    pub(crate) async fn catch_up(&self) -> Result<(), Error> {
        if self.0.trust.get() == Trust::Confirmed { Box::pin(self.follow()).await } else { Ok(()) }
    }

    /// Runs an operation on the table, and again if the table turns out to be of a later generation.
    pub(crate) async fn with_table<T>(
        &self,
        mut operation: impl AsyncFnMut(&Table) -> Result<T, Error>,
    ) -> Result<T, Error> {
        for _ in 0..ATTEMPTS_MAX {
            let (old, end) = (self.profile(), self.begin());
            match end(operation(&old.table).await) {
                Err(Error::NoSuchBucket) => {}
                outcome => {
                    if outcome.as_ref().err().is_none_or(Error::rests_on_rows) {
                        self.note_current();
                    }
                    return outcome;
                }
            }
            let new = Box::pin(self.latest_profile()).await?;
            if new.stored == old.stored {
                return Err(Error::missing_table(&old.rules.bucket));
            }
            if self.0.trust.get() != Trust::Confirmed {
                return Err(Error::outdated());
            }
            self.0.profile.replace(new);
        }
        Err(Error::contended())
    }

    /// The profile that goes with a table of [`Self::with_table`]. If another task has moved the handle
    /// on meanwhile, this fails as the table would.
    pub(crate) fn profile_of(&self, table: &Table) -> Result<Rc<Profile>, Error> {
        let is_same = |profile: &Rc<Profile>| profile.table.generation() == table.generation();
        Some(self.profile()).filter(is_same).ok_or(Error::NoSuchBucket)
    }

    pub(crate) fn versioning(&self, table: &Table) -> Result<Versioning, Error> {
        Ok(self.profile_of(table)?.configuration().versioning())
    }

    pub(crate) async fn follow(&self) -> Result<(), Error> {
        self.0.profile.replace(self.latest_profile().await?);
        Ok(())
    }

    async fn latest_profile(&self) -> Result<Rc<Profile>, Error> {
        let old = self.profile();
        let new = self.0.buckets.look_up(&old.rules.bucket).await?;
        if new.record.id == old.record.id { Ok(new) } else { Err(Error::NoSuchBucket) }
    }
}
