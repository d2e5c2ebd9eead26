//! Who holds which inode, and who waits for it. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use crate::Ino;
use crate::protocol::{Lease, Level};

/// A request's place in the order of arrival.
pub type Ticket = u64;

#[derive(Clone, Copy)]
pub struct Holding {
    pub level: Level,
    pub grant: u64,
    /// The level that it has been told to come down to.
    pub recalled_to: Option<Level>,
}

#[derive(Default)]
pub struct Leases {
    by_inode: BTreeMap<(Ino, u128), Holding>,
    by_session: BTreeMap<u128, BTreeSet<Ino>>,
    waiting: BTreeSet<(Ino, Ticket)>,
    last_grant: u64,
    /// What has been recalled for a change since the last [`age`](Self::age), and the time before.
    churned: [BTreeSet<Ino>; 2],
}

impl Leases {
    /// Grants are numbered apart from those of every other term.
    pub fn new(term: u64) -> Self {
        Self { last_grant: term << 40, ..Self::default() }
    }

    pub fn count(&self) -> usize {
        self.by_inode.len()
    }

    pub fn of_session(&self, session: u128) -> &BTreeSet<Ino> {
        self.by_session.get(&session).unwrap_or(const { &BTreeSet::new() })
    }

    pub fn holding(&self, ino: Ino, session: u128) -> Option<Holding> {
        self.by_inode.get(&(ino, session)).copied()
    }

    pub fn level(&self, ino: Ino, session: u128) -> Level {
        self.holding(ino, session).map_or(Level::Nothing, |holding| holding.level)
    }

    /// The sessions that hold more than `level`.
    pub fn above(&self, ino: Ino, level: Level) -> impl Iterator<Item = u128> {
        let all = self.by_inode.range((ino, 0)..=(ino, u128::MAX));
        all.filter(move |(_, holding)| holding.level > level).map(|((_, session), _)| *session)
    }

    pub fn last_grant(&self) -> u64 {
        self.last_grant
    }

    /// The exclusive leases among the grants up to this one.
    pub fn writers(&self, last_grant: u64) -> impl Iterator<Item = (Ino, u128)> {
        let writes = move |it: &Holding| it.level == Level::Exclusive && it.grant <= last_grant;
        self.by_inode.iter().filter(move |(_, holding)| writes(holding)).map(|(key, _)| *key)
    }

    /// Whether a grant now would pass an earlier request, or cross a recall.
    pub fn is_contended(&self, ino: Ino, session: u128, ticket: Ticket) -> bool {
        self.waiting.range((ino, 0)..(ino, ticket)).next().is_some()
            || self.holding(ino, session).is_some_and(|holding| holding.recalled_to.is_some())
    }

    pub fn note_churn(&mut self, ino: Ino) {
        self.churned[0].insert(ino);
    }

    /// Whether a lease on it would likely be recalled at once.
    pub fn is_churning(&self, ino: Ino) -> bool {
        self.churned.iter().any(|inodes| inodes.contains(&ino))
    }

    pub fn age(&mut self) {
        self.churned[1] = std::mem::take(&mut self.churned[0]);
    }

    pub fn wait(&mut self, ino: Ino, ticket: Ticket) {
        self.waiting.insert((ino, ticket));
    }

    pub fn stop_waiting(&mut self, ino: Ino, ticket: Ticket) {
        self.waiting.remove(&(ino, ticket));
    }

    pub fn grant(&mut self, ino: Ino, session: u128, level: Level) -> Lease {
        self.last_grant += 1;
        let lease = Lease { ino, level: level.into(), grant: self.last_grant, is_ragged: false };
        self.set(session, lease);
        lease
    }

    pub fn set(&mut self, session: u128, lease: Lease) {
        let own = self.by_session.entry(session).or_default();
        if lease.level() == Level::Nothing {
            own.remove(&lease.ino);
            self.by_inode.remove(&(lease.ino, session));
        } else {
            own.insert(lease.ino);
            let holding = Holding { level: lease.level(), grant: lease.grant, recalled_to: None };
            self.by_inode.insert((lease.ino, session), holding);
        }
    }

    /// What to tell the holder, unless it has been told.
    pub fn recall(&mut self, ino: Ino, session: u128, level: Level) -> Option<Lease> {
        let holding = self.by_inode.get_mut(&(ino, session))?;
        if holding.level <= level || holding.recalled_to.is_some_and(|told| told <= level) {
            return None;
        }
        holding.recalled_to = Some(level);
        Some(Lease { ino, level: level.into(), grant: holding.grant, is_ragged: false })
    }

    /// Returns the level that was given up. Whoever still waits then recalls again.
    pub fn release(&mut self, session: u128, lease: Lease) -> Option<Level> {
        let holding = self.by_inode.get_mut(&(lease.ino, session))?;
        holding.recalled_to = None;
        let old = Some(holding.level)
            .filter(|old| holding.grant == lease.grant && lease.level() < *old)?;
        self.set(session, lease);
        Some(old)
    }

    pub fn drop_session(&mut self, session: u128) {
        for ino in self.by_session.remove(&session).unwrap_or_default() {
            self.by_inode.remove(&(ino, session));
        }
    }
}
