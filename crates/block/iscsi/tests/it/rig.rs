//! Two gateways over the model, and a target with one disk.

use shoal_client::model::Model;
use shoal_image::{Access, Images, Spec};
use shoal_io::Host;
use shoal_io::sim::{self, World};
use shoal_iscsi::{Admission, Catalog, Ends, Reach, Server};

use crate::peer::Peer;

pub const BLOCKS: u64 = 2 << 20;
pub const TARGET: &str = "iqn.2026-01.test:disk";

pub struct Gateway {
    pub host: Host,
    pub server: Server,
}

pub struct Rig {
    pub seed: u64,
    pub world: World,
    pub model: Model,
    pub images: Images,
    pub catalog: Catalog,
    pub gateways: [Gateway; 2],
}

pub fn disk() -> Spec {
    "data/disk".parse().unwrap()
}

pub fn simulate(test: impl AsyncFn(Rig)) {
    sim::seeds(3).for_each(|seed| simulate_seed(seed, &test));
}

pub fn simulate_seed(seed: u64, test: impl AsyncFnOnce(Rig)) {
    sim::run(seed, async |world| {
        let (model, host) = (Model::new(world.host("cluster")), world.host("operator"));
        let images = Images::new(host.clone(), model.client()).await.unwrap();
        images.create(&disk(), 512 * BLOCKS).await.unwrap();
        let catalog = Catalog::open(&host, &model.client()).await.unwrap();
        catalog.add(TARGET, &[disk()], Admission::default()).await.unwrap();
        let gateways =
            ["a", "b"].map(|name| Gateway::new(world.host(name), &model, Reach::Loopback));
        test(Rig { seed, world, model, images, catalog, gateways }).await;
    });
}

impl Gateway {
    pub fn new(host: Host, model: &Model, reach: Reach) -> Self {
        Self { server: Server::new(&host, model.client(), reach), host }
    }

    pub fn connect_from(&self, address: &str) -> Peer {
        let (near, far) = tokio::io::duplex(1 << 20);
        let (portal, peer) = ("127.0.0.1:3260".parse(), format!("{address}:50000").parse());
        self.server.admit(far, Ends { portal: portal.unwrap(), peer: peer.unwrap() });
        Peer::new(near)
    }

    pub fn connect(&self) -> Peer {
        self.connect_from("127.0.0.1")
    }

    /// Logged in as the initiator of this name, and past the first unit attention.
    pub async fn session(&self, name: &str) -> Peer {
        self.session_with(name, "").await
    }

    pub async fn session_with(&self, name: &str, keys: &str) -> Peer {
        let mut peer = self.connect();
        let keys = format!("InitiatorName=iqn.test:{name} TargetName={TARGET} {keys}");
        peer.log_in(&keys).await.unwrap();
        assert_eq!(peer.attentions().await, [0x2900]);
        peer
    }
}

impl Rig {
    /// The first byte of a block, by another way than the gateways.
    pub async fn stored(&self, block: u64) -> u8 {
        let image = self.images.open(&disk(), Access::Read).await.unwrap();
        image.read(512 * block, 1).await.unwrap()[0]
    }
}
