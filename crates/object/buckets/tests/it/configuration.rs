//! No gateway acts on a configuration that has been replaced, and none does a thing twice.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::{join, join_all};
use shoal_buckets::{Bucket, Buckets, Condition, Configuration, Error, LockSettings, Versioning};
use shoal_client::model::Space;
use shoal_io::sim;

use crate::rig::{
    BLOBBY, BUCKET, Rig, configure, etags, get, hasty, insist, put, put_if, set_versioning,
};

/// Tags stand for whatever a protocol decides by.
fn tag_count(bucket: &Bucket) -> usize {
    bucket.profile().configuration().tags.len()
}

async fn add_tag(buckets: &Buckets) -> Result<(), Error> {
    configure(buckets, |it| it.tags.push(Default::default())).await
}

/// Two gateways with warm caches, and a table of several shards.
async fn pair(rig: &Rig) -> (Buckets, Buckets) {
    let (a, b) = (rig.open("a").await, rig.open("b").await);
    for key in 0..40 {
        put(&a.bucket(BUCKET).await.unwrap(), &[key], 0, 0).await.unwrap();
    }
    put(&b.bucket(BUCKET).await.unwrap(), &[0], 0, 0).await.unwrap();
    (a, b)
}

#[test]
fn whatever_a_request_does_first_its_answer_comes_from_the_present_configuration() {
    sim::run(0, async |world| {
        let rig = Rig::new(world, hasty()).await;
        let (a, b) = pair(&rig).await;
        for round in 1..=8 {
            add_tag(&a).await.unwrap();
            let serve = async |bucket: &Bucket| {
                let count = tag_count(bucket);
                let _ = match round {
                    1 => Ok(()),
                    2 => get(bucket, &[39]).await.map(drop),
                    3 => get(bucket, b"absent").await.map(drop),
                    4 => put(bucket, b"tiny", 0, 1).await.map(drop),
                    5 => put(bucket, b"large", 0, BLOBBY).await.map(drop),
                    6 => bucket.usage().await.map(drop),
                    7 => bucket
                        .list_versions(&Default::default(), shoal_buckets::VersionId::parse("null"))
                        .await
                        .map(drop),
                    _ => {
                        rig.model.set_space(Space::Full);
                        put(bucket, b"refused", 0, 1).await.map(drop)
                    }
                };
                Ok::<_, Error>(count)
            };
            assert_eq!(b.visit(BUCKET, serve).await, Ok(round));
        }
    });
}

#[test]
fn an_operation_that_gets_no_answer_confirms_nothing() {
    sim::run(0, async |world| {
        let rig = Rig::new(world, hasty()).await;
        let (a, b) = pair(&rig).await;
        add_tag(&a).await.unwrap();
        let delete_two = async |bucket: &Bucket| {
            if tag_count(bucket) > 0 {
                return Err(Error::Invalid("denied".into()));
            }
            rig.model.set_faults_per_1000(1000);
            let first = bucket.delete(&[1], &Condition::Always).await;
            rig.model.set_faults_per_1000(0);
            Ok([first, bucket.delete(&[2], &Condition::Always).await])
        };
        assert!(matches!(b.visit(BUCKET, delete_two).await, Err(Error::Unavailable(_))));
        get(&a.bucket(BUCKET).await.unwrap(), &[2]).await.unwrap();
    });
}

#[test]
fn a_write_that_may_have_landed_is_not_repeated() {
    sim::run(0, async |world| {
        let rig = Rig::new(world.clone(), hasty()).await;
        let (a, b) = pair(&rig).await;
        set_versioning(&b, Versioning::Enabled).await;
        put(&b.bucket(BUCKET).await.unwrap(), b"warm", 0, 0).await.unwrap();
        let runs = Cell::new(0);
        let impatient = async |bucket: &Bucket| {
            runs.update(|runs| runs + 1);
            rig.model.set_write_delay(Duration::from_secs(1));
            let write = put_if(bucket, b"key", 2, 1, &Condition::Absent);
            world.host("b").timeout(Duration::from_millis(500), write).await.unwrap_err();
            rig.model.set_write_delay(Duration::ZERO);
            world.sleep(Duration::from_secs(1)).await;
            add_tag(&a).await
        };
        assert!(matches!(b.visit(BUCKET, impatient).await, Err(Error::Unavailable(_))));
        assert_eq!(runs.get(), 1);
        assert_eq!(etags(&a.bucket(BUCKET).await.unwrap(), "key").await, ["2"]);
    });
}

#[test]
fn a_handle_that_outlives_its_visit_or_loses_a_race_follows_later_changes() {
    sim::run(0, async |world| {
        let rig = Rig::new(world, hasty()).await;
        let (a, b) = pair(&rig).await;
        let kept = b.visit(BUCKET, async |bucket| Ok::<_, Error>(bucket.clone())).await.unwrap();
        add_tag(&a).await.unwrap();
        put(&kept, b"key", 0, 1).await.unwrap();
        add_tag(&a).await.unwrap();
        let encrypt = async || {
            kept.configure(Configuration {
                encrypts: true,
                ..kept.profile().configuration().clone()
            })
            .await
        };
        assert!(matches!(encrypt().await, Err(Error::Unavailable(_))));
        encrypt().await.unwrap();
        assert_eq!(tag_count(&kept), 2);
    });
}

#[test]
fn racing_changes_all_count_and_none_is_undone_by_a_failed_deletion() {
    for seed in sim::seeds(10) {
        sim::run(seed, async |world| {
            let rig = Rig::new(world.clone(), hasty()).await;
            let gateways = join_all(["a", "b", "c"].map(|name| rig.gateway(name))).await;
            let change = async |buckets| {
                rig.pause(30).await;
                add_tag(buckets).await
            };
            let changes = join_all(gateways.iter().map(|it| change(&it.buckets)));
            let deletion =
                join(put(&gateways[0].bucket, b"key", 0, 1), gateways[1].bucket.remove());
            match join(changes, deletion).await {
                (changes, (Ok(_), removed)) => {
                    assert_eq!((changes, removed), (vec![Ok(()); 3], Err(Error::BucketNotEmpty)));
                    assert_eq!(tag_count(&gateways[2].buckets.bucket(BUCKET).await.unwrap()), 3);
                }
                (_, (written, removed)) => {
                    assert_eq!((written, removed), (Err(Error::NoSuchBucket), Ok(())))
                }
            }
        });
    }
}

#[test]
fn a_change_that_is_cut_short_can_be_taken_back_or_else_reaches_all_within_a_pulse() {
    for seed in sim::seeds(30) {
        sim::run(seed, async |world| {
            let rig = Rig::new(world.clone(), hasty()).await;
            let (a, b) = pair(&rig).await;
            let _ = world.host("a").timeout(Duration::from_millis(seed / 2), add_tag(&a)).await;
            world.kill(&world.host("a"));
            world.sleep(Duration::from_secs(1)).await;
            if seed % 2 == 0 {
                configure(&b, |it| it.tags.clear()).await.unwrap();
            }
            let truth = tag_count(&rig.gateway("c").await.bucket);
            assert!(seed % 2 == 1 || truth == 0);
            world.sleep(rig.settings.grace * 2 / 5).await;
            let seen = async |bucket: &Bucket| get(bucket, &[39]).await.map(|_| tag_count(bucket));
            assert_eq!(insist(async || b.visit(BUCKET, seen).await).await, Ok(truth));
        });
    }
}

#[test]
fn what_protects_versions_cannot_be_turned_off() {
    sim::run(0, async |world| {
        let buckets = Rig::new(world, hasty()).await.open("a").await;
        let is_refused = async |change: fn(&mut Configuration)| {
            matches!(configure(&buckets, change).await, Err(Error::BucketState(_)))
        };
        assert!(is_refused(|it| it.lock = Some(LockSettings::default())).await);
        set_versioning(&buckets, Versioning::Enabled).await;
        assert!(is_refused(|it| it.set_versioning(Versioning::Off)).await);
        configure(&buckets, |it| it.lock = Some(LockSettings::default())).await.unwrap();
        assert!(is_refused(|it| it.lock = None).await);
        assert!(is_refused(|it| it.set_versioning(Versioning::Suspended)).await);
    });
}
