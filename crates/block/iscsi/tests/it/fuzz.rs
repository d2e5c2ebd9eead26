//! Any bytes as a login, as the requests of a session, as stored values, or as another gateway's order.

use std::time::Duration;

use bytes::{Buf, Bytes};
use shoal_client::Transaction;
use shoal_fuzz::Inputs;
use shoal_image::Spec;
use shoal_io::crc32c;
use shoal_iscsi::{Admission, Credential, Reach};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::formats::catalog;
use crate::peer::{Peer, text};
use crate::rig::{Gateway, Rig, TARGET, disk, simulate_seed};
use crate::samples::{ORDER_FIELDS, RECORD_FIELDS, TARGET_FIELDS, guess, logins, requests};

const ROUNDS: usize = 2000;
const ROUNDS_PER_WORLD: usize = 500;
const PATIENCE: Duration = Duration::from_secs(3600);
/// One input can ask for 32 MiB a thousand times.
const REPLY_BYTES_MAX: u64 = 8 << 20;

/// The low three bits of an input's first byte. The next three choose the pause after each PDU.
const CHAP: u8 = 0;
const LOGIN: u8 = 1;
const SESSION: u8 = 2;
const SHORT_BURSTS: u8 = 3;
const STORED_TARGET: u8 = 4;
const STORED_RECORD: u8 = 5;
const ORDER: u8 = 6;
const DIGESTS: u8 = 7;
/// In the first byte, with [`DIGESTS`]: none are added, so the input's own bytes are read as them.
const UNSEALED: u8 = 1 << 6;

/// It demands CHAP.
const GUARDED: &str = "iqn.test:guarded";
/// It admits an address that no input comes from.
const CALM: &str = "iqn.test:calm";
/// Its values in the catalog are the ones that get damaged.
const STORED: &str = "iqn.test:stored";

fn samples() -> Vec<Vec<u8>> {
    let lead = |first: u8, rest: &[u8]| [&[first][..], rest].concat();
    let mut all = Vec::from_iter(logins().map(|login| lead((7 << 3) | LOGIN, &login)));
    for (place, request) in (0_u8..).zip(requests()) {
        all.extend([SESSION, SHORT_BURSTS].map(|way| lead(((place % 8) << 3) | way, &request)));
        if place % 3 == 1 {
            all.push(lead(DIGESTS, &request));
        }
    }
    let stored =
        [(STORED_TARGET, TARGET_FIELDS), (STORED_RECORD, RECORD_FIELDS), (ORDER, ORDER_FIELDS)];
    all.extend(stored.map(|(way, fields)| lead(way, fields)));
    all.push(lead(UNSEALED | DIGESTS, &requests()[1]));
    all.push(lead(CHAP, &guess()));
    all
}

fn names(target: &str) -> String {
    format!("InitiatorName=iqn.test:wild TargetName={target}")
}

fn image(target: &str) -> Spec {
    format!("data/{target}").parse().unwrap()
}

/// Takes the next PDU, or what there is of it.
fn next_pdu<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let lengths = bytes.get(4..8).map_or(0, |mut word| word.get_u32()) as usize;
    let length = 48 + 4 * (lengths >> 24) + (lengths & 0xff_ffff).next_multiple_of(4);
    let length = length.min(bytes.len());
    bytes.split_off(..length).filter(|pdu| !pdu.is_empty())
}

/// With a digest after the header and its extensions, and one after any data.
fn with_digests(pdu: &[u8]) -> Vec<u8> {
    let header_bytes = 48 + 4 * usize::from(pdu.get(4).copied().unwrap_or(0));
    let parts = <[&[u8]; 2]>::from(pdu.split_at(header_bytes.min(pdu.len())));
    let parts = parts.into_iter().filter(|part| !part.is_empty());
    parts.flat_map(|part| [part, &crc32c(part).to_le_bytes()[..]].concat()).collect()
}

/// Command numbers count from the peer's. Returns what the gateway has sent, once it has hung up.
async fn converse(rig: &Rig, mut peer: Peer, mut bytes: &[u8], pause: Duration) -> Vec<u8> {
    while let Some(pdu) = next_pdu(&mut bytes) {
        let (mut pdu, mut number) = (pdu.to_vec(), pdu.get(24..28).unwrap_or_default());
        if let Ok(number) = number.try_get_u32() {
            pdu[24..28].copy_from_slice(&number.wrapping_add(peer.number).to_be_bytes());
        }
        if peer.keys.get("HeaderDigest").is_some_and(|it| it == "CRC32C") {
            pdu = with_digests(&pdu);
        }
        drop(peer.socket.write_all(&pdu).await);
        rig.world.sleep(pause).await;
    }
    drop(peer.socket.shutdown().await);
    let mut replies = Vec::new();
    peer.socket.take(REPLY_BYTES_MAX).read_to_end(&mut replies).await.unwrap();
    replies
}

/// Uses all that is stored of a target, as far as the gateway allows.
async fn visit(mut peer: Peer) {
    peer.send(&peer.login_pdu(0x87, &text(&names(STORED)))).await;
    if peer.receive().await.is_none_or(|reply| reply.word(36) != 0) {
        return;
    }
    peer.attentions().await;
    let reports = (0..4).map(|action| vec![0x5e, action, 0, 0, 0, 0, 0, 0xff, 0, 0]);
    let others = [vec![0xa0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0, 0, 0], vec![0x12, 1, 0x83, 0xff, 0, 0]];
    for cdb in reports.chain(others) {
        drop(peer.call(&cdb, &[], 0xff00).await);
    }
    let _outcomes = (
        peer.reserve(6, 0, [0, 7]).await,
        peer.reserve(5, 1, [7, u64::from_le_bytes(*b"key key ")]).await,
        peer.write(1, 1).await,
    );
}

/// `fields` go after a good value, whose own they override or add to, so that its ids stay good.
async fn damage(rig: &Rig, key: String, fields: &[u8]) {
    let (objects, _) = catalog(rig, &image(STORED)).await;
    let old = objects.pair("catalog", key.clone()).await.unwrap().unwrap();
    let change = Transaction::new().set_pair(key.clone(), [&old[..], fields].concat());
    // It may be too long for a pair.
    if objects.transact("catalog", change).await.is_err() {
        return;
    }
    // A gateway of its own, so that none remembers the value.
    let gateway = Gateway::new(rig.gateways[1].host.clone(), &rig.model, Reach::Loopback);
    drop(rig.catalog.list().await);
    visit(gateway.connect()).await;
    gateway.server.stop().await;
    objects.transact("catalog", Transaction::new().set_pair(key, old)).await.unwrap();
}

async fn play(rig: &Rig, first: u8, bytes: &[u8]) {
    let (gateway, pause) = (&rig.gateways[0], Duration::from_millis(1 << ((first >> 3) & 7)));
    match first & 7 {
        LOGIN => drop(converse(rig, gateway.connect(), bytes, pause).await),
        CHAP => {
            let mut peer = gateway.connect();
            peer.login_step(0x00, &text(&(names(GUARDED) + " AuthMethod=CHAP"))).await.unwrap();
            let mut replies = &converse(rig, peer, bytes, pause).await[..];
            while let Some(reply) = next_pdu(&mut replies) {
                assert_eq!((reply[0], reply[1] & 0x80), (0x23, 0), "a login has got past CHAP");
            }
        }
        STORED_TARGET => damage(rig, format!("t{STORED}"), bytes).await,
        STORED_RECORD => damage(rig, catalog(rig, &image(STORED)).await.1, bytes).await,
        way => {
            let terms = match way {
                SHORT_BURSTS => " FirstBurstLength=512",
                DIGESTS => " FirstBurstLength=512 HeaderDigest=CRC32C DataDigest=CRC32C",
                _ => "",
            };
            let mut peer = gateway.connect();
            peer.log_in(&(names(TARGET) + terms)).await.unwrap();
            // The last round's reset may add one.
            assert_eq!(peer.attentions().await[0], 0x2900);
            if way == ORDER {
                let (objects, key) = catalog(rig, &disk()).await;
                let order = Bytes::copy_from_slice(bytes);
                drop(objects.notify(key, order, Duration::from_secs(5)).await);
                peer.attentions().await;
            } else {
                if first & UNSEALED != 0 {
                    peer.keys.remove("HeaderDigest");
                }
                converse(rig, peer, bytes, pause).await;
            }
        }
    }
}

#[test]
fn no_bytes_make_the_gateway_fail_or_pass_chap_or_touch_another_target() {
    let mut inputs = Inputs::new(samples(), ROUNDS);
    while !inputs.is_over() {
        simulate_seed(0, async |rig| {
            let chap = Some(Credential::new("ann".into(), "a long secret".into()).unwrap());
            for (name, admission) in [
                (GUARDED, Admission { chap, ..Admission::default() }),
                (CALM, Admission { networks: vec!["127.0.0.2".into()], ..Admission::default() }),
                (STORED, Admission::default()),
            ] {
                rig.images.create(&image(name), 4096).await.unwrap();
                rig.catalog.add(name, &[image(name)], admission).await.unwrap();
            }
            let gateway = &rig.gateways[0];
            let mut calm = gateway.connect_from("127.0.0.2");
            calm.log_in(&names(CALM)).await.unwrap();
            calm.attentions().await;
            for input in inputs.by_ref().take(ROUNDS_PER_WORLD) {
                let Some((&first, bytes)) = input.split_first() else { continue };
                let played = gateway.host.timeout(PATIENCE, play(&rig, first, bytes)).await;
                played.expect("the gateway hangs");
                assert_eq!(calm.read(1).await, Ok(0));
            }
            gateway.server.stop().await;
        });
    }
}

mod kept {
    use super::*;
    use crate::peer::Pdu;

    #[test]
    fn a_pdu_is_answered_with_the_digests_that_the_target_adds_and_not_without() {
        simulate_seed(0, async |rig| {
            let ping = Pdu::new(0x40, 0x80, b"ping").with_word(16, 1).with_word(20, u32::MAX);
            let bare = [&ping.header[..], &ping.data[..]].concat();
            for (bytes, is_answered) in [(with_digests(&bare), true), (bare.repeat(2), false)] {
                let mut peer = rig.gateways[0].connect();
                let keys = names(TARGET) + " HeaderDigest=CRC32C DataDigest=CRC32C";
                peer.log_in(&keys).await.unwrap();
                peer.socket.write_all(&bytes).await.unwrap();
                assert_eq!(peer.receive().await.is_some(), is_answered);
            }
        });
    }
}
