//! One writer at a time.

use std::time::Duration;

use futures_util::future::{join, join_all};
use shoal_image::{Error, Image};

use crate::rig::{OBJECT, check, contents, filled, spec};

#[test]
fn an_idle_holder_hands_over_and_takes_the_lock_back() {
    check(5, async |rig| {
        let (_, first) = rig.writer("first").await;
        let began = rig.world.elapsed();
        let (_, second) = rig.writer("second").await;
        first.write(1, filled(2, 1)).await.unwrap();
        second.write(2, filled(3, 1)).await.unwrap();
        assert!(rig.world.elapsed() - began < Duration::from_secs(5), "somebody was fenced");
        assert_eq!(first.read(0, 4).await.unwrap(), [1, 2, 3, 0][..]);
    });
}

#[test]
fn a_frozen_holder_is_fenced_within_ten_seconds_and_its_late_writes_are_refused() {
    check(10, async |rig| {
        let (host, frozen) = rig.writer("frozen").await;
        rig.world.pause(&host);
        let late = host.spawn({
            let frozen = frozen.clone();
            async move { frozen.write(0, filled(9, 1)).await }
        });
        let began = rig.world.elapsed();
        let (_, successor) = rig.writer("successor").await;
        assert!(rig.world.elapsed() - began < Duration::from_secs(10));
        rig.world.resume(&host);
        assert!(matches!(late.await, Err(Error::Fenced(_))));
        successor.close().await.unwrap();
        assert!(matches!(frozen.write(0, filled(9, 1)).await, Err(Error::Fenced(_))));
        assert_eq!(frozen.read(0, 1).await.unwrap(), [1][..]);
    });
}

#[test]
fn a_discard_that_sleeps_until_its_fence_has_ended_goes_no_further() {
    check(3, async |rig| {
        let ((host, frozen), size) = (rig.writer("frozen").await, 400 * OBJECT);
        frozen.resize(size).await.unwrap();
        rig.model.take_calls();
        let discard = host.spawn(async move { frozen.discard(0, size).await });
        while rig.model.take_calls().writes == 0 {
            rig.world.sleep(Duration::from_millis(1)).await;
        }
        rig.world.pause(&host);
        let successor = rig.open("disk").await;
        successor.write(0, filled(2, size)).await.unwrap();
        successor.close().await.unwrap();
        rig.world.sleep(Duration::from_secs(25 * 60 * 60)).await;
        rig.world.resume(&host);
        assert!(matches!(discard.await, Err(Error::Fenced(_))));
        assert!(contents(&rig.open("disk").await).await == filled(2, size));
    });
}

#[test]
fn a_holder_that_was_fenced_only_for_a_snapshot_goes_on_after_it() {
    check(5, async |rig| {
        let (host, frozen) = rig.writer("frozen").await;
        rig.world.pause(&host);
        rig.open("disk").await.create_snapshot("s").await.unwrap();
        rig.world.resume(&host);
        frozen.write(0, filled(2, 1)).await.unwrap();
        assert_eq!(rig.open("disk@s").await.read(0, 1).await.unwrap(), [1][..]);
    });
}

#[test]
fn a_broken_lock_ends_its_holders_writes_and_spares_its_other_images() {
    check(5, async |rig| {
        rig.images.create(&spec("other"), 1).await.unwrap();
        let (broken, other) = (rig.open("disk").await, rig.open("other").await);
        for image in [&broken, &other] {
            image.write(0, filled(1, 1)).await.unwrap();
        }
        let holder = broken.info().await.unwrap().holder.unwrap();
        rig.open("disk").await.break_lock(holder).await.unwrap();
        assert!(matches!(broken.write(0, filled(2, 1)).await, Err(Error::Fenced(_))));
        other.write(0, filled(2, 1)).await.unwrap();
    });
}

/// Adds one to the first byte.
async fn increment(image: &Image) {
    loop {
        let old = image.read(0, 1).await.unwrap();
        match image.compare_and_write(0, old.clone(), filled(old[0] + 1, 1)).await {
            Err(Error::Mismatch(0)) => {}
            outcome => return outcome.unwrap(),
        }
    }
}

#[test]
fn busy_writers_take_turns_and_snapshots_fall_between_their_writes() {
    check(5, async |rig| {
        let mut writers = Vec::new();
        for name in ["a", "b", "c"] {
            writers.push(rig.writer(name).await.1);
        }
        let count = async |image| {
            for _ in 0..20 {
                increment(image).await;
            }
        };
        let snapshots = async {
            let (image, mut seen) = (rig.open("disk").await, Vec::new());
            for name in ["x", "y", "z"] {
                let before = image.read(0, 1).await.unwrap()[0];
                image.create_snapshot(name).await.unwrap();
                seen.push((name, before..=image.read(0, 1).await.unwrap()[0]));
            }
            seen
        };
        let (_, seen) = join(join_all(writers.iter().map(count)), snapshots).await;
        assert_eq!(writers[0].read(0, 1).await.unwrap(), [61][..]);
        for (name, bounds) in seen {
            let kept = rig.open(&format!("disk@{name}")).await.read(0, 1).await.unwrap()[0];
            assert!(bounds.contains(&kept), "{name} holds {kept}, not {bounds:?}");
        }
    });
}
