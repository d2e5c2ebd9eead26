//! How things are described, by the API and by the command line alike.

use std::time::SystemTime;

use serde_json::{Value, json};
use shoal_buckets::{AccessKey, Bucket, Configuration, Quota, Usage, User, Versioning};
use shoal_fs::SessionStatus;
use shoal_mds::Entry;
use shoal_monitor::PoolStatus;
use shoal_placement::Layout;

pub fn quota_data(quota: Quota) -> Value {
    json!({ "bytes": quota.bytes_max, "objects": quota.objects_max })
}

pub fn usage_data(usage: Usage) -> Value {
    let Usage { objects, bytes, noncurrent_objects, noncurrent_bytes, upload_bytes } = usage;
    json!({
        "objects": objects,
        "bytes": bytes,
        "noncurrent_objects": noncurrent_objects,
        "noncurrent_bytes": noncurrent_bytes,
        "upload_bytes": upload_bytes,
        "total_objects": usage.total_objects(),
        "total_bytes": usage.total_bytes(),
    })
}

pub fn user_data(user: &User) -> Value {
    let mut quota = quota_data(user.quota);
    quota["buckets"] = user.buckets_max.into();
    json!({
        "id": user.id,
        "display_name": user.display_name,
        "email": user.email,
        "suspended": user.is_suspended,
        "quota": quota,
    })
}

pub fn key_data(key: &AccessKey) -> Value {
    json!({ "access_key": key.id, "secret_key": key.secret })
}

pub fn timestamp(time: SystemTime) -> String {
    format!("{:.0}", jiff::Timestamp::try_from(time).unwrap_or_default())
}

pub fn versioning(settings: &Configuration) -> &'static str {
    match settings.versioning() {
        Versioning::Off => "off",
        Versioning::Enabled => "enabled",
        Versioning::Suspended => "suspended",
    }
}

pub fn bucket_data(bucket: &Bucket, usage: Usage) -> Value {
    let profile = bucket.profile();
    let (rules, settings) = (&profile.rules, profile.configuration());
    json!({
        "name": rules.bucket,
        "owner": rules.owner,
        "created": timestamp(profile.created()),
        "versioning": versioning(settings),
        "object_lock": settings.lock.is_some(),
        "encrypted": settings.encrypts,
        "public": rules.is_public(),
        "lifecycle_rules": settings.lifecycle.len(),
        "quota": quota_data(settings.quota),
        "usage": usage_data(usage),
    })
}

/// Its pool's name, and the address of the last node that served it.
pub fn places(entry: &Entry, pools: &[PoolStatus]) -> [Option<String>; 2] {
    let pool = pools.iter().find(|pool| pool.id.0 == entry.file_system.data_pool);
    [pool.map(|it| it.name.clone()), entry.file_system.seat.as_ref().map(|it| it.socket.clone())]
}

pub fn file_system_data(entry: &Entry, pools: &[PoolStatus]) -> Value {
    let ([pool, server], removing) = (places(entry, pools), entry.file_system.is_being_removed);
    json!({ "name": entry.name, "pool": pool, "server": server, "removing": removing })
}

pub fn client_data(client: &SessionStatus) -> Value {
    json!({ "name": client.name, "leases": client.leases, "silent_ms": client.silent_ms })
}

/// What a layout gives up, if anything. It follows "the pool".
pub fn risk(layout: Layout, min_size: u8) -> Option<String> {
    let safer = Layout { m: 2, ..layout };
    let fragile = "survives the loss of one OSD only: a second loss, or one bad block, before the \
                   rebuild ends loses data";
    let unguarded = "takes writes with no redundancy left, which one more loss destroys";
    Some(match (layout.m, min_size > layout.k) {
        (0, _) => "has no redundancy: the loss of any OSD or block loses data".into(),
        (1, true) => format!(
            "{fragile}. While one OSD is down, writes to its groups wait until it is back or its \
             data is rebuilt. {safer} gives up neither"
        ),
        (1, false) => format!("{fragile}. While one is down, it {unguarded}"),
        (m, false) => format!("{unguarded}, while {m} OSDs are down"),
        (_, true) => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layout_with_one_spare_shard_or_none_says_what_it_gives_up() {
        let said = |layout: &str, min_size| risk(layout.parse().unwrap(), min_size);
        assert_eq!([said("3x", 2), said("4+2", 5)], [None, None]);
        for (layout, min_size, words) in [
            ("1x", 1, "no redundancy"),
            ("2x", 2, "writes to its groups wait"),
            ("2x", 2, "3x gives up neither"),
            ("4+1", 5, "4+2 gives up neither"),
            ("2x", 1, "writes with no redundancy left"),
            ("4+2", 4, "while 2 OSDs are down"),
        ] {
            assert!(said(layout, min_size).unwrap().contains(words), "{layout}: {words}");
        }
    }
}
