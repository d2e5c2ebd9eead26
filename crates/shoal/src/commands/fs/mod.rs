//! `shoal fs`: shared file systems.

mod detach;
mod mount;
mod quota;
mod report;
mod snapshots;

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Subcommand;
use rustix::process::{getgid, getuid};
use serde_json::json;
use shoal_client::Client;
use shoal_client::access::{DATA_POOL, META_POOL};
use shoal_fs::{Change, Fault, Fs, Options, ROOT, SessionStatus};
use shoal_mds::{Catalog, Entry};
use shoal_monitor::PoolStatus;

use crate::session::Session;
use crate::terminal::{Consent, counted, printable};

/// Longer than a takeover that has to wait out a dead client.
const SERVER_PATIENCE: Duration = Duration::from_secs(30);
/// A pool must stay removable while `meta` is down.
const CHECK_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Subcommand)]
pub enum Verb {
    /// Create a file system, whose root belongs to you
    Create {
        name: String,
        /// For the contents of files
        #[arg(short, long, default_value = DATA_POOL)]
        pool: String,
    },
    /// List the file systems
    #[command(alias = "list")]
    Ls,
    /// Show a file system's server, clients and size
    Status { name: String },
    /// Mount a file system or a snapshot, or a directory in one, until it is unmounted
    Mount(mount::Mount),
    /// Show or limit what a directory holds. A limit that is left out stays
    Quota(quota::Quota),
    /// Take, list and remove read-only snapshots
    #[command(subcommand)]
    Snap(snapshots::Verb),
    /// Check that a file system's names, inodes and totals agree
    Check { name: String },
    /// Remove a file system with all its files and snapshots
    #[command(alias = "remove")]
    Rm {
        name: String,
        /// Even if it is mounted or damaged, or no server says whether it is mounted
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Verb {
    pub async fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Create { name, pool } => create(session, &name, &pool).await,
            Self::Ls => report::list(session).await,
            Self::Status { name } => report::status(session, &name).await,
            Self::Mount(mount) => mount.run(session).await,
            Self::Quota(quota) => quota.run(session).await,
            Self::Snap(verb) => verb.run(session).await,
            Self::Check { name } => report::check(session, &name).await,
            Self::Rm { name, force, consent } => {
                let catalog = catalog(session).await?;
                if !catalog.find(&name).await?.file_system.is_being_removed && !force {
                    check_unused(session, &name)
                        .await
                        .context("nothing was removed, for want of --force")?;
                }
                consent.require(&format!(
                    "delete the file system {name:?} with all its files and snapshots"
                ))?;
                match force {
                    true => catalog.remove_even_if_damaged(&name).await?,
                    false => catalog.remove(&name).await?,
                }
                let data = json!({ "removed": name });
                session.show(&data, || format!("Removed the file system {name}.\n"))
            }
        }
    }
}

/// For a pool that is about to be removed.
pub async fn check_no_file_system_uses(session: &Session, pool: &PoolStatus) -> Result<()> {
    if session.monitors()?.latest_map().await?.pool_by_name(META_POOL).is_none() {
        return Ok(());
    }
    let list = async { anyhow::Ok(catalog(session).await?.list().await?) };
    let entries = session.host.timeout(session.patience(CHECK_PATIENCE), list).await;
    let entries = entries
        .unwrap_or_else(|elapsed| Err(elapsed.into()))
        .context("cannot tell whether a file system uses the pool, so removing it needs --force")?;
    let user =
        entries.iter().find(|it| pool.name == META_POOL || it.file_system.data_pool == pool.id.0);
    user.map_or(Ok(()), |Entry { name, .. }| {
        Err(anyhow!("the file system {name} uses the pool; first run `shoal fs rm {name}`"))
    })
}

pub async fn catalog(session: &Session) -> Result<Catalog> {
    let catalog = Catalog::open(session.host.clone(), session.client().await?).await;
    catalog.context("file systems need the pool `meta`")
}

/// Its root belongs to whoever runs this.
pub async fn make(session: &Session, name: &str, pool: &str) -> Result<()> {
    catalog(session).await?.create(name, pool).await?;
    let (uid, gid) = (Some(getuid().as_raw()), Some(getgid().as_raw()));
    let own =
        async |fs: &Fs| Ok(fs.change(Change { ino: ROOT, uid, gid, ..Change::default() }).await?);
    visit(session, name, own).await.context("it exists now, but its root belongs to root")?;
    Ok(())
}

async fn create(session: &Session, name: &str, pool: &str) -> Result<()> {
    make(session, name, pool).await?;
    session.show(&json!({ "name": name, "pool": pool }), || {
        format!("Created the file system {name}. To mount it: shoal fs mount {name} DIR\n")
    })
}

async fn check_unused(session: &Session, name: &str) -> Result<()> {
    unused_by(&visit(session, name, async |fs| Ok(fs.sessions().await?)).await?)
}

fn unused_by(clients: &[SessionStatus]) -> Result<()> {
    let first = clients.first().map_or(String::new(), |it| printable(it.name.as_bytes()));
    let count = counted(clients.len(), "client");
    ensure!(clients.is_empty(), "it has {count}, such as {first}; unmount it first");
    Ok(())
}

/// Does some work in a short session of its own.
pub async fn visit<T>(
    session: &Session,
    name: &str,
    work: impl AsyncFnOnce(&Fs) -> Result<T>,
) -> Result<T> {
    visit_for_long(session, name, async |fs| patiently(session, work(fs)).await?).await
}

/// The same, for work that may take any time once a server has answered.
async fn visit_for_long<T>(
    session: &Session,
    name: &str,
    work: impl AsyncFnOnce(&Fs) -> Result<T>,
) -> Result<T> {
    let (endpoint, monitors) = session.reach(&session.config()?);
    monitors.latest_map().await?;
    let client = Client::attach(endpoint.clone(), monitors, Default::default());
    let options = Options { name: client_name("shoal fs"), ..Options::default() };
    let fs = Fs::mount(endpoint, client, name, options).await?;
    let outcome = async {
        patiently(session, fs.snapshots()).await??;
        work(&fs).await
    };
    let outcome = outcome.await;
    fs.unmount().await?;
    outcome
}

async fn patiently<T>(session: &Session, work: impl Future<Output = T>) -> Result<T> {
    session.host.timeout(SERVER_PATIENCE, work).await.map_err(|_| {
        anyhow!(
            "no metadata server answers; a node that is up must have been made without --no-mds"
        )
    })
}

fn client_name(place: &str) -> String {
    let host = rustix::system::uname();
    format!("{}:{place} (process {})", host.nodename().to_string_lossy(), std::process::id())
}

pub async fn find_directory(fs: &Fs, path: &str) -> Result<shoal_fs::Attributes> {
    let found = fs.resolve(path.as_bytes()).await;
    let found = found
        .and_then(|it| if it.inode.is_directory() { Ok(it) } else { Err(Fault::NotDirectory) });
    found.with_context(|| format!("cannot use {path:?}"))
}
