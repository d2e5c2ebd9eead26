//! `shoal node`: joining a cluster, running a node, and taking it out again.

use std::io::Read;
use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args, Subcommand};
use ipnet::IpNet;
use shoal_client::Config;
use shoal_io::Host;
use shoal_monitor::{JoinToken, TokenError};

use super::nodes;
use super::osd::departure::{Drain, Remove};
use crate::failure::Usage;
use crate::node::address::{facing, parse_listening, parse_network, parse_node, within};
use crate::node::create::{Draft, Siting};
use crate::node::{
    DiskRequest, Domain, HTTPS_PORT, NbdAddress, Node, NodeDirectory, Reactors, Region, S3_PORT,
    Settings, random_uuid,
};
use crate::process::{self, StopSignals};
use crate::session::{Session, reach};
use crate::terminal::{announce, shell_word};
use crate::toml_file::Format;

pub const DEFAULT_DIRECTORY: &str = "/var/lib/shoal";
const TOKEN_BYTES_MAX: u64 = 64 << 10;

#[derive(Subcommand)]
pub enum Verb {
    /// Make this host a node of a cluster, and run it
    Join {
        /// From `shoal cluster init` or `shoal cluster token`; `-` reads standard input
        #[arg(env = "SHOAL_JOIN_TOKEN", hide_env_values = true)]
        token: String,
        /// Where other nodes reach this one [default: the address that faces the monitors, port 6800]
        #[arg(long, value_name = "HOST[:PORT]", value_parser = parse_node)]
        address: Option<SocketAddr>,
        /// Never make this node a monitor
        #[arg(long)]
        no_monitor: bool,
        #[command(flatten)]
        node: Box<NewNode>,
    },
    /// Run a node in the foreground, until SIGTERM or SIGINT
    Run {
        /// The node's directory
        #[arg(long, default_value = DEFAULT_DIRECTORY)]
        dir: PathBuf,
    },
    /// List the nodes
    #[command(alias = "list")]
    Ls,
    /// Keep a host's OSDs in, and its monitor in place, while it is down
    Maintenance(nodes::Maintenance),
    /// Move a node's data and its monitor elsewhere
    Drain {
        /// The node's name
        node: String,
        #[command(flatten)]
        drain: Drain,
    },
    /// Forget a node that is drained, or gone for good, and its OSDs
    #[command(alias = "rm")]
    Remove {
        /// The node's name
        node: String,
        #[command(flatten)]
        remove: Remove,
    },
}

/// What `cluster init` and `node join` both ask.
#[derive(Args)]
#[command(group = ArgGroup::new("gateway").args(["s3", "https"]).multiple(true))]
pub struct NewNode {
    /// The node's directory, for its settings, keys and monitor
    #[arg(long, default_value = DEFAULT_DIRECTORY)]
    pub dir: PathBuf,
    /// A second address, for replication and recovery [default: this host's in the cluster
    /// network, if the cluster has one]
    #[arg(long, value_name = "HOST[:PORT]", value_parser = parse_node)]
    cluster_address: Option<SocketAddr>,
    /// An OSD; repeat it for each disk. Options: size, class, metadata, slices, data, log,
    /// memory
    #[arg(long = "osd", value_name = "DIR[,OPTION=VALUE...]")]
    osds: Vec<DiskRequest>,
    /// Let an OSD lie on the boot disk, or in memory
    #[arg(long)]
    allow_boot_disk: bool,
    /// Serve S3 and Swift over HTTP here; the port is 7480 unless given
    #[arg(long, value_name = "HOST[:PORT]", value_parser = |text: &str| parse_listening(text, S3_PORT))]
    s3: Option<SocketAddr>,
    /// Serve S3 and Swift over HTTPS here; the port is 7443 unless given
    #[arg(long, value_name = "HOST[:PORT]", requires = "https_certificate")]
    #[arg(value_parser = |text: &str| parse_listening(text, HTTPS_PORT))]
    https: Option<SocketAddr>,
    /// The PEM file of its certificate, followed by the issuers'. Changes apply while it runs
    #[arg(long, value_name = "FILE", requires = "https", value_parser = parse_path)]
    https_certificate: Option<PathBuf>,
    /// The PEM file of its private key [default: the certificate's file]
    #[arg(long, value_name = "FILE", requires = "https", value_parser = parse_path)]
    https_key: Option<PathBuf>,
    /// What the gateway calls its region [default: us-east-1]
    #[arg(long, value_name = "NAME", requires = "gateway")]
    s3_region: Option<Region>,
    /// Serve each bucket as BUCKET.DOMAIN too; it may be repeated [default: localhost]
    #[arg(long = "s3-domain", value_name = "DOMAIN", requires = "gateway", value_delimiter = ',')]
    s3_domains: Option<Vec<Domain>>,
    /// Serve static websites as BUCKET.DOMAIN; it may be repeated [default: web.localhost]
    #[arg(long = "website-domain", value_name = "DOMAIN", requires = "gateway")]
    #[arg(value_delimiter = ',')]
    website_domains: Option<Vec<Domain>>,
    /// Serve images over NBD here, or on this Unix socket [without a value: 127.0.0.1:10809]
    #[arg(long, value_name = "HOST[:PORT]|PATH", value_parser = parse_nbd_address)]
    #[arg(num_args = 0..=1, default_missing_value = "127.0.0.1")]
    nbd: Option<NbdAddress>,
    /// Demand TLS and client certificates of NBD clients, with ca-cert.pem, server-cert.pem and
    /// server-key.pem from this folder
    #[arg(long, value_name = "DIR", requires = "nbd", value_parser = parse_path)]
    nbd_tls: Option<PathBuf>,
    /// Serve the exports of file systems over NFS here; the port is 2049 unless given
    #[arg(long, value_name = "HOST[:PORT]")]
    #[arg(value_parser = |text: &str| parse_listening(text, shoal_nfs::PORT))]
    nfs: Option<SocketAddr>,
    /// Do not register NFS with this host's rpcbind
    #[arg(long, requires = "nfs")]
    no_rpcbind: bool,
    /// Serve the iSCSI targets here [default port: 3260]
    #[arg(long, value_name = "HOST[:PORT]")]
    #[arg(value_parser = |text: &str| parse_listening(text, shoal_iscsi::PORT))]
    iscsi: Option<SocketAddr>,
    /// Serve the dashboard, the admin API, metrics and probes here [default port: 7000]
    #[arg(long, value_name = "HOST[:PORT]")]
    #[arg(value_parser = |text: &str| parse_listening(text, shoal_admin::PORT))]
    dashboard: Option<SocketAddr>,
    /// Serve them over HTTPS, which logins from other hosts need, with this PEM file
    #[arg(long, value_name = "FILE", requires = "dashboard", value_parser = parse_path)]
    dashboard_certificate: Option<PathBuf>,
    /// The PEM file of its private key [default: the certificate's file]
    #[arg(long, value_name = "FILE", requires = "dashboard_certificate")]
    #[arg(value_parser = parse_path)]
    dashboard_key: Option<PathBuf>,
    /// Never serve the metadata of file systems
    #[arg(long)]
    no_mds: bool,
    /// The node's name [default: the host's]
    #[arg(long)]
    name: Option<String>,
    /// The host, as a failure domain [default: the host name]
    #[arg(long)]
    host: Option<String>,
    /// The rack, as a failure domain
    #[arg(long, default_value = "default")]
    rack: String,
    /// Use at most this many cores [default: all]
    #[arg(long)]
    cores: Option<NonZeroU16>,
    /// Only make the node; `shoal node run` starts it
    #[arg(long)]
    no_run: bool,
}

impl Verb {
    pub async fn run(self, session: &Session) -> Result<()> {
        let host = &session.host;
        match self {
            Self::Ls => nodes::list(session).await,
            Self::Maintenance(maintenance) => maintenance.run(session).await,
            Self::Drain { node, drain } => drain.node(session, &node).await,
            Self::Remove { node, remove } => remove.node(session, &node).await,
            Self::Run { dir } => {
                process::follow_parent()?;
                serve(NodeDirectory::open(host, &dir).await?).await
            }
            Self::Join { token, address, no_monitor, node } => {
                let JoinToken { credential, monitors, mode: wire, expires, cluster_network } =
                    read_token(token)?;
                let directory = NodeDirectory::claim(host, &node.dir).await?;
                ensure!(
                    expires > host.wall() || directory.has_joined().await?,
                    "the join token has expired: get another with `shoal cluster token`"
                );
                let address =
                    address.map_or_else(|| facing(monitors.iter().map(|it| it.socket)), Ok)?;
                let network = cluster_network.as_deref().map(parse_network).transpose();
                let network = network.map_err(|_| Usage(TokenError::Damaged.to_string()))?;
                let settings =
                    Settings { monitor: !no_monitor, ..node.settings(host, address, network)? };
                let draft = node.prepare(directory, settings).await?;
                let monitors = reach(host, &Config { monitors, wire, credential }).1;
                if !draft.directory.has_joined().await? {
                    monitors.check_release().await.context("cannot join")?;
                }
                let disks = draft.format().await?;
                draft.join(&monitors, wire).await?;
                draft.register(disks).await?;
                let (name, sockets) = (&draft.settings.name, draft.settings.sockets());
                announce(format_args!("Node {name} has joined, at {sockets}."));
                node.finish(draft.directory).await
            }
        }
    }
}

impl NewNode {
    pub fn settings(
        &self,
        host: &Host,
        address: SocketAddr,
        cluster_network: Option<IpNet>,
    ) -> Result<Settings> {
        let host_name = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        let host_name = self.host.clone().unwrap_or_else(host_name);
        Ok(Settings {
            format: Format,
            uuid: random_uuid(host),
            name: self.name.clone().unwrap_or_else(|| host_name.clone()),
            host: host_name,
            rack: self.rack.clone(),
            address,
            cluster_address: self.second_address(address, cluster_network)?,
            monitor: true,
            mds: self.no_mds.then_some(false),
            s3: self.s3,
            https: self.https,
            https_certificate: self.https_certificate.clone(),
            https_key: self.https_key.clone(),
            s3_region: self.s3_region.clone(),
            s3_domains: self.s3_domains.clone(),
            website_domains: self.website_domains.clone(),
            lifecycle_day_ms: None,
            nbd: self.nbd.clone(),
            nbd_tls: self.nbd_tls.clone(),
            nfs: self.nfs,
            nfs_rpcbind: self.no_rpcbind.then_some(false),
            iscsi: self.iscsi,
            dashboard: self.dashboard,
            dashboard_certificate: self.dashboard_certificate.clone(),
            dashboard_key: self.dashboard_key.clone(),
            cores: self.cores,
        })
    }

    fn second_address(
        &self,
        first: SocketAddr,
        network: Option<IpNet>,
    ) -> Result<Option<SocketAddr>> {
        if self.cluster_address == Some(first) {
            return Err(Usage("--cluster-address must differ from --address".into()).into());
        }
        let (None, Some(network)) = (self.cluster_address, network) else {
            return Ok(self.cluster_address);
        };
        let found = within(network, first)?;
        // Only OSDs use it.
        ensure!(
            found.is_some() || self.osds.is_empty(),
            "this host has no address in the cluster network {network}, beside {}: give it one, \
             or name another with --cluster-address",
            first.ip()
        );
        Ok(found)
    }

    pub async fn prepare(&self, directory: NodeDirectory, settings: Settings) -> Result<Draft> {
        if settings.s3.is_some_and(|s3| s3.port() == settings.address.port()) {
            return Err(Usage("--s3 and --address need different ports".into()).into());
        }
        let nbd = settings.nbd.as_ref().and_then(NbdAddress::tcp);
        let doors = [("--nbd", nbd), ("--nfs", settings.nfs), ("--iscsi", settings.iscsi)];
        let web = [("--https", settings.https), ("--dashboard", settings.dashboard)];
        for (flag, own) in doors.into_iter().chain(web) {
            let port = own.map(|own| own.port());
            if settings.addresses().filter(|address| Some(address.port()) == port).count() > 1 {
                return Err(Usage(format!("{flag} needs a port of its own")).into());
            }
        }
        let siting = if self.allow_boot_disk { Siting::Anywhere } else { Siting::OwnDisk };
        Draft::prepare(directory, settings, &self.osds, siting).await
    }

    /// Runs the finished node, or says how to.
    pub async fn finish(&self, directory: NodeDirectory) -> Result<()> {
        let command = format!("shoal node run --dir {}", shell_word(directory.path().display()));
        if self.no_run {
            announce(format_args!("Start it with: {command}"));
            return Ok(());
        }
        announce(format_args!("It runs until Ctrl-C. Start it again with: {command}"));
        serve(directory).await
    }
}

async fn serve(directory: NodeDirectory) -> Result<()> {
    let mut signals = StopSignals::catch()?;
    let settings = directory.settings().await?;
    let (name, reactors) = (&settings.name, Reactors::new(settings.cores));
    let mut node = Node::start(directory, &reactors).await?;
    tracing::info!("node {name} listens at {}", settings.sockets());
    let outcome = tokio::select! {
        () = signals.next() => Ok(()),
        error = &mut node.outdated => Err(error.into()),
    };
    node.stop().await?;
    tracing::info!("node {name} has stopped");
    outcome
}

/// The token is a secret, so no error quotes it.
fn read_token(mut token: String) -> Result<JoinToken> {
    if token == "-" {
        token.clear();
        let read = std::io::stdin().take(TOKEN_BYTES_MAX).read_to_string(&mut token);
        read.context("cannot read the token from standard input")?;
    }
    let token = token.trim_start_matches('\u{feff}').parse::<JoinToken>();
    Ok(token.map_err(|error| Usage(error.to_string()))?)
}

fn parse_path(text: &str) -> std::io::Result<PathBuf> {
    std::path::absolute(text)
}

fn parse_nbd_address(text: &str) -> Result<NbdAddress, String> {
    if text.contains('/') {
        return std::path::absolute(text).map(NbdAddress::Unix).map_err(|error| error.to_string());
    }
    parse_listening(text, shoal_nbd::PORT).map(NbdAddress::Tcp)
}
