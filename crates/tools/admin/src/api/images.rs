//! Images and their snapshots. Every path here begins with a pool.

use std::time::{Duration, UNIX_EPOCH};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use shoal_image::{Access, Error, Image, Images, Info, Snapshot, Spec};

use super::{LOOKUPS_MAX, PAGE_ITEMS};
use crate::Admin;
use crate::call::{Call, Outcome, data, done};
use crate::failure::Failure;
use crate::forms::timestamp;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewImage {
    name: String,
    size_bytes: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewSize {
    size_bytes: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewSnapshot {
    name: String,
}

/// With a client of its own, since a writer may be fenced.
async fn images(admin: &Admin) -> Result<Images, Error> {
    Images::new(admin.host.clone(), admin.client.another()).await
}

fn spec(call: &Call) -> Spec {
    Spec::new(&call.names[0], &call.names[1])
}

async fn change(
    admin: &Admin,
    call: &Call,
    work: impl AsyncFnOnce(&Image) -> Result<(), Failure>,
) -> Outcome {
    images(admin).await?.visit(&spec(call), Access::Write, work).await?;
    done()
}

fn created(created_s: u64) -> String {
    timestamp(UNIX_EPOCH.checked_add(Duration::from_secs(created_s)).unwrap_or(UNIX_EPOCH))
}

fn describe(name: &str, info: &Info) -> Value {
    let snapshot = |it: &Snapshot| json!({ "name": it.name, "size_bytes": it.size, "created": created(it.created_s) });
    json!({
        "name": name,
        "size_bytes": info.size,
        "created": created(info.created_s),
        "parent": info.parent.as_ref().map(|parent| parent.spec.to_string()),
        "locked": info.holder.is_some(),
        "snapshots": Vec::from_iter(info.snapshots.iter().map(snapshot)),
    })
}

pub async fn list(admin: &Admin, call: &Call) -> Outcome {
    let (images, pool) = (images(admin).await?, &call.names[0]);
    let mut page = images.list(pool).await?;
    page.retain(|name| name.as_str() > call.parameter("after"));
    let next = (page.len() > PAGE_ITEMS).then(|| page[PAGE_ITEMS - 1].clone());
    page.truncate(PAGE_ITEMS);
    let look_up = async |name: String| match images.info(&Spec::new(pool, &name)).await {
        Err(Error::NotFound(_)) => Ok(None),
        found => found.map(|info| Some(describe(&name, &info))),
    };
    let found: Vec<_> = stream::iter(page).map(look_up).buffered(LOOKUPS_MAX).try_collect().await?;
    data(json!({ "images": Vec::from_iter(found.into_iter().flatten()), "next": next }))
}

pub async fn create(admin: &Admin, call: &Call) -> Outcome {
    let NewImage { name, size_bytes } = call.body()?;
    images(admin).await?.create(&Spec::new(&call.names[0], name), size_bytes).await?;
    done()
}

pub async fn grow(admin: &Admin, call: &Call) -> Outcome {
    let NewSize { size_bytes } = call.body()?;
    let too_small = "this would cut off the image's end; only `shoal image resize` shrinks one";
    change(admin, call, async |image| {
        image.grow(size_bytes).await?.then_some(()).ok_or(Failure::Conflict(too_small.into()))
    })
    .await
}

pub async fn remove(admin: &Admin, call: &Call) -> Outcome {
    images(admin).await?.remove(&spec(call)).await?;
    done()
}

pub async fn create_snapshot(admin: &Admin, call: &Call) -> Outcome {
    let NewSnapshot { name } = call.body()?;
    change(admin, call, async |image| Ok(image.create_snapshot(&name).await?)).await
}

pub async fn remove_snapshot(admin: &Admin, call: &Call) -> Outcome {
    change(admin, call, async |image| Ok(image.remove_snapshot(&call.names[2]).await?)).await
}
