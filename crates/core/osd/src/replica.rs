//! One OSD's part in one placement group: it carries out what the protocol asks for.

use std::collections::VecDeque;
use std::rc::Rc;

use shoal_ops::request::{Reply, RequestId};
use shoal_pg::{Config, Entry, Envelope, Group, Index, Output, State};
use shoal_placement::{Epoch, OsdId, PgRecord};
use shoal_store::{Shard, ShardState, Store, Ticket};
use shoal_wire::Sender;

use crate::clients::Responder;
use crate::peers;
use crate::service::Service;

pub(crate) struct Replica {
    pub shard: Shard,
    pub record: PgRecord,
    pub group: Group,
    /// The connection on which the primary last spoke. Answers go back on it.
    pub primary: Option<Sender>,
    /// The store's ticket for each of the group's unconfirmed writes.
    tickets: VecDeque<Ticket>,
    /// Who waits for which entry, in the order of the log.
    waiting: VecDeque<(Index, Responder)>,
}

/// Where a replica's outputs go.
pub(crate) struct Effects<'a> {
    pub service: &'a Service,
    pub osd: OsdId,
    pub store: &'a Store,
}

impl Replica {
    pub fn new(shard: Shard, record: PgRecord, state: ShardState) -> Self {
        let group = Group::new(state.promised, state.committed, state.prepared);
        Self {
            shard,
            record,
            group,
            primary: None,
            tickets: VecDeque::new(),
            waiting: VecDeque::new(),
        }
    }

    pub fn leads(&self) -> bool {
        self.record.primary == self.shard.position
    }

    pub fn is_peering(&self) -> bool {
        self.group.state() == State::Peering
    }

    /// The other members.
    pub fn others(&self) -> impl Iterator<Item = OsdId> {
        self.record
            .osds()
            .filter(|(position, _)| *position != self.shard.position)
            .map(|(_, osd)| osd)
    }

    /// Moves to the term of a new record.
    pub fn enter(&mut self, record: &PgRecord, k: u8, epoch: Epoch) {
        self.interrupt(epoch);
        self.record = record.clone();
        self.primary = None;
        let members = record.osds().map(|(position, _)| position).collect();
        let (term, primary, me) = (record.term, record.primary, self.shard.position);
        self.group.handle_record(&Config { term, k, members, primary, me });
    }

    /// Tells the clients that wait for a write to ask again.
    pub fn interrupt(&mut self, epoch: Epoch) {
        self.waiting.drain(..).for_each(|(_, client)| client.reply(Reply::Interrupted { epoch }));
    }

    /// Where a request stands in the log, if it is prepared and not yet committed.
    pub fn find_prepared(&self, id: &RequestId) -> Option<Index> {
        let same = |other: &RequestId| other.sequence == id.sequence && other.client == id.client;
        let mut prepared = self.group.prepared();
        prepared
            .find(|entry| entry.receipt.as_ref().is_some_and(|receipt| same(&receipt.request)))
            .map(|entry| entry.id.index)
    }

    /// Answers `client` when the entry at `index` commits.
    pub fn reply_at(&mut self, index: Index, client: Responder) {
        let place = self.waiting.partition_point(|(earlier, _)| *earlier <= index);
        self.waiting.insert(place, (index, client));
    }

    pub fn handle_durable(&mut self, ticket: Ticket) {
        let writes = self.tickets.partition_point(|earlier| *earlier <= ticket);
        self.tickets.drain(..writes);
        self.group.handle_durable(writes);
    }

    pub fn drain(&mut self, Effects { service, osd, store }: &Effects) {
        let shard = self.shard;
        while let Some(output) = self.group.poll() {
            match output {
                Output::Promise(term) => self.tickets.push_back(store.promise(shard, term)),
                Output::Prepare(entry) => self.tickets.push_back(store.prepare(shard, entry)),
                Output::Truncate(keep) => self.tickets.push_back(store.truncate(shard, keep)),
                Output::Commit(entry) => {
                    store.commit(shard, entry.id.index);
                    self.acknowledge(&entry);
                }
                // Each copy of an entry is the whole of it.
                Output::Rebuild { term, pieces } => {
                    self.group.handle_rebuilt(term, |_| pieces[0].1.clone())
                }
                Output::Send { to, term, message } => {
                    let member =
                        self.record.member(to).expect("a group speaks only to its members");
                    let envelope = Envelope {
                        pg: shard.pg,
                        term,
                        from: (*osd, shard.position),
                        to: (member, to),
                        message,
                    };
                    let sender = if self.leads() {
                        service.peers.link_to(service, member)
                    } else {
                        self.primary.clone()
                    };
                    // With no connection the message is lost, and the primary asks again on the next.
                    if let Some(sender) = sender {
                        sender.send(peers::seal(&envelope));
                    }
                }
            }
        }
    }

    fn acknowledge(&mut self, entry: &Rc<Entry>) {
        while let Some((_, client)) =
            self.waiting.pop_front_if(|(index, _)| *index == entry.id.index)
        {
            let receipt = entry.receipt.as_ref().expect("clients wait only for their own entries");
            client.reply(receipt.outcome.clone().into());
        }
    }
}
