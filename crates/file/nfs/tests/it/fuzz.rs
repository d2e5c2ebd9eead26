//! Good calls, damaged at random. `SHOAL_FUZZ_ROUNDS` says how many.

use fastrand::Rng;
use tokio::io::AsyncWriteExt;

use crate::peer::*;
use crate::rig::{CLIENT, NAME, simulate_seed};

const ROUNDS: u64 = 6000;
const ROUNDS_PER_SEED: u64 = 1500;
const AWKWARD: [u32; 10] = [0, 1, 2, 3, 255, 256, 1 << 20, 1 << 31, u32::MAX - 3, u32::MAX];

/// One of each procedure, with its program and number.
async fn samples(peer: &mut Peer, root: &Handle, round: u64) -> Vec<(u32, u32, Vec<Vec<u8>>)> {
    let directory = peer.mkdir(root, &round.to_string(), 0o777).await.unwrap();
    let file = peer.create(&directory, "file", 0o666).await.unwrap();
    let link =
        peer.make(10, &[at(&directory, "link"), settings(&[]), opaque("file")]).await.unwrap();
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
    let mount = (1..6).map(|procedure| (MOUNT, procedure, vec![opaque("/all/0/..")]));
    nfs.into_iter().map(|(procedure, arguments)| (NFS, procedure, arguments)).chain(mount).collect()
}

fn damage(bytes: &mut Vec<u8>, random: &mut Rng) {
    // Mostly near the end, since damage to a header or a handle stops a call early.
    let at = bytes.len() - random.usize(..=bytes.len()).min(random.usize(..=bytes.len()));
    let (word, end) = (at / 4 * 4, bytes.len());
    match random.u8(..8) {
        0 => bytes.truncate(at),
        1 => drop(bytes.splice(at..at, (0..random.usize(1..9)).map(|_| random.u8(..)))),
        2 => drop(bytes.drain(word..end.min(word + 4))),
        3 | 4 if at < end => bytes[at] ^= 1 << random.u8(..8),
        _ => {
            drop(bytes.splice(
                word..end.min(word + 4),
                AWKWARD[random.usize(..AWKWARD.len())].to_be_bytes(),
            ))
        }
    }
}

#[test]
fn no_damaged_call_makes_the_gateway_fail() {
    let rounds = std::env::var("SHOAL_FUZZ_ROUNDS").map_or(ROUNDS, |text| text.parse().unwrap());
    for seed in 0..rounds.div_ceil(ROUNDS_PER_SEED) {
        simulate_seed(seed, &async |rig, mut healthy, root| {
            let (mut random, mut all, mut successes) = (Rng::with_seed(seed), Vec::new(), 0);
            for round in 0..ROUNDS_PER_SEED {
                if round % 100 == 0 {
                    all = samples(&mut healthy, &root, round).await;
                }
                let (program, procedure, arguments) = &all[random.usize(..all.len())];
                let mut peer = rig.connect("first", CLIENT);
                let mut record = peer.record(*program, *procedure, &arguments.concat());
                (0..random.u8(1..3)).for_each(|_| damage(&mut record, &mut random));
                let mut bytes = framed(&record);
                if random.u8(..20) == 0 {
                    damage(&mut bytes, &mut random);
                }
                drop(peer.socket.write_all(&bytes).await);
                drop(peer.socket.shutdown().await);
                while let Some(mut reply) = peer.receive().await {
                    assert_eq!((reply.words::<2>()[1], reply.0.len() % 4), (1, 0));
                    successes += u64::from(reply.0.starts_with(&[0; 20]));
                }
            }
            assert!(successes > ROUNDS_PER_SEED / 20, "only {successes} calls were carried out");
            rig.gateway("first").stop().await;
            rig.pass(70).await;
            assert_eq!(rig.catalog.check(NAME).await.unwrap().problems, [""; 0]);
        });
    }
}
