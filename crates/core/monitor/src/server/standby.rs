//! A node that holds no monitor: it offers to run one, and points callers to those that do.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use shoal_io::Task;
use shoal_placement::NodeId;
use shoal_wire::{Connection, Endpoint, Message, Service};

use super::roster::may_run_monitor;
use crate::protocol::{Failure, Refusal, kind, monitor_address};
use crate::raft::Seat;
use crate::{MapWatch, MonitorError, Monitors};

pub const OFFER_INTERVAL: Duration = Duration::from_secs(5);
/// While the map names this node, it has either just been taken or is about to be.
const OFFER_INTERVAL_NAMED: Duration = Duration::from_millis(250);
const CALLERS_MAX: usize = 1024;
const CALL_TIME_MAX: Duration = Duration::from_secs(5);

/// Returns once the group has a seat for this node, which may be never.
pub async fn await_seat(
    endpoint: &Endpoint,
    node: NodeId,
    monitors: &Monitors,
) -> Result<Seat, MonitorError> {
    let monitors = monitors.with_patience(Duration::MAX);
    let (host, maps) = (endpoint.host(), monitors.subscribe());
    let offering = async {
        let seat = Seat::fresh(host, node);
        let mut map = monitors.latest_map().await?;
        loop {
            while !may_run_monitor(&map, node) {
                map = maps.changed(map.epoch()).await;
            }
            if monitors.offer(seat).await? {
                return Ok(seat);
            }
            let named =
                async { while !maps.changed(maps.current().epoch()).await.is_monitor(node) {} };
            let is_named = maps.current().is_monitor(node);
            let _ = host
                .timeout(if is_named { OFFER_INTERVAL_NAMED } else { OFFER_INTERVAL }, named)
                .await;
            map = maps.current();
        }
    };
    tokio::select! {
        biased;
        seat = offering => seat,
        never = give_directions(endpoint, node, &maps) => match never {},
    }
}

/// A client's file may name only nodes that were monitors once.
async fn give_directions(endpoint: &Endpoint, node: NodeId, maps: &MapWatch) -> Infallible {
    let host = endpoint.host();
    let mut acceptor = endpoint.accept(Service::Monitor);
    let mut callers = FuturesUnordered::<Task<()>>::new();
    loop {
        tokio::select! {
            biased;
            Some(()) = callers.next() => {}
            connection = acceptor.next(), if callers.len() < CALLERS_MAX => {
                let map = maps.current();
                let mut others: Vec<_> = map.monitors().filter(|it| it.id != node).collect();
                others.sort_by_cached_key(|_| host.random_u64());
                let refusal = match others.first() {
                    Some(monitor) => Refusal::Redirect(monitor_address(monitor).to_string()),
                    None => Refusal::NotNow("it runs, but holds no monitor".into()),
                };
                let host = host.clone();
                callers.push(endpoint.host().spawn(async move {
                    let _ = host.timeout(CALL_TIME_MAX, refuse(connection, refusal)).await;
                }));
            }
        }
    }
}

/// Answers one request and hangs up, so that the next try is sent to another monitor.
async fn refuse(connection: Connection, refusal: Refusal) {
    let (sender, mut receiver) = connection.split();
    if let Ok(request) = receiver.recv().await {
        sender.send(Message::new(kind::FAILURE, request.id, &Failure { refusal: Some(refusal) }));
    }
}
