//! Users, and creating and deleting buckets while others use them.

use std::time::Duration;

use futures_util::future::{join, join_all};
use shoal_buckets::{AccessKey, Condition, Error, NewUser};
use shoal_io::sim;

use crate::rig::{BLOBBY, BUCKET, Multipart, Rig, USER, content, get, hasty, insist, put, remove};

#[test]
fn a_bucket_is_never_deleted_with_an_acknowledged_object_in_it() {
    for seed in sim::seeds(40) {
        sim::run(seed, async |world| {
            let rig = Rig::new(world.clone(), hasty()).await;
            let (a, b) = (rig.gateway("a").await, rig.gateway("b").await);
            // Uploads give the table several shards, and keep it splitting, but leave it empty.
            for key in 0..50 {
                Multipart::begin(&a.bucket, &[key]).await.unwrap();
            }
            rig.model.set_faults_per_1000(seed % 3 * 40);
            let write = async |key: u8| {
                rig.pause(60).await;
                let size = [1, BLOBBY][usize::from(key % 2)];
                let written = put(&a.bucket, &[key], 2, size).await;
                assert!(matches!(
                    written,
                    Ok(_) | Err(Error::NoSuchBucket | Error::Unavailable(_))
                ));
                written.is_ok().then_some((key, size))
            };
            let limit = Duration::from_millis(if seed % 4 == 0 { seed % 40 } else { 60_000 });
            let delete = b.host.timeout(limit, remove(&b.buckets, BUCKET));
            let (written, deleted) = join(join_all([3, 49, 48].map(write)), delete).await;
            rig.model.set_faults_per_1000(0);
            world.sleep(Duration::from_secs(40)).await;

            for (key, size) in written.into_iter().flatten() {
                assert_eq!(get(&b.bucket, &[key]).await, Ok(content(2, size)));
            }
            match deleted {
                Ok(Ok(())) => assert_eq!(get(&a.bucket, b"any").await, Err(Error::NoSuchBucket)),
                Ok(Err(Error::BucketNotEmpty)) => drop(put(&a.bucket, &[3], 1, 1).await.unwrap()),
                Ok(Err(Error::Unavailable(_))) | Err(_) => {}
                Ok(Err(error)) => panic!("{error}"),
            }
            if a.buckets.bucket(BUCKET).await.is_ok() {
                for key in [3, 48, 49] {
                    a.bucket.delete(&[key], &Condition::Always).await.unwrap();
                }
                remove(&a.buckets, BUCKET).await.unwrap();
            }
            world.kill(&b.host);
            rig.settle().await;
            rig.assert_bare();
        });
    }
}

#[test]
fn of_racing_creations_at_most_one_wins_and_the_rest_leave_nothing() {
    for seed in sim::seeds(12) {
        sim::run(seed, async |world| {
            let rig = Rig::new(world.clone(), hasty()).await;
            let keeper = rig.gateway("keeper").await.buckets;
            rig.model.set_faults_per_1000(seed % 2 * 150);
            let create = async |name| {
                let buckets = rig.open(name).await;
                insist(async || buckets.create_bucket("new", USER, Default::default()).await).await
            };
            let mut outcomes = join_all(["a", "b", "c"].map(create)).await;
            outcomes.retain(|outcome| *outcome != Err(Error::BucketAlreadyYours));
            assert!(matches!((&outcomes[..], seed % 2), ([Ok(_)], _) | ([], 1)), "{outcomes:?}");
            rig.settle().await;
            assert_eq!(rig.pair_counts("shard.").len(), 2);
            for bucket in keeper.buckets_of(USER, "", "", 10).await.unwrap() {
                remove(&keeper, &bucket.name).await.unwrap();
            }
            world.sleep(rig.settings.grace * 2).await;
            rig.assert_bare();
        });
    }
}

#[test]
fn an_old_handle_does_not_reach_the_bucket_of_the_next_owner() {
    sim::run(0, async |world| {
        let rig = Rig::new(world, hasty()).await;
        let (a, b) = (rig.gateway("a").await, rig.open("b").await);
        put(&a.bucket, b"key", 1, 1).await.unwrap();
        b.create_user(NewUser { id: "bob".into(), ..NewUser::default() }).await.unwrap();
        assert_eq!(
            b.create_bucket(BUCKET, "bob", Default::default()).await,
            Err(Error::BucketExists)
        );
        assert_eq!(remove(&b, BUCKET).await, Err(Error::BucketNotEmpty));
        a.bucket.delete(b"key", &Condition::Always).await.unwrap();
        remove(&b, BUCKET).await.unwrap();
        b.create_bucket(BUCKET, "bob", Default::default()).await.unwrap();
        put(&b.bucket(BUCKET).await.unwrap(), b"key", 2, 1).await.unwrap();

        let as_seen = a.buckets.visit(BUCKET, async |bucket| {
            let data = get(bucket, b"key").await;
            data.map(|data| (bucket.profile().rules.owner.clone(), data))
        });
        assert_eq!(as_seen.await, Ok(("bob".into(), content(2, 1))));
        assert_eq!(get(&a.bucket, b"key").await, Err(Error::NoSuchBucket));
        assert_eq!(put(&a.bucket, b"key", 3, BLOBBY).await, Err(Error::NoSuchBucket));
        assert_eq!(a.bucket.delete(b"key", &Condition::Always).await, Err(Error::NoSuchBucket));
        assert_eq!(a.bucket.remove().await, Err(Error::NoSuchBucket));
        assert_eq!(get(&b.bucket(BUCKET).await.unwrap(), b"key").await, Ok(content(2, 1)));
    });
}

#[test]
fn a_key_belongs_to_one_user_and_stops_working_seconds_after_its_removal() {
    sim::run(0, async |world| {
        let rig = Rig::new(world.clone(), hasty()).await;
        let (a, b) = (rig.open("a").await, rig.open("b").await);
        let key = a.user(USER).await.unwrap().keys.remove(0);
        let new =
            |id: &str| NewUser { id: id.into(), key: Some(key.clone()), ..NewUser::default() };
        assert_eq!(a.create_user(new(USER)).await, Err(Error::UserExists));
        assert_eq!(a.create_user(new("bob")).await, Err(Error::AccessKeyInUse));
        assert_eq!(b.user_by_access_key(&key.id).await.unwrap().unwrap().id, USER);

        assert_eq!(a.remove_user(USER).await, Err(Error::UserOwnsBuckets));
        remove(&a, BUCKET).await.unwrap();
        a.remove_user(USER).await.unwrap();
        assert_eq!(a.create_bucket(BUCKET, USER, Default::default()).await, Err(Error::NoSuchUser));
        world.sleep(Duration::from_secs(3)).await;
        assert_eq!(b.user_by_access_key(&key.id).await, Ok(None));
    });
}

#[test]
fn a_user_is_found_by_each_present_key_and_address_and_has_only_so_many_buckets() {
    sim::run(0, async |world| {
        let rig = Rig::new(world.clone(), hasty()).await;
        let buckets = rig.open("a").await;
        let (old, new) =
            (buckets.user(USER).await.unwrap().keys, AccessKey::generate(&world.host("a")));
        for email in ["first@example.com", "Second@example.com"] {
            let change = buckets.change_user(USER, |user| {
                (user.email, user.keys, user.buckets_max) =
                    (email.into(), vec![new.clone()], Some(1));
                Ok::<_, Error>(())
            });
            change.await.unwrap();
        }
        assert_eq!(buckets.user_by_access_key(&old[0].id).await, Ok(None));
        assert_eq!(buckets.user_by_access_key(&new.id).await.unwrap().unwrap().id, USER);
        assert_eq!(buckets.users_with_email("first@example.com").await, Ok(vec![]));
        assert_eq!(buckets.users_with_email("second@EXAMPLE.com").await, Ok(vec![USER.into()]));
        let created = buckets.create_bucket("another", USER, Default::default()).await;
        assert!(matches!(created, Err(Error::QuotaExceeded(_))));
    });
}
