//! Blocks that are lent for measuring the disk.

use std::io::ErrorKind;

use shoal_store::Scratch;

use crate::rig::{KIB, MIB, Rig, name, noise, simulate, small, write};

async fn scribble(scratch: &Scratch) {
    for extent in scratch.extents() {
        let len = (extent.end - extent.start) as usize;
        scratch.write(extent.start, noise(0, len)).await.unwrap();
    }
}

async fn store(rig: &mut Rig, numbers: std::ops::Range<u64>) {
    for number in numbers {
        rig.apply(&name(number), vec![write(0, &noise(number + 1, 300 * KIB))]).await;
    }
}

async fn check(rig: &Rig, numbers: std::ops::Range<u64>) {
    for number in numbers {
        assert!(rig.read(&name(number), 0, MIB).await.unwrap() == noise(number + 1, 300 * KIB));
    }
    rig.store.audit().await.unwrap();
}

#[test]
fn a_loan_overlaps_no_data_and_comes_back() {
    simulate(small(), async |_, mut rig| {
        store(&mut rig, 0..10).await;
        let scratch = rig.store.scratch(16 * MIB as u64).await.unwrap();
        store(&mut rig, 10..20).await;
        scribble(&scratch).await;
        rig.store.checkpoint().await.unwrap();
        let used = rig.store.usage().used_bytes;
        drop(scratch);
        assert_eq!(used - rig.store.usage().used_bytes, 16 * MIB as u64);
        rig.store.checkpoint().await.unwrap();
        check(&rig, 0..20).await;
    });
}

#[test]
fn a_crash_during_a_loan_leaks_nothing() {
    simulate(small(), async |world, mut rig| {
        let scratch = rig.store.scratch(16 * MIB as u64).await.unwrap();
        store(&mut rig, 0..10).await;
        rig.store.checkpoint().await.unwrap();
        scribble(&scratch).await;
        let rig = rig.restart(world).await;
        assert!(rig.store.usage().used_bytes < 8 * MIB as u64);
        check(&rig, 0..10).await;
    });
}

#[test]
fn a_loan_never_fills_the_store_and_is_all_that_can_be_written() {
    simulate(small(), async |_, rig| {
        let scratch = rig.store.scratch(u64::MAX).await.unwrap();
        assert!(!rig.store.usage().full);
        let end = scratch.extents().iter().map(|extent| extent.end).max().unwrap();
        let refusal = scratch.write(end - 4096, noise(0, 8 * KIB)).await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::InvalidInput);
    });
}
