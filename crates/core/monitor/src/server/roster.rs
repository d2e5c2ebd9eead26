//! Chooses the monitors: the next step from the group as it is toward the one that is wanted. No I/O.
//!
//! A new monitor is a learner until it has caught up. Voters then change in one joint step, and
//! only to a set of which a majority answers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use shoal_placement::{Candidacy, ClusterMap, NodeId};

use crate::raft::Seat;

/// The least that any monitor is waited for, and all that a learner or a drained node gets.
const SILENCE_BRIEF: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug)]
pub struct Member {
    pub seat: Seat,
    pub votes: bool,
    /// Zero while it answers.
    pub silence: Duration,
    pub caught_up: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Enlist(Seat),
    Dismiss(Seat),
    /// Voters that are left out leave the group.
    Elect(BTreeSet<Seat>),
}

pub struct Roster<'a> {
    pub map: &'a ClusterMap,
    pub leader: Seat,
    pub members: Vec<Member>,
    /// From nodes that run, and hold no monitor.
    pub offers: Vec<Seat>,
    pub wanted: usize,
}

/// Less is better: the most monitors in one rack and on one host, then all that share either.
type Crowding = (usize, usize, usize, usize);

impl Roster<'_> {
    pub fn next_step(&self) -> Option<Step> {
        let voters = self.seats(|it| it.votes);
        let sound = self.seats(|it| it.votes && !self.must_go(it));
        let learners = self.seats(|it| !it.votes);
        let ready = self.seats(|it| !it.votes && it.caught_up && it.silence.is_zero());
        let staying = &sound | &learners;
        let offers = self.usable_offers(&staying);

        let is_overdue = |it: &Member| it.silence >= SILENCE_BRIEF && !offers.is_empty();
        let useless = self.seats(|it| !it.votes && (self.must_go(it) || is_overdue(it)));
        if let Some(&learner) = useless.first() {
            return Some(Step::Dismiss(learner));
        }
        if let Some(better) = self.better_voters(&voters, &sound, &ready, &offers) {
            return self.would_have_quorum(&better).then_some(Step::Elect(better));
        }
        if staying.len() < self.wanted {
            return self.best_addition(&staying, &offers).map(Step::Enlist);
        }
        if sound.len() < self.wanted {
            return None;
        }
        // The group is complete, and changes only to be spread better.
        match learners.first() {
            Some(&learner) => match self.best_move(&voters, &[learner].into()) {
                Some((_, better)) => ready.contains(&learner).then_some(Step::Elect(better)),
                None => Some(Step::Dismiss(learner)),
            },
            None => self.best_move(&voters, &offers).map(|(seat, _)| Step::Enlist(seat)),
        }
    }

    fn better_voters(
        &self,
        voters: &BTreeSet<Seat>,
        sound: &BTreeSet<Seat>,
        ready: &BTreeSet<Seat>,
        offers: &BTreeSet<Seat>,
    ) -> Option<BTreeSet<Seat>> {
        let mut next = sound.clone();
        // An even number of voters survives no more failures than one fewer.
        let odd = (sound.len() + ready.len()).min(self.wanted).saturating_sub(1) | 1;
        while next.len() < odd.max(voters.len()).min(self.wanted)
            && let Some(seat) = self.best_addition(&next, &(ready - &next))
        {
            next.insert(seat);
        }
        // One that must go stays until it is replaced, unless the group is no weaker without it.
        let help_is_coming = !offers.is_empty() || self.members.len() > voters.len() + ready.len();
        for &leaving in voters.difference(sound) {
            let is_needed = next.len() < if help_is_coming { voters.len() } else { 3 };
            let is_replaced = next.iter().any(|seat| seat.node() == leaving.node());
            let is_removed = !may_run_monitor(self.map, leaving.node())
                && self.members.iter().any(|it| it.seat == leaving && it.silence >= SILENCE_BRIEF);
            if is_needed && next.len() < voters.len() && !is_replaced && !is_removed {
                next.insert(leaving);
            }
        }
        (next != *voters && !next.is_empty()).then_some(next)
    }

    fn must_go(&self, member: &Member) -> bool {
        let node = member.seat.node();
        // An offer may be an old one, so it does not count against a member that answers.
        let answering = self.members.iter().filter(|it| it.silence.is_zero()).map(|it| &it.seat);
        let mut claims = self.offers.iter().chain(answering);
        let lost_its_store = !member.silence.is_zero()
            && claims.any(|seat| seat.node() == node && *seat != member.seat);
        let policy = self.map.policy();
        let is_excused =
            self.map.node(node).is_some_and(|it| policy.maintenance.contains(&it.host));
        let is_dead = member.silence >= policy.out_after.max(SILENCE_BRIEF) && !is_excused;
        !may_run_monitor(self.map, node) || lost_its_store || is_dead
    }

    fn usable_offers(&self, staying: &BTreeSet<Seat>) -> BTreeSet<Seat> {
        let is_usable = |offer: &Seat| {
            may_run_monitor(self.map, offer.node())
                && staying.iter().all(|seat| seat.node() != offer.node())
                && self.members.iter().all(|member| member.seat != *offer)
        };
        self.offers.iter().copied().filter(is_usable).collect()
    }

    fn would_have_quorum(&self, voters: &BTreeSet<Seat>) -> bool {
        2 * self.seats(|it| voters.contains(&it.seat) && it.silence.is_zero()).len() > voters.len()
    }

    fn best_addition(&self, group: &BTreeSet<Seat>, choices: &BTreeSet<Seat>) -> Option<Seat> {
        let with = |seat: Seat| self.crowding(&(group | &[seat].into()));
        choices.iter().copied().min_by_key(|&seat| (with(seat), seat.node()))
    }

    /// The newcomer that spreads the voters best, and the voters with it. Only while all answer.
    fn best_move(
        &self,
        voters: &BTreeSet<Seat>,
        choices: &BTreeSet<Seat>,
    ) -> Option<(Seat, BTreeSet<Seat>)> {
        if self.members.iter().any(|it| it.votes && !it.silence.is_zero()) {
            return None;
        }
        let swaps = voters.iter().filter_map(|&old| {
            let rest = voters - &[old].into();
            let new = self.best_addition(&rest, choices)?;
            let next = &rest | &[new].into();
            Some((self.crowding(&next), old == self.leader, new, next))
        });
        let (crowding, _, new, next) = swaps.min()?;
        (crowding < self.crowding(voters)).then_some((new, next))
    }

    fn crowding(&self, group: &BTreeSet<Seat>) -> Crowding {
        let (mut racks, mut hosts) = (BTreeMap::<_, usize>::new(), BTreeMap::<_, usize>::new());
        for node in group.iter().filter_map(|seat| self.map.node(seat.node())) {
            *racks.entry(&node.rack).or_default() += 1;
            *hosts.entry(&node.host).or_default() += 1;
        }
        let most = |counts: &BTreeMap<_, usize>| counts.values().copied().max().unwrap_or(0);
        (most(&racks), most(&hosts), group.len() - racks.len(), group.len() - hosts.len())
    }

    fn seats(&self, test: impl Fn(&Member) -> bool) -> BTreeSet<Seat> {
        self.members.iter().filter(|it| test(it)).map(|it| it.seat).collect()
    }
}

pub fn may_run_monitor(map: &ClusterMap, node: NodeId) -> bool {
    map.node(node).is_some_and(|node| node.candidacy == Candidacy::Candidate)
}
