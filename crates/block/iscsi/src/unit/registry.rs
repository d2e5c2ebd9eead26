//! The units that a gateway has open. All sessions share a disk's, and so the image's lock.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use futures_util::future::try_join_all;
use shoal_image::Access;
use shoal_io::Host;
use tokio::sync::{Mutex, watch};

use super::record::{SEATS_MAX, Seat};
use super::{Nexus, Path, Record, Unit};
use crate::tasks::Tasks;
use crate::{Catalog, Disk, Error, Target};

pub(crate) struct Units {
    host: Host,
    /// Locked while one is opened.
    open: Mutex<BTreeMap<Disk, Weak<Unit>>>,
    /// Each unit that has yet to give up its seat holds a receiver.
    seated: watch::Sender<()>,
}

impl Units {
    pub fn new(host: &Host) -> Self {
        Self { host: host.clone(), open: Mutex::default(), seated: watch::Sender::new(()) }
    }

    /// Ends any earlier session of the initiator's `port`, at any gateway, and outwaits its writes.
    pub async fn connect(
        &self,
        catalog: &Catalog,
        target: Target,
        port: String,
        tasks: &Rc<Tasks>,
    ) -> Result<Nexus, Error> {
        let (session, mut paths) = (self.host.random_u64(), Vec::new());
        for (lun, disk) in target.disks.iter().enumerate() {
            let known = self.open.lock().await.get(disk).and_then(Weak::upgrade);
            if let Some(unit) = known {
                unit.probe().await;
            }
            let mut open = self.open.lock().await;
            let shared = open.get(disk).and_then(Weak::upgrade);
            let is_fit = |it: &Rc<Unit>| !it.is_retired.get() && it.record().target == target.id;
            let unit = match shared.filter(is_fit) {
                Some(unit) => Some(unit),
                None => self.seat(catalog, target.id, *disk).await?,
            };
            open.retain(|_, unit| unit.strong_count() > 0);
            open.extend(unit.as_ref().map(|unit| (*disk, Rc::downgrade(unit))));
            paths.push(unit.map(|unit| Path::new(unit, lun, session, &port, tasks)));
        }
        let nexus = Nexus::new(target.name, paths);
        try_join_all(nexus.paths().map(Path::arrive)).await?;
        Ok(nexus)
    }

    /// None if the image has been removed. The unit closes unless it gets a path at once.
    async fn seat(
        &self,
        catalog: &Catalog,
        target: u64,
        disk: Disk,
    ) -> Result<Option<Rc<Unit>>, Error> {
        let Some(spec) = catalog.spec(disk).await? else { return Ok(None) };
        let access = if disk.snapshot.is_some() { Access::Read } else { Access::Write };
        let image = catalog.images.open(&spec, access).await?;
        let info = image.info().await?;
        let shown =
            info.snapshots.iter().find(|it| Some(&it.name) == image.spec().snapshot.as_ref());
        if (info.id, shown.map(|snapshot| snapshot.id)) != (disk.image, disk.snapshot) {
            return Err(Error::Invalid(format!("{spec} has just been renamed")));
        }
        let watch = catalog.watch(disk).await?;
        let (seat, asked) = (self.host.random_u64(), self.host.now());
        let sit = |record: &mut Record| match record.seats.len() {
            _ if record.target != target => Err(Error::Unseated),
            SEATS_MAX.. => {
                Err(Error::Invalid(format!("{SEATS_MAX} gateways serve {spec} already")))
            }
            _ => {
                record.seats.push(Seat { id: seat, is_dismissed: false });
                Ok(())
            }
        };
        let (record, ()) = catalog.amend(disk, sit).await?;
        let (is_retired, has_written, changed, paths, amending, obeyed) = Default::default();
        let unit = Rc::new(Unit {
            disk,
            image,
            seat,
            host: self.host.clone(),
            catalog: catalog.clone(),
            record: RefCell::new(Rc::new(record)),
            renewed: Cell::new(asked),
            is_retired,
            has_written,
            changed,
            paths,
            amending,
            obeyed,
        });
        self.host.spawn(unit.clone().keep(watch, self.seated.subscribe())).detach();
        Ok(Some(unit))
    }

    pub async fn all_closed(&self) {
        self.seated.closed().await;
    }
}
