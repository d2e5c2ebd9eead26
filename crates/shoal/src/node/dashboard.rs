//! A node's admin port, and the file of those who may log in there.

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use futures_util::FutureExt;
use rustls::ServerConfig;
use serde::{Deserialize, Serialize};
use shoal_admin::{Account, Admin, Options};
use shoal_client::Config;
use shoal_http::Server;
use shoal_io::Host;
use tokio::task::spawn_blocking;

use super::certificate::{Certificate, Files};
use super::part::Stop;
use super::{NodeDirectory, Settings};
use crate::failure::one_line;
use crate::session::reach;
use crate::toml_file::{self, Format};

const ACCOUNTS: &str = "accounts.toml";
const ACCOUNTS_LOCK: &str = "accounts.lock";
const ACCOUNTS_BYTES_MAX: usize = 64 << 10;
const CONNECTIONS_MAX: usize = 256;

pub struct Dashboard {
    address: SocketAddr,
    tls: Option<Arc<ServerConfig>>,
    node: String,
    directory: PathBuf,
    /// The admin's, on a node that has it.
    config: Option<Config>,
}

impl Dashboard {
    /// The one that the settings ask for, if any, and its certificate.
    pub async fn of(
        settings: &Settings,
        directory: &NodeDirectory,
    ) -> Result<(Option<Self>, Option<Certificate>)> {
        let Some(address) = settings.dashboard else { return Ok((None, None)) };
        let (path, mut certificate) = (directory.path(), None);
        if let Some(chain) = &settings.dashboard_certificate {
            let key = path.join(settings.dashboard_key.as_ref().unwrap_or(chain));
            certificate = Some(Certificate::load(Files { chain: path.join(chain), key }).await?);
        }
        let (tls, node) =
            (certificate.as_ref().map(Certificate::server_config), settings.name.clone());
        let config = directory.admin().await?;
        Ok((Some(Self { address, tls, node, directory: path.into(), config }), certificate))
    }

    /// Listens at once.
    pub fn start(
        self,
        host: Host,
        member: Config,
        stop: Stop,
    ) -> Result<impl Future<Output = Result<()>>> {
        let Self { address, tls, node, directory, config } = self;
        let listener = host.net().listen_plain(address)?;
        let credential = config.map_or(member.credential, |admin| admin.credential);
        let (endpoint, monitors) = reach(&host, &Config { credential, ..member });
        let accounts = Box::new(move || {
            let directory = directory.clone();
            let read = spawn_blocking(move || accounts(&directory).map_err(|it| one_line(&it)));
            read.map(|read| read.unwrap_or_else(|error| Err(error.to_string()))).boxed_local()
        });
        let admin = Admin::new(endpoint, &monitors, Options { node, accounts });
        let scheme = if tls.is_some() { "https" } else { "http" };
        tracing::info!("serving the dashboard and metrics at {scheme}://{address}");
        let server = Server { host, tls, connections_max: CONNECTIONS_MAX };
        Ok(async move {
            tokio::select! {
                _ = stop => {}
                Err(error) = server.serve(listener, async move |it| admin.answer(it).await) => {
                    tracing::error!("the dashboard at {address} has stopped: {error}");
                }
            }
            Ok(())
        })
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Accounts {
    format: Format,
    #[serde(default)]
    account: Vec<Account>,
}

/// Those of the node in `directory`.
pub fn accounts(directory: &Path) -> Result<Vec<Account>> {
    let (path, mut text) = (directory.join(ACCOUNTS), String::new());
    let mut read = || {
        match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            file => file?.take(ACCOUNTS_BYTES_MAX as u64 + 1).read_to_string(&mut text)?,
        };
        ensure!(text.len() <= ACCOUNTS_BYTES_MAX, "it has over {ACCOUNTS_BYTES_MAX} bytes");
        Ok(toml_file::parse::<Accounts>(&text)?.account)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Adds an account, or replaces the one of its name.
pub fn set_account(directory: &Path, account: Account) -> Result<()> {
    change_accounts(directory, |accounts| {
        accounts.retain(|it| it.name != account.name);
        accounts.push(account);
        Ok(())
    })
}

/// It works beside a running node, which holds the directory's own lock.
pub fn change_accounts(
    directory: &Path,
    edit: impl FnOnce(&mut Vec<Account>) -> Result<()>,
) -> Result<()> {
    let owner = fs::metadata(directory)?;
    // What root writes must stay readable for a node that runs as another user. That user may
    // have left a link, which root must not follow.
    let open = |name: &str| {
        let mut options = File::options();
        let options = options.write(true).create(true).truncate(true).mode(0o600);
        let flags = rustix::fs::OFlags::NOFOLLOW.bits() as i32;
        let file = options.custom_flags(flags).open(directory.join(name))?;
        fchown(&file, Some(owner.uid()), None).map(|()| file)
    };
    let unwritable = || format!("cannot write the accounts in {}", directory.display());
    let lock = open(ACCOUNTS_LOCK).with_context(unwritable)?;
    lock.lock().with_context(unwritable)?;
    let mut account = accounts(directory)?;
    edit(&mut account)?;
    let text = toml::to_string(&Accounts { format: Format, account })?;
    ensure!(text.len() <= ACCOUNTS_BYTES_MAX, "there are too many accounts: remove some");
    let replace = || {
        let draft = format!("{ACCOUNTS}.new");
        let mut file = open(&draft)?;
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        fs::rename(directory.join(draft), directory.join(ACCOUNTS))?;
        File::open(directory)?.sync_all()
    };
    replace().with_context(unwritable)
}
