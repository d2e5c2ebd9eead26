//! Three gateways that keep crashing.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use shoal_buckets::{Bucket, Error};
use shoal_io::Task;
use shoal_io::sim::World;

use crate::rig::{BUCKET, Gateway, Rig};

pub struct Fleet {
    world: World,
    gateways: Rc<RefCell<Vec<Gateway>>>,
    crasher: Task<()>,
}

async fn crash(rig: Rig, gateways: Rc<RefCell<Vec<Gateway>>>) {
    loop {
        rig.pause(5000).await;
        let place = rig.world.random_below(3) as usize;
        rig.world.kill(&gateways.borrow()[place].host);
        let gateway = rig.gateway(&format!("g{place}")).await;
        gateways.borrow_mut()[place] = gateway;
    }
}

impl Fleet {
    pub async fn launch(rig: &Rig) -> Self {
        let gateways = join_all(["g0", "g1", "g2"].map(|name| rig.gateway(name))).await;
        let gateways = Rc::new(RefCell::new(gateways));
        let crasher = rig.world.host("test").spawn(crash(rig.clone(), gateways.clone()));
        Self { world: rig.world.clone(), gateways, crasher }
    }

    /// Work that is dropped half-way, or whose gateway crashes, ends in doubt.
    pub async fn attempt<T: 'static>(
        &self,
        work: impl AsyncFnMut(&Bucket) -> Result<T, Error> + 'static,
    ) -> Result<T, Error> {
        let world = &self.world;
        let Gateway { host, buckets, .. } =
            self.gateways.borrow()[world.random_below(3) as usize].clone();
        let limit_ms = if world.random_below(8) == 0 { world.random_below(30) } else { 2000 };
        let task = host.spawn(async move { buckets.visit(BUCKET, work).await });
        let outcome = world.host("test").timeout(Duration::from_millis(limit_ms), task).await;
        outcome.unwrap_or(Err(Error::Unavailable("dropped".into())))
    }

    pub fn sink(self) {
        drop(self.crasher);
        self.gateways.borrow().iter().for_each(|gateway| self.world.kill(&gateway.host));
    }
}
