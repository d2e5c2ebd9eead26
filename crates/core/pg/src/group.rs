//! One OSD's part in one placement group.

use std::rc::Rc;

use shoal_ops::ObjectName;
use shoal_placement::{OsdId, PgId, Term};

use crate::follower::Follower;
use crate::leader::Leader;
use crate::log::Log;
use crate::{Config, Entry, EntryId, Halt, Index, Message, Pieces, Proposal, Remark, Seat, Update};

/// What the group needs done, in this order.
///
/// `Promise`, `Prepare` and `Truncate` are *writes*. The store makes them durable in order, and
/// [`Group::handle_durable`] counts them off.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Output {
    Send {
        to: Seat,
        term: Term,
        message: Message,
    },
    Promise(Term),
    Prepare(Rc<Entry>),
    /// Drop the prepared entries after this index.
    Truncate(Index),
    /// The entry is durable on every member: apply it, and acknowledge it.
    Commit(Rc<Entry>),
    /// Answer with [`Group::handle_rebuilt`], or [`Group::handle_damaged`].
    Rebuild {
        term: Term,
        pieces: Pieces,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// The record does not name this OSD.
    Outside,
    /// The term has not begun here.
    Peering,
    /// This member holds every acknowledged write. As primary it takes new ones.
    Active,
    /// This primary lacks the members to begin its term, so it copies its state to learners.
    Frozen,
    Halted(Halt),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Group {
    log: Log,
    role: Role,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Role {
    Outside,
    /// Filled, and counted by the primary, but not yet in the record.
    Learner(Follower),
    Leader(Leader),
    Follower(Follower),
    Halted(Halt),
}

impl Group {
    /// Starts from what the store found. The first record must have a term that this member has
    /// never acted in, which is why an OSD's boot raises the term of all its groups.
    pub fn new(promised: Term, committed: EntryId, prepared: Vec<Rc<Entry>>) -> Self {
        Self { log: Log::new(promised, committed, prepared), role: Role::Outside }
    }

    /// For a copy that is still being filled, or cannot be read. It counts for nothing.
    pub fn set_incomplete(&mut self) {
        self.log.set_incomplete();
    }

    /// One half of this group, which has been split, and [is durable](Self::is_durable).
    pub fn half(&self, half: PgId) -> Self {
        Self { log: self.log.inherited_by(half), role: Role::Outside }
    }

    pub fn poll(&mut self) -> Option<Output> {
        self.log.outputs.pop_front()
    }

    /// Leaves the old term at once. The new one waits for [`Self::handle_leases_ended`].
    pub fn handle_record(&mut self, config: &Config) {
        assert!(config.members.len() >= config.k.into() && config.members.contains(&config.me));
        if config.term <= self.log.promised() {
            self.role = Role::Halted(Halt::StaleMap { promised: self.log.promised() });
            return;
        }
        self.log.promise(config.term);
        self.role = match config.primary == config.me {
            true => Role::Leader(Leader::new(&mut self.log, config)),
            false => Role::Follower(Follower::new(config.primary)),
        };
    }

    /// Leaves the old term, for one in which this OSD is no member.
    pub fn leave(&mut self) {
        self.role = Role::Outside;
    }

    /// Starts to be filled by the primary of `term`, once the group has been left and
    /// [is durable](Self::is_durable). `known` is some committed entry.
    ///
    /// Returns how much of the group's log has been applied here, unless filling had already begun.
    pub fn begin_learning(&mut self, term: Term, known: EntryId) -> Option<Index> {
        assert!(self.role == Role::Outside && self.log.is_durable());
        let applied = self.log.is_whole().then(|| {
            if self.log.entry(known.index).is_some_and(|entry| entry.id == known) {
                self.log.commit(known.index);
            }
            self.log.truncate(self.log.committed());
            self.log.committed()
        });
        self.log.set_incomplete();
        if term > self.log.promised() {
            self.log.promise(term);
        }
        self.advance();
        applied
    }

    /// Stores a part of the primary's state. It is applied as soon as it is durable.
    pub fn learn(&mut self, update: Update) {
        assert!(!self.log.is_whole());
        let id = EntryId { term: self.log.promised(), index: self.log.last().next() };
        self.log.append(Rc::new(Entry { id, update: Some(update), ..Entry::default() }));
    }

    /// A learner whose objects are those of `primary` at `committed`.
    pub fn filled(term: Term, primary: Seat, committed: EntryId) -> Self {
        let role = Role::Learner(Follower::caught_up(primary, committed.index));
        Self { log: Log::new(term, committed, Vec::new()), role }
    }

    /// Gives a filled learner the next undecided entry of a frozen primary. False if it is not next.
    pub fn inherit(&mut self, entry: Rc<Entry>) -> bool {
        let fits =
            matches!(self.role, Role::Learner(_)) && entry.id.index == self.log.last().next();
        if fits {
            self.log.append(entry);
        }
        fits
    }

    /// No lease that this member granted is in the way of `term` any more.
    pub fn handle_leases_ended(&mut self, term: Term) {
        if term == self.log.promised() {
            self.log.end_leases();
            self.advance();
        }
    }

    pub fn handle_message(&mut self, from: Seat, term: Term, message: Message) {
        match &mut self.role {
            _ if term != self.log.promised() => return,
            Role::Leader(leader) => leader.handle(&mut self.log, from, message),
            Role::Follower(follower) | Role::Learner(follower) => {
                follower.handle(&mut self.log, from, message)
            }
            Role::Outside | Role::Halted(_) => {}
        }
        self.advance();
    }

    /// The oldest `writes` unconfirmed writes are durable.
    pub fn handle_durable(&mut self, writes: usize) {
        self.log.confirm(writes);
        self.advance();
    }

    /// The store holds a later version of this entry's object than the entry was planned against.
    /// It says so before it reports the entry durable.
    pub fn handle_dispute(&mut self, id: EntryId) {
        // What a learner is given may have been acknowledged without it.
        let is_member = self.log.is_whole() && !matches!(self.role, Role::Learner(_));
        if is_member && self.log.entry(id.index).is_some_and(|entry| entry.id == id) {
            self.log.disputed.get_or_insert(id.index);
        }
    }

    /// Whether this primary has dropped a disputed write to the object, and must repair it first.
    pub fn is_contested(&self, object: &ObjectName) -> bool {
        self.log.contested.contains(object)
    }

    /// The members hold the same version of the object.
    pub fn handle_agreement(&mut self, object: &ObjectName) {
        self.log.contested.remove(object);
    }

    /// Answers [`Output::Rebuild`] with each position's shard of the entry.
    pub fn handle_rebuilt(&mut self, term: Term, shard: impl FnMut(Seat) -> Rc<Entry>) {
        if let Role::Leader(leader) = &mut self.role
            && term == self.log.promised()
        {
            leader.handle_rebuilt(&mut self.log, shard);
            self.advance();
        }
    }

    /// Answers [`Output::Rebuild`] when the bytes that the entry's other shards come from are
    /// damaged, once this copy [is durable](Self::is_durable). Some member lacks the entry, so it
    /// was not acknowledged unless that log has rotted too, and the log is cut before it. False if it is committed nonetheless.
    pub fn handle_damaged(&mut self) -> bool {
        let Role::Leader(leader) = &mut self.role else { panic!("only a primary rebuilds") };
        let is_dropped = leader.handle_damaged(&mut self.log);
        self.advance();
        is_dropped
    }

    /// What follows the commit index of a frozen primary, and may hold acknowledged writes.
    pub fn tail(&self) -> Vec<Pieces> {
        let Role::Leader(leader) = &self.role else { return Vec::new() };
        leader.tail()
    }

    /// Messages to or from this OSD may have been lost.
    pub fn handle_silence(&mut self, osd: OsdId) {
        if let Role::Leader(leader) = &mut self.role {
            leader.nudge(&mut self.log, osd);
        }
    }

    /// The id of the next write, if this member is the active primary.
    pub fn next_id(&self) -> Option<EntryId> {
        let leads = matches!(&self.role, Role::Leader(leader) if leader.is_active())
            && !self.proposal().is_some_and(|proposal| proposal.hands_over);
        leads.then(|| EntryId { term: self.log.promised(), index: self.log.last().next() })
    }

    /// Starts a write. `shard` gives each member's entry, which bears [`Self::next_id`].
    pub fn propose(&mut self, shard: impl FnMut(Seat) -> Rc<Entry>) {
        let Role::Leader(leader) = &mut self.role else { panic!("only a primary takes writes") };
        leader.propose(&mut self.log, shard);
    }

    /// Starts the entry that tells every member of a learner. The primary is active.
    pub fn name(&mut self, learner: Seat) {
        let id = self.next_id().expect("only an active primary names learners");
        let remark = Some(Remark::Learner(learner.osd));
        let entry = Rc::new(Entry { id, remark, ..Entry::default() });
        self.propose(|_| entry.clone());
    }

    /// Takes on a learner whose log has been made equal to this primary's, which is frozen, or
    /// has named it and has nothing undecided. No write commits without it for the rest of the term.
    pub fn enlist(&mut self, learner: Seat) {
        let Role::Leader(leader) = &mut self.role else { panic!("only a primary has learners") };
        leader.enlist(&self.log, learner);
    }

    /// Takes no more writes, and asks that the group's heirs take over. They have been named, and
    /// hold all of this log.
    pub fn hand_over(&mut self) {
        let Role::Leader(leader) = &mut self.role else { panic!("only a primary hands over") };
        assert!(leader.is_active() && self.log.prepared().is_empty());
        leader.roster.hand_over();
    }

    /// Asks for a new term with the same members, to be rid of a learner that failed at the end.
    pub fn renew(&mut self) {
        if let Role::Leader(leader) = &mut self.role {
            leader.roster.renew();
        }
    }

    /// These OSDs, of which this may be one, have held the group back for too long.
    pub fn handle_stall(&mut self, stalled: &[OsdId]) {
        if let Role::Leader(leader) = &mut self.role {
            leader.roster.evict(stalled);
        }
    }

    /// What to ask of the monitors, again and again until there is a later term.
    pub fn proposal(&self) -> Option<&Proposal> {
        let Role::Leader(leader) = &self.role else { return None };
        leader.roster.proposal()
    }

    /// The members that this primary knows to hold every acknowledged write, and to be up.
    pub fn sound_members(&self) -> &[Seat] {
        let Role::Leader(leader) = &self.role else { return &[] };
        leader.roster.sound()
    }

    /// The learners whose leases a read needs, besides those of the other members.
    pub fn named(&self) -> &[OsdId] {
        self.log.named()
    }

    /// Whether some member has not been told of the latest commit, for want of a later write.
    pub fn owes_commit(&self) -> bool {
        matches!(&self.role, Role::Leader(leader) if leader.owes_commit(&self.log))
    }

    pub fn announce_commit(&mut self) {
        if let Role::Leader(leader) = &mut self.role {
            leader.announce(&mut self.log);
        }
    }

    /// Whether `seat` is the primary, and this OSD answers to it.
    pub fn follows(&self, seat: Seat) -> bool {
        matches!(&self.role, Role::Follower(follower) | Role::Learner(follower) if follower.primary == seat)
    }

    pub fn state(&self) -> State {
        match &self.role {
            Role::Leader(leader) => leader.state(&self.log),
            Role::Follower(follower) if follower.is_current(&self.log) => State::Active,
            Role::Follower(_) => State::Peering,
            Role::Outside | Role::Learner(_) => State::Outside,
            Role::Halted(halt) => State::Halted(*halt),
        }
    }

    /// The members from which the primary awaits an answer. An idle group awaits none.
    pub fn awaited(&self) -> Vec<Seat> {
        match &self.role {
            Role::Leader(leader) => leader.awaited(&self.log).collect(),
            _ => Vec::new(),
        }
    }

    /// Who has yet to make the entry at `index` durable: this primary, or else another.
    pub fn laggard(&self, index: Index) -> Option<Seat> {
        let Role::Leader(leader) = &self.role else { return None };
        leader.laggard(&self.log, index)
    }

    pub fn committed(&self) -> Index {
        self.log.committed()
    }

    pub fn committed_id(&self) -> EntryId {
        self.log.committed_id()
    }

    pub fn promised(&self) -> Term {
        self.log.promised()
    }

    /// The end of the log, durable or not.
    pub fn last(&self) -> Index {
        self.log.last()
    }

    /// Whether the store has confirmed every write.
    pub fn is_durable(&self) -> bool {
        self.log.is_durable()
    }

    /// The entries that are not yet known to be committed, oldest first.
    pub fn prepared(&self) -> impl ExactSizeIterator<Item = &Rc<Entry>> + DoubleEndedIterator {
        self.log.prepared().iter()
    }

    fn advance(&mut self) {
        if let Some(durable) = self.log.durable().filter(|_| !self.log.is_whole()) {
            self.log.commit(durable);
        }
        match &mut self.role {
            Role::Leader(leader) => leader.advance(&mut self.log),
            Role::Follower(follower) | Role::Learner(follower) => follower.advance(&mut self.log),
            Role::Outside | Role::Halted(_) => {}
        }
    }
}
