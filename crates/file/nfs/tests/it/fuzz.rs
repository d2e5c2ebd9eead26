//! Any bytes as a call, or as a stream of records.

use std::time::Duration;

use bytes::Buf;
use shoal_fuzz::Inputs;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use crate::peer::*;
use crate::rig::{CLIENT, NAME, Rig, simulate_seed};

const ROUNDS: usize = 3000;
const DIRECTORIES_PER_WORLD: usize = 15;
const ROUNDS_PER_DIRECTORY: usize = 100;
/// One input can ask for a file's megabyte hundreds of times.
const REPLY_BYTES_MAX: u64 = 8 << 20;
/// For the first reply, which an unfinished record never gets.
const PATIENCE: Duration = Duration::from_secs(5);
/// An input's first byte: the rest is one record, or has marks of its own.
const RECORD: u8 = 0;
const STREAM: u8 = 1;
/// Handles are sealed, so in an input these stand for those of a directory, a file and a link.
const STAND_INS: [[u8; 32]; 3] = [[0xd1; 32], [0xf1; 32], [0xa1; 32]];

/// One of each procedure.
fn records() -> Vec<Vec<u8>> {
    let [directory, file, link] = STAND_INS.map(Vec::from);
    let set =
        settings(&[Set::Mode(0o755), Set::Uid(0), Set::Gid(1), Set::Size(9), Set::Modified(1, 2)]);
    let (own, inside) = (opaque(&file), |name| at(&directory, name));
    let nfs = [
        (1, vec![own.clone()]),
        (2, vec![own.clone(), set.clone(), words(&[0])]),
        (3, vec![inside("..")]),
        (4, vec![own.clone(), words(&[63])]),
        (5, vec![opaque(link)]),
        (6, vec![own.clone(), words(&[0, 1, 9])]),
        (7, vec![writing(&file, 5, UNSTABLE, b"contents")]),
        (8, vec![inside("a"), words(&[0]), set.clone()]),
        (8, vec![inside("b"), words(&[2, 3, 4])]),
        (9, vec![inside("c"), set.clone()]),
        (10, vec![inside("d"), set.clone(), opaque("target")]),
        (11, vec![inside("e"), words(&[4]), set, words(&[1, 3])]),
        (12, vec![inside("b")]),
        (13, vec![inside("c")]),
        (14, vec![inside("a"), inside("d")]),
        (15, vec![own.clone(), inside("b")]),
        (16, vec![opaque(&directory), words(&[0, 0, 0, 0, 300])]),
        (17, vec![opaque(&directory), words(&[0, 1, 0, 0, 100, 900])]),
        (18, vec![own.clone()]),
        (19, vec![own.clone()]),
        (20, vec![own.clone()]),
        (21, vec![own, words(&[0; 3])]),
    ];
    let path = |procedure: u32| matches!(procedure, 1 | 3).then(|| opaque("/all/0/.."));
    let mount = (1..6).map(|procedure| (MOUNT, procedure, Vec::from_iter(path(procedure))));
    let nfs = nfs.into_iter().map(|(procedure, arguments)| (NFS, procedure, arguments));
    let mut peer = Peer::new(tokio::io::duplex(1).0, 0);
    let calls = nfs.chain(mount);
    calls.map(|(program, number, all)| peer.record(program, number, &all.concat())).collect()
}

fn samples() -> Vec<Vec<u8>> {
    let records = records();
    let (start, end) = records[0].split_at(8);
    let fragments = [vec![STREAM], words(&[8]), start.into(), framed(end), framed(&records[5])];
    let single = records.iter().map(|record| [vec![RECORD], record.clone()].concat());
    single.chain([fragments.concat()]).collect()
}

/// Makes what [`STAND_INS`] stand for.
async fn furnish(peer: &mut Peer, root: &Handle, name: &str) -> [Handle; 3] {
    let directory = peer.mkdir(root, name, 0o777).await.unwrap();
    let file = peer.create(&directory, "file", 0o666).await.unwrap();
    let link = peer.make(10, &[at(&directory, "link"), settings(&[]), opaque("file")]).await;
    [directory, file, link.unwrap()]
}

/// Returns the gateway's whole replies, from the word that says whether the call was accepted.
async fn play(rig: &Rig, input: &[u8], handles: &[Handle; 3]) -> Vec<Vec<u8>> {
    let Some((way, rest)) = input.split_first() else { return Vec::new() };
    let mut bytes = if way % 2 == RECORD { framed(rest) } else { rest.to_vec() };
    for (stand_in, handle) in STAND_INS.iter().zip(handles) {
        let mut from = 0;
        while let Some(place) = bytes[from..].windows(32).position(|it| it == stand_in) {
            from += place + 32;
            bytes[from - 32..from].copy_from_slice(handle);
        }
    }
    let (mut socket, mut received) =
        (BufReader::new(rig.connect("first", CLIENT).socket), Vec::new());
    drop(socket.write_all(&bytes).await);
    // The changes of a client that has gone may be dropped.
    drop(rig.world.host("test").timeout(PATIENCE, socket.fill_buf()).await);
    drop(socket.shutdown().await);
    socket.take(REPLY_BYTES_MAX).read_to_end(&mut received).await.unwrap();
    let (mut rest, mut replies) = (&received[..], Vec::new());
    while let Ok(mark) = rest.try_get_u32() {
        assert_eq!((mark >> 31, mark % 4), (1, 0));
        let Some(reply) = rest.split_off(..(mark ^ (1 << 31)) as usize) else { break };
        assert_eq!(reply[4..8], [0, 0, 0, 1]);
        replies.push(reply[8..].to_vec());
    }
    replies
}

#[test]
fn no_call_makes_the_gateway_fail_or_damages_the_file_system() {
    let mut inputs = Inputs::new(samples(), ROUNDS);
    while !inputs.is_over() {
        simulate_seed(0, async |rig, mut healthy, root| {
            for number in 0..DIRECTORIES_PER_WORLD {
                let handles = furnish(&mut healthy, &root, &number.to_string()).await;
                for input in inputs.by_ref().take(ROUNDS_PER_DIRECTORY) {
                    play(rig, &input, &handles).await;
                }
            }
            rig.gateway("first").stop().await;
            rig.pass(70).await;
            assert_eq!(rig.catalog.check(NAME).await.unwrap().problems, [""; 0]);
        });
    }
}

mod kept {
    use super::*;

    #[test]
    fn every_sample_is_accepted_and_its_handles_are_good() {
        simulate_seed(0, async |rig, mut healthy, root| {
            let handles = furnish(&mut healthy, &root, "0").await;
            for sample in samples() {
                let replies = play(rig, &sample, &handles).await;
                assert_eq!(replies.len(), 1 + usize::from(sample[0] == STREAM), "{sample:?}");
                for reply in replies {
                    let results = reply.strip_prefix(&[0; 16]).expect("it is accepted");
                    let is = |status: u32| results.starts_with(&status.to_be_bytes());
                    assert!(!is(STALE) && !is(10_001), "{sample:?}");
                }
            }
        });
    }
}
