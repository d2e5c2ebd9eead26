//! Good logins, requests and stored fields, for the fuzz target to start from.

use crate::peer::{Pdu, Peer, cdb, text};
use crate::rig::TARGET;

/// It only encodes, and numbers its commands from zero.
fn scribe() -> Peer {
    let mut peer = Peer::new(tokio::io::duplex(1).0);
    peer.number = 0;
    peer.keys.insert("FirstBurstLength".into(), "512".into());
    peer
}

fn login(steps: &[(u8, &str)]) -> Vec<u8> {
    let peer = scribe();
    steps
        .iter()
        .flat_map(|(flags, keys)| peer.encode(&peer.login_pdu(*flags, &text(keys))))
        .collect()
}

pub fn logins() -> [Vec<u8>; 2] {
    let names = format!("InitiatorName=iqn.test:wild TargetName={TARGET} AuthMethod=None");
    let terms = "HeaderDigest=None,CRC32C MaxBurstLength=0x200 FirstBurstLength=512 \
                 MaxRecvDataSegmentLength=512 ImmediateData=Yes DefaultTime2Wait=2";
    let question = Pdu::new(0x04, 0x80, &text("SendTargets=All")).with_word(20, u32::MAX);
    let discovery = login(&[(0x44, "InitiatorName=iqn.a"), (0x87, "SessionType=Discovery")]);
    [
        login(&[(0x81, names.as_str()), (0x87, terms)]),
        [discovery, scribe().encode(&question)].concat(),
    ]
}

/// What follows the choice of CHAP.
pub fn guess() -> Vec<u8> {
    login(&[(0x00, "CHAP_A=7,5"), (0x83, "CHAP_N=ann CHAP_R=0x123 CHAP_I=1 CHAP_C=0bAQID")])
}

/// Each command, with its data or with another request.
pub fn requests() -> Vec<Vec<u8>> {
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
    ];
    let reservations = (0..7).map(|action| (ten(0x5f, action, 1, 24), keys.clone(), 0));
    let mut all = Vec::new();
    for (place, (cdb, out, room)) in (0_u8..).zip(commands.into_iter().chain(reservations)) {
        let mut peer = scribe();
        let command = peer.command_pdu(&cdb, &out, room);
        let other = match place % 4 {
            0 => Pdu::new(0x00, 0x80, b"ping"),
            1 => Pdu::new(0x02, 0x81 + place / 4, &[]).with_word(20, command.word(16)),
            2 => Pdu::new(0x04, 0x80, &text("SendTargets=All")).with_word(20, u32::MAX),
            _ => Pdu::new(0x06, 0x80, &[]),
        };
        let second = if out.len() > command.data.len() {
            Pdu::new(0x05, 0x80, &out[512..]).with(16, &command.header[16..20]).with_word(40, 512)
        } else {
            peer.numbered(other)
        };
        all.push([peer.encode(&command), peer.encode(&second)].concat());
    }
    all
}

/// A second disk, an initiator and a network.
pub const TARGET_FIELDS: &[u8] =
    b"\x1a\x02\x10\x01\x22\x1c\x0a\x0diqn.test:wild\x12\x0b127.0.0.0/8";
/// A revision, a silent seat, a registration with its reservation, and an abort that is owed.
pub const RECORD_FIELDS: &[u8] =
    b"\x10\x09\x1a\x09\x09seatseat\x22\x15\x12\x0c\x0a\x01a\x11key key \x1a\x05\x08\x01\x12\x01a\x3a\x01b";
/// A unit attention and an abort, for all sessions.
pub const ORDER_FIELDS: &[u8] = b"\x12\x03\x18\x80\x52\x12\x02\x22\x00";
