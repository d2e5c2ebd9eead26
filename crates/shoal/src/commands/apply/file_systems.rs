//! `[[fs]]`.

use anyhow::{Result, ensure};
use serde::Deserialize;
use shoal_client::access::{DATA_POOL, META_POOL};
use shoal_mds::{Catalog, Entry};

use super::plan::{Action, Changes, Plan, Setup};
use crate::commands::fs;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FileSystem {
    pub name: String,
    pool: Option<String>,
}

pub async fn plan<'a>(setup: &'a Setup<'a>, plan: &mut Plan<'a>) -> Result<()> {
    let (existing, listed) = (list(setup).await?, &setup.file.fs);
    plan.note_unlisted("fs", existing.iter().map(|it| &it.name), listed.iter().map(|it| &it.name));
    for FileSystem { name, pool } in listed {
        if let Some(Entry { file_system: old, .. }) = existing.iter().find(|it| it.name == *name) {
            ensure!(!old.is_being_removed, "fs {name} is half removed: run `shoal fs rm {name}`");
            let now = setup.status.pools.iter().find(|it| it.id.0 == old.data_pool);
            ensure!(
                pool.is_none() || pool.as_ref() == now.map(|it| &it.name),
                "fs {name} is in another pool, and cannot move: `shoal fs ls` shows which"
            );
            continue;
        }
        let pool = pool.as_deref().unwrap_or(DATA_POOL);
        [META_POOL, pool]
            .iter()
            .try_for_each(|pool| setup.need_pool(pool, format!("fs {name}")))?;
        let mut changes = Changes::default();
        changes.compare("pool", None, Some(pool));
        plan.add(Action::Create, ("fs", name), changes, fs::make(setup.session, name, pool));
    }
    Ok(())
}

pub async fn list(setup: &Setup<'_>) -> Result<Vec<Entry>> {
    if !setup.has_pool(META_POOL) {
        return Ok(Vec::new());
    }
    Ok(Catalog::open(setup.session.host.clone(), setup.client.clone()).await?.list().await?)
}
