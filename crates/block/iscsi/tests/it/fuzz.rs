//! Good logins and requests, damaged at random. `SHOAL_FUZZ_ROUNDS` says how many.

use std::time::Duration;

use fastrand::Rng;
use shoal_iscsi::{Admission, Credential};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::peer::{Pdu, Peer, cdb, text};
use crate::rig::{BLOCKS, Rig, TARGET, simulate_seed};

const ROUNDS: u64 = 4000;
const ROUNDS_PER_SEED: u64 = 500;
const WORDS: [u32; 9] = [0, 1, 511, 513, 1 << 18, 0xff_ffff, 1 << 31, u32::MAX, BLOCKS as u32];
const GUARDED: &str = "iqn.test:guarded";

fn logins(peer: &Peer, random: &mut Rng) -> Vec<Pdu> {
    let names = |target| format!("InitiatorName=iqn.test:wild TargetName={target}");
    let terms = "HeaderDigest=None,CRC32C MaxBurstLength=0x200 FirstBurstLength=512 \
                 MaxRecvDataSegmentLength=512 ImmediateData=Yes DefaultTime2Wait=2";
    let steps = match random.u8(..3) {
        0 => vec![(0x81, names(TARGET) + " AuthMethod=None"), (0x87, terms.into())],
        1 => vec![(0x44, "InitiatorName=iqn.a".into()), (0x87, "SessionType=Discovery".into())],
        _ => vec![
            (0x00, names(GUARDED) + " AuthMethod=CHAP"),
            (0x00, "CHAP_A=7,5".into()),
            (0x83, "CHAP_N=ann CHAP_R=0x123 CHAP_I=1 CHAP_C=0bAQID".into()),
        ],
    };
    steps.into_iter().map(|(flags, keys)| peer.login_pdu(flags, &text(&keys))).collect()
}

fn requests(peer: &mut Peer, random: &mut Rng) -> Vec<Pdu> {
    let ten = |code, second, third, length| vec![code, second, third, 0, 0, 0, 0, 0, length, 0];
    let unmapping = [&[0, 22, 0, 16][..], &[0; 11], &[8, 0, 0, 0, 8], &[0; 4]].concat();
    let modes = vec![0, 0, 0, 0, 0x0a, 10, 0x22, 0x10, 0, 0x40, 0, 0, 0xff, 0xff, 0, 0];
    let keys = [7_u64, 7, 0].map(u64::to_be_bytes).concat();
    let commands = [
        (cdb(0x88, 0, 1, 4), vec![], 2048),
        (cdb(0x8a, 0, 1, 2), vec![1; 1024], 0),
        (cdb(0x8a, 0, 1, 1), vec![1; 512], 0),
        (cdb(0x8b, 0, 1, 1), vec![1; 512], 0),
        (cdb(0x8e, 2, 1, 1), vec![1; 512], 0),
        (cdb(0x8f, 6, 1, 3), vec![0; 512], 0),
        (cdb(0x89, 0, 1, 1), vec![0; 1024], 0),
        (cdb(0x93, 8, 1, 9), vec![0; 512], 0),
        (cdb(0x9e, 0x12, 1, 64), vec![], 64),
        (vec![0x08, 0, 0, 1, 1, 0], vec![], 512),
        (vec![0x12, 1, 0x83, 0, 255, 0], vec![], 255),
        (vec![0x15, 0x10, 0, 0, 16, 0], modes, 0),
        (vec![0x16, 0, 0, 0, 0, 0], vec![], 0),
        (vec![0xa3, 0x0c, 0x82, 0x9e, 0, 0x10, 0, 0, 1, 0, 0, 0], vec![], 256),
        (ten(0x42, 0, 0, 24), unmapping, 0),
        (ten(0x5a, 0x10, 0x3f, 255), vec![], 255),
        (ten(0x5e, 3, 0, 255), vec![], 255),
        (ten(0x5f, random.u8(..7), 1, 24), keys, 0),
        (ten(random.u8(..), random.u8(..), 0, 16), vec![], 16),
    ];
    let (cdb, out, room) = &commands[random.usize(..commands.len())];
    let command = peer.command_pdu(cdb, out, *room);
    if out.len() > command.data.len() {
        let data = Pdu::new(0x05, 0x80, &out[512..]).with(16, &command.header[16..20]);
        return vec![command, data.with_word(40, 512)];
    }
    let other = match random.u8(..4) {
        0 => Pdu::new(0x00, 0x80, b"ping"),
        1 => Pdu::new(0x02, 0x80 | random.u8(1..7), &[]).with_word(20, command.word(16)),
        2 => Pdu::new(0x04, 0x80, &text("SendTargets=All")).with_word(20, u32::MAX),
        _ => Pdu::new(0x06, 0x80, &[]),
    };
    vec![command, peer.numbered(other)]
}

fn damage(bytes: &mut Vec<u8>, random: &mut Rng) {
    for _ in 0..random.usize(1..4) {
        // Half of it strikes the command block, or what follows it.
        let end = if random.bool() { bytes.len() } else { bytes.len().min(72) };
        let at = random.usize(if end == 72 { 32 } else { 0 }..end);
        match random.u8(..12) {
            0 => drop(bytes.splice(
                at..at,
                random.choice([&b"="[..], b"\0", b",", b"\xc3\xa9"]).unwrap().to_vec(),
            )),
            1 => bytes.truncate(at.max(1)),
            2..=4 => {
                let word = random.choice(WORDS).unwrap().to_be_bytes();
                bytes[at & !1..].iter_mut().zip(word).for_each(|(byte, new)| *byte = new);
            }
            5..=7 => bytes[at] = random.u8(..),
            _ => bytes[at] ^= 1 << random.u8(..8),
        }
    }
}

/// Returns what the gateway has sent, once it has hung up.
async fn play(rig: &Rig, mut peer: Peer, pdus: &[Pdu], random: &mut Rng) -> Vec<u8> {
    let victim = random.usize(..pdus.len()).min(random.usize(..=pdus.len()));
    for (place, pdu) in pdus.iter().enumerate() {
        let mut bytes = peer.encode(pdu);
        if place == victim {
            damage(&mut bytes, random);
        }
        drop(peer.socket.write_all(&bytes).await);
        rig.world.sleep(Duration::from_millis(1 << random.u8(..8))).await;
    }
    drop(peer.socket.shutdown().await);
    let mut replies = Vec::new();
    peer.socket.read_to_end(&mut replies).await.unwrap();
    replies
}

#[test]
fn no_damaged_pdu_makes_the_gateway_fail_or_passes_chap_or_touches_another_target() {
    let rounds = std::env::var("SHOAL_FUZZ_ROUNDS").map_or(ROUNDS, |text| text.parse().unwrap());
    for seed in 0..rounds.div_ceil(ROUNDS_PER_SEED) {
        simulate_seed(seed, async |rig| {
            let (mut random, gateway) = (Rng::with_seed(seed), &rig.gateways[0]);
            let chap = Some(Credential::new("ann".into(), "a long secret".into()).unwrap());
            let guarded = Admission { chap, ..Admission::default() };
            for (name, admission) in [(GUARDED, guarded), ("iqn.test:calm", Admission::default())] {
                let spec = format!("data/{name}").parse().unwrap();
                rig.images.create(&spec, 4096).await.unwrap();
                rig.catalog.add(name, &[spec], admission).await.unwrap();
            }
            let mut calm = gateway.connect();
            calm.log_in("InitiatorName=iqn.test:wild TargetName=iqn.test:calm").await.unwrap();
            calm.attentions().await;
            for round in 0..ROUNDS_PER_SEED {
                if round % 4 == 0 {
                    let peer = gateway.connect();
                    let pdus = logins(&peer, &mut random);
                    let mut replies = &play(&rig, peer, &pdus, &mut random).await[..];
                    while let Some(header) = replies.split_off(..48).filter(|_| pdus.len() == 3) {
                        assert_eq!(header[1] & 0x80, 0, "a login has left the stage of CHAP");
                        let length = usize::from(header[6]) << 8 | usize::from(header[7]);
                        replies = &replies[length.next_multiple_of(4)..];
                    }
                } else {
                    let first_burst = if random.bool() { "FirstBurstLength=512" } else { "" };
                    let keys =
                        format!("InitiatorName=iqn.test:wild TargetName={TARGET} {first_burst}");
                    let mut peer = gateway.connect();
                    peer.log_in(&keys).await.unwrap();
                    // The last round's reset may add one.
                    assert_eq!(peer.attentions().await[0], 0x2900);
                    let pdus = requests(&mut peer, &mut random);
                    play(&rig, peer, &pdus, &mut random).await;
                }
                assert_eq!(calm.read(1).await, Ok(0));
            }
            gateway.server.stop().await;
        });
    }
}
