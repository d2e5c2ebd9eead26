//! The row that stands for a run of blobs from before the first is written until the commit.
//!
//! The commit and the collector both remove it on condition that it is there, so only one of them
//! gets the blobs. It is created by a single write: a second, landing late, could bring it back after
//! the commit, and the collector would free live blobs.

use bytes::Bytes;
use shoal_io::Instant;
use shoal_table::{Batch, Table};

use crate::format::{IntentRecord, decode, encode};
use crate::limits::ATTEMPTS_MAX;
use crate::replace::try_apply;
use crate::rows::INTENTS;
use crate::{Bucket, Error};

pub(crate) struct Intent {
    bucket: Bucket,
    row: Bytes,
    pool: u32,
    state: State,
}

#[derive(Clone, Copy)]
enum State {
    Unwritten,
    /// A renewal of unknown outcome may have changed the row since.
    Held {
        record: IntentRecord,
        renewed: Instant,
    },
    /// Its creation is in doubt, or a collector took it. No commit is possible.
    Lost,
    /// A commit has landed, or may yet.
    Spent,
}

fn expired() -> Error {
    Error::Unavailable("the upload was silent for too long, or its bucket was deleted".into())
}

impl Intent {
    pub fn new(bucket: Bucket, row: Bytes, pool: u32) -> Self {
        Self { bucket, row, pool, state: State::Unwritten }
    }

    /// Whether the row may exist, with blobs that no commit has taken over.
    pub fn is_open(&self) -> bool {
        matches!(self.state, State::Held { .. } | State::Lost)
    }

    /// Whether a blob that ends at `end` may be written now.
    pub fn covers(&self, end: u64) -> bool {
        let gateway = self.bucket.gateway();
        matches!(self.state, State::Held { record, renewed }
            if end <= record.reserved_bytes && gateway.host.now() - renewed < gateway.settings.grace)
    }

    /// Creates or renews the row, for a run of at least this size.
    pub async fn renew(&mut self, reserved_bytes: u64) -> Result<(), Error> {
        let (bucket, row) = (self.bucket.clone(), self.row.clone());
        let renewed = bucket.gateway().host.now();
        if let State::Unwritten = self.state {
            let record = IntentRecord { reserved_bytes, pulse: 0, pool: self.pool };
            let create = Batch::new().put(INTENTS, &row, encode(&record)).mark();
            let create = async |table: &Table| {
                self.state = State::Lost;
                let created = table.apply(&create).await;
                if created.as_ref().is_err_and(|error| !error.may_have_applied()) {
                    self.state = State::Unwritten;
                }
                Ok(created?)
            };
            bucket.with_table(create).await?;
            self.state = State::Held { record, renewed };
            return Ok(());
        }
        bucket
            .with_table(async |table| {
                for _ in 0..ATTEMPTS_MAX {
                    let old = self.held()?;
                    let reserved_bytes = reserved_bytes.max(old.reserved_bytes);
                    let record =
                        IntentRecord { reserved_bytes, pulse: old.pulse.wrapping_add(1), ..old };
                    let renew = Batch::new().check(INTENTS, &row, Some(encode(&old)));
                    if try_apply(table, &renew.put(INTENTS, &row, encode(&record))).await? {
                        self.state = State::Held { record, renewed };
                        return Ok(());
                    }
                    self.reread(table).await?;
                }
                Err(Error::contended())
            })
            .await
    }

    /// Applies a batch that takes over the blobs. `plan` is asked again whenever a check fails.
    pub async fn commit(
        &mut self,
        mut plan: impl AsyncFnMut(&Table) -> Result<Batch, Error>,
    ) -> Result<(), Error> {
        let (bucket, row) = (self.bucket.clone(), self.row.clone());
        bucket
            .with_table(async |table| {
                for _ in 0..ATTEMPTS_MAX {
                    let batch = plan(table).await?;
                    let place = batch.check_count();
                    let batch = batch.check(INTENTS, &row, Some(encode(&self.held()?)));
                    let before = std::mem::replace(&mut self.state, State::Spent);
                    let Err(error) = table.apply(&batch.remove(INTENTS, &row)).await else {
                        return Ok(());
                    };
                    if !error.may_have_applied() {
                        self.state = before;
                    }
                    match error {
                        shoal_table::Error::CheckFailed(failed) if failed < place => {}
                        shoal_table::Error::CheckFailed(_) => self.reread(table).await?,
                        error => return Err(error.into()),
                    }
                }
                Err(Error::contended())
            })
            .await
    }

    /// Removes the row, once the blobs are gone and no more can land.
    pub async fn withdraw(&self) -> Result<(), Error> {
        let remove = Batch::new().remove(INTENTS, &self.row);
        self.bucket.with_table(async |table| Ok(table.apply(&remove).await?)).await
    }

    fn held(&self) -> Result<IntentRecord, Error> {
        match self.state {
            State::Held { record, .. } => Ok(record),
            State::Lost => Err(expired()),
            State::Unwritten | State::Spent => Err(Error::Invalid("the upload is over".into())),
        }
    }

    async fn reread(&mut self, table: &Table) -> Result<(), Error> {
        let [stored] = table.get([(INTENTS, &self.row)]).await?;
        match (stored, &mut self.state) {
            (Some(stored), State::Held { record, .. }) => *record = decode(&stored)?,
            _ => self.state = State::Lost,
        }
        self.held().map(drop)
    }
}
