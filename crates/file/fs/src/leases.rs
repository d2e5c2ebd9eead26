//! Getting leases, and giving them back.

use std::rc::Rc;
use std::time::Duration;

use shoal_mds::protocol::{Lease, Level, Op, Reply, Sighting};
use tokio::sync::{RwLockReadGuard, RwLockWriteGuard};

use crate::cache::Node;
use crate::{Durability, Fault, Fs, Ino, Result};

const REST_POLL: Duration = Duration::from_millis(1);

impl Fs {
    pub(crate) fn holds(&self, node: &Node, level: Level) -> bool {
        node.state.borrow().level >= level && !self.trust().is_zero()
    }

    pub(crate) async fn acquire(&self, ino: Ino, level: Level) -> Result<Reply> {
        let reply =
            self.ask(Op::Acquire(Lease { ino, level: level.into(), ..Lease::default() })).await?;
        if reply.inodes.iter().all(Sighting::is_known) {
            Ok(reply)
        } else {
            Err(Fault::Unsupported)
        }
    }

    /// It waits with the gate open, since a recall may have to come first.
    pub(crate) async fn regain(&self, node: &Node, level: Level) -> Result<()> {
        self.until_trusted().await?;
        if !self.holds(node, level) {
            self.acquire(node.ino, level).await?;
        }
        Ok(())
    }

    /// The lease stays while the result is held, unless the session is lost.
    pub(crate) async fn hold<'a>(
        &self,
        node: &'a Rc<Node>,
        level: Level,
    ) -> Result<RwLockReadGuard<'a, ()>> {
        loop {
            let gate = node.gate.read().await;
            let must_trim = level == Level::Exclusive && node.state.borrow().is_ragged;
            match self.holds(node, level) {
                true if !must_trim => return Ok(gate),
                true => {
                    drop(gate);
                    drop(Box::pin(self.hold_alone(node)).await?);
                }
                false => {
                    drop(gate);
                    Box::pin(self.regain(node, level)).await?;
                }
            }
        }
    }

    /// An exclusive lease on a file that is synced, has nothing beyond its size, and is in no other use.
    pub(crate) async fn hold_alone<'a>(
        &self,
        node: &'a Rc<Node>,
    ) -> Result<RwLockWriteGuard<'a, ()>> {
        let gate = self.hold_untrimmed(node).await?;
        self.trim(node).await.map(|()| gate)
    }

    /// The same, but there may be bytes beyond its size.
    pub(crate) async fn hold_untrimmed<'a>(
        &self,
        node: &'a Rc<Node>,
    ) -> Result<RwLockWriteGuard<'a, ()>> {
        loop {
            let gate = node.gate.write().await;
            if !self.holds(node, Level::Exclusive) {
                drop(gate);
                self.regain(node, Level::Exclusive).await?;
                continue;
            }
            // The handles hear of writes that are lost here.
            let _ = self.sync(node, Durability::All).await;
            if node.state.borrow().level == Level::Exclusive {
                return Ok(gate);
            }
        }
    }

    pub(crate) async fn give_way(self, recall: Lease) {
        let (node, era) = (self.node(recall.ino), self.era.get());
        let untaken = node.state.borrow_mut().untaken.take();
        if let Some(taken) = untaken {
            let _ = taken.await;
        }
        let _gate = loop {
            let gate = node.gate.write().await;
            if node.state.borrow().rest_due.is_none_or(|due| due <= self.host.now()) {
                break gate;
            }
            drop(gate);
            self.host.sleep(REST_POLL).await;
        };
        // The handles hear of a failure.
        let _ = self.sync(&node, Durability::All).await;
        if era != self.era.get() {
            return;
        }
        let is_open = node.state.borrow().handles > 0;
        let level = if recall.level() >= Level::Shared || is_open {
            recall.level().max(Level::Open)
        } else {
            Level::Nothing
        };
        let is_ragged = node.state.borrow().is_ragged;
        self.come_down(&node, level);
        let release = Lease { is_ragged, ..node.lease() };
        if recall.grant != 0 {
            (self.options.before_release)(node.ino).await;
        }
        self.tell(Op::Release(release));
    }

    pub(crate) fn come_down(&self, node: &Node, level: Level) {
        let mut state = node.state.borrow_mut();
        let is_lost = state.level >= Level::Shared && level < Level::Shared;
        state.level = state.level.min(level);
        if state.level < Level::Exclusive {
            (state.edit, state.is_ragged) = (None, false);
            self.edited.borrow_mut().remove(&node.ino);
        }
        if is_lost {
            state.forget_entries();
            state.ahead = Default::default();
            drop(state);
            (self.options.on_loss)(node.ino);
        }
    }

    /// Gives up all but what open handles need.
    pub(crate) fn let_go(&self, node: &Node) {
        self.host
            .spawn(self.clone().give_way(Lease { ino: node.ino, ..Lease::default() }))
            .detach();
    }

    /// An inode without a name is freed only once no client keeps it.
    pub(crate) fn let_go_if_unused(&self, node: &Node) {
        let state = node.state.borrow();
        if state.handles == 0
            && (state.level == Level::Open || state.level > Level::Open && state.inode.links == 0)
        {
            self.let_go(node);
        }
    }
}
