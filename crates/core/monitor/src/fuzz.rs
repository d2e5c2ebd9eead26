//! Any bytes as a request to a running monitor, as what Raft stores and sends, and as an answer.

mod stranger;

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use prost::Message as _;
use shoal_fuzz::Inputs;
use shoal_io::sim::{self, World};
use shoal_io::{Address, Host};
use shoal_placement::{Candidacy, ClusterMap, DeviceClass, FailureDomain, Layout, OsdId, Uuid};
use shoal_wire::{Authority, Body, Caller, Endpoint, Identity, JoinSecret, Message, Mode};
use shoal_wire::{Service, Validity};

use self::stranger::Strangers;
use crate::failure::TestimonyV1;
use crate::inquiry::Inquiry;
use crate::operation::{Operate, Operation, OsdList, Reweight};
use crate::protocol::{Admit, BootOsds, Command, ConvertPool, Failure, FenceClient, Finalize};
use crate::protocol::{Maps, Move, Propose, Refusal, Request, SetPool, kind};
use crate::raft::exchanges;
use crate::raft::specimens::Specimens;
use crate::report::{Bases, ReportsV1, Serial};
use crate::{ADMIN, Deed, FOUNDER, Founding, GroupReport, Incarnation, Monitor, MonitorCount};
use crate::{Monitors, NodeSpec, OsdBoot, OsdReport, OsdSpec, PgFilter, PgState, PoolChange};
use crate::{PoolConversion, PoolSpec, Proposal, Testimony, this_release};

// An input's first byte says what the rest stands for. A request or an answer begins with its kind.
const FROM_ADMIN: u8 = 0;
const FROM_NODE: u8 = 1;
const ENTRY: u8 = 2;
const SNAPSHOT: u8 = 3;
const STATE: u8 = 4;
const RAFT_REQUEST: u8 = 5;
const RAFT_ANSWER: u8 = 6;
const TO_CLIENT: u8 = 7;
const FORMATS: u8 = 8;

const INPUTS_PER_WORLD: usize = 100;
const COPIES: Layout = Layout { k: 1, m: 2 };

fn node(number: u8, address: SocketAddr) -> NodeSpec {
    NodeSpec {
        uuid: Uuid([number; 16]),
        name: format!("node-{number}"),
        host: format!("host-{number}"),
        rack: "default".into(),
        address,
        cluster_address: None,
        candidacy: Candidacy::Candidate,
        secret: JoinSecret([7; 32]),
    }
}

fn osd(number: u8) -> OsdSpec {
    let (uuid, class) = (Uuid([100 + number; 16]), DeviceClass::Ssd);
    OsdSpec { uuid, class, device: None, capacity_bytes: 1 << 30 }
}

/// One monitor, with three OSDs and a pool.
struct Rig {
    client: Host,
    admin: Caller,
    node: Caller,
    monitors: Monitors,
    boots: Vec<OsdBoot>,
    _monitor: Monitor,
}

impl Rig {
    async fn new(world: &World) -> Self {
        let (host, client) = (world.host("node"), world.host("client"));
        let address = Address::new(SocketAddr::new(world.ip(&host), 6800), 0);
        let founding = Founding {
            node: node(1, address.socket),
            monitors: MonitorCount::One,
            failure_domain: FailureDomain::Osd,
            mode: Mode::Crc,
            cluster_network: None,
        };
        let authority = Authority::generate().unwrap();
        let endpoint = |host: &Host, identity| {
            Endpoint::new(host, authority.issue(identity, Validity::Forever).unwrap(), Mode::Crc)
        };
        let volume = host.volume("/monitor").await.unwrap();
        Monitor::found(&host, &volume, &authority, &founding).await.unwrap();
        let own = endpoint(&host, Identity::Node(FOUNDER.0));
        own.listen(address).unwrap();
        let _monitor = Monitor::start(&host, &own, &volume).await.unwrap();

        let endpoints = [Identity::Client(ADMIN.into()), Identity::Node(FOUNDER.0)];
        let endpoints = endpoints.map(|identity| endpoint(&client, identity));
        let [monitors, as_node] =
            endpoints.each_ref().map(|it| Monitors::new(&client, it, [address]));
        let mut boots = Vec::new();
        for spec in (1..=3).map(osd) {
            let osd = as_node.register_osd(&spec).await.unwrap();
            boots.push(OsdBoot { osd, uuid: spec.uuid, address });
        }
        as_node.boot_osds(&boots).await.unwrap();
        monitors.create_pool(&PoolSpec::new("first", COPIES)).await.unwrap();
        let admin = endpoints[0].connect(address, Service::Monitor).await.unwrap();
        let node = endpoints[1].connect(address, Service::Monitor).await.unwrap();
        let (admin, node) = (Caller::new(&client, admin), Caller::new(&client, node));
        Self { client, admin, node, monitors, boots, _monitor }
    }

    async fn call(&self, caller: &Caller, kind: u16, head: &[u8]) -> Option<Message> {
        let call = caller.call(kind, Bytes::copy_from_slice(head), Body::new());
        self.client.timeout(Duration::from_secs(60), call).await.expect("the monitor answers").ok()
    }

    /// Its answers to a client, each after its kind.
    async fn answers(&self, map: &ClusterMap) -> Vec<Vec<u8>> {
        let join = Command::Join(
            (&node(2, SocketAddr::new(self.boots[0].address.socket.ip(), 6801))).into(),
        );
        let inquiry = serde_json::to_string(&Inquiry::ListPgs(PgFilter::default())).unwrap();
        let redirect =
            Failure { refusal: Some(Refusal::Redirect(self.boots[0].address.to_string())) };
        let maps = Maps { map: Some(map.encode().into()), ..Maps::default() }.into_reply(0);
        let mut answers = vec![
            [vec![kind::FAILURE as u8], redirect.encode_to_vec()].concat(),
            [&[kind::MAPS as u8, maps.head.len() as u8][..], &maps.head[..], &maps.body[0][..]]
                .concat(),
        ];
        for (kind, head) in [
            (kind::STATUS, Vec::new()),
            (kind::INQUIRY, inquiry.encode_to_vec()),
            (kind::JOIN_TOKEN, 60_u64.encode_to_vec()),
            (kind::LEVELS, Vec::new()),
            (kind::COMMAND, Request { id: vec![1; 16], command: Some(join) }.encode_to_vec()),
            (kind::AUDIT, Vec::new()),
        ] {
            let answer = self.call(&self.admin, kind, &head).await.unwrap();
            answers.push([&[answer.kind as u8][..], &answer.head[..]].concat());
        }
        answers
    }

    /// Whether the request was understood, even if it was refused.
    async fn check(&self, format: u8, bytes: &[u8]) -> bool {
        let Some((kind, head)) = bytes.split_first() else { return false };
        let kind = u16::from(*kind);
        // A node that knows of a later era rightly makes the monitor retire.
        let caller =
            if format == FROM_NODE && kind != kind::ERA { &self.node } else { &self.admin };
        let reply = self.call(caller, kind, head).await;
        let status = self.call(&self.node, kind::STATUS, &[]).await;
        assert_eq!(status.map(|it| it.kind), Some(kind::STATUS), "the monitor serves on");
        reply.is_some_and(|reply| {
            let refusal = || reply.decode::<Failure>().unwrap().refusal;
            reply.kind != kind::FAILURE
                || !matches!(refusal(), Some(Refusal::Invalid(why)) if why.contains("malformed"))
        })
    }
}

fn commands(map: &ClusterMap, boots: &[OsdBoot]) -> Vec<(u8, Command)> {
    let ((pg, record), socket) = (map.pgs().next().unwrap(), boots[0].address.socket);
    let (term, members, primary) = (record.term, record.members.clone(), Some(record.primary));
    let proposal = Proposal { pg, term, members, primary, hands_over: false };
    let operate = |it| Command::Operate(Operate { operation: Some(it), accept_loss: false });
    let change =
        PoolChange { name: Some("new".into()), min_size: Some(1), ..PoolChange::default() };
    let coded = PoolConversion::to(Layout { k: 2, m: 1 });
    let by_node = [
        Command::Propose(Propose { proposals: vec![(&proposal).into()] }),
        Command::RegisterOsd((&osd(4)).into()),
        Command::BootOsds(BootOsds { boots: boots.iter().map(Into::into).collect() }),
        Command::Move(Move { address: socket.to_string(), cluster_address: None }),
        Command::Announce((&this_release()).into()),
    ];
    let by_admin = [
        Command::Join((&node(2, SocketAddr::new(socket.ip(), 6801))).into()),
        Command::CreatePool((&PoolSpec::new("second", COPIES)).into()),
        Command::SetPool(SetPool::new(pg.pool, &change)),
        Command::ConvertPool(ConvertPool::new(pg.pool, &coded)),
        Command::RemovePool(pg.pool.0 + 1),
        Command::Fence(FenceClient { client: vec![1; 16], lifetime_ms: 5000 }),
        Command::Admit(Admit { name: "guest".into(), grants: Vec::new() }),
        Command::Record(Deed { action: "a".into(), login: "b".into(), has_failed: true }),
        Command::Finalize(Finalize { level: 1, shuts_out_old_clients: false }),
        operate(Operation::Reweight(Reweight { osd: 1, weight: 500 })),
        operate(Operation::OutAfterMs(5000)),
        operate(Operation::Remove(OsdList { osds: vec![4] })),
    ];
    let by_node = by_node.into_iter().map(|command| (FROM_NODE, command));
    by_node.chain(by_admin.map(|command| (FROM_ADMIN, command))).collect()
}

fn requests(map: &ClusterMap, boots: &[OsdBoot]) -> Vec<Vec<u8>> {
    let (pg, record) = map.pgs().next().unwrap();
    let group = GroupReport {
        objects: 9,
        stored_bytes: 1 << 20,
        lost: vec!["a".into()],
        ..GroupReport::default()
    };
    let report = OsdReport {
        osd: record.primary_osd(),
        epoch: map.epoch(),
        total_bytes: 1 << 30,
        used_bytes: 1 << 20,
        groups: [(pg, group)].into(),
        inactive: [(pg, PgState::WaitingFor(OsdId(2)))].into(),
        ..OsdReport::default()
    };
    let reports = ReportsV1::new([Bases::default().abridge(&report, Serial(1))]);
    let running = map.osds().map(Incarnation::of).collect();
    let testimony = TestimonyV1::from(&Testimony { running, ..Testimony::default() });
    let mut requests = vec![
        (FROM_NODE, kind::REPORT, reports.encode_to_vec()),
        (FROM_NODE, kind::TESTIFY, testimony.encode_to_vec()),
        (FROM_NODE, kind::MAPS, 1_u64.encode_to_vec()),
        (FROM_ADMIN, kind::JOIN_TOKEN, 60_u64.encode_to_vec()),
    ];
    let filter = PgFilter { after: Some(pg), ..PgFilter::default() };
    for inquiry in
        [Inquiry::ListPgs(filter), Inquiry::QueryPg(pg), Inquiry::OkToStop(vec![OsdId(1)])]
    {
        let json = serde_json::to_string(&inquiry).unwrap();
        requests.push((FROM_ADMIN, kind::INQUIRY, json.encode_to_vec()));
    }
    for (from, command) in commands(map, boots) {
        let request = Request { id: vec![1; 16], command: Some(command) };
        requests.push((from, kind::COMMAND, request.encode_to_vec()));
    }
    requests.into_iter().map(|(from, kind, head)| [vec![from, kind as u8], head].concat()).collect()
}

#[test]
fn no_request_stops_a_monitor_and_what_raft_takes_can_be_stored_again() {
    let (answers, map, boots) = sim::run(1, async |world| {
        let rig = Rig::new(&world).await;
        let map = rig.monitors.latest_map().await.unwrap();
        (rig.answers(&map).await, map, rig.boots.clone())
    });
    let (mut samples, specimens) = (requests(&map, &boots), Specimens::new(map));
    let stored = [(SNAPSHOT, specimens.snapshot()), (STATE, specimens.state())];
    let stored = specimens.entries().map(|entry| (ENTRY, entry)).into_iter().chain(stored);
    let others = stored
        .chain(exchanges::requests(&specimens).map(|it| (RAFT_REQUEST, it)))
        .chain(exchanges::answers().map(|it| (RAFT_ANSWER, it)))
        .chain(answers.into_iter().map(|it| (TO_CLIENT, it)));
    samples.extend(others.map(|(format, bytes)| [vec![format], bytes].concat()));
    let strangers = Strangers { authority: Authority::generate().unwrap(), specimens: &specimens };

    let mut inputs = Inputs::new(samples.clone(), 650);
    while !inputs.is_over() {
        sim::run(1, async |world| {
            let rig = Rig::new(&world).await;
            for input in inputs.by_ref().take(INPUTS_PER_WORLD) {
                let Some((format, bytes)) = input.split_first() else { continue };
                let is_understood = match format % FORMATS {
                    ENTRY => specimens.check_entry(bytes),
                    SNAPSHOT => Specimens::check_snapshot(bytes),
                    STATE => Specimens::check_state(bytes),
                    from @ (FROM_ADMIN | FROM_NODE) => rig.check(from, bytes).await,
                    format => strangers.check(&world, format, bytes).await,
                };
                assert!(is_understood || !samples.contains(&input), "{input:?}");
            }
        });
    }
}

mod kept {
    use super::*;

    #[test]
    fn raft_is_given_no_term_or_index_that_no_log_can_have() {
        sim::run(1, async |world| {
            let specimens =
                Specimens::new(Rig::new(&world).await.monitors.latest_map().await.unwrap());
            let strangers =
                Strangers { authority: Authority::generate().unwrap(), specimens: &specimens };
            let (requests, answers) = exchanges::impossible(&specimens);
            let requests = requests.into_iter().map(|it| (RAFT_REQUEST, it));
            for (format, bytes) in requests.chain(answers.map(|it| (RAFT_ANSWER, it))) {
                assert!(!strangers.check(&world, format, &bytes).await, "{format}: {bytes:?}");
            }
        });
    }
}
