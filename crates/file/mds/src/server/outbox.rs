//! What the server tells clients, and when.
//!
//! A message waits until the changes before it are durable, and leaves in order. So no client sees
//! what a successor would lack, and a recall never passes the grant that it recalls. Only a message
//! that tells of no change may pass, if nothing that waits concerns its inodes.

use std::convert::Infallible;

use shoal_wire::{Message, Sender};

use super::Server;
use crate::Ino;
use crate::limits::PULSE;
use crate::protocol::{KIND, Reply};

/// Behind more than this, nothing passes: looking would cost more than it gains.
const PASSED_MAX: usize = 256;

pub struct Waiting {
    /// Of the journal.
    page: u64,
    /// None if it may concern any.
    inodes: Option<Vec<Ino>>,
    message: Option<(Sender, Message)>,
}

fn inodes_in(reply: &Reply) -> Vec<Ino> {
    reply.inodes.iter().map(|it| it.ino).chain(reply.recall.map(|it| it.ino)).collect()
}

impl Server {
    pub(super) fn post(&self, sender: &Sender, id: u64, reply: Reply) {
        let inodes = inodes_in(&reply);
        let newest_snapshot = Some(self.snapshots.borrow().newest().0);
        let message = self.seal(id, Reply { newest_snapshot, ..reply });
        let page = self.store.journal.last();
        if self.outbox.borrow().is_empty()
            && page <= self.store.journal.durable()
            && self.has_authority()
        {
            return sender.send(message);
        }
        self.enqueue(Waiting {
            page,
            inodes: Some(inodes),
            message: Some((sender.clone(), message)),
        });
    }

    /// For one that tells of no change, and grants no exclusive lease.
    pub(super) fn post_early(&self, sender: &Sender, id: u64, reply: Reply) {
        let (own, outbox) = (inodes_in(&reply), self.outbox.borrow());
        let is_apart = |waiting: &Waiting| {
            waiting.inodes.as_ref().is_some_and(|inodes| !inodes.iter().any(|it| own.contains(it)))
        };
        let may_pass = !own.is_empty() && outbox.len() <= PASSED_MAX && outbox.iter().all(is_apart);
        drop(outbox);
        match may_pass && self.has_authority() {
            true => sender.send(self.seal(id, reply)),
            false => self.post(sender, id, reply),
        }
    }

    /// Until all that is in the journal is durable, and all that waits has left, nothing about these passes.
    pub(super) fn hold_back(&self, inodes: Option<Vec<Ino>>) {
        self.enqueue(Waiting { page: self.store.journal.last(), inodes, message: None });
    }

    fn seal(&self, id: u64, reply: Reply) -> Message {
        Message::new(KIND, id, &Reply { fence_epoch: self.client.fence_epoch().0, ..reply })
    }

    fn enqueue(&self, waiting: Waiting) {
        self.outbox.borrow_mut().push_back(waiting);
        self.posted.notify_one();
    }

    pub(super) async fn deliver(&self) -> Infallible {
        loop {
            let first = self.outbox.borrow().front().map(|waiting| waiting.page);
            let Some(page) = first else {
                self.posted.notified().await;
                continue;
            };
            self.store.journal.reach(page).await;
            while !self.has_authority() {
                self.host.sleep(PULSE / 8).await;
            }
            let first = self.outbox.borrow_mut().pop_front().expect("only this takes from it");
            if let Some((sender, message)) = first.message {
                sender.send(message);
            }
        }
    }
}
