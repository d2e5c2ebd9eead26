//! What a disk says of itself, and that it holds to that.

use std::time::Duration;

use bytes::Buf;
use futures_util::future::join_all;
use shoal_client::model::Space;
use shoal_image::Access;
use shoal_iscsi::Admission;

use crate::peer::{Fault, Peer, TEST_READY, cdb};
use crate::rig::{BLOCKS, TARGET, disk, simulate};

async fn page(peer: &mut Peer, code: u8) -> Vec<u8> {
    peer.call(&[0x12, 1, code, 4, 0, 0], &[], 1024).await.unwrap()
}

async fn unmap(peer: &mut Peer, ranges: &[(u64, u32)]) -> Result<(), Fault> {
    let length = 16 * ranges.len() as u16;
    let mut list = [length + 6, length, 0, 0].map(u16::to_be_bytes).concat();
    for (first, count) in ranges {
        list.extend([&first.to_be_bytes()[..], &count.to_be_bytes(), &[0; 4]].concat());
    }
    let [high, low] = (length + 8).to_be_bytes();
    peer.tell(&[0x42, 0, 0, 0, 0, 0, 0, high, low, 0], &list).await
}

/// The first block and the count of each mapped run. The answer must have no gaps.
async fn mapped(peer: &mut Peer, mut first: u64) -> Vec<(u64, u32)> {
    let data = peer.call(&cdb(0x9e, 0x12, first, 4096), &[], 4096).await.unwrap();
    let runs = data[8..].chunks(16).filter_map(|mut run| {
        let (start, count) = (run.get_u64(), run.get_u32());
        assert_eq!(std::mem::replace(&mut first, start + u64::from(count)), start);
        (run.get_u8() == 0).then_some((start, count))
    });
    runs.collect()
}

#[test]
fn the_limits_that_are_advertised_are_those_that_are_enforced() {
    simulate(async |rig| {
        let peer = &mut rig.gateways[0].session("one").await;
        let limits = page(peer, 0xb0).await;
        let [transfer, blocks, ranges, same] = [8, 20, 24, 40].map(|at| (&limits[at..]).get_u32());
        let (bad_list, bad_field) = (Err(Fault::Check(5, 0x2600)), Err(Fault::Check(5, 0x2400)));
        let scattered = |count| Vec::from_iter((0..u64::from(count)).map(|at| (2 * at, 1)));
        assert_eq!(unmap(peer, &[(1, blocks)]).await, Ok(()));
        assert_eq!(unmap(peer, &[(1, blocks), (0, 1)]).await, bad_list);
        assert_eq!(unmap(peer, &scattered(ranges)).await, Ok(()));
        assert_eq!(unmap(peer, &scattered(ranges + 1)).await, bad_list);
        assert_eq!(peer.tell(&cdb(0x93, 0x08, 0, same), &[0; 512]).await, Ok(()));
        assert_eq!(peer.tell(&cdb(0x93, 0x08, 0, same + 1), &[0; 512]).await, bad_field);
        assert_eq!(peer.tell(&cdb(0x88, 0, 0, transfer), &[]).await, Ok(()));
        assert_eq!(peer.tell(&cdb(0x88, 0, 0, transfer + 1), &[]).await, bad_field);
        let compared = u32::from(limits[5]) + 1;
        let data = vec![0; 1024 * compared as usize];
        assert_eq!(peer.tell(&cdb(0x89, 0, 0, compared), &data).await, bad_field);
    });
}

#[test]
fn blocks_are_mapped_by_writes_and_freed_by_unmapping() {
    simulate(async |rig| {
        let peer = &mut rig.gateways[0].session("one").await;
        peer.tell(&cdb(0x93, 0x08, 8000, 5000), &[7; 512]).await.unwrap();
        peer.tell(&cdb(0x93, 0, BLOCKS - 8, 8), &[9; 512]).await.unwrap();
        assert_eq!(mapped(peer, 0).await, [(8000, 5000), (BLOCKS - 8, 8)]);
        let beyond = unmap(peer, &[(8000, 8), (BLOCKS, 1)]).await;
        assert_eq!((beyond, peer.read(8000).await), (Err(Fault::Check(5, 0x2100)), Ok(7)));
        unmap(peer, &[(9000, 8), (8800, 800), (9600, 8)]).await.unwrap();
        peer.tell(&cdb(0x93, 0x08, 12_000, 1000), &[0; 512]).await.unwrap();
        assert_eq!(mapped(peer, 8003).await, [(8003, 797), (9608, 2392), (BLOCKS - 8, 8)]);
        peer.tell(&cdb(0x93, 0x01, 8001, 1), &[]).await.unwrap();
        for (block, byte) in [(8001, 0), (8799, 7), (8800, 0), (9607, 0), (9608, 7), (12_000, 0)] {
            assert_eq!(peer.read(block).await, Ok(byte));
        }
    });
}

#[test]
fn compare_and_write_loses_no_count_among_initiators_of_two_gateways() {
    simulate(async |rig| {
        let count = async |number: usize| {
            let mut peer = rig.gateways[number % 2].session(&number.to_string()).await;
            let mut done = 0;
            while done < 20 {
                let old = peer.read(3).await.unwrap();
                match peer.tell(&cdb(0x89, 0, 3, 1), &[[old; 512], [old + 1; 512]].concat()).await {
                    Ok(()) => done += 1,
                    Err(fault) => assert_eq!(fault, Fault::Check(0xe, 0x1d00)),
                }
            }
            peer
        };
        let peer = &mut join_all((0..4).map(count)).await[0];
        assert_eq!(rig.stored(3).await, 80);
        let mut data = [80; 1024];
        data[300] = 0;
        assert!(peer.tell(&cdb(0x89, 0, 3, 1), &data).await.is_err());
        assert_eq!((peer.sense[0], (&peer.sense[3..]).get_u32()), (0xf0, 300));
    });
}

#[test]
fn a_disk_keeps_its_identity_across_gateways_and_renames_and_announces_a_new_size() {
    simulate(async |rig| {
        let mut one = rig.gateways[0].session("one").await;
        one.write(0, 5).await.unwrap();
        rig.images.rename(&disk(), "renamed").await.unwrap();
        rig.images.create(&disk(), 4096).await.unwrap();
        let mut two = rig.gateways[1].session("two").await;
        assert_eq!(two.read(0).await, Ok(5));
        assert_eq!(page(&mut one, 0x83).await, page(&mut two, 0x83).await);

        let image = rig.images.open(&"data/renamed".parse().unwrap(), Access::Write).await.unwrap();
        image.resize(3 << 40).await.unwrap();
        rig.world.sleep(Duration::from_secs(2)).await;
        assert_eq!(one.attentions().await, [0x2a09]);
        let short = one.call(&[0x25, 0, 0, 0, 0, 0, 0, 0, 0, 0], &[], 8).await.unwrap();
        let long = one.call(&cdb(0x9e, 0x10, 0, 32), &[], 32).await.unwrap();
        assert_eq!(((&short[..]).get_u32(), (&long[..]).get_u64()), (u32::MAX, (3 << 31) - 1));
        one.write(5 << 30, 6).await.unwrap();
        assert_eq!(image.read(5 << 39, 1).await.unwrap()[0], 6);
    });
}

#[test]
fn a_snapshot_is_a_read_only_disk_and_a_removed_image_leaves_a_gap() {
    simulate(async |rig| {
        let image = rig.images.open(&disk(), Access::Write).await.unwrap();
        image.write(0, vec![1].into()).await.unwrap();
        image.create_snapshot("then").await.unwrap();
        image.write(0, vec![2].into()).await.unwrap();
        let specs = [disk(), "data/gone".parse().unwrap(), disk().at("then")];
        rig.images.create(&specs[1], 4096).await.unwrap();
        rig.catalog.remove(TARGET).await.unwrap();
        rig.catalog.add(TARGET, &specs, Admission::default()).await.unwrap();
        rig.images.remove(&specs[1]).await.unwrap();

        let peer = &mut rig.gateways[0].session("one").await;
        let luns = peer.call(&[0xa0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0], &[], 256).await.unwrap();
        assert_eq!(Vec::from_iter(luns[8..].chunks(8).map(|lun| lun[1])), [0, 2]);
        let serial = page(peer, 0x80).await;
        assert_eq!(peer.read(0).await, Ok(2));
        peer.lun = 1;
        assert_eq!(peer.tell(TEST_READY, &[]).await, Err(Fault::Check(5, 0x2500)));
        assert_eq!(peer.call(&[0x12, 0, 0, 0, 1, 0], &[], 1).await, Ok(vec![0x7f]));
        peer.lun = 2;
        assert_eq!(peer.attentions().await, [0x2900]);
        assert_ne!(page(peer, 0x80).await, serial);
        assert_eq!(peer.read(0).await, Ok(1));
        assert_eq!(peer.write(0, 3).await, Err(Fault::Check(7, 0x2700)));
    });
}

#[test]
fn write_protection_by_a_mode_page_binds_every_gateway_until_a_reset() {
    simulate(async |rig| {
        let [mut one, mut two] =
            [rig.gateways[0].session("one").await, rig.gateways[1].session("two").await];
        let mut list = one.call(&[0x5a, 0, 0x0a, 0, 0, 0, 0, 0, 28, 0], &[], 28).await.unwrap();
        let select = [0x55, 0x10, 0, 0, 0, 0, 0, 0, 28, 0];
        list[20] |= 0x08;
        one.tell(&select, &list).await.unwrap();
        assert_eq!(two.attentions().await, [0x2a01]);
        assert_eq!(two.write(0, 1).await, Err(Fault::Check(7, 0x2700)));
        list[18] |= 0x04;
        assert_eq!(one.tell(&select, &list).await, Err(Fault::Check(5, 0x2600)));
        assert_eq!((two.manage(6, 0).await, two.attentions().await), (0, vec![0x2900]));
        two.write(0, 1).await.unwrap();
    });
}

#[test]
fn a_full_cluster_refuses_writes_but_still_lets_an_initiator_in_to_unmap() {
    simulate(async |rig| {
        rig.gateways[0].session("one").await.write(0, 1).await.unwrap();
        rig.model.set_space(Space::Full);
        let peer = &mut rig.gateways[1].session("one").await;
        assert_eq!(peer.write(0, 2).await, Err(Fault::Check(7, 0x2707)));
        unmap(peer, &[(0, 8192)]).await.unwrap();
        assert_eq!(peer.read(0).await, Ok(0));
    });
}
