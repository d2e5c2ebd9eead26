//! Accepts the connections of clients and of other monitors, and reads their requests.

use std::convert::Infallible;
use std::io::ErrorKind;
use std::rc::Rc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use shoal_io::Task;
use shoal_wire::{Connection, Endpoint, Identity, Message, Service};

use super::census::Channel;
use super::permission;
use super::service::{Server, Unsent};
use crate::access;
use crate::protocol::{Failure, Refusal, kind};
use crate::raft::{Seat, serve_peer, within};

/// Further requests on a connection wait to be read.
const REQUESTS_MAX: usize = 64;
/// Further connections are closed at once, unless they are a node's.
const CONNECTIONS_MAX: usize = 1 << 16;
/// So many more are for nodes, whose OSDs would be marked down if clients crowded them out.
const CONNECTIONS_RESERVED: usize = 1 << 16;

impl Server {
    /// Offers both services at once, and serves them while the future is polled.
    pub fn serve(self: Rc<Self>, endpoint: &Endpoint) -> impl Future<Output = Infallible> + use<> {
        let mut clients = endpoint.accept(Service::Monitor);
        let mut peers = endpoint.accept(Service::Raft);
        async move {
            let mut connections = FuturesUnordered::<Task<()>>::new();
            let mut accepted = 0;
            let mut recovery = std::pin::pin!(self.raft.wait_for_recovery(None));
            loop {
                let server = self.clone();
                tokio::select! {
                    biased;
                    _ = &mut recovery, if !self.recovered.get() => self.recovered.set(true),
                    Some(()) = connections.next() => {}
                    peer = peers.next() => {
                        connections.push(self.host.spawn(within(&self.host, server.serve_raft(peer))));
                    }
                    client = clients.next() => if connections.len() < connections_max(client.peer()) {
                        accepted += 1;
                        let serving = server.serve_client(client, Channel(accepted));
                        connections.push(self.host.spawn(within(&self.host, serving)));
                    },
                }
            }
        }
    }

    async fn serve_raft(self: Rc<Self>, connection: Connection) {
        let Ok(node) = permission::require_node(connection.peer(), "speak Raft") else { return };
        // The group may need a removed monitor until it has agreed to go on without it.
        let has_seat =
            || self.metrics().membership_config.nodes().any(|it| Seat(*it.0).node() == node);
        answer_each(connection, async |request| {
            let is_barred = self.machine.state().map.is_barred(node);
            if is_barred && !has_seat() {
                return Message::rejection(request.id, "this node has been removed");
            }
            let Self { host, raft, contact, release, .. } = &*self;
            serve_peer(host, raft, contact, release, &request).await.unwrap_or_else(|error| {
                if error.kind() == ErrorKind::Unsupported && !self.has_complained.replace(true) {
                    tracing::error!("this monitor cannot follow node {node}: {error}");
                }
                Message::rejection(request.id, error)
            })
        })
        .await;
        self.contact.hang_up.notify_one();
    }

    async fn serve_client(self: Rc<Self>, connection: Connection, channel: Channel) {
        let caller = connection.peer().clone();
        // A node that has been off for long must be able to come back, and renew.
        let has_lapsed = matches!(caller, Identity::Client(_))
            && access::has_lapsed(&self.machine.state().map, connection.lapse_day());
        let unsent = Unsent::default();
        answer_each(connection, async |request| {
            let answer = match has_lapsed {
                true => Err(Refusal::Denied(format!(
                    "the certificate of {caller} has lapsed, unused for a year: an admin makes \
                     another with `shoal credential create`"
                ))),
                false => self.answer(&caller, channel, &unsent, &request).await,
            };
            answer.unwrap_or_else(|refusal| {
                Message::new(kind::FAILURE, request.id, &Failure { refusal: Some(refusal) })
            })
        })
        .await;
        self.hang_up(channel);
    }
}

fn connections_max(newcomer: &Identity) -> usize {
    match newcomer {
        Identity::Node(_) => CONNECTIONS_MAX + CONNECTIONS_RESERVED,
        _ => CONNECTIONS_MAX,
    }
}

/// Answers requests, several at a time, until the connection ends.
async fn answer_each(connection: Connection, answer: impl AsyncFn(Message) -> Message) {
    let (sender, mut receiver) = connection.split();
    let mut pending = FuturesUnordered::new();
    loop {
        let next = async {
            sender.ready().await;
            receiver.recv().await
        };
        tokio::select! {
            biased;
            Some(reply) = pending.next() => sender.send(reply),
            request = next, if pending.len() < REQUESTS_MAX => match request {
                Ok(request) => pending.push(answer(request)),
                Err(_) => return,
            },
        }
    }
}
