//! What `shoal bucket ls` and `info` print.

use anyhow::{Context, Result};
use serde_json::json;
use shoal_admin::forms::{bucket_data, timestamp, versioning};
use shoal_buckets::{Bucket, BucketInfo};

use crate::commands::quota::{describe_quota, describe_usage};
use crate::session::Session;
use crate::terminal::{Table, labelled};

pub fn list(session: &Session, buckets: &[BucketInfo]) -> Result<()> {
    let data = |it: &BucketInfo| json!({ "name": it.name, "owner": it.owner, "created": timestamp(it.created) });
    session.show(&json!({ "buckets": Vec::from_iter(buckets.iter().map(data)) }), || {
        let mut table = Table::new(["NAME", "OWNER", "CREATED"]);
        buckets.iter().for_each(|it| table.row([&it.name, &it.owner, &timestamp(it.created)]));
        table.to_string()
    })
}

pub async fn info(session: &Session, bucket: &Bucket) -> Result<()> {
    let usage = bucket.usage().await.context("cannot count what the bucket holds")?;
    let profile = bucket.profile();
    let (rules, settings) = (&profile.rules, profile.configuration());
    let created = timestamp(profile.created());
    session.show(&bucket_data(bucket, usage), || {
        let encryption = if settings.encrypts { "of every new object" } else { "on request" };
        labelled([
            ("name", rules.bucket.clone()),
            ("owner", rules.owner.clone()),
            ("created", created),
            ("versioning", versioning(settings).into()),
            ("object lock", if settings.lock.is_some() { "on" } else { "off" }.into()),
            ("encryption", encryption.into()),
            ("public", if rules.is_public() { "yes" } else { "no" }.into()),
            ("lifecycle", crate::terminal::counted(settings.lifecycle.len(), "rule")),
            ("quota", describe_quota(settings.quota, None)),
            ("usage", describe_usage(usage)),
        ])
    })
}
