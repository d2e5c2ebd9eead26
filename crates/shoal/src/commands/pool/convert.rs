//! `shoal pool convert`: starts a conversion, and follows it.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{ArgGroup, Args};
use shoal_monitor::{Error, Monitors, PoolConversion, PoolStatus};
use shoal_placement::{DeviceClass, FailureDomain, Layout, ParseError, PoolId, Subtree};

use super::{find, parse_stripe_unit, remark_on_risk, show};
use crate::session::Session;
use crate::terminal::{counted, percent, printable, progress, remark, size};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A conversion outlasts a restart of the whole cluster, and so should the wait for it.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(120);

#[derive(Args)]
#[command(group = ArgGroup::new("change").required(true).multiple(true))]
pub struct Convert {
    name: String,
    /// Copies, such as 3x, or an erasure code, such as 4+2
    #[arg(long, group = "change")]
    layout: Option<Layout>,
    /// How much of an object goes to one shard of an erasure code, before the next
    #[arg(long, value_name = "SIZE", value_parser = parse_stripe_unit, group = "change")]
    stripe_unit: Option<u32>,
    /// What no two shards share
    #[arg(long, value_name = "osd|host|rack", group = "change")]
    failure_domain: Option<FailureDomain>,
    /// Use only devices of this class
    #[arg(long, value_name = "hdd|ssd|nvme|any", group = "change")]
    class: Option<OrAny<DeviceClass>>,
    /// Use only the devices of this rack or host
    #[arg(long, value_name = "rack=NAME|host=NAME|any", group = "change")]
    under: Option<OrAny<Subtree>>,
    /// The fewest OSDs that must hold a write [default: one more than a new layout's data needs]
    #[arg(long, value_name = "COUNT")]
    min_size: Option<u8>,
    /// Return once it has begun
    #[arg(long)]
    no_wait: bool,
}

/// A restriction, or the word `any`, which lifts it.
#[derive(Clone, PartialEq)]
pub struct OrAny<T>(pub Option<T>);

impl<T: fmt::Display> fmt::Display for OrAny<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(restriction) => restriction.fmt(f),
            None => f.write_str("any"),
        }
    }
}

impl<T: FromStr<Err = ParseError>> FromStr for OrAny<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().eq_ignore_ascii_case("any") {
            true => Ok(Self(None)),
            false => text.parse().map(Some).map(Self).map_err(|error| format!("{error}, or any")),
        }
    }
}

impl Convert {
    pub async fn run(self, session: &Session, monitors: &Monitors) -> Result<()> {
        let to = PoolConversion {
            layout: self.layout,
            stripe_unit_bytes: self.stripe_unit,
            min_size: self.min_size,
            failure_domain: self.failure_domain,
            class: self.class.map(|class| class.0),
            under: self.under.map(|under| under.0),
        };
        let id = find(monitors, &self.name).await?.id;
        monitors.convert_pool(id, &to).await?;
        let lost = "cannot follow the conversion, which goes on; repeat the command to see it";
        let mut pool = look(session, monitors, id).await.context(lost)?;
        if let Some(pool) = &pool {
            remark_on_risk(&pool.name, pool.layout, pool.min_size);
        }
        if !self.no_wait {
            pool = follow(session, monitors, id).await.context(lost)?;
        }
        show(session, &pool.with_context(|| format!("the pool {} has been removed", self.name))?)
    }
}

/// Returns when the pool is converted, or gone.
async fn follow(session: &Session, monitors: &Monitors, id: PoolId) -> Result<Option<PoolStatus>> {
    let bar = progress::share("converting");
    let mut was_held_up = false;
    loop {
        let pool = look(session, monitors, id).await?;
        let Some(conversion) = pool.as_ref().and_then(|pool| pool.conversion.as_ref()) else {
            return Ok(pool);
        };
        bar.set_position(conversion.progress_permille.into());
        if let Some(obstacle) = conversion.obstacle.as_ref().filter(|_| !was_held_up) {
            let obstacle = printable(obstacle.as_bytes());
            bar.suspend(|| remark(format_args!("The conversion is held up: {obstacle}")));
        }
        was_held_up = conversion.obstacle.is_some();
        session.host.sleep(POLL_INTERVAL).await;
    }
}

async fn look(session: &Session, monitors: &Monitors, id: PoolId) -> Result<Option<PoolStatus>> {
    let began = session.host.now();
    loop {
        match monitors.status().await {
            Err(Error::Unavailable { .. }) if session.host.now() - began < OUTAGE_PATIENCE => {}
            status => return Ok(status?.pools.into_iter().find(|pool| pool.id == id)),
        }
    }
}

/// `None` unless the pool is being converted.
pub fn describe_progress(pool: &PoolStatus) -> Option<String> {
    let conversion = pool.conversion.as_ref()?;
    let change = conversion.former_layout.map(|former| format!("from {former} to {}", pool.layout));
    let devices = match (pool.class, &pool.under) {
        (None, None) => None,
        (Some(class), None) => Some(format!("onto {class}")),
        (None, Some(under)) => Some(format!("onto {under}")),
        (Some(class), Some(under)) => Some(format!("onto {class} under {under}")),
    };
    let what: Vec<String> =
        [Some(pool.name.clone()), change, devices].into_iter().flatten().collect();
    Some(format!(
        "{}: {} done, {} in {} to go{}",
        what.join(" "),
        percent(conversion.progress_permille.into(), 1000),
        size(conversion.remaining_bytes),
        counted(conversion.remaining_pgs, "group"),
        if conversion.obstacle.is_some() { ", held up" } else { "" }
    ))
}
