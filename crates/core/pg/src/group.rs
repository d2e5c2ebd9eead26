//! One member of one placement group.

use std::rc::Rc;

use shoal_placement::{Position, Term};

use crate::follower::Follower;
use crate::leader::Leader;
use crate::log::Log;
use crate::{Entry, EntryId, Halt, Index, Message};

/// A group's record in the map, as one member sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    pub term: Term,
    /// How many shards give the data back.
    pub k: u8,
    pub members: Vec<Position>,
    pub primary: Position,
    pub me: Position,
}

/// What the group needs done, in this order.
///
/// `Promise`, `Prepare` and `Truncate` are *writes*. The store makes them durable in order, and
/// [`Group::handle_durable`] counts them off.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Output {
    Send {
        to: Position,
        term: Term,
        message: Message,
    },
    Promise(Term),
    Prepare(Rc<Entry>),
    /// Drop the prepared entries after this index.
    Truncate(Index),
    /// The entry is durable on every member: apply it, and acknowledge it.
    Commit(Rc<Entry>),
    /// These are k shards of one entry. Answer with [`Group::handle_rebuilt`].
    Rebuild {
        term: Term,
        pieces: Vec<(Position, Rc<Entry>)>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// The term has not begun here.
    Peering,
    /// This member holds every acknowledged write. As primary it takes new ones.
    Active,
    Halted(Halt),
}

pub struct Group {
    log: Log,
    role: Role,
}

enum Role {
    /// No record has been seen since the start.
    Unknown,
    Leader(Leader),
    Follower(Follower),
    Halted(Halt),
}

impl Group {
    /// Starts from what the store found. The first record must have a term that this member has
    /// never acted in, which is why an OSD's boot raises the term of all its groups.
    pub fn new(promised: Term, committed: EntryId, prepared: Vec<Rc<Entry>>) -> Self {
        Self { log: Log::new(promised, committed, prepared), role: Role::Unknown }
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

    /// No lease that this member granted is in the way of `term` any more.
    pub fn handle_leases_ended(&mut self, term: Term) {
        if term == self.log.promised() {
            self.log.end_leases();
            self.advance();
        }
    }

    pub fn handle_message(&mut self, from: Position, term: Term, message: Message) {
        match &mut self.role {
            _ if term != self.log.promised() => return,
            Role::Leader(leader) => leader.handle(&mut self.log, from, message),
            Role::Follower(follower) => follower.handle(&mut self.log, from, message),
            Role::Unknown | Role::Halted(_) => {}
        }
        self.advance();
    }

    /// The oldest `writes` unconfirmed writes are durable.
    pub fn handle_durable(&mut self, writes: usize) {
        self.log.confirm(writes);
        self.advance();
    }

    /// Answers [`Output::Rebuild`] with each position's shard of the entry.
    pub fn handle_rebuilt(&mut self, term: Term, shard: impl FnMut(Position) -> Rc<Entry>) {
        if let Role::Leader(leader) = &mut self.role
            && term == self.log.promised()
        {
            leader.handle_rebuilt(&mut self.log, shard);
            self.advance();
        }
    }

    /// Messages to or from this member may have been lost.
    pub fn handle_silence(&mut self, position: Position) {
        if let Role::Leader(leader) = &mut self.role {
            leader.nudge(&mut self.log, position);
        }
    }

    /// The id of the next write, if this member is the active primary.
    pub fn next_id(&self) -> Option<EntryId> {
        let leads = matches!(&self.role, Role::Leader(leader) if leader.state() == State::Active);
        leads.then(|| EntryId { term: self.log.promised(), index: self.log.last().next() })
    }

    /// Starts a write. `shard` gives each member's entry, which bears [`Self::next_id`].
    pub fn propose(&mut self, shard: impl FnMut(Position) -> Rc<Entry>) {
        let Role::Leader(leader) = &mut self.role else { panic!("only a primary takes writes") };
        leader.propose(&mut self.log, shard);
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

    pub fn state(&self) -> State {
        match &self.role {
            Role::Leader(leader) => leader.state(),
            Role::Follower(follower) if follower.is_current(&self.log) => State::Active,
            Role::Follower(_) | Role::Unknown => State::Peering,
            Role::Halted(halt) => State::Halted(*halt),
        }
    }

    /// The members from which the primary awaits an answer. An idle group awaits none.
    pub fn awaited(&self) -> Vec<Position> {
        match &self.role {
            Role::Leader(leader) => leader.awaited(&self.log).collect(),
            _ => Vec::new(),
        }
    }

    pub fn committed(&self) -> Index {
        self.log.committed()
    }

    /// The entries that are not yet known to be committed, oldest first.
    pub fn prepared(&self) -> impl ExactSizeIterator<Item = &Rc<Entry>> {
        self.log.prepared().iter()
    }

    fn advance(&mut self) {
        match &mut self.role {
            Role::Leader(leader) => leader.advance(&mut self.log),
            Role::Follower(follower) => follower.advance(&mut self.log),
            Role::Unknown | Role::Halted(_) => {}
        }
    }
}
