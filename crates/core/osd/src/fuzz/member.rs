//! A running OSD, and a script of messages to it from the primary of one of its groups.

use std::net::SocketAddr;
use std::num::NonZeroU8;
use std::time::Duration;

use bytes::Bytes;
use shoal_io::sim::World;
use shoal_io::{Address, Host};
use shoal_monitor::{ADMIN, FOUNDER, Founding, Lookout, Monitor, MonitorCount, Monitors};
use shoal_monitor::{NodeSpec, OsdBoot, OsdSpec, PoolSpec};
use shoal_ops::ObjectName;
use shoal_pg::{EntryId, Index};
use shoal_placement::{Candidacy, DeviceClass, FailureDomain, Layout, OsdId, Policy, Term, Uuid};
use shoal_store::{Options, Store};
use shoal_wire::{Acceptor, Authority, Callers, Endpoint, Identity, JoinSecret, Message, Mode};
use shoal_wire::{Service, Validity};

use super::{pieces, queries};
use crate::Disk;
use crate::recovery::specimens;

const SERVICES: [Service; 3] = [Service::Recovery, Service::Heartbeat, Service::Peer];
const STEPS_MAX: usize = 32;
const PATIENCE_MS_MAX: u32 = 2000;
const CAPACITY_BYTES: u64 = 256 << 20;

#[derive(prost::Message)]
pub struct Script {
    #[prost(message, repeated, tag = "1")]
    pub steps: Vec<Step>,
}

#[derive(prost::Message)]
pub struct Step {
    /// Its place in [`SERVICES`].
    #[prost(uint32, tag = "1")]
    service: u32,
    #[prost(uint32, tag = "2")]
    kind: u32,
    /// How long the answer has before the next step.
    #[prost(uint32, tag = "3")]
    patience_ms: u32,
    /// That of a recovery call goes after good addresses and the present term.
    #[prost(bytes = "bytes", tag = "4")]
    head: Bytes,
}

impl Step {
    fn new(service: Service, kind: u16, head: impl Into<Bytes>) -> Self {
        let service = SERVICES.iter().position(|it| *it == service).unwrap() as u32;
        Self { service, kind: kind.into(), patience_ms: 500, head: head.into() }
    }

    pub fn recovery(fields: Vec<u8>) -> Self {
        Self::new(Service::Recovery, 1, fields)
    }
}

pub struct Member {
    world: World,
    pub host: Host,
    monitors: Monitors,
    callers: [Callers; 3],
    own: OsdId,
    /// It is up in the map, and says only what a script does.
    primary: OsdBoot,
    /// Of a group that the primary leads.
    pub object: ObjectName,
    addressing: Vec<u8>,
    /// Pings that were refused would have the primary marked down at once.
    _heartbeats: Acceptor,
    _monitor: Monitor,
}

async fn start_monitor(authority: &Authority, endpoint: &Endpoint, address: Address) -> Monitor {
    let node = NodeSpec {
        uuid: Uuid([1; 16]),
        name: "node".into(),
        host: "node".into(),
        rack: "default".into(),
        address: address.socket,
        cluster_address: None,
        candidacy: Candidacy::Candidate,
        secret: JoinSecret([7; 32]),
    };
    let founding = Founding {
        node,
        monitors: MonitorCount::One,
        failure_domain: FailureDomain::Osd,
        mode: Mode::Crc,
        cluster_network: None,
    };
    let policy = Policy { groups_per_osd: NonZeroU8::new(8), ..Policy::default() };
    let (host, volume) = (endpoint.host(), endpoint.host().volume("/monitor").await.unwrap());
    Monitor::found_with(host, &volume, authority, &founding, policy).await.unwrap();
    endpoint.listen(address).unwrap();
    Monitor::start(host, endpoint, &volume).await.unwrap()
}

async fn register(monitors: &Monitors, number: u8, address: Address) -> OsdBoot {
    let (uuid, class) = (Uuid([100 + number; 16]), DeviceClass::Ssd);
    let spec = OsdSpec { uuid, class, device: None, capacity_bytes: CAPACITY_BYTES };
    OsdBoot { osd: monitors.register_osd(&spec).await.unwrap(), uuid, address }
}

async fn start_osd(endpoint: Endpoint, monitors: Monitors, boot: &OsdBoot) {
    let (host, &OsdBoot { osd: id, uuid, address }) = (endpoint.host().clone(), boot);
    let options =
        Options { capacity_bytes: CAPACITY_BYTES, log_bytes: 1 << 20, ..Options::default() };
    let volume = host.volume("/osd").await.unwrap();
    let store = Store::format(&host, volume, "osd".into(), &options).await.unwrap();
    endpoint.listen(address).unwrap();
    let run = async move {
        let error = crate::serve(endpoint, address, monitors, vec![Disk { id, uuid, store }]).await;
        panic!("the OSD ends: {error}");
    };
    host.spawn::<()>(run).detach();
}

impl Member {
    /// In a cluster of its own, so that no script meets what an earlier one has left.
    pub async fn start(world: &World) -> Self {
        let (authority, hosts) =
            (Authority::generate().unwrap(), [world.host("monitor"), world.host("member")]);
        let at = |host: &Host, lane| Address::new(SocketAddr::new(world.ip(host), 6800), lane);
        let join = |host: &Host, identity| {
            let credential = authority.issue(identity, Validity::Forever).unwrap();
            let endpoint = Endpoint::new(host, credential, Mode::Crc);
            (Monitors::new(host, &endpoint, [at(&hosts[0], 0)]), endpoint)
        };
        let node = || Identity::Node(FOUNDER.0);
        let _monitor =
            start_monitor(&authority, &join(&hosts[0], node()).1, at(&hosts[0], 0)).await;

        let (monitors, endpoint) = join(&hosts[1], node());
        let own = register(&monitors, 1, at(&hosts[1], 0)).await;
        let primary = register(&monitors, 2, at(&hosts[1], 1)).await;
        let watch = monitors.subscribe();
        start_osd(endpoint, monitors, &own).await;
        while !watch.current().osds().any(|osd| osd.is_up) {
            watch.changed(watch.current().epoch()).await;
        }

        let (monitors, endpoint) = join(&hosts[1], node());
        endpoint.listen(primary.address).unwrap();
        let _heartbeats = endpoint.accept(Service::Heartbeat);
        monitors.boot_osds(std::slice::from_ref(&primary)).await.unwrap();
        let (admin, _endpoint) = join(&hosts[1], Identity::Client(ADMIN.into()));
        admin.create_pool(&PoolSpec::new("data", Layout { k: 1, m: 1 })).await.unwrap();
        let mut member = Self {
            world: world.clone(),
            host: hosts[1].clone(),
            monitors,
            callers: SERVICES.map(|service| Callers::new(endpoint.clone(), service)),
            own: own.osd,
            primary,
            object: ObjectName::default(),
            addressing: Vec::new(),
            _heartbeats,
            _monitor,
        };
        member.find_group().await;
        member
    }

    async fn find_group(&mut self) {
        let map = self.monitors.latest_map().await.unwrap();
        let led = |number: u32| {
            let object = ObjectName::new("n", number.to_string());
            let (pg, record) = map.pgs().find(|it| it.0.hashes().contains(&object.name_hash()))?;
            let (from, to) = (record.primary_osd(), (self.own, record.position_of(self.own)?));
            (from != self.own).then(|| (object, specimens::addressing(pg, record.term, from, to)))
        };
        let found = (0..100).find_map(led).expect("the other OSD leads a group");
        (self.object, self.addressing) = found;
    }

    pub async fn begin_term(&mut self) {
        self.monitors.boot_osds(std::slice::from_ref(&self.primary)).await.unwrap();
        self.find_group().await;
    }

    /// Fills the member and looks at what it holds, asks it for a lease, and tells it of space.
    pub fn sound_script(&self) -> Script {
        let id = |index| EntryId { term: Term(1), index: Index(index) };
        let filling = [
            specimens::begin(),
            specimens::apply(&self.object, id(1)),
            specimens::finish(id(4)),
            specimens::apply(&self.object, id(5)),
        ];
        let calls = filling.into_iter().chain(specimens::inspections(&self.object, &queries()));
        let primary = u8::try_from(self.primary.osd.0).unwrap();
        let others = [
            Step::new(Service::Heartbeat, 1, vec![0x08, 3, 0x12, 1, primary]),
            Step::new(Service::Heartbeat, Lookout::PING, Bytes::new()),
            // It gets no answer.
            Step { patience_ms: 1, ..Step::new(Service::Peer, 2, vec![0x08, primary, 0x10, 1]) },
        ];
        Script { steps: calls.map(Step::recovery).chain(others).collect() }
    }

    /// The answer, if one comes in time and is no rejection.
    pub async fn take(&self, step: &Step) -> Option<Message> {
        let place = step.service as usize % SERVICES.len();
        let head = match SERVICES[place] {
            Service::Recovery => [&self.addressing[..], &step.head[..]].concat().into(),
            _ => step.head.clone(),
        };
        let (address, body) = (Address::new(self.primary.address.socket, 0), pieces().take(4));
        let call = self.callers[place].call(address, step.kind as u16, head, body.collect());
        let patience = Duration::from_millis(step.patience_ms.min(PATIENCE_MS_MAX).into());
        self.host.timeout(patience, call).await.ok()?.ok()
    }

    /// Whether every step that has an answer succeeded. The OSD serves on in any case.
    pub async fn play(&self, script: &Script) -> bool {
        let mut succeeds = true;
        for step in script.steps.iter().take(STEPS_MAX) {
            let answer = self.take(step).await;
            succeeds &= match SERVICES[step.service as usize % SERVICES.len()] {
                Service::Recovery => answer.is_some_and(|it| specimens::outcome(it.head).is_ok()),
                Service::Heartbeat => answer.is_some(),
                _ => true,
            };
        }
        let probe = Step::new(Service::Heartbeat, 1, Bytes::new());
        assert!(self.take(&probe).await.is_some(), "the OSD serves on");
        succeeds
    }

    pub fn destroy(self) {
        let world = self.world.clone();
        let hosts = [world.host("monitor"), world.host("member")];
        drop(self);
        for host in &hosts {
            world.kill(host);
            world.wipe(host);
        }
    }
}
