//! Who is in a group, and what change the primary asks the monitors for.
//!
//! Only the monitors change a record. A primary makes one proposal in a term, and any answer to it
//! is a later term. So it never needs to know whether its proposal was taken.

use std::fmt;

use shoal_placement::{OsdId, Position, Term};

/// One OSD, holding one shard of a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Seat {
    pub osd: OsdId,
    pub position: Position,
}

impl fmt::Display for Seat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "osd.{}", self.osd)
    }
}

/// A group's record in the map, as one member sees it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Config {
    pub term: Term,
    /// How many shards give the data back.
    pub k: u8,
    pub min_size: u8,
    pub members: Vec<Seat>,
    /// The members that are down, and stay only because the record may not shrink.
    pub absent: Vec<Seat>,
    pub primary: Seat,
    pub me: Seat,
}

impl Config {
    /// Whether the term cannot start until `osd` has seen it, so that its leases need no waiting for.
    /// A frozen primary goes ahead without hearing from all.
    pub fn hears_from(&self, osd: OsdId) -> bool {
        !self.is_short() && self.members.iter().any(|seat| seat.osd == osd)
    }

    /// Whether too few members are up for the term to begin.
    pub(crate) fn is_short(&self) -> bool {
        !self.absent.is_empty() || self.members.len() < self.min_size.into()
    }
}

/// The record that a primary wants next. Each member holds every acknowledged write.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Proposal {
    pub members: Vec<Seat>,
    /// `None` leaves the choice to the monitors.
    pub primary: Option<Seat>,
    /// The group's heirs, which have its next layout, are to replace all the members.
    pub hands_over: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Roster {
    me: Seat,
    min_size: usize,
    members: Vec<Seat>,
    /// The members that are neither absent nor behind, with filled learners in their positions.
    sound: Vec<Seat>,
    proposal: Option<Proposal>,
}

impl Roster {
    pub fn new(config: &Config) -> Self {
        let sound = config.members.iter().filter(|seat| !config.absent.contains(seat));
        Self {
            me: config.me,
            min_size: config.min_size.into(),
            members: config.members.clone(),
            sound: sound.copied().collect(),
            proposal: None,
        }
    }

    pub fn sound(&self) -> &[Seat] {
        &self.sound
    }

    pub fn proposal(&self) -> Option<&Proposal> {
        self.proposal.as_ref()
    }

    pub fn admit(&mut self, learner: Seat) {
        self.sound.retain(|seat| seat.position != learner.position);
        self.sound.push(learner);
        if self.sound.len() >= self.min_size {
            self.ask(self.sound.clone(), None);
        }
    }

    pub fn renew(&mut self) {
        self.ask(self.members.clone(), None);
    }

    pub fn hand_over(&mut self) {
        let members = self.members.clone();
        self.proposal.get_or_insert(Proposal { members, primary: None, hands_over: true });
    }

    /// Deals with a member that lacks committed writes. False if it must be filled where it stands.
    pub fn shed(&mut self, behind: Seat, newest: Seat) -> bool {
        self.sound.retain(|seat| *seat != behind);
        if self.sound.len() >= self.min_size {
            self.ask(self.sound.clone(), Some(newest));
        } else if newest != self.me {
            self.ask(self.members.clone(), Some(newest));
        }
        self.proposal.is_some()
    }

    pub fn evict(&mut self, stalled: &[OsdId]) {
        let rest: Vec<_> =
            self.sound.iter().filter(|seat| !stalled.contains(&seat.osd)).copied().collect();
        if rest.len() == self.sound.len() {
            return;
        }
        if rest.len() >= self.min_size {
            self.ask(rest, None);
        } else if let Some(place) = self.sound.iter().position(|seat| *seat == self.me)
            && self.sound.len() > 1
        {
            // The fault may well lie with this primary, and another can do better.
            self.ask(self.members.clone(), Some(self.sound[(place + 1) % self.sound.len()]));
        }
    }

    fn ask(&mut self, members: Vec<Seat>, primary: Option<Seat>) {
        self.proposal.get_or_insert(Proposal { members, primary, hands_over: false });
    }
}
