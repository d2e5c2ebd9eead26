//! Blobs: the immutable objects of the data pool that hold everything but tiny objects.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use shoal_client::{Namespace, Transaction};

use crate::Error;
use crate::format::{Id, Run};

/// The size of every blob of a run but the last. It is part of the stored format.
pub(crate) const BLOB_BYTES: u64 = 4 << 20;
const DELETIONS_IN_FLIGHT: usize = 8;

pub(crate) struct Blobs(pub Namespace);

fn name(run: Id, index: u64) -> String {
    format!("blob.{run}.{index}")
}

impl Blobs {
    pub async fn write(&self, run: Id, index: u64, data: Bytes) -> Result<(), shoal_client::Error> {
        self.0.write(name(run, index), 0, data).await.map(drop)
    }

    /// Exactly `length` bytes from `offset` in a run, which must lie in one blob.
    pub async fn read(&self, run: Id, offset: u64, length: u64) -> Result<Bytes, Error> {
        let name = name(run, offset / BLOB_BYTES);
        match self.0.read(&name, offset % BLOB_BYTES, length).await {
            Ok(data) if data.len() as u64 == length => Ok(data),
            Ok(_) => Err(Error::Damaged(format!("{name} is shorter than its object needs"))),
            Err(error) if error.is_not_found() => Err(Error::Damaged(format!(
                "{name} is missing; if its object was replaced while this read stalled, read it again"
            ))),
            Err(error) => Err(error.into()),
        }
    }

    /// Deletes every blob of these runs. It goes on past a failure, and then reports it.
    pub async fn free(&self, runs: &[Run]) -> Result<(), Error> {
        let names = |run: &Run| {
            let id = run.id;
            (0..run.size.div_ceil(BLOB_BYTES)).map(move |index| name(id, index))
        };
        let delete = |name| self.0.transact(name, Transaction::new().delete());
        let deletions = stream::iter(runs.iter().flat_map(names)).map(delete);
        let mut deletions = deletions.buffer_unordered(DELETIONS_IN_FLIGHT);
        let mut outcome = Ok(());
        while let Some(deleted) = deletions.next().await {
            outcome = outcome.and(deleted.map(drop));
        }
        Ok(outcome?)
    }
}
