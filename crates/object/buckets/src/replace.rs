//! Making something the latest version of a key.

use bytes::Bytes;
use shoal_table::{Batch, Table};

use crate::format::{Body, Entry, Id, encode};
use crate::limits::ATTEMPTS_MAX;
use crate::rows::{self, BODIES, ENTRIES, LAYOUTS, ORIGINS, VERSIONS};
use crate::view::{View, Wanted};
use crate::{Bucket, Condition, Configuration, Error, Metadata, VersionId, Versioning};

/// A new version, before the bucket has had its say.
#[derive(Default)]
pub(crate) struct Draft {
    pub entry: Entry,
    pub metadata: Metadata,
    /// Its metadata is left empty.
    pub body: Body,
    pub layout: Option<Bytes>,
    pub origin: Option<Bytes>,
}

/// Plans the batches that put a draft on top of a key, under a condition.
///
/// Unless the key has been looked at, the first plan guesses that there are no blobs and no history,
/// and costs no read. So a new key, or one that holds a tiny object, is written in one round trip.
pub(crate) struct Displacement<'a> {
    bucket: &'a Bucket,
    group: &'a Bytes,
    condition: &'a Condition,
    /// What the next plan takes for granted, and under which versioning it was read.
    assumed: Option<(View, Option<Versioning>)>,
}

impl<'a> Displacement<'a> {
    pub fn new(bucket: &'a Bucket, group: &'a Bytes, condition: &'a Condition) -> Self {
        let assumed = condition.check(None).ok().map(|()| (View::of_absent_key(group), None));
        Self { bucket, group, condition, assumed }
    }

    /// Reads the key, so that the next plan need not guess.
    pub async fn look(&mut self, table: &Table) -> Result<(), Error> {
        let versioning = self.bucket.versioning(table)?;
        self.assumed = Some((self.read(table, versioning).await?, Some(versioning)));
        Ok(())
    }

    async fn read(&self, table: &Table, versioning: Versioning) -> Result<View, Error> {
        let (wanted, columns) = match versioning {
            Versioning::Enabled => (Wanted::Nothing, &[][..]),
            _ => (Wanted::Version(VersionId::NULL), &[LAYOUTS][..]),
        };
        View::read(table, versioning, self.group, wanted, columns).await
    }

    /// The batch, and the entry that it writes. The caller asks again if a check fails.
    pub async fn plan(&mut self, table: &Table, draft: &Draft) -> Result<(Batch, Entry), Error> {
        let profile = self.bucket.profile_of(table)?;
        let versioning = profile.configuration().versioning();
        let view = match self.assumed.take() {
            Some((view, read_under)) if read_under.is_none_or(|it| it == versioning) => view,
            _ => self.read(table, versioning).await?,
        };
        let now_ms = self.bucket.gateway().wall_ms();
        self.condition.check_latest(view.current.as_ref(), now_ms)?;

        let has_blobs = view.found.as_ref().is_some_and(|found| found.layout.is_some());
        let batch = match &view.found {
            _ if versioning == Versioning::Off
                && *self.condition == Condition::Always
                && !has_blobs =>
            {
                Batch::new().check(LAYOUTS, self.group, None)
            }
            Some(null) => view.discard(view.guard(), null)?,
            None => view.guard(),
        };
        self.install(batch, &view, profile.configuration(), draft, now_ms)
    }

    fn install(
        &self,
        mut batch: Batch,
        view: &View,
        configuration: &Configuration,
        draft: &Draft,
        now_ms: u64,
    ) -> Result<(Batch, Entry), Error> {
        let (group, host, mut entry) =
            (self.group, &self.bucket.gateway().host, draft.entry.clone());
        let mut metadata = draft.metadata.clone();
        if !entry.is_marker {
            metadata.lock = metadata.lock.settled(configuration, now_ms)?;
        }
        let body = Body { metadata: entry.adopt(metadata), ..draft.body.clone() };
        entry.modified_ms = now_ms;
        if configuration.versioning() != Versioning::Off {
            // A null version from before the history is older than all others.
            let mut history = view.history.unwrap_or_default();
            history.latest = Id::after(history.latest, host, now_ms);
            match (configuration.versioning(), &view.current) {
                (Versioning::Enabled, Some(null)) if view.history.is_none() => {
                    let null = encode(&Entry { has_history: true, ..null.clone() });
                    batch = batch.put(VERSIONS, &rows::version(group, history.null), null);
                }
                (Versioning::Enabled, _) => {}
                _ => history.null = history.latest,
            }
            entry.version = Some(history.latest).filter(|id| *id != history.null);
            entry.has_history = true;
            batch = batch.put(VERSIONS, &rows::version(group, history.latest), encode(&entry));
            batch = view.with_history(batch, history, host);
        }
        if entry.is_marker {
            // A removal gets past a full OSD, which markers over nothing must not fill further.
            return Ok((
                if view.current.is_some() { batch.remove(ENTRIES, group) } else { batch },
                entry,
            ));
        }
        let content = rows::content(group, entry.version);
        batch = batch.put(ENTRIES, group, encode(&entry)).put(BODIES, &content, encode(&body));
        for (column, row) in [(LAYOUTS, &draft.layout), (ORIGINS, &draft.origin)] {
            if let Some(row) = row {
                batch = batch.put(column, &content, row.clone());
            }
        }
        Ok((batch, entry))
    }

    /// Writes a draft that has no blobs.
    pub async fn apply(mut self, table: &Table, draft: &Draft) -> Result<Entry, Error> {
        for _ in 0..ATTEMPTS_MAX {
            let (batch, entry) = self.plan(table, draft).await?;
            if try_apply(table, &batch).await? {
                return Ok(entry);
            }
        }
        Err(Error::contended())
    }
}

/// False if a check failed.
pub(crate) async fn try_apply(table: &Table, batch: &Batch) -> Result<bool, shoal_table::Error> {
    match table.apply(batch).await {
        Err(shoal_table::Error::CheckFailed(_)) => Ok(false),
        outcome => outcome.map(|()| true),
    }
}
