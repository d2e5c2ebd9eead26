//! `shoal pool`: creating, listing, changing, converting and removing pools.

mod convert;

use anyhow::{Context, Result};
use clap::{ArgGroup, Subcommand};
use serde_json::json;
use shoal_admin::forms::risk;
use shoal_monitor::{Monitors, PoolChange, PoolSpec, PoolStatus};
use shoal_placement::{Compression, DeviceClass, FailureDomain, Layout, Shape, Subtree};

use self::convert::Convert;
pub use self::convert::{OrAny, describe_progress};
use super::bucket::check_no_class_uses;
use super::fs::check_no_file_system_uses;
use crate::session::Session;
use crate::terminal::{Consent, Table, counted, parse_size, remark, size};

#[derive(Subcommand)]
pub enum Verb {
    /// Create a pool. One that is already just so is no error
    Create {
        name: String,
        /// Copies, such as 3x, or an erasure code, such as 4+2
        #[arg(long, default_value = "3x")]
        layout: Layout,
        /// How much of an object goes to one shard of an erasure code, before the next [default: 4k]
        #[arg(long, value_name = "SIZE", value_parser = parse_stripe_unit)]
        stripe_unit: Option<u32>,
        /// The fewest OSDs that must hold a write [default: one more than the data needs]
        #[arg(long, value_name = "COUNT")]
        min_size: Option<u8>,
        /// What no two shards share [default: the cluster's]
        #[arg(long, value_name = "osd|host|rack")]
        failure_domain: Option<FailureDomain>,
        /// Use only devices of this class
        #[arg(long, value_name = "hdd|ssd|nvme")]
        class: Option<DeviceClass>,
        /// Use only the devices of this rack or host
        #[arg(long, value_name = "rack=NAME|host=NAME")]
        under: Option<Subtree>,
        /// Compress data that shrinks
        #[arg(long, value_name = "zstd|none", default_value = "none")]
        compression: Compression,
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
        /// The same during a conversion, for the groups that still have the former layout
        #[arg(long, value_name = "COUNT", group = "change")]
        former_min_size: Option<u8>,
        /// Compress data that is written from now on, if it shrinks
        #[arg(long, value_name = "zstd|none", group = "change")]
        compression: Option<Compression>,
    },
    /// Change a pool's layout or devices while it serves
    Convert(Convert),
    /// Remove a pool, and destroy all that it holds
    #[command(alias = "remove")]
    Rm {
        name: String,
        /// Do not look whether a file system or a storage class uses it
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Verb {
    pub async fn run(self, session: &Session) -> Result<()> {
        let monitors = session.monitors()?;
        match self {
            Self::Create {
                name,
                layout,
                stripe_unit,
                min_size,
                failure_domain,
                class,
                under,
                compression,
            } => {
                let spec = PoolSpec {
                    name,
                    layout,
                    stripe_unit_bytes: stripe_unit,
                    min_size,
                    failure_domain,
                    class,
                    under,
                    compression,
                };
                monitors.create_pool(&spec).await?;
                let pool = find(&monitors, &spec.name).await?;
                remark_on_risk(&pool.name, pool.layout, pool.min_size);
                show(session, &pool)
            }
            Self::Ls => {
                let pools = monitors.status().await?.pools;
                session.show(&json!({ "pools": pools }), || describe(&pools))
            }
            Self::Set { pool, name, min_size, former_min_size, compression } => {
                let change = PoolChange { name, min_size, former_min_size, compression };
                monitors.set_pool(find(&monitors, &pool).await?.id, &change).await?;
                let pool = find(&monitors, &change.name.unwrap_or(pool)).await?;
                if min_size.is_some() {
                    remark_on_risk(&pool.name, pool.layout, pool.min_size);
                }
                show(session, &pool)
            }
            Self::Convert(convert) => convert.run(session, &monitors).await,
            Self::Rm { name, force, consent } => {
                let pool = find(&monitors, &name).await?;
                if !force {
                    check_no_class_uses(session, &monitors, &pool).await?;
                    check_no_file_system_uses(session, &pool).await?;
                }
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

/// Says on standard error what a layout gives up, if anything.
pub fn remark_on_risk(name: &str, layout: Layout, min_size: u8) {
    if let Some(risk) = risk(layout, min_size) {
        remark(format_args!("Note: as {layout} with min_size {min_size}, the pool {name} {risk}."));
    }
}

pub fn parse_stripe_unit(text: &str) -> Result<u32, String> {
    let (least, most) = Shape::STRIPE_UNITS_BYTES.into_inner();
    let bytes = u32::try_from(parse_size(text)?).ok().filter(|&bytes| Shape::is_stripe_unit(bytes));
    bytes.ok_or_else(|| {
        format!("a stripe unit is a power of two from {}k to {}k", least >> 10, most >> 10)
    })
}

async fn find(monitors: &Monitors, name: &str) -> Result<PoolStatus> {
    let pool = monitors.status().await?.pools.into_iter().find(|pool| pool.name == name);
    pool.with_context(|| format!("there is no pool {name:?}; `shoal pool ls` lists the pools"))
}

fn show(session: &Session, pool: &PoolStatus) -> Result<()> {
    session.show(pool, || describe(std::slice::from_ref(pool)))
}

fn describe(pools: &[PoolStatus]) -> String {
    let mut table = Table::new([
        "NAME",
        ">ID",
        "LAYOUT",
        ">STRIPE-UNIT",
        ">MIN-SIZE",
        "FAILURE-DOMAIN",
        "CLASS",
        "UNDER",
        "COMPRESSION",
        ">GROUPS",
    ]);
    for pool in pools {
        let PoolStatus { name, id, layout, min_size, failure_domain, compression, pgs, .. } = pool;
        let unit = pool.stripe_unit_bytes.map_or("-".into(), |bytes| format!("{}k", bytes >> 10));
        let any = if pool.prefers_flash { "prefers flash" } else { "any" };
        let class = pool.class.map_or(any.into(), |class| class.to_string());
        let under = pool.under.as_ref().map_or("-".into(), ToString::to_string);
        table.row([
            name,
            id,
            layout,
            &unit,
            min_size,
            failure_domain,
            &class,
            &under,
            compression,
            &pgs.total,
        ]);
    }
    let conversions = pools.iter().filter_map(describe_progress);
    table.to_string() + &conversions.map(|line| format!("converting {line}\n")).collect::<String>()
}
