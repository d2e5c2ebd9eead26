//! Moving data, many commands at a time, task management, and bad PDUs.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use tokio::io::AsyncWriteExt;

use crate::peer::{Fault, Pdu, TEST_READY, cdb};
use crate::rig::simulate;

const DIGESTS: &str = "HeaderDigest=CRC32C DataDigest=CRC32C";
const SECOND: Duration = Duration::from_secs(1);

#[test]
fn commands_in_flight_together_move_the_right_bytes_under_any_terms() {
    const LANE_BLOCKS: usize = 1500;
    simulate(async |rig| {
        let (mut random, mut expected) = (Rng::with_seed(rig.seed), vec![0; 8 * 512 * LANE_BLOCKS]);
        for keys in [
            "",
            "ImmediateData=No MaxBurstLength=70000 MaxRecvDataSegmentLength=30001",
            "MaxBurstLength=16776192 FirstBurstLength=262144 MaxRecvDataSegmentLength=262144",
            &format!("{DIGESTS} FirstBurstLength=513 MaxRecvDataSegmentLength=4099"),
        ] {
            let mut peer = rig.gateways[random.usize(..2)].session_with("one", keys).await;
            for code in [0x8a, 0x88] {
                let mut outcomes = BTreeMap::new();
                for lane in 0..8 {
                    let count = random.usize(1..=if code == 0x8a { 150 } else { LANE_BLOCKS });
                    let count = if lane == 5 { LANE_BLOCKS } else { count };
                    let first = lane * LANE_BLOCKS + random.usize(..=LANE_BLOCKS - count);
                    let bytes = &mut expected[512 * first..][..512 * count];
                    let cdb = cdb(code, 0, first as u64, count as u32);
                    if code == 0x8a {
                        random.fill(bytes);
                        outcomes.insert(peer.begin(&cdb, bytes, 0).await, Vec::new());
                    } else {
                        outcomes.insert(peer.begin(&cdb, &[], bytes.len()).await, bytes.to_vec());
                    }
                }
                while !outcomes.is_empty() {
                    let (tag, outcome) = peer.finish().await;
                    assert!(outcome.ok() == outcomes.remove(&tag), "{keys}");
                }
            }
        }
    });
}

#[test]
fn a_full_window_runs_at_once_and_opens_again_and_what_lies_beyond_it_is_ignored() {
    simulate(async |rig| {
        let mut peer = rig.gateways[0].session("one").await;
        peer.write(0, 1).await.unwrap();
        rig.model.set_write_delay(SECOND);
        let began = rig.world.elapsed();
        for block in 0..=128 {
            peer.begin_write(block, 7).await;
        }
        peer.number = peer.number.wrapping_sub(1);
        for _ in 0..128 {
            peer.finish().await.1.unwrap();
        }
        assert!(rig.world.elapsed() - began < 2 * SECOND);
        assert_eq!(peer.window_end, peer.number.wrapping_add(127));
        assert_eq!((peer.read(127).await, peer.read(128).await), (Ok(7), Ok(0)));
    });
}

#[test]
fn an_ordered_command_runs_between_those_before_and_those_after() {
    simulate(async |rig| {
        let mut peer = rig.gateways[0].session("one").await;
        rig.model.set_write_delay(SECOND / 10);
        let mut tags = vec![peer.begin_write(0, 1).await];
        peer.attribute = 2;
        tags.push(peer.begin(&cdb(0x89, 0, 0, 1), &[[1; 512], [2; 512]].concat(), 0).await);
        peer.attribute = 1;
        tags.push(peer.begin(&cdb(0x88, 0, 0, 1), &[], 512).await);
        for (tag, data) in tags.into_iter().zip([vec![], vec![], vec![2; 512]]) {
            assert_eq!(peer.finish().await, (tag, Ok(data)));
        }
    });
}

#[test]
fn writes_beyond_the_memory_of_a_session_are_asked_for_their_data_only_in_turn() {
    simulate(async |rig| {
        let mut peer = rig.gateways[0].session("one").await;
        let mut tags = Vec::new();
        for _ in 0..5 {
            let write = peer.command_pdu(&cdb(0x8a, 0, 0, 48 << 10), &[1; 512], 0);
            tags.push(write.word(16));
            peer.send(&write.with_word(20, 24 << 20)).await;
        }
        let asked = [peer.receive().await.unwrap(), peer.receive().await.unwrap()];
        rig.world.sleep(SECOND).await;
        let ping = peer.numbered(Pdu::new(0x00, 0x80, b"ping!").with_word(20, u32::MAX));
        peer.send(&ping).await;
        assert_eq!(peer.receive().await.unwrap().data, b"ping!");
        assert!(
            asked.iter().all(|ready| ready.header[0] == 0x31 && tags.contains(&ready.word(16)))
        );
        assert!(peer.is_cut_off().await, "it has sent no data");
        assert_eq!(rig.stored(0).await, 0);
    });
}

#[test]
fn an_abort_is_answered_once_its_task_can_change_nothing_more() {
    simulate(async |rig| {
        let mut peer = rig.gateways[0].session_with("one", "FirstBurstLength=512").await;
        let waiting = peer.begin(&cdb(0x8a, 0, 0, 2), &[1; 1024], 0).await;
        let ready = peer.receive().await.unwrap();
        assert_eq!(peer.manage(1, waiting).await, 0);
        peer.send_burst(&ready, &[1; 512]).await;
        assert_eq!(peer.manage(1, waiting).await, 1);
        assert_eq!(peer.read(0).await, Ok(0));

        peer.write(1, 1).await.unwrap();
        rig.model.set_write_delay(2 * SECOND);
        let running = peer.begin_write(1, 2).await;
        rig.world.sleep(SECOND).await;
        assert_eq!(peer.manage(1, running).await, 0);
        assert_eq!(peer.read(1).await, Ok(2));

        assert_eq!((peer.manage(8, 0).await, peer.manage(3, 0).await), (4, 5));
        peer.lun = 9;
        assert_eq!(peer.manage(5, 0).await, 2);
    });
}

#[test]
fn resets_reach_the_sessions_of_every_gateway() {
    simulate(async |rig| {
        let mut one = rig.gateways[0].session("one").await;
        let mut two = rig.gateways[1].session_with("two", "ImmediateData=No").await;
        two.tell(&[0x16, 0, 0, 0, 0, 0], &[]).await.unwrap();
        assert_eq!(one.read(0).await, Err(Fault::Conflict));
        let tag = two.begin_write(0, 1).await;
        two.receive().await.unwrap();
        assert_eq!(one.manage(5, 0).await, 0);
        assert_eq!(two.finish().await, (tag, Err(Fault::Aborted)));
        assert_eq!((one.attentions().await, two.attentions().await), (vec![0x2903], vec![0x2903]));
        assert_eq!(one.read(0).await, Ok(0));
        assert_eq!(one.manage(7, 0).await, 0);
        assert!(one.is_cut_off().await && two.is_cut_off().await);
    });
}

#[test]
fn a_malformed_pdu_ends_its_connection_alone_and_writes_nothing() {
    simulate(async |rig| {
        let mut bystander = rig.gateways[0].session("bystander").await;
        let keys = format!("{DIGESTS} FirstBurstLength=512");
        for case in 0..10 {
            let mut peer = rig.gateways[0].session_with("one", &keys).await;
            let write = peer.command_pdu(&cdb(0x8a, 0, 0, 2), &[1; 1024], 0);
            let mut bytes = peer.encode(&write);
            match case {
                0 => bytes[41] ^= 1,
                1 => bytes[100] ^= 1,
                2 => bytes.truncate(100),
                3 => bytes = peer.encode(&write.with_word(4, 0xff_ffff)),
                4 => bytes = peer.encode(&write.with_word(20, 100)),
                5 => bytes = peer.encode(&write.with_word(24, peer.number)),
                6 => bytes = peer.encode(&peer.login_pdu(0x87, &[])),
                _ => {
                    peer.send(&write).await;
                    let ready = peer.receive().await.unwrap();
                    let data = |bytes| Pdu::new(0x05, 0x80, bytes).with(16, &ready.header[16..24]);
                    bytes = peer.encode(&match case {
                        7 => data(&[1; 512]).with_word(40, 0),
                        8 => data(&[1; 1024]).with_word(40, 512),
                        _ => data(&[1; 512]).with_word(40, 512).with_word(20, u32::MAX),
                    });
                }
            }
            peer.socket.write_all(&bytes).await.unwrap();
            assert!(peer.is_cut_off().await, "case {case}");
            assert_eq!(bystander.read(0).await, Ok(0));
        }
    });
}

#[test]
fn an_unknown_pdu_is_rejected_and_a_logout_ends_the_session() {
    simulate(async |rig| {
        let mut peer = rig.gateways[0].session("one").await;
        let unknown = Pdu::new(0x1c, 0x80, b"odd");
        peer.send(&unknown).await;
        let reply = peer.receive().await.unwrap();
        assert_eq!(
            (&reply.header[..3], &reply.data[..]),
            (&[0x3f, 0x80, 5][..], &unknown.header[..])
        );
        peer.tell(TEST_READY, &[]).await.unwrap();
        let logout = peer.numbered(Pdu::new(0x06, 0x80, &[]));
        peer.send(&logout).await;
        assert_eq!(peer.receive().await.unwrap().header[..3], [0x26, 0x80, 0]);
        assert!(peer.is_cut_off().await);
    });
}
