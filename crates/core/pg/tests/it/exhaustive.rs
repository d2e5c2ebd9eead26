//! Every interleaving of a few writes and faults, over the real [`Group`], by `stateright`.
//!
//! The monitors are one record that changes atomically, and a learner's objects are copied in one
//! step. Links are queues that may stop for good. A member may hold any lease that its grantor has
//! not waited out.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use shoal_pg::{Config, Entry, EntryId, Group, Message, Output, Seat, State, Update};
use shoal_placement::{OsdId, Position, Term};
use stateright::{Checker, HasDiscoveries, Model, Property};

#[derive(Clone, Copy)]
struct Scenario {
    k: u8,
    width: usize,
    min_size: u8,
    /// OSDs beyond the first members.
    spares: usize,
    writes: u8,
    restarts: u8,
    downs: u8,
    fills: u8,
    /// Whether a restart may find the undecided tail of its log rotten.
    rots: bool,
    /// Whether the data that entries would be rebuilt from is damaged.
    is_damaged: bool,
    /// The rare things that must be seen.
    sights: &'static [Sight],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Sight {
    Rebuild,
    Swap,
    RescuedTail,
}

#[derive(Clone, Debug, PartialEq)]
enum Action {
    Write(usize),
    Announce(usize),
    Sync(usize),
    Deliver(usize, usize),
    LearnMap(usize),
    Restart(usize),
    RestartRotten(usize),
    /// Also when it is alive.
    MarkDown(usize),
    Name(usize, Seat),
    Fill(usize, Seat),
    Swap(usize),
}

#[derive(Clone, Hash)]
struct Record {
    term: Term,
    members: Vec<Seat>,
    primary: Seat,
}

#[derive(Clone, Default, Hash)]
struct Disk {
    promised: Term,
    committed: usize,
    entries: Vec<Rc<Entry>>,
}

#[derive(Clone, Hash)]
struct Osd {
    group: Group,
    term: Term,
    config: Option<Config>,
    disk: Disk,
    unsynced: Vec<Output>,
    is_up: bool,
    /// For each other OSD, the term before which none of its leases from here is left.
    outwaited: Vec<Term>,
}

type Link = Vec<(Seat, Term, Message)>;

#[derive(Clone, Hash)]
struct World {
    record: Record,
    osds: Vec<Osd>,
    links: BTreeMap<(usize, usize), Link>,
    /// The write at each index that anyone has committed.
    committed: Vec<Option<u8>>,
    spent: [u8; 4],
    is_forked: bool,
    is_damaged: bool,
    sight: Option<Sight>,
}

const WRITES: usize = 0;
const RESTARTS: usize = 1;
const DOWNS: usize = 2;
const FILLS: usize = 3;

fn at(seat: Seat) -> usize {
    seat.osd.0 as usize
}

fn seat(osd: usize, position: usize) -> Seat {
    Seat { osd: OsdId(osd as u32), position: Position(position as u8) }
}

fn write_of(entry: &Entry) -> Option<u8> {
    entry.update.as_ref().map(|update| update.object.snapshot.0 as u8)
}

impl Osd {
    fn boot(&mut self) {
        let Disk { promised, committed, entries } = &self.disk;
        let id = entries[..*committed].last().map(|entry| entry.id).unwrap_or_default();
        self.group = Group::new(*promised, id, entries[*committed..].to_vec());
        (self.config, self.unsynced) = (None, Vec::new());
    }

    fn sync(&mut self) {
        let mut writes = 0;
        for output in self.unsynced.drain(..) {
            writes += usize::from(!matches!(output, Output::Commit(_)));
            match output {
                Output::Promise(term) => self.disk.promised = term,
                Output::Prepare(entry) => self.disk.entries.push(entry),
                Output::Truncate(keep) => self.disk.entries.truncate(keep.0 as usize),
                Output::Commit(entry) => self.disk.committed = entry.id.index.0 as usize,
                _ => unreachable!(),
            }
        }
        self.group.handle_durable(writes);
    }
}

impl World {
    /// It starts with its first term under way.
    fn new(scenario: &Scenario) -> Self {
        let (members, count): (Vec<_>, _) =
            ((0..scenario.width).map(|n| seat(n, n)).collect(), scenario.width + scenario.spares);
        let osd = Osd {
            group: Group::new(Term(0), EntryId::default(), Vec::new()),
            term: Term(0),
            config: None,
            disk: Disk::default(),
            unsynced: Vec::new(),
            is_up: true,
            outwaited: vec![Term(0); count],
        };
        let record = Record { term: Term(1), primary: members[0], members };
        let (links, committed, spent, is_forked, sight) = Default::default();
        let mut world = Self {
            record,
            osds: vec![osd; count],
            links,
            committed,
            spent,
            is_forked,
            is_damaged: scenario.is_damaged,
            sight,
        };
        let is_routine = |action: &Action| {
            matches!(action, Action::LearnMap(_) | Action::Sync(_) | Action::Deliver(..))
        };
        while let Some(action) = world.actions(scenario).into_iter().find(is_routine) {
            world.act(scenario, action);
        }
        world
    }

    fn actions(&self, scenario: &Scenario) -> Vec<Action> {
        let mut actions = Vec::new();
        for (n, osd) in self.osds.iter().enumerate() {
            let (group, is_member) =
                (&osd.group, self.record.members.iter().any(|seat| at(*seat) == n));
            let may_restart = is_member && self.spent[RESTARTS] < scenario.restarts;
            let is_current = osd.term == self.record.term;
            actions.extend(
                [
                    (Action::LearnMap(n), !is_current && (is_member || osd.config.is_some())),
                    (Action::Sync(n), !group.is_durable()),
                    (
                        Action::Write(n),
                        group.next_id().is_some() && self.spent[WRITES] < scenario.writes,
                    ),
                    (Action::Announce(n), group.owes_commit()),
                    (Action::Restart(n), may_restart),
                    (
                        Action::RestartRotten(n),
                        may_restart && scenario.rots && osd.disk.entries.len() > osd.disk.committed,
                    ),
                    (
                        Action::MarkDown(n),
                        is_member && osd.is_up && self.spent[DOWNS] < scenario.downs,
                    ),
                    (Action::Swap(n), is_current && group.proposal().is_some()),
                ]
                .into_iter()
                .filter_map(|(action, is_enabled)| is_enabled.then_some(action)),
            );
            self.fills(scenario, n, &mut actions);
        }
        let due = self.links.iter().filter(|((_, to), queue)| queue[0].1 <= self.osds[*to].term);
        actions.extend(due.map(|((from, to), _)| Action::Deliver(*from, *to)));
        actions
    }

    fn fills(&self, scenario: &Scenario, n: usize, actions: &mut Vec<Action>) {
        let Osd { group, term, config: Some(config), .. } = &self.osds[n] else { return };
        let is_free = |other: &usize| {
            let osd = &self.osds[*other];
            osd.is_up
                && osd.term <= *term
                && !config
                    .members
                    .iter()
                    .chain(group.sound_members())
                    .any(|seat| at(*seat) == *other)
        };
        let Some(free) = (0..self.osds.len()).find(is_free) else { return };
        if self.spent[FILLS] == scenario.fills || group.proposal().is_some() {
            return;
        }
        for learner in (0..scenario.width).map(|position| seat(free, position)) {
            let is_vacant =
                group.sound_members().iter().all(|seat| seat.position != learner.position);
            match (group.state(), group.next_id(), group.named()) {
                (State::Frozen, ..)
                    if is_vacant && group.sound_members().len() >= scenario.k.into() =>
                {
                    actions.push(Action::Fill(n, learner))
                }
                (_, Some(_), []) if learner.position.0 == 0 => {
                    actions.push(Action::Name(n, learner))
                }
                (_, Some(_), [named]) if *named == learner.osd && group.prepared().len() == 0 => {
                    actions.push(Action::Fill(n, learner))
                }
                _ => {}
            }
        }
    }

    fn act(&mut self, scenario: &Scenario, action: Action) {
        self.sight = None;
        match action {
            Action::Write(n) => {
                self.spent[WRITES] += 1;
                let (group, snapshot) =
                    (&mut self.osds[n].group, shoal_ops::SnapshotId(self.spent[WRITES].into()));
                let object = shoal_ops::ObjectName::default().sibling(snapshot);
                let update = Some(Update { object, ..Update::default() });
                let entry =
                    Rc::new(Entry { id: group.next_id().unwrap(), update, ..Entry::default() });
                group.propose(|_| entry.clone());
            }
            Action::Announce(n) => self.osds[n].group.announce_commit(),
            Action::Sync(n) => self.osds[n].sync(),
            Action::Deliver(from, to) => {
                let (from, term, message) = self.links.get_mut(&(from, to)).unwrap().remove(0);
                self.osds[to].group.handle_message(from, term, message);
            }
            Action::LearnMap(n) => self.learn_map(scenario, n),
            Action::Restart(n) | Action::RestartRotten(n) => {
                self.spent[RESTARTS] += 1;
                let osd = &mut self.osds[n];
                if action == Action::RestartRotten(n) {
                    osd.disk.entries.truncate(osd.disk.committed);
                }
                osd.boot();
                osd.is_up = true;
                self.change_record(scenario, self.record.members.clone());
            }
            Action::MarkDown(n) => {
                self.spent[DOWNS] += 1;
                self.osds[n].is_up = false;
                self.change_record(scenario, self.record.members.clone());
            }
            Action::Name(n, learner) => self.osds[n].group.name(learner),
            Action::Fill(n, learner) => self.fill(n, learner),
            Action::Swap(n) => {
                self.sight = Some(Sight::Swap);
                self.change_record(
                    scenario,
                    self.osds[n].group.proposal().unwrap().members.clone(),
                );
            }
        }
        for n in 0..self.osds.len() {
            self.drain(n);
            // With no restart to come, a slow disk is no different from a slow link.
            while self.spent[RESTARTS] == scenario.restarts && !self.osds[n].unsynced.is_empty() {
                self.osds[n].sync();
                self.drain(n);
            }
        }
        // What nobody will ever look at would only multiply the states.
        self.links.retain(|(_, to), queue| {
            queue.retain(|(_, term, _)| *term >= self.osds[*to].term);
            !queue.is_empty()
        });
    }

    fn change_record(&mut self, scenario: &Scenario, members: Vec<Seat>) {
        let up: Vec<_> =
            members.iter().filter(|seat| self.osds[at(**seat)].is_up).copied().collect();
        let primary = Some(self.record.primary).filter(|seat| up.contains(seat));
        let primary = primary.or(up.last().copied()).unwrap_or(members[0]);
        let members = if up.len() >= scenario.min_size.into() { up } else { members };
        self.record = Record { term: Term(self.record.term.0 + 1), members, primary };
    }

    fn learn_map(&mut self, scenario: &Scenario, n: usize) {
        let Record { term, members, primary } = self.record.clone();
        let absent = members.iter().filter(|seat| !self.osds[at(**seat)].is_up).copied().collect();
        let me = members.iter().find(|seat| at(**seat) == n).copied();
        let osd = &mut self.osds[n];
        osd.term = term;
        osd.config = me.map(|me| Config {
            term,
            k: scenario.k,
            min_size: scenario.min_size,
            members,
            absent,
            primary,
            me,
        });
        let Some(config) = &osd.config else { return osd.group.leave() };
        osd.group.handle_record(config);
        osd.group.handle_leases_ended(term);
        for (holder, outwaited) in osd.outwaited.iter_mut().enumerate() {
            if !config.hears_from(OsdId(holder as u32)) {
                *outwaited = term;
            }
        }
    }

    fn fill(&mut self, n: usize, learner: Seat) {
        self.spent[FILLS] += 1;
        let Osd { group, term, config, disk, .. } = self.osds[n].clone();
        let (osd, committed) = (&mut self.osds[at(learner)], group.committed().0 as usize);
        osd.disk = Disk { promised: term, committed, entries: disk.entries[..committed].to_vec() };
        osd.group = Group::filled(term, config.unwrap().me, group.committed_id());
        (osd.term, osd.config, osd.unsynced) = (term, None, Vec::new());
        for pieces in group.tail() {
            assert!(osd.group.inherit(pieces.shards[0].1.clone()));
            self.sight = Some(Sight::RescuedTail);
        }
        osd.unsynced.extend(std::iter::from_fn(|| osd.group.poll()));
        osd.sync();
        self.osds[n].group.enlist(learner);
    }

    fn drain(&mut self, n: usize) {
        while let Some(output) = self.osds[n].group.poll() {
            match &output {
                Output::Send { to, term, message } => {
                    let known = self.osds[n].config.as_ref().map(|config| config.me);
                    let counted = self.osds[at(*to)]
                        .group
                        .sound_members()
                        .iter()
                        .find(|seat| at(**seat) == n);
                    if let Some(from) = known.or(counted.copied()) {
                        self.links.entry((n, at(*to))).or_default().push((
                            from,
                            *term,
                            message.clone(),
                        ));
                    }
                    continue;
                }
                Output::Rebuild { term, pieces } => {
                    self.sight = Some(Sight::Rebuild);
                    let group = &mut self.osds[n].group;
                    if !(self.is_damaged && group.is_durable() && group.handle_damaged()) {
                        group.handle_rebuilt(*term, |_| pieces.shards[0].1.clone());
                    }
                    continue;
                }
                Output::Commit(entry) => match self.committed.get(entry.id.index.0 as usize - 1) {
                    Some(earlier) => self.is_forked |= *earlier != write_of(entry),
                    None => self.committed.push(write_of(entry)),
                },
                Output::Promise(_) | Output::Prepare(_) | Output::Truncate(_) => {}
            }
            self.osds[n].unsynced.push(output);
        }
    }

    fn holds_all(&self, member: Seat) -> bool {
        let entries = self.osds[at(member)].disk.entries.iter().map(|entry| write_of(entry));
        entries.take(self.committed.len()).eq(self.committed.iter().copied())
    }

    /// Whether a member that may answer a read would give the latest acknowledged write.
    fn reads_are_fresh(&self) -> bool {
        let latest = self.committed.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        self.osds.iter().enumerate().all(|(n, Osd { group, term, config, .. })| {
            let Some(config) = config.as_ref().filter(|_| group.state() == State::Active) else {
                return true;
            };
            let mut grantors =
                config.members.iter().map(|seat| seat.osd).chain(group.named().iter().copied());
            let has_leases =
                grantors.all(|grantor| self.osds[grantor.0 as usize].outwaited[n] <= *term);
            let is_decided =
                config.primary == config.me || group.prepared().all(|entry| entry.update.is_none());
            !has_leases || !is_decided || group.committed().0 as usize >= latest
        })
    }
}

// The checker moves states between threads, which a group cannot follow. So a state is the hash
// of a world, and each thread keeps the worlds that it has made.
thread_local! {
    static WORLDS: RefCell<BTreeMap<u64, Rc<World>>> = RefCell::default();
}

fn keep(world: World) -> u64 {
    let mut hasher = DefaultHasher::new();
    world.hash(&mut hasher);
    let hash = hasher.finish();
    WORLDS.with_borrow_mut(|worlds| _ = worlds.entry(hash).or_insert_with(|| Rc::new(world)));
    hash
}

impl Scenario {
    fn world(&self, state: u64) -> Rc<World> {
        let known = WORLDS.with_borrow(|worlds| worlds.get(&state).cloned());
        known.unwrap_or_else(|| Rc::new(World::new(self)))
    }

    fn lacks(&self, sight: Sight, state: u64) -> bool {
        self.sights.contains(&sight) && self.world(state).sight != Some(sight)
    }

    fn check(self) {
        // A broken protocol may go through terms without end.
        let checker =
            self.checker().finish_when(HasDiscoveries::AnyFailures).threads(1).spawn_dfs().join();
        println!("{} states", checker.unique_state_count());
        checker.assert_properties();
    }
}

impl Model for Scenario {
    type State = u64;
    type Action = Action;

    fn init_states(&self) -> Vec<u64> {
        vec![keep(World::new(self))]
    }

    fn actions(&self, state: &u64, actions: &mut Vec<Action>) {
        actions.extend(self.world(*state).actions(self));
    }

    fn next_state(&self, state: &u64, action: Action) -> Option<u64> {
        let mut world = World::clone(&self.world(*state));
        world.act(self, action);
        Some(keep(world))
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::<Self>::always("one write at each index", |model, state| {
                !model.world(*state).is_forked
            }),
            Property::<Self>::always(
                "the members hold every acknowledged write",
                |model, state| {
                    let world = model.world(*state);
                    let lacking =
                        world.record.members.iter().filter(|member| !world.holds_all(**member));
                    lacking.count() <= usize::from(model.rots)
                },
            ),
            Property::<Self>::always("no read is stale", |model, state| {
                model.world(*state).reads_are_fresh()
            }),
            Property::<Self>::always("without rot no group halts", |model, state| {
                let is_halted = |osd: &Osd| matches!(osd.group.state(), State::Halted(_));
                model.rots || !model.world(*state).osds.iter().any(is_halted)
            }),
            Property::<Self>::sometimes("a rebuild", |model, state| {
                !model.lacks(Sight::Rebuild, *state)
            }),
            Property::<Self>::sometimes("a swap", |model, state| !model.lacks(Sight::Swap, *state)),
            Property::<Self>::sometimes("a rescued tail", |model, state| {
                !model.lacks(Sight::RescuedTail, *state)
            }),
        ]
    }
}

const CALM: Scenario = Scenario {
    k: 1,
    width: 2,
    min_size: 2,
    spares: 0,
    writes: 1,
    restarts: 0,
    downs: 0,
    fills: 0,
    rots: false,
    is_damaged: false,
    sights: &[],
};

#[test]
fn restarts_lose_no_acknowledged_write() {
    Scenario { writes: 2, restarts: 2, sights: &[Sight::Rebuild], ..CALM }.check();
}

#[test]
fn a_rotten_tail_erases_nothing_elsewhere() {
    Scenario { width: 3, restarts: 1, rots: true, sights: &[Sight::Rebuild], ..CALM }.check();
}

#[test]
fn a_member_that_is_wrongly_marked_down_serves_no_stale_read() {
    Scenario { width: 3, writes: 2, downs: 1, ..CALM }.check();
}

#[test]
fn a_learner_that_joins_holds_every_write() {
    Scenario { spares: 1, writes: 2, fills: 1, sights: &[Sight::Swap], ..CALM }.check();
}

#[test]
fn a_frozen_primary_hands_on_its_tail() {
    Scenario {
        spares: 1,
        downs: 1,
        restarts: 1,
        fills: 1,
        sights: &[Sight::RescuedTail, Sight::Swap],
        ..CALM
    }
    .check();
}

#[test]
fn old_members_serve_no_stale_read_when_only_the_learner_is_left() {
    Scenario { min_size: 1, spares: 1, downs: 1, fills: 1, sights: &[Sight::Swap], ..CALM }.check();
}

const CODED: Scenario = Scenario { k: 2, width: 3, min_size: 3, ..CALM };

#[test]
fn k_frozen_members_hand_on_every_write_that_may_be_acknowledged() {
    let sights = &[Sight::RescuedTail, Sight::Swap];
    Scenario { spares: 1, downs: 1, fills: 1, sights, ..CODED }.check();
}

#[test]
fn dropping_an_entry_that_cannot_be_rebuilt_loses_no_acknowledged_write() {
    Scenario { writes: 2, restarts: 1, is_damaged: true, sights: &[Sight::Rebuild], ..CODED }
        .check();
}
