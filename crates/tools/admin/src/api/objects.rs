//! The objects of a bucket: listing, deleting and downloading.

use std::rc::Rc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::json;
use shoal_buckets::{Condition, ListQuery, Object, ObjectInfo};
use shoal_http::{Body, Broken};

use super::{PAGE_ITEMS, store};
use crate::Admin;
use crate::call::{Call, Outcome, data, done, response};
use crate::failure::Failure;
use crate::forms::timestamp;

/// What a ticket stands for. A link cannot carry a token, so it carries one of these.
pub struct Download {
    bucket: String,
    key: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wanted {
    key: String,
}

fn text(bytes: &Bytes) -> String {
    String::from_utf8_lossy(bytes).into()
}

pub async fn list(admin: &Admin, call: &Call) -> Outcome {
    let [prefix, after] = ["prefix", "after"].map(|name| call.parameter(name).to_owned().into());
    let query = ListQuery { prefix, after, delimiter: "/".into(), limit: PAGE_ITEMS };
    let store = store(admin).await?;
    let page = store.visit(&call.names[0], async |bucket| bucket.list(&query).await).await?;
    let describe = |(key, info): &(Bytes, ObjectInfo)| json!({ "key": text(key), "size_bytes": info.size, "modified": timestamp(info.modified) });
    data(json!({
        "folders": Vec::from_iter(page.common_prefixes.iter().map(text)),
        "objects": Vec::from_iter(page.items.iter().map(describe)),
        "next": page.next.as_ref().map(text),
    }))
}

pub async fn delete(admin: &Admin, call: &Call) -> Outcome {
    let key = call.parameter("key").as_bytes();
    if key.is_empty() {
        return Err(Failure::Invalid("name the object, with the parameter `key`".into()));
    }
    let store = store(admin).await?;
    store
        .visit(&call.names[0], async |bucket| bucket.delete(key, &Condition::Always).await)
        .await?;
    done()
}

pub async fn issue_ticket(admin: &Admin, call: &Call) -> Outcome {
    let download = Download { bucket: call.names[0].clone(), key: call.body::<Wanted>()?.key };
    open(admin, &download).await?;
    let ticket = admin.tickets.borrow_mut().issue(download);
    data(json!({ "path": format!("/api/v1/downloads/{ticket}") }))
}

async fn open(admin: &Admin, Download { bucket, key }: &Download) -> Result<Object, Failure> {
    let store = store(admin).await?;
    let mut object = store.visit(bucket, async |it| it.object(key.as_bytes()).await).await?;
    object.unlock(None).await?;
    // An operator may read every segment of a large object.
    object.join(|| Rc::new(|_, _| true)).await?;
    Ok(object)
}

/// The object's own type and headers are left out, so that no browser takes it for a page.
pub async fn download(admin: &Admin, call: &Call) -> Outcome {
    let download = admin.tickets.borrow_mut().take(&call.names[0]);
    let download =
        download.ok_or(Failure::NotFound("the link is used up, or has expired".into()))?;
    let object = open(admin, &download).await?;
    let size = object.info.size;
    let room = admin.memory.room(1, Some(size)).await;
    let room = room.map_err(|error| Failure::Unavailable(error.to_string()))?;
    let parts = stream::try_unfold((object.reader(0..size), room), async |(mut reader, room)| {
        let part = reader.next().await.map_err(|error| {
            tracing::warn!("a download from the dashboard broke off: {error}");
            Broken
        })?;
        Ok(part.map(|part| (room.lodge(part), (reader, room))))
    });
    let name = download.key.rsplit('/').find(|part| !part.is_empty()).unwrap_or("object");
    let name = utf8_percent_encode(name, NON_ALPHANUMERIC);
    let disposition = format!("attachment; filename*=UTF-8''{name}").parse().expect("ASCII");
    let mut response = response("application/octet-stream", "");
    response
        .headers_mut()
        .extend([(CONTENT_DISPOSITION, disposition), (CONTENT_LENGTH, size.into())]);
    Ok(response.map(|_| Body::Stream(parts.boxed_local())))
}
