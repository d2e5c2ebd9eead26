//! `shoal pool`: creating, listing, changing and removing pools.

use anyhow::{Context, Result};
use clap::{ArgGroup, Subcommand};
use serde_json::json;
use shoal_monitor::{Monitors, PoolChange, PoolSpec, PoolStatus};
use shoal_placement::{DeviceClass, FailureDomain, Layout};

use crate::session::Session;
use crate::terminal::{Consent, Table, counted, size};

#[derive(Subcommand)]
pub enum Verb {
    /// Create a pool. One that is already just so is no error
    Create {
        name: String,
        /// Copies, such as 3x, or an erasure code, such as 4+2
        #[arg(long, default_value = "3x")]
        layout: Layout,
        /// The fewest OSDs that must hold a write [default: one more than the data needs]
        #[arg(long, value_name = "COUNT")]
        min_size: Option<u8>,
        /// What no two copies share [default: the cluster's]
        #[arg(long, value_name = "osd|host|rack")]
        failure_domain: Option<FailureDomain>,
        /// Use only devices of this class
        #[arg(long, value_name = "hdd|ssd|nvme")]
        class: Option<DeviceClass>,
    },
    /// List the pools
    #[command(alias = "list")]
    Ls,
    /// Change a pool
    #[command(group = ArgGroup::new("change").required(true).multiple(true))]
    Set {
        pool: String,
        /// A new name
        #[arg(long, group = "change")]
        name: Option<String>,
        /// The fewest OSDs that must hold a write
        #[arg(long, value_name = "COUNT", group = "change")]
        min_size: Option<u8>,
    },
    /// Remove a pool, and destroy all that it holds
    #[command(alias = "remove")]
    Rm {
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Verb {
    pub async fn run(self, session: &Session) -> Result<()> {
        let monitors = session.monitors()?;
        match self {
            Self::Create { name, layout, min_size, failure_domain, class } => {
                let spec =
                    PoolSpec { min_size, failure_domain, class, ..PoolSpec::new(name, layout) };
                monitors.create_pool(&spec).await?;
                show(session, &find(&monitors, &spec.name).await?)
            }
            Self::Ls => {
                let pools = monitors.status().await?.pools;
                session.show(&pools, || describe(&pools))
            }
            Self::Set { pool, name, min_size } => {
                let change = PoolChange { name, min_size, ..PoolChange::default() };
                monitors.set_pool(find(&monitors, &pool).await?.id, &change).await?;
                show(session, &find(&monitors, &change.name.unwrap_or(pool)).await?)
            }
            Self::Rm { name, consent } => {
                let pool = find(&monitors, &name).await?;
                // Counts trail writes by a report, and leave out groups that are down.
                consent.require(&format!(
                    "destroy the pool {name} and all that it holds (at the last count {}, {})",
                    counted(pool.objects, "object"),
                    size(pool.stored_bytes)
                ))?;
                monitors.remove_pool(pool.id).await?;
                session.show(&json!({ "removed": name }), || format!("Removed the pool {name}.\n"))
            }
        }
    }
}

async fn find(monitors: &Monitors, name: &str) -> Result<PoolStatus> {
    let pool = monitors.status().await?.pools.into_iter().find(|pool| pool.name == name);
    pool.with_context(|| format!("there is no pool {name:?}; `shoal pool ls` lists the pools"))
}

fn show(session: &Session, pool: &PoolStatus) -> Result<()> {
    session.show(pool, || describe(std::slice::from_ref(pool)))
}

fn describe(pools: &[PoolStatus]) -> String {
    let mut table =
        Table::new(["NAME", ">ID", "LAYOUT", ">MIN-SIZE", "FAILURE-DOMAIN", "CLASS", ">GROUPS"]);
    for pool in pools {
        let PoolStatus { name, id, layout, min_size, failure_domain, pgs, .. } = pool;
        let class = pool.class.map_or("any".into(), |class| class.to_string());
        table.row([name, id, layout, min_size, failure_domain, &class, &pgs.total]);
    }
    table.to_string()
}
