//! The task behind an open image: it renews the lease, and answers those who want the lock.

use std::future::pending;
use std::rc::Rc;

use bytes::Bytes;
use shoal_client::{ClientId, Event, SnapshotId, Watch};

use crate::Error;
use crate::header::{self, Header};
use crate::image::State;
use crate::timing::{NOTICE_WAIT, POLL, PULSE, TENURE_MIN};

/// An open handle's reply to any notice, once it has caught up with the header.
const OPEN: Bytes = Bytes::from_static(b"open");
/// So many notices in a row outlast the watch of a dead or frozen client.
const ROLL_CALLS_MAX: usize = 10;

type Replies = Vec<(ClientId, Option<Bytes>)>;

impl State {
    /// Without a watch, an image hears of changes only when it polls.
    pub async fn watch(&self) -> Option<Watch> {
        let watch = self.images.catalog.0.watch(header::namespace(self.id)).await;
        watch.inspect_err(|error| tracing::debug!("{} is not watched: {error}", self.spec())).ok()
    }

    /// Tells the open handles to look at the header.
    pub fn announcement(&self) -> impl Future<Output = Result<Replies, Error>> + use<> {
        let (objects, topic) = (self.images.catalog.0.clone(), header::namespace(self.id));
        async move { Ok(objects.notify(topic, Bytes::new(), NOTICE_WAIT).await?) }
    }

    /// A handle that is silent may be only slow, so it is asked until it answers or its watch lapses.
    pub async fn is_open_anywhere(&self) -> Result<bool, Error> {
        for _ in 0..ROLL_CALLS_MAX {
            let replies = self.announcement().await?;
            if replies.iter().any(|(_, reply)| *reply == Some(OPEN)) {
                break;
            } else if replies.iter().all(|(_, reply)| reply.is_some()) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Runs until the image is closed.
    pub async fn keep(self: Rc<Self>, watch: Option<Watch>) {
        let closed = async {
            while !self.is_closed.get() {
                self.changed.notified().await;
            }
        };
        tokio::select! {
            biased;
            () = closed => {}
            () = self.follow(watch) => {}
            () = self.answer() => {}
        }
        if let Err(error) = self.release().await {
            tracing::debug!("the lock on {} is left to be fenced: {error}", self.spec());
        }
    }

    async fn follow(&self, mut watch: Option<Watch>) {
        loop {
            let next = async {
                if watch.is_none() {
                    watch = self.watch().await;
                }
                match &mut watch {
                    Some(watch) => watch.next().await,
                    None => pending().await,
                }
            };
            let event = self.host().timeout(POLL, next).await;
            if let Err(error) = self.refresh().await {
                tracing::debug!("cannot read the header of {}: {error}", self.spec());
            }
            if let Ok(Event::Notice(notice)) = event {
                notice.reply(OPEN);
            }
            if let Err(error) = self.report_straggler().await {
                tracing::debug!("cannot queue the garbage of {}: {error}", self.spec());
            }
        }
    }

    /// Has the collector come again, if a slow write may have preserved a removed snapshot.
    pub async fn report_straggler(&self) -> Result<(), Error> {
        let SnapshotId(id) = self.gate.straggler.take();
        let retire = |header: &mut Header| {
            if header.snapshot(id).is_none() {
                header.retired = header.retired.max(id);
            }
            Ok(())
        };
        if id == 0 {
            return Ok(());
        }
        let keep = |_: &Error| self.gate.straggler.update(|other| other.max(SnapshotId(id)));
        self.amend(retire).await.inspect_err(keep)
    }

    async fn answer(&self) {
        loop {
            let lock = self.view().header.lock.clone();
            let outcome = match lock.request.filter(|_| self.gate.holds(&lock)) {
                None => {
                    self.changed.notified().await;
                    continue;
                }
                Some(request) if request.removes => self.refuse().await,
                Some(_) => self.hand_over().await,
            };
            if let Err(error) = outcome {
                tracing::debug!("cannot answer a request for {}: {error}", self.spec());
                self.host().sleep(PULSE / 4).await;
            }
        }
    }

    async fn refuse(&self) -> Result<(), Error> {
        let refuse = |header: &mut Header| {
            let lock = &mut header.lock;
            if self.gate.holds(lock) && lock.request.is_some_and(|request| request.removes) {
                lock.refused = lock.request.take();
            }
            Ok(())
        };
        self.amend(refuse).await
    }

    /// Writes in flight, or a long task, may hold it up for any time.
    async fn hand_over(&self) -> Result<(), Error> {
        let release = async {
            self.host().sleep_until(self.gate.held_since() + TENURE_MIN).await;
            self.release().await
        };
        let beat = |header: &mut Header| {
            header.lock.pulse += u64::from(self.gate.holds(&header.lock));
            Ok(())
        };
        let pulse = async {
            loop {
                self.host().sleep(PULSE).await;
                drop(self.amend(beat).await);
            }
        };
        tokio::select! {
            biased;
            released = release => released,
            never = pulse => never,
        }
    }
}
