//! What `shoal bucket ls` and `info` print.

use std::time::SystemTime;

use anyhow::{Context, Result};
use serde_json::json;
use shoal_buckets::{Bucket, BucketInfo, Versioning};

use crate::commands::quota::{describe_quota, describe_usage, quota_data, usage_data};
use crate::session::Session;
use crate::terminal::{Table, labelled};

fn timestamp(time: SystemTime) -> String {
    format!("{:.0}", jiff::Timestamp::try_from(time).unwrap_or_default())
}

pub fn list(session: &Session, buckets: &[BucketInfo]) -> Result<()> {
    let data = |it: &BucketInfo| json!({ "name": it.name, "owner": it.owner, "created": timestamp(it.created) });
    session.show(&buckets.iter().map(data).collect::<Vec<_>>(), || {
        let mut table = Table::new(["NAME", "OWNER", "CREATED"]);
        buckets.iter().for_each(|it| table.row([&it.name, &it.owner, &timestamp(it.created)]));
        table.to_string()
    })
}

pub async fn info(session: &Session, bucket: &Bucket) -> Result<()> {
    let usage = bucket.usage().await.context("cannot count what the bucket holds")?;
    let profile = bucket.profile();
    let (rules, settings) = (&profile.rules, profile.configuration());
    let versioning = match settings.versioning() {
        Versioning::Off => "off",
        Versioning::Enabled => "enabled",
        Versioning::Suspended => "suspended",
    };
    let created = timestamp(profile.created());
    let data = json!({
        "name": rules.bucket,
        "owner": rules.owner,
        "created": created,
        "versioning": versioning,
        "object_lock": settings.lock.is_some(),
        "encrypted": settings.encrypts,
        "public": rules.is_public(),
        "lifecycle_rules": settings.lifecycle.len(),
        "quota": quota_data(settings.quota),
        "usage": usage_data(usage),
    });
    session.show(&data, || {
        let encryption = if settings.encrypts { "of every new object" } else { "on request" };
        labelled([
            ("name", rules.bucket.clone()),
            ("owner", rules.owner.clone()),
            ("created", created),
            ("versioning", versioning.into()),
            ("object lock", if settings.lock.is_some() { "on" } else { "off" }.into()),
            ("encryption", encryption.into()),
            ("public", if rules.is_public() { "yes" } else { "no" }.into()),
            ("lifecycle", crate::terminal::counted(settings.lifecycle.len(), "rule")),
            ("quota", describe_quota(settings.quota, None)),
            ("usage", describe_usage(usage)),
        ])
    })
}
