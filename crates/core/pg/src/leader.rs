//! The primary's part: it starts the term, then orders and commits writes.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use shoal_placement::OsdId;

use crate::log::Log;
use crate::plan::{Plan, newest, plan};
use crate::roster::Roster;
use crate::{Config, Entry, EntryId, Halt, Index, Message, Output, Report, Seat, State};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Leader {
    me: Seat,
    k: usize,
    pub roster: Roster,
    /// The other members, and then the learner that is counted.
    peers: Vec<Peer>,
    phase: Phase,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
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
    /// The term cannot begin, and the record may not shrink. This log stays as it is, and is
    /// copied to learners.
    Frozen,
    Halted(Halt),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Gap {
    id: EntryId,
    pieces: BTreeMap<Seat, Option<Rc<Entry>>>,
    /// Whether [`Output::Rebuild`] has been asked for.
    requested: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Peer {
    seat: Seat,
    /// The inner `None` is the answer of a copy that is not whole.
    report: Option<Option<Report>>,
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
    fn new(seat: Seat) -> Self {
        let (report, keep, acknowledged, unacknowledged, told) = Default::default();
        Self { seat, report, keep, acknowledged, unacknowledged, told }
    }

    fn prepare(&mut self, log: &mut Log, entry: Rc<Entry>) {
        self.told = log.committed();
        log.send(self.seat, Message::Prepare { entry, committed: self.told });
    }

    fn resend_after(&mut self, log: &mut Log, held: Index) {
        let lost = self.unacknowledged.iter().filter(|entry| entry.id.index > held);
        for entry in lost.cloned().collect::<Vec<_>>() {
            self.prepare(log, entry);
        }
    }

    fn announce(&mut self, log: &mut Log) {
        self.told = log.committed();
        log.send(self.seat, Message::Commit(self.told));
    }
}

impl Leader {
    pub fn new(log: &mut Log, config: &Config) -> Self {
        let others = config.members.iter().filter(|seat| **seat != config.me);
        let peers: Vec<_> = others.map(|seat| Peer::new(*seat)).collect();
        let phase = match () {
            () if !config.is_short() => Phase::Gathering,
            () if log.is_whole() => Phase::Frozen,
            () => Phase::Halted(Halt::Behind(config.me)),
        };
        if phase == Phase::Gathering {
            peers.iter().for_each(|peer| log.send(peer.seat, Message::Fence));
        }
        Self { me: config.me, k: config.k.into(), roster: Roster::new(config), peers, phase }
    }

    pub fn is_active(&self) -> bool {
        matches!(self.phase, Phase::Active { .. })
    }

    pub fn state(&self, log: &Log) -> State {
        match self.phase {
            Phase::Active { .. } => State::Active,
            Phase::Frozen if log.is_ready() => State::Frozen,
            Phase::Halted(halt) => State::Halted(halt),
            _ => State::Peering,
        }
    }

    /// The members that owe an answer, this one too if its own disk does.
    pub fn awaited(&self, log: &Log) -> impl Iterator<Item = Seat> {
        let last = log.last();
        let owes = move |peer: &&Peer| match &self.phase {
            Phase::Gathering => peer.report.is_none(),
            Phase::Rebuilding { gaps, .. } => {
                gaps.iter().any(|gap| matches!(gap.pieces.get(&peer.seat), Some(None)))
            }
            Phase::Settling { .. } | Phase::Active { .. } => peer.acknowledged < Some(last),
            Phase::Frozen | Phase::Halted(_) => false,
        };
        let own = (!log.is_durable() || !log.is_whole()).then_some(self.me);
        self.peers.iter().filter(owes).map(|peer| peer.seat).chain(own)
    }

    pub fn propose(&mut self, log: &mut Log, mut shard: impl FnMut(Seat) -> Rc<Entry>) {
        assert!(matches!(self.phase, Phase::Active { .. }), "only an active primary takes writes");
        for peer in &mut self.peers {
            let entry = shard(peer.seat);
            peer.unacknowledged.push_back(entry.clone());
            peer.prepare(log, entry);
        }
        log.append(shard(self.me));
    }

    /// Takes on a learner whose log equals this one.
    pub fn enlist(&mut self, log: &Log, learner: Seat) {
        if self.is_active() {
            assert!(log.prepared().is_empty() && log.named().contains(&learner.osd));
            let held = log.committed();
            let peer =
                Peer { keep: held, acknowledged: Some(held), told: held, ..Peer::new(learner) };
            self.peers.push(peer);
        } else {
            assert_eq!(self.state(log), State::Frozen);
        }
        self.roster.admit(learner);
    }

    pub fn handle(&mut self, log: &mut Log, from: Seat, message: Message) {
        let Some(peer) = self.peers.iter_mut().find(|peer| peer.seat == from) else { return };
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

    /// Repeats whatever `osd` may have missed, without sending data that it already has.
    pub fn nudge(&mut self, log: &mut Log, osd: OsdId) {
        let Some(peer) = self.peers.iter_mut().find(|peer| peer.seat.osd == osd) else {
            return;
        };
        let seat = peer.seat;
        match &self.phase {
            Phase::Gathering => log.send(seat, Message::Fence),
            Phase::Rebuilding { gaps, .. } => fetch(log, gaps, seat),
            Phase::Settling { cut } | Phase::Active { cut } => {
                log.send(seat, Message::Adopt { keep: peer.keep, cut: *cut, sent: log.last() });
                peer.announce(log);
            }
            Phase::Frozen | Phase::Halted(_) => {}
        }
    }

    pub fn owes_commit(&self, log: &Log) -> bool {
        self.is_active() && self.peers.iter().any(|peer| peer.told < log.committed())
    }

    pub fn announce(&mut self, log: &mut Log) {
        if self.is_active() {
            let committed = log.committed();
            self.peers
                .iter_mut()
                .filter(|peer| peer.told < committed)
                .for_each(|peer| peer.announce(log));
        }
    }

    pub fn handle_rebuilt(&mut self, log: &mut Log, mut shard: impl FnMut(Seat) -> Rc<Entry>) {
        let Phase::Rebuilding { gaps, .. } = &mut self.phase else {
            panic!("nothing is being rebuilt")
        };
        let id = gaps.pop_front_if(|gap| gap.requested).expect("a rebuild was asked for").id;
        let mut shard =
            |seat| Some(shard(seat)).filter(|entry| entry.id == id).expect("the right entry");
        for peer in self.peers.iter_mut().filter(|peer| peer.keep < id.index) {
            peer.unacknowledged.push_back(shard(peer.seat));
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
        if !log.is_ready() || self.peers.iter().any(|peer| peer.report.is_none()) {
            return;
        }
        let own = log.report();
        let theirs = self.peers.iter().map(|peer| (peer.seat, peer.report.iter().flatten().next()));
        let all: Vec<_> = [(self.me, own.as_ref())].into_iter().chain(theirs).collect();
        let reports: Vec<_> =
            all.iter().filter_map(|(seat, report)| Some((*seat, (*report)?))).collect();
        let planned = match all.iter().find(|(_, report)| report.is_none()) {
            Some((incomplete, _)) => Err(Halt::Behind(*incomplete)),
            None => plan(self.k, &reports),
        };
        let Plan { cut, keep, sources } = match (planned, newest(&reports)) {
            (Ok(plan), _) => plan,
            (Err(Halt::Behind(behind)), Some((newest, _))) => {
                let can_ask = self.roster.shed(behind, newest);
                return self.phase =
                    if can_ask { Phase::Halted(Halt::Behind(behind)) } else { Phase::Frozen };
            }
            (Err(halt), _) => return self.phase = Phase::Halted(halt),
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
            fetch(log, &gaps, peer.seat);
        }
        self.phase = Phase::Rebuilding { cut, gaps };
    }

    fn settle(&mut self, log: &mut Log, cut: Index) {
        for peer in &mut self.peers {
            log.send(peer.seat, Message::Adopt { keep: peer.keep, cut, sent: peer.keep });
            peer.resend_after(log, peer.keep);
        }
        self.phase = Phase::Settling { cut };
    }
}

fn fetch(log: &mut Log, gaps: &VecDeque<Gap>, holder: Seat) {
    for gap in gaps.iter().filter(|gap| matches!(gap.pieces.get(&holder), Some(None))) {
        log.send(holder, Message::Fetch(gap.id.index));
    }
}

fn request_rebuild(log: &mut Log, gap: &mut Gap) {
    let pieces = gap.pieces.iter().map(|(seat, piece)| Some((*seat, piece.clone()?)));
    if let Some(pieces) = pieces.collect::<Option<Vec<_>>>().filter(|_| !gap.requested) {
        gap.requested = true;
        log.outputs.push_back(Output::Rebuild { term: log.promised(), pieces });
    }
}
