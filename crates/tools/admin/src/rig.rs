//! For tests: a simulated node with a monitor, one OSD, a metadata server and the admin port.

use std::net::SocketAddr;
use std::num::NonZeroU8;
use std::rc::Rc;

use bytes::Bytes;
use futures_util::FutureExt;
use shoal_client::Client;
use shoal_http::{Request, Server};
use shoal_io::sim::World;
use shoal_io::{Address, Host};
use shoal_monitor::{ADMIN, FOUNDER, Founding, Monitor, MonitorCount, Monitors};
use shoal_monitor::{NodeSpec, OsdSpec, PoolSpec};
use shoal_placement::{Candidacy, DeviceClass, FailureDomain, OsdId, Policy, Uuid};
use shoal_store::Store;
use shoal_wire::{Authority, Endpoint, Identity, JoinSecret, Mode, Service, Validity};

use crate::{Account, Admin, Options, PORT, Password};

pub const NODE: &str = "node";
/// Of the account `ann`.
pub const PASSWORD: &str = "as good as random";

pub struct Rig {
    pub admin: Rc<Admin>,
    pub account: Account,
    pub port: SocketAddr,
    pub osd: OsdId,
}

impl Rig {
    /// With the pools `meta` and `data`.
    pub async fn new(world: &World) -> Self {
        let (host, authority) = (world.host(NODE), Authority::generate().unwrap());
        let socket = SocketAddr::new(world.ip(&host), 6800);
        let join = |host: &Host, identity| {
            let credential = authority.issue(identity, Validity::Forever).unwrap();
            let endpoint = Endpoint::new(host, credential, Mode::Crc);
            (Monitors::new(host, &endpoint, [Address::new(socket, 0)]), endpoint)
        };
        let (monitors, endpoint) = join(&host, Identity::Node(FOUNDER.0));
        start_monitor(&authority, &endpoint, &monitors, socket).await;
        let osd = start_osd(endpoint, monitors, Address::new(socket, 0)).await;

        let (monitors, endpoint) = join(&host, Identity::Node(FOUNDER.0));
        let address = Address::new(socket, 1);
        endpoint.listen(address).unwrap();
        let connections = endpoint.accept(Service::Files);
        let client = Client::attach(endpoint, monitors, Default::default());
        let files =
            shoal_mds::serve(host.clone(), client, connections, address, Default::default());
        host.spawn(files).detach();

        let host = world.host("dashboard");
        let (monitors, endpoint) = join(&host, Identity::Client(ADMIN.into()));
        let watch = monitors.subscribe();
        let mut map = watch.current();
        while !map.osds().any(|osd| osd.is_up) {
            map = watch.changed(map.epoch()).await;
        }
        for name in ["meta", "data"] {
            monitors.create_pool(&PoolSpec::new(name, "1x".parse().unwrap())).await.unwrap();
        }
        let account = Account::new(&host, "ann", Password::Random(PASSWORD)).unwrap();
        let all = vec![account.clone()];
        let accounts = move || std::future::ready(Ok::<_, String>(all.clone())).boxed_local();
        let options = Options { node: NODE.into(), accounts: Box::new(accounts) };
        let admin = Rc::new(Admin::new(endpoint, &monitors, options));
        let (port, served) = (SocketAddr::new(world.ip(&host), PORT), admin.clone());
        let answer = async move |mut request: Request<'_>| {
            // As if it had come over TLS.
            request.peer.is_secure = true;
            served.answer(request).await
        };
        let listener = host.net().listen_plain(port).unwrap();
        host.spawn(Server::new(host.clone()).serve(listener, answer)).detach();
        Self { admin, account, port, osd }
    }
}

async fn start_monitor(
    authority: &Authority,
    endpoint: &Endpoint,
    monitors: &Monitors,
    address: SocketAddr,
) {
    let node = NodeSpec {
        uuid: Uuid([1; 16]),
        name: NODE.into(),
        host: NODE.into(),
        rack: "default".into(),
        address,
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
    let (host, endpoint, monitors) = (endpoint.host(), endpoint.clone(), monitors.clone());
    let volume = host.volume("/monitor").await.unwrap();
    let policy = Policy { groups_per_osd: NonZeroU8::new(2), ..Policy::default() };
    Monitor::found_with(host, &volume, authority, &founding, policy).await.unwrap();
    endpoint.listen(Address::new(address, 0)).unwrap();
    let run = async move {
        let Err(error) = Monitor::run(endpoint.host(), &endpoint, &volume, &monitors).await;
        panic!("the monitor ends: {error}");
    };
    host.spawn::<()>(run).detach();
}

async fn start_osd(endpoint: Endpoint, monitors: Monitors, address: Address) -> OsdId {
    let (host, uuid, capacity_bytes) = (endpoint.host().clone(), Uuid([2; 16]), 256 << 20);
    let options = shoal_store::Options { capacity_bytes, log_bytes: 1 << 20, ..Default::default() };
    let (volume, identity) = (host.volume("/osd").await.unwrap(), Bytes::copy_from_slice(&uuid.0));
    let store = Store::format(&host, volume, identity, &options).await.unwrap();
    let spec = OsdSpec { uuid, class: DeviceClass::Ssd, device: None, capacity_bytes };
    let id = monitors.register_osd(&spec).await.unwrap();
    let run = async move {
        let disks = vec![shoal_osd::Disk { id, uuid, store }];
        let error = shoal_osd::serve(endpoint, address, monitors, disks).await;
        panic!("the OSD ends: {error}");
    };
    host.spawn::<()>(run).detach();
    id
}
