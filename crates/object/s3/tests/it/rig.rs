//! Two gateways on one model cluster, with two users and a bucket.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use shoal_buckets::{AccessKey, Buckets, NewUser, Settings};
use shoal_client::model::Model;
use shoal_http::limits::{BUFFERED_BYTES_MAX, CONNECTIONS_MAX};
use shoal_http::{Memory, Server};
use shoal_io::Host;
use shoal_io::sim::{self, World};
use shoal_s3::{Gateway, Limits, Options};

use crate::reply::{Connection, Reply};
use crate::request::{ALICE, BOB, Request, delete, get, post, put};

/// The day of AWS's examples: 2013-05-24.
pub const START: Duration = Duration::from_secs(1_369_353_600);
pub const MIB: usize = 1 << 20;

pub struct Rig {
    pub world: World,
    pub model: Model,
    pub client: Host,
    pub buckets: Buckets,
    pub gateways: Vec<SocketAddr>,
}

pub struct Setup {
    pub seed: u64,
    pub options: Options,
    pub connections_max: usize,
    pub buffered_bytes_max: u32,
}

impl Default for Setup {
    fn default() -> Self {
        let (connections_max, buffered_bytes_max) = (CONNECTIONS_MAX, BUFFERED_BYTES_MAX);
        Self { seed: 0, options: Options::default(), connections_max, buffered_bytes_max }
    }
}

/// Runs a test. Alice owns the empty bucket `box`.
pub fn check(test: impl AsyncFnOnce(Rig)) {
    check_with(Setup::default(), test);
}

pub fn check_within(limits: Limits, test: impl AsyncFnOnce(Rig)) {
    check_with(
        Setup { options: Options { limits, ..Options::default() }, ..Setup::default() },
        test,
    );
}

pub fn check_with(setup: Setup, test: impl AsyncFnOnce(Rig)) {
    let Setup { seed, options, connections_max, buffered_bytes_max } = setup;
    sim::run(seed, async |world| {
        let (model, client) = (Model::new(world.host("cluster")), world.host("client"));
        let open = |host| Buckets::open(host, model.client(), Settings::default());
        let mut gateways = Vec::new();
        for host in ["one", "two"].map(|name| world.host(name)) {
            world.set_wall(&host, SystemTime::UNIX_EPOCH + START);
            let address = SocketAddr::new(world.ip(&host), 7480);
            let listener = host.net().listen_plain(address).unwrap();
            let buckets = open(host.clone()).await.unwrap();
            let memory = Memory::new(host.clone(), buffered_bytes_max);
            let gateway = Gateway::new(host.clone(), buckets, memory, options.clone());
            let server = Server { connections_max, ..Server::new(host.clone()) };
            let serve = server.serve(listener, async move |request| gateway.answer(request).await);
            host.spawn(serve).detach();
            gateways.push(address);
        }
        world.set_wall(&client, SystemTime::UNIX_EPOCH + START);
        let buckets = open(client.clone()).await.unwrap();
        let rig = Rig { world, model, client, buckets, gateways };
        rig.create_user("alice", ALICE).await;
        rig.create_user("bob", BOB).await;
        rig.buckets.create_bucket("box", "alice", Default::default()).await.unwrap();
        test(rig).await;
    });
}

impl Rig {
    pub async fn create_user(&self, id: &str, (key, secret): (&str, &str)) {
        let key = Some(AccessKey { id: key.into(), secret: secret.into() });
        self.buckets
            .create_user(NewUser { id: id.into(), key, ..Default::default() })
            .await
            .unwrap();
    }

    pub async fn connect_to(&self, gateway: usize) -> Connection {
        Connection::new(self.client.net().connect_plain(self.gateways[gateway]).await.unwrap())
    }

    pub async fn connect(&self) -> Connection {
        self.connect_to(0).await
    }

    pub fn wire(&self, request: Request) -> Vec<u8> {
        request.wire(self.client.wall())
    }

    /// Each on a connection of its own.
    pub async fn send(&self, request: Request) -> Reply {
        self.send_raw(&self.wire(request)).await
    }

    pub async fn send_raw(&self, wire: &[u8]) -> Reply {
        self.connect().await.exchange(wire).await.expect("an answer")
    }

    /// With no signature, and no header but those given, a host and a length.
    pub async fn send_unsigned(&self, request: Request) -> Reply {
        self.send_raw(&request.unsigned()).await
    }

    pub async fn store(&self, path: &str, body: impl Into<Vec<u8>>) -> Reply {
        self.send(put(path).body(body)).await.expect(200)
    }

    pub async fn fetch(&self, path: &str) -> Vec<u8> {
        self.send(get(path)).await.expect(200).body
    }

    pub async fn remove(&self, path: &str) {
        self.send(delete(path)).await.expect(204);
    }

    pub async fn assert_absent(&self, path: &str) {
        self.send(get(path)).await.refused(404, "NoSuchKey");
    }

    /// Returns the upload's URI.
    pub async fn start_upload(&self, path: &str, headers: &[(&str, &str)]) -> String {
        let reply = self.send(post(&format!("{path}?uploads")).headers(headers)).await.expect(200);
        format!("{path}?uploadId={}", reply.one("UploadId"))
    }

    pub fn noise(&self, length: usize) -> Vec<u8> {
        // A prime period shows any misplaced block.
        let mut period = vec![0; length.min(65_521)];
        self.client.fill_random(&mut period);
        let mut bytes = period.repeat(length.div_ceil(period.len().max(1)));
        bytes.truncate(length);
        bytes
    }
}
