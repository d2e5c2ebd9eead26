//! Any bytes between monitors, and as a monitor's answer to a client. Each has a host of its own.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use shoal_io::sim::World;
use shoal_io::{Address, Host};
use shoal_placement::Epoch;
use shoal_wire::{Authority, Body, Connection, Endpoint, Identity, Message, Mode};
use shoal_wire::{Service, Validity};

use super::{RAFT_ANSWER, RAFT_REQUEST, node};
use crate::protocol::kind;
use crate::raft::exchanges::Recruit;
use crate::raft::specimens::Specimens;
use crate::raft::within;
use crate::{ADMIN, Error, Monitors, PgFilter};

/// Without it, a client that asks again at once would keep the clock from moving.
const ANSWER_DELAY: Duration = Duration::from_millis(10);
const PATIENCE: Duration = Duration::from_millis(200);

pub struct Strangers<'a> {
    pub authority: Authority,
    pub specimens: &'a Specimens,
}

async fn repeat(host: Host, connection: Connection, answer: Message) {
    let (sender, mut receiver) = connection.split();
    while let Ok(request) = receiver.recv().await {
        host.sleep(ANSWER_DELAY).await;
        sender.send(Message { id: request.id, ..answer.clone() });
    }
}

/// An answer with maps has the length of its head, the head, and one piece.
fn answer(kind: u16, bytes: &[u8]) -> Message {
    let (mut head, mut body) = (Bytes::copy_from_slice(bytes), Body::new());
    if let (kind::MAPS, [length, rest @ ..]) = (kind, bytes) {
        head = head.slice(1..);
        body.push(head.split_off(rest.len().min(usize::from(*length))));
    }
    Message { kind, id: 0, head, body }
}

/// Asks what an answer of this kind is for. Whether it could be read.
async fn ask(host: &Host, monitors: &Monitors, kind: u16, socket: SocketAddr) -> bool {
    let error = match kind {
        kind::MAPS => {
            return host.timeout(PATIENCE, monitors.subscribe().changed(Epoch(0))).await.is_ok();
        }
        kind::COMMAND => monitors.join(&node(2, socket)).await.err(),
        kind::JOIN_TOKEN => monitors.join_token(PATIENCE).await.err(),
        kind::INQUIRY => {
            drop((monitors.ok_to_stop(&[]).await, monitors.slow_requests(None).await));
            monitors.list_pgs(&PgFilter::default()).await.err()
        }
        kind::RENEW => monitors.renew().await.err(),
        kind::AUDIT => monitors.audit_log().await.err(),
        kind::LEVELS => monitors.check_release().await.err(),
        _ => monitors.status().await.err(),
    };
    !matches!(error, Some(Error::Malformed(_)))
}

impl Strangers<'_> {
    fn endpoint(&self, host: &Host, identity: Identity) -> Endpoint {
        Endpoint::new(host, self.authority.issue(identity, Validity::Forever).unwrap(), Mode::Crc)
    }

    /// Has the node 1 give this answer to every request, for as long as the host lives.
    fn serve(&self, host: &Host, address: Address, service: Service, answer: Message) {
        let endpoint = self.endpoint(host, Identity::Node(1));
        endpoint.listen(address).unwrap();
        let (mut acceptor, own) = (endpoint.accept(service), host.clone());
        let accepting = async move {
            loop {
                own.spawn(repeat(own.clone(), acceptor.next().await, answer.clone())).detach();
            }
        };
        host.spawn::<()>(accepting).detach();
    }

    /// The bytes begin with their kind. Whether they were taken.
    pub async fn check(&self, world: &World, format: u8, bytes: &[u8]) -> bool {
        let Some((kind, rest)) = bytes.split_first() else { return false };
        let (kind, host) = (u16::from(*kind), world.host("stranger"));
        let address = Address::new(SocketAddr::new(world.ip(&host), 6800), 0);
        let is_taken = if let RAFT_REQUEST | RAFT_ANSWER = format {
            let exchange = async {
                let recruit = Recruit::start(self.endpoint(&host, Identity::Node(2))).await;
                let is_taken = if format == RAFT_REQUEST {
                    recruit.check_request(kind, rest).await
                } else {
                    let head = Bytes::copy_from_slice(rest);
                    let answer = Message { kind, head, ..Message::default() };
                    self.serve(&host, address, Service::Raft, answer);
                    recruit.check_answer(kind, address, self.specimens.whole_snapshot()).await
                };
                recruit.stop().await;
                is_taken
            };
            within(&host, exchange).await
        } else {
            self.serve(&host, address, Service::Monitor, answer(kind, rest));
            let endpoint = self.endpoint(&host, Identity::Client(ADMIN.into()));
            let monitors = Monitors::new(&host, &endpoint, [address]).with_patience(PATIENCE);
            ask(&host, &monitors, kind, address.socket).await
        };
        world.kill(&host);
        world.wipe(&host);
        is_taken
    }
}
