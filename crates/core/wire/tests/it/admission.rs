//! Who gets a connection, and what the others are told.

use std::time::Duration;

use futures_util::FutureExt;
use rustls::AlertDescription;
use shoal_io::Address;
use shoal_wire::{
    Authority, CONNECT_TIMEOUT, Credential, Endpoint, Error, HANDSHAKES_MAX, Identity, Mode,
    Service, Validity, Versions,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::rig::{ROUTES, Rig, Route, everywhere, simulated};
use crate::stock::{HELLO, Stock};

/// On every route the client is told `words`, and the server's acceptor sees nothing.
async fn check_turned_away(rig: &Rig, server: Credential, client: Credential, words: &str) {
    for route in ROUTES {
        let mut server = rig.serve(server.clone(), route.mode());
        let (endpoint, address) = rig.approach(&server, client.clone(), route);
        let error = endpoint.connect(address, Service::Object).await.unwrap_err();
        assert!(
            matches!(&error, Error::NotAuthenticated(text) if text.contains(words)),
            "{route:?}: {error}"
        );
        assert!(server.acceptor.next().now_or_never().is_none());
    }
}

fn foreign() -> Credential {
    Authority::generate().unwrap().issue(Identity::Node(7), Validity::Forever).unwrap()
}

#[test]
fn each_end_learns_who_the_other_is() {
    everywhere(async |rig| {
        for route in ROUTES {
            let mut server = rig.serve(rig.node(), route.mode());
            assert_eq!(rig.connect(&server, route).await.peer(), &Identity::Node(7));
            assert_eq!(server.acceptor.next().await.peer(), &Identity::Client("admin".into()));
        }
    });
}

#[test]
fn a_server_of_another_cluster_is_refused() {
    everywhere(async |rig| check_turned_away(rig, foreign(), rig.user(), "same cluster").await);
}

#[test]
fn a_client_cannot_pose_as_a_server() {
    everywhere(async |rig| {
        check_turned_away(rig, rig.user(), rig.user(), "only a node may serve").await
    });
}

#[test]
fn an_expired_certificate_is_refused_at_either_end() {
    everywhere(async |rig| {
        let past = Validity::Until(rig.server.wall() - Duration::from_secs(86_400));
        let expired = rig.authority.issue(Identity::Node(1), past).unwrap();
        check_turned_away(rig, rig.node(), expired.clone(), "our certificate has expired").await;
        check_turned_away(rig, expired, rig.user(), "peer's certificate has expired").await;
    });
}

#[test]
fn a_join_token_expires_by_the_hosts_clock() {
    simulated(1, async |rig, world| {
        let server = rig.serve(rig.node(), Mode::Secure);
        let _monitor = server.endpoint.accept(Service::Monitor);
        let validity = Validity::lasting(&rig.server, Duration::from_secs(3600));
        let joiner = rig.authority.issue(Identity::Joiner, validity).unwrap();
        let endpoint = Endpoint::new(&rig.client, joiner, Mode::Secure);
        endpoint.connect(server.address, Service::Monitor).await.unwrap();
        world.sleep(Duration::from_secs(3602)).await;
        let error = endpoint.connect(server.address, Service::Monitor).await.unwrap_err();
        assert!(error.to_string().contains("expired"), "{error}");
    });
}

#[test]
fn a_client_with_no_certificate_or_a_foreign_one_is_refused() {
    everywhere(async |rig| {
        let mut server = rig.serve(rig.node(), Mode::Secure);
        let cases = [
            (None, AlertDescription::CertificateRequired),
            (Some(foreign()), AlertDescription::UnknownCA),
        ];
        for (credential, alert) in cases {
            let mut client = Stock::client(rig, server.address, credential).await;
            client.write(HELLO);
            assert_eq!(client.read(1).await, Err(rustls::Error::AlertReceived(alert)));
        }
        assert!(server.acceptor.next().now_or_never().is_none());
    });
}

#[test]
fn each_role_reaches_only_its_services() {
    use Service::*;
    simulated(1, async |rig, _| {
        let all = [Monitor, Raft, Object, Peer, Heartbeat, Recovery, Bench];
        let joiner = rig.authority.issue(Identity::Joiner, Validity::Forever).unwrap();
        let roles =
            [(rig.node(), &all[..]), (rig.user(), &[Monitor, Object, Bench]), (joiner, &[Monitor])];
        let server = rig.serve(rig.node(), Mode::Crc);
        let _acceptors = all.map(|service| server.endpoint.accept(service));
        for (credential, allowed) in roles {
            for (route, service) in
                ROUTES.into_iter().flat_map(|route| all.map(|service| (route, service)))
            {
                let (endpoint, address) = rig.approach(&server, credential.clone(), route);
                match endpoint.connect(address, service).await {
                    Ok(_) => assert!(allowed.contains(&service)),
                    Err(Error::NotAuthenticated(_)) => assert!(!allowed.contains(&service)),
                    Err(error) => panic!("{error}"),
                }
            }
        }
    });
}

#[test]
fn a_service_that_is_not_offered_is_refused_by_name() {
    everywhere(async |rig| {
        let server = rig.serve(rig.node(), Mode::Crc);
        drop(server.endpoint.accept(Service::Raft));
        for route in ROUTES {
            let (endpoint, address) = rig.approach(&server, rig.node(), route);
            for service in [Service::Monitor, Service::Raft] {
                assert_eq!(
                    endpoint.connect(address, service).await.unwrap_err(),
                    Error::NotServed(service)
                );
            }
        }
    });
}

#[test]
fn a_server_tells_a_newer_client_its_versions() {
    everywhere(async |rig| {
        let server = rig.serve(rig.node(), Mode::Secure);
        // A range that overlaps ours is accepted, unknown fields and all; one that does not is not.
        for (min, verdict) in [(1, 1), (5, 2)] {
            let mut client = Stock::client(rig, server.address, Some(rig.user())).await;
            client.write(&[1, 0x08, min, 0x10, 9, 0x18, 3, 0x78, 1]);
            assert_eq!(client.read(7).await.unwrap(), [1, 0x08, 1, 0x10, 1, 0x28, verdict]);
        }
    });
}

#[test]
fn a_client_names_both_ranges_when_they_do_not_meet() {
    everywhere(async |rig| {
        let listener = rig.server.net().listen(rig.any_port).unwrap();
        let newer = async {
            let mut server = Stock::server(listener.accept().await.unwrap(), &rig.node());
            assert_eq!(server.read(HELLO.len()).await.unwrap(), HELLO);
            server.write(&[1, 0x08, 5, 0x10, 9, 0x28, 2]);
            server.flush().await;
            server
        };
        let endpoint = Endpoint::new(&rig.client, rig.user(), Mode::Secure);
        let (_server, made) = tokio::join!(biased; newer, endpoint.connect(listener.local_address(), Service::Object));
        let (ours, theirs) = (Versions { min: 1, max: 1 }, Versions { min: 5, max: 9 });
        assert_eq!(made.unwrap_err(), Error::Version { ours, theirs });
    });
}

#[test]
fn refusal_and_silence_are_told_apart() {
    simulated(1, async |rig, world| {
        let endpoint = Endpoint::new(&rig.client, rig.user(), Mode::Secure);
        let connect =
            async |address: Address| endpoint.connect(address, Service::Object).await.unwrap_err();
        let address = rig.serve(rig.node(), Mode::Secure).address;
        // The dropped server frees its port when its tasks next get a turn.
        world.sleep(Duration::from_secs(1)).await;
        assert_eq!(connect(address).await, Error::Refused);
        let mute = rig.server.net().listen(rig.any_port).unwrap();
        assert_eq!(connect(mute.local_address()).await, Error::TimedOut);
        world.partition(&rig.client, &rig.server);
        assert_eq!(connect(address).await, Error::TimedOut);
    });
}

#[test]
fn garbage_in_place_of_a_handshake_harms_nobody_else() {
    everywhere(async |rig| {
        let server = rig.serve(rig.node(), Mode::Secure);
        let garbage: [&[u8]; 4] = [
            b"GET / HTTP/1.1\r\n\r\n",
            &[22, 3, 3, 255, 255],
            &[22, 3, 3, 0, 4, 1, 0, 0, 0],
            &[23, 3, 3, 0, 0],
        ];
        for bytes in garbage {
            let mut stream = rig.client.net().connect(server.address).await.unwrap();
            stream.write_all(bytes).await.unwrap();
            assert!(stream.read_to_end(&mut Vec::new()).await.unwrap() <= 7, "an alert at most");
        }
        rig.connect(&server, Route::Network(Mode::Secure)).await;
    });
}

#[test]
fn handshakes_are_bounded_in_number_and_time() {
    simulated(1, async |rig, world| {
        let server = rig.serve(rig.node(), Mode::Secure);
        let streams = (0..=HANDSHAKES_MAX).map(|_| async {
            let mut stream = rig.client.net().connect(server.address).await.unwrap();
            assert_eq!(stream.read(&mut [0]).await.unwrap(), 0);
            world.elapsed().as_secs() / CONNECT_TIMEOUT.as_secs()
        });
        let mut rounds = futures_util::future::join_all(streams).await;
        rounds.sort();
        assert_eq!(rounds, [vec![1; HANDSHAKES_MAX], vec![2]].concat());
        rig.connect(&server, Route::Network(Mode::Secure)).await;
    });
}
