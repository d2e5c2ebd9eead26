//! Groups of several layouts over a network that loses, repeats and reorders, on disks that forget.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use bytes::Bytes;
use shoal_ops::{Edit, ObjectName};
use shoal_pg::{
    Config, Entry, EntryId, Envelope, Group, Halt, Index, Message, Output, Seat, State, Update,
};
use shoal_placement::{OsdId, PgId, Position, Term};

/// A shard says which write it belongs to and whose it is, so a mix-up of either shows.
fn shard(id: EntryId, write: u64, position: Position) -> Rc<Entry> {
    let object = ObjectName::new(Bytes::new(), write.to_string());
    let edits = vec![Edit::Write { offset: 0, data: vec![position.0].into() }];
    Rc::new(Entry {
        id,
        receipt: None,
        remark: None,
        update: Some(Update { object, edits, ..Update::default() }),
    })
}

fn seat(position: Position) -> Seat {
    Seat { osd: OsdId(position.0.into()), position }
}

fn config(term: Term, k: u8, width: usize, primary: Position, me: Position) -> Config {
    let members = (0..width as u8).map(Position).map(seat).collect();
    Config {
        term,
        k,
        min_size: (k + 1).min(width as u8),
        members,
        absent: Vec::new(),
        primary: seat(primary),
        me: seat(me),
    }
}

fn write_of(entry: &Entry) -> u64 {
    str::from_utf8(&entry.update.as_ref().unwrap().object.name).unwrap().parse().unwrap()
}

#[derive(Clone, Default)]
struct Disk {
    promised: Term,
    committed: usize,
    entries: Vec<Rc<Entry>>,
}

impl Disk {
    fn boot(&self) -> Group {
        let committed = self.entries[..self.committed].last().map(|entry| entry.id);
        Group::new(
            self.promised,
            committed.unwrap_or_default(),
            self.entries[self.committed..].to_vec(),
        )
    }
}

struct Member {
    group: Group,
    term: Term,
    disk: Disk,
    unsynced: VecDeque<Output>,
}

struct Cluster {
    random: fastrand::Rng,
    k: u8,
    term: Term,
    primary: Position,
    members: Vec<Member>,
    network: Vec<(Position, Position, Term, Message)>,
    writes: u64,
    committed: BTreeMap<Index, u64>,
    rebuilds: u64,
    truncations: u64,
}

impl Cluster {
    fn new(seed: u64, k: u8, m: u8) -> Self {
        let member = |_| {
            let disk = Disk::default();
            Member { group: disk.boot(), term: Term(0), disk, unsynced: VecDeque::new() }
        };
        let (network, writes, committed, rebuilds, truncations) = Default::default();
        let (random, members) = (fastrand::Rng::with_seed(seed), (0..k + m).map(member).collect());
        Self {
            random,
            k,
            term: Term(1),
            primary: Position(0),
            members,
            network,
            writes,
            committed,
            rebuilds,
            truncations,
        }
    }

    fn drain(&mut self, at: usize) {
        let me = Position(at as u8);
        while let Some(output) = self.members[at].group.poll() {
            match output {
                Output::Send { to, term, message } => {
                    let pg = PgId {
                        pool: Default::default(),
                        generation: Default::default(),
                        start: Default::default(),
                        depth: 0,
                    };
                    let sent = Envelope { pg, term, from: seat(me), to, message };
                    let mut pieces = Vec::new();
                    assert_eq!(Envelope::decode(sent.encode(&mut pieces), pieces).unwrap(), sent);
                    self.network.push((me, to.position, term, sent.message));
                }
                Output::Rebuild { term, pieces } => {
                    assert_eq!(pieces.shards.len(), self.k as usize);
                    let (id, write) = (pieces.shards[0].1.id, write_of(&pieces.shards[0].1));
                    assert!(
                        pieces
                            .shards
                            .iter()
                            .all(|(from, piece)| *piece == shard(id, write, from.position))
                    );
                    self.rebuilds += 1;
                    self.members[at]
                        .group
                        .handle_rebuilt(term, |seat| shard(id, write, seat.position));
                }
                Output::Commit(ref entry) => {
                    let (id, write) = (entry.id, write_of(entry));
                    if self
                        .committed
                        .insert(id.index, write)
                        .inspect(|old| assert_eq!(*old, write))
                        .is_none()
                    {
                        for (position, member) in self.members.iter().enumerate() {
                            let held = member.disk.entries.get(id.index.0 as usize - 1);
                            assert_eq!(held, Some(&shard(id, write, Position(position as u8))));
                        }
                    }
                    self.members[at].unsynced.push_back(output);
                }
                write => self.members[at].unsynced.push_back(write),
            }
        }
        let member = &self.members[at];
        if member.group.state() == State::Active && member.term == self.term {
            let held = member.group.committed().0 as usize + member.group.prepared().len();
            assert!(held >= self.committed.len(), "an active member lacks an acknowledged write");
        }
    }

    fn sync(&mut self, at: usize) {
        let Member { group, disk, unsynced, .. } = &mut self.members[at];
        match unsynced.pop_front() {
            Some(Output::Promise(term)) => disk.promised = term,
            Some(Output::Prepare(entry)) => disk.entries.push(entry),
            Some(Output::Truncate(keep)) => {
                self.truncations += 1;
                assert!(
                    keep.0 as usize >= self.committed.len(),
                    "an acknowledged write is dropped"
                );
                disk.entries.truncate(keep.0 as usize);
            }
            Some(Output::Commit(entry)) => return disk.committed = entry.id.index.0 as usize,
            _ => return,
        }
        group.handle_durable(1);
    }

    fn learn(&mut self, at: usize) {
        let config =
            config(self.term, self.k, self.members.len(), self.primary, Position(at as u8));
        let (term, member) = (self.term, &mut self.members[at]);
        if member.term < term {
            member.term = term;
            member.group.handle_record(&config);
        } else {
            member.group.handle_leases_ended(term);
        }
    }

    fn restart(&mut self, at: usize) {
        let member = &mut self.members[at];
        member.unsynced.clear();
        member.group = member.disk.boot();
        self.term.0 += 1;
        self.primary = Position(self.random.u8(..self.members.len() as u8));
    }

    fn deliver(&mut self, place: usize) {
        let (from, to, term, message) = self.network.remove(place);
        self.members[to.0 as usize].group.handle_message(seat(from), term, message);
        self.drain(to.0 as usize);
    }

    fn propose(&mut self, at: usize) {
        if let Some(id) = self.members[at].group.next_id() {
            self.writes += 1;
            self.members[at].group.propose(|seat| shard(id, self.writes, seat.position));
        }
    }

    fn step(&mut self) {
        let at = self.random.usize(..self.members.len());
        let waiting = self.network.len();
        match self.random.u32(..1000) {
            0..2 => self.restart(at),
            2..100 => self.learn(at),
            100..150 => self.propose(at),
            150..230 => {
                let group = &mut self.members[at].group;
                group.awaited().into_iter().take(2).for_each(|seat| group.handle_silence(seat.osd));
            }
            230..250 => self.members[at].group.announce_commit(),
            250..550 => self.sync(at),
            _ if waiting == 0 => {}
            550..560 => drop(self.network.remove(self.random.usize(..waiting))),
            560..570 => self.network.push(self.network[self.random.usize(..waiting)].clone()),
            570..600 => {
                let place = self.random.usize(..waiting);
                self.deliver(place);
            }
            _ => self.deliver(0),
        }
        self.drain(at);
    }

    /// Runs without faults until nothing is left to do.
    fn settle(&mut self) {
        for _ in 0..12 {
            for at in 0..self.members.len() {
                self.learn(at);
                for position in 0..self.members.len() {
                    self.members[at].group.handle_silence(OsdId(position as u32));
                }
                self.drain(at);
                while !self.members[at].unsynced.is_empty() {
                    self.sync(at);
                    self.drain(at);
                }
            }
            while !self.network.is_empty() {
                self.deliver(0);
            }
        }
    }

    fn assert_converged(&self) {
        for member in &self.members {
            assert_eq!(member.group.state(), State::Active);
            assert_eq!((member.group.prepared().len(), member.group.awaited().len()), (0, 0));
            assert!(
                member
                    .disk
                    .entries
                    .iter()
                    .map(|entry| write_of(entry))
                    .eq(self.committed.values().copied())
            );
        }
    }

    /// Acknowledges `count` more writes, then cuts the power before any commit is on a disk.
    fn acknowledge_then_lose_power(&mut self, count: usize) {
        self.settle();
        let committed = self.committed.len();
        (0..count).for_each(|_| self.propose(self.primary.0 as usize));
        self.settle();
        assert_eq!(self.committed.len(), committed + count);
        self.members.iter_mut().for_each(|member| member.disk.committed = committed);
    }

    fn restart_all(&mut self) {
        (0..self.members.len()).for_each(|at| self.restart(at));
        self.settle();
    }
}

#[test]
fn no_acknowledged_write_is_lost_or_changed_and_members_converge() {
    let seeds = std::env::var("SHOAL_SEEDS").map_or(150, |seeds| seeds.parse().unwrap());
    let (mut writes, mut rebuilds, mut truncations) = (0, 0, 0);
    for seed in 0..seeds {
        println!("seed {seed}");
        let (k, m) = [(1, 2), (1, 1), (2, 1), (4, 2), (1, 0)][seed as usize % 5];
        let mut cluster = Cluster::new(seed, k, m);
        (0..6000).for_each(|_| cluster.step());
        cluster.settle();
        cluster.assert_converged();
        writes += cluster.committed.len();
        rebuilds += cluster.rebuilds;
        truncations += cluster.truncations;
    }
    assert!(
        writes > 1000 && rebuilds > 50 && truncations > 20,
        "{writes} {rebuilds} {truncations}"
    );
}

#[test]
fn a_rotten_log_tail_is_rebuilt_from_k_members_and_erases_nothing() {
    for (k, m, rotten) in [(1, 2, [0, 1]), (1, 2, [1, 2]), (4, 2, [0, 3])] {
        for seed in 0..6 {
            let mut cluster = Cluster::new(seed, k, m);
            cluster.acknowledge_then_lose_power(5);
            cluster.members[rotten[0]].disk.entries.truncate(1);
            cluster.members[rotten[1]].disk.entries.truncate(3);
            cluster.restart_all();
            cluster.assert_converged();
            assert_eq!(cluster.committed.len(), 5);
        }
    }
}

#[test]
fn a_cut_below_a_commit_index_halts_the_group_and_drops_nothing() {
    let mut cluster = Cluster::new(0, 4, 2);
    cluster.acknowledge_then_lose_power(5);
    cluster.members[0].disk.committed = 4;
    (1..4).for_each(|at| cluster.members[at].disk.entries.truncate(2));
    cluster.restart_all();
    let halt = Halt::CutBelowCommit { cut: Index(2), committed: Index(4) };
    assert_eq!(cluster.members[cluster.primary.0 as usize].group.state(), State::Halted(halt));
    assert_eq!(cluster.members[5].disk.entries.len(), 5);
}

#[test]
fn a_member_that_lost_applied_writes_is_evicted_and_never_serves() {
    let mut cluster = Cluster::new(0, 1, 2);
    cluster.acknowledge_then_lose_power(5);
    (0..2).for_each(|at| cluster.members[at].disk.committed = 5);
    cluster.members[2].disk = Disk::default();
    cluster.restart_all();
    let primary = &cluster.members[cluster.primary.0 as usize];
    assert_eq!(primary.group.state(), State::Halted(Halt::Behind(seat(Position(2)))));
    assert_eq!(primary.group.proposal().unwrap().members, [0, 1].map(Position).map(seat));
    assert!(cluster.members.iter().all(|member| member.group.state() != State::Active));
}

#[test]
fn a_term_that_the_disk_has_already_promised_is_never_entered_again() {
    let mut group = Disk { promised: Term(4), ..Disk::default() }.boot();
    let me = Position(0);
    group.handle_record(&config(Term(4), 1, 1, me, me));
    group.handle_leases_ended(Term(4));
    assert_eq!(
        (group.state(), group.next_id()),
        (State::Halted(Halt::StaleMap { promised: Term(4) }), None)
    );
}

#[test]
fn a_record_below_min_size_takes_no_write() {
    let (mut group, me) = (Disk::default().boot(), Position(0));
    group.handle_record(&Config { min_size: 2, ..config(Term(4), 1, 1, me, me) });
    group.handle_durable(1);
    group.handle_leases_ended(Term(4));
    assert_eq!((group.state(), group.next_id()), (State::Frozen, None));
}

#[test]
fn a_term_waits_for_the_leases_that_a_member_granted() {
    let mut group = Disk::default().boot();
    let me = Position(0);
    group.handle_record(&config(Term(4), 1, 1, me, me));
    group.handle_durable(1);
    group.handle_leases_ended(Term(3));
    assert_eq!(group.state(), State::Peering);
    group.handle_leases_ended(Term(4));
    assert_eq!(group.state(), State::Active);
}
