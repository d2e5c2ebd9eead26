//! From running nodes to a cluster that serves: its pools, its health, its user and its gateways.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use shoal_buckets::{AccessKey, Buckets, NewUser, User};
use shoal_client::Client;
use shoal_client::access::{DATA_POOL, META_POOL};
use shoal_io::Host;
use shoal_monitor::{Health, Liveness, Monitors, OsdStatus, PoolSpec, Status};
use shoal_placement::Layout;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::folder::{Access, Folder};
use crate::commands::pool;
use crate::session::reach;
use crate::terminal::shell_word;

pub const USER: &str = "dev";
const THREE_COPIES: Layout = Layout { k: 1, m: 2 };
const POLL_INTERVAL: Duration = Duration::from_millis(25);
/// How long a cluster whose groups all serve gets to become healthy too. A full one never does.
const SETTLING_TIME: Duration = Duration::from_secs(3);
/// How long a start may take before `dev` says what it waits for.
const QUIET_WAIT: Duration = Duration::from_secs(10);
const GATEWAY_PATIENCE: Duration = Duration::from_secs(60);

/// Returns the key of the cluster's user.
pub async fn wait(
    host: &Host,
    folder: &Folder,
    access: &Access,
    data_layout: Option<Layout>,
) -> Result<AccessKey> {
    let (endpoint, monitors) = reach(host, &access.admin);
    let client = Client::attach(endpoint, monitors.clone(), Default::default());
    let map = monitors.latest_map().await?;
    // The flag says how the pool began, so it may be repeated after `shoal pool convert`.
    let unconverted = map.pool_by_name(DATA_POOL).filter(|pool| pool.shape.generation.0 == 0);
    if let (Some(pool), Some(layout)) = (unconverted, data_layout) {
        ensure!(
            layout == pool.shape.layout,
            "the pool data has the layout {}: leave --data-layout out, and change it with `shoal pool convert`",
            pool.shape.layout
        );
    }
    let pools = [(DATA_POOL, data_layout.unwrap_or(THREE_COPIES)), (META_POOL, THREE_COPIES)];
    for (name, layout) in pools.into_iter().filter(|(name, _)| map.pool_by_name(name).is_none()) {
        // A pool that is made while an OSD is down starts out degraded.
        let is_ready = |osd: &OsdStatus| osd.liveness == Liveness::Up || !osd.is_in;
        await_status(host, folder, &monitors, |status| status.osds.iter().all(is_ready)).await;
        let created = monitors.create_pool(&PoolSpec::new(name, layout)).await;
        created.with_context(|| format!("cannot create the pool {name}"))?;
        pool::remark_on_risk(name, layout, layout.default_min_size());
    }
    let mut inactive_at = host.now();
    let serves = |status: &Status| {
        if status.pgs.active < status.pgs.total {
            inactive_at = host.now();
        }
        status.health == Health::Ok && status.pgs.active == status.pgs.total
            || host.now() - inactive_at > SETTLING_TIME
    };
    await_status(host, folder, &monitors, serves).await;

    let exports = shoal_nfs::Exports::new(host.clone(), client.clone());
    // A full cluster must still start, so that it can be emptied.
    if let Err(error) = exports.open_to_loopback().await {
        tracing::warn!("file systems are not exported over NFS: {error}");
    }
    let buckets = Buckets::open(host.clone(), client, Default::default()).await?;
    let user = match buckets.user(USER).await {
        Err(shoal_buckets::Error::NoSuchUser) => {
            buckets.create_user(NewUser { id: USER.into(), ..NewUser::default() }).await
        }
        Ok(user) if user.keys.is_empty() => {
            let add_key = |user: &mut User| {
                user.keys.push(AccessKey::generate(host));
                Ok(())
            };
            buckets.change_user(USER, add_key).await
        }
        found => found,
    };
    let user = user.with_context(|| format!("cannot set up the user {USER}"))?;
    for gateway in &access.gateways {
        let answer = host.timeout(GATEWAY_PATIENCE, knock(host, *gateway)).await;
        (answer.unwrap_or_else(|elapsed| Err(elapsed.into())))
            .with_context(|| format!("the gateway at {gateway} does not answer"))?;
    }
    user.keys.into_iter().next().with_context(|| format!("the user {USER} has no key"))
}

/// Waits for as long as it takes, since the cause may be one that the operator can mend.
async fn await_status(
    host: &Host,
    folder: &Folder,
    monitors: &Monitors,
    mut will_do: impl FnMut(&Status) -> bool,
) {
    let (began, mut said) = (host.now(), String::new());
    loop {
        let obstacle = match monitors.status().await {
            Ok(status) if will_do(&status) => return,
            Ok(status) => {
                let summaries = status.messages.into_iter().map(|message| message.summary);
                summaries.collect::<Vec<_>>().join("; ")
            }
            Err(error) => error.to_string(),
        };
        let is_late = host.now() - began > QUIET_WAIT;
        if is_late && obstacle != said {
            let file = shell_word(folder.client_path().display());
            tracing::warn!("not serving yet: {obstacle}; see `shoal status --conf {file}`");
            said = obstacle;
        }
        host.sleep(if is_late { POLL_INTERVAL * 20 } else { POLL_INTERVAL }).await;
    }
}

/// Any HTTP answer will do. In a child, the gateway may not be listening yet.
async fn knock(host: &Host, gateway: SocketAddr) -> Result<()> {
    let mut stream = loop {
        match host.net().connect_plain(gateway).await {
            Ok(stream) => break stream,
            Err(_) => host.sleep(POLL_INTERVAL).await,
        }
    };
    let request = format!("HEAD / HTTP/1.1\r\nHost: {gateway}\r\nConnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).await?;
    let mut answer = [0; 5];
    stream.read_exact(&mut answer).await?;
    ensure!(&answer == b"HTTP/", "it does not speak HTTP");
    Ok(())
}
