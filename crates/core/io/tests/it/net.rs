//! Ports, lanes and streams.

use std::io::ErrorKind;
use std::path::PathBuf;

use shoal_io::{Address, Host};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::noise;

contract!(
    each_lane_of_a_port_gets_its_own_connections,
    a_large_stream_arrives_whole_and_then_ends,
    plain_listeners_share_a_port_in_turn,
);

pub fn any_port(lane: u16) -> Address {
    Address::new("127.0.0.1:0".parse().unwrap(), lane)
}

async fn each_lane_of_a_port_gets_its_own_connections(host: Host, _: PathBuf) {
    let net = host.net();
    let first = net.listen(any_port(0)).unwrap();
    let lane = |lane| Address::new(first.local_address().socket, lane);
    let second = net.listen(lane(300)).unwrap();
    assert_eq!(net.listen(lane(300)).unwrap_err().kind(), ErrorKind::AddrInUse);
    assert_eq!(net.listen_plain(lane(0).socket).unwrap_err().kind(), ErrorKind::AddrInUse);

    for (listener, byte) in [(&second, 2), (&first, 1)] {
        let mut client = net.connect(listener.local_address()).await.unwrap();
        client.write_u8(byte).await.unwrap();
        let mut server = listener.accept().await.unwrap();
        assert_eq!(server.read_u8().await.unwrap(), byte);
        assert_eq!(server.peer_address(), client.local_address());
    }
    assert!(net.connect(lane(5)).await.unwrap().read_u8().await.is_err());

    let address = second.local_address();
    drop((first, second));
    let error = net.connect(address).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConnectionRefused);
    assert!(error.to_string().contains(&address.to_string()), "{error}");
    net.listen(address).unwrap();
}

async fn a_large_stream_arrives_whole_and_then_ends(host: Host, _: PathBuf) {
    let (listener, data) = (host.net().listen(any_port(1)).unwrap(), noise(1, 3 << 20));
    let mut client = host.net().connect(listener.local_address()).await.unwrap();
    let mut sent = bytes::Buf::chain(data.slice(..1000), data.slice(1000..));
    let writer = host.spawn(async move {
        client.write_all_buf(&mut sent).await.unwrap();
        client.shutdown().await.unwrap();
        client.read_u8().await.unwrap()
    });
    let (mut server, mut received) = (listener.accept().await.unwrap(), Vec::new());
    server.read_to_end(&mut received).await.unwrap();
    assert!(received == data);
    server.write_u8(1).await.unwrap();
    assert_eq!(writer.await, 1);
}

async fn plain_listeners_share_a_port_in_turn(host: Host, _: PathBuf) {
    let first = host.net().listen_plain(any_port(0).socket).unwrap();
    let socket = first.local_address().socket;
    let second = host.net().listen_plain(socket).unwrap();
    for listener in [&first, &second, &first, &second] {
        let mut client = host.net().connect_plain(socket).await.unwrap();
        listener.accept().await.unwrap().write_u8(9).await.unwrap();
        assert_eq!(client.read_u8().await.unwrap(), 9);
    }
}

#[test]
fn an_address_reads_back_as_it_is_written() {
    for text in ["10.0.0.1:6800", "10.0.0.1:6800/3", "[::1]:1/65535"] {
        assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
    }
    for text in ["", "10.0.0.1", "10.0.0.1:1/", "10.0.0.1:1/65536"] {
        assert!(text.parse::<Address>().is_err());
    }
}
