//! Who watches which object, and the notices that await their replies.
//!
//! This is soft state: nothing is stored or replicated. A watcher that finds itself forgotten, or
//! its group in a new term, is given a new session, and so learns that it may have missed notices.

use std::collections::BTreeMap;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use shoal_placement::{PoolId, Term};

use crate::limits::at_most;
use crate::request::ClientId;
use crate::watch::{Call, REPLY_BYTES_MAX, Response, WatcherId};
use crate::{ObjectName, Refusal};

/// A watcher that does not poll for this long is forgotten.
pub const WATCH_LEASE: Duration = Duration::from_secs(5);
pub const OBJECT_WATCHERS_MAX: usize = 1024;
const WATCHERS_MAX: usize = 16_384;
/// For all notices in flight, with room for every reply that they may get.
const NOTICE_MEMORY_BYTES: usize = 16 << 20;
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

pub type Subject = (PoolId, ObjectName);

#[derive(Default)]
pub struct Board {
    topics: BTreeMap<Subject, Topic>,
    watchers: usize,
    notice_bytes: usize,
    /// Numbers sessions, polls and notices.
    last_number: u64,
    swept: Duration,
}

#[derive(Default)]
struct Topic {
    watchers: BTreeMap<WatcherId, Watcher>,
    notices: BTreeMap<u64, Notice>,
}

struct Watcher {
    session: u64,
    term: Term,
    /// Only the latest poll waits.
    poll: u64,
    /// The last notice that it is known to have.
    seen: u64,
    expiry: Duration,
    waker: Option<Waker>,
}

struct Notice {
    from: ClientId,
    payload: Bytes,
    replies: BTreeMap<WatcherId, Option<Bytes>>,
    cost_bytes: usize,
    waker: Option<Waker>,
}

pub enum Progress {
    Done(Response),
    /// Wait for [`Board::poll`], for the call's patience at most, and then [`Board::finish`].
    Waiting(Ticket),
}

#[must_use]
pub struct Ticket {
    subject: Subject,
    number: u64,
    /// The watcher and the last notice that it has seen, or `None` for a notifier.
    watcher: Option<(WatcherId, u64)>,
}

impl Board {
    /// `now` is on any monotonic clock.
    pub fn begin(
        &mut self,
        subject: Subject,
        term: Term,
        call: Call,
        now: Duration,
    ) -> Result<Progress, Refusal> {
        self.sweep(now);
        // Terms keep these apart from the numbers of the group's other primaries.
        self.last_number = self.last_number.max(term.0 << 32) + 1;
        let number = self.last_number;
        // Owned copies, for the same reason as payloads.
        let copy = |bytes: &Bytes| Bytes::copy_from_slice(bytes);
        let (namespace, name) = (copy(&subject.1.namespace), copy(&subject.1.name));
        let subject = (subject.0, ObjectName::new(namespace, name));
        let topic = self.topics.entry(subject.clone()).or_default();
        let wait =
            |watcher| Progress::Waiting(Ticket { subject: subject.clone(), number, watcher });
        let progress = match call {
            Call::Poll { watcher: id, session, seen } => {
                let expiry = now + WATCH_LEASE;
                match topic.watchers.get_mut(&id) {
                    Some(watcher) if (watcher.session, watcher.term) == (session, term) => {
                        (watcher.poll, watcher.seen, watcher.expiry) = (number, seen, expiry);
                        wake(&mut watcher.waker);
                        Ok(wait(Some((id, seen))))
                    }
                    None if session != 0 => Ok(Progress::Done(Response::Unknown)),
                    _ => {
                        let new = Watcher {
                            session: number,
                            term,
                            poll: 0,
                            seen: 0,
                            expiry,
                            waker: None,
                        };
                        let joined = topic.join(id, new, &mut self.watchers);
                        joined.map(|()| Progress::Done(Response::Joined { session: number }))
                    }
                }
            }
            Call::Reply { watcher, session, notice, reply } => {
                topic.reply(watcher, session, notice, reply);
                Ok(Progress::Done(Response::Nothing))
            }
            Call::Leave(watcher) => {
                self.watchers -= usize::from(topic.leave(watcher));
                Ok(Progress::Done(Response::Nothing))
            }
            Call::Notify { from, payload, .. } => {
                let posted = topic.post(number, from, payload, &mut self.notice_bytes);
                posted.map(|()| wait(None))
            }
            Call::Watchers => {
                let all = topic.watchers.keys().map(|watcher| (watcher.0, None));
                Ok(Progress::Done(Response::Watchers(all.collect())))
            }
        };
        self.tidy(&subject);
        progress
    }

    pub fn poll(&mut self, ticket: &Ticket, cx: &mut Context<'_>) -> Poll<()> {
        let Some(topic) = self.topics.get_mut(&ticket.subject) else { return Poll::Ready(()) };
        let slot = match ticket.watcher {
            Some((id, seen)) if topic.next_notice(id, seen).is_some() => None,
            Some((id, _)) => (topic.watchers.get_mut(&id))
                .filter(|watcher| watcher.poll == ticket.number)
                .map(|watcher| &mut watcher.waker),
            None => (topic.notices.get_mut(&ticket.number))
                .filter(|notice| {
                    let mut replies = notice.replies.iter();
                    replies.any(|(id, reply)| reply.is_none() && topic.watchers.contains_key(id))
                })
                .map(|notice| &mut notice.waker),
        };
        let Some(slot) = slot else { return Poll::Ready(()) };
        *slot = Some(cx.waker().clone());
        Poll::Pending
    }

    pub fn finish(&mut self, ticket: Ticket) -> Response {
        let Some(topic) = self.topics.get_mut(&ticket.subject) else { return Response::Nothing };
        let response = match ticket.watcher {
            Some((id, seen)) => topic.next_notice(id, seen),
            None => topic.notices.remove(&ticket.number).map(|notice| {
                self.notice_bytes -= notice.cost_bytes;
                topic.note_missed(ticket.number, &notice);
                let replies = notice.replies.into_iter().map(|(id, reply)| (id.0, reply));
                Response::Watchers(replies.collect())
            }),
        };
        self.tidy(&ticket.subject);
        response.unwrap_or(Response::Nothing)
    }

    /// Ends a call whose connection has closed. A watcher goes with it.
    pub fn abandon(&mut self, ticket: Ticket) {
        if let Some(((id, _), topic)) = ticket.watcher.zip(self.topics.get_mut(&ticket.subject))
            && topic.watchers.get(&id).is_some_and(|watcher| watcher.poll == ticket.number)
        {
            self.watchers -= usize::from(topic.leave(id));
        }
        self.finish(ticket);
    }

    fn tidy(&mut self, subject: &Subject) {
        if self.topics.get(subject).is_some_and(Topic::is_empty) {
            self.topics.remove(subject);
        }
    }

    fn sweep(&mut self, now: Duration) {
        if now < self.swept + SWEEP_INTERVAL {
            return;
        }
        self.swept = now;
        self.topics.retain(|_, topic| {
            let lapsed = topic.watchers.iter().filter(|(_, watcher)| watcher.expiry <= now);
            for id in lapsed.map(|(id, _)| *id).collect::<Vec<_>>() {
                self.watchers -= usize::from(topic.leave(id));
            }
            !topic.is_empty()
        });
    }
}

impl Topic {
    fn is_empty(&self) -> bool {
        self.watchers.is_empty() && self.notices.is_empty()
    }

    fn join(&mut self, id: WatcherId, watcher: Watcher, count: &mut usize) -> Result<(), Refusal> {
        if let Some(former) = self.watchers.get_mut(&id) {
            wake(&mut std::mem::replace(former, watcher).waker);
            return Ok(());
        }
        at_most(
            "the number of the object's watchers",
            self.watchers.len() + 1,
            OBJECT_WATCHERS_MAX,
        )?;
        at_most("the number of watchers at the OSD", *count + 1, WATCHERS_MAX)?;
        self.watchers.insert(id, watcher);
        *count += 1;
        Ok(())
    }

    /// Whether it was here.
    fn leave(&mut self, id: WatcherId) -> bool {
        self.notices.values_mut().for_each(|notice| wake(&mut notice.waker));
        self.watchers.remove(&id).map(|mut watcher| wake(&mut watcher.waker)).is_some()
    }

    fn post(
        &mut self,
        number: u64,
        from: ClientId,
        payload: Bytes,
        used_bytes: &mut usize,
    ) -> Result<(), Refusal> {
        let cost_bytes = payload.len() + (self.watchers.len() + 1) * REPLY_BYTES_MAX;
        if *used_bytes + cost_bytes > NOTICE_MEMORY_BYTES {
            return Err(Refusal::Full("too many notices await replies; try again later".into()));
        }
        *used_bytes += cost_bytes;
        self.watchers.values_mut().for_each(|watcher| wake(&mut watcher.waker));
        let replies = self.watchers.keys().map(|id| (*id, None)).collect();
        self.notices.insert(number, Notice { from, payload, replies, cost_bytes, waker: None });
        Ok(())
    }

    fn reply(&mut self, id: WatcherId, session: u64, number: u64, reply: Bytes) {
        if self.watchers.get(&id).is_some_and(|watcher| watcher.session == session)
            && let Some(notice) = self.notices.get_mut(&number)
            && let Some(slot) = notice.replies.get_mut(&id)
        {
            slot.get_or_insert(reply);
            wake(&mut notice.waker);
        }
    }

    /// Ends the sessions of those who may never have got a notice that is now over.
    fn note_missed(&mut self, number: u64, notice: &Notice) {
        for (id, _) in notice.replies.iter().filter(|(_, reply)| reply.is_none()) {
            if let Some(watcher) = self.watchers.get_mut(id).filter(|it| it.seen < number) {
                (watcher.session, watcher.poll) = (number, 0);
                wake(&mut watcher.waker);
            }
        }
    }

    fn next_notice(&self, id: WatcherId, seen: u64) -> Option<Response> {
        let mut later = self.notices.range(seen.saturating_add(1)..);
        let (number, notice) = later.find(|(_, notice)| notice.replies.get(&id) == Some(&None))?;
        Some(Response::Notice {
            number: *number,
            from: notice.from,
            payload: notice.payload.clone(),
        })
    }
}

fn wake(waker: &mut Option<Waker>) {
    waker.take().into_iter().for_each(Waker::wake);
}
