//! Taking the snapshots that the list asks for, and freeing those that have left it.
//!
//! To take one, the server recalls every exclusive lease and grants none, so that no write is under
//! way. It gives the snapshot an id, which all later writers hear with their leases. Once a checkpoint
//! has begun they may go on, and when that ends the table is the snapshot's. A successor starts anew.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use shoal_client::SnapshotId;

use super::Server;
use crate::Fault;
use crate::limits::{RECALLED_AT_ONCE_MAX, SILENCE_IN_THE_WAY_MAX};
use crate::protocol::{Level, Reply};
use crate::rows::{Row, SNAPSHOTS, encode};
use crate::snapshots::Snapshots;
use crate::store::View;

const RECALL_PAUSE: Duration = Duration::from_millis(5);
const SWEEP_RETRY: Duration = Duration::from_secs(30);

impl Server {
    pub(super) async fn keep_snapshots(&self) -> Infallible {
        self.until_all_are_back().await;
        loop {
            let (list, listed) = (self.snapshots.borrow().clone(), self.listed.notified());
            // Until a removal is durable, a successor could still count on the snapshot.
            self.store.journal.reach(self.store.journal.last()).await;
            self.store.preserve(list.newest_ready());
            self.update_sessions();
            match list.all.iter().find(|snapshot| !snapshot.is_ready) {
                Some(wanted) => self.take_snapshot(&wanted.name).await,
                None => listed.await,
            }
        }
    }

    /// Writers hear what is left to preserve, and readers of what is gone are cut off.
    fn update_sessions(&self) {
        let mut cut_off = Vec::new();
        for session in self.sessions.borrow_mut().values_mut() {
            if session
                .view
                .as_ref()
                .is_some_and(|view| !self.snapshots.borrow().is_ready(view.id.0))
            {
                cut_off.push(session.link.take());
            } else if let Some(link) = &session.link {
                self.post(&link.sender, 0, Reply::default());
            }
        }
    }

    fn edit_snapshots(&self, edit: impl FnOnce(&mut Snapshots)) {
        edit(&mut self.snapshots.borrow_mut());
        let value = Some(encode(&*self.snapshots.borrow()));
        self.store.commit(vec![Row { key: SNAPSHOTS, value }]);
        self.listed.notify_waiters();
    }

    async fn take_snapshot(&self, name: &str) {
        // Most leases are of files that nobody writes any more, and can go while the rest work on.
        let last_grant = self.leases.borrow().last_grant();
        self.recall_writers(last_grant).await;
        self.is_holding_writers.set(true);
        self.recall_writers(u64::MAX).await;
        let id = self.snapshots.borrow().last_id + 1;
        self.edit_snapshots(|list| {
            list.last_id = id;
            for snapshot in list.all.iter_mut().filter(|it| it.name == name && !it.is_ready) {
                list.unswept.extend(Some(snapshot.id).filter(|old| *old != 0));
                (snapshot.id, snapshot.taken) = (id, self.host.wall().into());
            }
        });
        let release = || {
            self.is_holding_writers.set(false);
            self.changed.notify_waiters();
        };
        let outcome = self.store.take_snapshot(SnapshotId(id), release).await;
        self.edit_snapshots(|list| match (list.all.iter_mut().find(|it| it.id == id), outcome) {
            (Some(snapshot), Ok(())) => snapshot.is_ready = true,
            (Some(_), Err(error)) => {
                tracing::warn!("cannot take the snapshot {name}: {error}");
                list.remove(name);
            }
            (None, _) => {}
        });
    }

    /// Returns once no exclusive lease is left that was granted up to then.
    async fn recall_writers(&self, last_grant: u64) {
        loop {
            let writers =
                Vec::from_iter(self.leases.borrow().writers(last_grant).take(RECALLED_AT_ONCE_MAX));
            if writers.is_empty() {
                return;
            }
            for (ino, holder) in writers {
                self.note_in_the_way(holder);
                self.recall(ino, holder, Level::Shared);
            }
            self.host.sleep(RECALL_PAUSE).await;
        }
    }

    /// The answer to a request for a snapshot.
    pub(super) async fn until_ready(&self, name: &str) -> Result<(), Fault> {
        while !self.snapshots.borrow().find(name).ok_or(Fault::Io)?.is_ready {
            self.listed.notified().await;
        }
        Ok(())
    }

    /// For a session that reads this snapshot. Its readers share a cache.
    pub(super) fn view(&self, id: u64) -> Result<Rc<View>, Fault> {
        if !self.snapshots.borrow().is_ready(id) {
            return Err(Fault::NotFound);
        }
        let sessions = self.sessions.borrow();
        let shared = sessions.values().filter_map(|it| it.view.clone()).find(|it| it.id.0 == id);
        Ok(shared.unwrap_or_else(|| Rc::new(self.store.view(SnapshotId(id)))))
    }

    pub(super) async fn sweep_snapshots(&self) -> Infallible {
        loop {
            let list = self.snapshots.borrow().clone();
            if list.unswept.is_empty() {
                self.listed.notified().await;
                continue;
            }
            // A reader that has been cut off must have ceased to trust what it reads.
            self.store.journal.reach(self.store.journal.last()).await;
            self.update_sessions();
            self.host.sleep(SILENCE_IN_THE_WAY_MAX).await;
            for &id in &list.unswept {
                let swept = async {
                    list.sweep(&self.contents.0, id).await?;
                    list.sweep(&self.metadata, id).await
                };
                match swept.await {
                    Ok(()) => self.edit_snapshots(|list| list.unswept.retain(|it| *it != id)),
                    Err(error) => {
                        tracing::warn!("a removed snapshot keeps its space for now: {error}");
                        self.host.sleep(SWEEP_RETRY).await;
                    }
                }
            }
        }
    }
}
