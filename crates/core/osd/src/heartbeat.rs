//! Keeps this reactor's [`Lookout`] told of the OSDs that serve, and answers heartbeats.

use std::rc::Rc;

use shoal_io::Address;
use shoal_monitor::{Lookout, Monitors};

use crate::leases;
use crate::service::Service;

pub(crate) async fn run(service: Rc<Service>, address: Address, monitors: Monitors) {
    let serving = || service.osds().iter().map(|osd| (osd.id, osd.uuid)).collect();
    let lookout = Rc::new(Lookout::start(&service.endpoint, address, &monitors, serving()));
    let _answering = service.host.spawn(leases::serve(service.clone(), lookout.clone()));
    loop {
        service.changed.notified().await;
        lookout.set_osds(serving());
    }
}
