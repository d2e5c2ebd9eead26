//! The folder of a `dev` cluster: making its nodes, and finding them again.

use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::{join, join_all};
use shoal_admin::{Account, PORT as DASHBOARD_PORT, Password};
use shoal_client::Config;
use shoal_io::{Address, Host, Volume};
use shoal_iscsi::PORT as ISCSI_PORT;
use shoal_monitor::MonitorCount;
use shoal_nbd::PORT as NBD_PORT;
use shoal_nfs::PORT as NFS_PORT;
use shoal_placement::FailureDomain;

use super::growth::numbers_in;
use super::ports::{FreePorts, loopback};
use super::shape::{MONITORS, SHAPE, Shape};
use super::{Dev, authority};
use crate::failure::Usage;
use crate::node::create::{Charter, Draft, Siting};
use crate::node::dashboard::set_account;
use crate::node::{
    DiskRequest, Domain, HTTPS_PORT, NbdAddress, NodeDirectory, S3_PORT, Settings, port,
    random_uuid,
};
use crate::session::reach;
use crate::toml_file::{self, Format};

const ENV: &str = "env";
pub const CLIENT: &str = "client.toml";
/// Keeps an idle cluster small on a large machine.
pub const CORES_MAX: Option<NonZeroU16> = NonZeroU16::new(8);

pub struct Folder {
    host: Host,
    volume: Volume,
    shape: Shape,
}

/// Nodes that are ready to run, each locked.
pub struct Cluster {
    pub directories: Vec<NodeDirectory>,
    pub access: Access,
}

pub struct Access {
    pub admin: Config,
    pub gateways: Vec<SocketAddr>,
    pub https: Vec<SocketAddr>,
    pub nbd: Vec<SocketAddr>,
    pub nfs: Vec<SocketAddr>,
    pub iscsi: Vec<SocketAddr>,
    pub dashboard: SocketAddr,
    /// The first gateway's.
    pub region: String,
}

impl Folder {
    /// Locks the folder, checks the flags against it, and removes a stale `env`.
    pub async fn open(host: &Host, flags: &Dev) -> Result<Self> {
        let path = std::path::absolute(&flags.dir)?;
        ensure!(path.to_str().is_some(), "{} is not UTF-8: use another --dir", path.display());
        let volume = host.volume(&path).await?;
        let stored: Option<Shape> = toml_file::read(&volume, SHAPE).await?;
        if stored.is_none() {
            check_unused(&volume).await?;
        }
        match std::fs::remove_file(path.join(ENV)) {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                bail!("cannot remove {}: {error}", path.join(ENV).display())
            }
            _ => {}
        }
        let shape = match stored {
            Some(shape) => shape.checked(flags, &path)?,
            None => Shape::new(flags, &path)?,
        };
        if let Some(layout) = flags.data_layout.filter(|it| it.width() > shape.osds.into()) {
            let width = layout.width();
            bail!(Usage(format!("--data-layout {layout} needs --osds {width} or more")));
        }
        Ok(Self { host: host.clone(), volume, shape })
    }

    pub fn path(&self) -> &Path {
        self.volume.path()
    }

    pub fn env_path(&self) -> PathBuf {
        self.path().join(ENV)
    }

    pub fn client_path(&self) -> PathBuf {
        self.path().join(CLIENT)
    }

    pub fn osds(&self) -> u16 {
        self.shape.osds
    }

    pub async fn write_env(&self, text: String) -> Result<()> {
        Ok(self.volume.replace(ENV, text).await?)
    }

    /// Lets the cluster's user log in to the dashboard with its secret key.
    pub fn admit_to_dashboard(&self, user: &str, secret: &str) {
        let account = Account::new(&self.host, user, Password::Random(secret));
        // A cluster on a full disk must still start.
        if let Err(error) =
            account.map_err(Into::into).and_then(|it| set_account(&self.node_path(0), it))
        {
            tracing::warn!("{user} may be unable to log in to the dashboard: {error:#}");
        }
    }

    /// Makes whatever is missing of a new cluster, and checks that every node can start.
    pub async fn ready_nodes(&self, flags: &Dev) -> Result<Cluster> {
        let mut ports = FreePorts::new(&self.host);
        let directories = match self.shape.finished {
            true => self.find_nodes().await?,
            false => self.make_nodes(flags, &mut ports).await?,
        };
        authority::establish(&self.volume).await?;
        let (mut monitors, mut gateways, mut nbd) = (Vec::new(), Vec::new(), Vec::new());
        let (mut https, mut region) = (Vec::new(), None);
        let mut nfs = Vec::new();
        let mut iscsi = Vec::new();
        let mut dashboard = None;
        for directory in &directories {
            let mut settings = directory.settings().await?;
            ports.reserve(settings.address);
            port::check(&self.host, settings.address).await?;
            let kept = settings.clone();
            if let Some(address) = &mut settings.s3 {
                *address = self.gateway_address(*address, S3_PORT, flags, &mut ports).await?;
                gateways.push(*address);
                https.push(self.secure(&mut settings, https.len(), flags, &mut ports).await?);
                let share = self.door(settings.nfs, NFS_PORT, nfs.len(), flags, &mut ports);
                nfs.push(*settings.nfs.insert(share.await?));
                settings.nfs_rpcbind = Some(false);
                let portal = self.door(settings.iscsi, ISCSI_PORT, iscsi.len(), flags, &mut ports);
                iscsi.push(*settings.iscsi.insert(portal.await?));
                settings.lifecycle_day_ms = flags.lifecycle_day_ms;
                region.get_or_insert(settings.region());
            }
            if let Some(NbdAddress::Tcp(address)) = &mut settings.nbd {
                *address = self.gateway_address(*address, NBD_PORT, flags, &mut ports).await?;
                nbd.push(*address);
            }
            if directory.path() == self.node_path(0) {
                let door = self.door(settings.dashboard, DASHBOARD_PORT, 0, flags, &mut ports);
                dashboard = Some((*settings.dashboard.insert(door.await?), directory));
            }
            if settings != kept {
                directory.set_settings(&settings).await?;
            }
            monitors.extend(settings.monitor.then_some(Address::new(settings.address, 0)));
            let member = directory.member().await?;
            if let Some(wire) = flags.wire.filter(|wire| *wire != member.wire) {
                directory.set_member(&Config { wire, ..member }).await?;
            }
        }
        let wire = directories[0].member().await?.wire;
        let kept = toml_file::read_with(&self.volume, CLIENT, |text| Ok(Config::parse(text)?));
        let admin = match (admin_of(&directories[0]).await, kept.await) {
            (Ok(admin), _) | (_, Ok(Some(admin))) => Config { monitors, wire, ..admin },
            (Err(error), _) => return Err(error),
        };
        self.volume.replace(CLIENT, admin.to_toml()).await?;
        let (dashboard, its_node) = dashboard.expect("every cluster has node-0");
        its_node.set_admin(&admin).await?;
        let region = region.context("no node has a gateway: put `s3` back in node-0/node.toml")?;
        Ok(Cluster {
            directories,
            access: Access { admin, gateways, https, nbd, nfs, iscsi, dashboard, region },
        })
    }

    /// Gives a gateway HTTPS, unless it has that already. `place` counts the gateways before it.
    async fn secure(
        &self,
        settings: &mut Settings,
        place: usize,
        flags: &Dev,
        ports: &mut FreePorts,
    ) -> Result<SocketAddr> {
        let address = self.door(settings.https, HTTPS_PORT, place, flags, ports).await?;
        settings.https = Some(address);
        // Relative, so that the folder may be moved.
        settings.https_certificate.get_or_insert(Path::new("..").join(authority::SERVER));
        settings.s3_domains.get_or_insert(authority::S3_DOMAINS.map(|it| Domain(it.into())).into());
        Ok(address)
    }

    /// The address that a gateway has for a protocol, or else a new one.
    async fn door(
        &self,
        kept: Option<SocketAddr>,
        usual: u16,
        place: usize,
        flags: &Dev,
        ports: &mut FreePorts,
    ) -> Result<SocketAddr> {
        let kept = match kept {
            Some(address) => address,
            None if flags.any_port => ports.take()?,
            None => loopback(usual + place as u16),
        };
        self.gateway_address(kept, usual, flags, ports).await
    }

    /// The nodes with OSDs come first, so that node-N, its id and its OSD have one number.
    fn numbers(&self) -> impl Iterator<Item = u16> {
        let Shape { osds, gateways, .. } = self.shape;
        (1..=osds).chain([0]).chain(osds + 1..osds + gateways)
    }

    fn node_path(&self, number: u16) -> PathBuf {
        node_path(self.path(), number)
    }

    async fn find_nodes(&self) -> Result<Vec<NodeDirectory>> {
        let mut directories = Vec::new();
        for number in self.numbers() {
            let path = self.node_path(number);
            if NodeDirectory::exists(&path) {
                directories.push(NodeDirectory::open(&self.host, &path).await?);
            } else if (1..=self.shape.osds).contains(&number) {
                tracing::error!("the node in {} is gone, so it stays down", path.display());
            } else {
                bail!("the gateway in {} is gone: put it back", path.display());
            }
        }
        for path in self.added_nodes() {
            directories.push(NodeDirectory::open(&self.host, &path).await?);
        }
        Ok(directories)
    }

    /// Those that `shoal osd add` has made.
    pub fn added_nodes(&self) -> Vec<PathBuf> {
        let numbers = numbers_in(self.path()).split_off(&self.shape.first_added());
        numbers.into_iter().map(|number| self.node_path(number)).collect()
    }

    async fn make_nodes(&self, flags: &Dev, ports: &mut FreePorts) -> Result<Vec<NodeDirectory>> {
        if !flags.any_port {
            // Before anything is written, so that the next try is free to choose.
            for gateway in 0..self.shape.gateways {
                for usual in [S3_PORT, HTTPS_PORT, NBD_PORT, NFS_PORT, ISCSI_PORT] {
                    self.gateway_address(loopback(usual + gateway), usual, flags, ports).await?;
                }
            }
            self.door(None, DASHBOARD_PORT, 0, flags, ports).await?;
        }
        toml_file::write(&self.volume, SHAPE, &self.shape).await?;
        let disk = [DiskRequest {
            path: "osd".into(),
            size_bytes: Some(self.shape.osd_size_bytes),
            ..DiskRequest::default()
        }];
        let mut drafts = Vec::new();
        for number in self.numbers() {
            let directory = NodeDirectory::claim(&self.host, &self.node_path(number)).await?;
            let mut settings = self.settings(number, flags, ports)?;
            if directory.has_joined().await? {
                settings.address = directory.settings().await?.address;
                ports.reserve(settings.address);
            }
            let disks = if settings.s3.is_some() { &[][..] } else { &disk };
            drafts.push(Draft::prepare(directory, settings, disks, Siting::Anywhere));
        }
        let drafts = join_all(drafts).await.into_iter().collect::<Result<Vec<_>>>()?;

        let wire = flags.wire.unwrap_or_default();
        let (monitors, failure_domain) = (MonitorCount::Three, FailureDomain::Osd);
        let enrol = async {
            drafts[0]
                .found(&Charter { monitors, failure_domain, wire, cluster_network: None })
                .await?;
            let registrar = drafts[0].start_registrar().await?;
            let (_, admin) = reach(&self.host, &admin_of(&drafts[0].directory).await?);
            for draft in &drafts {
                draft.join(&admin, wire).await?;
            }
            anyhow::Ok(registrar)
        };
        // One waits for the disk, and the other for an election.
        let (formats, registrar) = join(join_all(drafts.iter().map(Draft::format)), enrol).await;
        let (formats, _registrar) = (formats.into_iter().collect::<Result<Vec<_>>>()?, registrar?);
        for (draft, disks) in drafts.iter().zip(formats) {
            draft.register(disks).await?;
        }
        toml_file::write(&self.volume, SHAPE, &Shape { finished: true, ..self.shape }).await?;
        Ok(drafts.into_iter().map(|draft| draft.directory).collect())
    }

    fn settings(&self, number: u16, flags: &Dev, ports: &mut FreePorts) -> Result<Settings> {
        let mut address = |usual: u16| match number {
            _ if (1..=self.shape.osds).contains(&number) => Ok(None),
            _ if flags.any_port => ports.take().map(Some),
            _ => Ok(Some(loopback(usual + number.saturating_sub(self.shape.osds)))),
        };
        let (s3, nbd) = (address(S3_PORT)?, address(NBD_PORT)?.map(NbdAddress::Tcp));
        let mds = Some((self.shape.osds - 2..self.shape.osds).contains(&number));
        Ok(Settings { s3, nbd, mds, ..node_settings(&self.host, number, ports.take()?) })
    }

    /// A gateway keeps its address. Only a usual port that is taken gives way to `--any-port`.
    async fn gateway_address(
        &self,
        kept: SocketAddr,
        usual: u16,
        flags: &Dev,
        ports: &mut FreePorts,
    ) -> Result<SocketAddr> {
        let is_usual = (usual..usual + self.shape.gateways).contains(&kept.port());
        match port::check(&self.host, kept).await {
            Ok(()) => Ok(kept),
            Err(_) if is_usual && flags.any_port => ports.take(),
            Err(error) if is_usual => bail!("{error}, or add --any-port"),
            Err(error) => Err(error),
        }
    }
}

pub fn node_path(folder: &Path, number: u16) -> PathBuf {
    folder.join(format!("node-{number}"))
}

/// Those of a node without a gateway.
pub fn node_settings(host: &Host, number: u16, address: SocketAddr) -> Settings {
    Settings {
        format: Format,
        uuid: random_uuid(host),
        name: format!("node-{number}"),
        host: format!("node-{number}"),
        rack: "default".into(),
        address,
        cluster_address: None,
        monitor: (1..=MONITORS).contains(&number),
        mds: Some(false),
        s3: None,
        https: None,
        https_certificate: None,
        https_key: None,
        s3_region: None,
        s3_domains: None,
        website_domains: None,
        lifecycle_day_ms: None,
        nbd: None,
        nbd_tls: None,
        nfs: None,
        nfs_rpcbind: None,
        iscsi: None,
        dashboard: None,
        dashboard_certificate: None,
        dashboard_key: None,
        cores: CORES_MAX,
    }
}

/// Refuses a folder of someone else's files. A script may have opened its log there already.
async fn check_unused(volume: &Volume) -> Result<()> {
    let is_incidental = |name: &String| {
        let ending = name.rsplit('.').next().unwrap_or_default();
        name.starts_with('.') || ["log", "out", "err", "stdout", "stderr", "pid"].contains(&ending)
    };
    if let Some(name) = volume.list().await?.iter().find(|name| !is_incidental(name)) {
        bail!("{} holds {name} and no cluster: use an empty --dir", volume.path().display());
    }
    Ok(())
}

async fn admin_of(founder: &NodeDirectory) -> Result<Config> {
    let gone = || format!("{} is gone: put it back", founder.admin_path().display());
    founder.admin().await?.with_context(gone)
}
