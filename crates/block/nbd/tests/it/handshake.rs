use std::time::Duration;

use bytes::Buf;
use shoal_nbd::Tls;
use tokio::io::AsyncWriteExt;

use crate::rig::*;

const INVALID: u32 = ERROR + 3;

#[test]
fn an_export_states_its_size_abilities_and_limits() {
    simulate(async |rig| {
        let mut peer = rig.connect(3).await;
        assert_eq!(peer.ask(8, &[]).await, [ACK]);
        let answers = peer.option(6, &[counted(DISK), vec![0, 1, 0, 1]].concat()).await;
        let [export, sizes, name] = &mut [0, 1, 2].map(|place| &answers[place].1[..]);
        assert_eq!(
            (export.get_u16(), export.get_u64(), export.get_u16()),
            (0, SIZE, 0b1001_1110_1101)
        );
        assert_eq!(sizes.get_u16(), 3);
        assert_eq!([(); 3].map(|()| sizes.get_u32()), [1, 4096, 32 << 20]);
        assert_eq!(*name, b"\0\x01data/disk");
    });
}

#[test]
fn the_oldest_way_to_choose_an_export_works_with_and_without_padding() {
    simulate(async |rig| {
        for (flags, padding) in [(0, 124), (3, 0)] {
            let mut peer = rig.connect(flags).await;
            peer.send_option(1, DISK.as_bytes()).await;
            assert_eq!(peer.bytes(10 + padding).await[..8], SIZE.to_be_bytes());
            assert_eq!(peer.call((Command::Read, 0, 1, 3)).await, Ok(vec![0; 3]));
        }
        let mut peer = rig.connect(3).await;
        peer.send_option(1, b"data/absent").await;
        assert!(peer.is_cut_off().await);
    });
}

#[test]
fn the_images_of_all_pools_are_listed() {
    simulate(async |rig| {
        rig.images.create(&"meta/other".parse().unwrap(), MIB).await.unwrap();
        let listed = rig.connect(3).await.option(3, &[]).await;
        assert_eq!(listed, [(2, counted(DISK)), (2, counted("meta/other")), (ACK, vec![])]);
    });
}

#[test]
fn a_bad_option_is_refused_and_the_handshake_goes_on() {
    simulate(async |rig| {
        let mut peer = rig.connect(3).await;
        let allocation = contexts(DISK, &["base:allocation"]);
        for (option, data, expected) in [
            (11, vec![], ERROR + 1),
            (5, vec![], ERROR + 2),
            (3, vec![0], INVALID),
            (7, vec![0xff; 6], INVALID),
            (7, counted(DISK), INVALID),
            (7, [counted(DISK), vec![0, 2, 0, 0]].concat(), INVALID),
            (7, vec![0, 0, 0, 1, 0xff, 0, 0], INVALID),
            (9, [counted(DISK), vec![0xff; 4]].concat(), INVALID),
            (10, allocation, INVALID),
            (7, export(""), ERROR + 6),
            (7, export("data/absent"), ERROR + 6),
            (7, export("data/disk@absent"), ERROR + 6),
            (7, vec![0; 1 << 20], ERROR + 9),
            (99, vec![0; 1 << 20], ERROR + 1),
        ] {
            assert_eq!(peer.ask(option, &data).await, [expected], "option {option}");
        }
        assert_eq!(peer.ask(2, &[]).await, [ACK]);
        assert!(peer.is_cut_off().await);
    });
}

#[test]
fn a_wildcard_lists_a_context_but_selects_none() {
    simulate(async |rig| {
        let mut peer = rig.connect(3).await;
        peer.ask(8, &[]).await;
        for (option, queries, expected) in [
            (9, &[][..], &[4, ACK][..]),
            (9, &["base:"], &[4, ACK]),
            (9, &["qemu:dirty-bitmap:a"], &[ACK]),
            (10, &["base:"], &[ACK]),
            (10, &[], &[ACK]),
        ] {
            assert_eq!(peer.ask(option, &contexts(DISK, queries)).await, expected);
        }
    });
}

#[test]
fn a_stranger_and_a_silent_client_are_cut_off() {
    simulate(async |rig| {
        assert!(rig.connect(4).await.is_cut_off().await);
        let mut peer = rig.connect(3).await;
        peer.socket.write_all(b"GET / HTTP/1.1\r\n").await.unwrap();
        assert!(peer.is_cut_off().await);
        assert!(rig.world.elapsed() < Duration::from_secs(10));
        assert!(rig.connect(3).await.is_cut_off().await);
        assert!(rig.world.elapsed() < Duration::from_secs(70));
    });
}

#[test]
fn with_a_certificate_nothing_is_told_before_tls() {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let (certificate, key) = (made.cert.pem(), made.signing_key.serialize_pem());
    let load =
        |key: &str| Tls::from_pem(certificate.as_bytes(), certificate.as_bytes(), key.as_bytes());
    assert!(load(&certificate).err().unwrap().to_string().contains("server-key.pem"));
    simulate_with(Some(load(&key).unwrap()), async |rig| {
        let mut peer = rig.connect(3).await;
        for option in [3, 6, 7, 8, 9, 10, 99] {
            assert_eq!(peer.ask(option, &export(DISK)).await, [ERROR + 5]);
        }
        assert_eq!(peer.ask(7, &vec![0; 1 << 20]).await, [ERROR + 5]);
        peer.send_option(1, DISK.as_bytes()).await;
        assert!(peer.is_cut_off().await);
    });
}
