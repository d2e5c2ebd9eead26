//! One OSD's copy of one placement group: it carries out what the protocol asks for.

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;

use prost::Message as _;
use shoal_ops::request::{Reply, RequestId};
use shoal_ops::{Edit, ObjectName};
use shoal_pg::{Config, Entry, EntryId, Envelope, Group, Index, Message, Output};
use shoal_pg::{Receipts, Remark, Seat, State, Update};
use shoal_placement::{ClusterMap, Epoch, OsdId, PgRecord, Position, Term};
use shoal_store::{Shard, ShardState, Store, Ticket};
use shoal_wire::Sender;
use tokio::sync::Notify;

use crate::clients::Responder;
use crate::findings::Findings;
use crate::history::History;
use crate::note::{LaterFormat, Note, Progress, Unreadable};
use crate::osd::Osd;
use crate::peers;
use crate::recovery::{Session, Tap};
use crate::service::Service;
use crate::shards::Shares;

/// A member's copy, a learner's, or one that is left over.
pub(crate) struct Replica {
    pub shard: Shard,
    /// The term of the last record seen; zero outside any.
    pub term: Term,
    /// `None` unless that record has this OSD as a member.
    pub config: Option<Config>,
    /// On a primary whose group is being converted: one for each position of the next layout.
    pub heirs: Vec<Seat>,
    /// Whether the record may call for a feed in this term.
    may_feed: bool,
    /// The memory of each undecided write, and while it may, what that would bring to learners.
    shares: VecDeque<(Index, Shares)>,
    pub group: Group,
    /// The commit index at which its OSD listed it, to tell the other members.
    pub unannounced: Option<Index>,
    pub note: Note,
    pub history: History,
    /// Why the store cannot read the shard's log, if it cannot.
    pub ruin: Option<String>,
    /// The connection on which the primary last spoke. Answers go back on it.
    pub primary: Option<Sender>,
    /// On a primary, while it fills a learner.
    pub tap: Option<Tap>,
    /// On a learner, while it is filled.
    pub session: Option<Session>,
    /// Signals every input, for as long as someone holds a clone.
    pub stirred: Rc<Notify>,
    /// The store's ticket for each of the group's unconfirmed writes.
    tickets: VecDeque<Ticket>,
    note_ticket: Cell<Ticket>,
    durable: Ticket,
    /// Who waits for which entry, in the order of the log.
    waiting: VecDeque<(Index, Responder)>,
}

impl Replica {
    /// A copy of which the store holds nothing yet.
    pub fn new(shard: Shard) -> Self {
        Self::with(shard, Group::new(Term(0), EntryId::default(), Vec::new()), Note::default())
    }

    pub fn recovered(shard: Shard, state: ShardState) -> Result<Self, LaterFormat> {
        let mut group = Group::new(state.promised, state.committed, state.prepared);
        match Note::from_bytes(&state.note) {
            Ok(note) => {
                if note.learning.is_some() {
                    group.set_incomplete();
                }
                Ok(Self::with(shard, group, note))
            }
            Err(Unreadable::Damaged(why)) => Ok(Self::ruined(shard, why)),
            Err(Unreadable::Later(format)) => Err(format),
        }
    }

    /// A copy that counts for nothing, and must be filled from scratch.
    pub fn ruined(shard: Shard, why: String) -> Self {
        let mut replica = Self::new(shard);
        replica.group.set_incomplete();
        replica.ruin = Some(why);
        replica
    }

    fn with(shard: Shard, group: Group, note: Note) -> Self {
        Self {
            shard,
            term: Term(0),
            config: None,
            heirs: Vec::new(),
            may_feed: false,
            shares: VecDeque::new(),
            history: History::new(group.committed_id()),
            group,
            unannounced: None,
            note: Note { findings: note.findings.within(shard.pg), ..note },
            ruin: None,
            primary: None,
            tap: None,
            session: None,
            stirred: Rc::default(),
            tickets: VecDeque::new(),
            note_ticket: Cell::default(),
            durable: Ticket::default(),
            waiting: VecDeque::new(),
        }
    }

    /// Whether the store has confirmed all that it was given.
    pub fn is_durable(&self) -> bool {
        self.group.is_durable() && self.note_ticket.get() <= self.durable
    }

    /// The copy [is durable](Self::is_durable).
    pub fn split(self, store: &Store) -> [Self; 2] {
        store.split(self.shard);
        self.shard.pg.halves().map(|pg| {
            let mut half =
                Self::with(Shard { pg, ..self.shard }, self.group.half(pg), self.note.clone());
            (half.history, half.ruin) = (self.history.clone(), self.ruin.clone());
            half
        })
    }

    /// Takes no more part in any term.
    pub fn withdraw(&mut self, epoch: Epoch) {
        self.interrupt(epoch);
        (self.term, self.config, self.primary, self.tap, self.session) =
            (Term(0), None, None, None, None);
        (self.heirs, self.shares, self.unannounced) = Default::default();
        self.group.leave();
        if self.note.learning.is_some() {
            self.group.set_incomplete();
        }
    }

    /// Drops all that the store holds of a copy that cannot be trusted. No crash leaves a copy that
    /// is empty and looks whole.
    pub fn erase(&mut self, store: &Store) {
        self.note = Note { learning: Some(Progress::default()), ..Note::default() };
        self.group = Group::new(Term(0), EntryId::default(), Vec::new());
        self.group.set_incomplete();
        self.ruin = None;
        self.note_ticket.set(store.erase(self.shard, self.note.to_bytes()));
    }

    pub fn leads(&self) -> bool {
        self.config.as_ref().is_some_and(|config| config.primary == config.me)
    }

    pub fn is_peering(&self) -> bool {
        self.group.state() == State::Peering
    }

    pub fn members(&self) -> &[Seat] {
        self.config.as_ref().map_or(&[], |config| &config.members)
    }

    pub fn is_coded(&self) -> bool {
        self.config.as_ref().is_some_and(|config| config.k > 1)
    }

    /// Those from which this primary may read the group's objects.
    pub fn sources(&self) -> Vec<Seat> {
        match self.group.state() {
            State::Frozen => self.group.sound_members().to_vec(),
            _ => self.members().to_vec(),
        }
    }

    /// The other members, and the learners that have been named.
    pub fn others(&self) -> impl Iterator<Item = OsdId> {
        let others = self.members().iter().filter(|seat| seat.position != self.shard.position);
        others.map(|seat| seat.osd).chain(self.group.named().iter().copied())
    }

    /// Those of the others that this primary needs, and has no link to.
    pub fn unreachable(&self, service: &Service) -> impl Iterator<Item = OsdId> {
        let needs = self.group.next_id().is_some();
        self.others().filter(move |other| needs && service.peers.link_to(service, *other).is_none())
    }

    /// Whoever holds this primary back, or would at the next write.
    pub fn awaited(&self, service: &Service) -> Vec<OsdId> {
        self.group
            .awaited()
            .into_iter()
            .map(|seat| seat.osd)
            .chain(self.unreachable(service))
            .collect()
    }

    /// Moves to the term of a new record: the group's own, or for an heir that of its forebear.
    pub fn enter(&mut self, osd: OsdId, record: &PgRecord, map: &ClusterMap) {
        self.withdraw(map.epoch());
        self.term = record.term;
        let me = Seat { osd, position: self.shard.position };
        let members: Vec<_> = record.osds().map(|(position, osd)| Seat { osd, position }).collect();
        let is_heir = record.generation != self.shard.pg.generation;
        self.config = (!is_heir && members.contains(&me)).then(|| {
            let shape = map.shape(self.shard.pg).expect("a group has a shape");
            Config {
                term: record.term,
                k: shape.layout.k,
                min_size: shape.min_size,
                absent: members.iter().filter(|seat| !map.is_up(seat.osd)).copied().collect(),
                members,
                primary: Seat { osd: record.primary_osd(), position: record.primary },
                me,
            }
        });
        if let Some(config) = &self.config {
            self.group.handle_record(config);
        }
        if self.leads() {
            let heirs = (0..).map(Position).zip(record.heirs.iter().flatten());
            self.heirs = heirs.map(|(position, osd)| Seat { osd: *osd, position }).collect();
        }
        self.may_feed = record.members != record.target || !record.heirs.is_empty();
        match self.may_feed {
            true => self.history.lengthen(),
            false => self.history.shorten(),
        }
    }

    /// Tells the clients that wait for a write to ask again.
    fn interrupt(&mut self, epoch: Epoch) {
        self.waiting.drain(..).for_each(|(_, client)| client.reply(Reply::Interrupted { epoch }));
    }

    pub fn save_note(&self, store: &Store) {
        self.note_ticket.set(store.annotate(self.shard, self.note.to_bytes()));
    }

    /// This learner's objects are now those of `primary` at `committed`.
    pub fn take_up_log(
        &mut self,
        store: &Store,
        primary: Seat,
        committed: EntryId,
        receipts: Receipts,
        note: Note,
    ) {
        self.note = note;
        self.group = Group::filled(self.term, primary, committed);
        self.history = History::new(committed);
        self.note_ticket.set(store.reset(self.shard, committed, receipts, self.note.to_bytes()));
    }

    /// Whether a repair of the object has failed.
    pub fn is_flawed(&self, object: &ObjectName) -> bool {
        self.note.findings.flaws.iter().any(|flaw| flaw.is_of(object))
    }

    /// Where a request stands in the log, if it is prepared and not yet committed.
    pub fn find_prepared(&self, id: &RequestId) -> Option<Index> {
        let same = |other: &RequestId| other.sequence == id.sequence && other.client == id.client;
        let mut prepared = self.group.prepared();
        prepared
            .find(|entry| entry.receipt.as_ref().is_some_and(|receipt| same(&receipt.request)))
            .map(|entry| entry.id.index)
    }

    /// Starts a client's write. `entry` has the edits of the whole object.
    pub fn propose(&mut self, mut entry: Entry, mut shares: Shares) {
        let index = entry.id.index;
        match entry.update.take_if(|_| !shares.members.is_empty()) {
            None => {
                let entry = Rc::new(entry);
                self.group.propose(|_| entry.clone());
            }
            Some(update) => self.group.propose(|seat| {
                let share = &mut shares.members[usize::from(seat.position.0)];
                let edits = if self.may_feed { share.clone() } else { std::mem::take(share) };
                let update = Update { object: update.object.clone(), edits, ..update };
                Rc::new(Entry { update: Some(update), ..entry.clone() })
            }),
        }
        if self.may_feed || shares.memory.is_some() {
            self.shares.push_back((index, shares));
        }
    }

    /// Answers `client` when the entry at `index` commits.
    pub fn reply_at(&mut self, index: Index, client: Responder) {
        let place = self.waiting.partition_point(|(earlier, _)| *earlier <= index);
        self.waiting.insert(place, (index, client));
    }

    pub fn handle_durable(&mut self, ticket: Ticket) {
        // A copy that this one replaced, at another position, may report its older tickets later.
        self.durable = self.durable.max(ticket);
        let writes = self.tickets.partition_point(|earlier| *earlier <= ticket);
        self.tickets.drain(..writes);
        self.group.handle_durable(writes);
    }

    pub fn drain(&mut self, service: &Service, osd: &Osd) {
        let (shard, store) = (self.shard, &osd.store);
        while let Some(output) = self.group.poll() {
            match output {
                Output::Promise(term) => self.tickets.push_back(store.promise(shard, term)),
                Output::Prepare(entry) => self.prepare(store, entry),
                Output::Truncate(keep) => {
                    tracing::trace!(target: "rare", "an undecided tail is dropped");
                    self.tickets.push_back(store.truncate(shard, keep));
                }
                Output::Commit(entry) => self.commit(osd, entry),
                Output::Rebuild { term, pieces } => {
                    tracing::trace!(target: "rare", "an entry is rebuilt on a member");
                    osd.rebuilds.add(shard.pg, term, pieces);
                }
                Output::Send { to, term, message } => self.send(service, osd.id, to, term, message),
            }
        }
        if Rc::strong_count(&self.stirred) > 1 {
            self.stirred.notify_waiters();
        }
    }

    fn send(&self, service: &Service, osd: OsdId, to: Seat, term: Term, message: Message) {
        let sender = match self.leads() {
            true => service.peers.link_to(service, to.osd),
            false => self.primary.clone(),
        };
        // With no connection the message is lost, and the primary asks again on the next.
        if let Some(sender) = sender {
            let from = Seat { osd, position: self.shard.position };
            sender.send(peers::seal(&Envelope { pg: self.shard.pg, term, from, to, message }));
        }
    }

    fn prepare(&mut self, store: &Store, entry: Rc<Entry>) {
        // Findings are true whatever becomes of their entry, and so are durable no later than it.
        if let Some(Remark::Findings(findings)) = &entry.remark
            && let Ok(findings) = Findings::decode(findings.clone())
        {
            self.note.findings = findings.within(self.shard.pg);
            self.save_note(store);
        }
        self.tickets.push_back(store.prepare(self.shard, entry));
    }

    fn commit(&mut self, osd: &Osd, entry: Rc<Entry>) {
        osd.store.commit(self.shard, entry.id.index);
        while let Some((_, client)) =
            self.waiting.pop_front_if(|(index, _)| *index == entry.id.index)
        {
            let receipt = entry.receipt.as_ref().expect("clients wait only for their own entries");
            client.reply(receipt.outcome.clone().into());
        }

        let shares = self.shares.pop_front_if(|(index, _)| *index == entry.id.index);
        // A repair changes nothing that another copy must follow.
        let written = entry.update.as_ref().filter(|_| entry.receipt.is_some());
        self.history.push(written.map_or(self.shard.pg.start, |update| update.object.name_hash()));
        let Some(update) = written else { return };
        // A flaw may have ended with this write, or have passed to a sibling.
        if !self.note.findings.flaws.is_empty() && self.leads() {
            let sibling = update.sibling.map(|it| it.snapshot);
            let states = [Some(update.object.snapshot), sibling, Edit::source(&update.edits)];
            let states = states.into_iter().flatten().map(|state| update.object.sibling(state));
            if states.clone().any(|state| self.is_flawed(&state)) {
                states.for_each(|state| osd.suspects.add(self.shard.pg.pool, &state));
            }
        }
        if let Some(tap) = &mut self.tap {
            let (index, shares) = shares.expect("a feed sees only writes of its own term");
            tap.push(index, update, shares);
        }
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        self.stirred.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_of_a_later_format_is_refused_and_only_a_damaged_one_ruins_its_copy() {
        let shard = Shard { pg: "1.0.00000000/0".parse().unwrap(), position: Position(1) };
        let is_ruined = |note: &[u8]| {
            let state = ShardState { note: note.to_vec().into(), ..ShardState::default() };
            Replica::recovered(shard, state).map(|replica| replica.ruin.is_some())
        };
        assert_eq!(is_ruined(&[]), Ok(false));
        assert_eq!(is_ruined(&Note::default().to_bytes()), Ok(false));
        assert_eq!(is_ruined(&[1, 0xff]), Ok(true));
        assert_eq!(is_ruined(&[0]), Ok(true));
        assert_eq!(is_ruined(&[2, 0xff]), Err(LaterFormat(2)));
    }

    #[test]
    fn a_late_ticket_of_the_copy_that_was_replaced_undoes_nothing() {
        let shard = Shard { pg: "1.0.00000000/0".parse().unwrap(), position: Position(1) };
        let mut replica = Replica::new(shard);
        replica.note_ticket.set(Ticket(5));
        replica.handle_durable(Ticket(2));
        assert!(!replica.is_durable());
        replica.handle_durable(Ticket(5));
        replica.handle_durable(Ticket(3));
        assert!(replica.is_durable());
    }
}
