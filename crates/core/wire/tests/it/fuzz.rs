//! Any bytes at each step of a connection to a listening endpoint, as what a server answers, and as a
//! credential.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use shoal_fuzz::Inputs;
use shoal_io::{Address, crc32c};
use shoal_wire::{Acceptor, Body, Caller, Credential, Endpoint, Error, Message, Mode, Service};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::rig::{Rig, Server, message, simulated};
use crate::stock::{HELLO, Stock, WELCOME, frame, with_trailer};

// An input's first byte says what the rest stands for.
const HANDSHAKE: u8 = 0;
const GREETING: u8 = 1;
const SEALED_FRAMES: u8 = 2;
const PLAIN_FRAMES: u8 = 3;
const CREDENTIAL: u8 = 4;
const WELCOMING: u8 = 5;
const REPLIES: u8 = 6;
const FORMATS: u8 = 7;

/// Ends a hello that asks for [`Mode::Crc`].
const CRC: &[u8] = &[0x20, 1];
const HEADER_BYTES: usize = 24;
const INPUTS_PER_WORLD: usize = 200;

type Received = Rc<RefCell<Vec<Message>>>;

fn encode(message: &Message, mode: Mode) -> Vec<u8> {
    let mut bytes =
        [message.kind.to_le_bytes(), (message.body.len() as u16).to_le_bytes()].concat();
    bytes.extend((message.head.len() as u32).to_le_bytes());
    bytes.extend((message.body_len() as u32).to_le_bytes());
    bytes.extend(message.id.to_le_bytes());
    bytes.extend(crc32c(&bytes).to_le_bytes());
    bytes.extend(message.body.iter().flat_map(|piece| (piece.len() as u32).to_le_bytes()));
    bytes.extend_from_slice(&message.head);
    message.body.iter().for_each(|piece| bytes.extend_from_slice(piece));
    if mode == Mode::Crc { with_trailer(&bytes) } else { bytes }
}

/// Makes the checksums of the frames right, whatever their headers say.
fn repair(mut rest: &mut [u8], mode: Mode) {
    while rest.len() >= HEADER_BYTES {
        let sum = crc32c(&rest[..20]);
        rest[20..HEADER_BYTES].copy_from_slice(&sum.to_le_bytes());
        let number = |at: usize| u32::from_le_bytes(rest[at..at + 4].try_into().unwrap()) as usize;
        let len = HEADER_BYTES + 4 * (number(0) >> 16) + number(4) + number(8);
        let whole_len = if mode == Mode::Crc { len + 4 } else { len };
        let Some((whole, after)) = rest.split_at_mut_checked(whole_len) else { return };
        if mode == Mode::Crc {
            let repaired = with_trailer(&whole[..len]);
            whole.copy_from_slice(&repaired);
        }
        rest = after;
    }
}

async fn receive(mut acceptor: Acceptor, received: Received) {
    loop {
        let (_sender, mut receiver) = acceptor.next().await.split();
        while let Ok(message) = receiver.recv().await {
            received.borrow_mut().push(message);
        }
    }
}

/// Sends the bytes and no more, and waits until the other end has closed the connection.
async fn finish(rig: &Rig, mut stock: Stock, bytes: &[u8]) {
    let ending = async {
        let _ = stock.stream.write_all(bytes).await;
        let _ = stock.stream.shutdown().await;
        let _ = stock.stream.read_to_end(&mut Vec::new()).await;
    };
    rig.client.timeout(Duration::from_secs(60), ending).await.expect("the other end hangs up");
}

/// The records that carry `bytes`, after whatever else is due.
fn seal(stock: &mut Stock, bytes: &[u8]) -> Vec<u8> {
    let mut output = stock.take_output();
    for content in bytes.chunks(16 << 10) {
        stock.write(content);
        output.extend(stock.take_output());
    }
    output
}

/// After a good handshake, sends each of `sealed` in records of its own, and then `plain`.
async fn visit(rig: &Rig, address: Address, sealed: &[&[u8]], plain: &[u8]) {
    let mut client = Stock::client(rig, address, Some(rig.user())).await;
    while client.tls.is_handshaking() {
        client.flush().await;
        let mut input = [0; 1024];
        let count = client.stream.read(&mut input).await.unwrap();
        assert_ne!(count, 0, "the server no longer shakes hands");
        client.tls.read_tls(&mut &input[..count]).unwrap();
        client.tls.process_new_packets().unwrap();
    }
    let mut output = client.take_output();
    output.extend(sealed.iter().flat_map(|bytes| seal(&mut client, bytes)));
    output.extend_from_slice(plain);
    finish(rig, client, &output).await;
}

/// Whether all was delivered. Nothing is that was not sent.
async fn check_frames(
    rig: &Rig,
    address: Address,
    received: &Received,
    bytes: &[u8],
    mode: Mode,
) -> bool {
    let mut frames = bytes.to_vec();
    repair(&mut frames, mode);
    received.take();
    match mode {
        Mode::Secure => visit(rig, address, &[HELLO, &frames[..]], &[]).await,
        Mode::Crc => visit(rig, address, &[&[HELLO, CRC].concat()[..]], &frames).await,
    }
    let delivered: Vec<u8> = received.take().iter().flat_map(|it| encode(it, mode)).collect();
    assert!(frames.starts_with(&delivered));
    frames == delivered
}

/// Makes a call to a server that answers the hello with `hello`, and the request with any `replies`.
/// The outer error is that of connecting.
async fn call(
    rig: &Rig,
    hello: &[u8],
    replies: Option<&[u8]>,
) -> Result<Result<Message, Error>, Error> {
    let listener = rig.server.net().listen(rig.any_port).unwrap();
    let answering = async {
        let mut server = Stock::server(listener.accept().await.unwrap(), &rig.node());
        server.read(HELLO.len() + CRC.len()).await.unwrap();
        let mut output = seal(&mut server, hello);
        if let Some(replies) = replies {
            server.stream.write_all(&output).await.unwrap();
            server.read(HEADER_BYTES).await.unwrap();
            output = seal(&mut server, replies);
        }
        finish(rig, server, &output).await;
    };
    let calling = async {
        let endpoint = Endpoint::new(&rig.client, rig.user(), Mode::Crc);
        let connection = endpoint.connect(listener.local_address(), Service::Object).await?;
        let caller = Caller::new(&rig.client, connection);
        Ok::<_, Error>(caller.call(3, Bytes::new(), Body::new()).await)
    };
    let both = async { tokio::join!(biased; answering, calling).1 };
    rig.client.timeout(Duration::from_secs(600), both).await.expect("the call ends")
}

/// Whether the call was answered. Its reply is one that was sent, and bears its id.
async fn check_replies(rig: &Rig, bytes: &[u8]) -> bool {
    let mut frames = bytes.to_vec();
    repair(&mut frames, Mode::Secure);
    match call(rig, WELCOME, Some(&frames[..])).await.unwrap() {
        Ok(reply) => {
            let frame = encode(&reply, Mode::Secure);
            assert!(reply.id == 1 && frames.windows(frame.len()).any(|it| it == frame));
            true
        }
        Err(error) => matches!(error, Error::Rejected(_)),
    }
}

/// Whether it is one, in either form.
fn check_credential(bytes: &[u8]) -> bool {
    let from_pem = |_| Credential::from_pem(&String::from_utf8_lossy(bytes));
    let Ok(credential) = Credential::from_bytes(bytes).or_else(from_pem) else { return false };
    let again = Credential::from_bytes(&credential.to_bytes()).unwrap();
    assert_eq!(again.identity(), credential.identity());
    true
}

async fn samples(rig: &Rig) -> [Vec<u8>; 10] {
    let server = rig.serve(rig.node(), Mode::Crc);
    let messages = [message(1, &[4096]), message(2, &[]), message(3, &[5, 0, 3])];
    let frames = |mode| messages.iter().flat_map(|it| encode(it, mode)).collect::<Vec<u8>>();
    let samples = [
        (HANDSHAKE, Stock::client(rig, server.address, None).await.take_output()),
        (GREETING, [HELLO, CRC].concat()),
        (SEALED_FRAMES, frames(Mode::Secure)),
        (SEALED_FRAMES, [frame(1, 3), frame(2, 0)].concat()),
        (PLAIN_FRAMES, frames(Mode::Crc)),
        (CREDENTIAL, rig.user().to_bytes()),
        (CREDENTIAL, rig.node().to_pem().into_bytes()),
        (WELCOMING, [WELCOME, CRC].concat()),
        (REPLIES, [frame(2, 0), frame(1, 3)].concat()),
        (REPLIES, encode(&Message::rejection(1, "unknown"), Mode::Secure)),
    ];
    samples.map(|(format, bytes)| [vec![format], bytes].concat())
}

#[test]
fn any_bytes_end_only_their_own_connection_and_deliver_only_what_was_sent() {
    let samples = simulated(1, async |rig, _| samples(rig).await);
    let mut inputs = Inputs::new(samples.clone(), 700);
    while !inputs.is_over() {
        simulated(1, async |rig, _| {
            let Server { acceptor, address, .. } = rig.serve(rig.node(), Mode::Crc);
            let received = Received::default();
            let _receiving = rig.server.spawn(receive(acceptor, received.clone()));
            for input in inputs.by_ref().take(INPUTS_PER_WORLD) {
                let Some((format, bytes)) = input.split_first() else { continue };
                let is_taken = match format % FORMATS {
                    HANDSHAKE => {
                        finish(rig, Stock::client(rig, address, None).await, bytes).await;
                        assert!(received.borrow().is_empty());
                        continue;
                    }
                    GREETING => {
                        visit(rig, address, &[bytes], &[]).await;
                        received.take();
                        continue;
                    }
                    SEALED_FRAMES => {
                        check_frames(rig, address, &received, bytes, Mode::Secure).await
                    }
                    PLAIN_FRAMES => check_frames(rig, address, &received, bytes, Mode::Crc).await,
                    WELCOMING => call(rig, bytes, None).await.is_ok(),
                    REPLIES => check_replies(rig, bytes).await,
                    _ => check_credential(bytes),
                };
                assert!(is_taken || !samples.contains(&input));
            }
            assert!(check_frames(rig, address, &received, &frame(1, 9), Mode::Secure).await);
        });
    }
}
