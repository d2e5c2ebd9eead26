//! Records and RPC headers, good and bad.

use tokio::io::AsyncWriteExt;

use crate::peer::*;
use crate::rig::{CLIENT, simulate};

#[test]
fn a_call_that_cannot_be_served_is_told_why() {
    simulate(async |_, mut peer, root| {
        let call = |head: [u32; 4], rest: &[u8]| [&words(&[9, 0]), &words(&head), rest].concat();
        let anonymous = words(&[0; 4]);
        let crowded = [
            words(&[1]),
            opaque(words(&[[0, 0, 0, 0, 17].as_slice(), &[1; 17]].concat())),
            words(&[0, 0]),
        ]
        .concat();
        let padded = [anonymous.clone(), opaque(&root), vec![0; 2000]].concat();
        for (record, reply) in [
            (call([2, NFS, 3, 0], &anonymous), &[0, 0, 0, 0][..]),
            (call([2, MOUNT, 3, 0], &anonymous), &[0, 0, 0, 0]),
            (call([3, NFS, 3, 0], &anonymous), &[1, 0, 2, 2]),
            (call([2, 100_021, 4, 0], &anonymous), &[0, 0, 0, 1]),
            (call([2, NFS, 4, 0], &anonymous), &[0, 0, 0, 2, 3, 3]),
            (call([2, NFS, 3, 22], &anonymous), &[0, 0, 0, 3]),
            (call([2, MOUNT, 3, 6], &anonymous), &[0, 0, 0, 3]),
            (call([2, NFS, 3, 1], &anonymous), &[0, 0, 0, 4]),
            (call([2, NFS, 3, 1], &padded), &[0, 0, 0, 4]),
            (call([2, NFS, 3, 1], &words(&[6, 0, 0, 0])), &[1, 1, 1]),
            (call([2, NFS, 3, 1], &crowded), &[1, 1, 1]),
        ] {
            peer.send(&record).await;
            assert_eq!(peer.receive().await.unwrap().0, words(&[&[9, 1], reply].concat()));
        }
    });
}

#[test]
fn a_record_may_come_in_fragments() {
    simulate(async |_, mut peer, root| {
        let (file, data) = (
            peer.create(&root, "file", 0o644).await.unwrap(),
            Vec::from_iter((0..1 << 20).map(|it| (it % 251) as u8)),
        );
        for fragment in peer.record(NFS, 7, &writing(&file, 0, UNSTABLE, &data)).chunks(4001) {
            peer.socket
                .write_all(&[&words(&[fragment.len() as u32]), fragment].concat())
                .await
                .unwrap();
        }
        peer.send(&[]).await;
        assert_eq!(peer.receive().await.unwrap().words::<7>()[1..], [1, 0, 0, 0, 0, 0]);
        assert!(peer.contents(&file).await == Ok(data));
    });
}

#[test]
fn a_bad_record_ends_its_own_connection_alone() {
    simulate(async |rig, mut peer, root| {
        let long_fragment = [words(&[600_000]), vec![0; 600_000]].concat();
        for bytes in [
            words(&[u32::MAX]),
            words(&[0; 5000]),
            long_fragment.repeat(2),
            framed(&words(&[9, 1, 0, 0, 0, 0])),
            framed(&words(&[9, 0, 2, NFS, 3, 0, 1, u32::MAX])),
            // It never sends the rest.
            words(&[1 << 31 | 100_000, 9]),
        ] {
            let mut bad = rig.connect("first", CLIENT);
            drop(bad.socket.write_all(&bytes).await);
            assert!(bad.receive().await.is_none());
            assert!(peer.stat(&root).await.is_ok());
        }
    });
}

#[test]
fn a_client_that_takes_no_replies_is_held_back_and_then_cut_off() {
    simulate(async |rig, mut peer, root| {
        let file = peer.create(&root, "file", 0o644).await.unwrap();
        peer.write(&file, 0, UNSTABLE, &vec![1; 1 << 20]).await.unwrap();
        let mut deaf = rig.connect("first", CLIENT);
        let read = framed(&deaf.record(NFS, 6, &[opaque(&file), words(&[0, 0, 1 << 20])].concat()));
        let flood = async {
            let mut sent = 0;
            while deaf.socket.write_all(&read).await.is_ok() {
                sent += 1;
            }
            sent
        };
        let meanwhile = async {
            rig.pass(1).await;
            let served = rig
                .world
                .host("test")
                .timeout(std::time::Duration::from_secs(5), peer.contents(&file))
                .await;
            served.unwrap().unwrap().len()
        };
        let (sent, served) = tokio::join!(biased; flood, meanwhile);
        assert!(sent < 2000 && served == 1 << 20, "{sent} and {served}");
    });
}
