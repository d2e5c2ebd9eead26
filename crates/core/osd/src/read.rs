//! Serving reads and listings from this member alone.

use shoal_io::Instant;
use shoal_ops::request::Reply;
use shoal_ops::{ObjectName, Query, limits};
use shoal_store::View;

use crate::clients::Target;
use crate::leases;
use crate::replica::Replica;

pub(crate) async fn read(
    target: &Target<'_>,
    arrived: Instant,
    object: &ObjectName,
    queries: &[Query],
) -> Result<Reply, Reply> {
    let Target { osd, shard, .. } = target;
    // Only the primary knows that a prepared write has not been acknowledged.
    be_current(target, arrived, |replica| {
        replica.leads() || !osd.store.has_prepared(*shard, object)
    })
    .await?;
    osd.store
        .read(*shard, object, View::Committed, queries)
        .await
        .map(Reply::Read)
        .map_err(Reply::Refused)
}

pub(crate) async fn list(
    target: &Target<'_>,
    arrived: Instant,
    after: &ObjectName,
    limit: u32,
) -> Result<Reply, Reply> {
    be_current(target, arrived, Replica::leads).await?;
    let limit = limit.clamp(1, limits::PAGE_ITEMS_MAX);
    let start = Some(after).filter(|after| !after.name.is_empty());
    let (names, more) = target
        .osd
        .store
        .list(target.shard, &after.namespace, start, limit)
        .await
        .map_err(Reply::Refused)?;
    Ok(Reply::Listed { names, more })
}

/// Returns once the committed state here holds every write acknowledged before `arrived`.
async fn be_current(
    target: &Target<'_>,
    arrived: Instant,
    is_decided: impl Fn(&Replica) -> bool,
) -> Result<(), Reply> {
    let mut silent = None;
    let attempt = || {
        let covered = target.if_active(|replica| {
            if !is_decided(replica) {
                return Err(target.retry("cannot tell whether a write was acknowledged"));
            }
            // Every member is looked at, so that all missing leases are asked for together.
            let uncovered =
                replica.others().filter(|member| !leases::covers(target.service, *member, arrived));
            silent = uncovered.last();
            Ok(silent.is_none().then_some(()))
        });
        covered.transpose()
    };
    let outcome = target.service.wait_for(attempt).await;
    outcome.unwrap_or_else(|| {
        Err(target.retry(format_args!("has no lease from osd.{}", silent.unwrap_or_default())))
    })
}
