use std::net::SocketAddr;
use std::time::Duration;

use shoal_io::sim::{self, World};
use shoal_io::{Address, Host};
use shoal_placement::{Candidacy, Epoch, FailureDomain, Policy, Uuid};
use shoal_wire::{Authority, BODY_BYTES_MAX, Credential, Endpoint, Identity, JoinSecret, Mode};
use shoal_wire::{HEAD_BYTES_MAX, Validity};

use super::{Incoming, Misplaced, Place};
use crate::{ADMIN, FOUNDER, Founding, Monitor, MonitorCount, Monitors, NodeSpec};

const VOLUME: &str = "/monitor";
const PATIENCE: Duration = Duration::from_secs(120);

#[test]
fn only_the_next_piece_of_the_same_transfer_is_joined() {
    let place = |transfer, offset| Place { transfer, offset, whole_bytes: 4 };
    let mut incoming = Incoming::default();
    incoming.add(place(1, 0), b"xy").unwrap();
    incoming.add(place(2, 0), b"ab").unwrap();
    assert_eq!(incoming.add(place(1, 2), b"zw"), Err(Misplaced));
    assert_eq!(incoming.add(place(2, 3), b"d"), Err(Misplaced));
    assert_eq!(incoming.add(place(2, 2), b"cde"), Err(Misplaced));
    assert_eq!(incoming.add(place(2, 2), b""), Err(Misplaced));
    assert_eq!(incoming.add(Place { whole_bytes: u64::MAX, ..place(3, 0) }, b"a"), Err(Misplaced));
    assert_eq!(incoming.wanted(), Some(place(2, 2)));
    incoming.add(place(2, 2), b"cd").unwrap();
    assert_eq!(incoming.into_whole().unwrap(), "abcd");
}

fn node(world: &World, number: u8) -> (Host, NodeSpec) {
    let name = format!("node-{number}");
    let host = world.host(&name);
    let spec = NodeSpec {
        uuid: Uuid([number; 16]),
        host: name.clone(),
        name,
        rack: "default".into(),
        address: SocketAddr::new(world.ip(&host), 6800),
        cluster_address: None,
        candidacy: Candidacy::Candidate,
        secret: JoinSecret([7; 32]),
    };
    (host, spec)
}

fn start(host: &Host, spec: &NodeSpec, credential: Credential, founder: Address) {
    let endpoint = Endpoint::new(host, credential, Mode::Crc);
    endpoint.listen(Address::new(spec.address, 0)).unwrap();
    let monitors = Monitors::new(host, &endpoint, [founder]);
    let run = async move {
        let host = endpoint.host();
        let volume = host.volume(VOLUME).await.unwrap();
        let Err(error) = Monitor::run(host, &endpoint, &volume, &monitors).await;
        tracing::info!("the monitor has ended: {error}");
    };
    host.spawn(run).detach();
}

#[test]
fn a_map_beyond_any_message_reaches_a_new_client_and_a_new_monitor() {
    sim::run(0, async |world| {
        // No command makes such names, but they are the cheapest way to a large map.
        let name_bytes = HEAD_BYTES_MAX.max(BODY_BYTES_MAX) / 20;
        let names = ('a'..='u').map(|letter| letter.to_string().repeat(name_bytes));
        let policy = Policy { maintenance: names.collect(), ..Policy::default() };
        let (host, spec) = node(&world, 1);
        let founder = Address::new(spec.address, 0);
        let founding = Founding {
            node: spec,
            monitors: MonitorCount::Three,
            failure_domain: FailureDomain::Osd,
            mode: Mode::Crc,
            cluster_network: None,
        };
        let authority = Authority::generate().unwrap();
        let issue = |identity| authority.issue(identity, Validity::Forever).unwrap();
        let volume = host.volume(VOLUME).await.unwrap();
        Monitor::found_with(&host, &volume, &authority, &founding, policy.clone()).await.unwrap();
        drop(volume);
        start(&host, &founding.node, issue(Identity::Node(FOUNDER.0)), founder);

        let client = world.host("client");
        let endpoint = Endpoint::new(&client, issue(Identity::Client(ADMIN.into())), Mode::Crc);
        let admin = Monitors::new(&client, &endpoint, [founder]).with_patience(PATIENCE);
        let map = admin.latest_map().await.unwrap();
        assert!(*map.policy() == policy);

        // Two, since voters grow to odd numbers only.
        for (host, spec) in [2, 3].map(|number| node(&world, number)) {
            start(&host, &spec, admin.join(&spec).await.unwrap().credential, founder);
        }
        // A monitor has a whole map to give only once it has had the leader's snapshot.
        let second = Address::new(node(&world, 2).1.address, 0);
        let serves = async {
            while !matches!(admin.skim_maps(second, Epoch(0)).await, Ok(None)) {
                client.sleep(Duration::from_millis(500)).await;
            }
        };
        assert!(client.timeout(PATIENCE, serves).await.is_ok(), "the new monitor has no state");
    });
}
