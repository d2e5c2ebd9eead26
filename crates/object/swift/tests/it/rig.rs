//! Two gateways on one model cluster, with two users and a container.

use std::cell::Cell;
use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use md5::{Digest, Md5};
use shoal_buckets::{AccessKey, Bucket, Buckets, Configuration, Error, NewUser, Settings};
use shoal_client::model::Model;
use shoal_http::limits::BUFFERED_BYTES_MAX;
use shoal_http::{Memory, Server};
use shoal_io::sim::{self, World};
use shoal_io::{Host, Stream};
use shoal_swift::Gateway;

use crate::wire::{Reply, Request, ask, exchange};

/// In seconds since 1970.
pub const START: u64 = 1_700_000_000;

pub struct Rig {
    pub world: World,
    pub client: Host,
    pub buckets: Buckets,
    pub hosts: [Host; 2],
    /// Headers with the tokens.
    pub alice: String,
    pub bob: String,
    connections: Cell<usize>,
}

/// Runs a test. Alice owns the empty container `box`.
pub fn check(test: impl AsyncFnOnce(Rig)) {
    check_seed(0, test);
}

pub fn check_seed(seed: u64, test: impl AsyncFnOnce(Rig)) {
    sim::run(seed, async |world| {
        let (model, client) = (Model::new(world.host("cluster")), world.host("client"));
        let open = |host| Buckets::open(host, model.client(), Settings::default());
        let hosts = ["one", "two"].map(|name| world.host(name));
        for host in &hosts {
            let listener = host.net().listen_plain(SocketAddr::new(world.ip(host), 7480)).unwrap();
            let memory = Memory::new(host.clone(), BUFFERED_BYTES_MAX);
            let gateway = Gateway::new(host.clone(), open(host.clone()).await.unwrap(), memory);
            let answer =
                async move |request: shoal_http::Request<'_>| gateway.answer(request).await;
            host.spawn(Server::new(host.clone()).serve(listener, answer)).detach();
        }
        let buckets = open(client.clone()).await.unwrap();
        let (alice, bob, connections) = Default::default();
        let mut rig = Rig { world, client, buckets, hosts, alice, bob, connections };
        rig.set_time(START);
        (rig.alice, rig.bob) = (rig.enrol("alice").await, rig.enrol("bob").await);
        rig.send(ask("PUT box")).await.is(201);
        test(rig).await;
    });
}

pub fn md5(data: impl AsRef<[u8]>) -> String {
    hex::encode(Md5::digest(data))
}

impl Rig {
    async fn enrol(&self, id: &str) -> String {
        let key = Some(AccessKey { id: id.to_uppercase(), secret: format!("{id}'s secret") });
        self.buckets
            .create_user(NewUser { id: id.into(), key, ..Default::default() })
            .await
            .unwrap();
        let reply = self.sign_in(id, &format!("{id}'s secret")).await.is(200);
        format!("x-auth-token: {}", reply.header("x-auth-token").unwrap())
    }

    pub async fn sign_in(&self, user: &str, key: &str) -> Reply {
        let request = ask("GET /auth/v1.0").with(&format!("x-auth-user: {user}"));
        self.bare(request.with(&format!("x-auth-key: {key}"))).await
    }

    pub fn set_time(&self, seconds: u64) {
        for host in self.hosts.iter().chain([&self.client]) {
            self.world.set_wall(host, SystemTime::UNIX_EPOCH + Duration::from_secs(seconds));
        }
    }

    /// To each gateway in turn.
    pub async fn connect(&self) -> Stream {
        let host = &self.hosts[self.connections.replace(self.connections.get() + 1) % 2];
        self.client.net().connect_plain(SocketAddr::new(self.world.ip(host), 7480)).await.unwrap()
    }

    /// Without a token.
    pub async fn bare(&self, request: Request) -> Reply {
        exchange(self.connect().await, &request.wire()).await.expect("an answer")
    }

    /// As Alice.
    pub async fn send(&self, request: Request) -> Reply {
        self.bare(request.with(&self.alice)).await
    }

    pub async fn as_bob(&self, request: Request) -> Reply {
        self.bare(request.with(&self.bob)).await
    }

    pub async fn store(&self, path: &str, body: impl Into<Vec<u8>>) -> Reply {
        self.send(ask(&format!("PUT {path}")).body(body)).await.is(201)
    }

    pub async fn fetch(&self, path: &str) -> String {
        self.send(ask(&format!("GET {path}"))).await.is(200).text()
    }

    pub async fn names(&self, path: &str) -> Vec<String> {
        let reply = self.send(ask(&format!("GET {path}"))).await;
        let status = if reply.body.is_empty() { 204 } else { 200 };
        reply.is(status).text().lines().map(String::from).collect()
    }

    /// Changes a bucket as S3 or an operator would.
    pub async fn configure(&self, name: &str, change: impl Fn(&mut Configuration)) {
        let visit = async |bucket: &Bucket| -> Result<(), Error> {
            let mut configuration = bucket.profile().configuration().clone();
            change(&mut configuration);
            bucket.configure(configuration).await
        };
        self.buckets.visit(name, visit).await.unwrap();
    }

    /// Gateways remember users for a few seconds.
    pub async fn await_status(&self, request: Request, status: u16) {
        let deadline = self.client.now() + Duration::from_secs(10);
        while self.bare(request.clone()).await.status != status
            || self.bare(request.clone()).await.status != status
        {
            assert!(self.client.now() < deadline, "{request:?} never gave {status}");
            self.client.sleep(Duration::from_millis(200)).await;
        }
    }

    /// Hexadecimal digits.
    pub fn noise(&self, length: usize) -> String {
        // A prime period shows any misplaced block.
        let mut period = vec![0; length.min(65_521)];
        self.client.fill_random(&mut period);
        let mut text = hex::encode(&period).repeat(length.div_ceil(2 * period.len()));
        text.truncate(length);
        text
    }
}
