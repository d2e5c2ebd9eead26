//! The primary's part: it starts the term, then orders and commits writes.

use std::collections::VecDeque;
use std::rc::Rc;

use shoal_placement::OsdId;

use crate::gap::{Gap, Pieces};
use crate::log::Log;
use crate::plan::{Aim, Plan, newest, plan, strike_disputed};
use crate::roster::Roster;
use crate::{Config, Entry, Halt, Index, Message, Output, Report, Seat, State};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Leader {
    me: Seat,
    k: usize,
    pub roster: Roster,
    /// The other members that are up, and then the learner that is counted.
    peers: Vec<Peer>,
    phase: Phase,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Phase {
    /// Waiting for the report of every member that is up.
    Gathering {
        aim: Aim,
    },
    /// Making the entries that some members lack, in order, from the pieces of k that hold them.
    Rebuilding {
        cut: Index,
        /// No cut may be lower.
        committed: Index,
        gaps: VecDeque<Gap>,
        /// Whether [`Output::Rebuild`] has asked for the first.
        is_requested: bool,
    },
    /// Waiting until the log up to the cut, and nothing beyond, is durable on every member.
    Settling {
        cut: Index,
    },
    Active {
        cut: Index,
    },
    /// The term cannot begin, and the record may not shrink. The logs stay as they are. What is
    /// committed is copied to learners, and then the undecided entries that k members hold.
    Frozen {
        tail: VecDeque<Gap>,
    },
    Halted(Halt),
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
        let is_peer = |seat: &&Seat| **seat != config.me && !config.absent.contains(seat);
        let peers: Vec<_> =
            config.members.iter().filter(is_peer).map(|it| Peer::new(*it)).collect();
        let phase = match () {
            () if !config.is_short() => Phase::Gathering { aim: Aim::Begin },
            () if !log.is_whole() => Phase::Halted(Halt::Behind(config.me)),
            () if config.k == 1 => frozen_alone(log, config.me),
            () => Phase::Gathering { aim: Aim::Freeze },
        };
        if let Phase::Gathering { .. } = phase {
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
            Phase::Frozen { ref tail } if log.is_ready() && tail.iter().all(Gap::is_whole) => {
                State::Frozen
            }
            Phase::Halted(halt) => State::Halted(halt),
            _ => State::Peering,
        }
    }

    pub fn tail(&self) -> Vec<Pieces> {
        match &self.phase {
            Phase::Frozen { tail } => tail.iter().map_while(Gap::pieces).collect(),
            _ => Vec::new(),
        }
    }

    /// The members that owe an answer, this one too if its own disk does.
    pub fn awaited(&self, log: &Log) -> impl Iterator<Item = Seat> {
        let last = log.last();
        let owes = move |peer: &&Peer| match &self.phase {
            Phase::Gathering { .. } => peer.report.is_none(),
            Phase::Rebuilding { gaps, .. } | Phase::Frozen { tail: gaps } => {
                gaps.iter().any(|gap| gap.awaits(peer.seat))
            }
            Phase::Settling { .. } | Phase::Active { .. } => peer.acknowledged < Some(last),
            Phase::Halted(_) => false,
        };
        let own = (!log.is_durable() || !log.is_whole()).then_some(self.me);
        self.peers.iter().filter(owes).map(|peer| peer.seat).chain(own)
    }

    pub fn laggard(&self, log: &Log, index: Index) -> Option<Seat> {
        let others = self.peers.iter().map(|peer| (peer.seat, peer.acknowledged));
        let mut all = [(self.me, log.durable())].into_iter().chain(others);
        all.find(|(_, held)| *held < Some(index)).map(|(seat, _)| seat)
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
            (Phase::Gathering { .. }, Message::Report(report)) => peer.report = Some(report),
            (
                Phase::Rebuilding { gaps, .. } | Phase::Frozen { tail: gaps },
                Message::Piece(entry),
            ) => {
                gaps.iter_mut().for_each(|gap| gap.take(from, &entry));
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
            (Phase::Settling { .. } | Phase::Active { .. }, Message::Dispute) => {
                self.roster.renew()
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
            Phase::Gathering { .. } => log.send(seat, Message::Fence),
            Phase::Rebuilding { gaps, .. } | Phase::Frozen { tail: gaps } => {
                gaps.iter().for_each(|gap| gap.fetch(log, seat));
            }
            Phase::Settling { cut } | Phase::Active { cut } => {
                log.send(seat, Message::Adopt { keep: peer.keep, cut: *cut, sent: log.last() });
                peer.announce(log);
            }
            Phase::Halted(_) => {}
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

    /// Takes the gap that [`Output::Rebuild`] asked for.
    fn take_requested(&mut self) -> Gap {
        let Phase::Rebuilding { gaps, is_requested: is_requested @ true, .. } = &mut self.phase
        else {
            panic!("no rebuild was asked for")
        };
        *is_requested = false;
        gaps.pop_front().expect("the first was asked for")
    }

    pub fn handle_damaged(&mut self, log: &mut Log) -> bool {
        let Phase::Rebuilding { committed, ref gaps, .. } = self.phase else {
            panic!("no rebuild was asked for")
        };
        if gaps[0].id.index <= committed {
            return false;
        }
        let cut = Index(self.take_requested().id.index.0 - 1);
        self.peers.iter_mut().for_each(|peer| peer.keep = peer.keep.min(cut));
        log.truncate(cut);
        self.settle(log, cut);
        true
    }

    pub fn handle_rebuilt(&mut self, log: &mut Log, mut shard: impl FnMut(Seat) -> Rc<Entry>) {
        let id = self.take_requested().id;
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
        if let Phase::Gathering { aim } = self.phase
            && log.is_ready()
            && self.peers.iter().all(|peer| peer.report.is_some())
        {
            self.phase = self.decide(log, aim);
        }
        if let Phase::Rebuilding { cut, gaps, is_requested, .. } = &mut self.phase {
            let cut = *cut;
            match gaps.front().map(Gap::pieces) {
                Some(Some(pieces)) if !*is_requested => {
                    *is_requested = true;
                    log.outputs.push_back(Output::Rebuild { term: log.promised(), pieces });
                }
                Some(_) => {}
                None => self.settle(log, cut),
            }
        }
        if let Phase::Settling { cut } | Phase::Active { cut } = self.phase {
            if log.disputed.is_some() {
                self.roster.renew();
                return;
            }
            // `None` sorts first, so one member that has not adopted the term holds everything back.
            let everywhere =
                self.peers.iter().map(|peer| peer.acknowledged).fold(log.durable(), Ord::min);
            if let Some(index) = everywhere.filter(|index| *index >= cut) {
                log.commit(index);
                self.phase = Phase::Active { cut };
            }
        }
    }

    fn decide(&mut self, log: &mut Log, mut aim: Aim) -> Phase {
        let theirs = self.peers.iter_mut().map(|peer| (peer.seat, peer.report.take().flatten()));
        let mut all: Vec<_> = [(self.me, log.report())].into_iter().chain(theirs).collect();
        if let Some(id) = strike_disputed(&mut all) {
            let own = log.entry(id.index).and_then(|entry| entry.update.as_ref());
            let object = own.map(|update| update.object.clone());
            log.contested.extend(object);
        }
        let Plan { cut, committed, keep, sources } = loop {
            let reports: Vec<_> =
                all.iter().filter_map(|(seat, report)| Some((*seat, report.as_ref()?))).collect();
            let planned = match all.iter().find(|(_, report)| report.is_none()) {
                Some((incomplete, _)) => Err(Halt::Behind(*incomplete)),
                None if reports.len() < self.k => return Phase::Frozen { tail: VecDeque::new() },
                None => plan(self.k, &reports, aim),
            };
            let (behind, newest) = match (planned, newest(&reports)) {
                (Ok(plan), _) => break plan,
                (Err(Halt::Behind(behind)), Some((newest, _))) => (behind, newest),
                (Err(halt), _) => return Phase::Halted(halt),
            };
            if self.roster.shed(behind, newest) {
                return Phase::Halted(Halt::Behind(behind));
            } else if self.k == 1 {
                return frozen_alone(log, self.me);
            }
            all.retain(|(seat, _)| *seat != behind);
            aim = Aim::Freeze;
        };
        let gaps =
            sources.into_iter().map(|(id, holders)| Gap::new(log, self.me, self.k, id, holders));
        let gaps: VecDeque<_> = gaps.collect();
        for peer in &self.peers {
            gaps.iter().for_each(|gap| gap.fetch(log, peer.seat));
        }
        if aim == Aim::Freeze {
            // The members' objects can only be read alike at an index that all have reached.
            log.commit(committed);
            return Phase::Frozen { tail: gaps };
        }
        log.truncate(keep[0]);
        self.peers.iter_mut().zip(&keep[1..]).for_each(|(peer, keep)| peer.keep = *keep);
        Phase::Rebuilding { cut, committed, gaps, is_requested: false }
    }

    fn settle(&mut self, log: &mut Log, cut: Index) {
        for peer in &mut self.peers {
            log.send(peer.seat, Message::Adopt { keep: peer.keep, cut, sent: peer.keep });
            peer.resend_after(log, peer.keep);
        }
        self.phase = Phase::Settling { cut };
    }
}

/// One copy is the whole group, so its primary needs to hear from nobody.
fn frozen_alone(log: &Log, me: Seat) -> Phase {
    let tail = log.prepared().iter().map(|entry| Gap::new(log, me, 1, entry.id, vec![me]));
    Phase::Frozen { tail: tail.collect() }
}
