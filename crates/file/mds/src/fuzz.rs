//! Serves any requests, and serves from a journal in which the page or one row is replaced, or from
//! any entry in the catalog. Reads any reply as a client would.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use prost::Message as _;
use shoal_client::Transaction;
use shoal_client::model::Model;
use shoal_fuzz::Inputs;
use shoal_io::{Address, Host, sim};
use shoal_wire::{Authority, Endpoint, Identity, Message, Mode, Service, Validity};

use crate::protocol::{Binding, Change, Create, Hello, KIND, Lease, Level, List, Locking, Name};
use crate::protocol::{Listed, SessionStatus, Sighting};
use crate::protocol::{Op, Rename, Reply, Report, Request, Reserve, SetQuota, SetXattr};
use crate::rows::{self, EntryRecord, INODES, NEXT_INO, ORPHANS, Page, REALMS, Row};
use crate::rows::{SNAPSHOTS, SessionRecord, encode};
use crate::snapshots::Snapshots;
use crate::store::Store;
use crate::{
    Catalog, Fault, FileSystem, Ino, Inode, Kind, Lock, Quota, ROOT, Realm, Seat, Settings, Span,
    Time,
};

const NAME: &str = "example";
const FILE_SYSTEM: u64 = 77;
const SESSION: u128 = 7;
const DIRECTORY: Ino = 2;
const FILE: Ino = 3;
const ORPHAN: Ino = 4;
/// As an input's first byte. Any other names a row.
const SCRIPT: u8 = 0;
const PAGE: u8 = 1;
/// Fields that override those of the file system in the catalog.
const ENTRY: u8 = 2;
const REPLY: u8 = 3;
const SENT_MAX: usize = 64;
/// How long a request has before the next is sent. It may wait for ever, as for a lock.
const TURN: Duration = Duration::from_secs(2);

/// What one client says.
#[derive(Clone, PartialEq, prost::Message)]
struct Script {
    #[prost(message, required, tag = "1")]
    hello: Hello,
    #[prost(message, repeated, tag = "2")]
    requests: Vec<Request>,
}

fn name(directory: Ino, name: &'static str) -> Name {
    Name { directory, name: name.into() }
}

fn directory(links: u32, size: u64) -> Inode {
    Inode {
        kind: Kind::Directory.into(),
        links,
        size,
        parent: ROOT,
        realm: ROOT,
        ..Inode::default()
    }
}

fn file() -> Inode {
    Inode {
        links: 1,
        size: 10,
        realm: ROOT,
        spans: vec![Span { start: 0, end: 1 }],
        ..Inode::default()
    }
}

fn sound_rows() -> Vec<(Bytes, Bytes)> {
    let entry = |at: Name, ino, kind: Kind| {
        (rows::entry(&at, FILE_SYSTEM), encode(&EntryRecord { ino, kind: kind.into() }))
    };
    vec![
        (rows::key(INODES, ROOT), encode(&directory(3, 1))),
        (rows::key(INODES, DIRECTORY), encode(&directory(2, 1))),
        (rows::key(INODES, FILE), encode(&file())),
        (rows::key(INODES, ORPHAN), encode(&Inode { links: 0, ..file() })),
        (rows::key(ORPHANS, ORPHAN), Bytes::new()),
        entry(name(ROOT, "directory"), DIRECTORY, Kind::Directory),
        entry(name(DIRECTORY, "file"), FILE, Kind::File),
        (rows::key(REALMS, ROOT), encode(&Realm { bytes: 10, inodes: 2, ..Realm::default() })),
        (rows::session(SESSION), encode(&SessionRecord { name: "a".into(), ..Default::default() })),
        (SNAPSHOTS, encode(&Snapshots { last_id: 1, ..Snapshots::default() })),
        (NEXT_INO, encode(&(ORPHAN + 1))),
    ]
}

/// With these rows in place of the sound ones.
fn page(changes: impl IntoIterator<Item = (Bytes, Bytes)>) -> Bytes {
    let all = sound_rows().into_iter().chain(changes);
    encode(&Page { rows: all.map(|(key, value)| Row { key, value: Some(value) }).collect() })
}

/// Of a client that comes back with an exclusive lease.
fn script(written: Ino, ops: impl IntoIterator<Item = Op>) -> Script {
    let lease = Lease { ino: written, level: Level::Exclusive.into(), ..Lease::default() };
    let requests = ops.into_iter().map(|op| Request { op: Some(op), ..Request::default() });
    Script {
        hello: Hello { leases: vec![lease], ..Hello::default() },
        requests: requests.collect(),
    }
}

fn make_directory(name: Name) -> Op {
    Op::Create(Box::new(Create { name, inode: directory(0, 0) }))
}

fn rename(from: Name, to: Name) -> Op {
    Op::Rename(Rename { from, to, replacing: 0 })
}

fn sound_script() -> Script {
    let (ino, value) = (FILE, Some(Bytes::from("value")));
    let lock = Lock { mode: 2, last: 9, ..Lock::default() };
    let quota = Quota { bytes_max: Some(1 << 30), inodes_max: None };
    let ops = [
        Op::Reserve(Reserve { ino, span: Span { start: 5, end: 7 } }),
        Op::Report(Report { ino, size: 100, modified: Time::default() }),
        Op::Release(Lease { ino, level: Level::Open.into(), ..Lease::default() }),
        Op::Lookup(name(DIRECTORY, "file")),
        Op::List(List { directory: ROOT, after: 0 }),
        Op::Lock(Locking { ino, lock, patience: 1 }),
        Op::Change(Change { ino, uid: Some(1), ..Change::default() }),
        Op::SetXattr(SetXattr { ino, name: "user.a".into(), value, replacing: 0 }),
        Op::Link(Binding { name: name(ROOT, "link"), ino }),
        make_directory(name(ROOT, "new")),
        Op::SetQuota(SetQuota { ino: ORPHAN + 1, quota }),
        Op::Usage(ino),
        rename(name(ROOT, "new"), name(DIRECTORY, "new")),
        rename(name(DIRECTORY, "file"), name(ROOT, "moved")),
        Op::Unlink(name(ROOT, "link")),
        Op::Unlink(name(ROOT, "moved")),
        Op::RemoveDirectory(name(DIRECTORY, "new")),
        Op::TakeSnapshot("a".into()),
        Op::RemoveSnapshot("a".into()),
    ];
    script(FILE, ops)
}

/// The seat of a server that has gone.
fn seated(term: u64) -> Bytes {
    let (socket, writers) = ("10.0.0.9:7000".into(), vec![Bytes::from(vec![9; 16])]);
    let seat = Some(Seat { term, pulse: 3, socket, lane: 1, writers });
    FileSystem { seat, ..FileSystem::default() }.encode_to_vec().into()
}

fn sound_reply() -> Reply {
    let lease = Some(Lease { ino: FILE, level: Level::Shared.into(), grant: 1, is_ragged: true });
    let modified = Time { seconds: -1, nanoseconds: 5 };
    Reply {
        fault: Some(Fault::Locked.into()),
        inodes: vec![Sighting { ino: FILE, inode: Inode { modified, ..file() }, lease }],
        bindings: vec![Binding { name: name(DIRECTORY, "file"), ino: FILE }],
        recall: lease,
        fence_epoch: 3,
        listed: vec![Listed { name: "file".into(), ino: FILE, kind: 0, cookie: 16 }],
        next: Some(16),
        obstacle: Some(Lock { mode: 2, last: 9, ..Lock::default() }),
        realm: Some(Realm { bytes: 10, inodes: 2, ..Realm::default() }),
        sessions: vec![SessionStatus { name: "a".into(), ..SessionStatus::default() }],
        newest_snapshot: Some(1),
        snapshots: vec![crate::Snapshot::default()],
    }
}

/// Works out of a reply's inodes what clients do.
fn read_reply(bytes: Bytes) {
    let Ok(reply) = Reply::decode(bytes) else { return };
    for Sighting { inode, .. } in reply.inodes.iter().filter(|it| it.is_known()) {
        assert!(inode.allocated_bytes() <= inode.size);
        for span in inode.spans.iter().filter(|span| span.start < span.end) {
            assert!(inode.may_have_object(span.start));
        }
        let _ = [inode.accessed, inode.modified, inode.changed, inode.born].map(SystemTime::from);
    }
}

/// The fault in each answer, by the number of its request. That of the hello is 0.
type Answers = BTreeMap<u64, Option<Fault>>;

async fn converse(
    endpoint: &Endpoint,
    address: Address,
    term: u64,
    session: u128,
    script: Script,
) -> Answers {
    let session = Bytes::copy_from_slice(&session.to_be_bytes());
    let hello =
        Hello { file_system: FILE_SYSTEM, session, is_new: true, term, number: 1, ..script.hello };
    let (sender, mut receiver) = endpoint.connect(address, Service::Files).await.unwrap().split();
    let answers = Rc::new(RefCell::new(Answers::new()));
    let heard = answers.clone();
    let _listener = endpoint.host().spawn(async move {
        while let Ok(message) = receiver.recv().await {
            let reply: Reply = message.decode().unwrap();
            for Sighting { inode, .. } in &reply.inodes {
                assert!(inode.allocated_bytes() <= inode.size);
                assert!(inode.spans.iter().all(|span| span.start <= span.end));
            }
            heard.borrow_mut().entry(message.id).or_insert(reply.fault.map(|_| reply.fault()));
        }
    });
    let hello = Request { op: Some(Op::Hello(hello)), ..Request::default() };
    for (number, request) in (0..).zip([hello].iter().chain(&script.requests)).take(SENT_MAX) {
        sender.send(Message::new(KIND, number, request));
        let (host, sent) = (endpoint.host(), endpoint.host().now());
        while !answers.borrow().contains_key(&number) && host.now() - sent < TURN {
            host.sleep(TURN / 100).await;
        }
    }
    answers.take()
}

/// A file system whose journal is this page. Its entry takes as many of `fields` as can be read.
async fn build(host: &Host, model: &Model, page: Bytes, fields: Bytes) -> Catalog {
    let catalog = Catalog::open(host.clone(), model.client()).await.unwrap();
    let entry = catalog.create(NAME, "data").await.unwrap();
    let mut file_system = FileSystem { id: FILE_SYSTEM, ..entry.file_system.clone() };
    let objects = catalog.metadata(&file_system);
    drop(file_system.merge(fields));
    // It may be too long for a pair.
    drop(catalog.swap(&entry, Some(file_system)).await);
    let store = Store::open(host.clone(), objects.clone(), Settings::default()).await.unwrap();
    store.create_table().await.unwrap();
    let write = Transaction::new().set_pair(1_u64.to_be_bytes().to_vec(), page);
    objects.transact("journal", write).await.unwrap();
    catalog
}

struct Outcome {
    answers: Answers,
    /// Whether another client is served afterwards.
    still_serves: bool,
    problems: Vec<String>,
}

fn try_out(authority: &Authority, page: Bytes, script: Script) -> Outcome {
    try_out_with(authority, page, Bytes::new(), script)
}

fn try_out_with(authority: &Authority, page: Bytes, fields: Bytes, script: Script) -> Outcome {
    let endpoint = |host: &Host, identity: Identity| {
        Endpoint::new(host, authority.issue(identity, Validity::Forever).unwrap(), Mode::Crc)
    };
    sim::run(0, async |world| {
        let (host, model) = (world.host("server"), Model::new(world.host("cluster")));
        let catalog = build(&host, &model, page, fields).await;
        let server = endpoint(&host, Identity::Node(1));
        let address = server.listen(Address::new((world.ip(&host), 7000).into(), 0)).unwrap();
        let (connections, settings) = (server.accept(Service::Files), Settings::default());
        let _serving =
            host.spawn(crate::serve(host.clone(), model.client(), connections, address, settings));
        // From a damaged journal it may never come to serve.
        world.sleep(2 * TURN).await;

        let client = endpoint(&world.host("client"), Identity::Client("admin".into()));
        let seat = catalog.find(NAME).await.ok().and_then(|entry| entry.file_system.seat);
        let (term, seated_at) = seat.map_or((0, None), |seat| (seat.term, seat.address()));
        let answers = converse(&client, address, term, SESSION, script).await;
        let ping = Request { op: Some(Op::Ping(())), ..Request::default() };
        let probe = Script { requests: vec![ping], ..Script::default() };
        let still_serves = converse(&client, address, term, SESSION + 1, probe).await.get(&1)
            == Some(&None)
            && seated_at == Some(address);
        let problems = match catalog.check(NAME).await {
            Ok(findings) if findings.has_changed => Vec::new(),
            Ok(findings) => findings.problems,
            Err(error) => vec![error.to_string()],
        };
        Outcome { answers, still_serves, problems }
    })
}

#[test]
fn no_request_reply_or_stored_value_causes_a_panic_and_no_request_damages_its_rows() {
    let (authority, rows) = (Authority::generate().unwrap(), sound_rows());
    let reply = Bytes::from(sound_reply().encode_to_vec());
    let firsts = [Bytes::from(sound_script().encode_to_vec()), page([]), seated(5), reply];
    let values = firsts.into_iter().chain(rows.iter().map(|(_, value)| value.clone()));
    let sample = |(place, value): (u8, Bytes)| [&[place][..], &value[..]].concat();
    let samples = Vec::from_iter((SCRIPT..).zip(values).map(sample));
    for input in Inputs::new(samples.clone(), 80) {
        let Some((&place, value)) = input.split_first() else { continue };
        let value = Bytes::copy_from_slice(value);
        let fields = if place == ENTRY { value.clone() } else { Bytes::new() };
        let (page, script) = match place {
            SCRIPT => match Script::decode(value) {
                Ok(script) => (page([]), script),
                Err(_) => continue,
            },
            PAGE => (value, sound_script()),
            ENTRY => (page([]), sound_script()),
            REPLY => {
                read_reply(value);
                continue;
            }
            _ => {
                let (key, _) = &rows[usize::from(place - REPLY - 1) % rows.len()];
                (page([(key.clone(), value)]), sound_script())
            }
        };
        let Outcome { answers, still_serves, problems } =
            try_out_with(&authority, page, fields, script);
        let is_sound = samples.contains(&input);
        if is_sound {
            // A release has no answer, and the hello has one.
            assert_eq!(answers.len(), sound_script().requests.len(), "{answers:?}");
            assert!(answers.values().all(Option::is_none), "{answers:?}");
        }
        if is_sound || place == SCRIPT {
            assert!(still_serves && problems.is_empty(), "{problems:?}");
        }
    }
}

mod kept {
    use super::*;

    /// The last request is refused.
    #[track_caller]
    fn check(changes: Vec<(Ino, Inode)>, script: Script, fault: Fault) {
        let page =
            page(changes.iter().map(|(ino, inode)| (rows::key(INODES, *ino), encode(inode))));
        let last = script.requests.len() as u64;
        let outcome = try_out(&Authority::generate().unwrap(), page, script);
        assert_eq!((outcome.answers.get(&last), outcome.still_serves), (Some(&Some(fault)), true));
    }

    #[test]
    fn a_reply_whose_spans_are_reversed_or_vast_can_be_read() {
        for spans in [vec![Span { start: 2, end: 1 }], vec![Span { start: 0, end: u64::MAX }; 2]] {
            let mut reply = sound_reply();
            reply.inodes[0].inode.spans = spans;
            read_reply(reply.encode_to_vec().into());
        }
    }

    #[test]
    fn takeovers_that_fail_do_not_pile_up_writers() {
        let authority = Authority::generate().unwrap();
        sim::run(0, async |world| {
            let (host, model) = (world.host("server"), Model::new(world.host("cluster")));
            let catalog = build(&host, &model, Bytes::from_static(&[0xff]), seated(5)).await;
            let credential = authority.issue(Identity::Node(1), Validity::Forever).unwrap();
            let server = Endpoint::new(&host, credential, Mode::Crc);
            let address = server.listen(Address::new((world.ip(&host), 7000).into(), 0)).unwrap();
            let (connections, settings) = (server.accept(Service::Files), Settings::default());
            let _serving = host.spawn(crate::serve(
                host.clone(),
                model.client(),
                connections,
                address,
                settings,
            ));
            let began = host.now();
            loop {
                let seat = catalog.find(NAME).await.unwrap().file_system.seat.unwrap();
                assert!((1..=2).contains(&seat.writers.len()), "{seat:?}");
                if seat.term >= 10 {
                    break;
                }
                assert!(host.now() - began < 100 * TURN, "the takeovers have stopped");
                world.sleep(TURN / 10).await;
            }
        });
    }

    #[test]
    fn a_seat_of_the_last_term_is_taken_over() {
        let authority = Authority::generate().unwrap();
        assert!(try_out_with(&authority, page([]), seated(u64::MAX), sound_script()).still_serves);
    }

    #[test]
    fn a_lease_that_is_claimed_on_a_directory_does_not_let_it_be_written() {
        let (ino, span) = (DIRECTORY, Span { start: 0, end: 1 });
        for op in
            [Op::Report(Report { ino, ..Report::default() }), Op::Reserve(Reserve { ino, span })]
        {
            check(Vec::new(), script(ino, [op]), Fault::Invalid);
        }
    }

    #[test]
    fn an_inode_that_no_request_could_have_left_fails_the_requests_that_meet_it() {
        let report = Op::Report(Report { ino: FILE, ..Report::default() });
        for (inode, op) in [
            (Inode { size: 1 << 63, ..file() }, report),
            (
                Inode { spans: vec![Span { start: 2, end: 1 }], ..file() },
                Op::Lookup(name(DIRECTORY, "file")),
            ),
            (Inode { realm: 0, ..file() }, Op::Usage(FILE)),
            (Inode { links: 0, ..file() }, Op::Unlink(name(DIRECTORY, "file"))),
        ] {
            check(vec![(FILE, inode)], script(FILE, [op]), Fault::Io);
        }
    }

    #[test]
    fn a_next_number_that_is_too_low_fails_each_create_and_spares_the_inodes() {
        for next in [0, DIRECTORY, FILE] {
            let ops = [make_directory(name(ROOT, "new")), Op::Lookup(name(DIRECTORY, "file"))];
            let page = page([(NEXT_INO, encode(&next))]);
            let outcome = try_out(&Authority::generate().unwrap(), page, script(FILE, ops));
            assert_eq!((outcome.answers[&1], outcome.answers[&2]), (Some(Fault::Io), None));
        }
    }

    #[test]
    fn a_directory_that_is_its_own_parent_fails_a_move_into_it() {
        let ops =
            [make_directory(name(ROOT, "new")), rename(name(ROOT, "new"), name(DIRECTORY, "new"))];
        let looped = Inode { parent: DIRECTORY, ..directory(2, 1) };
        check(vec![(DIRECTORY, looped)], script(FILE, ops), Fault::Io);
    }
}
