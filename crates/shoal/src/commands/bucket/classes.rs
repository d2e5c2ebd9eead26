//! `shoal bucket class`: the storage classes, each of which is a pool.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Subcommand;
use serde::Serialize;
use serde_json::json;
use shoal_buckets::{Buckets, STANDARD_CLASS};
use shoal_client::access::{DATA_POOL, META_POOL};
use shoal_monitor::{Monitors, PoolStatus};

use crate::session::Session;
use crate::terminal::Table;

/// A pool must be removable while `meta` does not serve.
const CHECK_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Subcommand)]
pub enum Verb {
    /// Make a pool a storage class
    Add {
        /// In capitals. Many clients take only AWS's names, such as STANDARD_IA or GLACIER_IR
        name: String,
        #[arg(long)]
        pool: String,
    },
    /// List the storage classes
    #[command(alias = "list")]
    Ls,
    /// Take no new objects into a class. Those that it has stay in its pool, and readable
    #[command(alias = "remove")]
    Rm { name: String },
}

#[derive(Serialize)]
struct Class {
    name: String,
    /// `None` if the pool is gone.
    pool: Option<String>,
}

impl Verb {
    pub async fn run(self, session: &Session, store: &Buckets) -> Result<()> {
        match self {
            Self::Add { name, pool } => {
                let added = store.add_class(&name, &pool).await;
                added.with_context(|| format!("cannot add the storage class {name:?}"))?;
                let class = Class { name, pool: Some(pool) };
                session.show(&class, || describe(std::slice::from_ref(&class)))
            }
            Self::Ls => {
                let map = session.monitors()?.latest_map().await?;
                let named = |(name, id)| {
                    let pool = map.pools().find(|pool| pool.id == id);
                    Class { name, pool: pool.map(|pool| pool.name.clone()) }
                };
                let classes: Vec<_> = store.classes().await?.into_iter().map(named).collect();
                session.show(&json!({ "classes": classes }), || describe(&classes))
            }
            Self::Rm { name } => {
                ensure!(name != STANDARD_CLASS, "{name} is the pool `data`, and is always there");
                let removed = store.remove_class(&name).await;
                removed.with_context(|| format!("cannot remove the storage class {name:?}"))?;
                session.show(&json!({ "removed": name }), || {
                    format!(
                        "Removed the storage class {name}. Its objects are still in its pool.\n"
                    )
                })
            }
        }
    }
}

fn describe(classes: &[Class]) -> String {
    let mut table = Table::new(["CLASS", "POOL"]);
    classes.iter().for_each(|it| table.row([&it.name, &it.pool.as_deref().unwrap_or("(removed)")]));
    table.to_string()
}

/// For a pool that is about to be removed. The standard class goes with `data`, and all go with `meta`.
pub async fn check_no_class_uses(
    session: &Session,
    monitors: &Monitors,
    pool: &PoolStatus,
) -> Result<()> {
    let map = monitors.latest_map().await?;
    if pool.name == META_POOL
        || [META_POOL, DATA_POOL].iter().any(|it| map.pool_by_name(it).is_none())
    {
        return Ok(());
    }
    let list = async { anyhow::Ok(session.buckets().await?.classes().await?) };
    let classes = session.host.timeout(session.patience(CHECK_PATIENCE), list).await;
    let classes = classes.unwrap_or_else(|elapsed| Err(elapsed.into())).context(
        "cannot tell whether a storage class uses the pool, so removing it needs --force",
    )?;
    if let Some((class, _)) = classes.iter().find(|it| it.1 == pool.id && it.0 != STANDARD_CLASS) {
        bail!(
            "the storage class {class} uses the pool {}, and its objects would be lost; if that is \
             meant, first run `shoal bucket class rm {class}`",
            pool.name
        );
    }
    Ok(())
}
