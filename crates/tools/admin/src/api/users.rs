//! The users of S3 and Swift. A secret key is told once, when it is made.

use serde::Deserialize;
use serde_json::{Value, json};
use shoal_buckets::{AccessKey, NewUser, Quota, User};

use super::cluster::Flag;
use super::store;
use crate::Admin;
use crate::call::{Call, Outcome, data, done};
use crate::failure::Failure;
use crate::forms::{key_data, user_data};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Draft {
    id: String,
    #[serde(default)]
    display_name: String,
    #[serde(default)]
    email: String,
}

/// What is left out has no limit.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Limits {
    bytes: Option<u64>,
    objects: Option<u64>,
    buckets: Option<u32>,
}

async fn change(admin: &Admin, call: &Call, edit: impl Fn(&mut User)) -> Result<User, Failure> {
    let edit = |user: &mut User| {
        edit(user);
        Ok(())
    };
    store(admin).await?.change_user(&call.names[0], edit).await
}

fn describe(user: &User) -> Value {
    let mut data = user_data(user);
    data["access_keys"] = user.keys.iter().map(|key| key.id.as_str()).collect();
    data
}

pub async fn list(admin: &Admin) -> Outcome {
    let users = store(admin).await?.users().await?;
    data(json!({ "users": Vec::from_iter(users.iter().map(describe)) }))
}

pub async fn create(admin: &Admin, call: &Call) -> Outcome {
    let (Draft { id, display_name, email }, key) = (call.body()?, AccessKey::generate(&admin.host));
    let new = NewUser { id, display_name, email, key: Some(key.clone()) };
    store(admin).await?.create_user(new).await?;
    data(key_data(&key))
}

pub async fn set_suspended(admin: &Admin, call: &Call) -> Outcome {
    let Flag { on } = call.body()?;
    change(admin, call, |user| user.is_suspended = on).await?;
    done()
}

pub async fn set_quota(admin: &Admin, call: &Call) -> Outcome {
    let Limits { bytes, objects, buckets } = call.body()?;
    let quota = Quota { bytes_max: bytes, objects_max: objects };
    change(admin, call, |user| (user.quota, user.buckets_max) = (quota, buckets)).await?;
    done()
}

pub async fn remove(admin: &Admin, call: &Call) -> Outcome {
    store(admin).await?.remove_user(&call.names[0]).await?;
    done()
}

pub async fn add_key(admin: &Admin, call: &Call) -> Outcome {
    let key = AccessKey::generate(&admin.host);
    change(admin, call, |user| user.keys.push(key.clone())).await?;
    data(key_data(&key))
}

pub async fn remove_key(admin: &Admin, call: &Call) -> Outcome {
    let (id, key) = (&call.names[0], call.parameter("access_key"));
    let remove = |user: &mut User| {
        user.secret(key).ok_or(Failure::NotFound("the user has no such access key".into()))?;
        user.keys.retain(|it| it.id != key);
        Ok::<_, Failure>(())
    };
    store(admin).await?.change_user(id, remove).await?;
    done()
}
