//! A gateway's copy of the exports. It is read again when a call finds it old, so an idle gateway rests.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use shoal_io::{Host, Instant};
use tokio::sync::Mutex;

use crate::handle::Seal;
use crate::status::{Outcome, Status};
use crate::{Exports, Listed, Origin};

/// A host is served for at most this long after it has lost its right.
const AGE_MAX: Duration = Duration::from_secs(1);

pub struct Roster {
    host: Host,
    exports: Exports,
    /// With the time at which it was asked for.
    known: RefCell<Option<(Instant, Outcome<Rc<Served>>)>>,
    reading: Mutex<()>,
}

pub struct Served {
    pub seal: Rc<Seal>,
    pub by_id: BTreeMap<u64, Rc<Listed>>,
}

impl Roster {
    pub fn new(host: Host, exports: Exports) -> Self {
        Self { host, exports, known: RefCell::default(), reading: Mutex::new(()) }
    }

    /// Only the latest exports refuse, so a new one works at once through every gateway.
    pub async fn find<T>(&self, pick: impl Fn(&Served) -> Outcome<T>) -> Outcome<T> {
        match self.since(self.host.now() - AGE_MAX).await.and_then(|served| pick(&served)) {
            Err(_) => pick(&*self.latest().await?),
            found => found,
        }
    }

    pub async fn knows(&self, peer: SocketAddr) -> bool {
        let admits = |served: &Served| {
            Status::Denied.unless(served.by_id.values().any(|it| it.admits(peer)))
        };
        self.find(admits).await.is_ok()
    }

    pub async fn latest(&self) -> Outcome<Rc<Served>> {
        self.since(self.host.now()).await
    }

    async fn since(&self, moment: Instant) -> Outcome<Rc<Served>> {
        let known = || self.known.borrow().clone().filter(|(asked, _)| *asked > moment);
        if let Some((_, served)) = known() {
            return served;
        }
        let _turn = self.reading.lock().await;
        if let Some((_, served)) = known() {
            return served;
        }
        let (asked, served) = (self.host.now(), self.read().await);
        self.known.replace(Some((asked, served.clone())));
        served
    }

    async fn read(&self) -> Outcome<Rc<Served>> {
        let (secret, all) = self.exports.load().await.map_err(|error| {
            tracing::warn!("cannot read the NFS exports: {error}");
            Status::TryLater
        })?;
        let served = all.into_iter().filter(|it| it.origin != Origin::Orphaned);
        let by_id = served.map(|it| (it.id, Rc::new(it))).collect();
        Ok(Rc::new(Served { seal: Seal::new(&secret).into(), by_id }))
    }
}
