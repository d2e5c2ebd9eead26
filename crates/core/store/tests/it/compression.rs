//! What compression saves and costs, and what becomes of a damaged unit. `crash` has the rest.

use bytes::Bytes;
use shoal_io::sim::{Fault, World};
use shoal_io::{Flow, Open};
use shoal_ops::Edit;
use shoal_placement::PoolId;

use crate::damage::is_damaged;
use crate::rig::{DIRECTORY, KIB, MIB, Rig, name, noise, prose, shard, simulate, small, write};

const BLOCK: usize = 4 * KIB;
const UNIT: usize = 64 * KIB;

fn compressing(test: impl AsyncFn(&World, Rig)) {
    simulate(small(), async |world, rig| {
        rig.store.compress_pools([PoolId(1)]);
        test(world, rig).await;
    });
}

async fn blocks_used(rig: &Rig) -> usize {
    rig.store.audit().await.unwrap().data_bytes as usize / BLOCK
}

/// Flips a byte in the second block of the disk's first frame.
async fn rot_first_frame(world: &World, mut rig: Rig) -> Rig {
    rig.store.checkpoint().await.unwrap();
    rig.host = world.restart(&rig.host);
    let volume = rig.host.volume(DIRECTORY).await.unwrap();
    let disk = volume.open_disk("data", Open::Existing).await.unwrap();
    let bytes = disk.read(0, disk.size() as usize).await.unwrap();
    let at = bytes.chunks(BLOCK).position(|block| block.starts_with(b"\x28\xb5\x2f\xfd")).unwrap();
    world.flip_byte(&rig.host, "/osd/data", ((at + 1) * BLOCK + 100) as u64);
    let rig = rig.restart(world).await;
    rig.store.compress_pools([PoolId(1)]);
    rig
}

#[test]
fn only_the_named_pools_and_only_the_units_that_shrink_are_compressed() {
    compressing(async |_, mut rig| {
        let mixed: Bytes = [noise(1, MIB / 2), prose(2, MIB / 2)].concat().into();
        let mut used = 0;
        for (data, blocks) in [
            (prose(1, MIB), 16 * 9),
            (noise(1, MIB), 16 * 16),
            (mixed, 8 * 16 + 8 * 9),
            (vec![7; 10 * KIB].into(), 1),
            (vec![7; 100].into(), 1),
        ] {
            rig.apply(&name(used), vec![write(0, &data)]).await;
            assert!(rig.read(&name(used), 0, MIB).await.unwrap() == data);
            used += blocks;
            assert_eq!(blocks_used(&rig).await, used);
        }
        let usage = rig.store.shard_usage(shard(1));
        assert_eq!(usage.compressed_bytes as usize, (24 * 9 + 1) * BLOCK);
        assert_eq!(usage.uncompressed_bytes as usize, (24 * 16 + 3) * BLOCK);

        rig.prepare(shard(2), &name("a"), vec![write(0, &prose(1, MIB))]).await;
        rig.commit(shard(2));
        assert_eq!(blocks_used(&rig).await, used + 256);
    });
}

#[test]
fn a_large_write_is_one_write_and_a_small_read_costs_one_unit() {
    compressing(async |world, mut rig| {
        let (object, data, before) = (name("a"), prose(1, MIB), rig.store.traffic());
        rig.apply(&object, vec![write(0, &data)]).await;
        let stored = |units: usize| Flow { calls: 1, bytes: (units * 9 * BLOCK) as u64 };
        assert_eq!((rig.store.traffic() - before).data.writes, stored(16));
        // A store reads packs whether or not it has been told to make any.
        let rig = rig.restart(world).await;
        for (offset, len, units) in [(300 * KIB, BLOCK, 1), (UNIT - 1, 2, 2), (0, MIB, 16)] {
            let before = rig.store.traffic();
            assert!(rig.read(&object, offset, len).await.unwrap() == data[offset..][..len]);
            assert_eq!((rig.store.traffic() - before).data.reads, stored(units));
        }
    });
}

#[test]
fn small_overwrites_ride_in_the_log_until_their_pack_saves_nothing() {
    compressing(async |_, mut rig| {
        let (object, mut data) = (name("a"), prose(1, UNIT).to_vec());
        rig.apply(&object, vec![write(0, &data.clone().into())]).await;
        assert_eq!(blocks_used(&rig).await, 9);
        for block in 0..16 {
            let (new, before) = (noise(block as u64, BLOCK), rig.store.traffic());
            rig.apply(&object, vec![write(block * BLOCK, &new)]).await;
            let has_dissolved = (rig.store.traffic() - before).data != Default::default();
            assert_eq!(has_dissolved, block == 6);
            data[block * BLOCK..][..BLOCK].copy_from_slice(&new);
            assert!(rig.read(&object, 0, UNIT).await.unwrap() == data);
            assert_eq!(blocks_used(&rig).await, (10 + block).min(16));
        }
        assert_eq!(rig.store.shard_usage(shard(1)).compressed_bytes, 0);
    });
}

#[test]
fn what_zeroing_and_truncation_leave_of_a_unit_is_compressed_again() {
    compressing(async |_, mut rig| {
        let (object, mut data) = (name("a"), prose(1, 2 * UNIT).to_vec());
        rig.apply(&object, vec![write(0, &data.clone().into())]).await;
        rig.apply(&object, vec![Edit::Zero { offset: 4096, length: 10 * 4096 }]).await;
        data[BLOCK..11 * BLOCK].fill(0);
        assert_eq!(blocks_used(&rig).await, 4 + 9);
        data.truncate(UNIT + 4 * BLOCK + 10);
        rig.apply(&object, vec![Edit::Truncate(data.len() as u64)]).await;
        assert_eq!(blocks_used(&rig).await, 4 + 3);
        data.resize(2 * UNIT, 0);
        rig.apply(&object, vec![Edit::Truncate(data.len() as u64)]).await;
        assert!(rig.read(&object, 0, MIB).await.unwrap() == data);
    });
}

#[test]
fn a_rotten_unit_fails_alone_and_is_healed_whole_or_block_by_block() {
    for step in [UNIT, BLOCK] {
        compressing(async |world, mut rig| {
            let (object, data) = (name("a"), prose(1, 3 * UNIT));
            rig.apply(&object, vec![write(0, &data)]).await;
            let mut rig = rot_first_frame(world, rig).await;
            assert!(rig.read(&object, UNIT, MIB).await.unwrap() == data[UNIT..]);
            rig.apply(&object, vec![write(10, &data.slice(10..20))]).await;
            for offset in (0..UNIT).step_by(step) {
                for rest in (offset..UNIT).step_by(BLOCK) {
                    assert!(is_damaged(rig.read(&object, rest, 1).await));
                }
                let end = offset + step;
                rig.apply(&object, vec![write(offset, &data.slice(offset..end))]).await;
                assert!(rig.read(&object, 0, end).await.unwrap() == data[..end]);
            }
            assert_eq!(blocks_used(&rig).await, 2 * 9 + if step == UNIT { 9 } else { 16 });
        });
    }
}

#[test]
fn blocks_of_a_unit_that_are_marked_lost_fail_alone() {
    compressing(async |world, mut rig| {
        let (object, data) = (name("a"), prose(1, UNIT));
        rig.apply(&object, vec![write(0, &data)]).await;
        for (lost, blocks) in [(1, 9), (12, 3), (16, 0)] {
            rig.apply(&object, vec![Edit::Lose { offset: 0, length: (lost * BLOCK) as u64 }]).await;
            assert!(is_damaged(rig.read(&object, lost * BLOCK - 1, 1).await));
            assert!(rig.read(&object, lost * BLOCK, UNIT).await.unwrap() == data[lost * BLOCK..]);
            assert_eq!(blocks_used(&rig).await, blocks);
        }
        let mut rig = rig.restart(world).await;
        rig.apply(&object, vec![write(0, &data)]).await;
        assert!(rig.read(&object, 0, UNIT).await.unwrap() == data);
    });
}

#[test]
fn a_pack_that_cannot_be_read_for_a_while_loses_nothing() {
    compressing(async |world, mut rig| {
        let (object, data) = (name("a"), prose(1, UNIT));
        rig.apply(&object, vec![write(0, &data)]).await;
        rig.store.checkpoint().await.unwrap();
        world.fail_io(&rig.host, "/osd/data", Fault::Read, 3);
        rig.apply(&object, vec![Edit::Truncate(4 * 4096)]).await;
        assert_eq!(blocks_used(&rig).await, 9);
        assert!(rig.read(&object, 0, UNIT).await.unwrap() == data[..4 * BLOCK]);
    });
}

#[test]
fn an_undecided_entry_whose_pack_is_rotten_is_not_rebuilt() {
    compressing(async |world, mut rig| {
        rig.prepare(shard(1), &name("a"), vec![write(0, &prose(1, MIB))]).await;
        let host = world.restart(&rig.host);
        world.flip_byte(&host, "/osd/data", 5 * BLOCK as u64);
        let store = crate::rig::open(&host, &rig.options).await.unwrap();
        assert!(is_damaged(store.recover(shard(1)).await));
    });
}
