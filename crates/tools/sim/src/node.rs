//! One node: a process that runs a monitor, OSDs and perhaps a metadata server, and a service manager that starts it again.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use bytes::Bytes;
use shoal_client::Client;
use shoal_io::sim::World;
use shoal_io::{Address, Host};
use shoal_mds::Settings;
use shoal_monitor::{Monitor, Monitors, OsdSpec};
use shoal_placement::{DeviceClass, OsdId, Uuid};
use shoal_store::{Options, Store};
use shoal_wire::{Credential, Endpoint, Mode, Service};

pub(crate) const MONITOR_PATH: &str = "/monitor";
/// The store's files.
pub(crate) const DATA_FILE: &str = "data";
const LOG_FILE: &str = "log";
const FILES_LANE: u16 = 100;

/// What the nodes of one cluster have in common.
pub(crate) struct Site {
    pub world: World,
    /// A host that no fault touches.
    pub operator: Host,
    pub mode: Mode,
    pub addresses: RefCell<Vec<Address>>,
    /// The true time before which no OSD can open its disk.
    pub disks_appear: Cell<Duration>,
}

/// One disk of a node.
pub(crate) struct Drive {
    pub path: String,
    pub lane: u16,
    pub uuid: Uuid,
    pub options: Options,
    /// Known once it has registered.
    pub osd: Cell<Option<OsdId>>,
    /// The OSD that was on this disk before it was wiped.
    pub replaces: Cell<Option<OsdId>>,
    /// While the process has it open.
    pub store: RefCell<Option<Store>>,
}

pub(crate) struct Node {
    pub name: String,
    pub socket: SocketAddr,
    pub drives: RefCell<Vec<Rc<Drive>>>,
    /// Set while its disks may fail, which is the only excuse for the process to end by itself.
    pub has_bad_disks: Cell<bool>,
    site: Rc<Site>,
    credential: Credential,
    host: RefCell<Host>,
    is_running: Cell<bool>,
    files: Cell<Option<Settings>>,
}

impl Node {
    pub fn new(
        site: &Rc<Site>,
        name: String,
        socket: SocketAddr,
        credential: Credential,
    ) -> Rc<Self> {
        site.addresses.borrow_mut().push(Address::new(socket, 0));
        let (host, site) = (RefCell::new(site.world.host(&name)), site.clone());
        let (drives, has_bad_disks, is_running, files) = Default::default();
        Rc::new(Self {
            name,
            socket,
            drives,
            has_bad_disks,
            site,
            credential,
            host,
            is_running,
            files,
        })
    }

    pub fn host(&self) -> Host {
        self.host.borrow().clone()
    }

    pub fn is_running(&self) -> bool {
        self.is_running.get()
    }

    /// Puts in an empty disk, which the next start finds.
    pub fn insert_drive(&self, lane: u16, options: Options) -> Rc<Drive> {
        let mut uuid = Uuid([0; 16]);
        self.site.operator.fill_random(&mut uuid.0);
        let (path, (osd, replaces, store)) =
            (format!("/osd-{:.6}", uuid.to_string()), Default::default());
        let drive = Rc::new(Drive { path, lane, uuid, options, osd, replaces, store });
        self.drives.borrow_mut().push(drive.clone());
        drive
    }

    /// Puts in an empty disk, and serves it at once on a reactor of its own.
    pub fn plug_drive(self: &Rc<Self>, options: Options) -> Rc<Drive> {
        let lane = self.drives.borrow().iter().map(|drive| drive.lane).max().unwrap_or(0) + 1;
        let drive = self.insert_drive(lane, options);
        if self.is_running() {
            self.start_reactor(lane);
        }
        drive
    }

    /// Stops the process, and takes a disk away for good.
    pub fn destroy_drive(&self, drive: &Drive) {
        self.kill();
        self.site.world.erase(&self.host(), &drive.path);
        self.drives.borrow_mut().retain(|other| other.uuid != drive.uuid);
    }

    /// Damages every block of object data that is equal to `block`, and counts them.
    pub fn rot_block(&self, drive: &Drive, block: &[u8]) -> usize {
        let (world, host) = (&self.site.world, self.host());
        let path = format!("{}/{DATA_FILE}", drive.path);
        let mut blocks = world.written_blocks(&host, &path);
        blocks.retain(|(_, found)| **found == *block);
        blocks.iter().for_each(|(offset, _)| world.flip_byte(&host, &path, *offset));
        blocks.len()
    }

    /// Damages the body of the log's last batch. The offsets are in `docs/formats/store.md`.
    pub fn rot_last_batch(&self, drive: &Drive) {
        let (world, host) = (&self.site.world, self.host());
        let path = format!("{}/{LOG_FILE}", drive.path);
        let number = |bytes: &[u8]| u64::from_le_bytes(bytes.try_into().expect("eight bytes"));
        let blocks = world.written_blocks(&host, &path).into_iter();
        let headers = blocks.filter(|(_, block)| block[1..4] == *b"SLB");
        let last = headers.max_by_key(|(_, it)| (number(&it[20..28]), number(&it[28..36])));
        if let Some((offset, _)) = last {
            world.flip_byte(&host, &path, offset + 60);
        }
    }

    /// Does nothing if it runs.
    pub fn start(self: &Rc<Self>) {
        if self.is_running.replace(true) {
            return;
        }
        tracing::info!("{} starts", self.name);
        self.host.replace(self.site.world.host(&self.name));
        let lanes: BTreeSet<_> = self.drives.borrow().iter().map(|drive| drive.lane).collect();
        lanes.union(&[0].into()).for_each(|lane| self.start_reactor(*lane));
        if let Some(settings) = self.files.get() {
            self.serve_files(settings);
        }
    }

    /// Makes the running node stand by for every file system, now and after each start.
    pub fn serve_files(&self, settings: Settings) {
        self.files.set(Some(settings));
        let (host, address) = (self.host(), Address::new(self.socket, FILES_LANE));
        let endpoint = Endpoint::new(&host, self.credential.clone(), self.site.mode);
        endpoint.listen(address).expect("a lane has one reactor");
        let connections = endpoint.accept(Service::Files);
        let monitors = Monitors::new(&host, &endpoint, self.site.addresses.borrow().clone());
        let client = Client::attach(endpoint, monitors, Default::default());
        host.spawn(shoal_mds::serve(host.clone(), client, connections, address, settings)).detach();
    }

    pub fn kill(&self) {
        self.site.world.kill(&self.host());
        self.is_running.set(false);
        self.drives.borrow().iter().for_each(|drive| drop(drive.store.take()));
    }

    pub fn cut_power(&self) {
        self.kill();
        self.site.world.crash(&self.host());
    }

    fn start_reactor(self: &Rc<Self>, lane: u16) {
        let (host, address) = (self.host(), Address::new(self.socket, lane));
        let endpoint = Endpoint::new(&host, self.credential.clone(), self.site.mode);
        endpoint.listen(address).expect("a lane has one reactor");
        let monitors = Monitors::new(&host, &endpoint, self.site.addresses.borrow().clone());
        if lane == 0 {
            self.supervise(run_monitor(endpoint.clone(), monitors.clone()));
        }
        let mut drives = self.drives.borrow().clone();
        drives.retain(|drive| drive.lane == lane);
        if !drives.is_empty() {
            let wait = self.site.disks_appear.get().saturating_sub(self.site.world.elapsed());
            self.supervise(async move {
                host.sleep(wait).await;
                run_osds(endpoint, address, monitors, drives).await
            });
        }
    }

    /// Ends the process when `service` fails, and starts it again a little later.
    fn supervise(self: &Rc<Self>, service: impl Future<Output = Result<()>> + 'static) {
        let node = self.clone();
        let watch = async move {
            let Err(error) = service.await else { return };
            assert!(node.has_bad_disks.get(), "{} ends with sound disks: {error:#}", node.name);
            tracing::info!("{} ends: {error:#}", node.name);
            node.kill();
            let operator = node.site.operator.clone();
            let delay = operator.sleep(Duration::from_millis(100 + operator.random_u64() % 900));
            let restart = async move {
                delay.await;
                node.start();
            };
            operator.spawn(restart).detach();
        };
        self.host().spawn(watch).detach();
    }
}

async fn run_monitor(endpoint: Endpoint, monitors: Monitors) -> Result<()> {
    let host = endpoint.host();
    let Err(error) =
        Monitor::run(host, &endpoint, &host.volume(MONITOR_PATH).await?, &monitors).await;
    Err(error.into())
}

async fn run_osds(
    endpoint: Endpoint,
    address: Address,
    monitors: Monitors,
    drives: Vec<Rc<Drive>>,
) -> Result<()> {
    let mut disks = Vec::new();
    for drive in drives {
        let store = drive.open(endpoint.host()).await?;
        let capacity_bytes = drive.options.capacity_bytes;
        let spec =
            OsdSpec { uuid: drive.uuid, class: DeviceClass::Ssd, device: None, capacity_bytes };
        let patient = monitors.with_patience(Duration::MAX);
        let id = match (drive.osd.get(), drive.replaces.get()) {
            (Some(id), _) => id,
            (None, Some(old)) => patient.replace_osd(&spec, old).await?,
            (None, None) => patient.register_osd(&spec).await?,
        };
        drive.osd.set(Some(id));
        drive.store.replace(Some(store.clone()));
        disks.push(shoal_osd::Disk { id, uuid: drive.uuid, store });
    }
    Err(anyhow!(shoal_osd::serve(endpoint, address, monitors, disks).await))
}

impl Drive {
    async fn open(&self, host: &Host) -> Result<Store> {
        let volume = host.volume(&self.path).await?;
        if Store::identify(&volume).await?.is_some() {
            return Ok(Store::open(host, volume, &self.options).await?);
        }
        assert_eq!(self.osd.get(), None, "the store in {} has forgotten its format", self.path);
        let identity = Bytes::copy_from_slice(&self.uuid.0);
        Ok(Store::format(host, volume, identity, &self.options).await?)
    }
}
