//! Pins, by which slow readers keep the blobs of a replaced object from being freed.
//!
//! They only make slow reads succeed. Blobs are immutable and their names are never used again, so a
//! reader whose pin comes too late gets an error, and never other bytes.

use std::rc::Rc;

use bytes::Bytes;
use shoal_client::{KeyRange, Namespace, Transaction};
use shoal_io::Task;

use crate::Error;
use crate::catalog::{self, is};
use crate::format::{Id, encode};
use crate::gateway::Gateway;

const PINS: &str = "pins";

pub(crate) struct Pins(pub Namespace);

fn key(id: Id) -> Bytes {
    Bytes::copy_from_slice(&id.to_bytes())
}

/// Pins an object at every pulse until the task is dropped. Most reads are over before the first.
pub(crate) fn hold(gateway: Rc<Gateway>, id: Id) -> Task<()> {
    gateway.host.clone().spawn(async move {
        let mut pause = gateway.settings.pulse();
        loop {
            gateway.host.sleep(pause).await;
            pause = gateway.settings.pulse();
            // Also on a full cluster, where an object is often deleted while it is copied out.
            let pin = Transaction::new().set_pair(key(id), encode(&Id::random(&gateway.host)));
            if let Err(error) = gateway.pins.0.transact(PINS, pin.freeing()).await {
                pause /= 8;
                tracing::debug!(%error, "a slow reader could not pin its object");
            }
        }
    })
}

impl Pins {
    /// Each pinned object, with a value that changes whenever the pin is renewed.
    pub async fn all(&self) -> Result<Vec<(Id, Bytes)>, Error> {
        let pairs = catalog::list(&self.0, PINS, KeyRange::default(), usize::MAX).await?;
        pairs.into_iter().map(|(key, value)| Ok((Id::ending(&key)?, value))).collect()
    }

    /// Removes a pin, unless it has been renewed.
    pub async fn release(&self, id: Id, value: Bytes) -> Result<(), Error> {
        let remove = Transaction::new().check(is(key(id), value)).remove_pair(key(id));
        match self.0.transact(PINS, remove).await {
            Err(error) if error.failed_check().is_none() => Err(error.into()),
            _ => Ok(()),
        }
    }
}
