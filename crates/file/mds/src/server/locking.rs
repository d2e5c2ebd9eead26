//! Advisory locks. They are kept only in memory, and clients bring them back to a successor.

use super::Server;
use crate::limits::FILE_LOCKS_MAX;
use crate::protocol::{Locking, Patience, Reply};
use crate::{Fault, Lock, LockMode};

impl Server {
    pub(super) async fn lock(&self, session: u128, locking: &Locking) -> Result<Reply, Fault> {
        let Locking { ino, lock, .. } = *locking;
        if lock.first > lock.last {
            return Err(Fault::Invalid);
        }
        self.until_all_are_back().await;
        let file = (self.view_of(session).map_or(0, |view| view.id.0), ino);
        loop {
            let obstacles = match self.locks.borrow().get(&file) {
                Some(locks)
                    if locks.0.len() >= FILE_LOCKS_MAX && lock.mode() != LockMode::Unlocked =>
                {
                    return Err(Fault::TooManyLocks);
                }
                Some(locks) => locks.conflicts(session, &lock).copied().collect(),
                None => Vec::new(),
            };
            obstacles.iter().for_each(|(holder, _)| self.note_in_the_way(*holder));
            match (locking.patience(), obstacles.first()) {
                (Patience::Test, found) => {
                    // A process of another host has no number here.
                    let seen = |&(holder, it): &(u128, Lock)| Lock {
                        pid: if holder == session { it.pid } else { 0 },
                        ..it
                    };
                    return Ok(Reply { obstacle: found.map(seen), ..Reply::default() });
                }
                (_, None) => break,
                (Patience::Try, Some(_)) => return Err(Fault::Locked),
                (Patience::Wait, Some(_)) => self.changed.notified().await,
            }
        }
        let mut all = self.locks.borrow_mut();
        let locks = all.entry(file).or_default();
        locks.set(session, lock);
        if locks.0.is_empty() {
            all.remove(&file);
        }
        self.changed.notify_waiters();
        Ok(Reply::default())
    }

    /// It does nothing to a request that has been answered.
    pub(super) fn cancel(&self, session: u128, number: u64) {
        if self.take_request(session, number).is_some()
            && let Some(sender) = self.sender(session)
        {
            self.post(&sender, number, Fault::Interrupted.into());
        }
    }
}
