//! Requests and replies, and the pool of callers.

use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::join_all;
use shoal_io::{Address, Host};
use shoal_wire::{
    Body, CALLS_MAX, Caller, Callers, Credential, Endpoint, Error, Message, Mode, PIECES_MAX,
    Receiver, Sender, Service,
};

use crate::rig::{ROUTES, Rig, Route, everywhere, simulated};

async fn caller(rig: &Rig, route: Route) -> (Caller, Sender, Receiver) {
    let mut server = rig.serve(rig.node(), route.mode());
    let caller = Caller::new(&rig.client, rig.connect(&server, route).await);
    let (sender, receiver) = server.acceptor.next().await.split();
    (caller, sender, receiver)
}

async fn ask(caller: &Caller, kind: u16) -> Result<u16, Error> {
    Ok(caller.call(kind, Bytes::new(), Body::new()).await?.kind)
}

#[test]
fn requests_leave_in_order_and_replies_find_their_calls_in_any() {
    everywhere(async |rig| {
        for route in ROUTES {
            let (caller, sender, mut receiver) = caller(rig, route).await;
            let serve = async {
                let mut requests = Vec::new();
                for kind in 0..20 {
                    requests.push(receiver.recv().await.unwrap());
                    assert_eq!(requests.last().unwrap().kind, kind);
                }
                requests.into_iter().rev().for_each(|request| sender.send(request));
            };
            let (replies, ()) =
                tokio::join!(biased; join_all((0..20).map(|kind| ask(&caller, kind))), serve);
            assert_eq!(replies, (0..20).map(Ok).collect::<Vec<_>>());
        }
    });
}

#[test]
fn a_rejected_cancelled_or_oversized_call_leaves_the_connection_usable() {
    everywhere(async |rig| {
        for route in ROUTES {
            let (caller, sender, mut receiver) = caller(rig, route).await;
            let _server = rig.server.spawn(async move {
                while let Ok(request) = receiver.recv().await {
                    sender.send(match request.kind {
                        9 => Message::rejection(request.id, "unknown kind 9"),
                        _ => request,
                    });
                }
            });
            assert_eq!(ask(&caller, 9).await, Err(Error::Rejected("unknown kind 9".into())));
            assert_eq!(ask(&caller, 1).now_or_never(), None);
            let oversized = caller.call(1, Bytes::new(), vec![Bytes::new(); PIECES_MAX + 1].into());
            assert!(matches!(oversized.await, Err(Error::TooLarge { .. })));
            assert_eq!(ask(&caller, 2).await, Ok(2));
        }
    });
}

#[test]
fn calls_in_flight_are_bounded_and_all_fail_when_the_connection_ends() {
    simulated(1, async |rig, _| {
        for route in ROUTES {
            let (caller, sender, mut receiver) = caller(rig, route).await;
            let serve = async {
                let mut count = 0;
                while rig.server.timeout(Duration::from_secs(60), receiver.recv()).await.is_ok() {
                    count += 1;
                }
                sender.close();
                count
            };
            let calls = (0..CALLS_MAX + 10).map(|_| caller.clone());
            let calls = calls.map(|caller| rig.client.spawn(async move { ask(&caller, 1).await }));
            let (replies, count) = tokio::join!(biased; join_all(calls), serve);
            assert_eq!(count, CALLS_MAX);
            assert!(replies.iter().all(|reply| *reply == Err(Error::Closed)));
            assert!(caller.is_closed());
        }
    });
}

#[test]
fn dropping_the_last_caller_closes_the_connection() {
    everywhere(async |rig| {
        for route in ROUTES {
            let (caller, _, mut receiver) = caller(rig, route).await;
            drop(caller);
            assert_eq!(receiver.recv().await, Err(Error::Closed));
        }
    });
}

#[test]
fn concurrent_users_of_a_pool_share_one_connection_even_if_the_first_gives_up() {
    everywhere(async |rig| {
        let server = rig.serve(rig.node(), Mode::Secure);
        let (endpoint, address) = rig.approach(&server, rig.user(), ROUTES[0]);
        let callers = Callers::new(endpoint, Service::Object);
        assert!(callers.get(address).now_or_never().is_none());
        let got = join_all((0..10).map(|_| callers.get(address))).await;
        assert_eq!(server.tap.connections(), 1);
        callers.close(address);
        assert!(got.into_iter().all(|caller| caller.unwrap().is_closed()));

        let (abandoned, ()) =
            tokio::join!(biased; callers.get(address), async { callers.close(address) });
        assert_eq!(abandoned.unwrap_err(), Error::Closed);
    });
}

fn serve_echo(host: &Host, credential: Credential, address: Address) -> Address {
    let endpoint = Endpoint::new(host, credential, Mode::Secure);
    let mut acceptor = endpoint.accept(Service::Object);
    let echo = async move {
        let (sender, mut receiver) = acceptor.next().await.split();
        while let Ok(request) = receiver.recv().await {
            sender.send(request);
        }
    };
    host.spawn(echo).detach();
    endpoint.listen(address).unwrap()
}

#[test]
fn a_pool_reconnects_to_a_restarted_server() {
    simulated(1, async |rig, world| {
        let address = serve_echo(&rig.server, rig.node(), rig.any_port);
        let callers =
            Callers::new(Endpoint::new(&rig.client, rig.user(), Mode::Secure), Service::Object);
        let call = async || ask(&callers.get(address).await?, 4).await;
        assert_eq!(call().await, Ok(4));
        let server = world.restart(&rig.server);
        assert!(call().await.is_err());
        assert_eq!(call().await, Err(Error::Refused));
        serve_echo(&server, rig.node(), address);
        assert_eq!(call().await, Ok(4));
    });
}
