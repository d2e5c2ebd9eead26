//! The bytes on the stream: as documented, and damaged.

use shoal_wire::{BODY_BYTES_MAX, Endpoint, Error, HEAD_BYTES_MAX, Mode, PIECES_MAX, Service};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::rig::{MODES, Pair, Route, everywhere, message, simulated};
use crate::stock::{HELLO, Stock, WELCOME, frame, header, with_trailer};

#[test]
fn stock_tls_reads_and_writes_our_records_across_key_updates() {
    everywhere(async |rig| {
        let mut server = rig.serve(rig.node(), Mode::Secure);
        let mut client = Stock::client(rig, server.address, Some(rig.user())).await;
        client.write(HELLO);
        assert_eq!(client.read(WELCOME.len()).await.unwrap(), WELCOME);
        let (sender, mut receiver) = server.acceptor.next().await.split();
        for (id, len) in (1..).zip([0, 5, 16_344, 16_345, 40_000]) {
            client.tls.refresh_traffic_keys().unwrap();
            client.write(&frame(id, len));
            let ((), received) = tokio::join!(biased; client.flush(), receiver.recv());
            assert_eq!(received, Ok(message(id, &[len as usize])));
            sender.send(received.unwrap());
            assert_eq!(client.read(frame(id, len).len()).await.unwrap(), frame(id, len));
        }
    });
}

#[test]
fn plain_text_that_arrives_with_the_hello_is_not_lost() {
    everywhere(async |rig| {
        let listener = rig.server.net().listen(rig.any_port).unwrap();
        let bytes = with_trailer(&frame(1, 100));
        let eager = async {
            let mut server = Stock::server(listener.accept().await.unwrap(), &rig.node());
            assert_eq!(server.read(HELLO.len() + 2).await.unwrap(), [HELLO, &[0x20, 1]].concat());
            server.write(&[WELCOME, &[0x20, 1]].concat());
            let output = [server.take_output(), bytes.clone()].concat();
            server.stream.write_all(&output).await.unwrap();
            server.stream
        };
        let endpoint = Endpoint::new(&rig.client, rig.user(), Mode::Crc);
        let (mut stream, made) = tokio::join!(biased; eager, endpoint.connect(listener.local_address(), Service::Object));
        let (sender, mut receiver) = made.unwrap().split();
        assert_eq!(receiver.recv().await, Ok(message(1, &[100])));
        sender.send(message(1, &[100]));
        let mut echoed = vec![0; bytes.len()];
        stream.read_exact(&mut echoed).await.unwrap();
        assert_eq!(echoed, bytes);
    });
}

#[test]
fn plain_text_shows_only_when_both_ends_chose_it() {
    everywhere(async |rig| {
        for modes in MODES.into_iter().flat_map(|server| MODES.map(|client| (server, client))) {
            let mut server = rig.serve(rig.node(), modes.0);
            let (sender, _receiver) = rig.connect(&server, Route::Network(modes.1)).await.split();
            sender.send(message(b'x'.into(), &[5000]));
            server.acceptor.next().await.split().1.recv().await.unwrap();
            let seen = server.tap.take();
            let shows = |text: &[u8]| seen.windows(text.len()).any(|window| window == text);
            assert_eq!(
                [shows(b"a plain head"), shows(b"xxxxxxxx")],
                [modes == (Mode::Crc, Mode::Crc); 2]
            );
            assert!(!shows(b"client:admin"));
        }
    });
}

/// Flips one bit of the second message, which must be an error and end the connection.
async fn check_flip(Pair { mut client, mut server, tap }: Pair, lengths: &[usize], bit: usize) {
    client.0.send(message(1, lengths));
    assert_eq!(server.1.recv().await, Ok(message(1, lengths)));
    tap.flip(bit);
    client.0.send(message(2, lengths));
    // A damaged record length waits for more bytes.
    client.0.send(message(3, &[20_000]));
    let error = server.1.recv().await.unwrap_err();
    assert!(matches!(error, Error::Malformed(_)), "bit {bit}: {error}");
    assert_eq!(server.1.recv().await, Err(error));
    assert!(server.0.is_closed() && client.1.recv().await.is_err());
}

#[test]
fn a_flipped_bit_in_any_byte_of_a_frame_is_an_error() {
    simulated(1, async |rig, _| {
        for (mode, byte) in MODES.into_iter().flat_map(|mode| (0..56).map(move |byte| (mode, byte)))
        {
            check_flip(rig.pair(Route::Network(mode)).await, &[5, 3], byte * 8 + byte % 8).await;
        }
    });
}

#[test]
fn a_flipped_bit_in_bulk_data_is_an_error() {
    everywhere(async |rig| {
        for (mode, byte) in MODES.into_iter().flat_map(|mode| [(mode, 2000), (mode, 200_000)]) {
            check_flip(rig.pair(Route::Network(mode)).await, &[4096, 300_000], byte * 8).await;
        }
    });
}

#[test]
fn a_bad_frame_ends_its_own_connection_and_says_why() {
    everywhere(async |rig| {
        let mut server = rig.serve(rig.node(), Mode::Secure);
        let (bystander, _open) = rig.connect(&server, Route::Network(Mode::Secure)).await.split();
        let (_, mut from_bystander) = server.acceptor.next().await.split();
        let cases = [
            (header(1, 0, HEAD_BYTES_MAX as u32 + 1, 0), "bytes of head, and the limit"),
            (header(1, 1, 0, BODY_BYTES_MAX as u32 + 1), "bytes of body, and the limit"),
            (header(1, PIECES_MAX as u16 + 1, 0, 0), "pieces, and the limit"),
            (header(1, 0, 0, 9), "pieces of 0 bytes in a body of 9"),
            (
                [header(1, 2, 0, 1), vec![255, 255, 255, 255, 2, 0, 0, 0]].concat(),
                "pieces of 4294967297",
            ),
            (vec![0; 24], "header fails its checksum"),
            (frame(1, 100)[..80].to_vec(), "connection closed"),
        ];
        for (bytes, words) in cases {
            let mut client = Stock::client(rig, server.address, Some(rig.user())).await;
            client.write(HELLO);
            client.read(WELCOME.len()).await.unwrap();
            client.write(&bytes);
            client.flush().await;
            client.stream.shutdown().await.unwrap();
            let error = server.acceptor.next().await.split().1.recv().await.unwrap_err();
            assert!(error.to_string().contains(words), "{error}");
        }
        bystander.send(message(1, &[]));
        assert_eq!(from_bystander.recv().await, Ok(message(1, &[])));
    });
}
