//! Any bytes as a handshake, or as the requests that follow one.

use std::time::Duration;

use bytes::{Buf, Bytes};
use shoal_fuzz::Inputs;
use shoal_image::Access;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::rig::Command::{Disconnect, Flush, Read, Status, Trim, Write, Zero};
use crate::rig::{
    DISK, MIB, Rig, contexts, disk, export, option_bytes, request_bytes, simulate_seed,
};

const ROUNDS: usize = 1500;
const ROUNDS_PER_WORLD: usize = 500;
const PATIENCE: Duration = Duration::from_secs(600);
/// Before it hangs up, since the changes of a client that has gone may be dropped.
const STAY: Duration = Duration::from_secs(1);
const SNAPSHOT: &str = "data/disk@kept";
/// The low two bits of an input's first byte. With this one, the other bits are the client's flags.
const HANDSHAKE: u8 = 1;
const SIMPLE: u8 = 0;
const MODERN: u8 = 2;
const READ_ONLY: u8 = 3;

fn samples() -> Vec<Vec<u8>> {
    let requests = [
        request_bytes(1, (Write, 1, 4090, 16), &[9; 16]),
        request_bytes(2, (Read, 0, 4000, 200), &[]),
        request_bytes(3, (Zero, 2, 1, 9000), &[]),
        request_bytes(4, (Trim, 0, 4096, MIB - 4096), &[]),
        request_bytes(5, (Status, 8, 0, MIB), &[]),
        request_bytes(6, (Flush, 0, 0, 0), &[]),
        request_bytes(7, (Disconnect, 0, 0, 0), &[]),
    ];
    let modern = [
        option_bytes(8, &[]),
        option_bytes(10, &contexts(DISK, &["base:allocation"])),
        option_bytes(7, &export(DISK)),
        requests[4].clone(),
    ];
    let curious = [
        option_bytes(5, &[]),
        option_bytes(3, &[]),
        option_bytes(9, &contexts(DISK, &["base:"])),
        option_bytes(6, &export(SNAPSHOT)),
        option_bytes(2, &[]),
    ];
    let old = [option_bytes(1, DISK.as_bytes()), requests[1].clone()];
    let greet = |flags: u8, options: Vec<u8>| [vec![(flags << 2) | HANDSHAKE], options].concat();
    let mut all =
        vec![greet(3, modern.concat()), greet(3, curious.concat()), greet(1, old.concat())];
    all.extend([SIMPLE, MODERN, READ_ONLY].map(|way| [vec![way], requests.concat()].concat()));
    all.extend(requests[..5].iter().map(|request| [vec![MODERN], request.clone()].concat()));
    all
}

/// Returns what the gateway has sent, once it has hung up.
async fn play(rig: &Rig, first: u8, bytes: &[u8]) -> Vec<u8> {
    let peer = match first & 3 {
        HANDSHAKE => rig.connect((first >> 2).into()).await,
        SIMPLE => rig.simple(DISK).await,
        MODERN => rig.modern(DISK).await,
        _ => rig.modern(SNAPSHOT).await,
    };
    let ((mut from, mut to), mut replies) = (tokio::io::split(peer.socket), Vec::new());
    let send = async {
        drop(to.write_all(bytes).await);
        rig.world.sleep(STAY).await;
        drop(to.shutdown().await);
    };
    let both = async { tokio::join!(send, from.read_to_end(&mut replies)).1 };
    rig.host.timeout(PATIENCE, both).await.expect("the gateway hangs").unwrap();
    replies
}

/// Of a connection with structured replies. Its last may be cut short.
fn count_replies(mut bytes: &[u8]) -> usize {
    let mut count = 0;
    while let Some(mut header) = bytes.split_off(..16) {
        match header.get_u32() {
            0x67446698 => {}
            0x668e33ef => {
                let length = bytes.try_get_u32().unwrap_or(0) as usize;
                bytes = bytes.get(length..).unwrap_or_default();
            }
            magic => panic!("a reply begins with {magic:#x}"),
        }
        count += 1;
    }
    count
}

/// A small disk, since one input can ask for all of it thousands of times.
async fn furnish(rig: &Rig) {
    rig.images.remove(&disk()).await.unwrap();
    rig.images.create(&disk(), MIB).await.unwrap();
    let image = rig.images.open(&disk(), Access::Write).await.unwrap();
    image.write(0, Bytes::from(vec![5; 8192])).await.unwrap();
    image.create_snapshot("kept").await.unwrap();
    image.close().await.unwrap();
}

#[test]
fn no_bytes_make_the_gateway_fail_or_change_a_snapshot() {
    let mut inputs = Inputs::new(samples(), ROUNDS);
    while !inputs.is_over() {
        simulate_seed(0, None, async |rig| {
            furnish(&rig).await;
            let (mut writer, mut reader) = (rig.simple(DISK).await, rig.simple(SNAPSHOT).await);
            for sample in samples() {
                assert!(!play(&rig, sample[0], &sample[1..]).await.is_empty(), "{sample:?}");
            }
            for input in inputs.by_ref().take(ROUNDS_PER_WORLD) {
                let Some((&first, bytes)) = input.split_first() else { continue };
                let replies = play(&rig, first, bytes).await;
                if matches!(first & 3, MODERN | READ_ONLY) {
                    assert!(
                        count_replies(&replies) <= bytes.len() / 28,
                        "more replies than requests"
                    );
                }
                assert_eq!(reader.call((Read, 0, 4090, 16)).await, Ok(vec![5; 16]));
            }
            writer.call((Write, 0, 0, 512)).await.unwrap();
            rig.server.stop().await;
        });
    }
}
