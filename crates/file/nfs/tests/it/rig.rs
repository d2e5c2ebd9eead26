//! A model cluster whose one file system is exported as `/all`, with gateways on demand.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use shoal_client::model::Model;
use shoal_fs::{Change, Fs, Ino, Name, ROOT};
use shoal_io::Address;
use shoal_io::sim::{self, World};
use shoal_mds::Catalog;
use shoal_nfs::{Export, Exports, Options, Server, Space};
use shoal_wire::{Authority, Endpoint, Identity, Mode, Service, Validity};

use crate::peer::{Handle, Peer};

pub const NAME: &str = "example";
pub const CLIENT: &str = "10.1.0.1:700";

pub struct Rig {
    pub world: World,
    pub model: Model,
    pub catalog: Catalog,
    pub exports: Exports,
    /// It trusts root.
    pub all: Export,
    authority: Authority,
    gateways: RefCell<BTreeMap<&'static str, Server>>,
}

pub fn simulate(test: impl AsyncFn(&Rig, Peer, Handle)) {
    sim::seeds(2).for_each(|seed| simulate_seed(seed, &test));
}

/// The test gets a client of the gateway `first`, and the root, in which anybody may write.
pub fn simulate_seed(seed: u64, test: impl AsyncFnOnce(&Rig, Peer, Handle)) {
    sim::run(seed, async |world| {
        let rig = Rig::new(world).await;
        let fs = rig.native().await;
        fs.change(Change { ino: ROOT, permissions: Some(0o777), ..Change::default() })
            .await
            .unwrap();
        fs.unmount().await.unwrap();
        let mut peer = rig.connect("first", CLIENT);
        let root = peer.mount("/all").await.unwrap();
        let test = rig
            .world
            .host("test")
            .timeout(Duration::from_secs(36_000), test(&rig, peer, root))
            .await;
        test.expect("the test hangs");
    });
}

pub fn name(directory: Ino, name: &str) -> Name {
    Name { directory, name: Bytes::copy_from_slice(name.as_bytes()) }
}

impl Rig {
    async fn new(world: World) -> Self {
        let host = world.host("cluster");
        let model = Model::new(host.clone());
        let catalog = Catalog::open(host.clone(), model.client()).await.unwrap();
        let all = Export {
            path: "/all".into(),
            file_system: NAME.into(),
            file_system_id: catalog.create(NAME, "data").await.unwrap().file_system.id,
            root: ROOT,
            networks: vec!["10.1.0.0/16".into()],
            trusts_root: true,
            ..Export::default()
        };
        let exports = Exports::new(host, model.client());
        exports.add(&all).await.unwrap();
        let authority = Authority::generate().unwrap();
        let rig =
            Self { world, model, catalog, exports, all, authority, gateways: RefCell::default() };
        let (host, endpoint) =
            (rig.world.host("server"), rig.endpoint("server", Identity::Node(1)));
        let address = endpoint.listen(Address::new((rig.world.ip(&host), 7000).into(), 0)).unwrap();
        let serve = shoal_mds::serve(
            host.clone(),
            rig.model.client(),
            endpoint.accept(Service::Files),
            address,
            Default::default(),
        );
        host.spawn(async move { (serve.await, endpoint) }).detach();
        rig
    }

    fn endpoint(&self, host: &str, identity: Identity) -> Endpoint {
        let credential = self.authority.issue(identity, Validity::Forever).unwrap();
        Endpoint::new(&self.world.host(host), credential, Mode::Crc)
    }

    /// A client such as a FUSE mount has.
    pub async fn native(&self) -> Fs {
        let endpoint = self.endpoint("native", Identity::Client("admin".into()));
        Fs::mount(endpoint, self.model.client(), NAME, Default::default()).await.unwrap()
    }

    /// It is started if need be.
    pub fn gateway(&self, host: &'static str) -> Server {
        let start = || {
            let space = Box::new(|_| {
                async { Some(Space { stored_bytes: 100, available_bytes: 900 }) }.boxed_local()
            });
            let options = Options { name: host.into(), space };
            Server::new(self.endpoint(host, Identity::Node(2)), self.model.client(), options)
        };
        self.gateways.borrow_mut().entry(host).or_insert_with(start).clone()
    }

    pub fn kill(&self, gateway: &str) {
        self.world.kill(&self.world.host(gateway));
        self.gateways.borrow_mut().remove(gateway);
    }

    pub fn connect(&self, gateway: &'static str, from: &str) -> Peer {
        let (near, far) = tokio::io::duplex(64 << 10);
        self.gateway(gateway).admit(far, from.parse().unwrap());
        Peer::new(near, self.world.random_u64() as u32)
    }

    /// As a real client, it connects again if the gateway hangs up.
    pub fn mounted(&self, gateway: &'static str) -> Peer {
        let (server, host) = (self.gateway(gateway), self.world.host("test"));
        let redial = move || {
            let (server, host) = (server.clone(), host.clone());
            let dial = async move {
                host.sleep(Duration::from_secs(1)).await;
                let (near, far) = tokio::io::duplex(64 << 10);
                server.admit(far, CLIENT.parse().unwrap());
                near
            };
            dial.boxed_local()
        };
        Peer { redial: Some(Box::new(redial)), ..self.connect(gateway, CLIENT) }
    }

    pub async fn pass(&self, seconds: u64) {
        self.world.sleep(Duration::from_secs(seconds)).await;
    }
}
