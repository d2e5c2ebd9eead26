//! Any bytes as what clients, peers and the disk give an OSD, taken as far as its store.

mod member;

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use prost::Message as _;
use shoal_fuzz::Inputs;
use shoal_io::Host;
use shoal_io::sim::{self, World};
use shoal_ops::request::{Action, Reply, Request, RequestId};
use shoal_ops::{Answer, Check, Edit, KeyRange, ObjectName, Query, Refusal, SnapshotId, Stat};
use shoal_ops::{Transaction, Version, limits, watch};
use shoal_pg::{Base, Config, EncodedEntry, Entry, EntryId, Envelope, Group, Index, Message};
use shoal_pg::{Output, Receipt, Receipts, Remark, Report, Seat, Sibling, Update};
use shoal_placement::{Epoch, Generation, NameHash, OsdId, PgId, PoolId, Position, Term};
use shoal_store::{Options, Shard, ShardState, Store, View};

use self::member::{Member, Script};
use crate::clients::validate;
use crate::evaluate::evaluate;
use crate::findings::{Findings, Verdict};
use crate::note::{Note, Progress};
use crate::recovery::specimens;
use crate::replica::Replica;

// An input's first byte says what the rest stands for.
const REQUEST: u8 = 0;
const ENVELOPE: u8 = 1;
const ENTRY: u8 = 2;
const REPLY: u8 = 3;
const NOTE: u8 = 4;
const RECEIPTS: u8 = 5;
const SCRIPT: u8 = 6;
const RESPONSE: u8 = 7;
const FORMATS: u8 = 8;

const INPUTS_PER_WORLD: usize = 300;
const TERM: Term = Term(2);
const SEATS: [Seat; 2] =
    [Seat { osd: OsdId(1), position: Position(0) }, Seat { osd: OsdId(2), position: Position(1) }];
/// A peer's summary of an object is taken on trust, so clients' writes do not build on those.
const OF_CLIENTS: Shard = shard(1);
const OF_PEERS: Shard = shard(2);

const fn shard(pool: u32) -> Shard {
    let pg = PgId { pool: PoolId(pool), generation: Generation(0), start: NameHash(0), depth: 0 };
    Shard { pg, position: Position(0) }
}

/// The data beside every head: within a block, whole blocks, and too much for the log.
fn pieces() -> impl Iterator<Item = Bytes> {
    static DATA: [u8; 70_000] = [7; 70_000];
    [5, 4096, DATA.len(), 0].into_iter().cycle().map(|len| Bytes::from_static(&DATA[..len]))
}

fn envelope(message: Message) -> Envelope {
    Envelope { pg: OF_PEERS.pg, term: TERM, from: SEATS[0], to: SEATS[1], message }
}

fn resent(envelope: &Envelope) -> Envelope {
    let mut pieces = Vec::<Bytes>::new();
    let head = envelope.encode(&mut pieces);
    Envelope::decode(head, pieces).unwrap()
}

fn queries() -> Vec<Query> {
    vec![
        Query::Stat,
        Query::Data { offset: 1, length: 9000 },
        Query::Attributes,
        Query::Pairs { range: KeyRange::prefix(b"k"), limit: 5 },
        Query::Extents { offset: 0, length: 1 << 20 },
    ]
}

fn samples() -> Vec<Vec<u8>> {
    let (object, id) = (ObjectName::new("n", "a"), RequestId { stamp: 1, ..RequestId::default() });
    let write = Transaction::new().write(3, "").append("").zero(1, 2).truncate(5000);
    let write = write.set_attribute("a", "1").set_pair("k1", "1").set_pair("k2", "2");
    let removal = Transaction::new().check(Check::Exists).remove_pairs(KeyRange::prefix(b"k1"));
    let actions = [
        Action::Write(id, write),
        Action::Write(id, removal.remove_attribute("a").remove_pair("k2")),
        Action::Read(queries()),
        Action::List { limit: 9 },
        Action::Watch(watch::Call::Watchers),
    ];
    let request = |action| Request {
        osd: OsdId(1),
        pg: OF_CLIENTS.pg,
        position: Position(0),
        epoch: Epoch(2),
        has_fenced: false,
        snapshot: SnapshotId::NONE,
        object: object.clone(),
        action,
    };
    let requests = actions.map(|it| (REQUEST, request(it).encode(&mut Vec::<Bytes>::new())));

    let stat = Stat { size: 9000, pair_count: 1, pair_bytes: 2, ..Stat::default() };
    let receipt = Receipt { request: id, outcome: Ok(Some(stat)), written_ms: 1 };
    let mut findings = Findings::default();
    findings.record(&object, Verdict::BadCopy(OsdId(2)));
    let entry = |sibling, edits| {
        let update =
            Update { object: object.clone(), sibling, base: Base::Any, stat: Some(stat), edits };
        Rc::new(Entry {
            id: EntryId { term: TERM, index: Index(5) },
            receipt: Some(receipt.clone()),
            update: Some(update),
            remark: Some(Remark::Findings(findings.encode_to_vec().into())),
        })
    };
    let write = |offset| Edit::Write { offset, data: Bytes::new() };
    let pair = Edit::SetPair { key: "k".into(), value: "v".into() };
    let lose = Edit::Lose { offset: 4096, length: 4096 };
    let first = entry(None, vec![Edit::Truncate(9000), write(1), write(4096), pair]);
    let preserving = entry(Some(Sibling { snapshot: SnapshotId(1), stat: Some(stat) }), vec![lose]);
    let committed = EntryId { term: Term(1), index: Index(3) };
    let messages = [
        Message::Prepare { entry: first.clone(), committed: Index(4) },
        Message::Prepare { entry: preserving, committed: Index(4) },
        Message::Piece(entry(None, vec![Edit::Share(SnapshotId(1))])),
        Message::Report(Some(Report { committed, prepared: vec![Term(1); 2], disputed: None })),
        Message::Adopt { keep: Index(3), cut: Index(4), sent: Index(5) },
    ];
    let envelopes = messages.map(|it| (ENVELOPE, envelope(it).encode(&mut Vec::<Bytes>::new())));

    let mut receipts = Receipts::default();
    receipts.record(receipt.clone());
    let answers = vec![Answer::Stat(stat), Answer::Data(Bytes::new())];
    let note = Note { learning: Some(Progress { cursor: 1, base: 2 }), findings: findings.clone() };
    let script = sim::run(1, async |world| Member::start(&world).await.sound_script());
    let others: [(u8, Bytes); 6] = [
        (SCRIPT, script.encode_to_vec().into()),
        (RESPONSE, specimens::response(&object).into()),
        (ENTRY, first.encode(&mut Vec::<Bytes>::new()).encode_to_vec().into()),
        (REPLY, Reply::Read(answers).encode(&mut Vec::<Bytes>::new())),
        (NOTE, note.to_bytes()),
        (RECEIPTS, receipts.encode().into()),
    ];
    let all = requests.into_iter().chain(envelopes).chain(others);
    all.map(|(format, bytes)| [&[format][..], &bytes[..]].concat()).collect()
}

/// Begins a term between two members, and puts `message` before both at one step after another.
fn check_protocol(message: &Message) {
    let member = |me| {
        let id = |index| EntryId { term: Term(1), index: Index(index) };
        let undecided = Rc::new(Entry { id: id(4), ..Entry::default() });
        let mut group = Group::new(Term(1), id(3), vec![undecided]);
        let (members, absent, primary) = (SEATS.to_vec(), Vec::new(), SEATS[0]);
        group.handle_record(&Config {
            term: TERM,
            k: 1,
            min_size: 2,
            members,
            absent,
            primary,
            me,
        });
        group.handle_leases_ended(TERM);
        group
    };
    for moment in 0..6 {
        let mut groups = SEATS.map(member);
        for step in 0..10 {
            let (me, other) = (step % 2, 1 - step % 2);
            if step == moment {
                groups[me].handle_message(SEATS[other], TERM, message.clone());
                groups[other].handle_message(SEATS[me], TERM, message.clone());
            }
            while let Some(output) = groups[me].poll() {
                match output {
                    Output::Send { message, .. } => {
                        groups[other].handle_message(SEATS[me], TERM, message);
                    }
                    Output::Promise(_) | Output::Prepare(_) | Output::Truncate(_) => {
                        groups[me].handle_durable(1);
                    }
                    Output::Commit(_) | Output::Rebuild { .. } => {}
                }
            }
        }
        assert!(groups.iter().all(|it| (Index(3)..=it.last()).contains(&it.committed())));
    }
}

struct Rig {
    world: World,
    host: Host,
    store: Store,
    /// Of the logs of [`OF_CLIENTS`] and [`OF_PEERS`].
    last: [Index; 2],
}

impl Rig {
    /// Whether the bytes were understood.
    async fn check(&mut self, format: u8, bytes: Bytes) -> bool {
        match format {
            REQUEST => {
                let Ok(request) = Request::decode(bytes, pieces()) else { return false };
                let mut data = Vec::<Bytes>::new();
                let head = request.encode(&mut data);
                assert_eq!(Request::decode(head, data).as_ref(), Ok(&request));
                if validate(&request).is_err() {
                    return false;
                }
                self.serve(request).await;
            }
            ENVELOPE => {
                let Ok(envelope) = Envelope::decode(bytes, pieces()) else { return false };
                assert_eq!(resent(&envelope), envelope);
                check_protocol(&envelope.message);
                if let Message::Prepare { entry, .. } | Message::Piece(entry) = envelope.message {
                    self.take_from_peer(&entry).await;
                }
            }
            ENTRY => {
                let Ok(encoded) = EncodedEntry::decode(bytes) else { return false };
                let Ok(entry) = Entry::decode(encoded, &mut pieces()) else { return false };
                if entry.check_for(OF_PEERS.pg).is_err() {
                    return false;
                }
                self.take_from_peer(&entry).await;
            }
            REPLY => {
                let Ok(reply) = Reply::decode(bytes, pieces()) else { return false };
                let mut data = Vec::<Bytes>::new();
                let head = reply.clone().encode(&mut data);
                assert_eq!(Reply::decode(head, data), Ok(reply));
            }
            SCRIPT => {
                let Ok(script) = Script::decode(bytes) else { return false };
                let member = Member::start(&self.world).await;
                let succeeds = member.play(&script).await;
                member.destroy();
                return succeeds;
            }
            RESPONSE => return specimens::check_response(OF_PEERS.pg, bytes, pieces()),
            NOTE => {
                let state = ShardState { note: bytes, ..ShardState::default() };
                return Replica::recovered(OF_PEERS, state).is_ok_and(|it| it.ruin.is_none());
            }
            _ => {
                let Ok(mut receipts) = Receipts::decode(&bytes) else { return false };
                assert_eq!(Receipts::decode(&receipts.encode()).as_ref(), Ok(&receipts));
                let request = RequestId::default();
                receipts.look_up(&request);
                receipts.record(Receipt { request, outcome: Ok(None), written_ms: 1 << 40 });
            }
        }
        true
    }

    async fn serve(&mut self, Request { object, action, snapshot, .. }: Request) {
        match action {
            Action::Write(_, transaction) => {
                let evaluated = evaluate(&self.store, OF_CLIENTS, &object, transaction, None).await;
                let Ok(evaluated) = evaluated else { return };
                let update = evaluated.into_update(object.clone(), Version(1), 1);
                let expected = update.stat.map(|stat| vec![Answer::Stat(stat)]);
                let entry = Entry { update: Some(update), ..Entry::default() };
                // The other members take whatever a primary makes.
                resent(&envelope(Message::Piece(Rc::new(entry.clone()))));
                self.apply(OF_CLIENTS, entry).await;
                let found =
                    self.store.read(OF_CLIENTS, &object, View::Committed, &[Query::Stat]).await;
                assert_eq!(found, expected.ok_or(Refusal::NotFound));
            }
            Action::Read(queries) | Action::ReadShard(queries) => {
                let answers = self.store.read(OF_CLIENTS, &object, View::Committed, &queries).await;
                assert!(answers.iter().all(|answers| answers.len() == queries.len()));
            }
            Action::List { limit } => {
                let limit = limit.clamp(1, limits::PAGE_ITEMS_MAX);
                let after = Some(&object).filter(|it| !it.name.is_empty());
                let page =
                    self.store.list(OF_CLIENTS, &object.namespace, after, snapshot, limit).await;
                assert!(page.iter().all(|(names, _)| names.len() <= limit as usize));
            }
            Action::Watch(_) => {}
        }
    }

    async fn take_from_peer(&mut self, entry: &Entry) {
        self.apply(OF_PEERS, entry.clone()).await;
        if let Some(update) = &entry.update {
            let _ = self.store.read(OF_PEERS, &update.object, View::Committed, &queries()).await;
        }
    }

    async fn apply(&mut self, shard: Shard, entry: Entry) {
        let last = &mut self.last[usize::from(shard == OF_PEERS)];
        *last = last.next();
        let id = EntryId { term: TERM, index: *last };
        let ticket = self.store.prepare(shard, Rc::new(Entry { id, ..entry }));
        let landing = async {
            let mut durable = Vec::new();
            while !durable.contains(&(shard, ticket)) {
                self.store.next_durable(&mut durable).await.expect("no entry stops the store");
            }
        };
        self.host.timeout(Duration::from_secs(600), landing).await.expect("the store goes on");
        self.store.commit(shard, id.index);
    }
}

#[test]
fn no_message_or_entry_stops_the_store_or_its_next_start() {
    let samples = samples();
    let mut inputs = Inputs::new(samples.clone(), 1500);
    let options = Options { capacity_bytes: 16 << 30, log_bytes: 1 << 20, ..Options::default() };
    while !inputs.is_over() {
        sim::run(1, async |world| {
            let host = world.host("osd");
            let volume = host.volume("/osd").await.unwrap();
            let store = Store::format(&host, volume, "osd".into(), &options).await.unwrap();
            store.promise(OF_CLIENTS, TERM);
            store.promise(OF_PEERS, TERM);
            let mut rig = Rig { world: world.clone(), host, store, last: [Index(0); 2] };
            for input in inputs.by_ref().take(INPUTS_PER_WORLD) {
                let Some((format, bytes)) = input.split_first() else { continue };
                let is_understood =
                    rig.check(format % FORMATS, Bytes::copy_from_slice(bytes)).await;
                assert!(is_understood || !samples.contains(&input), "{input:?}");
            }

            let host = world.restart(&rig.host);
            let volume = host.volume("/osd").await.unwrap();
            let store = Store::open(&host, volume, &options).await.unwrap();
            for shard in store.shards() {
                let state = store.recover(shard).await.unwrap();
                let last = Replica::recovered(shard, state).unwrap().group.last();
                assert_eq!(last, rig.last[usize::from(shard == OF_PEERS)]);
            }
        });
    }
}

mod kept {
    use super::member::Step;
    use super::*;
    use crate::tenure::Setback;

    /// `None` if the call is not answered.
    async fn call(member: &Member, fields: Vec<u8>) -> Option<Result<(), Setback>> {
        Some(specimens::outcome(member.take(&Step::recovery(fields)).await?.head))
    }

    #[test]
    fn a_learner_takes_up_no_log_at_the_last_index_or_of_a_later_term() {
        sim::run(1, async |world| {
            let member = Member::start(&world).await;
            assert_eq!(call(&member, specimens::begin()).await, Some(Ok(())));
            for (term, index) in [(1, u64::MAX), (u64::MAX, 1)] {
                let finish = specimens::finish(EntryId { term: Term(term), index: Index(index) });
                assert!(matches!(call(&member, finish).await, Some(Err(Setback::Failed(_)))));
            }
            assert_eq!(call(&member, specimens::finish(EntryId::default())).await, Some(Ok(())));
        });
    }

    #[test]
    fn a_call_that_overtakes_the_beginning_of_its_session_is_refused() {
        sim::run(1, async |world| {
            let mut member = Member::start(&world).await;
            world.stall_disks(&member.host, Duration::from_secs(5));
            member.begin_term().await;
            assert_eq!(call(&member, specimens::begin()).await, None);
            let id = EntryId::default();
            for early in [specimens::apply(&member.object, id), specimens::finish(id)] {
                assert_eq!(call(&member, early).await, Some(Err(Setback::Ended)));
            }
        });
    }

    #[test]
    fn a_name_that_is_too_long_is_refused_before_it_reaches_the_store() {
        sim::run(1, async |world| {
            let member = Member::start(&world).await;
            let object = ObjectName::new(vec![b'n'; 70_000], "a");
            let [_, digest, read, suspect] = specimens::inspections(&object, &queries());
            for fields in [digest, read, suspect] {
                let outcome = call(&member, fields).await;
                assert!(matches!(outcome, Some(Err(Setback::Refused(Refusal::Invalid(_))))));
            }
        });
    }
}
