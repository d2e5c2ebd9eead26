//! A server, a client, and the routes between them.

use std::time::Duration;

use bytes::Bytes;
use shoal_io::{Address, Host, sim};
use shoal_wire::{
    Acceptor, Authority, Connection, Credential, Endpoint, Identity, Message, Mode, Receiver,
    Sender, Service, Validity,
};

use crate::tap::Tap;

pub const MODES: [Mode; 2] = [Mode::Secure, Mode::Crc];
pub const ROUTES: [Route; 3] =
    [Route::Network(Mode::Secure), Route::Network(Mode::Crc), Route::InProcess];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    Network(Mode),
    InProcess,
}

pub struct Rig {
    pub server: Host,
    pub client: Host,
    /// Any free port of the server's host.
    pub any_port: Address,
    pub authority: Authority,
}

/// Runs a test in the simulator, then on real loopback.
pub fn everywhere(test: impl AsyncFn(&Rig)) {
    simulated(1, async |rig, _| test(rig).await);
    shoal_io::block_on(async |host| {
        let rig = Rig::new(host.clone(), host.clone(), "127.0.0.1:0".parse().unwrap());
        host.timeout(Duration::from_secs(300), test(&rig)).await.expect("the test hangs");
    });
}

pub fn simulated<T>(seed: u64, test: impl AsyncFnOnce(&Rig, &sim::World) -> T) -> T {
    sim::run(seed, async |world| {
        let (server, client) = (world.host("server"), world.host("client"));
        let any_port = Address::new((world.ip(&server), 0).into(), 0);
        test(&Rig::new(server, client, any_port), &world).await
    })
}

pub struct Server {
    pub endpoint: Endpoint,
    pub acceptor: Acceptor,
    /// Where the server listens.
    pub address: Address,
    /// Leads to `address`, always over the network.
    pub tap: Tap,
}

pub struct Pair {
    pub client: (Sender, Receiver),
    pub server: (Sender, Receiver),
    pub tap: Tap,
}

impl Route {
    pub fn mode(self) -> Mode {
        match self {
            Self::Network(mode) => mode,
            Self::InProcess => Mode::Secure,
        }
    }
}

impl Rig {
    fn new(server: Host, client: Host, any_port: Address) -> Self {
        Self { server, client, any_port, authority: Authority::generate().unwrap() }
    }

    pub fn node(&self) -> Credential {
        self.authority.issue(Identity::Node(7), Validity::Forever).unwrap()
    }

    pub fn user(&self) -> Credential {
        self.authority.issue(Identity::Client("admin".into()), Validity::Forever).unwrap()
    }

    /// Serves [`Service::Object`].
    pub fn serve(&self, credential: Credential, mode: Mode) -> Server {
        let endpoint = Endpoint::new(&self.server, credential, mode);
        let address = endpoint.listen(self.any_port).unwrap();
        let tap = Tap::new(&self.server, self.any_port, address);
        Server { acceptor: endpoint.accept(Service::Object), endpoint, address, tap }
    }

    /// A client's endpoint, and the address by which it takes `route` to the server.
    pub fn approach(
        &self,
        server: &Server,
        credential: Credential,
        route: Route,
    ) -> (Endpoint, Address) {
        match route {
            Route::Network(mode) => {
                (Endpoint::new(&self.client, credential, mode), server.tap.address)
            }
            Route::InProcess => {
                (Endpoint::new(&self.server, credential, Mode::Secure), server.address)
            }
        }
    }

    pub async fn connect(&self, server: &Server, route: Route) -> Connection {
        let (endpoint, address) = self.approach(server, self.user(), route);
        endpoint.connect(address, Service::Object).await.unwrap()
    }

    pub async fn pair(&self, route: Route) -> Pair {
        let mut server = self.serve(self.node(), route.mode());
        let client = self.connect(&server, route).await.split();
        Pair { client, server: server.acceptor.next().await.split(), tap: server.tap }
    }
}

/// A message with a short head and pieces of these lengths.
pub fn message(id: u64, lengths: &[usize]) -> Message {
    let body = lengths.iter().map(|len| Bytes::from(vec![id as u8; *len])).collect();
    Message { kind: 3, id, head: Bytes::from_static(b"a plain head"), body }
}
