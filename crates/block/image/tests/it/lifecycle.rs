//! What calls cost, what is refused, and where space goes.

use std::pin::pin;
use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::{join, join_all};
use shoal_client::model::{Calls, Space};
use shoal_image::{Access, Basis, Error, Image, REQUEST_BYTES_MAX, SIZE_MAX, Scope};

use crate::rig::{DATA, OBJECT, Rig, check, contents, filled, spec};

#[test]
fn a_small_read_or_write_is_one_call() {
    check(1, async |rig| {
        let image = rig.open("disk").await;
        image.create_snapshot("s").await.unwrap();
        image.write(0, filled(1, 1)).await.unwrap();
        rig.model.take_calls();
        let began = rig.world.elapsed();
        for _ in 0..100 {
            image.write(OBJECT, filled(2, OBJECT)).await.unwrap();
            image.read(OBJECT, OBJECT).await.unwrap();
        }
        let (Calls { reads, writes }, time) = (rig.model.take_calls(), rig.world.elapsed() - began);
        // The rest are the polls of the header.
        assert!(
            writes == 100 && (100..=101 + time.as_secs()).contains(&reads),
            "{reads}, {writes}"
        );
    });
}

#[test]
fn bad_requests_are_refused_and_change_nothing() {
    check(1, async |rig| {
        let (image, end) = (rig.open("disk").await, 4 * OBJECT);
        image.create_snapshot("s").await.unwrap();
        let reader = rig.open("disk@s").await;
        for (outcome, errno) in [
            (image.write(end - 1, filled(1, 2)).await, libc::EINVAL),
            (image.discard(u64::MAX, 2).await, libc::EINVAL),
            (image.read(end, 1).await.map(drop), libc::EINVAL),
            (image.read(0, REQUEST_BYTES_MAX + 1).await.map(drop), libc::EOVERFLOW),
            (image.resize(SIZE_MAX + 1).await, libc::EINVAL),
            (image.create_snapshot("s").await, libc::EEXIST),
            (image.create_snapshot("a@b").await, libc::EINVAL),
            (image.roll_back("t").await, libc::ENOENT),
            (reader.write(0, filled(1, 1)).await, libc::EROFS),
            (rig.images.open(&spec("disk@s"), Access::Write).await.map(drop), libc::EROFS),
            (rig.images.create(&spec("disk"), 1).await, libc::EEXIST),
            (rig.images.create(&spec("nowhere/disk"), 1).await, libc::ENOENT),
        ] {
            assert_eq!(outcome.map_err(|error| error.errno()), Err(errno));
        }
        for offset in [5, OBJECT - 2] {
            let swap = image.compare_and_write(offset, [0, 0, 0, 7][..].into(), filled(1, 4));
            assert_eq!(swap.await, Err(Error::Mismatch(offset + 3)));
        }
        assert_eq!(rig.model.objects(DATA), []);
        image.close().await.unwrap();
        assert_eq!(image.write(0, filled(1, 1)).await, Err(Error::Closed));
    });
}

#[test]
fn space_comes_back_also_on_a_full_cluster() {
    check(3, async |rig| {
        let image = rig.open("disk").await;
        image.write(0, filled(1, 4 * OBJECT)).await.unwrap();
        image.create_snapshot("s").await.unwrap();
        image.close().await.unwrap();
        rig.model.set_space(Space::Full);
        let image = rig.open("disk").await;
        assert_eq!(image.write(0, filled(2, 1)).await.unwrap_err().errno(), libc::ENOSPC);
        image.discard(0, 3 * OBJECT).await.unwrap();
        assert_eq!((rig.stored_bytes() as u64, rig.model.preserved(DATA).len()), (OBJECT, 3));
        image.remove_snapshot("s").await.unwrap();
        rig.images.collect().await.unwrap();
        assert_eq!(rig.model.preserved(DATA), []);
        image.close().await.unwrap();
        rig.images.remove(&spec("disk")).await.unwrap();
        rig.images.collect().await.unwrap();
        rig.assert_empty();
    });
}

#[test]
fn the_largest_image_costs_only_what_is_written() {
    check(1, async |rig| {
        rig.images.create(&spec("vast"), SIZE_MAX).await.unwrap();
        let (image, middle) = (rig.open("vast").await, SIZE_MAX / 2);
        image.write(middle, filled(1, OBJECT)).await.unwrap();
        image.create_snapshot("s").await.unwrap();
        rig.images.create_clone(&spec("vast@s"), &spec("meta/clone")).await.unwrap();
        let clone = rig.open("meta/clone").await;
        clone.flatten().await.unwrap();
        let written = middle..middle + OBJECT;
        assert_eq!(clone.extents(0, SIZE_MAX).await.unwrap(), [written]);
        image.discard(0, SIZE_MAX).await.unwrap();
        assert_eq!(image.changes("s", 0, SIZE_MAX).await.unwrap().len(), 1);
        image.resize(0).await.unwrap();
        assert!(rig.model.take_calls().reads < 200);
    });
}

#[test]
fn an_image_in_use_is_not_removed_but_one_whose_user_has_died_is() {
    check(5, async |rig| {
        let (disk, refusal) = (spec("disk"), "data/disk is in use");
        let reader = rig.images.open(&disk, Access::Read).await.unwrap();
        assert!(rig.images.remove(&disk).await.unwrap_err().to_string().starts_with(refusal));
        reader.close().await.unwrap();
        let (host, _writer) = rig.writer("writer").await;
        assert!(rig.images.remove(&disk).await.unwrap_err().to_string().starts_with(refusal));
        rig.world.kill(&host);
        rig.images.remove(&disk).await.unwrap();
        assert!(rig.images.list("data").await.unwrap().is_empty());
    });
}

#[test]
fn of_a_clone_and_the_removal_of_its_snapshot_exactly_one_succeeds() {
    check(30, async |rig| {
        let (image, parent, child) = (rig.open("disk").await, spec("disk@s"), spec("clone"));
        image.write(0, filled(1, 4 * OBJECT)).await.unwrap();
        image.create_snapshot("s").await.unwrap();
        image.discard(0, 4 * OBJECT).await.unwrap();
        let remove = async {
            rig.world.sleep(Duration::from_millis(rig.world.random_below(8))).await;
            image.remove_snapshot("s").await
        };
        let outcomes = join(rig.images.create_clone(&parent, &child), remove).await;
        rig.images.collect().await.unwrap();
        match outcomes {
            (Ok(()), Err(Error::Busy(why))) if why.contains("data/clone") => {
                assert_eq!(contents(&rig.open("clone").await).await, filled(1, 4 * OBJECT));
            }
            (Err(Error::NotFound(_)), Ok(())) => assert_eq!(rig.model.preserved(DATA), []),
            other => panic!("{other:?}"),
        }
    });
}

#[test]
fn of_a_write_and_the_removal_of_its_image_exactly_one_succeeds() {
    check(30, async |rig| {
        let disk = spec("disk");
        let write = async {
            rig.world.sleep(Duration::from_millis(rig.world.random_below(20))).await;
            let image = rig.images.open(&disk, Access::Write).await?;
            image.write(0, filled(1, 1)).await.map(|()| image)
        };
        match join(write, rig.images.remove(&disk)).await {
            (Ok(image), Err(Error::Busy(_))) => {
                assert_eq!(image.read(0, 1).await.unwrap(), [1][..])
            }
            (Err(Error::NotFound(_)), Ok(())) => {
                rig.images.collect().await.unwrap();
                rig.assert_empty();
            }
            (written, removed) => panic!("{:?}, {removed:?}", written.map(drop)),
        }
    });
}

#[test]
fn two_renames_to_one_name_lose_no_image() {
    check(10, async |rig| {
        let (disk, other) = (spec("disk"), spec("other"));
        rig.images.create(&other, 1).await.unwrap();
        let outcomes =
            join(rig.images.rename(&disk, "new"), rig.images.rename(&other, "new")).await;
        let expected = match outcomes {
            (Ok(()), Err(Error::Exists(_))) => ["new", "other"],
            (Err(Error::Exists(_)), Ok(())) => ["disk", "new"],
            other => panic!("{other:?}"),
        };
        assert_eq!(rig.images.list("data").await.unwrap(), expected);
    });
}

#[test]
fn a_reader_that_slept_through_the_removal_of_its_snapshot_gets_an_error() {
    check(3, async |rig| {
        let image = rig.open("disk").await;
        image.write(0, filled(1, 1)).await.unwrap();
        image.create_snapshot("s").await.unwrap();
        image.write(0, filled(2, 1)).await.unwrap();
        let (host, images) = rig.process("reader").await;
        let reader = images.open(&spec("disk@s"), Access::Read).await.unwrap();
        rig.world.pause(&host);
        image.remove_snapshot("s").await.unwrap();
        rig.images.collect().await.unwrap();
        assert!(matches!(reader.read(0, 1).await, Err(Error::NotFound(_))));
    });
}

#[test]
fn a_reader_of_a_snapshot_that_was_just_removed_never_sees_later_writes() {
    check(5, async |rig| {
        let image = rig.open("disk").await;
        image.write(0, filled(1, 1)).await.unwrap();
        image.create_snapshot("s").await.unwrap();
        let (host, images) = rig.process("reader").await;
        let reader = images.open(&spec("disk@s"), Access::Read).await.unwrap();
        // It neither polls nor hears notices, and so reads for as long as its lease lasts.
        rig.world.pause(&host);
        image.remove_snapshot("s").await.unwrap();
        image.write(0, filled(2, 2 * OBJECT)).await.unwrap();
        let mut expected = vec![0; 4 * OBJECT as usize];
        expected[0] = 1;
        assert!(contents(&reader).await == expected);
        rig.images.collect().await.unwrap();
        image.write(0, filled(3, 4 * OBJECT)).await.unwrap();
        assert_eq!(rig.model.preserved(DATA), []);
    });
}

#[test]
fn a_write_that_lands_after_the_collector_has_passed_leaves_no_garbage() {
    check(5, async |rig| {
        let (host, image) = rig.writer("writer").await;
        image.create_snapshot("s").await.unwrap();
        image.write(OBJECT, filled(1, 1)).await.unwrap();
        rig.model.set_write_delay(Duration::from_secs(30));
        let slow = host.spawn({
            let image = image.clone();
            async move { image.write(0, filled(2, 1)).await }
        });
        rig.world.sleep(Duration::from_secs(1)).await;
        rig.model.set_write_delay(Duration::ZERO);
        image.remove_snapshot("s").await.unwrap();
        rig.images.collect().await.unwrap();
        slow.await.unwrap();
        assert_eq!(rig.model.preserved(DATA).len(), 1);
        image.close().await.unwrap();
        rig.images.collect().await.unwrap();
        assert_eq!(rig.model.preserved(DATA), []);
    });
}

#[test]
fn an_image_is_not_removed_under_a_user_that_is_slow_to_answer() {
    check(5, async |rig| {
        let (host, images) = rig.process("slow").await;
        let _open = images.open(&spec("disk"), Access::Write).await.unwrap();
        rig.world.pause(&host);
        let wake = async {
            rig.world.sleep(Duration::from_secs(2)).await;
            rig.world.resume(&host);
        };
        let (removed, ()) = join(rig.images.remove(&spec("disk")), wake).await;
        assert!(matches!(removed, Err(Error::Busy(_))), "{removed:?}");
    });
}

#[test]
fn an_image_that_could_not_be_watched_when_it_was_opened_is_watched_later() {
    check(1, async |rig| {
        let (objects, mut watches) = (rig.model.client().namespace(DATA, "other"), Vec::new());
        while let Some(watch) = {
            let batch = (0..256).map(|n| objects.watch(format!("{}.{n}", watches.len())));
            Some(join_all(batch).await).filter(|batch| batch.iter().any(Result::is_ok))
        } {
            watches.push(watch);
        }
        let _open = rig.open("disk").await;
        drop(watches);
        rig.world.sleep(Duration::from_secs(10)).await;
        assert!(matches!(rig.images.remove(&spec("disk")).await, Err(Error::Busy(_))));
    });
}

#[test]
fn of_two_that_grow_an_image_at_once_neither_shrinks_it() {
    check(20, async |rig| {
        let (first, second) = (rig.open("disk").await, rig.open("disk").await);
        let (larger, smaller) = join(first.grow(9 * OBJECT), second.grow(5 * OBJECT)).await;
        assert!(larger.unwrap() && smaller.is_ok());
        assert_eq!(second.info().await.unwrap().size, 9 * OBJECT);
        assert!(!second.grow(5 * OBJECT).await.unwrap());
    });
}

/// A clone of `disk`, which is all ones, with the snapshot `fresh`.
async fn fresh_clone(rig: &Rig) -> Image {
    let image = rig.open("disk").await;
    image.write(0, filled(1, 4 * OBJECT)).await.unwrap();
    image.create_snapshot("s").await.unwrap();
    rig.images.create_clone(&spec("disk@s"), &spec("clone")).await.unwrap();
    let clone = rig.open("clone").await;
    clone.create_snapshot("fresh").await.unwrap();
    clone
}

#[test]
fn rolling_a_clone_back_frees_its_copies_also_on_a_full_cluster() {
    check(3, async |rig| {
        let clone = fresh_clone(rig).await;
        clone.write(1, filled(2, 2 * OBJECT)).await.unwrap();
        rig.model.set_space(Space::Full);
        clone.roll_back("fresh").await.unwrap();
        assert_eq!(rig.stored_bytes() as u64, 4 * OBJECT);
        assert_eq!(contents(&clone).await, filled(1, 4 * OBJECT));
    });
}

#[test]
fn a_rollback_amid_flattening_loses_nothing() {
    check(40, async |rig| {
        let clone = fresh_clone(rig).await;
        let roll_back = async {
            rig.world.sleep(Duration::from_millis(rig.world.random_below(12))).await;
            clone.roll_back("fresh").await
        };
        let (flattened, rolled_back) = join(clone.flatten(), roll_back).await;
        flattened.and(rolled_back).unwrap();
        assert_eq!(contents(&clone).await, filled(1, 4 * OBJECT));
    });
}

#[test]
fn a_survey_finds_ranges_a_batch_at_a_time_and_fails_once_its_snapshot_is_gone() {
    check(1, async |rig| {
        let (image, size) = (rig.open("disk").await, 1000 * OBJECT);
        image.resize(size).await.unwrap();
        image.create_snapshot("s").await.unwrap();
        for offset in [0, size - OBJECT] {
            image.write(offset, filled(1, OBJECT)).await.unwrap();
        }
        let mut found = Vec::new();
        for basis in [Basis::Nothing(Scope::Own), Basis::Snapshot("s")] {
            let survey = image.survey(basis, size).await.unwrap();
            found.push(survey.map_ok(|it| it.range).try_collect::<Vec<_>>().await.unwrap());
        }
        assert_eq!(found, [[0..OBJECT, size - OBJECT..size], [0..OBJECT, size - OBJECT..size]]);
        let mut survey = pin!(image.survey(Basis::Snapshot("s"), size).await.unwrap());
        assert!(survey.try_next().await.unwrap().is_some());
        image.remove_snapshot("s").await.unwrap();
        assert!(matches!(survey.try_next().await, Err(Error::NotFound(_))));
    });
}
