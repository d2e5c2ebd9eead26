use std::collections::BTreeSet;
use std::time::Duration;

use shoal_client::model::Space;
use shoal_image::Access;
use tokio::io::AsyncWriteExt;

use crate::rig::Command::*;
use crate::rig::*;

const EPERM: u32 = 1;
const EIO: u32 = 5;
const EINVAL: u32 = 22;
const ENOSPC: u32 = 28;
const EOVERFLOW: u32 = 75;
const ENOTSUP: u32 = 95;
const HOLE: u32 = 3;
const DONE: Result<Vec<u8>, u32> = Ok(Vec::new());

#[test]
fn random_requests_over_two_connections_act_as_on_an_array() {
    simulate(async |rig| {
        let mut peers = [rig.simple(DISK).await, rig.modern(DISK).await];
        // It straddles two objects.
        let (base, mut array) = (4 * MIB - 50_000, vec![0; 100_000]);
        for _ in 0..200 {
            let draw = |bound| rig.world.random_below(bound);
            let (peer, start) = (&mut peers[draw(2) as usize], draw(100_000));
            let length = draw(100_000 - start + 1);
            let (offset, part) = (base + start, &mut array[start as usize..][..length as usize]);
            let (command, flags) =
                [(Read, 0), (Write, 0), (Write, 1), (Trim, 0), (Zero, 2), (Zero, 16)]
                    [draw(6) as usize];
            if matches!(command, Read) {
                assert!(peer.call((Read, 0, offset, length)).await.unwrap() == part);
                continue;
            }
            let is_write = matches!(command, Write);
            part.fill(if is_write { draw(256) as u8 } else { 0 });
            peer.send(1, (command, flags, offset, length), if is_write { part } else { &[] }).await;
            assert_eq!(peer.reply(0).await, (1, DONE));
        }
    });
}

#[test]
fn a_bad_request_gets_the_protocols_error_and_changes_nothing() {
    simulate(async |rig| {
        for (mut peer, too_long) in
            [(rig.simple(DISK).await, EINVAL), (rig.modern(DISK).await, EOVERFLOW)]
        {
            for (request, code) in [
                ((Read, 0, SIZE - 1, 2), EINVAL),
                ((Read, 0, u64::MAX, 2), EINVAL),
                ((Read, 0, 0, 32 * MIB + 1), too_long),
                ((Read, 2, 0, 1), EINVAL),
                ((Write, 0, SIZE - 1, 2), ENOSPC),
                ((Write, 0, 0, 32 * MIB + 1), EINVAL),
                ((Write, 1 << 15, 0, 1), EINVAL),
                ((Trim, 0, SIZE, 1), EINVAL),
                ((Zero, 0, SIZE, 1), ENOSPC),
                ((Zero, 2 | 16, 0, 1), ENOTSUP),
                ((Status, 0, 0, 0), EINVAL),
                ((Status, 0, SIZE, 1), EINVAL),
                ((Unknown, 0, 0, 0), EINVAL),
            ] {
                assert_eq!(peer.call(request).await, Err(code), "{request:?}");
            }
        }
        assert_eq!(rig.simple(DISK).await.call((Status, 0, 0, 1)).await, Err(EINVAL));
        assert_eq!(rig.modern(DISK).await.status(0, 0, SIZE).await, [(SIZE, HOLE)]);
    });
}

#[test]
fn requests_at_the_advertised_limit_are_served() {
    simulate(async |rig| {
        let mut peer = rig.modern(DISK).await;
        assert_eq!(peer.call((Write, 0, 32 * MIB, 32 * MIB)).await, DONE);
        assert!(peer.call((Read, 4, 32 * MIB, 32 * MIB)).await.unwrap() == vec![7; 32 << 20]);
        assert_eq!(peer.call((Trim, 0, 0, SIZE)).await, DONE);
        assert_eq!(peer.status(0, 0, SIZE).await, [(SIZE, HOLE)]);
    });
}

#[test]
fn block_status_shows_the_same_holes_each_time() {
    simulate(async |rig| {
        let mut peer = rig.modern(DISK).await;
        for request in
            [(Write, 0, 3 * MIB, 2 * MIB), (Write, 0, 40 * MIB, MIB), (Zero, 0, 50 * MIB, MIB)]
        {
            assert_eq!(peer.call(request).await, DONE);
        }
        let all =
            [(3, HOLE), (2, 0), (35, HOLE), (1, 0), (23, HOLE)].map(|(mib, it)| (mib * MIB, it));
        for _ in 0..2 {
            assert_eq!(peer.status(0, 0, SIZE).await, all);
            let mut at = 0;
            for extent in all {
                assert_eq!(peer.status(8, at, SIZE - at).await, [extent]);
                at += extent.0;
            }
        }
        assert_eq!(peer.status(8, 3 * MIB + 1, 5).await, [(5, 0)]);
    });
}

#[test]
fn a_snapshot_is_read_only_and_keeps_its_bytes() {
    simulate(async |rig| {
        let mut head = rig.modern(DISK).await;
        assert_eq!(head.call((Write, 0, 0, 2)).await, DONE);
        rig.images.open(&disk(), Access::Write).await.unwrap().create_snapshot("a").await.unwrap();
        assert_eq!(head.call((Write, 0, 2, 2)).await, DONE);
        let mut snapshot = rig.modern("data/disk@a").await;
        for command in [Write, Trim, Zero] {
            assert_eq!(snapshot.call((command, 0, 0, 4)).await, Err(EPERM));
        }
        assert_eq!(snapshot.call((Read, 0, 0, 4)).await, Ok(vec![7, 7, 0, 0]));
    });
}

#[test]
fn connections_share_one_lock_which_a_stop_gives_up() {
    simulate(async |rig| {
        let holder = async || rig.images.info(&disk()).await.unwrap().holder;
        let (mut peers, mut holders) =
            ([rig.simple(DISK).await, rig.modern(DISK).await], Vec::new());
        for peer in &mut peers {
            assert_eq!(peer.call((Write, 0, 0, 1)).await, DONE);
            assert_eq!(peer.call((Flush, 0, 0, 0)).await, DONE);
            holders.push(holder().await.unwrap());
        }
        assert_eq!(holders[0], holders[1]);
        rig.server.stop().await;
        assert_eq!(holder().await, None);
        assert!(peers[0].is_cut_off().await);
    });
}

#[test]
fn a_name_that_passes_to_another_image_serves_that_one() {
    simulate(async |rig| {
        let mut old = rig.simple(DISK).await;
        assert_eq!(old.call((Write, 0, 0, 1)).await, DONE);
        rig.images.rename(&disk(), "old").await.unwrap();
        rig.images.create(&disk(), SIZE).await.unwrap();
        assert_eq!(rig.simple(DISK).await.call((Read, 0, 0, 1)).await, Ok(vec![0]));
        assert_eq!(old.call((Read, 0, 0, 1)).await, Ok(vec![7]));
    });
}

#[test]
fn requests_run_together_and_all_are_answered_before_a_disconnect() {
    simulate(async |rig| {
        let (mut peer, began) = (rig.simple(DISK).await, rig.world.elapsed());
        for cookie in 0..1000 {
            peer.send(cookie, (Write, 0, cookie, 1), &[7]).await;
        }
        peer.send(0, (Disconnect, 0, 0, 0), &[]).await;
        let mut cookies = BTreeSet::new();
        for _ in 0..1000 {
            let (cookie, outcome) = peer.reply(0).await;
            assert!(outcome.is_ok() && cookies.insert(cookie));
        }
        assert!(peer.is_cut_off().await);
        // In virtual time. One after another, they take about six seconds.
        assert!(rig.world.elapsed() - began < Duration::from_secs(2));
    });
}

#[test]
fn a_write_of_a_broken_connection_never_lands_after_one_of_the_next() {
    simulate(async |rig| {
        let mut witness = rig.simple(DISK).await;
        for _ in 0..50 {
            let (mut old, mut new) = (rig.simple(DISK).await, rig.connect(3).await);
            // With so many, some are slower than the next handshake.
            for place in 0..100 {
                old.send(place, (Write, 0, place, 1), &[1]).await;
            }
            drop(old);
            new.ask(7, &export(DISK)).await;
            assert_eq!(new.call((Write, 0, 0, 100)).await, DONE);
            rig.world.sleep(Duration::from_secs(1)).await;
            assert_eq!(witness.call((Read, 0, 0, 100)).await, Ok(vec![7; 100]));
        }
    });
}

#[test]
fn the_clusters_failures_are_reported_and_the_connection_lives_on() {
    simulate(async |rig| {
        let mut peer = rig.modern(DISK).await;
        assert_eq!(peer.call((Write, 0, 0, 1)).await, DONE);
        rig.model.set_space(Space::Full);
        assert_eq!(peer.call((Write, 0, 1, 1)).await, Err(ENOSPC));
        // Zeros need space only if they may not be a hole.
        assert_eq!(peer.call((Zero, 2, 1, 1)).await, Err(ENOSPC));
        assert_eq!(peer.call((Zero, 0, 1, 1)).await, DONE);
        rig.model.set_faults_per_1000(1000);
        assert_eq!(peer.call((Read, 0, 0, 2)).await, Err(EIO));
        rig.model.set_faults_per_1000(0);
        assert_eq!(peer.call((Read, 0, 0, 2)).await, Ok(vec![7, 0]));
    });
}

#[test]
fn an_idle_client_stays_and_one_that_stalls_in_a_request_is_cut_off() {
    simulate(async |rig| {
        let mut peer = rig.simple(DISK).await;
        rig.world.sleep(Duration::from_secs(600)).await;
        peer.send(1, (Write, 0, 0, 2), &[7]).await;
        assert!(peer.is_cut_off().await);
        assert!((630..640).contains(&rig.world.elapsed().as_secs()));

        let mut peer = rig.simple(DISK).await;
        assert_eq!(peer.call((Read, 0, 0, 2)).await, Ok(vec![0, 0]));
        peer.socket.write_all(&[0; 28]).await.unwrap();
        assert!(peer.is_cut_off().await);
    });
}

#[test]
fn a_client_that_takes_no_replies_holds_little_memory_and_not_for_long() {
    simulate(async |rig| {
        let (mut deaf, mut other) = (rig.simple(DISK).await, rig.simple(DISK).await);
        rig.model.take_calls();
        for cookie in 0..1000 {
            deaf.send(cookie, (Read, 0, 0, 4 * MIB), &[]).await;
        }
        rig.host.sleep(Duration::from_secs(1)).await;
        // Fifteen fit in 64 MiB, and the image looks at its header now and then.
        assert!((15..20).contains(&rig.model.take_calls().reads));
        assert_eq!(other.call((Read, 0, 0, 1)).await, Ok(vec![0]));
        rig.host.sleep(Duration::from_secs(31)).await;
        assert!(deaf.socket.write_u8(0).await.is_err());
    });
}

#[test]
fn a_change_that_waits_for_the_lock_dies_with_its_connection_unless_the_client_said_goodbye() {
    simulate(async |rig| {
        let elsewhere = rig.images.open(&disk(), Access::Write).await.unwrap();
        for (command, flags, payload, last, expected) in [
            (Write, 0, &[1][..], Flush, 2),
            (Trim, 0, &[], Flush, 2),
            (Zero, 0, &[], Flush, 2),
            (Zero, 2, &[], Flush, 2),
            (Write, 0, &[1], Disconnect, 1),
        ] {
            let mut old = rig.simple(DISK).await;
            elsewhere.write(0, vec![3].into()).await.unwrap();
            rig.model.set_write_delay(Duration::from_secs(20));
            old.send(1, (command, flags, 0, 1), payload).await;
            old.send(2, (last, 0, 0, 0), &[]).await;
            rig.world.sleep(Duration::from_secs(1)).await;
            rig.model.set_write_delay(Duration::ZERO);
            drop(old);
            elsewhere.write(0, vec![2].into()).await.unwrap();
            rig.world.sleep(Duration::from_secs(60)).await;
            assert_eq!(elsewhere.read(0, 1).await.unwrap()[0], expected, "{command:?}");
        }
    });
}
