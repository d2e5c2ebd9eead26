//! Blobs: the immutable objects of the data pools that hold everything but tiny objects.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use shoal_client::{Client, Namespace, PoolId, Transaction};

use crate::Error;
use crate::format::{Id, Run};
use crate::gateway::NAMESPACE;

/// The size of every blob of a run but the last. It is part of the stored format.
pub(crate) const BLOB_BYTES: u64 = 4 << 20;
/// Well above the largest object, encrypted, and what its writer reserves ahead.
const RUN_BYTES_MAX: u64 = 4 * crate::limits::OBJECT_BYTES_MAX;
const DELETIONS_IN_FLIGHT: usize = 8;

pub(crate) struct Blobs {
    pub client: Client,
    pub data_pool: PoolId,
}

fn name(run: Id, index: u64) -> String {
    format!("blob.{run}.{index}")
}

impl Blobs {
    fn pool(&self, run: Run) -> Namespace {
        let pool = if run.pool == 0 { self.data_pool } else { PoolId(run.pool) };
        self.client.namespace(pool, NAMESPACE)
    }

    pub async fn write(
        &self,
        run: Run,
        index: u64,
        data: Bytes,
    ) -> Result<(), shoal_client::Error> {
        self.pool(run).write(name(run.id, index), 0, data).await.map(drop)
    }

    /// Exactly `length` bytes from `offset` in a run, which must lie in one blob.
    pub async fn read(&self, run: Run, offset: u64, length: u64) -> Result<Bytes, Error> {
        let name = name(run.id, offset / BLOB_BYTES);
        match self.pool(run).read(&name, offset % BLOB_BYTES, length).await {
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
        if let Some(run) = runs.iter().find(|run| run.size > RUN_BYTES_MAX) {
            return Err(Error::Damaged(format!("the run {} claims {} bytes", run.id, run.size)));
        }
        let blobs = |&run: &Run| (0..run.size.div_ceil(BLOB_BYTES)).map(move |index| (run, index));
        let delete = async |(run, index): (Run, u64)| {
            match self.pool(run).transact(name(run.id, index), Transaction::new().delete()).await {
                // The pool of a storage class has been removed, and its blobs with it.
                Err(shoal_client::Error::NoSuchPool(_)) => Ok(()),
                deleted => deleted.map(drop),
            }
        };
        let deletions = stream::iter(runs.iter().flat_map(blobs)).map(delete);
        let mut deletions = deletions.buffer_unordered(DELETIONS_IN_FLIGHT);
        let mut outcome = Ok(());
        while let Some(deleted) = deletions.next().await {
            outcome = outcome.and(deleted);
        }
        Ok(outcome?)
    }
}
