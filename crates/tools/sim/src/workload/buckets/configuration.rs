//! The bucket's configurations, which are numbered, so that a request can tell that it has an old one.

use std::cell::Cell;

use bytes::{Buf, Bytes};
use fastrand::Rng;
use shoal_buckets::{
    Bucket, Buckets, Configuration, Deadline, Error, Filter, Rule, Step, Versioning,
};

use super::{BUCKET, CLASS, Gateways, Steadiness};
use crate::plan::pick;

const NUMBER: &str = "sim.number";
/// The keys whose noncurrent versions and lone markers a rule may delete.
const EXPIRING: [&str; 2] = ["key-001", "key-01"];

pub(super) fn may_expire(key: &[u8]) -> bool {
    EXPIRING.iter().any(|prefix| key.starts_with(prefix.as_bytes()))
}

fn number(bucket: &Bucket) -> u64 {
    bucket.profile().configuration().documents.get(NUMBER).map_or(0, |it| it.clone().get_u64())
}

/// All that they name is due at once.
pub(super) fn draw_rules(rng: &mut Rng) -> Vec<Rule> {
    let step = |class: Option<&str>| {
        vec![Step { deadline: Some(Deadline::Date(0)), class: class.map(String::from), spared: 0 }]
    };
    let expire = |prefix: &str| Rule {
        filter: Filter { prefix: prefix.into(), ..Filter::default() },
        noncurrent: step(None),
        drops_lone_markers: true,
        abort_uploads_after_days: Some(0),
        ..Rule::default()
    };
    let steps = step(Some(pick(rng, &["", CLASS, CLASS])));
    let moves = Rule { current: steps.clone(), noncurrent: steps, ..Rule::default() };
    EXPIRING.map(expire).into_iter().chain([moves]).filter(|_| rng.bool()).collect()
}

impl Gateways {
    /// Serves a request, which must not be decided by a configuration that was replaced before it.
    pub(super) async fn visit<T>(
        &self,
        buckets: &Buckets,
        serve: impl AsyncFn(&Bucket) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (least, seen) =
            (self.configurations.borrow().last().copied().unwrap_or(0), Cell::new(0));
        let serve = async |bucket: &Bucket| {
            seen.set(number(bucket));
            Box::pin(serve(bucket)).await
        };
        let outcome = buckets.visit(BUCKET, serve).await;
        let has_failed =
            matches!(outcome, Err(Error::Unavailable(_) | Error::Damaged(_) | Error::Full(_)));
        assert!(
            has_failed || seen.get() >= least,
            "configuration {} serves after {least}",
            seen.get()
        );
        outcome
    }

    pub(super) async fn configure(
        &self,
        buckets: &Buckets,
        change: impl Fn(&mut Configuration),
    ) -> Result<(), Error> {
        let serve = async |bucket: &Bucket| {
            let (mut new, number) = (bucket.profile().configuration().clone(), number(bucket) + 1);
            new.documents.insert(NUMBER.into(), Bytes::copy_from_slice(&number.to_be_bytes()));
            change(&mut new);
            bucket.configure(new).await.map(|()| number)
        };
        let number = self.visit(buckets, serve).await?;
        assert!(
            self.configurations.borrow_mut().insert(number),
            "two changes made configuration {number}"
        );
        Ok(())
    }

    pub(super) async fn reconfigure(&self, buckets: &Buckets, rng: &mut Rng) -> Result<(), Error> {
        let (rules, encrypts) = (draw_rules(rng), rng.bool());
        let versioning =
            pick(rng, &[Versioning::Enabled, Versioning::Enabled, Versioning::Suspended]);
        let versioning =
            (self.versioning.1 == Steadiness::Changing && rng.bool()).then_some(versioning);
        let change = |it: &mut Configuration| {
            (it.lifecycle, it.encrypts) = (rules.clone(), encrypts);
            it.set_versioning(versioning.unwrap_or(it.versioning()));
        };
        self.configure(buckets, change).await
    }
}
