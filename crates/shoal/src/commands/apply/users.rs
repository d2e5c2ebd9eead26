//! `[[user]]`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use serde::Deserialize;
use shoal_buckets::{AccessKey, Buckets, NewUser, User as Stored};
use shoal_client::access::{DATA_POOL, META_POOL};

use super::file::read_secret;
use super::plan::{Action, Changes, Plan, Setup};
use super::values::{OrNone, Size, Typed, given};

const POOLS: [&str; 2] = [META_POOL, DATA_POOL];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct User {
    pub id: String,
    display_name: Option<String>,
    email: Option<String>,
    suspended: Option<bool>,
    quota_size: Option<Typed<OrNone<Size>>>,
    quota_objects: Option<Typed<OrNone<u64>>>,
    quota_buckets: Option<Typed<OrNone<u32>>>,
    pub access_key: Option<String>,
    secret_key_file: Option<PathBuf>,
}

pub async fn plan<'a>(setup: &'a Setup<'a>, plan: &mut Plan<'a>) -> Result<()> {
    let existing = match POOLS.iter().all(|pool| setup.has_pool(pool)) {
        true => open(setup).await?.users().await?,
        false => Vec::new(),
    };
    let listed = &setup.file.user;
    plan.note_unlisted("user", existing.iter().map(|it| &it.id), listed.iter().map(|it| &it.id));
    for user in listed {
        POOLS.iter().try_for_each(|pool| setup.need_pool(pool, format!("user {}", user.id)))?;
        let (old, key) = (existing.iter().find(|old| old.id == user.id), user.key(setup)?);
        let (action, changes) = (Action::on(old), user.changes(old, key.as_ref()));
        plan.add(action, ("user", &user.id), changes, async move {
            let store = open(setup).await?;
            if action == Action::Create {
                let new = NewUser { id: user.id.clone(), key: key.clone(), ..NewUser::default() };
                store.create_user(new).await?;
            }
            let edit = |stored: &mut Stored| {
                user.edit(stored, key.as_ref());
                anyhow::Ok(())
            };
            store.change_user(&user.id, edit).await.map(drop)
        });
    }
    Ok(())
}

async fn open(setup: &Setup<'_>) -> Result<Buckets> {
    Ok(Buckets::open(setup.session.host.clone(), setup.client.clone(), Default::default()).await?)
}

impl User {
    fn key(&self, setup: &Setup) -> Result<Option<AccessKey>> {
        match (self.access_key.clone(), &self.secret_key_file) {
            (Some(id), Some(path)) => {
                Ok(Some(AccessKey { id, secret: read_secret(&setup.folder.join(path))? }))
            }
            (None, None) => Ok(None),
            _ => bail!("user {}: give both access_key and secret_key_file, or neither", self.id),
        }
    }

    fn changes(&self, old: Option<&Stored>, key: Option<&AccessKey>) -> Changes {
        let mut changes = Changes::default();
        changes.compare("display_name", old.map(|it| &it.display_name), self.display_name.as_ref());
        changes.compare("email", old.map(|it| &it.email), self.email.as_ref());
        changes.compare("suspended", old.map(|it| it.is_suspended), self.suspended);
        let size = old.map(|it| OrNone(it.quota.bytes_max.map(Size)));
        changes.compare("quota_size", size, given(&self.quota_size));
        let objects = old.map(|it| OrNone(it.quota.objects_max));
        changes.compare("quota_objects", objects, given(&self.quota_objects));
        let buckets = old.map(|it| OrNone(it.buckets_max));
        changes.compare("quota_buckets", buckets, given(&self.quota_buckets));
        match key.map(|key| (key, old.and_then(|old| old.secret(&key.id)))) {
            Some((key, None)) => changes.compare("access_key", None, Some(&key.id)),
            Some((key, Some(secret))) if secret != key.secret => changes.note_secret("secret_key"),
            _ => {}
        }
        changes
    }

    fn edit(&self, stored: &mut Stored, key: Option<&AccessKey>) {
        self.display_name.iter().for_each(|name| stored.display_name.clone_from(name));
        self.email.iter().for_each(|email| stored.email.clone_from(email));
        stored.is_suspended = self.suspended.unwrap_or(stored.is_suspended);
        let quota = &mut stored.quota;
        let size = given(&self.quota_size).map(|limit| limit.0.map(|size| size.0));
        quota.bytes_max = size.unwrap_or(quota.bytes_max);
        quota.objects_max = given(&self.quota_objects).map_or(quota.objects_max, |limit| limit.0);
        stored.buckets_max = given(&self.quota_buckets).map_or(stored.buckets_max, |limit| limit.0);
        if let Some(key) = key {
            match stored.keys.iter_mut().find(|old| old.id == key.id) {
                Some(old) => old.clone_from(key),
                None => stored.keys.push(key.clone()),
            }
        }
    }
}
