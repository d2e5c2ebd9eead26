//! The part of a member that is not the primary.

use shoal_placement::Position;

use crate::log::Log;
use crate::{Index, Message};

pub(crate) struct Follower {
    primary: Position,
    phase: Phase,
}

enum Phase {
    /// The primary has not asked for a report, or has had one.
    Idle,
    /// The primary waits for a report.
    Fenced,
    /// The log is a prefix of the primary's.
    Following { cut: Index, committed: Index, acknowledged: Option<Index> },
}

impl Follower {
    pub fn new(primary: Position) -> Self {
        Self { primary, phase: Phase::Idle }
    }

    /// Whether the log holds every write acknowledged in this term or before it.
    pub fn is_current(&self, log: &Log) -> bool {
        matches!(self.phase, Phase::Following { cut, .. } if log.last() >= cut)
    }

    pub fn handle(&mut self, log: &mut Log, from: Position, message: Message) {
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
            (Phase::Idle | Phase::Fenced, Message::Adopt { keep, cut, sent }) => {
                if log.report().is_some() && (log.committed()..=log.last()).contains(&keep) {
                    log.truncate(keep);
                    self.phase =
                        Phase::Following { cut, committed: log.committed(), acknowledged: None };
                    self.answer_probe(log, sent);
                }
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
                if let Some(report) = log.report() {
                    log.send(self.primary, Message::Report(report));
                    self.phase = Phase::Idle;
                }
            }
            Phase::Following { committed, acknowledged, .. } => {
                log.commit(*committed);
                if let Some(durable) =
                    log.durable().filter(|durable| Some(*durable) > *acknowledged)
                {
                    *acknowledged = Some(durable);
                    log.send(self.primary, Message::Prepared(durable));
                }
            }
        }
    }
}
