//! Retention and legal holds.

use std::time::Duration;

use shoal_buckets::{Condition, DefaultRetention, Error, Governance, Lock, LockSettings};
use shoal_buckets::{Metadata, Mode, Retention, Versioning};
use shoal_io::sim;

use crate::rig::{Gateway, Put, Rig, amend, configure, hasty, purge, put};

const MINUTE: Duration = Duration::from_secs(60);

async fn enable(gateway: &Gateway, default: Option<DefaultRetention>) {
    let lock = Some(LockSettings { default });
    let change = configure(&gateway.buckets, |it| {
        (it.versioning, it.lock) = (Versioning::Enabled.into(), lock)
    });
    change.await.unwrap();
}

fn is_locked<T>(outcome: Result<T, Error>) -> bool {
    matches!(outcome, Err(Error::Locked(_)))
}

#[test]
fn a_retained_version_outlasts_everything_but_its_time_even_a_clock_that_runs_ahead() {
    sim::run(0, async |world| {
        let gateway = Rig::new(world.clone(), hasty()).await.gateway("a").await;
        let (bucket, now) = (&gateway.bucket, gateway.host.wall());
        let retention = |mode, minutes| Some(Retention::new(mode, now + MINUTE * minutes));
        let lock = Lock { retention: retention(Mode::Compliance, 2), legal_hold: None };
        let locked = Put::with(Metadata { lock, ..Metadata::default() });
        assert_eq!(locked.run(bucket, b"key", 1, 1).await, Err(Error::NoObjectLock));
        enable(&gateway, None).await;
        let version = locked.run(bucket, b"key", 1, 1).await.unwrap().version;
        put(bucket, b"key", 2, 1).await.unwrap();
        let retain = async |retention| {
            amend(bucket, b"key", Some(version), |it| it.lock.retention = retention).await
        };
        retain(retention(Mode::Compliance, 3)).await.unwrap();
        for ahead in [Duration::ZERO, MINUTE * 1000] {
            world.set_wall(&gateway.host, now + ahead);
            assert!(is_locked(
                bucket
                    .delete_version(b"key", version, &Condition::Always, Governance::Bypassed)
                    .await
            ));
            for weaker in [None, retention(Mode::Compliance, 2), retention(Mode::Governance, 9)] {
                assert!(is_locked(retain(weaker).await));
            }
            assert!(is_locked(
                amend(bucket, b"key", Some(version), |it| it.expires = Some(now)).await
            ));
        }
        amend(bucket, b"key", Some(version), |it| it.tags.push(Default::default())).await.unwrap();
        let found = bucket.version(b"key", Some(version)).await.unwrap().metadata;
        assert_eq!((found.lock.retention, found.tags.len()), (retention(Mode::Compliance, 3), 1));
        world.sleep(MINUTE * 3).await;
        purge(bucket, b"key", version).await.unwrap().unwrap();
    });
}

#[test]
fn governance_can_be_bypassed_a_hold_cannot_and_a_default_reaches_a_gateway_with_a_warm_cache() {
    sim::run(0, async |world| {
        let rig = Rig::new(world, hasty()).await;
        let (a, bucket) = (rig.gateway("a").await, rig.gateway("b").await.bucket);
        let mode = Mode::Governance.into();
        enable(&a, Some(DefaultRetention { mode, days: 0, years: u32::MAX })).await;
        let version = put(&bucket, b"key", 2, 1).await.unwrap().version;
        let bypass = async || {
            bucket.delete_version(b"key", version, &Condition::Always, Governance::Bypassed).await
        };
        assert!(is_locked(purge(&bucket, b"key", version).await));
        amend(&bucket, b"key", None, |it| it.lock.legal_hold = Some(true)).await.unwrap();
        assert!(is_locked(bypass().await));
        amend(&bucket, b"key", None, |it| it.lock.legal_hold = Some(false)).await.unwrap();
        bypass().await.unwrap().unwrap();
    });
}
