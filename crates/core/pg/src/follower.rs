//! The part of a member, or of a counted learner, that is not the primary.

use crate::log::Log;
use crate::{Index, Message, Seat};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Follower {
    pub primary: Seat,
    phase: Phase,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Phase {
    /// The primary has not asked for a report, or has had one.
    Idle,
    /// The primary waits for a report.
    Fenced,
    /// The log is a prefix of the primary's.
    Following { cut: Index, committed: Index, acknowledged: Option<Index> },
}

impl Follower {
    pub fn new(primary: Seat) -> Self {
        Self { primary, phase: Phase::Idle }
    }

    /// A learner whose log is the primary's up to `committed`.
    pub fn caught_up(primary: Seat, committed: Index) -> Self {
        Self { primary, phase: Phase::Following { cut: committed, committed, acknowledged: None } }
    }

    /// Whether the log holds every write acknowledged in this term or before it.
    pub fn is_current(&self, log: &Log) -> bool {
        matches!(self.phase, Phase::Following { cut, .. } if log.last() >= cut)
    }

    pub fn handle(&mut self, log: &mut Log, from: Seat, message: Message) {
        if from != self.primary {
            return;
        }
        match (&mut self.phase, message) {
            (Phase::Idle, Message::Fence) => self.phase = Phase::Fenced,
            (Phase::Idle | Phase::Fenced, Message::Fetch(index)) => {
                if let Some(entry) = log.entry(index).cloned() {
                    log.send(from, Message::Piece(entry));
                }
            }
            (Phase::Idle | Phase::Fenced, Message::Adopt { keep, cut, sent })
                if log.is_ready()
                    && log.is_whole()
                    && (log.committed()..=log.last()).contains(&keep) =>
            {
                log.truncate(keep);
                self.phase =
                    Phase::Following { cut, committed: log.committed(), acknowledged: None };
                self.answer_probe(log, sent);
            }
            (Phase::Following { acknowledged, .. }, Message::Adopt { sent, .. }) => {
                *acknowledged = None;
                self.answer_probe(log, sent);
            }
            (Phase::Following { committed, .. }, Message::Prepare { entry, committed: told }) => {
                *committed = told.max(*committed);
                if entry.id.index == log.last().next() {
                    log.append(entry);
                }
            }
            (Phase::Following { committed, .. }, Message::Commit(told)) => {
                *committed = told.max(*committed);
            }
            _ => {}
        }
    }

    fn answer_probe(&self, log: &mut Log, sent: Index) {
        if log.last() < sent {
            log.send(self.primary, Message::Missing(log.last()));
        }
    }

    /// Does whatever the last input has made possible.
    pub fn advance(&mut self, log: &mut Log) {
        match &mut self.phase {
            Phase::Idle => {}
            Phase::Fenced => {
                if log.is_ready() {
                    log.send(self.primary, Message::Report(log.report()));
                    self.phase = Phase::Idle;
                }
            }
            Phase::Following { committed, acknowledged, .. } => {
                log.commit(*committed);
                if let Some(durable) =
                    log.durable().filter(|durable| Some(*durable) > *acknowledged)
                {
                    *acknowledged = Some(durable);
                    let answer =
                        log.disputed.map_or(Message::Prepared(durable), |_| Message::Dispute);
                    log.send(self.primary, answer);
                }
            }
        }
    }
}
