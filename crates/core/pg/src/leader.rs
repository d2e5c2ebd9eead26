//! The primary's part: it starts the term, then orders and commits writes.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use shoal_placement::Position;

use crate::log::Log;
use crate::plan::{Plan, plan};
use crate::{Config, Entry, EntryId, Halt, Index, Message, Output, Report, State};

pub(crate) struct Leader {
    me: Position,
    k: usize,
    peers: Vec<Peer>,
    phase: Phase,
}

enum Phase {
    /// Waiting for every member's report.
    Gathering,
    /// Making the entries that some members lack, in order, from the pieces of k that hold them.
    Rebuilding {
        cut: Index,
        gaps: VecDeque<Gap>,
    },
    /// Waiting until the log up to the cut, and nothing beyond, is durable on every member.
    Settling {
        cut: Index,
    },
    Active {
        cut: Index,
    },
    Halted(Halt),
}

struct Gap {
    id: EntryId,
    pieces: BTreeMap<Position, Option<Rc<Entry>>>,
    /// Whether [`Output::Rebuild`] has been asked for.
    requested: bool,
}

struct Peer {
    position: Position,
    report: Option<Report>,
    /// How much of its reported log it keeps.
    keep: Index,
    /// How far it is durable in this term.
    acknowledged: Option<Index>,
    /// Its shard of each entry that it has not acknowledged, for sending again.
    unacknowledged: VecDeque<Rc<Entry>>,
    /// The highest commit index that it has been sent.
    told: Index,
}

impl Peer {
    fn prepare(&mut self, log: &mut Log, entry: Rc<Entry>) {
        self.told = log.committed();
        log.send(self.position, Message::Prepare { entry, committed: self.told });
    }

    fn resend_after(&mut self, log: &mut Log, held: Index) {
        let lost = self.unacknowledged.iter().filter(|entry| entry.id.index > held);
        for entry in lost.cloned().collect::<Vec<_>>() {
            self.prepare(log, entry);
        }
    }

    fn announce(&mut self, log: &mut Log) {
        self.told = log.committed();
        log.send(self.position, Message::Commit(self.told));
    }
}

impl Leader {
    pub fn new(log: &mut Log, config: &Config) -> Self {
        let others = config.members.iter().filter(|position| **position != config.me);
        let peers = others.map(|&position| {
            log.send(position, Message::Fence);
            let (report, keep, acknowledged, unacknowledged, told) = Default::default();
            Peer { position, report, keep, acknowledged, unacknowledged, told }
        });
        Self { me: config.me, k: config.k.into(), peers: peers.collect(), phase: Phase::Gathering }
    }

    pub fn state(&self) -> State {
        match self.phase {
            Phase::Active { .. } => State::Active,
            Phase::Halted(halt) => State::Halted(halt),
            _ => State::Peering,
        }
    }

    /// The members that owe an answer.
    pub fn awaited(&self, log: &Log) -> impl Iterator<Item = Position> {
        let last = log.last();
        let owes = move |peer: &&Peer| match &self.phase {
            Phase::Gathering => peer.report.is_none(),
            Phase::Rebuilding { gaps, .. } => {
                gaps.iter().any(|gap| matches!(gap.pieces.get(&peer.position), Some(None)))
            }
            Phase::Settling { .. } | Phase::Active { .. } => peer.acknowledged < Some(last),
            Phase::Halted(_) => false,
        };
        self.peers.iter().filter(owes).map(|peer| peer.position)
    }

    pub fn propose(&mut self, log: &mut Log, mut shard: impl FnMut(Position) -> Rc<Entry>) {
        assert!(matches!(self.phase, Phase::Active { .. }), "only an active primary takes writes");
        for peer in &mut self.peers {
            let entry = shard(peer.position);
            peer.unacknowledged.push_back(entry.clone());
            peer.prepare(log, entry);
        }
        log.append(shard(self.me));
    }

    pub fn handle(&mut self, log: &mut Log, from: Position, message: Message) {
        let Some(peer) = self.peers.iter_mut().find(|peer| peer.position == from) else { return };
        match (&mut self.phase, message) {
            (Phase::Gathering, Message::Report(report)) => peer.report = Some(report),
            (Phase::Rebuilding { gaps, .. }, Message::Piece(entry)) => {
                let gap = gaps.iter_mut().find(|gap| gap.id == entry.id);
                if let Some(piece) = gap.and_then(|gap| gap.pieces.get_mut(&from)) {
                    *piece = Some(entry);
                }
            }
            (Phase::Settling { .. } | Phase::Active { .. }, Message::Missing(held)) => {
                peer.resend_after(log, held);
            }
            (Phase::Settling { .. } | Phase::Active { .. }, Message::Prepared(index))
                if index <= log.last() =>
            {
                peer.acknowledged = peer.acknowledged.max(Some(index));
                while peer.unacknowledged.pop_front_if(|entry| entry.id.index <= index).is_some() {}
            }
            _ => {}
        }
    }

    /// Repeats whatever `position` may have missed, without sending data that it already has.
    pub fn nudge(&mut self, log: &mut Log, position: Position) {
        let Some(peer) = self.peers.iter_mut().find(|peer| peer.position == position) else {
            return;
        };
        match &self.phase {
            Phase::Gathering => log.send(position, Message::Fence),
            Phase::Rebuilding { gaps, .. } => fetch(log, gaps, position),
            Phase::Settling { cut } | Phase::Active { cut } => {
                log.send(position, Message::Adopt { keep: peer.keep, cut: *cut, sent: log.last() });
                peer.announce(log);
            }
            Phase::Halted(_) => {}
        }
    }

    pub fn owes_commit(&self, log: &Log) -> bool {
        self.state() == State::Active && self.peers.iter().any(|peer| peer.told < log.committed())
    }

    pub fn announce(&mut self, log: &mut Log) {
        if self.state() == State::Active {
            let committed = log.committed();
            self.peers
                .iter_mut()
                .filter(|peer| peer.told < committed)
                .for_each(|peer| peer.announce(log));
        }
    }

    pub fn handle_rebuilt(&mut self, log: &mut Log, mut shard: impl FnMut(Position) -> Rc<Entry>) {
        let Phase::Rebuilding { gaps, .. } = &mut self.phase else {
            panic!("nothing is being rebuilt")
        };
        let id = gaps.pop_front_if(|gap| gap.requested).expect("a rebuild was asked for").id;
        let mut shard = |position| {
            Some(shard(position)).filter(|entry| entry.id == id).expect("the right entry")
        };
        for peer in self.peers.iter_mut().filter(|peer| peer.keep < id.index) {
            peer.unacknowledged.push_back(shard(peer.position));
        }
        if log.last() < id.index {
            log.append(shard(self.me));
        }
    }

    /// Does whatever the last input has made possible.
    pub fn advance(&mut self, log: &mut Log) {
        if let Phase::Gathering = self.phase {
            self.decide(log);
        }
        if let Phase::Rebuilding { cut, gaps } = &mut self.phase {
            let cut = *cut;
            match gaps.front_mut() {
                Some(gap) => request_rebuild(log, gap),
                None => self.settle(log, cut),
            }
        }
        if let Phase::Settling { cut } | Phase::Active { cut } = self.phase {
            // `None` sorts first, so one member that has not adopted the term holds everything back.
            let everywhere =
                self.peers.iter().map(|peer| peer.acknowledged).fold(log.durable(), Ord::min);
            if let Some(index) = everywhere.filter(|index| *index >= cut) {
                log.commit(index);
                self.phase = Phase::Active { cut };
            }
        }
    }

    fn decide(&mut self, log: &mut Log) {
        let Some(own) = log.report() else { return };
        let theirs = self.peers.iter().map(|peer| Some((peer.position, peer.report.as_ref()?)));
        let reports: Option<Vec<_>> = [Some((self.me, &own))].into_iter().chain(theirs).collect();
        let Some(reports) = reports else { return };
        let Plan { cut, keep, sources } = match plan(self.k, &reports) {
            Ok(plan) => plan,
            Err(halt) => return self.phase = Phase::Halted(halt),
        };
        log.truncate(keep[0]);
        let gaps = sources.into_iter().map(|(id, holders)| {
            let piece =
                |holder| (holder, log.entry(id.index).filter(|_| holder == self.me).cloned());
            Gap { id, pieces: holders.into_iter().map(piece).collect(), requested: false }
        });
        let gaps = gaps.collect();
        for (peer, keep) in self.peers.iter_mut().zip(&keep[1..]) {
            (peer.keep, peer.report) = (*keep, None);
            fetch(log, &gaps, peer.position);
        }
        self.phase = Phase::Rebuilding { cut, gaps };
    }

    fn settle(&mut self, log: &mut Log, cut: Index) {
        for peer in &mut self.peers {
            log.send(peer.position, Message::Adopt { keep: peer.keep, cut, sent: peer.keep });
            peer.resend_after(log, peer.keep);
        }
        self.phase = Phase::Settling { cut };
    }
}

fn fetch(log: &mut Log, gaps: &VecDeque<Gap>, holder: Position) {
    for gap in gaps.iter().filter(|gap| matches!(gap.pieces.get(&holder), Some(None))) {
        log.send(holder, Message::Fetch(gap.id.index));
    }
}

fn request_rebuild(log: &mut Log, gap: &mut Gap) {
    let pieces = gap.pieces.iter().map(|(position, piece)| Some((*position, piece.clone()?)));
    if let Some(pieces) = pieces.collect::<Option<Vec<_>>>().filter(|_| !gap.requested) {
        gap.requested = true;
        log.outputs.push_back(Output::Rebuild { term: log.promised(), pieces });
    }
}
