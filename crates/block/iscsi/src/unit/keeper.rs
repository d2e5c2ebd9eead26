//! The task behind a unit: it renews the lease, answers the roll, and at last gives up the seat.

use std::rc::Rc;
use std::time::Duration;

use shoal_client::{Event, Watch};
use tokio::sync::watch;

use super::{ABSENCE_MAX, Record, Unit};
use crate::Error;

const POLL: Duration = Duration::from_secs(1);
/// How often it makes sure that the session behind a RESERVE is still there.
const CLAIM_POLL: Duration = Duration::from_secs(5);

impl Unit {
    pub(super) async fn keep(self: Rc<Self>, watch: Watch, _seated: watch::Receiver<()>) {
        let needless = async {
            while !self.is_retired.get() && !self.paths().is_empty() {
                let absence_end = self.renewed.get() + ABSENCE_MAX;
                let _ =
                    self.host.timeout(absence_end - self.host.now(), self.changed.notified()).await;
                self.check_presence();
            }
        };
        tokio::select! {
            biased;
            () = needless => {}
            () = self.follow(watch) => {}
            () = self.verify_claims() => {}
        }
        self.is_retired.set(true);
        if let Err(error) = self.leave().await {
            tracing::debug!("the seat at {} is left to others: {error}", self.image.spec());
        }
    }

    async fn follow(&self, mut watch: Watch) {
        loop {
            let event = self.host.timeout(POLL, watch.next()).await;
            match (self.refresh().await, event) {
                (Ok(_), Ok(Event::Notice(notice))) => {
                    let reply = self.answer_roll(&notice.payload);
                    notice.reply(reply);
                }
                (Ok(_), _) => {}
                (Err(error), _) => tracing::debug!("no lease on {}: {error}", self.image.spec()),
            }
        }
    }

    async fn verify_claims(&self) {
        loop {
            self.host.sleep(CLAIM_POLL).await;
            let outcome = match self.record().claim {
                Some(claim) if claim.seat != self.seat => self.decree(Vec::new()).await,
                Some(claim) if self.paths().iter().all(|path| path.session != claim.session) => {
                    self.release(claim.session).await
                }
                _ => Ok(()),
            };
            if let Err(error) = outcome {
                tracing::debug!("cannot verify the claim on {}: {error}", self.image.spec());
            }
        }
    }

    /// Ends the session's RESERVE, if it has one.
    pub(super) async fn release(&self, session: u64) -> Result<(), Error> {
        self.amend(|record| record.claim.take_if(|claim| claim.session == session)).await?;
        self.decree(Vec::new()).await
    }

    /// The seat goes only when no write can land any more.
    async fn leave(&self) -> Result<(), Error> {
        self.image.close().await?;
        let vacate = |record: &mut Record| {
            record.vacate(self.seat);
            Ok(())
        };
        self.catalog.amend(self.disk, vacate).await.map(drop)
    }
}
