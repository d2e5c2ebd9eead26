//! What an operator does with locks: advisory ones, and breaking a writer's.

use crate::header::{AdvisoryLock, Header};
use crate::spec::check_name;
use crate::{Error, Holder, Image};

const ADVISORY_LOCKS_MAX: usize = 256;

impl Image {
    /// Locks with the same `shared` tag may stand together. Returns the locker's number.
    pub async fn add_advisory_lock(&self, id: &str, shared: Option<&str>) -> Result<u64, Error> {
        let state = self.state();
        state.check_writable()?;
        check_name("a lock", id)?;
        shared.iter().try_for_each(|tag| check_name("a lock's tag", tag))?;
        let locker = state.host().random_u64() >> 32;
        let new = AdvisoryLock { id: id.into(), locker, shared: shared.map(Into::into) };
        let add = |header: &mut Header| {
            let (image, locks) = (header.spec(), &mut header.advisory_locks);
            let is_rival = |it: &&AdvisoryLock| new.shared.is_none() || it.shared != new.shared;
            if let Some(rival) = locks.iter().find(is_rival).or(locks.get(ADVISORY_LOCKS_MAX - 1)) {
                let remedy = format!("`shoal image lock ls {image}` shows who holds it");
                return Err(Error::Busy(format!("{image} has the lock {:?}; {remedy}", rival.id)));
            }
            locks.push(new.clone());
            Ok(locker)
        };
        state.amend(add).await
    }

    pub async fn remove_advisory_lock(&self, id: &str, locker: u64) -> Result<(), Error> {
        self.state().check_writable()?;
        let remove = |header: &mut Header| {
            let place =
                header.advisory_locks.iter().position(|it| it.id == id && it.locker == locker);
            header.advisory_locks.remove(place.ok_or_else(|| no_such_lock(header))?);
            Ok(())
        };
        self.state().amend(remove).await
    }

    /// Fences a holder at once. If it has written, its handle never writes again.
    pub async fn break_lock(&self, Holder(holder): Holder) -> Result<(), Error> {
        let state = self.state();
        state.check_writable()?;
        // First, so that the holder cannot come back between the fence and the end.
        let disown = |header: &mut Header| match header.lock.holder() == Some(holder) {
            true => Ok(std::mem::take(&mut header.lock.writer)),
            false => Err(no_such_lock(header)),
        };
        state.amend(disown).await?;
        let epoch = state.fence(holder).await?;
        let free = |header: &mut Header| {
            if header.lock.holder() == Some(holder) {
                header.lock.fence_epoch = header.lock.fence_epoch.max(epoch.0);
                header.lock.pass_on();
            }
            Ok(())
        };
        state.amend(free).await
    }
}

fn no_such_lock(header: &Header) -> Error {
    let image = header.spec();
    Error::NotFound(format!("{image} has no such lock; `shoal image lock ls {image}` lists them"))
}
