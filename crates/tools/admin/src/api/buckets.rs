//! All users' buckets.

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::json;
use shoal_buckets::{BucketInfo, Error};

use super::{LOOKUPS_MAX, PAGE_ITEMS, store};
use crate::call::{Call, Outcome, data, done};
use crate::failure::Failure;
use crate::{Admin, forms};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewBucket {
    name: String,
    owner: String,
}

pub async fn list(admin: &Admin, call: &Call) -> Outcome {
    let store = store(admin).await?;
    let mut page = store.all_buckets(call.parameter("after"), PAGE_ITEMS + 1).await?;
    let next = (page.len() > PAGE_ITEMS).then(|| page[PAGE_ITEMS - 1].name.clone());
    page.truncate(PAGE_ITEMS);
    let describe = async |info: BucketInfo| {
        let found = async {
            let bucket = store.bucket(&info.name).await?;
            Ok(forms::bucket_data(&bucket, bucket.usage().await?))
        };
        match found.await {
            Err(Error::NoSuchBucket) => Ok(None),
            found => found.map(Some),
        }
    };
    let found: Vec<_> =
        stream::iter(page).map(describe).buffered(LOOKUPS_MAX).try_collect().await?;
    data(json!({ "buckets": Vec::from_iter(found.into_iter().flatten()), "next": next }))
}

pub async fn create(admin: &Admin, call: &Call) -> Outcome {
    let NewBucket { name, owner } = call.body()?;
    if !shoal_s3::is_bucket_name(&name) {
        return Err(Failure::Invalid(shoal_s3::BUCKET_NAME_RULE.into()));
    }
    let store = store(admin).await?;
    store.user(&owner).await?;
    store.create_bucket(&name, &owner, Default::default()).await?;
    done()
}

pub async fn remove(admin: &Admin, call: &Call) -> Outcome {
    store(admin).await?.bucket(&call.names[0]).await?.remove().await?;
    done()
}
