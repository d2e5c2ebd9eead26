//! Task management that comes at an awkward moment.

use std::time::Duration;

use crate::peer::{Fault, Pdu, Peer, cdb};
use crate::rig::simulate;

/// An immediate request for LUN 0, which comes after all that the peer has numbered.
fn management(peer: &Peer, function: u8, command: &Pdu) -> Pdu {
    Pdu::new(0x42, 0x80 | function, &[])
        .with_word(16, 1 << 29)
        .with_word(20, command.word(16))
        .with_word(24, peer.number)
        .with_word(32, command.word(24))
}

fn write(peer: &mut Peer, block: u64) -> Pdu {
    peer.command_pdu(&cdb(0x8a, 0, block, 1), &[1; 512], 0)
}

async fn expect_complete(peer: &mut Peer) {
    assert_eq!(peer.receive().await.unwrap().header[..3], [0x22, 0x80, 0]);
}

#[test]
fn a_write_that_its_abort_has_overtaken_never_runs() {
    for function in [1, 2, 4, 5, 6] {
        simulate(async |rig| {
            let mut peer = rig.gateways[0].session("one").await;
            let late = write(&mut peer, 0);
            peer.send(&management(&peer, function, &late)).await;
            expect_complete(&mut peer).await;
            peer.send(&late).await;
            peer.attentions().await;
            peer.write(1, 2).await.unwrap();
            assert_eq!(peer.read(0).await, Ok(0), "function {function}");
        });
    }
}

#[test]
fn an_abort_that_has_overtaken_more_than_the_window_holds_still_aborts() {
    for function in [1, 2, 4, 5, 6] {
        simulate(async |rig| {
            let mut peer = rig.gateways[0].session("one").await;
            let late = write(&mut peer, 0);
            peer.number = peer.number.wrapping_add(200);
            peer.send(&management(&peer, function, &late)).await;
            expect_complete(&mut peer).await;
            peer.send(&late).await;
            // It has no answer, and is not under way.
            peer.send(&management(&peer, 1, &late)).await;
            let reply = peer.receive().await.unwrap();
            assert_eq!(reply.header[..3], [0x22, 0x80, 1], "function {function}");
        });
    }
}

#[test]
fn an_abort_spares_the_other_commands_that_it_has_overtaken_and_fills_the_gap_of_its_own() {
    simulate(async |rig| {
        let mut peer = rig.gateways[0].session("one").await;
        let (spared, never_sent) = (write(&mut peer, 0), write(&mut peer, 1));
        peer.send(&management(&peer, 1, &never_sent)).await;
        expect_complete(&mut peer).await;
        peer.send(&spared).await;
        assert_eq!(peer.receive().await.unwrap().header[..4], [0x21, 0x80, 0, 0]);
        assert_eq!(peer.read(0).await, Ok(1));

        peer.lun = 9;
        let elsewhere = write(&mut peer, 0);
        peer.send(&management(&peer, 2, &elsewhere)).await;
        expect_complete(&mut peer).await;
        peer.send(&elsewhere).await;
        assert_eq!(peer.receive().await.unwrap().word(16), elsewhere.word(16));
    });
}

#[test]
fn a_burst_that_ends_early_costs_only_its_command() {
    simulate(async |rig| {
        let mut peer = rig.gateways[0].session_with("one", "ImmediateData=No").await;
        let tag = peer.begin(&cdb(0x8a, 0, 0, 2), &[1; 1024], 0).await;
        let ready = peer.receive().await.unwrap();
        peer.send_burst(&ready, &[1; 512]).await;
        assert_eq!(peer.finish().await, (tag, Err(Fault::Check(0x0b, 0x0c0d))));

        let aborted = peer.command_pdu(&cdb(0x8a, 0, 0, 2), &[1; 1024], 0);
        peer.send(&aborted).await;
        let ready = peer.receive().await.unwrap();
        peer.send(&management(&peer, 2, &aborted)).await;
        peer.send_burst(&ready, &[1; 512]).await;
        expect_complete(&mut peer).await;
        assert_eq!(peer.read(0).await, Ok(0));
    });
}

#[test]
fn immediate_commands_leave_room_for_their_abort() {
    simulate(async |rig| {
        let mut peer = rig.gateways[0].session_with("one", "ImmediateData=No").await;
        let number = peer.number;
        for block in 0..16 {
            let immediate = write(&mut peer, block).with(0, &[0x41]).with_word(24, number);
            peer.send(&immediate).await;
            assert_eq!(peer.receive().await.unwrap().header[0], 0x31);
        }
        peer.number = number;
        assert_eq!(peer.manage(2, u32::MAX).await, 0);
    });
}

#[test]
fn an_abort_cannot_be_aborted() {
    simulate(async |rig| {
        let mut peer = rig.gateways[0].session("one").await;
        peer.write(0, 2).await.unwrap();
        rig.model.set_write_delay(Duration::from_secs(2));
        let running = write(&mut peer, 0);
        peer.send(&running).await;
        rig.world.sleep(Duration::from_secs(1)).await;
        let abort = management(&peer, 1, &running);
        peer.send(&abort).await;
        assert_eq!(peer.manage(1, abort.word(16)).await, 255);
        expect_complete(&mut peer).await;
        assert_eq!(peer.manage(1, abort.word(16)).await, 1);
    });
}
