//! Any bytes as a call, as a stream of records, as a stored export, or as rpcbind's replies.

use std::time::Duration;

use bytes::Buf;
use shoal_client::Transaction;
use shoal_fuzz::Inputs;
use shoal_nfs::{Export, rpcbind};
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
/// The rest goes after a good export, whose fields it overrides or adds to.
const EXPORT: u8 = 2;
const RPCBIND: u8 = 3;
const FORMATS: u8 = 4;
/// A root, a further network, and two flags.
const EXPORT_FIELDS: &[u8] = b"\x28\x01\x32\x0a10.0.0.0/8\x38\x01\x48\x01";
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

/// It agrees to both programs, and to their withdrawal.
fn rpcbind_replies() -> Vec<u8> {
    [NFS, MOUNT, NFS, MOUNT].map(|xid| framed(&words(&[xid, 1, 0, 0, 0, 0, 1]))).concat()
}

/// Whether a registration and its withdrawal succeed.
async fn check_rpcbind(replies: &[u8]) -> bool {
    let mut socket = tokio::io::join(replies, tokio::io::sink());
    match rpcbind::register(&mut socket, "10.0.0.1:2049".parse().unwrap()).await {
        Ok(registration) => registration.withdraw(&mut socket).await.is_ok(),
        Err(_) => false,
    }
}

/// Lists the exports, mounts this one and reads its root. Whether it could be mounted.
async fn check_export(rig: &Rig, fields: &[u8], handles: &[Handle; 3]) -> bool {
    const PATH: &str = "/stored";
    rig.exports.add(&Export { path: PATH.into(), ..rig.all.clone() }).await.unwrap();
    let client = rig.model.client();
    let objects = client.namespace(client.pool_id("meta").await.unwrap(), "nfs");
    let good = objects.pair("exports", PATH).await.unwrap().unwrap();
    let change = Transaction::new().set_pair(PATH, [&good[..], fields].concat());
    // It may be too long for a pair.
    drop(objects.transact("exports", change).await);
    // The gateway's copy of the last one grows old.
    rig.pass(2).await;

    let is_listed = rig.exports.list().await.is_ok();
    let mut scribe = Peer::new(tokio::io::duplex(1).0, 0);
    let mut call = async |program: u32, procedure: u32, arguments: Vec<u8>| {
        let input = [vec![RECORD], scribe.record(program, procedure, &arguments)].concat();
        play(rig, &input, handles).await.concat()
    };
    call(MOUNT, 5, Vec::new()).await;
    let mounted = call(MOUNT, 1, opaque(PATH)).await;
    // After the acceptance, the status and the handle's length.
    let root = mounted.strip_prefix(&[0; 20]).and_then(|results| results.get(4..36));
    if let Some(root) = root {
        assert!(is_listed, "an export that cannot be read is served");
        call(NFS, 1, opaque(root)).await;
        call(NFS, 17, [opaque(root), words(&[0, 0, 0, 0, 100, 900])].concat()).await;
    }
    rig.exports.remove(PATH).await.unwrap();
    root.is_some()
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
    let others =
        [[&[EXPORT][..], EXPORT_FIELDS].concat(), [vec![RPCBIND], rpcbind_replies()].concat()];
    let mut inputs = Inputs::new(samples().into_iter().chain(others.clone()), ROUNDS);
    while !inputs.is_over() {
        simulate_seed(0, async |rig, mut healthy, root| {
            for number in 0..DIRECTORIES_PER_WORLD {
                let handles = furnish(&mut healthy, &root, &number.to_string()).await;
                for input in inputs.by_ref().take(ROUNDS_PER_DIRECTORY) {
                    let Some((format, bytes)) = input.split_first() else { continue };
                    let is_taken = match format % FORMATS {
                        EXPORT => check_export(rig, bytes, &handles).await,
                        RPCBIND => check_rpcbind(bytes).await,
                        _ => !play(rig, &input, &handles).await.is_empty(),
                    };
                    assert!(is_taken || !others.contains(&input), "{input:?}");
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
