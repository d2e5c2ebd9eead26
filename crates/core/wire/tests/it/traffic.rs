//! Messages in bulk: order, alignment, batching, backpressure and closing.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use shoal_io::{BLOCK_BYTES, Host, Reactor, sim};
use shoal_wire::{
    Authority, BODY_BYTES_MAX, Endpoint, Error, HEAD_BYTES_MAX, Identity, Message, Mode,
    PIECES_MAX, QUEUE_BYTES_HIGH, QUEUE_BYTES_MAX, Receiver, Sender, Service, Validity,
};

use crate::rig::{MODES, Pair, ROUTES, Rig, Route, everywhere, message, simulated};

fn random_messages(random: &mut fastrand::Rng) -> Vec<Message> {
    let mut noise = vec![0; 400_000];
    random.fill(&mut noise);
    let noise = Bytes::from(noise);
    let bytes = |random: &mut fastrand::Rng| {
        let len = match random.u8(..20) {
            0 => random.usize(..300_000),
            1..4 => BLOCK_BYTES * random.usize(..12),
            4..6 => random.choice([1024, 16_384, 32_768]).unwrap() - 40 + random.usize(..80),
            6..8 => 0,
            _ => random.usize(..200),
        };
        noise.slice(random.usize(..100_000)..).slice(..len)
    };
    let message = |_| Message {
        kind: random.u16(..),
        id: random.u64(..),
        head: bytes(random),
        body: (0..random.choice([0, 1, 1, 2, 9]).unwrap()).map(|_| bytes(random)).collect(),
    };
    (0..40).map(message).collect()
}

/// Sends in bursts, and receives with frequent cancellation. Returns when each message arrived.
async fn check_way(host: &Host, sender: &Sender, receiver: &mut Receiver, seed: u64) -> Vec<u64> {
    let mut random = fastrand::Rng::with_seed(seed);
    let (messages, mut pauses) = (random_messages(&mut random), random.fork());
    let send = async {
        for message in &messages {
            sender.ready().await;
            sender.send(message.clone());
            if pauses.u8(..5) == 0 {
                host.sleep(Duration::from_micros(pauses.u64(..2000))).await;
            }
        }
    };
    let receive = async {
        let mut times = Vec::new();
        while let Some(expected) = messages.get(times.len()) {
            let patience = Duration::from_micros(random.u64(1..2000));
            if let Ok(received) = host.timeout(patience, receiver.recv()).await {
                assert!(received.unwrap() == *expected, "message {} differs", times.len());
                times.push(host.now().as_nanos());
            }
        }
        times
    };
    tokio::join!(biased; send, receive).1
}

async fn check_random_traffic(rig: &Rig, seed: u64) -> Vec<Vec<u64>> {
    let mut history = Vec::new();
    for route in ROUTES {
        let Pair { mut client, mut server, .. } = rig.pair(route).await;
        let up = check_way(&rig.client, &client.0, &mut server.1, 2 * seed);
        let down = check_way(&rig.client, &server.0, &mut client.1, 2 * seed + 1);
        history.extend(<[_; 2]>::from(tokio::join!(biased; up, down)));
    }
    history
}

#[test]
fn random_traffic_arrives_whole_and_in_order() {
    for seed in sim::seeds(10) {
        simulated(seed, async |rig, _| check_random_traffic(rig, seed).await);
    }
    everywhere(async |rig| drop(check_random_traffic(rig, 1).await));
}

#[test]
fn one_seed_gives_one_history_whatever_the_keys() {
    for seed in sim::seeds(3) {
        let history = || simulated(seed, async |rig, _| check_random_traffic(rig, seed).await);
        assert_eq!(history(), history());
    }
}

#[test]
fn the_largest_message_passes_and_a_larger_one_closes_the_connection() {
    everywhere(async |rig| {
        let piece = Bytes::from(vec![1; BODY_BYTES_MAX / PIECES_MAX]);
        let head = Bytes::from(vec![2; HEAD_BYTES_MAX]);
        let largest = Message { head, ..Message::default() }.with_body(vec![piece; PIECES_MAX]);
        for route in ROUTES {
            let Pair { client, mut server, .. } = rig.pair(route).await;
            client.0.send(largest.clone());
            assert!(server.1.recv().await.unwrap() == largest);
            client.0.send(message(1, &[0; PIECES_MAX + 1]));
            assert!(matches!(client.0.closed().await, Error::TooLarge { what: "pieces", .. }));
            assert!(server.1.recv().await.is_err());
        }
    });
}

#[test]
fn whole_blocks_and_large_pieces_arrive_aligned() {
    everywhere(async |rig| {
        for mode in MODES {
            let Pair { client, mut server, .. } = rig.pair(Route::Network(mode)).await;
            client.0.send(message(1, &[7, 4096, 12_288, 32_769, 4 << 20]));
            let body = server.1.recv().await.unwrap().body;
            assert!(body[1..].iter().all(|piece| piece.as_ptr().addr() % BLOCK_BYTES == 0));
        }
    });
}

#[test]
fn a_burst_fills_each_tls_record() {
    everywhere(async |rig| {
        let Pair { client, mut server, tap } = rig.pair(Route::Network(Mode::Secure)).await;
        tap.take();
        (0..32).for_each(|id| client.0.send(message(id, &[4096])));
        for id in 0..32 {
            assert_eq!(server.1.recv().await.unwrap().id, id);
        }
        let plain: usize = 32 * (24 + 4 + 12 + 4096);
        assert_eq!(tap.take().len(), plain + 22 * plain.div_ceil(16_384));
    });
}

#[test]
fn a_producer_waits_for_a_slow_reader_and_then_goes_on() {
    simulated(1, async |rig, _| {
        for route in ROUTES {
            let Pair { client, mut server, .. } = rig.pair(route).await;
            let mut sent = 0;
            while rig.client.timeout(Duration::from_secs(60), client.0.ready()).await.is_ok() {
                client.0.send(message(sent, &[1 << 20]));
                sent += 1;
                assert!(sent << 20 < 2 * QUEUE_BYTES_HIGH as u64, "{route:?} never pushes back");
            }
            let read = async {
                for id in 0..sent {
                    assert_eq!(server.1.recv().await.unwrap().id, id);
                }
            };
            tokio::join!(biased; client.0.ready(), read);
            assert!(!client.0.is_closed());
        }
    });
}

#[test]
fn a_deposit_is_kept_until_its_message_has_left() {
    simulated(1, async |rig, _| {
        for route in ROUTES {
            let Pair { mut client, server, .. } = rig.pair(route).await;
            let deposit = Arc::new(());
            (0..2).for_each(|id| server.0.send_holding(message(id, &[16 << 20]), deposit.clone()));
            for id in 0..2 {
                rig.server.sleep(Duration::from_secs(60)).await;
                assert_eq!(Arc::strong_count(&deposit), 3 - id as usize, "{route:?}");
                assert_eq!(client.1.recv().await.unwrap().id, id);
            }
            assert_eq!(Arc::strong_count(&deposit), 1);
        }
    });
}

#[test]
fn a_patient_sender_waits_for_a_slow_reader_and_drops_one_that_has_stopped() {
    const PATIENCE: Duration = Duration::from_secs(5);
    simulated(1, async |rig, _| {
        for mode in MODES {
            let Pair { mut client, server, .. } = rig.pair(Route::Network(mode)).await;
            let deposit = Arc::new(());
            server.0.set_patience(PATIENCE);
            (0..24).for_each(|id| server.0.send_holding(message(id, &[1 << 20]), deposit.clone()));
            for id in 0..8 {
                rig.client.sleep(PATIENCE / 2).await;
                assert_eq!(client.1.recv().await.unwrap().id, id);
            }
            assert!(!server.0.is_closed());
            rig.server.sleep(PATIENCE * 2).await;
            assert_eq!(server.0.closed().now_or_never(), Some(Error::Stalled));
            assert_eq!(Arc::strong_count(&deposit), 1);
        }
    });
}

#[test]
fn a_producer_that_never_waits_loses_the_connection_and_leaves_no_gap() {
    everywhere(async |rig| {
        let piece = Bytes::from(vec![0; 1 << 20]);
        for route in ROUTES {
            let Pair { client, mut server, .. } = rig.pair(route).await;
            for id in 0..(QUEUE_BYTES_MAX >> 20) as u64 {
                assert!(!client.0.is_closed());
                client.0.send(message(id, &[]).with_body([piece.clone()]));
            }
            assert_eq!(client.0.closed().await, Error::Overflow);
            client.0.send(message(9999, &[]));
            assert!(server.1.recv().await.is_err());
        }
    });
}

#[test]
fn what_was_sent_before_closing_arrives_even_with_input_unread() {
    everywhere(async |rig| {
        for route in ROUTES {
            let Pair { client: (sender, receiver), mut server, .. } = rig.pair(route).await;
            server.0.send(message(0, &[10_000]));
            (0..3).for_each(|id| sender.send(message(id, &[300_000])));
            drop(receiver);
            sender.send(message(3, &[]));
            for id in 0..3 {
                assert_eq!(server.1.recv().await.unwrap().id, id);
            }
            assert_eq!(server.1.recv().await, Err(Error::Closed));
            assert_eq!(server.0.closed().await, Error::Closed);
        }
    });
}

#[test]
fn closing_wakes_all_who_wait_on_the_connection() {
    simulated(1, async |rig, world| {
        for route in ROUTES {
            let Pair { client: (sender, mut receiver), server: _stalled, .. } =
                rig.pair(route).await;
            sender.send(message(0, &[QUEUE_BYTES_HIGH]));
            let (one, another) = (sender.clone(), sender.clone());
            let ready = rig.client.spawn(async move { one.ready().await });
            let closed = rig.client.spawn(async move { another.closed().await });
            let received = rig.client.spawn(async move { (receiver.recv().await, receiver) });
            world.sleep(Duration::from_secs(1)).await;
            assert!(!ready.is_finished() && !closed.is_finished() && !received.is_finished());
            sender.close();
            ready.await;
            assert_eq!((closed.await, received.await.0), (Error::Closed, Err(Error::Closed)));
        }
    });
}

#[test]
fn reactors_of_one_process_pass_messages_uncopied() {
    const COUNT: u64 = 20_000;
    let node = Authority::generate().unwrap().issue(Identity::Node(1), Validity::Forever).unwrap();
    let (reactor, credential) = (Reactor::start("echo").unwrap(), node.clone());
    let listening = reactor.run(move |host| async move {
        let endpoint = Endpoint::new(&host, credential, Mode::Secure);
        let mut acceptor = endpoint.accept(Service::Peer);
        let echo = async move {
            let (sender, mut receiver) = acceptor.next().await.split();
            while let Ok(message) = receiver.recv().await {
                sender.ready().await;
                sender.send(message);
            }
        };
        host.spawn(echo).detach();
        endpoint.listen("127.0.0.1:0/3".parse().unwrap()).unwrap()
    });
    shoal_io::block_on(async |host| {
        let endpoint = Endpoint::new(&host, node, Mode::Secure);
        let (sender, mut receiver) =
            endpoint.connect(listening.await, Service::Peer).await.unwrap().split();
        let piece = Bytes::from(vec![1; 1 << 20]);
        let send = async {
            for id in 0..COUNT {
                sender.ready().await;
                sender.send(message(id, &[]).with_body([piece.clone()]));
            }
        };
        let receive = async {
            for id in 0..COUNT {
                let echoed = receiver.recv().await.unwrap();
                assert_eq!((echoed.id, echoed.body[0].as_ptr()), (id, piece.as_ptr()));
            }
        };
        tokio::join!(biased; send, receive);
        assert!(receiver.recv().now_or_never().is_none());
        drop(reactor);
        assert_eq!(receiver.recv().await, Err(Error::Closed));
    });
}
